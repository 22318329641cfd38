//! The connection manager, and blocking and async connections, on any fabric.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod accepting;
mod addresses;
mod allocations;
#[cfg(feature = "tokio")]
mod asynchronous;
mod bad_peers;
mod blocks;
#[cfg(feature = "tokio")]
mod calls;
#[cfg(feature = "tokio")]
mod cancelling;
mod cm;
mod in_guest;
mod loans;
mod messages;
mod resources;
mod settings;
mod shared_loans;
mod silence;
mod streams;
#[cfg(feature = "tokio")]
mod waiters;
mod watching;
