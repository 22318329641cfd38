//! The receiving half of a queue pair.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use super::explain;
use super::inbound::Inbound;
use super::refusal::wrong_queue;
use crate::completion::{Completion, wait_on};
use crate::error::{Rejected, Result};
use crate::inflight::{Done, Finished};
use crate::parent::Borrowed;
use crate::request::{Receive, Sink};
use crate::sys;

/// The receiving half of a [`QueuePair`](super::QueuePair), whose methods of the same names say more.
pub struct ReceiveQueue<'pd> {
    pub(super) inner: Inbound,
    pub(super) _domain: Borrowed<'pd>,
}

impl ReceiveQueue<'_> {
    /// Posts one receive.
    ///
    /// # Errors
    /// Those of [`QueuePair::post_receive`](super::QueuePair::post_receive).
    #[inline(always)]
    pub fn post<S: Sink>(&mut self, receive: Receive<S>) -> Result<(), Rejected<S::Returned>> {
        self.inner.post(receive)
    }

    /// Ends the receive that `completion` is for.
    ///
    /// # Errors
    /// [`WrongQueue`](crate::ErrorKind::WrongQueue), with the completion.
    #[inline]
    pub fn complete(&mut self, completion: Completion) -> Result<Finished<'_>, Rejected<Completion>> {
        self.inner.complete(completion).map_err(wrong_queue)?;
        Ok(self.inner.ring.received())
    }

    /// Waits up to `timeout` for the next receive to end.
    ///
    /// # Errors
    /// Those of [`QueuePair::wait`](super::QueuePair::wait).
    pub fn wait(&mut self, timeout: Duration) -> Result<Done> {
        let core = Arc::clone(&self.inner.core);
        let done = wait_on([core.receive_completions(); 2], timeout, || self.inner.next_done())?;
        done.ok_or_else(|| explain::timed_out(timeout, self.explain()))
    }

    /// The results that the program has not taken.
    pub fn take_done(&mut self) -> impl Iterator<Item = Done> {
        iter::from_fn(|| self.inner.ring.take_done())
    }

    /// How many more receives it takes now.
    #[inline]
    pub fn room(&self) -> usize {
        self.inner.ring.room()
    }

    /// How many receives are posted.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.inner.ring.in_flight()
    }

    /// Says in a sentence or two why nothing moves.
    pub fn explain(&self) -> String {
        explain::describe(&self.inner.core, None, Some(&self.inner.ring))
    }

    /// The C queue pair, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_qp {
        self.inner.core.raw()
    }
}

impl fmt::Debug for ReceiveQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiveQueue")
            .field("number", &self.inner.core.number)
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
