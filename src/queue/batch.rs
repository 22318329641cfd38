//! Several requests under one doorbell.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::outbound::{Outbound, POST, flags, records_for, stage_records};
use super::post::{Entry, Failure};
use super::send::Returned;
use super::{Reliable, Request, Transport};
use crate::error::{Error, Rejected, Result};
use crate::queue::data::Data;
use crate::sys;

/// Requests that are staged in the queue and reach the adapter together, in [`submit`](Self::submit).
///
/// It holds no lock. If it is dropped instead, nothing is posted, and its tags and buffers wait
/// behind `take_done` as [`NotPosted`](crate::Outcome::NotPosted).
#[must_use = "nothing is posted until `submit`"]
pub struct Batch<'q, T: Transport = Reliable> {
    // Invariant: requests `queue.ring.next..id` are staged in the entries before `entry`, and their
    // records from the ring's tail up to `tail`. The queue itself learns of them only at the end,
    // so a forgotten batch leaks its buffers and disturbs nothing.
    queue: &'q mut Outbound,
    entry: Entry,
    id: u64,
    /// The first id that has no room.
    end: u64,
    tail: usize,
    kinds: u32,
    /// The id of the last signalled request, here or before.
    signaled: u64,
    /// Whether the last request left its signalling to us.
    signal_last: bool,
    _transport: PhantomData<T>,
}

// SAFETY: `entry` points into the queue, which the batch borrows exclusively.
unsafe impl<T: Transport> Send for Batch<'_, T> {}
// SAFETY: a shared batch uses no pointer.
unsafe impl<T: Transport> Sync for Batch<'_, T> {}

impl<'q, T: Transport> Batch<'q, T> {
    #[inline(always)]
    pub(super) fn new(queue: &'q mut Outbound, count: usize) -> Result<Self> {
        if count > queue.ring.room() {
            return Err(queue.no_room(count));
        }
        let (entry, id, tail) = (queue.poster.batch_start(), queue.ring.next, queue.ring.records.tail());
        let (end, signaled) = (id + count as u64, queue.ring.last_signaled);
        Ok(Self {
            queue,
            entry,
            id,
            end,
            tail,
            kinds: 0,
            signaled,
            signal_last: false,
            _transport: PhantomData,
        })
    }

    /// Checks and stages one more request. Inline data is copied now.
    ///
    /// # Errors
    /// If the request is wrong, or the batch already has as many as it was started with. The
    /// request's buffers come back, and the batch stays as it was.
    #[inline(always)]
    pub fn push<R: Request<T>>(&mut self, request: R) -> Result<(), Rejected<Returned<R>>> {
        let (work, data) = request.into_parts();
        let id = self.id;
        if id == self.end {
            return Err(Rejected::new(overfull(), data.returned()));
        }
        let records = records_for(&work, &data);
        let len = match self.queue.admit(id, &work, &data) {
            Ok(len) if records == 0 || self.queue.ring.records.fits(self.tail, records) => len,
            refusal => return Err(Rejected::new(self.queue.refuse(id, refusal.err()), data.returned())),
        };
        let signaled = T::DATAGRAM || work.signal == Some(true);
        // SAFETY: `id < end`, so the batch is within the depth and `entry` is one of the poster's.
        // The request was admitted, and its records fit.
        unsafe {
            self.kinds |= self.queue.poster.stage(
                self.entry,
                id,
                flags::<T, R::Data>(&work, signaled),
                &work,
                &data,
                len,
            );
            self.entry = (*self.entry).next;
            if records != 0 {
                self.tail = stage_records(&mut self.queue.ring, self.tail, id, &work, data, len);
            }
        }
        if signaled {
            self.signaled = id;
        }
        self.signal_last = work.signal.is_none();
        self.id = id + 1;
        Ok(())
    }

    /// How many requests are staged.
    pub fn len(&self) -> usize {
        (self.id - self.queue.ring.next) as usize
    }

    /// Whether no request is staged.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.id == self.queue.ring.next
    }

    /// Posts the requests.
    ///
    /// # Errors
    /// If the provider refuses one, those before it are posted, and the rest wait behind
    /// `take_done`. If it fails without saying which, the error is
    /// [`Broken`](crate::ErrorKind::Broken) and `close` gives the buffers back.
    #[inline(always)]
    pub fn submit(self) -> Result<()> {
        let mut this = ManuallyDrop::new(self);
        if this.is_empty() {
            return Ok(());
        }
        let Self { entry, id, tail, kinds, signaled, signal_last, .. } = *this;
        let queue = &mut *this.queue;
        // SAFETY: by the invariant the entries and records are staged, and the ring holds all that
        // they name.
        unsafe {
            queue.ring.records.commit(tail);
            let last = entry.byte_sub(queue.poster.stride);
            let signaled = if signal_last || id == queue.ring.limit && !queue.ring.awaits(signaled) {
                (*last).send_flags |= sys::IBV_SEND_SIGNALED;
                id - 1
            } else {
                signaled
            };
            match queue.poster.submit(last, kinds, T::DATAGRAM) {
                Ok(()) => (queue.ring.next, queue.ring.last_signaled) = (id, signaled),
                Err(Failure::Refused(accepted, code)) => return Err(refused(queue, accepted, code)),
                Err(Failure::Uncertain(code)) => {
                    queue.ring.next = id;
                    return Err(queue.poison(code));
                }
            }
        }
        Ok(())
    }
}

/// Keeps the first `accepted` requests of the batch just submitted, and withdraws the rest.
#[cold]
fn refused(queue: &mut Outbound, accepted: usize, code: i32) -> Error {
    let (first, stride) = (queue.poster.batch_start(), queue.poster.stride);
    // SAFETY: the provider accepted these entries, so they are the poster's.
    let flags = |index| unsafe { (*first.byte_add(index * stride)).send_flags };
    queue.partly_refused((0..accepted).map(flags), code)
}

#[cold]
fn overfull() -> Error {
    Error::invalid(POST, "the batch already has as many requests as it was started with")
}

impl<T: Transport> Drop for Batch<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the records are staged by the invariant.
        unsafe { self.queue.ring.records.commit(self.tail) };
        self.queue.ring.withdraw(self.queue.ring.next);
    }
}

impl<T: Transport> fmt::Debug for Batch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
