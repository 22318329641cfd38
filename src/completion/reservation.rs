//! Room in a completion queue, set aside so that it can never overrun.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::id_range::IdRange;
use super::queue::CompletionCore;
use crate::error::Result;
use crate::support::lock;

/// The entries set aside for one queue. It is dropped after the queue pair has been destroyed.
pub(crate) struct Reservation {
    pub(crate) queue: Arc<CompletionCore>,
    entries: usize,
    id_range: usize,
    /// A shared receive queue is counted once, and its completions outlive the queue pair.
    shared: bool,
}

impl Reservation {
    pub(crate) fn new(
        queue: &Arc<CompletionCore>,
        entries: usize,
        id_range: usize,
        shared: bool,
    ) -> Result<Self> {
        lock(&queue.room).reserve(entries, shared.then_some(id_range))?;
        Ok(Self { queue: Arc::clone(queue), entries, id_range, shared })
    }

    /// Refuses `entries` in one message, ahead of reserving them in parts.
    pub(crate) fn check(queue: &CompletionCore, entries: usize) -> Result<()> {
        lock(&queue.room).check(entries)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // A provider may leave a destroyed queue pair's entries in place, where they would take up room.
        // After a reset mlx5 does too, and polling one later would copy into a buffer that has been given back.
        self.queue.drain_to_backlog(|backlog, _| {
            backlog.retain(|entry| self.shared || IdRange::number(entry.id()) != self.id_range)
        });
        lock(&self.queue.room).release(self.entries, self.shared.then_some(self.id_range));
    }
}
