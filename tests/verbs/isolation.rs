//! A peer reaches the bytes that it was given, in the way that it was allowed, and nothing else.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

fn may_read(peer: &mut End, source: RemoteSlice) -> bool {
    peer.qp.post(Read::new(peer.empty(source.len()), source)).unwrap();
    let (_, outcome, buffer) = peer.next().into_parts();
    assert_eq!(buffer.unwrap().len(), if outcome.is_done() { source.len() } else { 0 });
    allowed(outcome)
}

fn may_add(peer: &mut End, target: RemoteSlice) -> bool {
    peer.qp.post(FetchAdd::new(peer.empty(8), target, 1)).unwrap();
    allowed(peer.next().outcome())
}

/// Three neighbours of 8 dots each, in one region.
fn thirds(end: &End) -> [Buffer; 3] {
    let mut front = end.holding(&[b'.'; 24]);
    let back = front.split_off(16).unwrap();
    let middle = front.split_off(8).unwrap();
    [front, middle, back]
}

#[track_caller]
fn assert_unchanged<const N: usize>(buffers: [Buffer; N]) {
    assert_eq!(buffers.map(|buffer| buffer.to_vec()), [b"........"; N]);
}

/// Starts and lengths that leave the 8 bytes at 0 by one byte.
const BEYOND: [(i64, usize); 4] = [(0, 9), (8, 1), (-1, 9), (-1, 1)];

fn moved(remote: RemoteSlice, (start, len): (i64, usize)) -> RemoteSlice {
    RemoteSlice::new(remote.address().wrapping_add_signed(start), len, remote.key()).unwrap()
}

#[test]
fn one_byte_beyond_exposed_memory_is_denied() {
    on_every_path(|path| {
        for (range, access) in BEYOND.into_iter().flat_map(|range| [may_write, may_read].map(|f| (range, f)))
        {
            let (a, mut b) = windowed(path);
            let [front, middle, back] = thirds(&a);
            let exposed = middle.expose(ReadWrite).unwrap();
            assert!(may_read(&mut b, exposed.remote()));
            assert!(!access(&mut b, moved(exposed.remote(), range)), "{range:?}");
            assert_unchanged([front, exposed.revoke().unwrap(), back]);
        }
    });
}

#[test]
fn one_byte_beyond_a_loan_is_denied() {
    on_every_path(|path| {
        for (range, access) in BEYOND.into_iter().flat_map(|range| [may_write, may_read].map(|f| (range, f)))
        {
            let (mut a, mut b) = windowed(path);
            let [front, middle, back] = thirds(&a);
            let loan = bound(&mut a, middle, ReadWrite);
            assert_eq!(loan.is_window(), has_windows(path));
            assert!(may_read(&mut b, loan.remote()));
            assert!(!access(&mut b, moved(loan.remote(), range)), "{range:?}");
            assert_unchanged([front, loan.revoke().unwrap(), back]);
        }
    });
}

#[test]
fn a_key_of_another_domain_is_denied() {
    on_every_path(|path| {
        let (a, mut b) = windowed(path);
        let other = std::sync::Arc::new(ProtectionDomain::new(context(&a.domain)).unwrap());
        let exposed = holding(&other, b"........").expose(ReadWrite).unwrap();
        assert!(!may_write(&mut b, exposed.remote()));
        assert_unchanged([exposed.revoke().unwrap()]);
    });
}

#[test]
fn a_key_that_has_ended_is_denied() {
    type Way = fn(&mut End, &mut End, Buffer) -> (RemoteSlice, Buffer);
    let ways: [Way; 4] = [
        |_, b, buffer| {
            let exposed = buffer.expose(ReadWrite).unwrap();
            assert!(may_read(b, exposed.remote()));
            (exposed.remote(), exposed.revoke().unwrap())
        },
        |a, b, buffer| {
            let loan = bound(a, buffer, ReadWrite);
            assert!(may_read(b, loan.remote()));
            (loan.remote(), loan.revoke().unwrap())
        },
        |a, _, buffer| {
            let loan = bound(a, buffer, ReadWrite);
            a.qp.post(Invalidate::new(&loan)).unwrap();
            let proof = a.next();
            (loan.remote(), a.qp.reclaim(loan, &proof).unwrap())
        },
        |a, b, buffer| {
            let loan = bound(a, buffer, ReadWrite);
            a.qp.post_receive(Receive::new(())).unwrap();
            b.qp.post(Message::new(()).invalidating(loan.remote())).unwrap();
            b.next().check().unwrap();
            let proof = a.next();
            (loan.remote(), a.qp.reclaim(loan, &proof).unwrap())
        },
    ];
    on_every_path(|path| {
        // A peer can end only a window.
        for (way, end) in ways.iter().enumerate().take(if has_windows(path) { 4 } else { 3 }) {
            let (mut a, mut b) = windowed(path);
            let buffer = a.holding(b"........");
            let (remote, buffer) = end(&mut a, &mut b, buffer);
            // The same bytes are open again, under another key.
            let again = bound(&mut a, buffer, ReadWrite);
            assert!(!may_write(&mut b, remote), "way {way}");
            assert_unchanged([again.revoke().unwrap()]);
        }
    });
}

#[test]
fn dropping_what_was_exposed_or_lent_closes_it_before_the_pool_has_it() {
    on_every_path(|path| {
        for lend in [false, true] {
            let (mut a, mut b) = windowed(path);
            let pool = BufferPool::new(&a.domain, 1, 8).unwrap();
            let mut buffer = pool.try_take().unwrap();
            buffer.resize(8, b'.').unwrap();
            let remote = match lend {
                true => bound(&mut a, buffer, ReadWrite).remote(),
                false => buffer.expose(ReadWrite).unwrap().remote(),
            };
            let mut buffer = pool.try_take().unwrap();
            assert!(!may_write(&mut b, remote));
            buffer.set_len(8).unwrap();
            assert_unchanged([buffer]);
        }
    });
}

#[test]
fn a_key_allows_only_its_access() {
    fn denied(path: PostingPath, access: impl Access, request: fn(&mut End, RemoteSlice) -> bool) {
        let (a, mut b) = windowed(path);
        let exposed = a.holding(b"........").expose(access).unwrap();
        assert!(!request(&mut b, exposed.remote()));
        let (mut a, mut b) = windowed(path);
        let buffer = a.holding(b"........");
        let loan = bound(&mut a, buffer, access);
        assert!(!request(&mut b, loan.remote()));
        assert_unchanged([exposed.revoke().unwrap(), loan.revoke().unwrap()]);
    }
    on_every_path(|path| {
        denied(path, ReadOnly, may_write);
        denied(path, WriteOnly, may_read);
        if has(Features::ATOMICS) {
            denied(path, ReadOnly, may_add);
            denied(path, ReadWrite, may_add);
        }
    });
}

#[test]
fn memory_that_was_never_exposed_is_denied_even_with_its_key() {
    on_every_path(|path| {
        for access in [may_write, may_read] {
            let (a, mut b) = windowed(path);
            let buffer = a.holding(b"........");
            // SAFETY: the region lives as long as the buffer.
            let key = unsafe { (*buffer.as_raw()).lkey };
            let remote = RemoteSlice::new(buffer.as_ptr().addr() as u64, 8, key).unwrap();
            assert!(!access(&mut b, remote));
            assert_unchanged([buffer]);
        }
    });
}

#[test]
fn a_message_longer_than_its_receive_touches_no_neighbour() {
    on_every_path(|path| {
        let (mut a, mut b) = windowed(path);
        let [front, middle, back] = thirds(&a);
        a.qp.post_receive(Receive::new(middle)).unwrap();
        b.qp.post(Message::new(&b.frozen(b"123456789"))).unwrap();
        let (_, outcome, buffer) = a.next().into_parts();
        assert!(matches!(outcome, Outcome::Failed(_)), "{outcome:?}");
        assert!(buffer.unwrap().is_empty());
        assert_unchanged([front, back]);
    });
}

mod with_windows {
    use super::*;

    #[test]
    fn a_loan_to_another_connection_of_the_domain_is_denied() {
        on_both_paths(|path| {
            let (mut a, b) = windowed(path);
            let (_second, qp) = reliable(builder(&a.domain, path), builder(&b.domain, path));
            let buffer = a.holding(b"........");
            let loan = bound(&mut a, buffer, ReadWrite);
            assert!(!may_write(&mut End { qp, domain: b.domain.clone() }, loan.remote()));
            assert_unchanged([loan.revoke().unwrap()]);
        });
    }
}
