//! The errors that send queues, receive queues and shared receive queues have in common.
#![forbid(unsafe_code)]

use crate::completion::Completion;
use crate::error::{Action, Error, ErrorKind, Rejected};

/// A connection passes this on too, and its `close` returns no buffers.
pub(super) const AFTER_A_BROKEN_POST: &str = "close the queue pair, or its connection, and make a new one; a queue pair's `close` gives its buffers back";

#[cold]
pub(super) fn untaken() -> Error {
    Error::new(ErrorKind::InUse, Action::Post, "the queue is full of results that the program has not taken")
        .with_help("iterate over what `complete` returns, or call `take_done`")
}

#[cold]
pub(super) fn poisoned() -> Error {
    Error::new(ErrorKind::Broken, Action::Post, "an earlier post failed in a way that stopped the queue pair")
        .with_help(AFTER_A_BROKEN_POST)
}

#[cold]
pub(super) fn wrong_queue(completion: Completion) -> Rejected<Completion> {
    let cause = "it is for another queue, or a later completion has already ended its request";
    Rejected::new(Error::new(ErrorKind::WrongQueue, "hand in a completion", cause), completion)
}
