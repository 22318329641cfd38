//! Request ids. No two requests of one process ever share one, so a completion that is stale or
//! foreign matches nothing, however long it was kept.
//!
//! The id space is cut into ranges. A queue counts upwards in a range of its own; the range's next
//! user goes on where it stopped, and a range that is used up is never used again.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::support::lock;

/// Which sort of queue a [`Completion`](super::Completion) must be handed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueKind {
    /// A queue pair, or its send half.
    Send,
    /// A queue pair, or its receive half.
    Receive,
    /// A shared receive queue.
    SharedReceive,
}

const SHIFT: u32 = 44;
const RANGES: usize = 1 << (64 - SHIFT);
/// More ids than any queue has in flight.
const MARGIN: u64 = 1 << 32;

/// Each range's key and kind. Pages that no range touches cost no memory.
static ROUTES: [AtomicU64; RANGES] = [const { AtomicU64::new(0) }; RANGES];

struct Unused {
    /// The lowest range that has never been used. Range 0 never is.
    fresh: u64,
    /// The next id of each range that was given back.
    returned: Vec<u64>,
}

static UNUSED: Mutex<Unused> = Mutex::new(Unused { fresh: 1, returned: Vec::new() });

/// The right to use the ids from `first` to the end of their range.
#[derive(Debug, Default)]
pub(crate) struct IdRange {
    first: u64,
}

impl IdRange {
    pub(crate) fn new(kind: QueueKind, key: u32) -> Result<Self> {
        let mut unused = lock(&UNUSED);
        let first = match unused.returned.pop() {
            Some(next) => next,
            None if unused.fresh < RANGES as u64 => {
                unused.fresh += 1;
                (unused.fresh - 1) << SHIFT | MARGIN
            }
            None => {
                return Err(Error::too_large(
                    "make a queue",
                    "the number of queues",
                    RANGES as u64,
                    RANGES as u64 - 1,
                ));
            }
        };
        ROUTES[Self::number(first)].store(u64::from(key) | (kind as u64) << 32, Relaxed);
        Ok(Self { first })
    }

    /// A range with the same route, for a queue that has used this one up. The `MARGIN` ids below
    /// its first one were never used, so the queue can renumber what is in flight into them.
    pub(crate) fn successor(&self) -> Result<Self> {
        let range = Self::new(Self::kind(self.first), Self::key(self.first))?;
        Ok(Self { first: range.first + MARGIN })
    }

    pub(crate) fn first(&self) -> u64 {
        self.first
    }

    /// The id at which the queue must move on to a successor.
    pub(crate) fn exhausted_at(&self) -> u64 {
        (self.first | ((1 << SHIFT) - 1)) - MARGIN
    }

    /// Gives the range back; `next` is the first id that was not used.
    pub(crate) fn release(self, next: u64) {
        if self.first != 0 && next < self.exhausted_at() - (1 << (SHIFT - 1)) {
            lock(&UNUSED).returned.push(next);
        }
    }

    #[inline]
    pub(crate) fn number(id: u64) -> usize {
        (id >> SHIFT) as usize
    }

    #[inline]
    pub(super) fn key(id: u64) -> u32 {
        ROUTES[Self::number(id)].load(Relaxed) as u32
    }

    #[inline]
    pub(super) fn kind(id: u64) -> QueueKind {
        match ROUTES[Self::number(id)].load(Relaxed) >> 32 {
            0 => QueueKind::Send,
            1 => QueueKind::Receive,
            _ => QueueKind::SharedReceive,
        }
    }

    /// This range with only `left` ids before it is used up.
    #[cfg(test)]
    pub(crate) fn nearly_exhausted(self, left: u64) -> Self {
        Self { first: self.exhausted_at() - left }
    }
}
