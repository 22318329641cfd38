//! On iWARP a read's sink is open to the peer. Its key ends before its buffer leaves the ring.
#![forbid(unsafe_code)]

use std::mem;

use super::{Holds, Ring};
use crate::error::{Outcome, Status};
use crate::memory::SinkKey;

impl Holds<'_> {
    /// Holds the key of the request's sink.
    pub(crate) fn sink_key(self, key: SinkKey) {
        // Any with this id or a later one are of a batch that was forgotten, whose buffers have leaked.
        self.ring.end_sink_keys_from(self.id);
        self.further_sink_key(key);
    }

    /// Holds one more. All the keys of a run have the id of its record, which fails if any of them cannot be ended.
    pub(crate) fn further_sink_key(self, key: SinkKey) {
        self.ring.sink_keys.push_back((self.id, key));
        self.ring.clean_up_at = self.ring.clean_up_at.min(self.id);
    }
}

impl Ring {
    /// Makes room for a key with each request, so that a read allocates nothing.
    pub(crate) fn expect_sink_keys(&mut self) {
        self.sink_keys.reserve(self.depth());
    }

    /// Ends the keys of the requests that are over, and returns the id of the next request that has one.
    pub(super) fn end_retired_sink_keys(&mut self) -> u64 {
        while let Some((id, key)) = self.sink_keys.pop_front() {
            if id >= self.retired {
                self.sink_keys.push_front((id, key));
                return id;
            }
            self.end_sink_key(id, key);
        }
        u64::MAX
    }

    /// Ends the keys of request `first` and those behind it. Tells whether the adapter agreed to all.
    pub(crate) fn end_sink_keys_from(&mut self, first: u64) -> bool {
        let mut all = true;
        while self.sink_keys.back().is_some_and(|&(id, _)| id >= first)
            && let Some((id, key)) = self.sink_keys.pop_back()
        {
            all &= self.end_sink_key(id, key);
        }
        all
    }

    /// If the adapter refuses, peers can still write the buffer, so that leaks and the read fails.
    fn end_sink_key(&mut self, id: u64, key: SinkKey) -> bool {
        let ended = key.end();
        if !ended {
            self.only_successes = false;
            for (record, _) in self.records.iter_mut().filter(|(record, _)| record.id == id) {
                mem::forget(record.buffer.take());
                record.end_with(Outcome::Failed(Status::LOCAL_PROTECTION));
            }
        }
        ended
    }
}
