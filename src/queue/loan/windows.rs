//! A queue pair's memory windows between loans, and the keys that they go through.
//!
//! A window's key is its index and an 8-bit tag, so a key comes round again after 256 loans: one *lap*.
//! A program may still hold the `Done` in which the peer invalidated that key a lap ago, and that must not
//! pass for proof about the new loan. Receive ids only rise, so it is enough to know the lowest id that
//! was posted after the key's last use.
#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::state::LoanCore;
use crate::device::quirks::LONGEST_WINDOW;
use crate::error::{ErrorKind, Result};
use crate::queue::core::PairCore;

const TAG: u32 = 0xff;
/// How many windows' laps are remembered.
const MOST_LAPS: usize = 1 << 16;

/// A queue pair's idle windows, and what it knows of the keys that it has used.
#[derive(Default)]
pub(in crate::queue) struct Windows {
    /// Oldest first, so that a key does not come back soon.
    pub(super) idle: VecDeque<Arc<LoanCore>>,
    /// By window index. It outlives the window, because the adapter reuses indexes.
    laps: HashMap<u32, Lap>,
    /// The next receive's id when `laps` was last forgotten.
    forgotten_at: u64,
    /// Whether the adapter has said that it cannot make one after all.
    unsupported: bool,
}

/// How far one window is through its tags. Its next key was last used before the previous half lap began.
struct Lap {
    tag: u8,
    loans: u8,
    /// The next receive's id when the previous half lap began, and when this one did.
    began: [u64; 2],
}

impl Windows {
    /// For a queue pair that may have lent before, and whose next receive is `next_receive`.
    pub(in crate::queue) fn resumed(next_receive: u64) -> Self {
        Self { forgotten_at: next_receive, ..Self::default() }
    }

    /// An idle or new window of `pair` for `len` bytes; `None` if the loan has to be a registration.
    pub(super) fn take(&mut self, pair: &PairCore, len: usize) -> Result<Option<Arc<LoanCore>>> {
        if !pair.windows || self.unsupported || len > LONGEST_WINDOW {
            return Ok(None);
        }
        if let Some(idle) = self.idle.pop_front() {
            return Ok(Some(idle));
        }
        match LoanCore::window(pair.id, pair.domain()) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.unsupported = true;
                Ok(None)
            }
            made => Ok(Some(pair.teardown.track(made?))),
        }
    }

    /// The key that follows `current`, and the first receive that can vouch for its invalidation.
    pub(super) fn next_key(&mut self, current: u32, next_receive: u64) -> (u32, u64) {
        if self.laps.len() >= MOST_LAPS {
            self.laps.clear();
            self.forgotten_at = next_receive;
        }
        let lap = self.laps.entry(current & !TAG).or_insert(Lap {
            tag: current as u8,
            loans: 0,
            began: [self.forgotten_at; 2],
        });
        loop {
            (lap.tag, lap.loans) = (lap.tag.wrapping_add(1), lap.loans.wrapping_add(1));
            if lap.loans.is_multiple_of(128) {
                lap.began = [lap.began[1], next_receive];
            }
            if lap.tag != current as u8 {
                return (current & !TAG | u32::from(lap.tag), lap.began[0]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A completion that was held back can name a key from one lap ago.
    #[test]
    fn no_receive_from_a_keys_last_loan_vouches_for_its_next() {
        const POSTED: u64 = 63;
        let (mut windows, mut key, mut lent_at) = (Windows::default(), 0x1234, HashMap::new());
        for round in 0..2000 {
            let (next, first_receive) = windows.next_key(key, round + POSTED);
            assert!(first_receive <= round, "the oldest posted receive must do");
            assert!(lent_at.insert(next, round).is_none_or(|last| first_receive > last + POSTED));
            key = next;
        }
        assert_eq!(lent_at.len(), 256);
    }

    #[test]
    fn no_receive_from_before_the_laps_were_forgotten_vouches_for_a_loan() {
        let mut windows = Windows::default();
        (0..MOST_LAPS as u32).for_each(|window| _ = windows.next_key(window << 8, 5));
        assert_eq!(windows.next_key(0, 9), (1, 9));
    }
}
