//! Safe RDMA.

pub mod host;
