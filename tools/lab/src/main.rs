//! `rdma-lab`.

fn main() {}
