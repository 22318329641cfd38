//! What the host says about RDMA.
#![forbid(unsafe_code)]
