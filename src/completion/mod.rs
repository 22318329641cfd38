//! Completion queues (CQs), and the completions that they yield.
//!
//! A completion queue knows nothing of queue pairs. The program hands each [`Completion`] to the
//! queue that it is for, and gets its buffers back from there.

mod channel;
mod direct;
mod entry;
mod id_range;
mod poll;
mod queue;
mod reservation;
mod room;

pub use channel::CompletionChannel;
pub(crate) use direct::SlotIds;
pub use entry::{Completion, Completions, Scratch};
pub(crate) use id_range::IdRange;
pub use id_range::QueueKind;
pub(crate) use poll::wait_on;
pub(crate) use queue::CompletionCore;
pub use queue::{CompletionQueue, CompletionQueueBuilder};
pub(crate) use reservation::Reservation;
