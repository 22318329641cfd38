//! What must be undone before a C queue pair can be destroyed.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::loan::state::{LoanCore, LoanRequests};
use crate::completion::CompletionCore;
use crate::device::Gid;
use crate::device::quirks::LAST_RECEIVE_WAIT;
use crate::support::lock;
use crate::sys::{self, Verbs};

/// A queue pair's multicast groups, shared receives and loans. Dropping it ends them.
///
/// Invariant: `pair` came from `verbs`, and is live until this has been dropped.
pub(super) struct Teardown {
    pair: *mut sys::ibv_qp,
    verbs: &'static Verbs,
    groups: Mutex<Vec<(Gid, u16)>>,
    loans: Mutex<Vec<TrackedLoan>>,
    /// Where its receives complete, if they come from a shared queue.
    shared_completions: Option<Arc<CompletionCore>>,
}

struct TrackedLoan {
    core: Weak<LoanCore>,
    requests: Arc<Mutex<LoanRequests>>,
}

// SAFETY: a queue pair belongs to no thread, and libibverbs' calls on it are thread-safe.
unsafe impl Send for Teardown {}
// SAFETY: as above.
unsafe impl Sync for Teardown {}

impl Teardown {
    /// # Safety
    /// The invariant holds.
    pub(super) unsafe fn new(
        verbs: &'static Verbs,
        pair: *mut sys::ibv_qp,
        shared_completions: Option<Arc<CompletionCore>>,
    ) -> Self {
        Self { pair, verbs, groups: Mutex::default(), loans: Mutex::default(), shared_completions }
    }

    /// Moves the queue pair to the error state.
    pub(super) fn stop(&self) -> io::Result<()> {
        let mut attributes = sys::ibv_qp_attr::default();
        attributes.qp_state = sys::IBV_QPS_ERR;
        // SAFETY: the queue pair is live by the invariant, and `attributes` outlives the call.
        sys::check(unsafe { self.verbs.ibv_modify_qp(self.pair, &mut attributes, sys::IBV_QP_STATE as i32) })
    }

    /// As [`stop`](Self::stop). Tells whether it carries out no more requests, which a reset ensures too.
    fn halt(&self) -> bool {
        // SAFETY: the queue pair is live by the invariant, and so is its context.
        self.stop()
            .err()
            .is_none_or(|error| unsafe { sys::was_reset(self.verbs, (*self.pair).context, &error) })
    }

    pub(super) fn has_joined(&self, group: Gid, lid: u16) -> bool {
        lock(&self.groups).contains(&(group, lid))
    }

    pub(super) fn join(&self, group: Gid, lid: u16) -> io::Result<()> {
        // SAFETY: the queue pair is live by the invariant, and the GID outlives the call.
        sys::check(unsafe { self.verbs.ibv_attach_mcast(self.pair, &group.to_raw(), lid) })?;
        if !self.has_joined(group, lid) {
            lock(&self.groups).push((group, lid));
        }
        Ok(())
    }

    pub(super) fn leave(&self, group: Gid, lid: u16) -> io::Result<()> {
        // SAFETY: the queue pair is live by the invariant, and the GID outlives the call.
        sys::check(unsafe { self.verbs.ibv_detach_mcast(self.pair, &group.to_raw(), lid) })?;
        lock(&self.groups).retain(|&joined| joined != (group, lid));
        Ok(())
    }

    /// Has `loan` end with the queue pair.
    pub(super) fn track(&self, loan: LoanCore) -> Arc<LoanCore> {
        let (loan, mut loans) = (Arc::new(loan), lock(&self.loans));
        if loans.len() == loans.capacity() {
            loans.retain(|loan| loan.core.strong_count() > 0);
        }
        loans.push(TrackedLoan { core: Arc::downgrade(&loan), requests: Arc::clone(&loan.requests) });
        loan
    }

    /// Has each loan forget a bind or an invalidation with one of these ids. It looks at every loan, so
    /// that posting need not note which requests have one.
    ///
    /// # Safety
    /// As for [`LoanRequests::withdraw`].
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn withdraw_from_loans(&self, ids: Range<u64>) {
        for loan in lock(&self.loans).iter() {
            // SAFETY: the caller's promise.
            unsafe { lock(&loan.requests).withdraw(&ids) };
        }
    }
}

impl Drop for Teardown {
    // If a step fails, so does the destroy that follows, and everything leaks unless the adapter was reset.
    fn drop(&mut self) {
        let groups = lock(&self.groups).clone();
        for (group, lid) in groups {
            let _ = self.leave(group, lid);
        }
        // Destroying a queue pair discards its completions, and the shared receives that they are for
        // would never come back. So wait for the last one, and move them all to the backlog.
        if let Some(completions) = &self.shared_completions {
            let timeout = if self.stop().is_ok() { LAST_RECEIVE_WAIT } else { Duration::ZERO };
            // SAFETY: the queue pair is live by the invariant, and its number never changes.
            completions.context().await_last_receive(unsafe { (*self.pair).qp_num }, timeout);
            completions.drain_to_backlog(|_, _| ());
        }
        // A queue pair cannot be destroyed while a window is bound to it. Stop it first, so that no bind
        // is under way when the windows go.
        let loans: Vec<_> = lock(&self.loans).iter().filter_map(|loan| loan.core.upgrade()).collect();
        if !loans.is_empty() && self.halt() {
            loans.iter().for_each(|loan| drop(loan.end()));
        }
    }
}
