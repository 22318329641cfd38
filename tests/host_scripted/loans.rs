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
