//! Posting a run of a [`BlockList`]'s pieces under one doorbell, with one record and one completion.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::outbound::Outbound;
use super::pair::QueuePair;
use super::refusal::untaken;
use crate::error::{Action, Error, Result};
use crate::memory::{RemoteSlice, SinkKey};
use crate::post::Failure;
use crate::request::blocks::{BlockList, Piece};
use crate::request::{HeldSegment, Operation, WorkRequest};
use crate::support::unlikely;
use crate::sys;

/// Consecutive pieces of a list, and how to post them.
pub(crate) struct Run<'a> {
    pub(crate) list: &'a Arc<BlockList>,
    /// It is not empty.
    pub(crate) pieces: Range<usize>,
    /// That of the last request, which alone has a result if all goes well.
    pub(crate) tag: u64,
    pub(crate) fenced: bool,
    /// If not, a signalled request must follow.
    pub(crate) signaled: bool,
}

impl QueuePair<'_> {
    /// Posts `run`, with the keys that `remote_key` makes of the pieces' own. That must not panic.
    ///
    /// After an error, the run is as many pieces as [`in_flight`](Self::in_flight) has grown by. Its result may then
    /// come only when the queue pair is closed.
    #[inline]
    pub(crate) fn post_run(&mut self, run: Run<'_>, remote_key: impl Fn(u32) -> u32) -> Result<()> {
        self.send.inner.post_run(run, remote_key)
    }
}

impl Outbound {
    /// The queue pair is a reliable one.
    #[inline(always)]
    fn post_run(&mut self, run: Run<'_>, remote_key: impl Fn(u32) -> u32) -> Result<()> {
        let (list, domain, first) = (run.list, self.limits.domain, self.ring.next_id());
        let (pieces, count) = (&list.pieces()[run.pieces.clone()], run.pieces.len());
        if count > self.ring.room() {
            return Err(self.no_room(count));
        }
        if count == 0 || !list.suits(domain, self.limits.message) {
            return Err(Error::invalid(Action::Post, "its blocks were not checked for this queue pair"));
        }
        let (operation, opcode) = match list.reads() {
            true => (Operation::Read, sys::IBV_WR_RDMA_READ),
            false => (Operation::Write, sys::IBV_WR_RDMA_WRITE),
        };
        let record =
            WorkRequest { tag: Some(run.tag), ..WorkRequest::new(operation, opcode, RemoteSlice::default()) };
        if !self.ring.fits(&record, &()) {
            return Err(untaken());
        }
        let mut holds = self.ring.holds(count);
        if !holds.same_source(list) {
            holds.new_source(Arc::clone(list));
        }
        let flags = if run.fenced { sys::IBV_SEND_FENCE } else { 0 };
        let signaled = run.signaled || count == self.ring.room();
        // A run seldom changes its memory.
        let mut known = (u32::MAX, 0);
        let mut local_key = move |piece: &Piece| {
            if known.0 != piece.memory() {
                unlikely();
                known = (piece.memory(), list.local_key(piece.memory(), domain));
            }
            known.1
        };
        let needs_sink_keys = list.reads() && self.limits.device.quirks.iwarp;
        // SAFETY: the queue has room. By the list's invariants, and since it suits this queue, each piece is within the
        // limits, has a key in our domain, and is memory that the adapter may use so. The ring holds the list, and a
        // sink's key holds it too.
        let posted = unsafe {
            match self.poster.extended_for(opcode).filter(|_| !needs_sink_keys) {
                Some(extended) => {
                    let last = flags | if signaled { sys::IBV_SEND_SIGNALED } else { 0 };
                    match list.has_one_memory().then(|| list.local_key(0, domain)) {
                        Some(key) => {
                            extended.post_run(first, opcode, [flags, last], pieces, move |_| key, remote_key)
                        }
                        None => {
                            extended.post_run(first, opcode, [flags, last], pieces, local_key, remote_key)
                        }
                    }
                }
                None => {
                    // Any keys with these ids are of a batch that was forgotten.
                    self.ring.end_sink_keys_from(first);
                    let mut chain = self.poster.chain();
                    for (index, piece) in pieces.iter().enumerate() {
                        let mut segment =
                            sys::ibv_sge { addr: piece.local, length: piece.len, lkey: local_key(piece) };
                        let remote = RemoteSlice::local(
                            piece.remote,
                            piece.len as usize,
                            remote_key(piece.remote_key),
                        );
                        if needs_sink_keys && !list.is_open_to_peers(piece.memory()) {
                            let start = NonNull::new_unchecked(ptr::with_exposed_provenance_mut(
                                piece.local as usize,
                            ));
                            let bytes = NonNull::slice_from_raw_parts(start, remote.len());
                            let key =
                                match SinkKey::new(self.core.domain(), bytes, Some(Arc::clone(list) as _)) {
                                    Ok(key) => key,
                                    Err(error) => return Err(self.withdraw(error)),
                                };
                            segment.lkey = key.local_key();
                            self.ring.holds(count).further_sink_key(key);
                        }
                        let (work, data) =
                            (WorkRequest::new(operation, opcode, remote), HeldSegment(segment));
                        chain.push(first + index as u64, flags, &work, &data, remote.len());
                    }
                    if signaled {
                        chain.signal_last();
                    }
                    chain.post(false)
                }
            }
        };
        if let Err(Failure::Refused(accepted, code)) = posted {
            if accepted > 0 {
                // SAFETY: the record fits, and this is the id of the last request that the provider took.
                unsafe { self.ring.push(first + accepted as u64 - 1, &record, (), 0, false) };
            }
            self.ring.withdraw();
            return Err(self.core.refused_post(code));
        }
        // SAFETY: the record fits, and this is the id of the run's last request.
        unsafe { self.ring.push(first + count as u64 - 1, &record, (), 0, signaled) };
        posted.map_err(|(Failure::Refused(_, code) | Failure::Uncertain(code))| self.poison(code))
    }
}
