//! Room in a completion queue, set aside so that it can never overrun.
#![forbid(unsafe_code)]

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::direct::{LaneKey, SlotIds};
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
    /// On a direct queue, how that finds the ids of this one's requests.
    lane: OnceCell<(LaneKey, SlotIds)>,
}

impl Reservation {
    pub(crate) fn new(
        queue: &Arc<CompletionCore>,
        entries: usize,
        id_range: usize,
        shared: bool,
    ) -> Result<Self> {
        lock(&queue.room).reserve(entries, shared.then_some(id_range))?;
        Ok(Self { queue: Arc::clone(queue), entries, id_range, shared, lane: OnceCell::new() })
    }

    /// Tells a direct queue the `ids` of a new queue pair's sends or `receives`, once and before it posts.
    pub(crate) fn open_lane(&self, queue_pair: u32, receives: bool, ids: &SlotIds) {
        let (key, ids) = self.lane.get_or_init(|| (LaneKey::new(queue_pair, receives), Arc::clone(ids)));
        // Another thread may just have destroyed a queue pair of that number, and not yet purged its entries.
        self.queue.drain_to_backlog(|_, _| self.queue.direct.iter().for_each(|direct| direct.add(*key, ids)));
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
        if let Some((direct, (key, ids))) = self.queue.direct.as_ref().zip(self.lane.get()) {
            direct.remove(*key, ids);
        }
        lock(&self.queue.room).release(self.entries, self.shared.then_some(self.id_range));
    }
}
