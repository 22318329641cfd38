//! The connection manager, and blocking and async connections, on Soft-RoCE in the guest.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "this binary uses a part")]
#[path = "../failures/guest.rs"]
mod guest;
mod support;

mod accepting;
mod addresses;
mod allocations;
#[cfg(feature = "tokio")]
mod asynchronous;
mod bad_peers;
#[cfg(feature = "tokio")]
mod cancelling;
mod cm;
mod deaths;
mod loans;
mod messages;
mod other_programs;
mod resources;
mod streams;
