//! Several requests under one doorbell.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::core::PairCore;
use super::loan::staged::StagedLoans;
use super::outbound::Outbound;
use super::refusal::untaken;
use crate::error::{Action, Error, Rejected, Result};
use crate::inflight::Staging;
use crate::post::{Chain, Failure, Limits, open_sink, send_flags};
use crate::request::transport::{Reliable, Transport};
use crate::request::{Data, Request, Returned};

/// Requests that are staged in the queue and reach the adapter together, in [`submit`](Self::submit).
///
/// It holds no lock. If it is dropped instead, nothing is posted, and its tags and buffers wait
/// behind `take_done` as [`NotPosted`](crate::Outcome::NotPosted). A [`Bind`](crate::Bind) or an
/// [`Invalidate`](crate::Invalidate) that was not posted can be posted again.
#[must_use = "nothing is posted until `submit`"]
pub struct Batch<'q, T: Transport = Reliable> {
    // Invariant: these two have the same requests, and are of the queue that `limits` and `core` are of.
    staging: Staging<'q>,
    chain: Chain<'q>,
    limits: &'q Limits,
    core: &'q Arc<PairCore>,
    staged_loans: &'q mut StagedLoans,
    /// Whether `staged_loans` is about this batch, and not an earlier one that was dropped.
    has_loans: bool,
    /// Whether the last request left its signalling to us.
    signal_last: bool,
    _transport: PhantomData<T>,
}

impl<'q, T: Transport> Batch<'q, T> {
    #[inline(always)]
    pub(super) fn new(queue: &'q mut Outbound, count: usize) -> Result<Self> {
        if count > queue.ring.room() {
            return Err(queue.no_room(count));
        }
        let Outbound { ring, limits, poster, core, staged_loans } = queue;
        let (chain, staging) = (poster.chain(), ring.stage(count));
        Ok(Self {
            staging,
            chain,
            limits,
            core,
            staged_loans,
            has_loans: false,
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
        let (mut work, data) = request.into_parts();
        let mut data = data.keyed();
        if self.staging.is_full() {
            return Err(Rejected::new(overfull(), data.returned()));
        }
        if !self.staging.fits(&work, &data) {
            return Err(Rejected::new(untaken(), data.returned()));
        }
        if work.loan.is_some() {
            if !self.has_loans {
                self.staged_loans.withdraw(self.core);
                self.has_loans = true;
            }
            // SAFETY: the id is not used yet, and `submit` forgets it before it posts.
            unsafe { self.staged_loans.add(self.staging.next_id()) };
        }
        let len = match self.limits.admit(self.staging.holds(), &work, &mut data) {
            Ok(len) => len,
            Err(error) => {
                if work.loan.is_some() {
                    let id = self.staging.next_id();
                    // SAFETY: the request is refused, and no earlier one had its id.
                    unsafe { self.core.teardown.withdraw_from_loans(id..id + 1) };
                }
                self.staging.withdraw_next();
                return Err(Rejected::new(error, data.returned()));
            }
        };
        // SAFETY: the request was admitted, and is staged below.
        let opened = unsafe { open_sink(self.core.domain(), self.staging.holds(), &mut work, &data, len) };
        if let Err(error) = opened {
            self.staging.withdraw_next();
            return Err(Rejected::new(error, data.returned()));
        }
        let signaled = T::DATAGRAM || work.signal == Some(true);
        let flags = send_flags::<T, R::Data>(&work, signaled);
        // SAFETY: the batch is not full, so it is shorter than the depth. The request was admitted, and
        // its records fit.
        unsafe {
            self.chain.push(self.staging.next_id(), flags, &work, &data, len);
            self.staging.push(&work, data, len, signaled);
        }
        self.signal_last = work.signal.is_none();
        Ok(())
    }

    /// How many requests are staged.
    pub fn len(&self) -> usize {
        self.staging.len()
    }

    /// Whether no request is staged.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.staging.len() == 0
    }

    /// Posts the requests.
    ///
    /// # Errors
    /// If the provider refuses one, those before it are posted, and the rest wait behind
    /// `take_done`. If it fails without saying which, the error is
    /// [`Broken`](crate::ErrorKind::Broken) and `close` gives the buffers back.
    #[inline(always)]
    pub fn submit(self) -> Result<()> {
        let Self { mut staging, mut chain, core, staged_loans, has_loans, signal_last, .. } = self;
        if has_loans {
            staged_loans.forget();
        }
        if staging.len() == 0 {
            staging.commit();
            return Ok(());
        }
        // SAFETY: by the invariant the chain is not empty, and the ring holds all that it names. The
        // requests are committed below, but for those that provably were not posted.
        let posted = unsafe {
            if signal_last || staging.would_stay_full() {
                chain.signal_last();
                staging.signal_last();
            }
            chain.post(T::DATAGRAM)
        };
        match posted {
            Ok(()) => {
                staging.commit();
                Ok(())
            }
            Err(Failure::Refused(accepted, code)) => {
                if has_loans {
                    let first = staging.next_id() - staging.len() as u64;
                    // SAFETY: the provider has proved that it took only the first `accepted`.
                    unsafe { core.teardown.withdraw_from_loans(first + accepted as u64..staging.next_id()) };
                }
                staging.commit_accepted(chain.signals().take(accepted));
                Err(core.refused_post(code))
            }
            Err(Failure::Uncertain(code)) => Err(core.uncertain_post(staging.commit(), code)),
        }
    }
}

#[cold]
fn overfull() -> Error {
    Error::invalid(Action::Post, "the batch already has as many requests as it was started with")
}

impl<T: Transport> fmt::Debug for Batch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
