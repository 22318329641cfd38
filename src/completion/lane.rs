//! Request ids. No two requests of one process ever share one, so a completion that is stale or
//! foreign matches nothing, however long it was kept.
//!
//! The id space is cut into lanes. A queue counts upwards in a lane of its own; the lane's next user
//! goes on where it stopped, and a worn lane is never used again.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::QueueKind;
use crate::error::{Error, Result};
use crate::support::lock;

const SHIFT: u32 = 44;
const LANES: usize = 1 << (64 - SHIFT);
/// More ids than any queue has in flight.
const MARGIN: u64 = 1 << 32;

/// Each lane's key and kind. Pages that no lane touches cost no memory.
static ROUTES: [AtomicU64; LANES] = [const { AtomicU64::new(0) }; LANES];

struct Unused {
    /// The lowest lane that has never been used. Lane 0 never is.
    fresh: u64,
    /// The next id of each lane that was given back.
    returned: Vec<u64>,
}

static UNUSED: Mutex<Unused> = Mutex::new(Unused { fresh: 1, returned: Vec::new() });

/// The right to use the ids from `first` to the end of their lane.
#[derive(Debug, Default)]
pub(crate) struct Lane {
    first: u64,
}

impl Lane {
    pub(crate) fn new(kind: QueueKind, key: u32) -> Result<Self> {
        let mut unused = lock(&UNUSED);
        let first = match unused.returned.pop() {
            Some(next) => next,
            None if unused.fresh < LANES as u64 => {
                unused.fresh += 1;
                (unused.fresh - 1) << SHIFT | MARGIN
            }
            None => {
                return Err(Error::too_large(
                    "make a queue",
                    "the number of queues",
                    LANES as u64,
                    LANES as u64 - 1,
                ));
            }
        };
        ROUTES[Self::number(first)].store(u64::from(key) | (kind as u64) << 32, Relaxed);
        Ok(Self { first })
    }

    /// A lane with the same route, for a queue that has worn this one out. The `MARGIN` ids below
    /// its first one were never used, so the queue can renumber what is in flight into them.
    pub(crate) fn successor(&self) -> Result<Self> {
        let lane = Self::new(Self::kind(self.first), Self::key(self.first))?;
        Ok(Self { first: lane.first + MARGIN })
    }

    pub(crate) fn first(&self) -> u64 {
        self.first
    }

    /// The id at which the queue must move on to a successor.
    pub(crate) fn worn_at(&self) -> u64 {
        (self.first | ((1 << SHIFT) - 1)) - MARGIN
    }

    /// Gives the lane back; `next` is the first id that was not used.
    pub(crate) fn release(self, next: u64) {
        if self.first != 0 && next < self.worn_at() - (1 << (SHIFT - 1)) {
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

    /// This lane with only `left` ids before it is worn.
    #[cfg(test)]
    pub(crate) fn nearly_worn(self, left: u64) -> Self {
        Self { first: self.worn_at() - left }
    }
}
