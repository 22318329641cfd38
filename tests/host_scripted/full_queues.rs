//! A queue that is full, of requests, results or reservations, overwrites nothing and can still move.

use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

#[test]
fn receives_and_batches_do_not_overwrite_results() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().send_depth(3).receive_depth(3));
        for tag in 0..4 {
            qp.post(Message::new(()).tag(tag)).unwrap();
            qp.post_receive(Receive::new(rig.empty()).tag(tag)).unwrap();
            adapter.run();
            adapter.deliver(1, 1);
            rig.poll().into_iter().for_each(|completion| drop(qp.complete(completion).unwrap()));
        }
        assert_refused(qp.post_receive(Receive::new(rig.empty())), ErrorKind::InUse);
        assert_refused(qp.batch(1).unwrap().push(Message::new(rig.empty())), ErrorKind::InUse);
        assert_eq!(qp.take_done().map(|done| done.tag()).collect::<Vec<_>>(), [0, 1, 2, 3, 0, 1, 2, 3]);
    });
}

/// Without a completion to come, a wait on the completion queue would never end.
#[test]
fn the_request_that_fills_the_queue_is_signalled_if_no_other_is() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().posting_path(path).send_depth(2));
        let signals = || adapter.run().iter().map(Seen::is_signaled).collect::<Vec<_>>();
        (0..2).for_each(|_| qp.post(Message::new(b"x").signaled(false)).unwrap());
        assert_eq!(signals(), [false, true]);
        rig.reap(&mut qp);
        let mut batch = qp.batch(2).unwrap();
        (0..2).for_each(|_| batch.push(Message::new(b"x").signaled(false)).unwrap());
        batch.submit().unwrap();
        assert_eq!(signals(), [false, true]);
    });
}

/// The device complains of more requests than the queue was made for.
#[test]
fn a_full_queue_has_room_for_a_flush() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().posting_path(path).send_depth(2));
        [true, false]
            .into_iter()
            .for_each(|signaled| qp.post(Message::new(b"x").signaled(signaled)).unwrap());
        qp.flush().unwrap();
        assert_eq!(adapter.run().iter().map(Seen::is_signaled).collect::<Vec<_>>(), [true, false, true]);
    });
}

#[test]
fn each_of_two_completion_queues_must_have_room() {
    scripted(|| {
        let rig = Rig::new();
        let small = Arc::new(CompletionQueue::new(rig.domain.context().clone(), 7).unwrap());
        assert_refused(rig.builder().receive_completion_queue(&small).build(), ErrorKind::LimitExceeded);
        assert_eq!((rig.cq.unreserved(), small.unreserved()), (64, 7));
    });
}

#[test]
fn each_shared_receive_queue_reserves_its_own_room() {
    scripted(|| {
        let rig = Rig::new();
        let _pairs = [4, 5].map(|depth| {
            let shared = Arc::new(SharedReceiveQueue::new(&rig.domain, depth).unwrap());
            rig.builder().shared_receive_queue(shared).build().unwrap()
        });
        assert_eq!(rig.cq.unreserved(), 64 - (9 + 4) - (9 + 5));
    });
}

#[test]
fn a_resize_that_failed_adds_no_room() {
    scripted(|| {
        let rig = Rig::new();
        set("create_countdown", 0);
        rig.cq.resize(128).unwrap_err();
        assert_eq!(rig.cq.unreserved(), 64);
    });
}
