//! Who owns what is in flight. This is the logic behind the promises, and it makes no C call.

mod fifo;
mod keeper;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use self::fifo::Fifo;
use self::keeper::Keeper;
use super::done::{Operation, Record};
use super::{Done, Sender};
use crate::completion::Lane;
use crate::error::{Outcome, Status};
use crate::memory::Buffer;
use crate::support::unlikely;

/// The requests of one send or receive queue, which complete in order.
///
/// A request has a record only if it has a tag or a buffer to give back. Any other is just a step
/// of `next`.
///
/// # Invariants
/// - Requests `retired..next` may be with the adapter; those below `retired` are not.
/// - `retired` moves only on a completion whose id is in that range, or in [`end`](Self::end).
/// - Records are in the order of their ids, all below `next`, and one leaves only when its id is
///   below `retired` or it was provably never posted. The same holds for what the keepers hold.
/// - A ring that may have requests in flight is not dropped: see `PairCore::park`.
#[derive(Default)]
#[repr(C)] // What every post and completion touches shares the first two cache lines.
pub(super) struct Ring {
    /// The id of the next request.
    pub(super) next: u64,
    /// The first id for which there is no room.
    pub(super) limit: u64,
    /// The id of the last request that was signalled.
    pub(super) last_signaled: u64,
    retired: u64,
    /// `depth`, or 0 once the queue takes no more.
    window: u64,
    /// The lowest id whose completion has work for [`attend`](Self::attend).
    attention: u64,
    pub(super) records: Fifo<Record>,
    /// Frozen and device memory.
    pub(super) sources: Keeper,
    /// Address handles and loans.
    handles: Keeper,
    depth: u64,
    /// The ids of the no-ops that `flush` posted.
    no_ops: VecDeque<u64>,
    /// Records of requests that never reached the adapter.
    unposted: VecDeque<Record>,
    /// The outcome of a request without a record, which a `wait` has yet to return.
    pub(super) owed: Option<Outcome>,
    /// The outcome of the last request that had an error status.
    pub(super) failure: Option<Outcome>,
    /// For datagrams: by record slot, room for who sent each, and the memory that the headers land in.
    pub(super) senders: Box<[Arc<Sender>]>,
    pub(super) headers: Option<Buffer>,
    lane: Lane,
    /// The ids in flight when the last lane wore out, and what turns them into today's.
    moved: (Range<u64>, u64),
}

impl Ring {
    /// A ring for `depth` requests and one no-op, each with up to `segments` buffers.
    pub(super) fn new(lane: Lane, depth: usize, segments: usize, sends: bool) -> Self {
        let (first, runs) = (lane.first(), if sends { depth * segments } else { 0 });
        let mut ring = Self::default();
        (ring.next, ring.retired, ring.attention) = (first, first, lane.worn_at());
        (ring.depth, ring.window) = (depth as u64, depth as u64);
        ring.limit = first + ring.depth;
        ring.signaled(first - 1);
        ring.records = Fifo::new((depth + 1) * segments);
        (ring.sources, ring.handles) = (Keeper::new(runs), Keeper::new(runs.min(depth)));
        ring.no_ops.reserve(runs.min(depth / 2 + 2));
        ring.lane = lane;
        ring
    }

    pub(super) fn lane(&self) -> usize {
        Lane::number(self.lane.first())
    }

    /// The first id that this ring took from its present lane.
    pub(super) fn first(&self) -> u64 {
        self.lane.first()
    }

    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.depth as usize
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.next) as usize
    }

    /// How many requests are in flight, no-ops included.
    #[inline]
    pub(super) fn in_flight(&self) -> usize {
        (self.next - self.retired) as usize
    }

    /// How many requests in flight have no signalled one behind them.
    pub(super) fn unsignaled(&self) -> usize {
        (self.next - (self.last_signaled + 1).clamp(self.retired, self.next)) as usize
    }

    /// The record of the oldest request in flight, if it has one.
    pub(super) fn oldest(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.id == self.retired)
    }

    /// How many results wait for the program to take them.
    pub(super) fn untaken(&self) -> usize {
        self.records.iter().take_while(|record| record.id < self.retired).count() + self.unposted.len()
    }

    /// Notes that request `id` is signalled.
    #[inline]
    pub(super) fn signaled(&mut self, id: u64) {
        self.last_signaled = id;
    }

    /// Whether a completion is on its way, if `last_signaled` is the last signalled request. If none
    /// is, a request that fills the queue must be signalled, or it would stay full for good.
    #[inline]
    pub(super) fn awaits(&self, last_signaled: u64) -> bool {
        last_signaled >= self.retired
    }

    /// Notes that a signalled no-op was posted. It may use the spare slot beyond `limit`.
    pub(super) fn posted_no_op(&mut self) {
        self.no_ops.push_back(self.next);
        self.attention = self.attention.min(self.next);
        self.signaled(self.next);
        self.next += 1;
    }

    /// Refuses all further requests.
    pub(super) fn poison(&mut self) {
        (self.window, self.limit) = (0, 0);
    }

    pub(super) fn is_poisoned(&self) -> bool {
        self.window != self.depth
    }

    /// Starts a run of requests, from `id` on, that use this memory.
    pub(super) fn hold_source<T: Any + Send + Sync>(&mut self, source: Arc<T>, id: u64) {
        self.sources.start(source, id, self.next);
        self.attention = self.attention.min(id);
    }

    /// Keeps `handle` alive until request `id` is over.
    pub(super) fn hold_handle<T: Any + Send + Sync>(&mut self, handle: &Arc<T>, id: u64) {
        if !self.handles.extend(handle, id) {
            self.handles.start(Arc::clone(handle), id, self.next);
            self.attention = self.attention.min(id);
        }
    }

    /// Undoes what was held and recorded for requests from `id` on, which were never posted.
    #[cold]
    pub(super) fn withdraw(&mut self, id: u64) {
        let start = self.unposted.len();
        while let Some(mut record) = self.records.pop_back_if(|record| record.id >= id) {
            record.settle(Outcome::NotPosted);
            self.unposted.push_back(record);
        }
        if self.unposted.len() > start {
            self.unposted.make_contiguous()[start..].reverse();
        }
        self.sources.withdraw(id);
        self.handles.withdraw(id);
        self.release();
    }

    /// Whether request `id` is in flight here.
    #[inline]
    pub(super) fn has(&self, id: u64) -> bool {
        // One branch, so that a completion's other fields are loaded only behind it.
        id.wrapping_sub(self.retired) < self.next - self.retired
    }

    /// Today's number for the id of a completion, if its request is in flight here.
    #[inline]
    pub(super) fn find(&self, id: u64) -> Option<u64> {
        if self.has(id) {
            return Some(id);
        }
        self.moved.0.contains(&id).then(|| id.wrapping_add(self.moved.1)).filter(|&id| self.has(id))
    }

    /// Ends the requests up to `id`, which [`has`](Self::has) accepted and whose records say how
    /// they ended. Returns whether `id` was one of the program's own.
    #[inline]
    pub(super) fn retire(&mut self, id: u64) -> bool {
        self.retired = id + 1;
        self.limit = id + 1 + self.window;
        id < self.attention || self.attend(id)
    }

    /// Records that request `id` ended with an error status. That vouches for none before it.
    #[cold]
    pub(super) fn fail(&mut self, id: u64, status: Status, first: Option<Status>) {
        let (own, retired) = (Outcome::of(status, first), self.retired);
        for (record, _) in self.records.iter_mut().take_while(|(record, _)| record.id <= id) {
            match record.operation {
                _ if record.id == id => record.settle(own),
                Operation::Receive => {}
                _ if record.id >= retired => record.settle(Outcome::Flushed(first)),
                _ => {}
            }
        }
        self.failure = Some(own);
    }

    #[cold]
    #[inline(never)]
    fn attend(&mut self, id: u64) -> bool {
        let mut own = true;
        while let Some(&no_op) = self.no_ops.front().filter(|&&no_op| no_op <= id) {
            own = no_op != id;
            self.no_ops.pop_front();
        }
        if id >= self.lane.worn_at() {
            self.change_lane();
        }
        self.release();
        own
    }

    fn release(&mut self) {
        let runs = self.sources.release(self.retired).min(self.handles.release(self.retired));
        self.attention = self.no_ops.front().map_or(runs, |&no_op| no_op.min(runs)).min(self.lane.worn_at());
    }

    /// Moves to a new lane, and renumbers what is in flight to just below its first id.
    #[cold]
    fn change_lane(&mut self) {
        let Ok(lane) = self.lane.successor() else { return self.poison() };
        let shift = lane.first().wrapping_sub(self.next);
        // A result that was never taken can be older than there are ids below the new lane.
        let floor = self.retired - 2;
        let renumber = |id: u64| id.max(floor).wrapping_add(shift);
        self.moved = (self.retired..self.next, shift);
        self.records.iter_mut().for_each(|(record, _)| record.id = renumber(record.id));
        self.sources.renumber(renumber);
        self.handles.renumber(renumber);
        let counters = [&mut self.next, &mut self.retired, &mut self.last_signaled];
        self.no_ops.iter_mut().chain(counters).for_each(|id| *id = renumber(*id));
        self.limit = self.retired + self.window;
        self.lane = lane;
    }

    /// The id of the request that ended last.
    #[inline]
    pub(super) fn last_retired(&self) -> u64 {
        self.retired - 1
    }

    /// Gives the buffers of the oldest results to `visit`, and notes each id in `seen`. Returns
    /// `false` if it had to stop at one that did not succeed.
    #[inline(always)]
    pub(super) fn pop_succeeded(&mut self, seen: &mut u64, mut visit: impl FnMut(Buffer)) -> bool {
        let (retired, mut all) = (self.retired, true);
        self.records.pop_while(|record| {
            if record.id >= retired {
                return false;
            }
            if !record.outcome.is_done() {
                unlikely();
                all = false;
                return false;
            }
            *seen = record.id;
            if record.sender.is_some() {
                unlikely();
                record.sender = None;
            }
            record.buffer.take().into_iter().for_each(&mut visit);
            true
        });
        all
    }

    /// The oldest result of a request that was posted and is over.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Done> {
        let retired = self.retired;
        self.records.pop_if(|record| record.id < retired).map(|record| Done { record })
    }

    /// Any result that the program has not taken.
    pub(super) fn take_done(&mut self) -> Option<Done> {
        self.pop().or_else(|| {
            let record = self.owed.take().map(Record::bare).or_else(|| self.unposted.pop_front())?;
            Some(Done { record })
        })
    }

    /// Gives everything back. The queue pair must have been destroyed.
    pub(super) fn end(mut self, first: Option<Status>) -> impl Iterator<Item = Done> {
        let retired = mem::replace(&mut self.retired, self.next);
        for (record, _) in self.records.iter_mut().filter(|(record, _)| record.id >= retired) {
            record.settle(Outcome::Flushed(first));
        }
        std::iter::from_fn(move || self.take_done())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        mem::take(&mut self.lane).release(self.next);
    }
}
