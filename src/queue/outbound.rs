//! The work of a send queue: admits each request, posts it, and gives it to the ring.

use std::mem;
use std::sync::Arc;

use super::core::PairCore;
use super::loan::staged::StagedLoans;
use super::refusal::{poisoned, untaken};
use crate::error::{Error, Rejected, Result, at_most};
use crate::inflight::{Done, Finished, Recognized, Ring};
use crate::post::{Failure, Limits, Poster, open_sink, send_flags};
use crate::request::transport::sealed::Code;
use crate::request::{Data, WorkRequest, WriteList};
use crate::support::unlikely;
use crate::sys;

/// Invariant: `poster` posts to the queue pair of `core`, `limits` are within what both can take, and
/// `ring` knows all that was posted.
#[repr(C)]
pub(super) struct Outbound {
    pub(super) ring: Ring,
    pub(super) limits: Limits,
    pub(super) poster: Poster,
    pub(super) core: Arc<PairCore>,
    pub(super) staged_loans: StagedLoans,
}

impl Outbound {
    #[inline(always)]
    pub(super) fn post<T: Code, D: Data>(
        &mut self,
        mut work: WorkRequest<'_>,
        data: D,
    ) -> Result<(), Rejected<D::Returned>> {
        let (id, mut data) = (self.ring.next_id(), data.keyed());
        let mut flags = send_flags::<T, D>(&work, T::DATAGRAM || work.signal != Some(false));
        if self.ring.is_nearly_full() {
            unlikely();
            if self.ring.is_full() {
                return Err(Rejected::new(self.no_room(1), data.returned()));
            }
            if !self.ring.may_fill_unsignaled() {
                flags |= sys::IBV_SEND_SIGNALED;
            }
        }
        let signaled = flags & sys::IBV_SEND_SIGNALED != 0;
        if work.loan.is_some() {
            self.staged_loans.withdraw(&self.core);
        }
        if !self.ring.fits(&work, &data) {
            return Err(Rejected::new(untaken(), data.returned()));
        }
        let len = match self.limits.admit(self.ring.holds(1), &work, &mut data) {
            Ok(len) => len,
            Err(error) => return Err(Rejected::new(self.withdraw(error), data.returned())),
        };
        // SAFETY: the request was admitted, and its records fit. The ring holds what it shares, and
        // takes its buffers unless the provider refuses it. They then return only if no key opens them.
        unsafe {
            if let Err(error) = open_sink(self.core.domain(), self.ring.holds(1), &mut work, &data, len) {
                return Err(Rejected::new(self.withdraw(error), data.returned()));
            }
            match self.poster.post(id, flags, &work, &data, len) {
                Ok(()) => self.ring.push(id, &work, data, len, signaled),
                Err(Failure::Refused(_, code)) => {
                    if work.sink_key.is_some() && !self.ring.end_sink_keys_from(id) {
                        mem::forget(data);
                        return Err(Rejected::kept(self.refused_by_provider(code)));
                    }
                    return Err(Rejected::new(self.refused_by_provider(code), data.returned()));
                }
                Err(Failure::Uncertain(code)) => {
                    self.ring.push(id, &work, data, len, signaled);
                    return Err(Rejected::kept(self.poison(code)));
                }
            }
        }
        Ok(())
    }

    /// Posts `list`. The queue pair must be a connected one.
    #[inline]
    pub(super) fn post_list(&mut self, list: &mut WriteList) -> Result<()> {
        let (first, count) = (self.ring.next_id(), list.len());
        if count > self.ring.room() {
            return Err(self.no_room(count));
        }
        if count == 0 {
            return Ok(());
        }
        // The whole list has one record at most: that of its last write, for the tag.
        let record = WorkRequest { tag: list.tag(), ..WorkRequest::no_op() };
        self.limits.check_lengths(list)?;
        if !self.ring.fits(&record, &()) {
            return Err(untaken());
        }
        self.limits.admit_list(self.ring.holds(count), list)?;
        // SAFETY: by the list's invariant and the checks above, these are writes within the limits
        // from memory of this domain, which the ring now holds.
        let posted = list.with_last_signaled(|writes| unsafe { self.poster.post_list(first, writes) });
        if let Err(Failure::Refused(accepted, code)) = posted {
            self.ring.push_accepted(list.signals().take(accepted));
            return Err(self.core.refused_post(code));
        }
        // SAFETY: the record fits, and this is the id of the list's last write.
        unsafe { self.ring.push(first + count as u64 - 1, &record, (), 0, true) };
        posted.map_err(|(Failure::Refused(_, code) | Failure::Uncertain(code))| self.poison(code))
    }

    /// Posts a signalled no-op, if the last request was not signalled.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.ring.is_poisoned() {
            return Err(poisoned());
        }
        if self.ring.unsignaled() == 0 {
            return Ok(());
        }
        let id = self.ring.next_id();
        // SAFETY: a no-op names no memory. The request before it is not one, so the spare slot is free. A queue
        // without that slot is not full, since the request that fills it is signalled.
        match unsafe { self.poster.post(id, sys::IBV_SEND_SIGNALED, &WorkRequest::no_op(), &(), 0) } {
            Ok(()) => {
                self.ring.push_no_op();
                Ok(())
            }
            Err(Failure::Refused(_, code)) => Err(self.refused_by_provider(code)),
            Err(Failure::Uncertain(code)) => {
                self.ring.push_no_op();
                Err(self.poison(code))
            }
        }
    }

    /// Ends the request that the ring has recognised, and those before it.
    #[inline(always)]
    pub(super) fn complete(&mut self, completion: Recognized) -> Finished<'_> {
        self.ring.complete_send(completion, &self.core.first_failure)
    }

    /// A result that is there, or that this queue's completions bring. It polls for them itself.
    pub(super) fn next_done(&mut self) -> Result<Option<Done>> {
        loop {
            let done = self.ring.take_done();
            if done.is_some() || self.ring.in_flight() == 0 {
                return Ok(done);
            }
            let taken = self.core.send_completions().take(|entry| self.ring.recognize(entry).is_some())?;
            let Some(completion) = taken.and_then(|entry| self.ring.recognize(&entry)) else {
                return Ok(None);
            };
            self.complete(completion).keep();
        }
    }

    /// Why `count` requests have no room. If nothing in flight would ever make room, this flushes.
    #[cold]
    pub(super) fn no_room(&mut self, count: usize) -> Error {
        if self.ring.is_poisoned() {
            return poisoned();
        }
        if let Err(error) = at_most("start a batch", "the number of requests", count, self.ring.depth()) {
            return error;
        }
        let stuck = count > self.ring.depth().saturating_sub(self.ring.unsignaled());
        if stuck && let Err(error) = self.flush() {
            return error;
        }
        self.core.full.clone()
    }

    /// Withdraws the request that was not posted, and passes on the reason.
    #[cold]
    pub(super) fn withdraw(&mut self, error: Error) -> Error {
        let id = self.ring.next_id();
        // SAFETY: by the invariant the ring knows all that was posted, and ids are not used twice.
        unsafe { self.core.teardown.withdraw_from_loans(id..id + 1) };
        self.ring.withdraw();
        error
    }

    #[cold]
    fn refused_by_provider(&mut self, code: i32) -> Error {
        self.withdraw(self.core.refused_post(code))
    }

    #[cold]
    pub(super) fn poison(&mut self, code: i32) -> Error {
        self.core.uncertain_post(&mut self.ring, code)
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.core.keep_until_destroyed(mem::take(&mut self.ring));
    }
}
