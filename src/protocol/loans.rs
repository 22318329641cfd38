//! The loans that are open: which the peer has settled, which are parked, and which end next.

use std::collections::{HashMap, VecDeque};
use std::mem;

use crate::memory::RemoteSlice;

#[derive(Debug)]
struct Loan {
    /// The caller's name for it.
    number: usize,
    remote: RemoteSlice,
    /// Whether the peer has said that it is done.
    settled: bool,
    /// Whether its invalidation is due or posted.
    ending: bool,
    /// Whether the program has dropped it.
    parked: bool,
}

impl Loan {
    fn end(&mut self, due: &mut VecDeque<usize>) {
        if !mem::replace(&mut self.ending, true) {
            due.push_back(self.number);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Loans {
    /// By key. No two that are open have the same.
    open: HashMap<u32, Loan>,
    /// The numbers of those whose invalidation is due.
    due: VecDeque<usize>,
    parked: usize,
}

impl Loans {
    pub(crate) fn open(&mut self, number: usize, remote: RemoteSlice) {
        self.open.insert(remote.key(), Loan { number, remote, settled: false, ending: false, parked: false });
    }

    /// The peer is done with the loan that `part` is of. Returns the whole; `part` itself if that loan is over.
    pub(super) fn settle(&mut self, part: RemoteSlice) -> RemoteSlice {
        let holds_part = |loan: &&mut Loan| {
            let offset = part.address().checked_sub(loan.remote.address());
            offset.is_some_and(|offset| offset.saturating_add(part.len() as u64) <= loan.remote.len() as u64)
        };
        let Some(loan) = self.open.get_mut(&part.key()).filter(holds_part) else { return part };
        loan.settled = true;
        loan.end(&mut self.due);
        loan.remote
    }

    /// Has a loan invalidated, whether or not the peer is done.
    pub(crate) fn end(&mut self, remote: RemoteSlice) {
        if let Some(loan) = self.open.get_mut(&remote.key()) {
            loan.end(&mut self.due);
        }
    }

    /// Keeps a dropped loan open until the peer is done with it.
    pub(crate) fn park(&mut self, remote: RemoteSlice) {
        if let Some(loan) = self.open.get_mut(&remote.key())
            && !mem::replace(&mut loan.parked, true)
        {
            self.parked += loan.remote.len();
        }
    }

    pub(super) fn next_to_end(&self) -> Option<usize> {
        self.due.front().copied()
    }

    /// The invalidation that was asked for has been posted.
    pub(crate) fn invalidating(&mut self) {
        self.due.pop_front();
    }

    /// A loan's key opens nothing any more. Tells whether the peer had settled it.
    pub(crate) fn close(&mut self, remote: RemoteSlice) -> bool {
        let Some(loan) = self.open.remove(&remote.key()) else { return false };
        self.parked -= if loan.parked { loan.remote.len() } else { 0 };
        loan.settled
    }

    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    /// How many bytes are in loans that were dropped.
    pub(crate) fn parked(&self) -> usize {
        self.parked
    }
}
