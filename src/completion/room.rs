//! How much of a completion queue is spoken for.
#![forbid(unsafe_code)]

use crate::error::{Action, Error, ErrorKind, Result};

/// Invariant: `reserved <= capacity`.
pub(super) struct Room {
    capacity: usize,
    reserved: usize,
    /// The id ranges of the shared receive queues that report here, and how many queue pairs use each.
    shared: Vec<(usize, usize)>,
}

impl Room {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, reserved: 0, shared: Vec::new() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn unreserved(&self) -> usize {
        self.capacity - self.reserved
    }

    /// Changes the capacity, if that holds what is reserved and `resize` succeeds.
    pub(super) fn resize(&mut self, capacity: usize, resize: impl FnOnce() -> Result<()>) -> Result<()> {
        if capacity < self.reserved {
            let cause =
                format!("its queue pairs have reserved {} entries, more than {capacity}", self.reserved);
            return Err(
                Error::invalid(Action::ResizeCompletionQueue, cause).with_in_use(self.reserved as u64)
            );
        }
        resize()?;
        self.capacity = capacity;
        Ok(())
    }

    /// Sets `entries` aside. For the shared receive queue with the id range `shared`, that happens once.
    pub(super) fn reserve(&mut self, entries: usize, shared: Option<usize>) -> Result<()> {
        if let Some((_, users)) = self.shared.iter_mut().find(|(known, _)| Some(*known) == shared) {
            *users += 1;
            return Ok(());
        }
        self.check(entries)?;
        self.reserved += entries;
        self.shared.extend(shared.map(|range| (range, 1)));
        Ok(())
    }

    /// Undoes one [`reserve`](Self::reserve).
    pub(super) fn release(&mut self, entries: usize, shared: Option<usize>) {
        if let Some(index) = self.shared.iter().position(|(known, _)| Some(*known) == shared) {
            self.shared[index].1 -= 1;
            if self.shared[index].1 > 0 {
                return;
            }
            self.shared.swap_remove(index);
        }
        self.reserved -= entries;
    }

    /// Refuses `entries` if there is no room for them.
    pub(super) fn check(&self, entries: usize) -> Result<()> {
        let Self { capacity, reserved, .. } = *self;
        if entries <= capacity - reserved {
            return Ok(());
        }
        let cause = format!(
            "it needs {entries} entries of a completion queue that has {capacity}, {reserved} of them reserved"
        );
        Err(Error::new(ErrorKind::LimitExceeded, Action::MakeQueuePair, cause)
            .with_numbers(entries as u64, capacity as u64)
            .with_in_use(reserved as u64)
            .with_help(format!(
                "make the completion queue with, or resize it to, {} or more",
                reserved + entries
            )))
    }
}
