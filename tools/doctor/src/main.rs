//! `rdma-doctor`.

fn main() {}
