//! What needs Soft-RoCE itself.

mod counters;
#[cfg(feature = "tokio")]
mod loss;
mod removal;
