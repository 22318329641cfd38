//! The verbs layer on Soft-RoCE: real transfers, whose bytes are compared.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod allocations;
mod buffers;
mod byte_forms;
mod completions;
mod events;
mod isolation;
mod lists;
mod loans;
mod pingpong;
mod pools;
mod promises;
mod refusals;
mod shared_receives;
mod transfers;
mod transports;
