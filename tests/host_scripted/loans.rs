//! Ending loans, also when the adapter refuses.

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

#[test]
fn a_loan_whose_key_the_adapter_keeps_gives_no_buffer_back() {
    for windows in [true, false] {
        with_promised_leaks(|| {
            let rig = Rig::new();
            let (mut qp, _) = rig.connect(rig.builder().windows(windows));
            let loan = qp.lend(rig.holding(b"lent"), ReadWrite).unwrap();
            set("destroy_countdown", 0);
            let refusal = loan.revoke().unwrap_err();
            assert_eq!(refusal.error().errno(), Some(libc::EIO));
            drop((refusal, qp));
            assert_eq!(rig.out(), 1);
        });
    }
}

/// On Soft-RoCE part of a region is registered by itself, and a reclaim has to undo that.
#[test]
fn a_reclaim_that_cannot_deregister_says_so_and_keeps_the_loan() {
    with_promised_leaks(|| {
        set("vendor", 0xff_ffff);
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().windows(true));
        let loan = qp.lend(rig.holding(b"lent"), ReadWrite).unwrap();
        qp.post(Bind::new(&loan)).unwrap();
        qp.post(Invalidate::new(&loan)).unwrap();
        adapter.run();
        let proof = rig.reap(&mut qp).pop().unwrap();
        set("destroy_countdown", 0);
        assert_eq!(qp.reclaim(loan, &proof).unwrap_err().error().errno(), Some(libc::EIO));
        assert_eq!(rig.out(), 1);
    });
}

/// A bound window keeps its queue pair from being destroyed. The device complains of a window that
/// goes while a running queue pair has yet to bind it.
#[test]
fn a_queue_pair_that_goes_stops_and_then_ends_all_its_loans() {
    scripted(|| {
        let rig = Rig::new();
        let objects = get("objects");
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let loans = [(); 6].map(|()| qp.lend(rig.holding(b"lent"), ReadWrite).unwrap());
        loans.iter().for_each(|loan| qp.post(Bind::new(loan)).unwrap());
        drop(qp);
        // The pool keeps its strict region.
        assert_eq!(get("objects"), objects + 1);
        loans.into_iter().for_each(|loan| assert_eq!(&loan.revoke().unwrap()[..], b"lent"));
    });
}

#[test]
fn a_queue_pair_that_cannot_be_stopped_ends_no_loan() {
    scripted(|| {
        let rig = Rig::new();
        let objects = get("objects");
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let loan = qp.lend(rig.holding(b"lent"), ReadWrite).unwrap();
        qp.post(Bind::new(&loan)).unwrap();
        set("refuses_stop", 1);
        drop(qp);
        // The window, and the pool's strict region.
        assert_eq!(get("objects"), objects + 2);
    });
}

/// A new window can have the number of one that was destroyed, and any tag.
#[test]
fn a_loan_never_has_the_key_that_its_window_had_before() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let keys = [0x7700, 0x7702].map(|key| {
            set("window_key", key);
            qp.lend(rig.holding(b"lent"), ReadWrite).unwrap().remote().key()
        });
        assert_eq!(keys, [0x7701, 0x7703]);
    });
}
