//! One connection at work: it owns the queue pair and the id, runs `protocol` on them, and keeps the callers
//! that wait. `net` and `tokio` are its two faces.
//!
//! | File | Holds |
//! |---|---|
//! | `link`, `lending` | each operation, written once as a future |
//! | `block` | driving such a future on the caller's thread |
//! | `lock` | the connection's lock, and what is put off until it is released |
//! | `engine`, `completions`, `messages`, `transfers`, `loans` | what is behind that lock. It never waits. |
//! | `posting` | the form that requests take on each transport |
//! | `lines`, `slots` | callers that wait for their turn, and for their own request or loan |
//! | `notifier` | what wakes a connection when a completion arrives |
//! | `neighbours` | the other connections of an adapter, which a slow close alerts |
//! | `message_pool`, `received`, `stats` | its buffers, and the values that it hands out |
#![forbid(unsafe_code)]

mod block;
mod completions;
mod engine;
mod lending;
mod lines;
mod link;
mod loans;
mod lock;
mod message_pool;
mod messages;
mod neighbours;
mod notifier;
mod posting;
mod received;
mod slots;
mod stats;
mod transfers;

pub(crate) use engine::Engine;
pub use lending::{Loan, SharedLoan};
pub(crate) use lines::Line;
pub(crate) use link::{Link, always};
pub(crate) use message_pool::MessagePool;
pub(crate) use notifier::Notifier;
pub(crate) use posting::Framing;
pub use received::Received;
pub use stats::Stats;
#[cfg(feature = "tokio")]
pub(crate) use {
    engine::Attempt,
    link::{Place, Timeout},
};
