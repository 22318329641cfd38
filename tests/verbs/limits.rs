//! The sizes of a queue pair: a limit that an error names is true, and the defaults waste nothing.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

/// Asks for too much, then for exactly the limit that is named and for one more. Returns the limit.
#[track_caller]
fn true_limit(builder: &Builder, name: &str, set: fn(Builder, usize) -> Builder) -> usize {
    let named = |asked: usize| {
        let error = set(builder.clone(), asked).build().unwrap_err();
        says(&error, ErrorKind::LimitExceeded, &[&format!("{name} is {asked}, and the limit is")]);
        error.limit().unwrap() as usize
    };
    let limit = named(usize::MAX);
    set(builder.clone(), limit).build().unwrap();
    assert_eq!(named(limit + 1), limit);
    limit
}

#[test]
fn each_limit_that_is_named_is_granted_and_one_more_is_not() {
    on_every_path(|path| {
        let plain = QueuePair::builder(near().domain()).posting_path(path);
        for builder in [plain.clone(), plain.windows(true)] {
            true_limit(&builder, "the send depth", Builder::send_depth);
            true_limit(&builder, "the receive depth", Builder::receive_depth);
            true_limit(&builder, "the number of segments", Builder::max_segments);
            true_limit(&builder, "the inline size", Builder::max_inline);
        }
    });
}

#[test]
fn no_default_lowers_the_inline_limit() {
    let builder = QueuePair::builder(near().domain());
    assert_eq!(true_limit(&builder, "the inline size", Builder::max_inline), fabric().most_inline);
}

/// On mlx5 this depth leaves no room for windows.
#[test]
fn a_deep_queue_is_made_if_only_defaults_are_in_its_way() {
    let (a, _b) = connected_with(fabric().paths[0], |builder, _| builder.send_depth(8192));
    assert_eq!(a.qp.room(), 8192);
}

#[test]
fn windows_that_were_asked_for_can_only_lower_the_limits() {
    let builder = QueuePair::builder(near().domain());
    let limits = |builder: &Builder| {
        [
            true_limit(builder, "the send depth", Builder::send_depth),
            true_limit(builder, "the inline size", Builder::max_inline),
        ]
    };
    let (without, with) = (limits(&builder), limits(&builder.clone().windows(true)));
    assert!(with[0] <= without[0] && with[1] <= without[1], "{with:?} {without:?}");
    let is_stand_in = fabric().adapter_thread.is_some();
    assert!(!is_stand_in || with == [8191, 828], "{with:?}");
}

#[test]
fn the_default_depth_takes_no_more_entries_and_can_be_flushed_when_full() {
    on_every_path(|path| {
        let (mut a, b) = connected(path);
        // Rounding up one entry more would give 128.
        assert!(a.qp.raw_attributes(sys::IBV_QP_CAP).unwrap().cap.max_send_wr < 128);
        let exposed = b.holding(b".").expose(WriteOnly).unwrap();
        let source = a.frozen(b"x");
        for batched in [false, true] {
            let write = |tag| Write::new(&source, exposed.remote()).tag(tag).signaled(tag == 0);
            if batched {
                let mut batch = a.qp.batch(64).unwrap();
                (0..64).for_each(|tag| batch.push(write(tag)).unwrap());
                batch.submit().unwrap();
            } else {
                (0..64).for_each(|tag| a.qp.post(write(tag)).unwrap());
            }
            a.qp.flush().unwrap();
            assert_eq!(a.qp.in_flight(), 64);
            for tag in 0..64 {
                let done = a.next();
                assert_eq!((done.tag(), done.outcome()), (tag, Outcome::Done));
            }
        }
    });
}
