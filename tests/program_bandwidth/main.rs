//! `write_bw`, run as a user runs it.

#[path = "../common/mod.rs"]
mod common;

mod alone;
mod in_guest;
mod peak;
mod running;
mod two_processes;
