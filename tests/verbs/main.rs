//! The verbs layer on any fabric: real transfers, whose bytes are compared.
//!
//! `tools/runner` leaves out the modules called `not_iwarp` on iWARP, and `with_windows` where there are none.
//! `refusals` checks what such adapters answer instead.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod addressing;
mod allocations;
mod buffers;
mod byte_forms;
mod completions;
mod domains;
mod inline;
mod isolation;
mod limits;
mod lists;
mod loans;
mod pools;
mod promises;
mod refusals;
mod shared_receives;
mod transfers;

/// iWARP has only reliable connections. The tests in the guest are of Soft-RoCE.
#[path = "."]
mod not_iwarp {
    mod in_guest;
    mod transports;
}
