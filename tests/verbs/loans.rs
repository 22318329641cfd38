//! Memory windows, and the registration that stands in for them.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

/// The window that a key belongs to. Soft-RoCE and the stand-in number new windows upwards, so the
/// same index means that none was allocated.
fn index(loan: &Loan) -> u32 {
    loan.remote().key() >> 8
}

fn ended_by_peer(a: &mut End, b: &mut End, loan: &Loan) -> Done {
    b.qp.post(Message::new(()).invalidating(loan.remote())).unwrap();
    b.next().check().unwrap();
    a.next()
}

fn ended_here(a: &mut End, loan: &Loan) -> Done {
    a.qp.post(Invalidate::new(loan)).unwrap();
    a.next()
}

/// Reclaims `loan` with a proof that does not hold: its window must go, and its key open nothing.
#[track_caller]
fn assert_not_believed(a: &mut End, b: &mut End, loan: Loan, proof: &Done) {
    let (window, remote) = (index(&loan), loan.remote());
    let buffer = a.qp.reclaim(loan, proof).unwrap();
    assert!(!may_write(b, remote));
    assert_eq!(&buffer[..], b"....");
    assert_ne!(index(&a.qp.lend(buffer, WriteOnly).unwrap()), window);
}

#[test]
fn a_loan_uses_a_window_by_default_where_windows_are_sound() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let buffer = a.holding(b"....");
        let loan = bound(&mut a, buffer, WriteOnly);
        assert_eq!(loan.is_window(), fabric().lends_by_window && has_windows(path));
        b.qp.post(Write::new(&b.frozen(b"lent"), loan.remote())).unwrap();
        b.next().check().unwrap();
        b.confirm();
        let proof = ended_here(&mut a, &loan);
        assert_eq!(&a.qp.reclaim(loan, &proof).unwrap()[..], b"lent");
    });
}

#[test]
fn without_windows_the_same_steps_register() {
    on_every_path(|path| {
        let (mut a, mut b) = connected_with(path, |builder, _| builder.windows(false));
        let buffer = a.holding(b"....");
        let loan = bound(&mut a, buffer, WriteOnly);
        let remote = loan.remote();
        assert!(!loan.is_window() && loan.as_raw().is_null());
        b.qp.post(Write::new(&b.frozen(b"lent"), remote)).unwrap();
        b.next().check().unwrap();
        b.confirm();
        let proof = ended_here(&mut a, &loan);
        let buffer = a.qp.reclaim(loan, &proof).unwrap();
        assert!(!may_write(&mut b, remote));
        assert_eq!(&buffer[..], b"lent");
    });
}

#[test]
fn a_loan_outlives_its_queue_pair() {
    on_every_path(|path| {
        for (windows, settled) in [(true, true), (true, false), (false, true)] {
            let (mut a, mut b) = connected_with(path, |builder, _| builder.windows(windows));
            let loan = a.qp.lend(a.holding(b"...."), WriteOnly).unwrap();
            a.qp.post(Bind::new(&loan)).unwrap();
            if settled {
                a.next().check().unwrap();
                b.qp.post(Write::new(&b.frozen(b"lent"), loan.remote())).unwrap();
                b.next().check().unwrap();
                b.confirm();
            }
            // A queue pair that could not be destroyed would leak this.
            let (buffer, watch) = watched(&a.domain, b"receive");
            a.qp.post_receive(Receive::new(buffer)).unwrap();
            drop(a);
            assert!(watch.freed());
            refused(b.qp.post(Invalidate::new(&loan)), ErrorKind::InvalidInput, "another queue pair");
            assert_eq!(&loan.revoke().unwrap()[..], if settled { b"lent" } else { b"...." });
        }
    });
}

#[test]
fn a_forgotten_loan_leaks_its_buffer_but_not_its_queue_pair() {
    on_every_path(|path| {
        let (mut a, _b) = windowed(path);
        let (buffer, watch) = watched(&a.domain, b"....");
        std::mem::forget(bound(&mut a, buffer, WriteOnly));
        assert!(a.qp.close().unwrap().is_empty());
        assert!(!watch.freed());
    });
}

#[test]
fn steps_out_of_order_are_refused() {
    use ErrorKind::InvalidInput;
    on_every_path(|path| {
        let (mut a, mut b) = windowed(path);
        assert_eq!(refused(a.qp.lend(a.empty(7), ReadOnly), InvalidInput, "length is 0").capacity(), 7);
        assert_eq!(
            &refused(a.qp.lend(b.holding(b"b"), ReadOnly), InvalidInput, "another protection")[..],
            b"b"
        );
        let loan = a.qp.lend(a.holding(b"a"), ReadOnly).unwrap();
        refused(a.qp.post(Invalidate::new(&loan)), InvalidInput, "not been bound");
        refused(b.qp.post(Bind::new(&loan)), InvalidInput, "another queue pair");
        a.qp.post(Bind::new(&loan)).unwrap();
        refused(a.qp.post(Bind::new(&loan)), InvalidInput, "already bound");
        a.next().check().unwrap();
        ended_here(&mut a, &loan).check().unwrap();
        refused(a.qp.post(Invalidate::new(&loan)), InvalidInput, "already invalidated");
        assert_eq!(&loan.revoke().unwrap()[..], b"a");
    });
}

mod with_windows {
    use super::*;

    #[test]
    fn a_bind_in_flight_keeps_its_loan() {
        on_both_paths(|path| {
            let (mut a, _b) = windowed(path);
            let (buffer, watch) = watched(&a.domain, b"....");
            let loan = a.qp.lend(buffer, WriteOnly).unwrap();
            a.qp.post(Bind::new(&loan)).unwrap();
            drop(refused(loan.revoke(), ErrorKind::InUse, "still in flight"));
            assert!(!watch.freed());
            a.next().check().unwrap();
            assert!(watch.freed());
        });
    }

    #[test]
    fn six_hundred_loans_use_one_window() {
        on_both_paths(|path| {
            let (mut a, mut b) = windowed(path);
            while a.qp.receive_room() > 0 {
                a.qp.post_receive(Receive::new(())).unwrap();
            }
            let (mut buffer, mut inbox, mut keys) = (a.holding(&[0; 4]), b.empty(32), Vec::new());
            for round in 0..600u32 {
                b.qp.post_receive(Receive::new(inbox)).unwrap();
                let loan = a.qp.lend(buffer, WriteOnly).unwrap();
                keys.push(loan.remote().key());
                let offer = a.frozen(&loan.remote().to_bytes());
                let mut batch = a.qp.batch(2).unwrap();
                batch.push(Bind::new(&loan)).unwrap();
                batch.push(Message::new(&offer)).unwrap();
                batch.submit().unwrap();

                inbox = received(&mut b.qp).finish().unwrap();
                let remote = RemoteSlice::from_bytes(&inbox).unwrap();
                b.qp.post(Write::new(&b.frozen(&round.to_be_bytes()), remote).signaled(false)).unwrap();
                b.qp.post(Message::new(()).invalidating(remote)).unwrap();

                let proof = received(&mut a.qp);
                assert_eq!(proof.invalidated(), Some(remote.key()));
                a.qp.post_receive(Receive::new(())).unwrap();
                buffer = a.qp.reclaim(loan, &proof).unwrap();
                assert_eq!(buffer[..], round.to_be_bytes());
            }
            assert!(keys.iter().all(|key| key >> 8 == keys[0] >> 8), "{keys:x?}");
            assert!(keys.windows(256).all(|lap| !lap[1..].contains(&lap[0])), "{keys:x?}");
        });
    }

    #[test]
    fn a_proof_from_the_last_time_a_key_came_round_is_not_believed() {
        on_both_paths(|path| {
            for by_peer in [true, false] {
                let (mut a, mut b) = windowed(path);
                a.qp.post_receive(Receive::new(())).unwrap();
                let buffer = a.holding(b"....");
                let mut loan = bound(&mut a, buffer, WriteOnly);
                let key = loan.remote().key();
                let stale =
                    if by_peer { ended_by_peer(&mut a, &mut b, &loan) } else { ended_here(&mut a, &loan) };
                for round in 0..256 {
                    let fresh = (round > 0).then(|| ended_here(&mut a, &loan));
                    let buffer = a.qp.reclaim(loan, fresh.as_ref().unwrap_or(&stale)).unwrap();
                    loan = bound(&mut a, buffer, WriteOnly);
                }
                assert_eq!(loan.remote().key(), key);
                assert_not_believed(&mut a, &mut b, loan, &stale);
            }
        });
    }

    #[test]
    fn the_proof_of_something_else_is_not_believed() {
        let proofs: [fn(&mut End, &mut End, &Loan) -> Done; 4] = [
            |a, b, loan| {
                b.qp.post(Message::new(()).immediate(loan.remote().key())).unwrap();
                b.next().check().unwrap();
                a.next()
            },
            |a, b, _| {
                let other = bound(a, a.holding(b"else"), WriteOnly);
                ended_by_peer(a, b, &other)
            },
            |a, _, _| {
                let other = bound(a, a.holding(b"else"), WriteOnly);
                ended_here(a, &other)
            },
            |a, _, loan| {
                a.qp.batch(1).unwrap().push(Invalidate::new(loan)).unwrap();
                a.qp.take_done().next().unwrap()
            },
        ];
        on_both_paths(|path| {
            for proof in proofs {
                let (mut a, mut b) = windowed(path);
                a.qp.post_receive(Receive::new(())).unwrap();
                let buffer = a.holding(b"....");
                let loan = bound(&mut a, buffer, WriteOnly);
                let proof = proof(&mut a, &mut b, &loan);
                assert_not_believed(&mut a, &mut b, loan, &proof);
            }
        });
    }

    #[test]
    fn loans_of_a_pool_overlap_in_time_and_take_turns_at_the_windows() {
        on_both_paths(|path| {
            let (mut a, mut b) = windowed(path);
            let pool = BufferPool::new(&a.domain, 3, 5000).unwrap();
            let mut windows = Vec::new();
            for round in 0..2 {
                let loans = [0, 1, 2].map(|seed| {
                    let mut buffer = pool.try_take().unwrap();
                    buffer.extend_from_slice(&pattern(seed + round, 4500)).unwrap();
                    (seed + round, bound(&mut a, buffer, ReadOnly))
                });
                for (seed, loan) in loans {
                    windows.push(index(&loan));
                    b.qp.post(Read::new(b.empty(5000), loan.remote())).unwrap();
                    assert_eq!(b.next().finish().unwrap()[..], pattern(seed, 4500));
                    let proof = ended_here(&mut a, &loan);
                    a.qp.reclaim(loan, &proof).unwrap();
                }
            }
            assert_eq!((&windows[..3], pool.available()), (&windows[3..], 3));
        });
    }
}
