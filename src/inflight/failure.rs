//! The failure that stopped a queue pair.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::error::Status;

/// The first error status, other than a flush, of either half of a queue pair.
#[derive(Default)]
pub(crate) struct FirstFailure(AtomicU32);

impl FirstFailure {
    /// Notes a completion's error status, and returns the first failure so far.
    pub(super) fn note(&self, status: Status) -> Option<Status> {
        if status != Status::FLUSHED {
            let _ = self.0.compare_exchange(Status::SUCCESS.code(), status.code(), Relaxed, Relaxed);
        }
        self.get()
    }

    pub(crate) fn get(&self) -> Option<Status> {
        Some(Status::from_code(self.0.load(Relaxed))).filter(|&status| status != Status::SUCCESS)
    }
}
