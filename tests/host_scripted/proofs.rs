//! What `reclaim` takes as proof that a loan's key has ended. Without proof it destroys the window.

use safe_rdma::*;

use crate::script::*;

/// The key of a queue pair's first loan.
const KEY: u32 = 0x7701;

/// A queue pair with a receive posted.
fn lender(rig: &Rig) -> (QueuePair<'static>, Adapter) {
    set("window_key", KEY - 1);
    let (mut qp, adapter) = rig.pair(PostingPath::Classic);
    qp.post_receive(Receive::new(())).unwrap();
    (qp, adapter)
}

fn bound(rig: &Rig, qp: &mut QueuePair<'_>) -> Loan {
    let loan = qp.lend(rig.holding(b"lent"), WriteOnly).unwrap();
    qp.post(Bind::new(&loan)).unwrap();
    last_result(rig, qp).check().unwrap();
    loan
}

/// Carries out all that is posted.
fn last_result(rig: &Rig, qp: &mut QueuePair<'_>) -> Done {
    Adapter::of(qp).run();
    rig.reap(qp).pop().unwrap()
}

/// Whether the window was kept for the next loan.
fn is_believed(qp: &mut QueuePair<'_>, loan: Loan, proof: &Done) -> bool {
    let objects = get("objects");
    assert_eq!(&qp.reclaim(loan, proof).unwrap()[..], b"lent");
    get("objects") == objects
}

#[test]
fn a_fresh_invalidation_by_the_peer_is_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = lender(&rig);
        let loan = bound(&rig, &mut qp);
        adapter.deliver_invalidation(KEY);
        let proof = last_result(&rig, &mut qp);
        assert!(is_believed(&mut qp, loan, &proof));
    });
}

/// The field for the key holds anything unless the completion's flags say otherwise.
#[test]
fn a_receive_that_invalidated_nothing_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = lender(&rig);
        let loan = bound(&rig, &mut qp);
        set("receive_word", KEY);
        adapter.deliver(0, 0);
        let proof = last_result(&rig, &mut qp);
        assert!(!is_believed(&mut qp, loan, &proof));
    });
}

/// A request that was never posted leaves its id to the next, so the id alone does not name a loan.
#[test]
fn another_loans_invalidation_with_a_reused_id_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = lender(&rig);
        let [open, ended] = [(); 2].map(|()| bound(&rig, &mut qp));
        qp.batch(1).unwrap().push(Invalidate::new(&open)).unwrap();
        qp.post(Invalidate::new(&ended)).unwrap();
        let proof = last_result(&rig, &mut qp);
        assert!(!is_believed(&mut qp, open, &proof));
    });
}

/// Such a message ends a key of the peer's, which may equal ours.
#[test]
fn an_invalidating_message_with_a_reused_id_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = lender(&rig);
        let loan = bound(&rig, &mut qp);
        qp.batch(1).unwrap().push(Invalidate::new(&loan)).unwrap();
        qp.post(Message::new(()).invalidating(loan.remote()).tag(1)).unwrap();
        let proof = last_result(&rig, &mut qp);
        assert!(!is_believed(&mut qp, loan, &proof));
    });
}

#[test]
fn a_receive_from_before_the_loan_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = lender(&rig);
        adapter.deliver_invalidation(KEY);
        let proof = last_result(&rig, &mut qp);
        let loan = bound(&rig, &mut qp);
        assert_eq!(loan.remote().key(), KEY);
        assert!(!is_believed(&mut qp, loan, &proof));
    });
}

#[test]
fn nothing_is_proof_for_a_loan_that_was_never_bound() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = lender(&rig);
        let loan = qp.lend(rig.holding(b"lent"), WriteOnly).unwrap();
        adapter.deliver_invalidation(loan.remote().key());
        let proof = last_result(&rig, &mut qp);
        assert!(!is_believed(&mut qp, loan, &proof));
    });
}

/// The other's ids are above ours in one round, and below them in the other.
#[test]
fn a_receive_of_another_queue_pair_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let mut pairs = [(); 2].map(|()| lender(&rig).0);
        for _ in 0..2 {
            let [ours, theirs] = &mut pairs;
            let loan = bound(&rig, ours);
            Adapter::of(theirs).deliver_invalidation(loan.remote().key());
            let proof = last_result(&rig, theirs);
            assert!(!is_believed(ours, loan, &proof));
            pairs.reverse();
        }
    });
}

/// It would keep a window that belongs to the lender.
#[test]
fn another_queue_pair_believes_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let [mut qp, mut other] = [(); 2].map(|()| lender(&rig).0);
        let loan = bound(&rig, &mut qp);
        qp.post(Invalidate::new(&loan)).unwrap();
        let proof = last_result(&rig, &mut qp);
        assert!(!is_believed(&mut other, loan, &proof));
    });
}

/// The peer ends a loan, and the program hands that completion in only after `meanwhile` has made
/// the key come round again.
fn assert_held_back_completion_is_no_proof(
    meanwhile: impl Fn(&Rig, QueuePair<'static>) -> QueuePair<'static>,
) {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = lender(&rig);
        let earlier = bound(&rig, &mut qp);
        adapter.deliver_invalidation(KEY);
        let held_back = rig.poll().remove(0);
        drop(earlier);
        let mut qp = meanwhile(&rig, qp);
        let loan = bound(&rig, &mut qp);
        assert_eq!(loan.remote().key(), KEY);
        let proof = qp.complete(held_back).unwrap().next().unwrap();
        assert!(!is_believed(&mut qp, loan, &proof));
    });
}

#[test]
fn a_completion_held_back_for_a_lap_of_the_keys_is_no_proof() {
    assert_held_back_completion_is_no_proof(|rig, mut qp| {
        // Of the 256 tags one is the window's own, and one the earlier loan's.
        (0..254).for_each(|_| drop(qp.lend(rig.holding(b"x"), WriteOnly).unwrap()));
        qp
    });
}

/// Splitting forgets which keys were used.
#[test]
fn a_completion_held_back_across_a_split_is_no_proof() {
    assert_held_back_completion_is_no_proof(|_, qp| {
        let (send, receive) = qp.split();
        QueuePair::unsplit(send, receive).unwrap()
    });
}
