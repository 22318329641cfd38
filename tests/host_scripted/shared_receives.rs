//! What a shared receive queue accepts, and when it gives a buffer back.

use std::sync::Arc;
use std::time::Duration;

use safe_rdma::*;

use crate::script::*;

/// The low bits of an id choose the slot, so a foreign id can lead to a slot that is in use.
#[test]
fn a_completion_of_another_shared_queue_releases_nothing() {
    scripted(|| {
        let rig = Rig::new();
        let [ours, theirs] = [(); 2].map(|()| Arc::new(SharedReceiveQueue::new(&rig.domain, 1).unwrap()));
        let (_qp, adapter) = rig.connect(rig.builder().shared_receive_queue(&theirs));
        ours.post(Receive::new(rig.empty())).unwrap();
        // These ids lead to each of our slots in turn.
        for _ in 0..4 {
            theirs.post(Receive::new(rig.empty())).unwrap();
            adapter.deliver(1, 1);
            let foreign = rig.poll().pop().unwrap();
            let refusal = ours.complete(foreign).expect_err("a buffer came back while it is posted");
            assert_eq!(refusal.kind(), ErrorKind::WrongQueue);
            theirs.complete(refusal.into_inner().unwrap()).unwrap().check().unwrap();
        }
    });
}

/// A shared queue with `count` receives posted, tagged from 0, and a queue pair that uses it.
fn sharing(rig: &Rig, count: usize) -> (Arc<SharedReceiveQueue<'static>>, QueuePair<'static>, Adapter) {
    let shared = Arc::new(SharedReceiveQueue::new(&rig.domain, count).unwrap());
    (0..count as u64).for_each(|tag| shared.post(Receive::new(rig.empty()).tag(tag)).unwrap());
    let (qp, adapter) = rig.connect(rig.builder().shared_receive_queue(&shared));
    (shared, qp, adapter)
}

#[test]
fn a_receive_that_is_handed_in_late_keeps_its_slot() {
    scripted(|| {
        let rig = Rig::new();
        let (shared, _qp, adapter) = sharing(&rig, 2);
        adapter.deliver(1, 1);
        let late = rig.poll().remove(0);
        for _ in 0..16 {
            adapter.deliver(2, 1);
            let buffer = shared.complete(rig.poll().remove(0)).unwrap().finish().unwrap();
            shared.post(Receive::new(buffer)).unwrap();
        }
        assert_eq!(shared.complete(late).unwrap().finish().unwrap()[..], [1]);
    });
}

#[test]
fn the_length_of_a_failed_shared_receive_is_not_read() {
    scripted(|| {
        let rig = Rig::new();
        let (shared, _qp, adapter) = sharing(&rig, 1);
        adapter.deliver_as(sys::IBV_WC_WR_FLUSH_ERR, 1, 1, u32::MAX).unwrap();
        assert_eq!(shared.complete(rig.poll().remove(0)).unwrap().outcome(), Outcome::Flushed(None));
    });
}

#[test]
fn a_shared_receive_needs_room_for_a_byte() {
    scripted(|| {
        let rig = Rig::new();
        let shared = SharedReceiveQueue::new(&rig.domain, 1).unwrap();
        assert_refused(shared.post(Receive::new(rig.empty().split_to(0).unwrap())), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_queue_pair_that_goes_saves_more_completions_than_one_poll_takes() {
    scripted(|| {
        let rig = Rig::new();
        let (shared, qp, adapter) = sharing(&rig, 40);
        (0..40).for_each(|_| adapter.deliver(1, 1));
        drop(qp);
        let results = rig.poll().into_iter().map(|completion| shared.complete(completion).unwrap());
        assert!(results.map(|done| done.tag()).eq(0..40));
    });
}

#[test]
fn a_queue_pair_that_goes_waits_for_its_last_shared_receive() {
    // The wait has a limit, which a busy machine can use up before the event is due.
    let saved = (0..10).any(|_| {
        let mut results = Vec::new();
        scripted(|| {
            let rig = Rig::new();
            let (shared, qp, _) = sharing(&rig, 1);
            set("last_receive_lag", 2);
            drop(qp);
            results = tags_and_outcomes(rig.poll().into_iter().map(|entry| shared.complete(entry).unwrap()));
        });
        results == [(0, Outcome::Flushed(None))]
    });
    assert!(saved);
}

#[test]
fn a_queue_pair_goes_even_if_its_last_receive_event_never_comes() {
    scripted(|| {
        let rig = Rig::new();
        let (shared, qp, _) = sharing(&rig, 1);
        set("last_receive_lag", i64::MAX);
        drop(qp);
        assert_eq!(Arc::into_inner(shared).unwrap().close().unwrap().len(), 1);
    });
}

/// A program need not read events at all.
#[test]
fn the_events_that_a_drop_reads_do_not_pile_up() {
    scripted(|| {
        let rig = Rig::new();
        set("unknown_events", 1500);
        drop(sharing(&rig, 1));
        let events = AsyncEvents::new(rig.domain.context()).unwrap();
        assert_eq!(std::iter::from_fn(|| events.next_event(Duration::ZERO).unwrap()).count(), 1024);
    });
}
