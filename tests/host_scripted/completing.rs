//! Polls that fail, lie, copy and discard.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use safe_rdma::*;

use crate::script::*;

#[test]
fn a_failed_poll_is_an_error_that_releases_nothing() {
    for timestamps in [false, true] {
        scripted(|| {
            let rig = Rig::with(|builder| builder.timestamps(timestamps));
            let (mut qp, adapter) = rig.pair(PostingPath::Extended);
            qp.post(Message::new(rig.holding(b"x")).tag(1)).unwrap();
            adapter.run();
            device().node.fail_next(sim::Call::Poll, libc::EIO);
            assert_eq!(rig.cq.poll(&mut Scratch::default()).unwrap_err().kind(), ErrorKind::DeviceGone);
            device().node.fail_next(sim::Call::Poll, libc::EIO);
            assert_eq!(qp.wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::DeviceGone);
            assert_eq!(rig.out(), 1);
            assert_eq!(tags_and_outcomes(rig.reap(&mut qp)), [(1, Outcome::Done)]);
        });
    }
}

#[test]
fn a_length_that_cannot_be_right_fails_the_receive() {
    scripted(|| {
        let rig = Rig::new();
        let check = |done: Done| {
            assert_eq!(done.outcome(), Outcome::Failed(Status::LOCAL_LENGTH));
            assert!(done.sender().is_none() && done.into_buffer().unwrap().is_empty());
        };
        let (mut qp, adapter) = rig.connect(rig.builder().max_segments(2));
        let mut datagrams = rig.builder().build_connectionless().unwrap();
        let shared = Arc::new(SharedReceiveQueue::new(&rig.domain, 1).unwrap());
        let (_sharing, sharing) = rig.connect(rig.builder().shared_receive_queue(&shared));
        for claimed in [2 * Rig::SIZE as u32 + 1, u32::MAX] {
            qp.post_receive(Receive::new([rig.empty(), rig.empty()])).unwrap();
            adapter.deliver_as(0, 1, 8, claimed).unwrap();
            assert_eq!(rig.reap(&mut qp).into_iter().map(check).count(), 2);
            shared.post(Receive::new(rig.empty())).unwrap();
            sharing.deliver_as(0, 1, 8, claimed).unwrap();
            check(shared.complete(rig.poll().remove(0)).unwrap());
        }
        for claimed in [0, 39, 40 + Rig::SIZE as u32 + 1] {
            datagrams.post_receive(Receive::new(rig.empty())).unwrap();
            Adapter::of(&datagrams).deliver_as(0, 1, 48, claimed).unwrap();
            check(rig.reap(&mut datagrams).remove(0));
        }
    });
}

#[test]
fn an_unknown_status_proves_nothing() {
    for code in [3, 22, 255, 1 << 16, (1 << 16) + 5, u32::MAX] {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(PostingPath::Extended);
            qp.post(Write::new(b"before", remote(8)).signaled(false).tag(1)).unwrap();
            qp.post(Read::new(rig.empty(), remote(8)).tag(2)).unwrap();
            adapter.execute(0, 0).unwrap();
            adapter.execute(code, 1).unwrap();
            let (results, status) = (rig.reap(&mut qp), qp.first_failure().unwrap());
            assert_eq!(status.code(), code.min(0xffff));
            assert!(results[1].check().unwrap_err().reason().contains("unknown"));
            assert!(results[1].buffer().unwrap().is_empty());
            assert_eq!(
                tags_and_outcomes(results),
                [(1, Outcome::Flushed(Some(status))), (2, Outcome::Unknown(status))]
            );
        });
    }
}

#[test]
fn a_poll_that_copies_finds_the_buffers_of_a_dropped_half() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let own = || Buffer::with_capacity(&rig.domain, 8).unwrap();
        qp.post(Read::new(own(), remote(8))).unwrap();
        qp.post_receive(Receive::new(own())).unwrap();
        adapter.run();
        adapter.deliver(5, 8);
        let (send, mut receive) = qp.split();
        let objects = get("objects");
        drop(send);
        assert_eq!(get("objects"), objects);
        assert_eq!(receive.wait(Duration::ZERO).unwrap().finish().unwrap()[..], [5; 8]);
    });
}

#[test]
fn a_destroyed_queue_pair_leaves_nothing_in_its_completion_queue() {
    for keeps in [0, 1] {
        scripted(|| {
            set("keeps_completions", keeps);
            let rig = Rig::new();
            let (mut other, other_adapter) = rig.pair(PostingPath::Extended);
            other.post(Message::new(()).tag(9)).unwrap();
            other_adapter.run();
            // Together these are more completions than the queue holds.
            for _ in 0..10 {
                let (mut qp, adapter) = rig.pair(PostingPath::Extended);
                (0..8).for_each(|_| qp.post(Read::new(rig.empty(), remote(8))).unwrap());
                adapter.run();
            }
            assert_eq!((rig.out(), rig.cq.unreserved()), (0, 64 - 17));
            assert_eq!(tags_and_outcomes(rig.reap(&mut other)), [(9, Outcome::Done)]);
        });
    }
}

#[test]
fn a_shared_receive_queue_does_not_starve_as_connections_come_and_go() {
    scripted(|| {
        let rig = Rig::new();
        let shared = Arc::new(SharedReceiveQueue::new(&rig.domain, 4).unwrap());
        (0..4).for_each(|_| shared.post(Receive::new(rig.empty())).unwrap());
        for round in 0..12 {
            let (qp, adapter) = rig.connect(rig.builder().shared_receive_queue(&shared));
            (0..3).for_each(|_| adapter.deliver(round, 10));
            match round % 3 {
                0 => drop(qp),
                1 => drop(qp.split()),
                _ => assert!(qp.close().unwrap().is_empty()),
            }
            let polled = rig.poll();
            assert_eq!(polled.len(), 3);
            for completion in polled.into_iter().rev() {
                let buffer = shared.complete(completion).unwrap().finish().unwrap();
                assert_eq!(buffer[..], [round; 10]);
                shared.post(Receive::new(buffer)).unwrap();
            }
        }
        assert_eq!(Arc::into_inner(shared).unwrap().close().unwrap().len(), 4);
    });
}

#[test]
fn the_last_completion_queue_named_takes_the_receives_too() {
    scripted(|| {
        let rig = Rig::new();
        let other = CompletionQueue::new(rig.domain.context(), 17).unwrap();
        let builder: QueuePairBuilder<'_> = rig.builder();
        let _qp = builder.completion_queue(&other).build().unwrap();
        assert_eq!((rig.cq.unreserved(), other.unreserved()), (64, 0));
    });
}

#[test]
fn two_halves_wait_on_one_completion_queue_from_two_threads() {
    on_both_paths(|path| {
        const PATIENCE: Duration = Duration::from_secs(60);
        let rig = Rig::new();
        let (qp, adapter) = rig.connect(QueuePair::builder(&rig.domain).posting_path(path));
        let (mut send, mut receive) = qp.split();
        for tag in 0..20 {
            send.post(Message::new(rig.empty()).tag(tag)).unwrap();
            receive.post(Receive::new(rig.empty()).tag(tag)).unwrap();
        }
        thread::scope(|scope| {
            let sent = scope.spawn(|| tags_and_outcomes((0..20).map(|_| send.wait(PATIENCE).unwrap())));
            let received =
                scope.spawn(|| tags_and_outcomes((0..20).map(|_| receive.wait(PATIENCE).unwrap())));
            for _ in 0..20 {
                thread::sleep(Duration::from_millis(2));
                adapter.execute(0, 0).unwrap();
                adapter.deliver(1, 1);
            }
            let expected: Vec<_> = (0..20).map(|tag| (tag, Outcome::Done)).collect();
            assert_eq!([sent.join().unwrap(), received.join().unwrap()], [&expected[..]; 2]);
        });
    });
}
