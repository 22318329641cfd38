//! What needs the guest's kernel, or rdma-core's programs as peers.

mod events;
mod multicast;
mod pingpong;
