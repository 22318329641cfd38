//! The verbs layer on any fabric: real transfers, whose bytes are compared.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod addressing;
mod allocations;
mod buffers;
mod byte_forms;
mod completions;
mod in_guest;
mod isolation;
mod lists;
mod loans;
mod pools;
mod promises;
mod refusals;
mod shared_receives;
mod transfers;
mod transports;
