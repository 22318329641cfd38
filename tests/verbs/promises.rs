//! Safe programs that try to get at memory which the adapter still uses, or to lose it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;
use std::{any::Any, mem};

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

fn summary(results: impl IntoIterator<Item = Done>) -> Vec<(u64, Outcome)> {
    results.into_iter().map(|done| (done.tag(), done.outcome())).collect()
}

#[test]
fn a_forgotten_queue_pair_leaks_what_the_adapter_still_writes() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let (buffer, watch) = watched(&b.domain, &[0; 8]);
        b.qp.post_receive(Receive::new(buffer)).unwrap();
        mem::forget(b.qp);
        drop(b.domain);
        a.qp.post(Message::new(&a.frozen(b"arrives"))).unwrap();
        a.next().check().unwrap();
        assert!(!watch.freed());
    });
}

#[test]
fn forgotten_exposed_memory_stays_out_of_its_pool() {
    on_every_path(|path| {
        let (mut a, b) = connected(path);
        let pool = BufferPool::new(&b.domain, 1, 4).unwrap();
        let mut buffer = pool.try_take().unwrap();
        buffer.set_len(4).unwrap();
        let remote = mem::ManuallyDrop::new(buffer.expose(ReadWrite).unwrap()).remote();
        assert!(pool.try_take().is_none());
        drop(pool);
        a.qp.post(Write::new(&a.frozen(b"kept"), remote).signaled(false)).unwrap();
        a.qp.post(Read::new(a.empty(4), remote)).unwrap();
        assert_eq!(&a.next().finish().unwrap()[..], b"kept");
    });
}

#[test]
fn a_batch_that_is_dropped_forgotten_or_unwound_posts_nothing() {
    on_every_path(|path| {
        for way in ["drop", "forget", "panic"] {
            let (mut a, mut b, [queue, _]) = polled(path, |builder| builder);
            let ((buffer, watch), frozen) = (watched(&a.domain, b"never"), a.holding(b"never").freeze());
            b.qp.post_receive(Receive::new(b.empty(8))).unwrap();
            let ended = catch_unwind(AssertUnwindSafe(|| {
                let mut batch = a.qp.batch(3).unwrap();
                batch.push(Message::new(buffer).tag(1)).unwrap();
                batch.push(Message::new(&frozen).tag(2)).unwrap();
                // An open batch holds none of the provider's locks.
                assert_eq!(queue.poll(&mut Scratch::default()).unwrap().len(), 0);
                match way {
                    "drop" => drop(batch),
                    "forget" => mem::forget(batch),
                    _ => resume_unwind(Box::new(())),
                }
            }));
            assert_eq!(ended.is_err(), way == "panic");
            assert!(!watch.freed());
            let unposted = summary(a.qp.take_done());
            if way == "forget" {
                assert_eq!((unposted, watch.freed()), (vec![], false));
            } else {
                assert_eq!(
                    (unposted, watch.freed()),
                    (vec![(1, Outcome::NotPosted), (2, Outcome::NotPosted)], true)
                );
                frozen.thaw().unwrap();
            }
            a.qp.post(Message::new(a.holding(b"next")).tag(3)).unwrap();
            assert_eq!(&b.next().finish().unwrap()[..], b"next");
            assert_eq!(summary([a.next()]), [(3, Outcome::Done)]);
            assert!(a.qp.close().unwrap().is_empty());
        }
    });
}

#[test]
fn results_that_were_forgotten_or_unwound_past_wait_to_be_taken() {
    on_every_path(|path| {
        let (mut a, b, [queue, _]) = polled(path, |builder| builder);
        let exposed = b.holding(b".").expose(WriteOnly).unwrap();
        for tag in 0..4 {
            a.qp.post(Write::new(a.holding(b"x"), exposed.remote()).tag(tag).signaled(tag % 2 == 1)).unwrap();
        }
        let [first, second] = completions(&queue);
        let _ = mem::ManuallyDrop::new(a.qp.complete(first).unwrap());
        let unwinding = || a.qp.complete(second).unwrap().for_each(|done| assert_ne!(done.tag(), 0));
        assert!(catch_unwind(AssertUnwindSafe(unwinding)).is_err());
        assert_eq!(summary(a.qp.take_done()), [1, 2, 3].map(|tag| (tag, Outcome::Done)));
    });
}

#[test]
fn a_receive_that_was_passed_over_comes_back_empty_and_unknown() {
    on_every_path(|path| {
        let (mut a, mut b, [_, queue]) = polled(path, |builder| builder);
        for tag in 0..2 {
            b.qp.post_receive(Receive::new(b.holding(b"old bytes")).tag(tag)).unwrap();
            a.qp.post(Message::new(&a.frozen(b"new"))).unwrap();
        }
        let [first, second] = completions(&queue);
        let results: Vec<_> =
            b.qp.complete(second)
                .unwrap()
                .map(|done| (done.outcome(), done.buffer().unwrap().to_vec()))
                .collect();
        assert_eq!(results, [(Outcome::Skipped, vec![]), (Outcome::Done, b"new".to_vec())]);
        let _ = refused(b.qp.complete(first), ErrorKind::WrongQueue, "later completion");
    });
}

#[test]
fn memory_does_not_change_after_a_close_under_fire() {
    const SIZE: usize = 256 << 10;
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let exposed = b.holding(&vec![1; SIZE]).expose(ReadOnly).unwrap();
        let (frozen, pool) =
            (b.holding(&vec![2; SIZE]).freeze(), BufferPool::new(&a.domain, 8, SIZE).unwrap());
        for _ in 0..4 {
            a.qp.post_receive(Receive::new(pool.try_take().unwrap())).unwrap();
            a.qp.post(Read::new(pool.try_take().unwrap(), exposed.remote())).unwrap();
            b.qp.post(Message::new(&frozen)).unwrap();
        }
        let mut buffers: Vec<_> = a.qp.close().unwrap().into_iter().filter_map(Done::into_buffer).collect();
        for buffer in &mut buffers {
            buffer.clear();
            buffer.resize(SIZE, 3).unwrap();
        }
        std::thread::sleep(A_MOMENT);
        let untouched = vec![3; SIZE];
        assert_eq!(buffers.iter().filter(|buffer| buffer[..] == untouched).count(), 8);
    });
}

#[test]
fn empty_segments_carry_nothing() {
    on_every_path(|path| {
        let (mut a, mut b) = connected_with(path, |builder, _| builder.max_segments(3));
        let mut sink = b.empty(8);
        b.qp.post_receive(Receive::new([sink.split_to(0).unwrap(), sink])).unwrap();
        b.qp.post_receive(Receive::new(b.holding(b"old"))).unwrap();
        a.qp.post(Message::new([a.empty(4), a.holding(b"only"), a.empty(4)])).unwrap();
        a.qp.post(Message::new(a.empty(4))).unwrap();
        assert_eq!([(); 3].map(|()| b.next().finish().unwrap().to_vec()), [&b""[..], b"only", b""]);
    });
}

#[test]
fn every_wait_ends() {
    let (mut a, _b, [queue, _]) = polled(PostingPath::Classic, |builder| builder);
    let timed_out = |error: Error| assert_eq!(error.kind(), ErrorKind::TimedOut);
    for timeout in [Duration::ZERO, A_MOMENT] {
        timed_out(a.qp.wait(timeout).unwrap_err());
        timed_out(queue.wait(&mut Scratch::default(), timeout).unwrap_err());
    }
    a.qp.post(Write::new((), RemoteSlice::default())).unwrap();
    a.qp.wait(Duration::MAX).unwrap().check().unwrap();
    let (mut send, mut receive) = a.qp.split();
    timed_out(send.wait(A_MOMENT).unwrap_err());
    timed_out(receive.wait(A_MOMENT).unwrap_err());
}

mod not_iwarp {
    use super::*;

    #[test]
    fn a_source_that_the_program_dropped_is_still_sent() {
        on_every_path(|path| {
            let (mut a, mut b) = connected(path);
            // The peer has no receive yet, so the adapter must read both again later.
            let watches = [b"first", b"other"].map(|bytes| {
                let (buffer, watch) = watched(&a.domain, bytes);
                let frozen = buffer.freeze();
                a.qp.post(Message::new(&frozen)).unwrap();
                let frozen = refused(frozen.thaw(), ErrorKind::InUse, "unfinished request");
                drop(frozen);
                watch
            });
            assert_eq!(a.qp.wait(A_MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
            for (bytes, watch) in [b"first", b"other"].iter().zip(watches) {
                assert!(!watch.freed());
                b.qp.post_receive(Receive::new(b.empty(8))).unwrap();
                assert_eq!(&b.next().finish().unwrap()[..], *bytes);
                a.next().check().unwrap();
                assert!(watch.freed());
            }
        });
    }

    #[test]
    fn every_order_of_dropping_frees_everything_and_nothing_early() {
        alone(|| {
            let mut random = fastrand::Rng::with_seed(5);
            let before = descriptors();
            for path in every_path().repeat(12) {
                let domain = near().domain();
                let channel = std::sync::Arc::new(CompletionChannel::new(context(&domain)).unwrap());
                let queue: Queue =
                    queue_builder(domain.context(), path, 128).channel(&channel).build().unwrap().into();
                let (mut a, b) =
                    reliable(builder(&domain, path).completion_queue(&queue), builder(&domain, path));
                let [(lent, w0), (shared, w1), (sent, w2), (sink, w3)] =
                    [(); 4].map(|()| watched(&domain, b"bytes"));
                let (loan, frozen) = (a.lend(lent, ReadWrite).unwrap(), shared.freeze());
                a.post(Bind::new(&loan)).unwrap();
                a.post(Message::new(&frozen)).unwrap();
                a.post(Message::new(sent)).unwrap();
                a.post_receive(Receive::new(sink)).unwrap();
                let (send, receive) = a.split();
                let mut things: Vec<(bool, Box<dyn Any>)> =
                    vec![(true, Box::new(send)), (true, Box::new(receive))];
                let others: [Box<dyn Any>; 6] = [
                    Box::new(domain),
                    Box::new(channel),
                    Box::new(queue),
                    Box::new(b),
                    Box::new(loan),
                    Box::new(frozen),
                ];
                things.extend(others.map(|thing| (false, thing)));
                random.shuffle(&mut things);
                let watches = [w0, w1, w2, w3];
                while things.pop().is_some() {
                    let alive = things.iter().any(|(half, _)| *half);
                    assert!(!alive || !watches.iter().any(Watch::freed));
                }
                assert!(watches.iter().all(Watch::freed));
                assert_eq!(descriptors(), before);
            }
        });
    }

    #[test]
    fn a_dropped_half_leaves_its_buffers_with_the_queue_pair() {
        on_every_path(|path| {
            let (mut a, mut b) = connected(path);
            let (buffer, watch) = watched(&b.domain, &[0; 8]);
            b.qp.post_receive(Receive::new(buffer)).unwrap();
            let (send, _) = b.qp.split();
            a.qp.post(Message::new(&a.frozen(b"arrives"))).unwrap();
            a.next().check().unwrap();
            assert!(!watch.freed());
            drop(send);
            assert!(watch.freed());

            let (mut a, mut b) = connected(path);
            let (buffer, watch) = watched(&a.domain, b"sent later");
            a.qp.post(Message::new(buffer)).unwrap();
            let (_, receive) = a.qp.split();
            b.qp.post_receive(Receive::new(b.empty(16))).unwrap();
            assert_eq!(&b.next().finish().unwrap()[..], b"sent later");
            assert!(!watch.freed());
            drop(receive);
            assert!(watch.freed());
        });
    }

    #[test]
    fn a_foreign_or_overtaken_completion_releases_nothing() {
        on_every_path(|path| {
            let (mut a, mut b, [queue, _]) = polled(path, |builder| builder);
            let exposed = b.holding(b".").expose(WriteOnly).unwrap();
            for tag in 0..2 {
                a.qp.post(Write::new(&a.frozen(b"x"), exposed.remote()).tag(tag)).unwrap();
            }
            let [first, second] = completions(&queue);
            // Nobody has a receive, so these stay in flight.
            a.qp.post(Message::new(a.holding(b"a"))).unwrap();
            b.qp.post(Message::new(b.holding(b"b"))).unwrap();
            let second = refused(b.qp.complete(second), ErrorKind::WrongQueue, "another queue");
            let (mut send, mut receive) = a.qp.split();
            let second = refused(receive.complete(second), ErrorKind::WrongQueue, "another queue");
            assert_eq!(summary(send.complete(second).unwrap()), [(0, Outcome::Done), (1, Outcome::Done)]);
            let _ = refused(send.complete(first), ErrorKind::WrongQueue, "later completion");
            assert_eq!((send.in_flight(), send.take_done().count()), (1, 0));
            assert_eq!((b.qp.in_flight(), b.qp.take_done().count()), (1, 0));
        });
    }

    #[test]
    fn a_completion_that_outlived_its_queue_pair_matches_no_successor() {
        on_every_path(|path| {
            let (mut a, mut b, queues) = polled(path, |builder| builder);
            b.qp.post_receive(Receive::new(())).unwrap();
            a.qp.post(Message::new(())).unwrap();
            let mut stale = queues.map(|queue| completions::<1>(&queue)).map(|[completion]| completion);
            drop((a, b));
            for _ in 0..3 {
                let (mut a, mut b) = connected(path);
                a.qp.post_receive(Receive::new(a.empty(1))).unwrap();
                a.qp.post(Message::new(a.holding(b"a"))).unwrap();
                b.qp.post(Message::new(())).unwrap();
                for end in [&mut a, &mut b] {
                    stale = stale
                        .map(|old| refused(end.qp.complete(old), ErrorKind::WrongQueue, "another queue"));
                    assert_eq!((end.qp.in_flight(), end.qp.take_done().count()), (1, 0));
                }
            }
        });
    }

    #[test]
    fn a_failure_vouches_for_nothing_before_or_after_it() {
        on_every_path(|path| {
            let (mut a, mut b) = connected(path);
            let exposed = b.holding(b"..").expose(WriteOnly).unwrap();
            let (good, buffers) = (exposed.remote(), [b"1", b"2", b"3"].map(|bytes| a.holding(bytes)));
            let bad = RemoteSlice::new(good.address() + 2, 1, good.key()).unwrap();
            held_back(&mut a, &mut b, |a| {
                let mut batch = a.qp.batch(3).unwrap();
                for ((tag, buffer), target) in (0..).zip(buffers).zip([good, bad, good.slice(1..).unwrap()]) {
                    batch.push(Write::new(buffer, target).tag(tag)).unwrap();
                }
                batch.submit().unwrap();
            });
            let results = [(); 3].map(|()| a.next());
            assert_eq!(results.each_ref().map(|done| done.buffer().unwrap()[0]), *b"123");
            let unknown = Outcome::Flushed(Some(Status::REMOTE_ACCESS));
            assert_eq!(
                summary(results),
                [(0, unknown), (1, Outcome::Failed(Status::REMOTE_ACCESS)), (2, unknown)]
            );
            assert_eq!(&exposed.revoke().unwrap()[..], b"1.");
        });
    }

    #[test]
    fn a_request_whose_retries_ran_out_is_unknown() {
        on_every_path(|path| {
            let (mut a, b) =
                connected_with(path, |builder, _| builder.retries(1).ack_timeout(Duration::from_millis(8)));
            drop(b);
            a.qp.post(Message::new(a.holding(b"lost"))).unwrap();
            let (_, outcome, buffer) = a.next().into_parts();
            assert_eq!(
                (outcome, &buffer.unwrap()[..]),
                (Outcome::Unknown(Status::RETRY_EXCEEDED), &b"lost"[..])
            );
        });
    }

    #[test]
    fn a_copy_beside_a_writing_peer_sees_whole_words() {
        on_every_path(|path| {
            let (mut a, b) = connected(path);
            let exposed = b.holding(&[0; 8]).expose(Atomic).unwrap();
            const STEP: u64 = 0x0101_0101_0101_0101;
            std::thread::scope(|scope| {
                let adding = scope.spawn(|| {
                    (0..100).fold(a.empty(8), |buffer, _| {
                        a.qp.post(FetchAdd::new(buffer, exposed.remote(), STEP)).unwrap();
                        a.next().finish().unwrap()
                    })
                });
                let (mut word, mut over) = ([0; 8], false);
                while !over {
                    over = adding.is_finished();
                    exposed.copy_out(0, &mut word).unwrap();
                    assert_eq!(word, [word[0]; 8]);
                    std::thread::yield_now();
                }
                assert_eq!(word, [100; 8]);
            });
        });
    }
}
