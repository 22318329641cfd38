//! Completion queues and channels, and queue pairs on several threads.

use std::sync::Arc;
use std::thread;

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn one_queue_serves_many_queue_pairs_by_key() {
    on_every_path(|path| {
        let domain = near().domain();
        let queue = queue(&domain, path, 8 * 5);
        let end =
            |key| builder(&domain, path).key(key).send_depth(2).receive_depth(2).completion_queue(&queue);
        let mut table = Vec::new();
        for pair in 0..4 {
            table.extend(<[_; 2]>::from(reliable(end(2 * pair), end(2 * pair + 1))));
        }
        for qp in &mut table {
            qp.post_receive(Receive::new(empty(&domain, 4))).unwrap();
        }
        for qp in &mut table {
            qp.post(Message::new(holding(&domain, &qp.key().to_be_bytes()))).unwrap();
        }
        for completion in completions::<16>(&queue) {
            let (key, receive) = (completion.key(), completion.kind() == QueueKind::Receive);
            let qp = &mut table[key as usize];
            assert_eq!(completion.queue_pair_number(), qp.number());
            let done = qp.complete(completion).unwrap().next().unwrap();
            assert_eq!(done.is_receive(), receive);
            assert_eq!(done.finish().unwrap()[..], (key ^ u32::from(receive)).to_be_bytes());
        }

        table[5].post_receive(Receive::new(())).unwrap();
        table[5].stop().unwrap();
        let [failed] = completions(&queue);
        assert_eq!((failed.key(), failed.kind(), failed.status()), (5, QueueKind::Receive, Status::FLUSHED));
    });
}

#[test]
fn waiting_on_one_queue_pair_leaves_the_completions_of_others() {
    on_every_path(|path| {
        let domain = near().domain();
        let queue = queue(&domain, path, 256);
        let end = |key| builder(&domain, path).key(key).completion_queue(&queue);
        let (mut a, mut b) = reliable(end(0), end(1));
        for byte in 0..3 {
            b.post_receive(Receive::new(empty(&domain, 1))).unwrap();
            a.post(Message::new(&frozen(&domain, &[byte]))).unwrap();
            a.wait(PATIENCE).unwrap().check().unwrap();
        }
        let bytes =
            completions(&queue).map(|entry| b.complete(entry).unwrap().next().unwrap().finish().unwrap()[0]);
        assert_eq!(bytes, [0, 1, 2]);
    });
}

#[test]
fn what_a_poll_did_not_consume_stays_for_the_next() {
    on_every_path(|path| {
        let (mut a, mut b, [_, queue]) = polled(path, |builder| builder);
        for tag in 0..3 {
            b.qp.post_receive(Receive::new(()).tag(tag)).unwrap();
            a.qp.post(Message::new(())).unwrap();
            a.next().check().unwrap();
        }
        let mut scratch = Scratch::new(8);
        for tag in 0..3 {
            let completion = queue.wait(&mut scratch, PATIENCE).unwrap().next().unwrap();
            let done = b.qp.complete(completion).unwrap().next().unwrap();
            assert_eq!((done.tag(), done.outcome()), (tag, Outcome::Done));
        }
        assert_eq!(queue.poll(&mut scratch).unwrap().len(), 0);
    });
}

/// Two connected ends whose queues, with the keys 10 and 11, report to a channel each.
fn with_channels(path: PostingPath) -> (End, End, Queue, Arc<CompletionChannel<'static>>) {
    let (mut last, mut key) = (None, 9);
    let (a, mut b) = connected_with(path, |builder, domain| {
        key += 1;
        let channel = Arc::new(CompletionChannel::new(context(domain)).unwrap());
        let queue = queue_builder(domain.context(), path, 128).key(key).channel(&channel).build().unwrap();
        builder.completion_queue(&last.insert((Arc::new(queue), channel)).0)
    });
    (0..4).for_each(|_| b.qp.post_receive(Receive::new(b.empty(16))).unwrap());
    let (queue, channel) = last.unwrap();
    (a, b, queue, channel)
}

#[test]
fn a_channel_fires_once_for_each_arming() {
    on_every_path(|path| {
        let (mut a, mut b, queue, channel) = with_channels(path);
        queue.arm().unwrap();
        assert!(!is_readable(&channel, A_MOMENT));
        a.qp.post(Message::new(&a.frozen(b"first"))).unwrap();
        assert!(is_readable(&channel, PATIENCE));
        assert_eq!(channel.next_event(PATIENCE).unwrap(), Some(11));
        a.qp.post(Message::new(&a.frozen(b"second"))).unwrap();
        (0..2).for_each(|_| a.next().check().unwrap());
        assert_eq!(channel.next_event(A_MOMENT).unwrap(), None);
        assert_eq!([(); 2].map(|()| b.next().finish().unwrap().to_vec()), [&b"first"[..], b"second"]);

        // An event that nobody reads does not hold up the destroy.
        queue.arm().unwrap();
        a.qp.post(Message::new(())).unwrap();
        assert!(is_readable(&channel, PATIENCE));
        drop((b, queue));
        assert_eq!(channel.next_event(A_MOMENT).unwrap(), None);
    });
}

#[test]
fn only_a_solicited_message_wakes_who_waits_for_those() {
    on_every_path(|path| {
        let (mut a, mut b, queue, channel) = with_channels(path);
        queue.arm_solicited().unwrap();
        a.qp.post(Message::new(&a.frozen(b"quiet"))).unwrap();
        a.next().check().unwrap();
        if near().device.starts_with("siw") {
            // It cannot tell them apart, so every message wakes.
            assert_eq!(channel.next_event(PATIENCE).unwrap(), Some(11));
            queue.arm_solicited().unwrap();
        }
        assert_eq!(channel.next_event(A_MOMENT).unwrap(), None);
        a.qp.post(Message::new(&a.frozen(b"urgent")).solicited()).unwrap();
        assert_eq!(channel.next_event(PATIENCE).unwrap(), Some(11));
        assert_eq!([(); 2].map(|()| b.next().finish().unwrap().to_vec()), [&b"quiet"[..], b"urgent"]);
    });
}

#[test]
fn a_sleeping_wait_wakes_for_a_late_message() {
    on_every_path(|path| {
        let (mut a, mut b, queue, _channel) = with_channels(path);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(A_MOMENT);
                a.qp.post(Message::new(&a.frozen(b"late"))).unwrap();
            });
            let [completion] = completions(&queue);
            assert_eq!(&b.qp.complete(completion).unwrap().next().unwrap().finish().unwrap()[..], b"late");
        });
    });
}

#[test]
fn queue_pairs_that_die_with_a_full_queue_do_not_overrun_it() {
    on_every_path(|path| {
        let domain = near().domain();
        let (queue, events) = (queue(&domain, path, 7), AsyncEvents::new(domain.context()).unwrap());
        for _ in 0..10 {
            let small = builder(&domain, path).send_depth(1).receive_depth(5).completion_queue(&queue);
            let (mut a, mut b) = reliable(small, builder(&domain, path));
            for _ in 0..5 {
                a.post_receive(Receive::new(())).unwrap();
                b.post(Message::new(())).unwrap();
                b.wait(PATIENCE).unwrap().check().unwrap();
            }
        }
        assert_eq!((queue.unreserved(), queue.poll(&mut Scratch::default()).unwrap().len()), (7, 0));
        assert_eq!(events.next_event(A_MOMENT).unwrap(), None);
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn completions_have_timestamps_where_the_adapter_has_a_clock() {
        let stamped = has(Features::TIMESTAMPS);
        on_both_paths(|path| {
            let domain = near().domain();
            let queue: Queue =
                CompletionQueue::builder(context(&domain), 128).timestamps(stamped).build().unwrap().into();
            let (mut a, mut b) =
                reliable(builder(&domain, path).completion_queue(&queue), builder(&domain, path));
            let times = [b"one", b"two"].map(|bytes| {
                a.post_receive(Receive::new(empty(&domain, 3))).unwrap();
                b.post(Message::new(&frozen(&domain, bytes)).immediate(7)).unwrap();
                let [completion] = completions(&queue);
                let time = completion.timestamp();
                let done = a.complete(completion).unwrap().next().unwrap();
                assert_eq!(done.immediate(), Some(7));
                assert_eq!(&done.finish().unwrap()[..], bytes);
                time
            });
            assert_eq!((times[0].is_some(), times[0] < times[1]), (stamped, stamped), "{times:?}");
        });
    }

    #[test]
    fn the_halves_work_on_two_threads() {
        const COUNT: u32 = 200;
        on_every_path(|path| {
            for apart in [false, true] {
                let (a, mut b) = connected_with(path, |builder, domain| match apart {
                    true => builder
                        .completion_queue(queue(domain, path, 65))
                        .receive_completion_queue(queue(domain, path, 63)),
                    false => builder,
                });
                let pool = BufferPool::new(&a.domain, 8, 4).unwrap();
                let (mut send, mut receive) = a.qp.split();
                thread::scope(|scope| {
                    scope.spawn(|| {
                        for number in 0..COUNT {
                            send.post(Message::new(&frozen(&a.domain, &number.to_be_bytes()))).unwrap();
                            send.wait(PATIENCE).unwrap().check().unwrap();
                        }
                    });
                    scope.spawn(|| {
                        for number in 0..COUNT {
                            while let Some(buffer) = pool.try_take() {
                                receive.post(Receive::new(buffer)).unwrap();
                            }
                            assert_eq!(
                                receive.wait(PATIENCE).unwrap().finish().unwrap()[..],
                                number.to_be_bytes()
                            );
                        }
                    });
                    (0..4).for_each(|_| b.qp.post_receive(Receive::new(b.empty(4))).unwrap());
                    let mut echoed = 0;
                    while echoed < COUNT {
                        let done = b.next();
                        if done.is_receive() {
                            b.qp.post(Message::new(done.finish().unwrap())).unwrap();
                        } else {
                            b.qp.post_receive(Receive::new(done.finish().unwrap())).unwrap();
                            echoed += 1;
                        }
                    }
                });
                let (other_send, other_receive) = b.qp.split();
                let (send, _) =
                    refused(QueuePair::unsplit(send, other_receive), ErrorKind::InvalidInput, "different");
                drop(other_send);
                assert_eq!(QueuePair::unsplit(send, receive).unwrap().close().unwrap().len(), 7);
            }
        });
    }

    #[test]
    fn a_queue_is_never_promised_more_than_it_holds_and_can_be_resized() {
        on_both_paths(|path| {
            let [here, there] = both_domains();
            let queue = queue(&here, path, 9);
            let small = || builder(&here, path).send_depth(4).receive_depth(4).completion_queue(&queue);
            let (mut a, mut b) = reliable(small(), builder(&there, path));
            assert_eq!(queue.unreserved(), 0);
            fails(small().build(), ErrorKind::LimitExceeded, "18 or more");
            fails(queue.resize(8), ErrorKind::InvalidInput, "reserved 9");
            for byte in 0..4 {
                a.post_receive(Receive::new(empty(&here, 1))).unwrap();
                b.post(Message::new(&frozen(&there, &[byte]))).unwrap();
                b.wait(PATIENCE).unwrap().check().unwrap();
            }
            queue.resize(1000).unwrap();
            let second = small().build().unwrap();
            assert_eq!((queue.capacity(), queue.unreserved()), (1000, 982));
            drop(second);
            queue.resize(9).unwrap();
            let bytes = completions(&queue)
                .map(|entry| a.complete(entry).unwrap().next().unwrap().finish().unwrap()[0]);
            assert_eq!(bytes, [0, 1, 2, 3]);
        });
    }
}
