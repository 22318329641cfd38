//! Posting and completing allocate nothing, from the first request on.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often `work` allocates or frees on this thread.
fn calls(work: impl FnOnce()) -> usize {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

/// Enough for every ring to wrap.
const ROUNDS: usize = 20;

/// Hands in completions until nothing is in flight, with `receives` the depth of the receive queue.
fn drain<T: Transport>(qp: &mut QueuePair<'_, T>, receives: usize, queue: &Queue, scratch: &mut Scratch) {
    qp.flush().unwrap();
    while qp.in_flight() > 0 || qp.receive_room() < receives {
        for completion in queue.wait(scratch, PATIENCE).unwrap() {
            qp.complete(completion).unwrap().for_each(|done| done.check().unwrap());
        }
    }
}

#[test]
fn the_counter_counts() {
    assert_eq!(calls(|| drop(std::hint::black_box(Box::new(1)))), 2);
}

#[test]
fn no_request_of_a_connection_allocates() {
    type Work = fn(&mut QueuePair<'static>, &[Frozen; 2], &BufferPool, RemoteSlice);
    let works: [(&str, Work); 7] = [
        ("frozen", |qp, frozen, _, remote| {
            (0..8).for_each(|index| qp.post(Write::new(&frozen[index % 2], remote).signaled(false)).unwrap());
        }),
        ("owned", |qp, _, pool, remote| {
            let mut buffer = pool.try_take().unwrap();
            buffer.resize(8, 1).unwrap();
            qp.post(Write::new(buffer, remote).tag(1)).unwrap();
            qp.post(Read::new(pool.try_take().unwrap(), remote)).unwrap();
            qp.post(FetchAdd::new(pool.try_take().unwrap(), remote, 1)).unwrap();
        }),
        ("inline", |qp, _, _, remote| {
            qp.post(Write::new(b"inline", remote)).unwrap();
            let mut batch = qp.batch(1).unwrap();
            batch.push(Write::new(b"inline", remote)).unwrap();
            batch.submit().unwrap();
        }),
        ("flushed", |qp, frozen, _, remote| {
            for _ in 0..4 {
                qp.post(Write::new(&frozen[0], remote).signaled(false)).unwrap();
                qp.flush().unwrap();
            }
        }),
        ("gathered", |qp, [one, two], _, remote| {
            (0..8).for_each(|_| qp.post(Write::new((one, two), remote)).unwrap());
        }),
        ("batch", |qp, frozen, pool, remote| {
            let mut batch = qp.batch(3).unwrap();
            batch.push(Write::new(&frozen[0], remote)).unwrap();
            batch.push(Write::new(&frozen[1], remote).tag(1)).unwrap();
            batch.push(Read::new(pool.try_take().unwrap(), remote)).unwrap();
            batch.submit().unwrap();
        }),
        ("full", |qp, frozen, pool, remote| {
            while qp.post(Write::new(&frozen[0], remote)).is_ok() {}
            assert_eq!(qp.batch(1).unwrap_err().kind(), ErrorKind::QueueFull);
            assert_eq!(
                qp.post(Read::new(pool.try_take().unwrap(), remote)).unwrap_err().kind(),
                ErrorKind::QueueFull
            );
        }),
    ];
    let applies = |(name, _): &(&str, Work)| match *name {
        "inline" => fabric().most_inline > 0,
        // iWARP has no atomics, and registers the sink of each read.
        "owned" | "batch" => !fabric().iwarp,
        _ => true,
    };
    on_every_path(|path| {
        for (name, work) in works.into_iter().filter(applies) {
            let (mut a, b, [queue, _]) = polled(path, |builder| builder.send_depth(8).max_segments(2));
            let exposed = b.holding(&[0; 16]).expose(Atomic).unwrap();
            let frozen = [b"one", b"two"].map(|bytes| a.holding(bytes).freeze());
            let (pool, mut scratch) = (BufferPool::new(&a.domain, 3, 16).unwrap(), Scratch::default());
            let count = calls(|| {
                for _ in 0..ROUNDS {
                    work(&mut a.qp, &frozen, &pool, exposed.remote());
                    drain(&mut a.qp, 63, &queue, &mut scratch);
                }
            });
            assert_eq!((name, count, pool.available()), (name, 0, 3));
            a.confirm();
            assert_ne!(exposed.revoke().unwrap()[0], 0);
        }
    });
}

#[test]
fn no_receive_allocates() {
    on_every_path(|path| {
        let (mut a, mut b, [sends, receives]) = polled(path, |builder| builder.receive_depth(2));
        let (pool, mut scratch) = (BufferPool::new(&b.domain, 3, 16).unwrap(), Scratch::default());
        let message = a.frozen(b"message");
        let count = calls(|| {
            for _ in 0..ROUNDS {
                while b.qp.post_receive(Receive::new(pool.try_take().unwrap())).is_ok() {
                    a.qp.post(Message::new(&message)).unwrap();
                }
                drain(&mut a.qp, 2, &sends, &mut scratch);
                drain(&mut b.qp, 2, &receives, &mut scratch);
            }
        });
        assert_eq!((count, pool.available()), (0, 3));
    });
}

#[test]
fn no_shared_receive_allocates() {
    on_both_paths(|path| {
        let domain = near().domain();
        let shared = std::sync::Arc::new(SharedReceiveQueue::new(&domain, 2).unwrap());
        let [sends, receives] = [(); 2].map(|()| queue(&domain, path, 128));
        let (mut a, _b) = reliable(
            builder(&domain, path).completion_queue(&sends),
            builder(&domain, path).completion_queue(&receives).shared_receive_queue(&shared),
        );
        let (pool, mut scratch) = (BufferPool::new(&domain, 1, 16).unwrap(), Scratch::default());
        let message = frozen(&domain, b"shared");
        let count = calls(|| {
            for _ in 0..ROUNDS {
                shared.post(Receive::new(pool.try_take().unwrap())).unwrap();
                a.post(Message::new(&message)).unwrap();
                drain(&mut a, 63, &sends, &mut scratch);
                let completion = receives.wait(&mut scratch, PATIENCE).unwrap().next().unwrap();
                assert_eq!(&shared.complete(completion).unwrap().finish().unwrap()[..], b"shared");
            }
        });
        assert_eq!(count, 0);
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn no_datagram_allocates() {
        on_both_paths(|path| {
            let domain = near().domain();
            let queue = queue(&domain, path, 16);
            let builder = builder(&domain, path).send_depth(2).receive_depth(2).completion_queue(&queue);
            let mut qp = builder.build_connectionless().unwrap();
            let addresses = [(); 2].map(|()| qp.address(&qp.endpoint().unwrap()).unwrap());
            let (pool, mut scratch) = (BufferPool::new(&domain, 2, 16).unwrap(), Scratch::default());
            let datagram = frozen(&domain, b"datagram");
            let count = calls(|| {
                for _ in 0..ROUNDS {
                    for address in &addresses {
                        qp.post_receive(Receive::new(pool.try_take().unwrap())).unwrap();
                        qp.post(Datagram::new(&datagram, address)).unwrap();
                    }
                    drain(&mut qp, 2, &queue, &mut scratch);
                }
            });
            assert_eq!((count, pool.available()), (0, 2));
        });
    }
}

mod with_windows {
    use super::*;

    #[test]
    fn no_loan_after_the_first_allocates() {
        on_both_paths(|path| {
            let (mut a, _b, [queue, _]) = polled(path, |builder| builder);
            let (pool, mut scratch) = (BufferPool::new(&a.domain, 2, 16).unwrap(), Scratch::default());
            let mut lend = || {
                let mut buffer = pool.try_take().unwrap();
                buffer.set_len(16).unwrap();
                let loan = a.qp.lend(buffer, WriteOnly).unwrap();
                a.qp.post(Bind::new(&loan).signaled(false)).unwrap();
                a.qp.post(Invalidate::new(&loan)).unwrap();
                let completion = queue.wait(&mut scratch, PATIENCE).unwrap().next().unwrap();
                let proof = a.qp.complete(completion).unwrap().next().unwrap();
                a.qp.reclaim(loan, &proof).unwrap();
            };
            lend();
            assert_eq!(calls(|| (0..ROUNDS).for_each(|_| lend())), 0);
        });
    }
}
