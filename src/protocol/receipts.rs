//! On iWARP: which requests the peer's credits prove to have arrived.
//!
//! A request is confirmed there by a read behind it. A peer that takes a message and closes may be gone before it has
//! answered that read. So an end that closes first returns every credit, and those stand in for the answers.

use std::collections::VecDeque;

/// Requests are counted from 1, in the order in which they were posted.
#[derive(Debug)]
pub(super) struct Receipts {
    /// The messages whose credits have not come back, of which there are at most the peer's depth.
    awaited: VecDeque<u64>,
    /// The last whose credit has. All before it have arrived too.
    last: u64,
}

impl Receipts {
    pub(super) fn new(peer_depth: usize) -> Self {
        Self { awaited: VecDeque::with_capacity(peer_depth), last: 0 }
    }

    pub(super) fn sent(&mut self, message: u64) {
        self.awaited.push_back(message);
    }

    pub(super) fn returned(&mut self, credits: usize) {
        self.last = self.awaited.drain(..credits.min(self.awaited.len())).next_back().unwrap_or(self.last);
    }

    pub(super) fn cover(&self, request: u64) -> bool {
        request <= self.last
    }
}
