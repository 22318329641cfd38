//! Completions keep their order between pollers, and each result says only what is known.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use safe_rdma::*;

use crate::script::*;

/// A queue pair with two receives posted, tagged 0 and 1, and another on the same completion queue.
/// That one has a request in flight, so its waits poll, and put aside what is not theirs.
fn receiver_and_neighbour(rig: &Rig) -> (QueuePair<'static>, Adapter, QueuePair<'static>) {
    let (mut qp, adapter) = rig.pair(PostingPath::Classic);
    (0..2).for_each(|tag| qp.post_receive(Receive::new(rig.empty()).tag(tag)).unwrap());
    let (mut neighbour, _) = rig.pair(PostingPath::Classic);
    neighbour.post(Message::new(())).unwrap();
    (qp, adapter, neighbour)
}

/// Handed in the other way round, the first receive would be passed over and its message lost.
#[track_caller]
fn assert_both_in_order(qp: &mut QueuePair<'_>, polled: Vec<Completion>) {
    let results =
        polled.into_iter().flat_map(|completion| qp.complete(completion).unwrap().collect::<Vec<_>>());
    assert_eq!(tags_and_outcomes(results), [(0, Outcome::Done), (1, Outcome::Done)]);
}

#[test]
fn a_poll_does_not_overtake_what_a_wait_has_just_put_aside() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter, mut neighbour) = receiver_and_neighbour(&rig);
        let wait_in_between = || {
            adapter.deliver(1, 1);
            assert!(neighbour.try_wait().unwrap().is_none());
            adapter.deliver(2, 1);
        };
        let polled = interrupted(Moment::BeforePoll, wait_in_between, || rig.poll());
        assert_both_in_order(&mut qp, polled);
    });
}

#[test]
fn what_a_wait_puts_aside_does_not_overtake_a_poll_under_way() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter, mut neighbour) = receiver_and_neighbour(&rig);
        adapter.deliver(1, 1);
        let wait_in_between = || {
            adapter.deliver(2, 1);
            assert!(neighbour.try_wait().unwrap().is_none());
        };
        let polled = interrupted(Moment::AfterPoll, wait_in_between, || rig.poll());
        assert_both_in_order(&mut qp, polled);
    });
}

#[test]
fn a_poll_does_not_overtake_what_a_wait_is_putting_aside() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter, mut neighbour) = receiver_and_neighbour(&rig);
        adapter.deliver(1, 1);
        let (sender, polls) = mpsc::channel();
        let mut early = None;
        thread::scope(|scope| {
            let poll_in_between = || {
                adapter.deliver(2, 1);
                scope.spawn(|| sender.send(rig.poll()).unwrap());
                // The poll has to wait for us, so this runs out.
                early = polls.recv_timeout(Duration::from_millis(100)).ok();
            };
            assert!(
                interrupted(Moment::AfterPoll, poll_in_between, || neighbour.try_wait()).unwrap().is_none()
            );
        });
        assert_both_in_order(&mut qp, early.unwrap_or_else(|| polls.recv().unwrap()));
    });
}

#[test]
fn a_scratch_of_any_size_can_be_polled_into() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        for size in [0, usize::MAX] {
            qp.post(Message::new(())).unwrap();
            adapter.run();
            assert_eq!(rig.cq.poll(&mut Scratch::new(size)).unwrap().count(), 1);
        }
    });
}

#[test]
fn a_request_still_in_flight_does_not_hide_the_failure_before_it() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        qp.post(Write::new(b"x", remote(1))).unwrap();
        qp.post(Write::new(b"y", remote(1)).tag(1)).unwrap();
        adapter.execute(sys::IBV_WC_REM_ACCESS_ERR, 0).unwrap();
        let error = qp.complete(rig.poll().remove(0)).unwrap().check().unwrap_err();
        assert_eq!(error.status(), Some(Status::REMOTE_ACCESS));
    });
}

#[test]
fn a_receive_that_a_failure_passes_over_is_not_called_flushed() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter, _neighbour) = receiver_and_neighbour(&rig);
        adapter.deliver(1, 1);
        qp.stop().unwrap();
        let results = tags_and_outcomes(qp.complete(rig.poll().pop().unwrap()).unwrap());
        assert_eq!(results, [(0, Outcome::Skipped), (1, Outcome::Flushed(None))]);
    });
}

#[test]
fn a_close_reports_a_request_without_a_tag_or_a_buffer() {
    scripted(|| {
        let (mut qp, _) = Rig::new().pair(PostingPath::Classic);
        qp.post(Write::new(b"x", remote(1))).unwrap();
        assert_eq!(tags_and_outcomes(qp.close().unwrap()), [(0, Outcome::Flushed(None))]);
    });
}

#[test]
fn only_an_atomic_has_a_previous_value() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        qp.post(Read::new(rig.empty(), remote(8))).unwrap();
        qp.post(FetchAdd::new(rig.empty(), remote(8), 1)).unwrap();
        adapter.run();
        let values: Vec<_> = rig.reap(&mut qp).iter().map(Done::previous).collect();
        assert_eq!(values, [None, Some(u64::from_ne_bytes([0xaa; 8]))]);
    });
}

/// A queue pair that goes purges the completions with ids of its range, so nobody may have that range yet.
#[test]
fn a_queue_pair_that_goes_purges_nothing_of_one_that_is_just_being_made() {
    let ends: [fn(QueuePair<'_>); 2] = [|qp| drop(qp), |qp| drop(qp.close().unwrap())];
    for end in ends {
        scripted(|| {
            let rig = Rig::new();
            let (old, _) = rig.pair(PostingPath::Classic);
            let mut new = None;
            let make_and_use = || {
                let (mut qp, adapter) = rig.pair(PostingPath::Classic);
                qp.post(Message::new(()).tag(1)).unwrap();
                adapter.run();
                new = Some(qp);
            };
            interrupted(Moment::BeforePoll, make_and_use, || end(old));
            assert_eq!(tags_and_outcomes(rig.reap(&mut new.unwrap())), [(1, Outcome::Done)]);
        });
    }
    // Another test can take the range first.
    repeat_without_valgrind("a_queue_pair_that_goes_purges_nothing");
}

#[test]
fn a_read_fills_a_buffer_only_with_what_device_memory_before_it_leaves() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().max_segments(2));
        let memory =
            DeviceMemory::new(&rig.domain, std::fs::File::open("/dev/null").unwrap(), 0, 100).unwrap();
        qp.post(Read::new((memory.range(..).unwrap(), rig.empty()), remote(103))).unwrap();
        adapter.run();
        assert_eq!(rig.reap(&mut qp).remove(0).finish().unwrap()[..], [0xaa; 3]);
    });
}
