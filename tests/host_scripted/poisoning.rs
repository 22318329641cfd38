//! After a post that may or may not be in flight, a queue takes nothing more.

use safe_rdma::ErrorKind::Broken;
use safe_rdma::*;

use crate::script::*;

#[test]
fn a_send_queue_stays_broken_when_its_requests_complete() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(path);
        qp.post(Message::new(b"x")).unwrap();
        fail_post(0, POSTS_ALL, libc::EIO);
        assert_refused(qp.post(Message::new(b"y")), Broken);
        assert_refused(qp.flush(), Broken);
        assert_eq!(rig.reap(&mut qp).len(), 2);
        assert_refused(qp.post(Message::new(b"z")), Broken);
        assert_eq!(get("posted"), 2);
    });
}

#[test]
fn a_flush_that_may_be_in_flight_keeps_its_id_and_breaks_the_queue() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(path);
        qp.post(Message::new(b"x").signaled(false)).unwrap();
        fail_post(0, POSTS_ALL, libc::EIO);
        assert_refused(qp.flush(), Broken);
        assert_eq!((qp.in_flight(), qp.state().unwrap()), (2, QueuePairState::ERROR));
        assert_refused(qp.post(Message::new(b"y")), Broken);
    });
}

#[test]
fn a_receive_queue_stays_broken() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let shared = SharedReceiveQueue::new(&rig.domain, 4).unwrap();
        fail_post(0, SAYS_NOTHING, libc::EIO);
        (0..2).for_each(|_| assert_refused(qp.post_receive(Receive::new(rig.empty())), Broken));
        fail_post(0, SAYS_NOTHING, libc::EIO);
        (0..2).for_each(|_| assert_refused(shared.post(Receive::new(rig.empty())), Broken));
        assert_eq!(rig.out(), 2);
    });
}

/// Soft-iWARP can name a bad request and still return 0.
#[test]
fn a_receive_that_the_provider_names_is_refused_whatever_the_code() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        fail_post(0, NAMES_IT, 0);
        assert!(qp.post_receive(Receive::new(rig.empty())).unwrap_err().into_inner().is_some());
        assert_eq!(qp.receive_room(), 8);
    });
}
