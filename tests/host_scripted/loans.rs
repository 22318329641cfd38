//! Loans that the adapter refuses to end.

use safe_rdma::*;

use crate::script::*;

#[test]
fn a_window_that_a_failed_revoke_destroyed_cannot_be_bound() {
    with_promised_leaks(|| {
        // On Soft-RoCE part of a region is registered by itself, so a revoke has two steps.
        set("vendor", 0xff_ffff);
        let rig = Rig::new();
        let (mut qp, _) = rig.connect(rig.builder().windows(true));
        let loan = qp.lend(rig.holding(b"lent"), ReadWrite).unwrap();
        set("destroy_countdown", 1);
        let loan = loan.revoke().unwrap_err().into_inner().unwrap();
        assert_eq!(qp.post(Bind::new(&loan)).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!((get("posted"), rig.out()), (0, 1));
        drop(loan);
    });
}

#[test]
fn a_loan_that_outlives_its_queue_pair_is_foreign_to_the_next() {
    with_promised_leaks(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let loan = qp.lend(rig.holding(b"lent"), ReadWrite).unwrap();
        set("destroy_countdown", 0);
        drop(qp);
        for _ in 0..8 {
            let (mut next, _) = rig.pair(PostingPath::Classic);
            assert_eq!(next.post(Bind::new(&loan)).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    });
    // Valgrind does not give the next queue pair the address of the last.
    repeat_without_valgrind("a_loan_that_outlives_its_queue_pair");
}

/// A request that was never posted leaves its id to the next, so the id alone does not name a loan.
#[test]
fn another_loans_invalidation_with_a_reused_id_is_no_proof() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        let loans = [b"a", b"b"].map(|bytes| qp.lend(rig.holding(bytes), WriteOnly).unwrap());
        loans.iter().for_each(|loan| qp.post(Bind::new(loan)).unwrap());
        let [open, ended] = loans;
        qp.batch(1).unwrap().push(Invalidate::new(&open)).unwrap();
        qp.take_done().for_each(drop);
        qp.post(Invalidate::new(&ended)).unwrap();
        adapter.run();
        let proof = rig.reap(&mut qp).pop().unwrap();
        let objects = get("objects");
        let _buffer = qp.reclaim(open, &proof).unwrap();
        assert_eq!(get("objects"), objects - 1, "the buffer came back under a window that is still bound");
    });
}
