//! Buffers, their parts, and the program's own memory.

use std::collections::VecDeque;
use std::io::Write as _;

use bytes::{Buf, BufMut, Bytes};
use safe_rdma::ErrorKind::{InUse, InvalidInput, LimitExceeded};
use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn the_programs_own_memory_is_filled_in_place_and_given_back() {
    fn round_trip<T: AsMut<[u8]> + Send + std::fmt::Debug + 'static>(
        a: &mut End,
        b: &mut End,
        owner: T,
    ) -> T {
        let buffer = MemoryRegion::from_owner(&b.domain, owner).unwrap().into_buffer();
        b.qp.post_receive(Receive::new(buffer)).unwrap();
        a.qp.post(Message::new(&a.frozen(b"abc"))).unwrap();
        let buffer = b.next().finish().unwrap();
        let mut front = refused(buffer.into_owner::<String>(), InvalidInput, "String");
        let back = front.split_off(1).unwrap();
        let front = refused(front.into_owner::<T>(), InUse, "another part");
        drop(back);
        front.into_owner().unwrap()
    }
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let vector = b"....".to_vec();
        let address = vector.as_ptr();
        let vector = round_trip(&mut a, &mut b, vector);
        assert_eq!((vector.as_ptr(), &vector[..]), (address, &b"abc."[..]));
        assert_eq!(&*round_trip(&mut a, &mut b, Box::<[u8]>::from(*b"....")), b"abc.");
        // An array lies inside its owner, which therefore must not move.
        assert_eq!(&round_trip(&mut a, &mut b, *b"...."), b"abc.");
    });
}

#[test]
fn read_only_memory_is_a_source_and_never_thaws() {
    static CONSTANT: [u8; 10_000] = [7; 10_000];
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let constant = Frozen::from_owner(&a.domain, &CONSTANT).unwrap();
        let shared = Frozen::from_owner(&a.domain, Bytes::from(pattern(7, 5000))).unwrap();
        for frozen in [&constant, &shared] {
            b.qp.post_receive(Receive::new(b.empty(10_000))).unwrap();
            a.qp.post(Message::new(frozen)).unwrap();
            assert_eq!(b.next().finish().unwrap()[..], frozen[..]);
            a.next().check().unwrap();
        }
        let constant = refused(constant.thaw(), InvalidInput, "reading only");
        let constant = refused(constant.into_owner::<Vec<u8>>(), InvalidInput, "Vec");
        refused(constant.thaw(), InvalidInput, "reading only");
        let clone = shared.clone();
        drop(refused(shared.into_owner::<Bytes>(), InUse, "clone"));
        assert_eq!(clone.into_owner::<Bytes>().unwrap(), pattern(7, 5000));
    });
}

#[test]
fn buf_and_buf_mut_frame_a_message() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let mut buffer = a.empty(16);
        buffer.put_u8(0xff);
        buffer.put_u32(0x0102_0304);
        buffer.put_slice(b"body");
        assert_eq!((buffer.write(b" and more").unwrap(), buffer.remaining_mut()), (7, 0));
        buffer.advance(1);
        b.qp.post_receive(Receive::new(b.empty(32))).unwrap();
        a.qp.post(Message::new(buffer)).unwrap();
        let mut buffer = b.next().finish().unwrap();
        assert_eq!(
            (buffer.get_u32(), buffer.chunk(), buffer.capacity()),
            (0x0102_0304, &b"body and mo"[..], 28)
        );
        buffer.clear();
        assert_eq!(buffer.capacity(), 32);
    });
}

#[test]
fn a_buffer_never_grows_past_its_capacity() {
    let mut front = holding(&near().domain(), b"abcdefgh");
    let back = front.split_off(4).unwrap();
    fails(front.extend_from_slice(b"!"), LimitExceeded, "length");
    fails(front.set_len(5), LimitExceeded, "length");
    fails(front.resize(usize::MAX, b'!'), LimitExceeded, "length");
    fails(front.split_off(5), LimitExceeded, "position");
    // The `bytes` traits have no way to fail but a panic.
    for misuse in [|buffer: &mut Buffer| buffer.put_u8(b'!'), |buffer: &mut Buffer| buffer.advance(5)] {
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| misuse(&mut front))).is_err());
    }
    assert_eq!((&front[..], &back[..]), (&b"abcd"[..], &b"efgh"[..]));
    let frozen = front.freeze();
    assert!(frozen.range(..5).is_err() && frozen.range(..=usize::MAX).is_err());
}

#[test]
fn one_part_is_in_flight_while_the_program_writes_the_other() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let pool = BufferPool::new(&b.domain, 1, 16).unwrap();
        let mut body = pool.try_take().unwrap();
        let mut header = body.split_to(8).unwrap();
        b.qp.post_receive(Receive::new(body)).unwrap();
        header.put_slice(b"head:");
        a.qp.post(Message::new(&a.frozen(b"body"))).unwrap();
        let mut body = b.next().finish().unwrap();
        let mut whole = refused(body.unsplit(header), InvalidInput, "neighbours");
        refused(whole.unsplit(b.empty(8)), InvalidInput, "neighbours");
        whole.unsplit(body).unwrap();
        assert_eq!((&whole[..], whole.capacity(), pool.available()), (&b"head:body"[..], 16, 0));
        drop(whole);
        assert_eq!(pool.try_take().unwrap().capacity(), 16);
    });
}

#[test]
fn parts_never_overlap_whatever_is_done_to_them() {
    let pool = BufferPool::new(near().domain(), 1, 200).unwrap();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Neighbours in order, each with what it must hold.
        let mut parts = VecDeque::from([(pool.try_take().unwrap(), Vec::new())]);
        for _ in 0..60 {
            let index = random.usize(..parts.len());
            let next = if random.u8(..4) == 0 { parts.remove(index + 1) } else { None };
            let (buffer, model) = &mut parts[index];
            if let Some((back, bytes)) = next {
                buffer.unsplit(back).unwrap();
                model.extend(bytes);
            }
            match (random.u8(..6), random.usize(..=buffer.capacity())) {
                (0, _) => {
                    buffer.clear();
                    model.clear();
                }
                (1, count) => {
                    buffer.advance(count.min(model.len()));
                    model.drain(..count.min(model.len()));
                }
                (2, at) => {
                    let back = (buffer.split_off(at).unwrap(), model.split_off(at.min(model.len())));
                    parts.insert(index + 1, back);
                }
                (_, len) => {
                    let value = random.u8(..);
                    buffer.resize(len, value).unwrap();
                    model.resize(len, value);
                }
            }
            assert!(parts.iter().all(|(buffer, model)| buffer[..] == model[..]), "seed {seed}");
        }
        parts.iter_mut().for_each(|(buffer, _)| buffer.clear());
        assert_eq!(parts.iter().map(|(buffer, _)| buffer.capacity()).sum::<usize>(), 200);
    }
}

#[test]
fn exposed_memory_copies_at_every_alignment() {
    let mut exposed = holding(&near().domain(), &[0; 32]).expose(ReadWrite).unwrap();
    let (mut model, mut copy) = ([0; 32], [0; 32]);
    for (offset, len) in (0..9).flat_map(|offset| (0..24).map(move |len| (offset, len))) {
        let bytes = pattern((offset + 9 * len) as u8, len);
        exposed.copy_in(offset, &bytes).unwrap();
        model[offset..][..len].copy_from_slice(&bytes);
        exposed.copy_out(offset, &mut copy[offset..]).unwrap();
        assert_eq!(copy[offset..], model[offset..]);
    }
    fails(exposed.copy_in(32, &[1]), InvalidInput, "not within");
    fails(exposed.copy_out(usize::MAX, &mut copy), InvalidInput, "not within");
    assert_eq!(exposed.revoke().unwrap()[..], model);
}
