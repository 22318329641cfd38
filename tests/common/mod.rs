//! Fixtures for the tests that need a device.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod checks;
pub mod connectx;
mod fabric;
mod guest;
mod joining;
mod process;
#[cfg(feature = "sim")]
mod simulated;

use std::sync::Arc;
use std::time::Duration;

use safe_rdma::{
    Buffer, CompletionQueue, CompletionQueueBuilder, Context, Frozen, Gid, PostingPath, ProtectionDomain,
    QueuePair, QueuePairBuilder, Read, RemoteSlice, sys,
};

pub use self::checks::*;
pub use self::fabric::*;
pub use self::guest::*;
pub use self::joining::*;
pub use self::process::*;

/// Long enough for an emulated guest on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub type Domain = Arc<ProtectionDomain<'static>>;

/// A new domain on the device with this name.
pub fn domain(device: &str) -> Domain {
    Arc::new(ProtectionDomain::new(Arc::new(Context::open(device).unwrap())).unwrap())
}

/// Runs `test` once for each way of posting that the fabric has.
pub fn on_every_path(test: impl Fn(PostingPath)) {
    on_paths(&every_path(), test);
}

/// The same without the direct path, for a test of what that lacks.
pub fn on_both_paths(test: impl Fn(PostingPath)) {
    on_paths(fabric().paths, test);
}

fn on_paths(paths: &[PostingPath], test: impl Fn(PostingPath)) {
    for &path in paths {
        println!("posting path: {path:?}");
        test(path);
    }
}

/// For a completion queue whose queue pairs post by `path`.
pub fn queue_builder(
    context: &Context,
    path: PostingPath,
    capacity: usize,
) -> CompletionQueueBuilder<'static> {
    CompletionQueue::builder(context.clone(), capacity).direct(path == PostingPath::Direct)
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

    /// A source of `bytes` that works without inline data too.
    pub fn frozen(&self, bytes: &[u8]) -> Frozen {
        self.holding(bytes).freeze()
    }

    pub fn confirm(&mut self) {
        confirm(&mut self.qp, &self.domain);
    }

    /// The next request to end, whatever its outcome.
    pub fn next(&mut self) -> safe_rdma::Done {
        self.qp.wait(PATIENCE).unwrap()
    }
}

/// Waits until the peer has all that `qp` has completed. On iWARP only the answer to a later read proves that.
pub fn confirm(qp: &mut QueuePair<'_>, domain: &Domain) {
    if fabric().iwarp {
        qp.post(Read::new(Buffer::with_capacity(domain, 1).unwrap(), RemoteSlice::default())).unwrap();
        qp.wait(PATIENCE).unwrap().check().unwrap();
    }
}

/// Two connected ends, on the near adapter and the far.
pub fn connected(path: PostingPath) -> (End, End) {
    connected_with(path, |builder, _| builder)
}

/// As [`connected`]; `tune` is called for the first end, then for the second.
pub fn connected_with(
    path: PostingPath,
    mut tune: impl FnMut(QueuePairBuilder<'static>, &Domain) -> QueuePairBuilder<'static>,
) -> (End, End) {
    let [(a, a_domain), (b, b_domain)] = both_domains().map(|domain| {
        let qp = tune(QueuePair::builder(&domain).posting_path(path), &domain).build().unwrap();
        assert_eq!(qp.posting_path(), path);
        (qp, domain)
    });
    let (a, b) = join_pairs(a, b);
    (End { qp: a, domain: a_domain }, End { qp: b, domain: b_domain })
}

/// Where a queue pair sends.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub lid: u16,
    /// The index of our GID and the peer's GID, if packets have a global route header.
    pub global: Option<(u8, Gid)>,
}

pub fn route(qp: &QueuePair<'_>) -> Route {
    let address = qp.raw_attributes(sys::IBV_QP_AV).unwrap().ah_attr;
    // SAFETY: every member of the union is 16 plain bytes.
    let gid = Gid::from_bytes(unsafe { address.grh.dgid.raw });
    Route { lid: address.dlid, global: (address.is_global != 0).then_some((address.grh.sgid_index, gid)) }
}
