//! Requests that fail or stall.

use std::time::Duration;

use safe_rdma::ErrorKind::*;
use safe_rdma::*;

use crate::common::*;

/// Checks that `done` failed with `status`, and says `parts`.
#[track_caller]
pub fn failed(done: &Done, status: Status, parts: &[&str]) {
    let error = done.check().unwrap_err();
    says(&error, RequestFailed, parts);
    assert!(error.status() == Some(status) && error.help().is_some(), "{error}");
}

/// Gives up on a silent peer within a few tens of milliseconds.
pub fn impatient(builder: QueuePairBuilder<'_>) -> QueuePairBuilder<'_> {
    builder.ack_timeout(Duration::from_millis(8)).retries(2)
}

#[test]
fn a_dead_peer_is_given_with_every_flushed_request() {
    on_both_paths(|path| {
        let (mut a, b) = connected_with(path, |builder, _| impatient(builder));
        drop(b);
        a.qp.post_receive(Receive::new(a.empty(8))).unwrap();
        (0..3).for_each(|_| a.qp.post(Message::new(a.holding(b"lost"))).unwrap());
        let mut results = [(); 4].map(|()| a.next());
        results.sort_by_key(Done::is_receive);
        assert_eq!(results[0].outcome(), Outcome::Unknown(Status::RETRY_EXCEEDED));
        failed(
            &results[0],
            Status::RETRY_EXCEEDED,
            &["complete a send: the peer did not answer", "status 12"],
        );
        for done in &results[1..] {
            assert_eq!(done.outcome(), Outcome::Flushed(Some(Status::RETRY_EXCEEDED)));
            failed(done, Status::RETRY_EXCEEDED, &["flushed after another request failed", "did not answer"]);
        }
        assert!(results.iter().all(|done| done.buffer().is_some()));
        contains(&a.qp.explain(), &["is stopped", "its first failure: the peer did not answer"]);
    });
}

#[test]
fn no_receive_posted() {
    on_both_paths(|path| {
        let (mut a, _b) = connected_with(path, |builder, _| builder.receiver_retries(1));
        a.qp.post(Message::new(b"early")).unwrap();
        failed(&a.next(), Status::RNR_RETRY_EXCEEDED, &["the peer has no receive posted", "status 13"]);
    });
}

#[test]
fn a_revoked_key() {
    on_both_paths(|path| {
        let (mut a, b) = connected(path);
        let exposed = b.holding(b"mine").expose(ReadWrite).unwrap();
        let (remote, buffer) = (exposed.remote(), exposed.revoke().unwrap());
        a.qp.post(Write::new(a.holding(b"late"), remote)).unwrap();
        failed(
            &a.next(),
            Status::REMOTE_ACCESS,
            &["an RDMA write", "revoked", "range", "access", "status 10"],
        );
        assert_eq!(&buffer[..], b"mine");
    });
}

#[test]
fn a_peer_that_allows_no_remote_writes() {
    let (mut a, b) = connected(PostingPath::Extended);
    let exposed = b.holding(b"mine").expose(ReadWrite).unwrap();
    let mut no_access = sys::ibv_qp_attr::default();
    // SAFETY: the queue pair is live, and taking rights away leaves its rings as they are.
    let code = unsafe { sys::ibv_modify_qp(b.qp.as_raw(), &mut no_access, sys::IBV_QP_ACCESS_FLAGS as i32) };
    assert_eq!(code, 0);
    a.qp.post(Write::new(b"ours", exposed.remote())).unwrap();
    failed(&a.next(), Status::REMOTE_INVALID_REQUEST, &["does not allow this operation", "MTU", "status 9"]);
}

#[test]
fn a_receive_buffer_that_is_too_short() {
    on_both_paths(|path| {
        let (mut a, mut b) = connected(path);
        b.qp.post_receive(Receive::new(b.empty(16))).unwrap();
        a.qp.post(Message::new(a.holding(&[1; 100]))).unwrap();
        says(
            &b.next().check().unwrap_err(),
            RequestFailed,
            &["a buffer of 16 bytes", "help: post receive buffers"],
        );
        says(&a.next().check().unwrap_err(), RequestFailed, &["a send", "its receive buffer", "help: "]);
    });
}

#[test]
fn different_mtus_do_no_harm() {
    let mut sizes = [256, 4096].into_iter().map(|bytes| Mtu::new(bytes).unwrap());
    let (mut a, mut b) =
        connected_with(PostingPath::Extended, |builder, _| builder.mtu(sizes.next().unwrap()));
    let bytes = pattern(3, 10_000);
    a.qp.post_receive(Receive::new(a.empty(10_000))).unwrap();
    b.qp.post(Message::new(b.holding(&bytes))).unwrap();
    assert!(a.next().finish().unwrap()[..] == bytes);
}

#[test]
fn explain_says_why_nothing_moves() {
    let (mut a, mut b) = connected(PostingPath::Extended);
    contains(
        &a.qp.explain(),
        &["on rxe0 is ready to send", "no request is in flight", "no receive is posted"],
    );
    a.qp.post_receive(Receive::new(a.empty(8))).unwrap();
    a.qp.post(Message::new(b"one").tag(41)).unwrap();
    a.qp.post(Message::new(b"two").signaled(false)).unwrap();
    let parts = [
        "2 of 64 requests are in flight, the oldest a send with tag 41",
        "the last 1 are unsignalled",
        "while the peer has no receive posted",
        "1 of 63 receives are posted",
    ];
    contains(&a.qp.explain(), &parts);
    let brief = Duration::from_millis(20);
    says(&a.qp.wait(brief).unwrap_err(), TimedOut, &["none came within 20ms", "tag 41"]);
    says(&b.qp.wait(brief).unwrap_err(), TimedOut, &["no receive is posted, so no message can arrive"]);
}
