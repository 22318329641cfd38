//! Seeded fuzzing of the parsers that read a peer's bytes.
#![cfg(feature = "verbs")]

use fastrand::Rng;
use safe_rdma::{Endpoint, ErrorKind, Gid, Mtu, RemoteSlice, Result};

const ROUNDS: usize = 50_000;

/// Damages a valid byte form a little or a lot.
fn damage(random: &mut Rng, valid: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..random.usize(1..4) {
        let (start, len) = (random.usize(..=bytes.len()), random.usize(1..10));
        let end = bytes.len().min(start + len);
        match random.u8(..12) {
            0 => bytes.truncate(start),
            1 => bytes.insert(start, random.u8(..)),
            2 => random.fill(&mut bytes[start..]),
            3..6 => bytes[start..end].fill([0, 0x7f, 0x80, 0xff][random.usize(..4)]),
            _ => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}

/// Parses damaged forms of what `valid` makes, and gives whatever is accepted to `check`.
fn fuzz<T>(
    valid: impl Fn(&mut Rng) -> Vec<u8>,
    parse: impl Fn(&[u8]) -> Result<T>,
    check: impl Fn(T, &[u8]),
) {
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..ROUNDS {
        let valid = valid(&mut random);
        let bytes = damage(&mut random, &valid);
        match parse(&bytes) {
            Ok(value) => {
                assert_eq!((bytes.len(), bytes[0]), (valid.len(), valid[0]));
                check(value, &bytes);
                accepted += 1;
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Protocol, "{bytes:?}");
                assert!(
                    !error.reason().is_empty() && !error.reason().contains(char::is_control),
                    "{bytes:?}"
                );
            }
        }
    }
    assert!((ROUNDS / 10..ROUNDS * 9 / 10).contains(&accepted), "{accepted} were accepted");
}

#[test]
fn an_endpoint_is_refused_or_round_trips() {
    let valid = |random: &mut Rng| {
        let endpoint = (Endpoint::new(random.u32(..1 << 24), random.u32(..1 << 24)).unwrap())
            .with_lid(random.u16(..))
            .with_gid(Gid::from_bytes(random.u128(..).to_be_bytes()))
            .with_mtu(Mtu::new(256 << random.u8(..5)).unwrap())
            .with_read_depth(random.u8(..))
            .with_queue_key(random.u32(..));
        assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes()).unwrap(), endpoint);
        endpoint.to_bytes().to_vec()
    };
    fuzz(valid, Endpoint::from_bytes, |endpoint, bytes| {
        assert!(endpoint.number().max(endpoint.sequence_number()) < 1 << 24);
        assert!(Mtu::new(endpoint.mtu().bytes()).is_ok());
        // Flags that this release does not know are dropped.
        let mut expected = bytes.to_vec();
        expected[7] &= 1;
        assert_eq!(endpoint.to_bytes()[..], expected);
        assert_eq!(Endpoint::from_bytes(&expected).unwrap(), endpoint);
    });
}

#[test]
fn a_remote_slice_is_refused_or_round_trips_and_can_be_cut() {
    let valid = |random: &mut Rng| {
        let address = random.u64(..);
        let len = usize::try_from(random.u64(..=!address) >> random.u8(..64)).unwrap_or(0);
        let remote = RemoteSlice::new(address, len, random.u32(..)).unwrap();
        assert_eq!(RemoteSlice::from_bytes(&remote.to_bytes()).unwrap(), remote);
        remote.to_bytes().to_vec()
    };
    fuzz(valid, RemoteSlice::from_bytes, |remote, bytes| {
        assert_eq!(remote.to_bytes(), bytes);
        let end = remote.address().checked_add(remote.len() as u64).unwrap();
        assert_eq!(remote.slice(remote.len()..).unwrap().address(), end);
        assert!(remote.slice(..=remote.len()).is_err());
    });
}
