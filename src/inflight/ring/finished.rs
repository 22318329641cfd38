//! Taking the results of requests that are over.
#![forbid(unsafe_code)]

use std::fmt;

use super::Ring;
use crate::error::{Outcome, Result};
use crate::inflight::record::{Done, Marks, Record};
use crate::memory::Buffer;
use crate::support::unlikely;
use crate::sys;

impl Ring {
    /// The id of the request that ended last.
    #[inline]
    pub(super) fn last_retired(&self) -> u64 {
        self.retired - 1
    }

    /// Gives the buffers of the oldest results to `visit`, and notes each id in `seen`. Returns
    /// `false` if it had to stop at one that did not succeed.
    #[inline(always)]
    fn pop_succeeded(&mut self, seen: &mut u64, mut visit: impl FnMut(Buffer)) -> bool {
        let (retired, mut all) = (self.retired, true);
        self.records.pop_while(|record| {
            if record.id >= retired {
                return false;
            }
            if !record.outcome.is_done() {
                unlikely();
                all = false;
                return false;
            }
            *seen = record.id;
            record.buffer.take().into_iter().for_each(&mut visit);
            true
        });
        all
    }

    /// The oldest result of a request that was posted and is over.
    #[inline]
    fn pop(&mut self) -> Option<Done> {
        let (retired, slot) = (self.retired, self.records.slot(self.records.head()));
        let record = self.records.pop_if(|record| record.id < retired)?;
        let datagrams = self.datagrams.as_ref().filter(|_| record.outcome.is_done());
        Some(Done { record, sender: datagrams.map(|datagrams| datagrams.sender(slot)) })
    }

    /// Takes the oldest result if it has this tag, succeeded, and has a buffer that no RDMA write passed by. Gives
    /// only the buffer and any immediate data, which is far less to move than a [`Done`].
    #[inline(always)]
    pub(crate) fn take_message(&mut self, tag: u64) -> Option<(Buffer, Option<u32>)> {
        let retired = self.retired;
        let record = self.records.pop_if(|record| {
            let is_message = record.buffer.is_some() && !record.marks.contains(Marks::WRITTEN);
            record.id < retired && record.tag == tag && record.outcome.is_done() && is_message
        })?;
        Some((record.buffer?, record.marks.contains(Marks::IMMEDIATE).then_some(record.word)))
    }

    /// Takes the oldest result if it has this tag, succeeded, and has no buffer.
    #[inline(always)]
    pub(crate) fn take_success(&mut self, tag: u64) -> bool {
        let retired = self.retired;
        let is_wanted =
            |it: &Record| it.id < retired && it.tag == tag && it.outcome.is_done() && it.buffer.is_none();
        self.records.pop_if(is_wanted).is_some()
    }

    /// Whether [`take_done`](Self::take_done) has anything.
    #[inline(always)]
    pub(crate) fn has_done(&self) -> bool {
        self.records.front().is_some_and(|record| record.id < self.retired)
            || self.unrecorded_result.is_some()
            || !self.unposted.is_empty()
    }

    /// Any result that the program has not taken.
    pub(crate) fn take_done(&mut self) -> Option<Done> {
        self.pop().or_else(|| {
            let record =
                self.unrecorded_result.take().map(Record::bare).or_else(|| self.unposted.pop_front())?;
            Some(Done::new(record))
        })
    }
}

/// The requests that one completion ended: the unsignalled ones before it, then its own.
///
/// Their outcomes are already recorded. Tags and buffers that the program does not take come with
/// the next completion, or from `take_done`.
#[must_use = "it holds the outcomes and the buffers"]
pub struct Finished<'q> {
    ring: &'q mut Ring,
    /// That of a send's completion, as in C.
    status: u32,
    /// The id of the last request that was reported.
    seen: u64,
}

impl<'q> Finished<'q> {
    #[inline(always)]
    pub(super) fn new(ring: &'q mut Ring, status: u32) -> Self {
        Self { ring, status, seen: 0 }
    }

    #[inline(always)]
    fn has_failed(&self) -> bool {
        self.status != sys::IBV_WC_SUCCESS
    }

    #[inline]
    fn own_outcome(&self) -> Outcome {
        self.ring.failure.filter(|_| self.has_failed()).unwrap_or(Outcome::Done)
    }

    /// `Ok` if every one of the requests succeeded. Their buffers are dropped, and so return to their pools.
    ///
    /// # Errors
    /// Those of [`Done::check`], for the first that did not. That request and the later ones wait
    /// behind `take_done`.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        self.drain(drop)
    }

    /// As [`check`](Self::check), but appends the buffers to `free`, for the next requests.
    ///
    /// # Errors
    /// Those of `check`.
    #[inline(always)]
    pub fn recycle(self, free: &mut Vec<Buffer>) -> Result<()> {
        if let Some(buffer) = self.ring.pop_only_buffer() {
            free.push(buffer);
            return Ok(());
        }
        Self::recycle_many(self.ring, self.status, self.seen, free)
    }

    /// Takes the fields one by one, as [`first_failure`](Self::first_failure) does.
    #[inline(never)]
    fn recycle_many(ring: &'q mut Ring, status: u32, seen: u64, free: &mut Vec<Buffer>) -> Result<()> {
        if ring.only_successes {
            ring.move_buffers(free);
            return Ok(());
        }
        Self { ring, status, seen }.drain(|buffer| free.push(buffer))
    }

    #[inline(always)]
    fn drain(mut self, visit: impl FnMut(Buffer)) -> Result<()> {
        if self.ring.pop_succeeded(&mut self.seen, visit) && !self.has_failed() {
            return Ok(());
        }
        Self::first_failure(self.ring, self.status, self.seen)
    }

    /// Takes the fields one by one, so that the fast path need not keep them in memory.
    #[cold]
    #[inline(never)]
    fn first_failure(ring: &'q mut Ring, status: u32, seen: u64) -> Result<()> {
        let this = Self { ring, status, seen };
        let bare = Record::bare(this.own_outcome());
        let outcome = this
            .ring
            .records
            .front()
            .filter(|record| record.id <= this.ring.last_retired())
            .unwrap_or(&bare)
            .check();
        this.keep();
        outcome
    }

    /// Whether the completion's own request has yet to be reported. A no-op never is.
    #[inline]
    fn own_is_unreported(&self) -> bool {
        ![self.seen, self.ring.last_no_op].contains(&self.ring.last_retired())
    }

    /// Leaves every result behind `take_done`, the completion's own included.
    pub(crate) fn keep(self) {
        let id = self.ring.last_retired();
        let recorded =
            self.ring.records.iter().take_while(|record| record.id <= id).any(|record| record.id == id);
        if self.own_is_unreported() && !recorded {
            self.ring.unrecorded_result = Some(self.own_outcome());
        }
    }
}

impl Iterator for Finished<'_> {
    type Item = Done;

    #[inline(always)]
    fn next(&mut self) -> Option<Done> {
        if let Some(done) = self.ring.pop() {
            self.seen = done.record.id;
            return Some(done);
        }
        let unreported = self.own_is_unreported();
        self.seen = self.ring.last_retired();
        unreported.then(|| Done::new(Record::bare(self.own_outcome())))
    }
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").finish_non_exhaustive()
    }
}
