//! Lists of writes, and taking a completion's results in one call.

use std::ops::{Bound, RangeBounds};
use std::panic::{self, AssertUnwindSafe};

use safe_rdma::*;

use crate::script::*;

/// A write for each byte of `source`, with the tag 9.
fn bytewise(source: &Frozen) -> WriteList {
    let mut list = WriteList::new(source);
    (0..source.len()).for_each(|index| list.push(index..=index, remote(1)).unwrap());
    list.set_tag(9);
    list
}

fn written(adapter: Adapter) -> Vec<u8> {
    adapter.run().iter().flat_map(|seen| seen.data().to_vec()).collect()
}

fn still_frozen(source: Frozen) -> Frozen {
    source.thaw().unwrap_err().into_inner().unwrap()
}

#[test]
fn a_refusal_in_mid_list_holds_the_source_for_what_was_posted() {
    for accepted in 0..4 {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(PostingPath::Classic);
            let mut source = rig.holding(b"abcd").freeze();
            fail_post(accepted, NAMES_IT, libc::ENOMEM);
            assert_eq!(qp.post_list(&mut bytewise(&source)).unwrap_err().errno(), Some(libc::ENOMEM));
            assert_eq!((qp.in_flight(), qp.take_done().count()), (accepted, 0));
            if accepted > 0 {
                source = still_frozen(source);
            }
            qp.flush().unwrap();
            assert_eq!(written(adapter), b"abcd"[..accepted]);
            assert!(rig.reap(&mut qp).is_empty() && qp.in_flight() == 0);
            source.thaw().unwrap();
        });
    }
}

#[test]
fn a_list_that_fails_without_proof_holds_its_source_until_close() {
    for (manner, code) in [(SAYS_NOTHING, -1), (POSTS_ALL, libc::EIO), (NAMES_A_STRANGER, libc::EINVAL)] {
        on_both_paths(|path| {
            set("slow_flush", 1);
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(path);
            let source = rig.holding(b"abcd").freeze();
            fail_post(2, manner, code);
            for _ in 0..2 {
                assert_eq!(qp.post_list(&mut bytewise(&source)).unwrap_err().kind(), ErrorKind::Broken);
                assert_eq!((qp.in_flight(), qp.take_done().count()), (4, 0));
            }
            let source = still_frozen(source);
            assert!(b"abcd".starts_with(&written(adapter)));
            let results = tags_and_outcomes(qp.close().unwrap());
            assert_eq!(results.last(), Some(&(9, Outcome::Flushed(None))));
            assert!(results.iter().all(|(_, outcome)| !outcome.is_done()));
            source.thaw().unwrap();
        });
    }
}

#[test]
fn a_list_can_be_posted_again_after_a_refusal_and_after_it_has_grown() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        let mut list = bytewise(&rig.holding(b"abc").freeze());
        fail_post(0, NAMES_IT, libc::ENOMEM);
        qp.post_list(&mut list).unwrap_err();
        list.signal(0).unwrap();
        list.set(0, 1.., remote(2)).unwrap();
        (0..2).for_each(|_| list.push(.., remote(3)).unwrap());
        qp.post_list(&mut list).unwrap();
        drop(list);
        let seen = adapter.run();
        assert_eq!(seen.iter().map(Seen::data).collect::<Vec<_>>(), [&b"bc"[..], b"b", b"c", b"abc", b"abc"]);
        assert_eq!(seen.iter().map(Seen::is_signaled).collect::<Vec<_>>(), [true, false, false, false, true]);
        assert_eq!(tags_and_outcomes(rig.reap(&mut qp)), [(0, Outcome::Done), (9, Outcome::Done)]);
        assert_eq!(rig.out(), 0);
    });
}

#[test]
fn a_range_that_panics_leaves_no_empty_write_in_a_list() {
    struct Bomb;
    impl RangeBounds<usize> for Bomb {
        fn start_bound(&self) -> Bound<&usize> {
            panic::resume_unwind(Box::new(()))
        }
        fn end_bound(&self) -> Bound<&usize> {
            Bound::Unbounded
        }
    }
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let mut list = bytewise(&rig.holding(b"ab").freeze());
        panic::catch_unwind(AssertUnwindSafe(|| list.push(Bomb, remote(2)))).unwrap_err();
        panic::catch_unwind(AssertUnwindSafe(|| list.set(0, Bomb, remote(2)))).unwrap_err();
        qp.post_list(&mut list).unwrap();
        assert_eq!((list.len(), written(adapter)), (2, b"ab".into()));
    });
}

#[test]
fn a_list_is_refused_only_while_it_is_wrong_for_the_queue() {
    on_both_paths(|path| {
        set("longest", 2);
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let mut foreign = bytewise(&Frozen::from_owner(domain(), b"x").unwrap());
        assert_eq!(qp.post_list(&mut foreign).unwrap_err().kind(), ErrorKind::InvalidInput);
        let mut list = bytewise(&rig.holding(b"abc").freeze());
        list.set(1, .., remote(3)).unwrap();
        assert_eq!(qp.post_list(&mut list).unwrap_err().kind(), ErrorKind::LimitExceeded);
        list.set(1, ..2, remote(3)).unwrap();
        qp.post_list(&mut list).unwrap();
        assert_eq!(written(adapter), b"aabc");
    });
}

/// A round has five records, so they start at every place of the ring, and wrap at every one of theirs.
#[test]
fn recycling_appends_the_buffers_of_what_has_ended_and_no_others() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().max_segments(2));
        for _ in 0..40 {
            qp.post(Write::new(rig.holding(b"b"), remote(2)).signaled(false)).unwrap();
            qp.post(Write::new(b"no", remote(2)).tag(1).signaled(false)).unwrap();
            qp.post(Write::new([rig.holding(b"c"), rig.holding(b"d")], remote(2))).unwrap();
            qp.post(Write::new(rig.holding(b"e"), remote(2))).unwrap();
            adapter.run();
            let mut free = vec![rig.holding(b"a")];
            for (completion, expected) in rig.poll().into_iter().zip([&b"abcd"[..], b"abcde"]) {
                qp.complete(completion).unwrap().recycle(&mut free).unwrap();
                assert_eq!(free.iter().map(|buffer| buffer[0]).collect::<Vec<_>>(), expected);
            }
            assert_eq!((qp.take_done().count(), rig.out()), (0, 5));
        }
    });
}

#[test]
fn recycling_stops_at_the_first_failure_and_keeps_the_rest() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        (1..=3).for_each(|tag| qp.post(Message::new(rig.holding(&[tag])).tag(tag.into())).unwrap());
        adapter.execute(0, 0).unwrap();
        adapter.execute(sys::IBV_WC_REM_ACCESS_ERR, 0).unwrap();
        let (mut polled, mut free) = (rig.poll().into_iter(), Vec::new());
        drop(qp.complete(polled.next().unwrap()).unwrap());
        for completion in polled {
            let error = qp.complete(completion).unwrap().recycle(&mut free).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::RequestFailed);
        }
        assert_eq!(free.iter().map(|buffer| buffer[0]).collect::<Vec<_>>(), [1]);
        let status = Status::REMOTE_ACCESS;
        assert_eq!(
            tags_and_outcomes(qp.take_done()),
            [(2, Outcome::Failed(status)), (3, Outcome::Flushed(Some(status)))]
        );
    });
}

#[test]
fn checking_reports_the_failure_of_a_request_without_a_tag_or_a_buffer() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        qp.post(Write::new(b"x", remote(1)).signaled(false)).unwrap();
        adapter.execute(sys::IBV_WC_REM_ACCESS_ERR, 0).unwrap();
        let error = qp.complete(rig.poll().remove(0)).unwrap().check().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::RequestFailed);
        assert_eq!(tags_and_outcomes(qp.take_done()), [(0, Outcome::Failed(Status::REMOTE_ACCESS))]);
    });
}

#[test]
fn a_destructor_that_panics_in_a_check_frees_no_buffer_twice_or_early() {
    struct Bomb([u8; 4]);
    impl AsMut<[u8]> for Bomb {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let bomb = MemoryRegion::from_owner(&rig.domain, Bomb(*b"bomb")).unwrap().into_buffer();
        qp.post(Message::new(bomb).signaled(false)).unwrap();
        qp.post(Message::new(rig.holding(b"over"))).unwrap();
        adapter.run();
        qp.post(Message::new(rig.holding(b"in flight"))).unwrap();
        let finished = qp.complete(rig.poll().remove(0)).unwrap();
        panic::catch_unwind(AssertUnwindSafe(|| finished.check())).unwrap_err();
        let left: Vec<_> = qp.take_done().filter_map(|done| Some(done.buffer()?.to_vec())).collect();
        assert_eq!((left, rig.out()), (vec![b"over".to_vec()], 1));
        assert_eq!(written(adapter), b"in flight");
    });
}

#[test]
fn a_flush_that_failed_vouches_for_nothing() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(path);
        qp.post(Write::new(b"x", remote(1)).signaled(false)).unwrap();
        qp.flush().unwrap();
        qp.stop().unwrap();
        let error = qp.complete(rig.poll().pop().unwrap()).unwrap().check().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::RequestFailed);
    });
}

/// Results that the program has not taken stay in the queue, and a list's tag needs room among them.
#[test]
fn a_tagged_list_does_not_overwrite_results() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().send_depth(3));
        for tag in 0..4 {
            qp.post(Write::new(rig.holding(b"x"), remote(1)).tag(tag)).unwrap();
            adapter.run();
            drop(qp.complete(rig.poll().remove(0)).unwrap());
        }
        let mut list = bytewise(&rig.holding(b"y").freeze());
        assert_eq!(qp.post_list(&mut list).unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!(tags_and_outcomes(qp.take_done()), [0, 1, 2, 3].map(|tag| (tag, Outcome::Done)));
    });
}
