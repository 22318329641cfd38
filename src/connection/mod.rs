//! One connection at work: it owns the queue pair and the id, runs `protocol` on them, and keeps the callers
//! that wait. `net` and `tokio` are its two faces.
//!
//! | File | Holds |
//! |---|---|
//! | `link`, `lending` | each operation, written once as a future |
//! | `block` | driving such a future on the caller's thread |
//! | `lock` | the connection's lock, and what is put off until it is released |
//! | `engine`, `completions`, `messages`, `transfers`, `loans` | what is behind that lock. It never waits. |
//! | `many`, `progress`, `lane`, `runs` | a transfer of many blocks: its steps, its outcome, its share of one connection, and that behind the lock |
//! | `posting` | the form that requests take on each transport |
//! | `lines`, `slots` | callers that wait for their turn, and for their own request or loan |
//! | `notifier` | what wakes a connection when a completion arrives |
//! | `neighbours` | the other connections of an adapter, which a slow close alerts |
//! | `message_pool`, `received`, `stats` | its buffers, and the values that it hands out |
#![forbid(unsafe_code)]

mod block;
mod completions;
mod engine;
mod lane;
mod lending;
mod lines;
mod link;
mod loans;
mod lock;
mod many;
mod message_pool;
mod messages;
mod neighbours;
mod notifier;
mod posting;
mod progress;
mod received;
mod runs;
mod slots;
mod stats;
mod transfers;

pub(crate) use engine::Engine;
pub use lending::{Loan, SharedLoan};
pub(crate) use lines::Line;
pub(crate) use link::{Link, always};
pub(crate) use many::{Many, Step};
pub(crate) use message_pool::MessagePool;
pub(crate) use notifier::Notifier;
pub(crate) use posting::Framing;
pub use progress::Transferred;
pub use received::Received;
pub use stats::Stats;
#[cfg(feature = "tokio")]
pub(crate) use {
    engine::Attempt,
    lane::{Ended, Lane, RUN_BYTES},
    link::{Place, Timeout},
    many::RUNS_IN_A_STEP,
    progress::Progress,
};
