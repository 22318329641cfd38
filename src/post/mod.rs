//! Checking requests, and handing them to the provider.
//!
//! `admit` checks a request against the queue's limits. A [`Poster`] then writes it as a C work
//! request (`entry`), and posts that by one of two paths: `classic` or `extended`. The third, `direct`, writes
//! a ConnectX's own form instead.

mod admit;
mod classic;
mod direct;
mod entry;
mod extended;
mod failure;
mod iwarp;
mod poster;

pub(crate) use admit::{Limits, admit_paged, admit_receive, unregistered};
pub(crate) use classic::{MOST_RECEIVE_SEGMENTS, post_receive};
pub(crate) use direct::{DirectReceives, DirectSends};
pub(crate) use entry::send_flags;
pub(crate) use extended::operations;
pub(crate) use failure::Failure;
pub(crate) use iwarp::open_sink;
pub use poster::PostingPath;
pub(crate) use poster::{Chain, Poster};
