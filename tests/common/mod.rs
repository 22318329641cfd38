//! Fixtures for the tests that run on Soft-RoCE in the guest.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::sync::Arc;
use std::time::Duration;

use safe_rdma::{Buffer, Context, PostingPath, ProtectionDomain, QueuePair, QueuePairBuilder};

/// Long enough for an emulated guest on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub type Domain = Arc<ProtectionDomain<'static>>;

/// A new domain on the device with this name, or on the one that `SAFE_RDMA_TEST_DEVICE` names.
pub fn domain(device: &str) -> Domain {
    let device = &std::env::var("SAFE_RDMA_TEST_DEVICE").unwrap_or(device.into());
    Arc::new(ProtectionDomain::new(Arc::new(Context::open(device).unwrap())).unwrap())
}

/// Runs `test` once for each way of posting.
pub fn on_both_paths(test: impl Fn(PostingPath)) {
    for path in [PostingPath::Extended, PostingPath::Classic] {
        println!("posting path: {path:?}");
        test(path);
    }
}

/// `len` bytes that differ from place to place and from seed to seed.
pub fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 13) as u8 ^ index as u8 ^ seed).collect()
}

/// One end of a connection.
pub struct End {
    pub qp: QueuePair<'static>,
    pub domain: Domain,
}

impl End {
    pub fn empty(&self, capacity: usize) -> Buffer {
        Buffer::with_capacity(&self.domain, capacity).unwrap()
    }

    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.empty(bytes.len().max(1));
        buffer.extend_from_slice(bytes).unwrap();
        buffer
    }

    /// The next request to end, whatever its outcome.
    pub fn next(&mut self) -> safe_rdma::Done {
        self.qp.wait(PATIENCE).unwrap()
    }
}

/// Two connected ends, on `rxe0` and `rxe1`.
pub fn connected(path: PostingPath) -> (End, End) {
    connected_with(path, |builder, _| builder)
}

/// As [`connected`]; `tune` is called for the first end, then for the second.
pub fn connected_with(
    path: PostingPath,
    mut tune: impl FnMut(QueuePairBuilder<'static>, &Domain) -> QueuePairBuilder<'static>,
) -> (End, End) {
    let [(a, a_domain), (b, b_domain)] = ["rxe0", "rxe1"].map(|device| {
        let domain = domain(device);
        let qp = tune(QueuePair::builder(&domain).posting_path(path), &domain).build().unwrap();
        assert_eq!(qp.posting_path(), path);
        (qp, domain)
    });
    let b = b.connect(&a.endpoint().unwrap()).unwrap();
    let a = a.connect(&b.endpoint().unwrap()).unwrap();
    (End { qp: a, domain: a_domain }, End { qp: b, domain: b_domain })
}
