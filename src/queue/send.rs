//! The sending half of a queue pair.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use super::batch::Batch;
use super::explain;
use super::outbound::Outbound;
use super::refusal::wrong_queue;
use crate::completion::{Completion, wait_on};
use crate::error::{Rejected, Result};
use crate::inflight::{Done, Finished};
use crate::parent::Borrowed;
use crate::request::transport::{Connected, Reliable, Transport};
use crate::request::{Request, Returned, WriteList};
use crate::sys;

/// The sending half of a [`QueuePair`](super::QueuePair), whose methods of the same names say more.
pub struct SendQueue<'pd, T: Transport = Reliable> {
    pub(super) inner: Outbound,
    pub(super) _markers: (Borrowed<'pd>, PhantomData<T>),
}

impl<T: Transport> SendQueue<'_, T> {
    /// Posts one request.
    ///
    /// # Errors
    /// Those of [`QueuePair::post`](super::QueuePair::post).
    #[inline(always)]
    pub fn post<R: Request<T>>(&mut self, request: R) -> Result<(), Rejected<Returned<R>>> {
        let (work, data) = request.into_parts();
        self.inner.post::<T, _>(work, data)
    }

    /// Starts a batch of up to `count` requests.
    ///
    /// # Errors
    /// Those of [`QueuePair::batch`](super::QueuePair::batch).
    #[inline(always)]
    pub fn batch(&mut self, count: usize) -> Result<Batch<'_, T>> {
        Batch::new(&mut self.inner, count)
    }

    /// Posts every write of `list`.
    ///
    /// # Errors
    /// Those of [`QueuePair::post_list`](super::QueuePair::post_list).
    #[inline]
    pub fn post_list(&mut self, list: &mut WriteList) -> Result<()>
    where
        T: Connected,
    {
        self.inner.post_list(list)
    }

    /// Makes sure that a completion will come for every request posted so far.
    ///
    /// # Errors
    /// If the queue is broken.
    pub fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }

    /// Ends the request that `completion` is for, and the unsignalled ones before it.
    ///
    /// # Errors
    /// [`WrongQueue`](crate::ErrorKind::WrongQueue), with the completion.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion) -> Result<Finished<'_>, Rejected<Completion>> {
        match self.inner.ring.recognize(&completion) {
            Some(recognized) => Ok(self.inner.complete(recognized)),
            None => Err(wrong_queue(completion)),
        }
    }

    /// Flushes, then waits up to `timeout` for the next request to end.
    ///
    /// # Errors
    /// Those of [`QueuePair::wait`](super::QueuePair::wait).
    pub fn wait(&mut self, timeout: Duration) -> Result<Done> {
        if let Some(done) = self.inner.next_done()? {
            return Ok(done);
        }
        self.flush()?;
        let core = Arc::clone(&self.inner.core);
        let done = wait_on([core.send_completions(); 2], timeout, || self.inner.next_done())?;
        done.ok_or_else(|| explain::timed_out(timeout, self.explain()))
    }

    /// The results that the program has not taken, those of dropped batches included.
    pub fn take_done(&mut self) -> impl Iterator<Item = Done> {
        iter::from_fn(|| self.inner.ring.take_done())
    }

    /// How many more requests it takes now.
    #[inline]
    pub fn room(&self) -> usize {
        self.inner.ring.room()
    }

    /// How many requests no completion has ended yet, counting those of [`flush`](Self::flush).
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.inner.ring.in_flight()
    }

    /// Says in a sentence or two why nothing moves.
    pub fn explain(&self) -> String {
        explain::describe(&self.inner.core, Some(&self.inner.ring), None)
    }

    /// The C queue pair, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_qp {
        self.inner.core.raw()
    }
}

impl<T: Transport> fmt::Debug for SendQueue<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendQueue")
            .field("number", &self.inner.core.number)
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
