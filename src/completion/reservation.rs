//! Room in a completion queue, set aside so that it can never overrun.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::{CompletionCore, Lane};
use crate::error::{Error, ErrorKind, Result};
use crate::support::lock;

pub(super) struct Room {
    pub(super) capacity: usize,
    /// Invariant: at most `capacity`.
    pub(super) reserved: usize,
    /// The lanes of the shared receive queues that report here, and how many queue pairs use each.
    shared: Vec<(usize, usize)>,
}

impl Room {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, reserved: 0, shared: Vec::new() }
    }
}

/// The entries set aside for one queue. It is dropped after the queue pair has been destroyed.
pub(crate) struct Reservation {
    pub(crate) queue: Arc<CompletionCore>,
    entries: usize,
    lane: usize,
    /// A shared receive queue is counted once, and its completions outlive the queue pair.
    shared: bool,
}

impl Reservation {
    pub(crate) fn new(
        queue: &Arc<CompletionCore>,
        entries: usize,
        lane: usize,
        shared: bool,
    ) -> Result<Self> {
        let mut room = lock(&queue.room);
        if let Some((_, users)) = room.shared.iter_mut().find(|(known, _)| shared && *known == lane) {
            *users += 1;
        } else {
            room.check(entries)?;
            room.reserved += entries;
            room.shared.extend(shared.then_some((lane, 1)));
        }
        Ok(Self { queue: Arc::clone(queue), entries, lane, shared })
    }

    /// Refuses `entries` in one message, ahead of reserving them in parts.
    pub(crate) fn check(queue: &CompletionCore, entries: usize) -> Result<()> {
        lock(&queue.room).check(entries)
    }
}

impl Room {
    fn check(&self, entries: usize) -> Result<()> {
        let Self { capacity, reserved, .. } = *self;
        if entries <= capacity - reserved {
            return Ok(());
        }
        let cause = format!(
            "it needs {entries} entries of a completion queue that has {capacity}, {reserved} of them reserved"
        );
        Err(Error::new(ErrorKind::LimitExceeded, "make a queue pair", cause)
            .with_numbers(entries as u64, capacity as u64)
            .with_in_use(reserved as u64)
            .with_help(format!(
                "make the completion queue with, or resize it to, {} or more",
                reserved + entries
            )))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // Soft-RoCE leaves a destroyed queue pair's entries in place, where they would take up room.
        self.queue
            .sift(|backlog, _| backlog.retain(|entry| self.shared || Lane::number(entry.id()) != self.lane));
        let mut room = lock(&self.queue.room);
        if let Some(index) = room.shared.iter().position(|(lane, _)| self.shared && *lane == self.lane) {
            room.shared[index].1 -= 1;
            if room.shared[index].1 > 0 {
                return;
            }
            room.shared.swap_remove(index);
        }
        room.reserved -= self.entries;
    }
}
