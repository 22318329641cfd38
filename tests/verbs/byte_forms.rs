//! The byte forms that peers of other releases read. Changing one takes a new version.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

const SLICE: [u8; 21] =
    [1, 1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0x11, 0x12, 0x13, 0x14, 0x21, 0x22, 0x23, 0x24];

#[rustfmt::skip]
const ENDPOINT: [u8; 40] = [
    1, 255, 255, 255, 3, 9, 9, 1,
    0, 0x11, 0x12, 0x13, 0, 0x21, 0x22, 0x23, 0x31, 0x32, 0x33, 0x34,
    0x41, 0x42, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 203, 0, 113, 1,
];

fn changed<const N: usize>(mut bytes: [u8; N], at: usize, new: &[u8]) -> [u8; N] {
    bytes[at..][..new.len()].copy_from_slice(new);
    bytes
}

#[test]
fn a_remote_slice_has_these_bytes() {
    let slice = RemoteSlice::new(0x0102_0304_0506_0708, 0x1112_1314, 0x2122_2324).unwrap();
    assert_eq!((slice.to_bytes(), RemoteSlice::from_bytes(&SLICE).unwrap()), (SLICE, slice));
}

#[test]
fn an_endpoint_has_these_bytes() {
    let endpoint =
        (Endpoint::new(0x11_1213, 0x21_2223).unwrap().with_queue_key(0x3132_3334).with_lid(0x4142))
            .with_gid("203.0.113.1".parse().unwrap())
            .with_mtu(Mtu::new(1024).unwrap())
            .with_read_depth(9);
    assert_eq!((endpoint.to_bytes(), Endpoint::from_bytes(&ENDPOINT).unwrap()), (ENDPOINT, endpoint));
}

#[test]
fn wrong_bytes_are_refused_with_the_cause() {
    use ErrorKind::Protocol;
    fails(RemoteSlice::from_bytes(&[]), Protocol, "0 bytes instead of 21");
    fails(RemoteSlice::from_bytes(&ENDPOINT), Protocol, "40 bytes instead of 21");
    fails(RemoteSlice::from_bytes(&changed(SLICE, 0, &[2])), Protocol, "version 2");
    fails(RemoteSlice::from_bytes(&changed(SLICE, 9, &[255])), Protocol, "overflow");
    fails(Endpoint::from_bytes(&ENDPOINT[..39]), Protocol, "39 bytes instead of 40");
    fails(Endpoint::from_bytes(&changed(ENDPOINT, 0, &[0])), Protocol, "version 0");
    fails(Endpoint::from_bytes(&changed(ENDPOINT, 4, &[6])), Protocol, "MTU");
    fails(Endpoint::from_bytes(&changed(ENDPOINT, 8, &[1])), Protocol, "queue pair number");
    fails(Endpoint::from_bytes(&changed(ENDPOINT, 12, &[1])), Protocol, "sequence number");
}

#[test]
fn damaged_bytes_are_refused_or_read_as_something_that_can_be_written_again() {
    fn damaged(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..3 {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 255, random.u8(..)][random.usize(..3)];
        }
        bytes
    }
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        if let Ok(endpoint) = Endpoint::from_bytes(&damaged(&mut random, &ENDPOINT)) {
            assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes()).unwrap(), endpoint);
            accepted += 1;
        }
        if let Ok(slice) = RemoteSlice::from_bytes(&damaged(&mut random, &SLICE)) {
            assert_eq!(RemoteSlice::from_bytes(&slice.to_bytes()).unwrap(), slice);
            assert!(slice.slice(slice.len()..).unwrap().is_empty());
            accepted += 1;
        }
    }
    assert!((1000..4000).contains(&accepted), "{accepted}");
}

mod not_iwarp {
    use super::*;

    #[test]
    fn the_endpoint_of_a_queue_pair_also_tells_its_transport_fabric_and_partition() {
        let qp = QueuePair::builder(near().domain()).build().unwrap();
        let endpoint = qp.endpoint().unwrap();
        let [link_layer, gid_type, global] =
            if fabric().link_layer == LinkLayer::INFINIBAND { [1, 0, 0] } else { [2, 2, 1] };
        let expected = changed(ENDPOINT, 1, &[2, link_layer, gid_type, 5, 16, 16, global]);
        let expected = changed(expected, 8, &qp.number().to_be_bytes());
        let expected = changed(expected, 12, &endpoint.sequence_number().to_be_bytes());
        let expected = changed(expected, 16, &[0x11, 0x11, 0x11, 0x11, 0, 0, 0xff, 0xff]);
        let expected = changed(expected, 20, &near().port().lid().to_be_bytes());
        let expected = changed(expected, 24, &fabric().gid_pairs()[0][0].gid.to_bytes());
        assert_eq!((endpoint.to_bytes(), Endpoint::from_bytes(&expected).unwrap()), (expected, endpoint));
    }
}
