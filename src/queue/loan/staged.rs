//! The binds and invalidations of a batch that has not been submitted.
//!
//! A loan counts a request from when it is admitted. If its batch is then dropped or forgotten, it is
//! withdrawn before the next request for any loan. A destructor on `Batch` would slow every batch of writes.

use std::ops::Range;

use crate::queue::core::PairCore;

/// Invariant: no bind or invalidation with an id in this range has been posted. Other requests may have.
#[derive(Default)]
pub(in crate::queue) struct StagedLoans(Option<Range<u64>>);

impl StagedLoans {
    /// Extends the range to request `id`.
    ///
    /// # Safety
    /// The invariant holds for the longer range, until [`forget`](Self::forget) or [`withdraw`](Self::withdraw).
    #[inline]
    pub(in crate::queue) unsafe fn add(&mut self, id: u64) {
        self.0.get_or_insert(id..id).end = id + 1;
    }

    /// The batch is about to be posted.
    #[inline]
    pub(in crate::queue) fn forget(&mut self) {
        self.0 = None;
    }

    /// Has the loans of `pair`, whose batch it was, forget these requests.
    #[inline]
    pub(in crate::queue) fn withdraw(&mut self, pair: &PairCore) {
        if let Some(ids) = self.0.take() {
            // SAFETY: the invariant.
            unsafe { pair.teardown.withdraw_from_loans(ids) };
        }
    }
}
