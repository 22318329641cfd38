//! What reaches the provider, and every way in which it can fail a post.

use std::panic::{self, AssertUnwindSafe};

use safe_rdma::*;

use crate::script::*;

/// Submits four writes with the tags 0 to 3.
fn four_writes(rig: &Rig, qp: &mut QueuePair<'_>) -> Result<()> {
    let mut batch = qp.batch(4)?;
    (0..4).for_each(|tag| batch.push(Write::new(rig.holding(&[tag]), remote(1)).tag(tag.into())).unwrap());
    batch.submit()
}

#[test]
fn a_refusal_in_mid_chain_keeps_what_was_posted_and_returns_the_rest() {
    let codes =
        [(libc::ENOMEM, Some(libc::ENOMEM)), (-libc::EINVAL, Some(libc::EINVAL)), (-1, None), (0, None)];
    for ((code, errno), accepted) in codes.into_iter().flat_map(|code| (0..4).map(move |count| (code, count)))
    {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(PostingPath::Classic);
            // This leaves an errno that a bare -1 must not be blamed on.
            std::fs::read("").unwrap_err();
            fail_post(accepted, NAMES_IT, code);
            assert_eq!(four_writes(&rig, &mut qp).unwrap_err().errno(), errno);
            let unposted: Vec<_> = (accepted as u64..4).map(|tag| (tag, Outcome::NotPosted)).collect();
            assert_eq!(tags_and_outcomes(qp.take_done()), unposted);
            assert_eq!((qp.in_flight(), rig.out()), (accepted, accepted));

            // The one request that was to be signalled is among the refused.
            qp.flush().unwrap();
            adapter.run();
            let posted: Vec<_> = (0..accepted as u64).map(|tag| (tag, Outcome::Done)).collect();
            assert_eq!(tags_and_outcomes(rig.reap(&mut qp)), posted);
            four_writes(&rig, &mut qp).unwrap();
            assert_eq!(adapter.run().len(), 4);
        });
    }
}

#[test]
fn a_failure_without_proof_keeps_every_buffer_until_close() {
    for (manner, code) in [(SAYS_NOTHING, -1), (POSTS_ALL, libc::EIO), (NAMES_A_STRANGER, libc::EINVAL)] {
        on_both_paths(|path| {
            set("slow_flush", 1);
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(path);
            fail_post(2, manner, code);
            assert_eq!(four_writes(&rig, &mut qp).unwrap_err().kind(), ErrorKind::Broken);
            assert_eq!(
                (qp.take_done().count(), rig.out(), qp.state().unwrap()),
                (0, 4, QueuePairState::ERROR)
            );
            let later = qp.post(Message::new(rig.holding(b"later"))).unwrap_err();
            assert_eq!((later.kind(), &later.into_inner().unwrap()[..]), (ErrorKind::Broken, &b"later"[..]));
            assert!((0..).zip(adapter.run()).all(|(tag, seen)| seen.data() == [tag]));
            assert_eq!(
                tags_and_outcomes(qp.close().unwrap()),
                [0, 1, 2, 3].map(|tag| (tag, Outcome::Flushed(None)))
            );
        });
    }
}

#[test]
fn a_single_buffer_comes_back_only_if_the_provider_names_its_request() {
    for manner in [NAMES_IT, SAYS_NOTHING, POSTS_ALL, NAMES_A_STRANGER] {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, _) = rig.pair(PostingPath::Classic);
            let shared = SharedReceiveQueue::new(&rig.domain, 4).unwrap();
            type Post<'a> = &'a dyn Fn(&mut QueuePair<'_>) -> Result<(), Rejected<Buffer>>;
            let posts: [Post<'_>; 3] = [
                &|qp| qp.post(Message::new(rig.holding(b"x"))),
                &|qp| qp.post_receive(Receive::new(rig.empty())),
                &|_| shared.post(Receive::new(rig.empty())),
            ];
            for post in posts {
                fail_post(0, manner, -1);
                let (error, buffer) = post(&mut qp).unwrap_err().into_parts();
                assert_eq!(
                    (buffer.is_some(), error.kind() != ErrorKind::Broken),
                    (manner == NAMES_IT, manner == NAMES_IT)
                );
            }
            let kept = qp.close().unwrap().len() + shared.close().unwrap().len();
            assert_eq!(kept, if manner == NAMES_IT { 0 } else { 3 });
        });
    }
}

#[test]
fn a_batch_holds_no_lock_of_the_provider_while_the_program_runs() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let mut batch = qp.batch(2).unwrap();
        batch.push(Message::new(b"forgotten")).unwrap();
        assert!(rig.poll().is_empty());
        std::mem::forget(batch);
        panic::catch_unwind(AssertUnwindSafe(|| {
            let mut batch = qp.batch(2).unwrap();
            batch.push(Message::new(rig.empty()).tag(1)).unwrap();
            panic::resume_unwind(Box::new(()));
        }))
        .unwrap_err();
        assert_eq!(tags_and_outcomes(qp.take_done()), [(1, Outcome::NotPosted)]);
        four_writes(&rig, &mut qp).unwrap();
        assert_eq!(
            adapter.run().iter().map(Seen::is_signaled).collect::<Vec<_>>(),
            [false, false, false, true]
        );
        assert_eq!(
            (get("batches"), get("chains")),
            if path == PostingPath::Extended { (1, 0) } else { (0, 1) }
        );
    });
}

#[test]
fn an_operation_without_an_extended_call_takes_the_classic_one_in_order() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Extended);
        qp.post(FetchAdd::new(rig.empty(), remote(8), 1)).unwrap();
        qp.post(CompareSwap::new(rig.empty(), remote(8), 1, 2)).unwrap();
        qp.post(Write::new(b"x", remote(8)).immediate(6)).unwrap();
        let seen: Vec<_> =
            adapter.run().iter().map(|seen| (seen.opcode, seen.remote_key, seen.word)).collect();
        let expected = [
            (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, 0x77, 0),
            (sys::IBV_WR_ATOMIC_CMP_AND_SWP, 0x77, 0),
            (sys::IBV_WR_RDMA_WRITE_WITH_IMM, 0x77, 6),
        ];
        assert_eq!((seen, get("batches"), get("chains")), (expected.into(), 2, 1));
    });
}

#[test]
fn a_refused_request_does_not_hold_its_source() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(path);
        qp.post(Message::new(b"in flight")).unwrap();
        let frozen = rig.holding(b"too long").freeze();
        qp.post(Write::new(&frozen, remote(1))).unwrap_err();
        let frozen = frozen.thaw().unwrap().freeze();
        qp.batch(1).unwrap().push(Message::new(&frozen)).unwrap();
        frozen.thaw().unwrap();
    });
}

#[test]
fn a_batch_beyond_any_depth_is_refused() {
    scripted(|| {
        let (mut qp, _) = Rig::new().pair(PostingPath::Extended);
        qp.post(Message::new(()).signaled(false)).unwrap();
        assert_eq!(qp.batch(usize::MAX).unwrap_err().kind(), ErrorKind::LimitExceeded);
    });
}

/// An owner whose destructor panics.
pub struct Bomb(pub [u8; 4]);

impl AsRef<[u8]> for Bomb {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        panic::resume_unwind(Box::new(()));
    }
}

#[test]
fn a_source_whose_destructor_panics_leaves_the_queue_in_order() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        qp.post(Message::new(&Frozen::from_owner(&rig.domain, Bomb(*b"bomb")).unwrap()).tag(1)).unwrap();
        qp.post(Message::new(rig.holding(b"next")).tag(2)).unwrap();
        adapter.execute(0, 0).unwrap();
        panic::catch_unwind(AssertUnwindSafe(|| rig.reap(&mut qp))).unwrap_err();
        assert_eq!((tags_and_outcomes(qp.take_done()), rig.out()), (vec![(1, Outcome::Done)], 1));
        assert_eq!(adapter.run()[0].data(), b"next");
        assert_eq!(tags_and_outcomes(rig.reap(&mut qp)), [(2, Outcome::Done)]);
    });
}

#[test]
fn a_fence_reaches_the_provider() {
    for path in [PostingPath::Extended, PostingPath::Classic] {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, adapter) = rig.pair(path);
            qp.post(Write::new(b"a", remote(1)).fenced()).unwrap();
            let mut batch = qp.batch(2).unwrap();
            batch.push(Write::new(rig.holding(b"b"), remote(1))).unwrap();
            batch.push(Write::new(rig.holding(b"c"), remote(1)).fenced()).unwrap();
            batch.submit().unwrap();
            let fenced: Vec<_> =
                adapter.run().iter().map(|seen| seen.flags & sys::IBV_SEND_FENCE != 0).collect();
            assert_eq!(fenced, [true, false, true]);
        });
    }
}
