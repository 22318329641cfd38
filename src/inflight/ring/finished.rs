//! Taking the results of requests that are over.
#![forbid(unsafe_code)]

use std::fmt;

use super::Ring;
use crate::error::{Outcome, Result};
use crate::inflight::record::{Done, Record};
use crate::memory::Buffer;
use crate::support::unlikely;

impl Ring {
    /// The id of the request that ended last.
    #[inline]
    fn last_retired(&self) -> u64 {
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
            if record.sender.is_some() {
                unlikely();
                record.sender = None;
            }
            record.buffer.take().into_iter().for_each(&mut visit);
            true
        });
        all
    }

    /// The oldest result of a request that was posted and is over.
    #[inline]
    fn pop(&mut self) -> Option<Done> {
        let retired = self.retired;
        self.records.pop_if(|record| record.id < retired).map(|record| Done { record })
    }

    /// Any result that the program has not taken.
    pub(crate) fn take_done(&mut self) -> Option<Done> {
        self.pop().or_else(|| {
            let record =
                self.unrecorded_result.take().map(Record::bare).or_else(|| self.unposted.pop_front())?;
            Some(Done { record })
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
    /// Whether the completion's own request failed.
    failed: bool,
    /// The id of the last request that was reported.
    seen: u64,
}

impl<'q> Finished<'q> {
    #[inline(always)]
    pub(super) fn new(ring: &'q mut Ring, failed: bool) -> Self {
        Self { ring, failed, seen: 0 }
    }

    #[inline]
    fn own_outcome(&self) -> Outcome {
        self.ring.failure.filter(|_| self.failed).unwrap_or(Outcome::Done)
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
        self.drain(|buffer| free.push(buffer))
    }

    #[inline(always)]
    fn drain(mut self, visit: impl FnMut(Buffer)) -> Result<()> {
        if self.ring.pop_succeeded(&mut self.seen, visit) && !self.failed {
            return Ok(());
        }
        Self::first_failure(self.ring, self.failed, self.seen)
    }

    /// Takes the fields one by one, so that the fast path need not keep them in memory.
    #[cold]
    #[inline(never)]
    fn first_failure(ring: &'q mut Ring, failed: bool, seen: u64) -> Result<()> {
        let this = Self { ring, failed, seen };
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
        unreported.then(|| Done { record: Record::bare(self.own_outcome()) })
    }
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").finish_non_exhaustive()
    }
}
