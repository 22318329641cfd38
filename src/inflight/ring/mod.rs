//! The requests of a queue that completes in order.

mod add;
mod complete;
mod fifo;
mod finished;
mod recycle;
mod retained;
mod sinks;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

pub(crate) use self::add::{Holds, Staging};
pub(crate) use self::complete::Recognized;
use self::fifo::Fifo;
pub use self::finished::Finished;
use self::retained::Retained;
use super::datagram::DatagramHeaders;
use super::record::Record;
use crate::completion::IdRange;
use crate::error::{Outcome, Result};
use crate::memory::{ProtectionDomain, SinkKey};
use crate::request::Operation;

/// The requests of one send or receive queue.
///
/// A request has a record only if it has a tag or a buffer to give back. Any other is just a step
/// of `next`. `add` brings requests in, `complete` ends them, and `finished` and `recycle` give their results out.
///
/// # Invariants
/// - Requests `retired..next` may be with the adapter; those below `retired` are not.
/// - `retired` moves only on a completion whose id is in that range, or in [`end`](Self::end).
/// - Records are in the order of their ids, all below `next`, and one leaves only when its id is
///   below `retired` or it was provably never posted. The same holds for `sources` and `handles`.
/// - A buffer leaves only after its entry in `sink_keys` has ended.
///
/// The owner must not drop a ring until its queue pair has been destroyed.
#[derive(Default)]
#[repr(C)] // What every post and completion touches shares the first two cache lines.
pub(crate) struct Ring {
    /// The id of the next request.
    next: u64,
    /// The last id for which there is room.
    last_with_room: u64,
    /// The id of the last request that was signalled.
    last_signaled: u64,
    /// The id of the oldest request in flight.
    retired: u64,
    /// `depth`, or 0 once the queue takes no more.
    usable_depth: u64,
    /// The lowest id whose completion calls for [`clean_up`](Self::clean_up).
    clean_up_at: u64,
    records: Fifo<Record>,
    /// Frozen and device memory.
    sources: Retained,
    /// Address handles and loans.
    handles: Retained,
    /// On iWARP, the keys of the reads' sinks, in the order of their ids.
    sink_keys: VecDeque<(u64, SinkKey)>,
    depth: u64,
    /// Whether the adapter's queue has a slot beyond the depth, for a no-op.
    has_spare_slot: bool,
    /// The ids of the no-ops in flight, which `flush` posted.
    no_ops: VecDeque<u64>,
    /// The id of the no-op that ended last.
    last_no_op: u64,
    /// Records of requests that never reached the adapter.
    unposted: VecDeque<Record>,
    /// The outcome of a request without a record, which a `wait` has yet to return.
    unrecorded_result: Option<Outcome>,
    /// The outcome of the last request that had an error status.
    failure: Option<Outcome>,
    /// If set, every one of `records` has the outcome `Done`, as a send queue's do until something fails.
    only_successes: bool,
    /// For a datagram queue's receives: a slot for each of `records`.
    datagrams: Option<DatagramHeaders>,
    ids: IdRange,
    /// The ids that were in flight when the last id range was used up, and what was added to renumber them.
    renumbered: (Range<u64>, u64),
}

impl Ring {
    /// A ring for `depth` receives, each with up to `segments` buffers.
    pub(crate) fn for_receives(ids: IdRange, depth: usize, segments: usize) -> Self {
        let (first, mut ring) = (ids.first(), Self::default());
        (ring.next, ring.retired, ring.last_signaled) = (first, first, first - 1);
        (ring.depth, ring.usable_depth, ring.last_with_room) =
            (depth as u64, depth as u64, first - 1 + depth as u64);
        ring.clean_up_at = ids.exhausted_at();
        ring.records = Fifo::new((depth + 1) * segments);
        ring.ids = ids;
        ring
    }

    /// A ring for `depth` sends and one no-op, each with up to `segments` buffers.
    pub(crate) fn for_sends(ids: IdRange, depth: usize, segments: usize) -> Self {
        let mut ring = Self::for_receives(ids, depth, segments);
        (ring.sources, ring.handles) = (Retained::new(depth * segments), Retained::new(depth));
        ring.no_ops.reserve(depth / 2 + 2);
        (ring.has_spare_slot, ring.only_successes) = (true, true);
        ring
    }

    /// Notes that the adapter's queue has no slot beyond the depth, so a full one takes no no-op.
    pub(crate) fn forgo_spare_slot(&mut self) {
        self.has_spare_slot = false;
    }

    /// A ring for receives of datagrams, whose headers land in memory of `domain`.
    pub(crate) fn for_datagrams(
        ids: IdRange,
        depth: usize,
        segments: usize,
        domain: &ProtectionDomain<'_>,
    ) -> Result<Self> {
        let mut ring = Self::for_receives(ids, depth, segments);
        ring.datagrams = Some(DatagramHeaders::new(domain, ring.records.capacity())?);
        Ok(ring)
    }

    /// The number of its present id range.
    pub(crate) fn id_range(&self) -> usize {
        IdRange::number(self.ids.first())
    }

    /// Whether `id` is one of this ring's, and no older than `since`. An id from before the last change
    /// of id range never is, because the order of the ranges means nothing.
    pub(crate) fn has_used_since(&self, id: u64, since: u64) -> bool {
        (since.max(self.ids.first())..self.next).contains(&id)
    }

    /// The id of the next request.
    #[inline(always)]
    pub(crate) fn next_id(&self) -> u64 {
        self.next
    }

    /// The id of the oldest request in flight, or of the next one if there is none.
    pub(crate) fn oldest_id(&self) -> u64 {
        self.retired
    }

    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth as usize
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        (self.last_with_room + 1).saturating_sub(self.next) as usize
    }

    /// Whether it has room for one request at most.
    #[inline(always)]
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.next >= self.last_with_room
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.next > self.last_with_room
    }

    /// How many requests are in flight, no-ops included.
    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        (self.next - self.retired) as usize
    }

    /// How many requests in flight have no signalled one behind them.
    pub(crate) fn unsignaled(&self) -> usize {
        (self.next - (self.last_signaled + 1).clamp(self.retired, self.next)) as usize
    }

    /// Whether the request that fills the queue may go unsignalled: a signalled one will make room, and until
    /// then `flush` has the spare slot.
    #[inline(always)]
    pub(crate) fn may_fill_unsignaled(&self) -> bool {
        self.last_signaled >= self.retired && self.has_spare_slot
    }

    /// The operation and the tag of the oldest request in flight, if it has a record.
    pub(crate) fn oldest(&self) -> Option<(Operation, u64)> {
        let record = self.records.iter().find(|record| record.id == self.retired)?;
        Some((record.operation, record.tag))
    }

    /// How many results wait for the program to take them.
    pub(crate) fn untaken(&self) -> usize {
        self.records.iter().take_while(|record| record.id < self.retired).count() + self.unposted.len()
    }

    /// Refuses all further requests.
    pub(crate) fn poison(&mut self) {
        (self.usable_depth, self.last_with_room) = (0, 0);
    }

    pub(crate) fn is_poisoned(&self) -> bool {
        self.usable_depth != self.depth
    }

    /// Lets go of what only finished requests used, and works out when that is next due.
    fn release_retained(&mut self) {
        // The keys come first: an owner's destructor may panic, and the buffers can be taken after that.
        let keys = self.end_retired_sink_keys();
        let runs = self.sources.release(self.retired).min(self.handles.release(self.retired));
        let no_op = self.no_ops.front().copied().unwrap_or(u64::MAX);
        self.clean_up_at = runs.min(keys).min(no_op).min(self.ids.exhausted_at());
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.end_sink_keys_from(0);
        mem::take(&mut self.ids).release(self.next);
    }
}
