//! Buffer pools: their pages, and their use from many threads.

use std::io::{Read as _, Seek, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::{fs, thread};

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

/// Moves a full buffer of `pool` to the peer and back, and returns it.
fn round_trip(a: &mut End, b: &End, pool: &BufferPool) -> Buffer {
    let bytes = pattern(8, pool.buffer_size());
    let exposed = b.holding(&vec![0; bytes.len()]).expose(ReadWrite).unwrap();
    let mut buffer = pool.try_take().unwrap();
    buffer.extend_from_slice(&bytes).unwrap();
    a.qp.post(Write::new(buffer, exposed.remote())).unwrap();
    a.qp.post(Read::new(pool.try_take().unwrap(), exposed.remote())).unwrap();
    let [_, copy] = [(); 2].map(|()| a.next().finish().unwrap());
    assert!(copy[..] == bytes);
    copy
}

/// What the kernel says about the pages of `pool`.
fn pages(pool: &BufferPool) -> String {
    let start = pool.memory().addr().get();
    let begins = |line: &&str| usize::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap() <= start;
    fs::read_to_string("/proc/self/numa_maps").unwrap().lines().rfind(begins).unwrap().to_owned()
}

#[test]
fn buffers_are_zeroed_aligned_and_apart() {
    let domain = near().domain();
    for alignment in [1, 64, 4096, 1 << 16, 2 << 20] {
        let pool =
            BufferPool::with_options(&domain, 2, 100, &MemoryOptions::new().alignment(alignment)).unwrap();
        let memory = pool.memory().addr().get()..pool.memory().addr().get() + pool.memory().len();
        let buffers = [(); 2].map(|()| pool.try_take().unwrap()).map(|mut buffer| {
            buffer.set_len(100).unwrap();
            assert_eq!(buffer[..], [0; 100]);
            buffer.fill(1);
            buffer
        });
        for start in buffers.each_ref().map(|buffer| buffer.as_ptr().addr()) {
            assert!(start % alignment == 0 && memory.contains(&start) && memory.contains(&(start + 99)));
        }
        assert!(pool.try_take().is_none());
    }
}

#[test]
fn aligned_buffers_go_between_the_wire_and_a_direct_file() {
    let (mut a, b) = connected(fabric().paths[0]);
    let pool = BufferPool::with_options(&a.domain, 2, 8192, &MemoryOptions::new().alignment(4096)).unwrap();
    let buffer = round_trip(&mut a, &b, &pool);
    // The guest has no disk, and tmpfs takes O_DIRECT only from Linux 6.6 on.
    let old = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("6.1.");
    let name = tempfile::NamedTempFile::new().unwrap();
    let flags = if old { 0 } else { libc::O_DIRECT };
    let mut file = fs::File::options().read(true).write(true).custom_flags(flags).open(&name).unwrap();
    file.write_all(&buffer).unwrap();
    let mut copy = pool.try_take().unwrap();
    copy.resize(8192, 0).unwrap();
    file.rewind().unwrap();
    file.read_exact(&mut copy).unwrap();
    assert_eq!(copy[..], buffer[..]);
}

#[test]
fn pages_come_from_the_node_that_was_asked_for() {
    let (mut a, b) = connected(PostingPath::Classic);
    let on_node = |node| BufferPool::with_options(&a.domain, 2, 8192, &MemoryOptions::new().numa_node(node));
    fails(on_node(1000), ErrorKind::InvalidInput, "NUMA node 1000");
    fails(on_node(u32::MAX), ErrorKind::LimitExceeded, "NUMA node");
    let pool = on_node(0).unwrap();
    assert!(pages(&pool).contains("bind:0"), "{}", pages(&pool));
    round_trip(&mut a, &b, &pool);
}

/// The simulation counts pinned pages, but leaves them untouched.
mod not_simulated {
    use super::*;

    #[test]
    fn registering_brings_every_page_in_on_its_node() {
        // The kernel would count another test's pool with this one, if it lay beside it on the same node.
        alone(|| {
            let options = MemoryOptions::new().numa_node(0);
            let pool = BufferPool::with_options(near().domain(), 2, 8192, &options).unwrap();
            let pages = pages(&pool);
            assert!(pages.contains("bind:0") && pages.contains("N0=4"), "{pages}");
        });
    }
}

#[test]
fn a_buffer_outlives_its_pool() {
    let (mut a, mut b) = connected(PostingPath::Classic);
    let buffer = BufferPool::new(&b.domain, 2, 8).unwrap().try_take().unwrap();
    b.qp.post_receive(Receive::new(buffer)).unwrap();
    a.qp.post(Message::new(&a.frozen(b"orphan"))).unwrap();
    assert_eq!(&b.next().finish().unwrap()[..], b"orphan");
}

#[test]
fn threads_never_share_a_buffer_and_never_miss_a_return() {
    let pool = BufferPool::new(near().domain(), 2, 64).unwrap();
    thread::scope(|scope| {
        for mark in 0..5 {
            let pool = pool.clone();
            scope.spawn(move || {
                for _ in 0..200 {
                    let mut buffer = pool.take(PATIENCE).unwrap();
                    assert!(buffer.is_empty());
                    buffer.resize(64, mark).unwrap();
                    thread::yield_now();
                    assert_eq!(buffer[..], [mark; 64]);
                }
            });
        }
    });
    assert_eq!(pool.available(), 2);
}

#[test]
fn a_pool_with_a_buffer_for_each_taker_is_never_empty() {
    let pool = BufferPool::new(near().domain(), 3, 1).unwrap();
    let (sender, receiver) = std::sync::mpsc::sync_channel(0);
    thread::scope(|scope| {
        // Each of the three threads holds at most one buffer.
        scope.spawn(|| receiver.into_iter().for_each(drop::<Buffer>));
        scope.spawn(|| (0..5000).for_each(|_| drop(pool.try_take().unwrap())));
        (0..500).for_each(|_| sender.send(pool.try_take().unwrap()).unwrap());
        drop(sender);
    });
    assert_eq!(pool.available(), 3);
}

#[test]
fn waiting_ends_with_a_return_or_the_timeout() {
    let pool = BufferPool::new(near().domain(), 1, 8).unwrap();
    let buffer = pool.try_take().unwrap();
    fails(pool.take(A_MOMENT), ErrorKind::TimedOut, "all 1 stayed in use");
    thread::spawn(move || {
        thread::sleep(A_MOMENT);
        drop(buffer);
    });
    assert_eq!(pool.take(PATIENCE).unwrap().capacity(), 8);
}

#[test]
fn a_dropped_future_takes_no_wake_up_from_another() {
    #[derive(Default)]
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let pool = BufferPool::new(near().domain(), 1, 8).unwrap();
    let buffer = pool.try_take().unwrap();
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(Arc::clone(&wakes));
    let (mut dropped, mut kept) = (Box::pin(pool.acquire()), Box::pin(pool.acquire()));
    assert!(dropped.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())).is_pending());
    assert!(kept.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    drop((buffer, dropped));
    assert_eq!(wakes.0.load(SeqCst), 1);
    assert!(matches!(kept.as_mut().poll(&mut std::task::Context::from_waker(&waker)), Poll::Ready(_)));
}

#[test]
fn waiters_are_served_in_order_and_a_dropped_one_passes_its_turn_on() {
    use std::task::{Context, Poll, Waker};

    let pool = BufferPool::new(near().domain(), 1, 64).unwrap();
    let held = pool.try_take().unwrap();
    let mut waiters: Vec<_> = (0..3).map(|_| Box::pin(pool.acquire())).collect();
    fn poll(waiter: &mut (impl Future<Output = Buffer> + Unpin)) -> Poll<Buffer> {
        std::pin::Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop()))
    }
    assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_pending()));
    drop(held);
    assert!(poll(&mut waiters[2]).is_pending() && poll(&mut waiters[1]).is_pending());
    drop(waiters.remove(0));
    assert!(poll(&mut waiters[1]).is_pending());
    assert!(poll(&mut waiters[0]).is_ready());
    assert!(poll(&mut waiters[1]).is_ready());
}

mod in_guest {
    use super::*;

    #[test]
    fn huge_pages_work_once_they_are_reserved() {
        assert_guest();
        let (mut a, b) = connected(fabric().paths[0]);
        let huge =
            |domain| BufferPool::with_options(domain, 2, 20_000, &MemoryOptions::new().huge_pages(true));
        let domain = a.domain.clone();
        fails(huge(&domain), ErrorKind::OutOfResources, "vm.nr_hugepages");
        fs::write("/proc/sys/vm/nr_hugepages", "1").unwrap();
        for _ in 0..2 {
            let pool = huge(&domain).unwrap();
            assert!(pages(&pool).contains("kernelpagesize_kB=2048"), "{}", pages(&pool));
            round_trip(&mut a, &b, &pool);
        }
        fs::write("/proc/sys/vm/nr_hugepages", "0").unwrap();
    }
}
