//! Bringing requests into a ring.
//!
//! A request first [holds](Holds) what it shares. Then it is posted, and pushed if the provider took
//! it or may have. If not, it is withdrawn.

use std::any::Any;
use std::convert::identity;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Ring;
use crate::error::Outcome;
use crate::inflight::record::{Marks, Record};
use crate::memory::Buffer;
use crate::request::{Data, WorkRequest};
use crate::sys;

/// How many records a request needs: one for each buffer, or one for its tag.
#[inline(always)]
fn records_for<D: Data>(work: &WorkRequest<'_>, data: &D) -> usize {
    data.buffers().max(work.tag.is_some().into())
}

impl Ring {
    /// Where the next request puts what it shares. For a list of `count`, that is held until the last is over.
    #[inline(always)]
    pub(crate) fn holds(&mut self, count: usize) -> Holds<'_> {
        Holds { id: self.next + count as u64 - 1, ring: self }
    }

    /// Whether the records of the next request fit. They do unless results are left untaken.
    #[inline(always)]
    pub(crate) fn fits<D: Data>(&self, work: &WorkRequest<'_>, data: &D) -> bool {
        records_for(work, data) <= self.records.room()
    }

    /// For a datagram queue, where the header of the next receive goes.
    #[inline]
    pub(crate) fn next_header(&self) -> Option<sys::ibv_sge> {
        self.datagrams.as_ref().map(|headers| headers.segment(self.records.slot(self.records.tail())))
    }

    /// Notes that request `id`, which has `len` bytes, is with the adapter, and takes its buffers.
    ///
    /// # Safety
    /// It [`fits`](Self::fits). `id` is the [next one](Self::next_id), or the last of a list that starts there.
    #[inline(always)]
    pub(crate) unsafe fn push<D: Data>(
        &mut self,
        id: u64,
        work: &WorkRequest<'_>,
        data: D,
        len: usize,
        signaled: bool,
    ) {
        if records_for(work, &data) != 0 {
            // SAFETY: the records fit, and follow the tail without a gap.
            unsafe {
                let tail = self.stage_records(self.records.tail(), id, work, data, len);
                self.records.commit(tail);
            }
        }
        self.next = id + 1;
        if signaled {
            self.last_signaled = id;
        }
    }

    /// Notes that a signalled no-op was posted. It may use the spare slot beyond the depth.
    pub(crate) fn push_no_op(&mut self) {
        self.no_ops.push_back(self.next);
        self.clean_up_at = self.clean_up_at.min(self.next);
        self.last_signaled = self.next;
        self.next += 1;
    }

    /// Ends a post that the provider refused part of. `accepted` says of each request that it took
    /// whether that is signalled; the rest are withdrawn.
    #[cold]
    pub(crate) fn push_accepted(&mut self, accepted: impl Iterator<Item = bool>) {
        for signaled in accepted {
            if signaled {
                self.last_signaled = self.next;
            }
            self.next += 1;
        }
        self.withdraw();
    }

    /// Undoes what was held and recorded for requests that were not pushed.
    #[cold]
    pub(crate) fn withdraw(&mut self) {
        self.withdraw_from(self.next);
    }

    #[cold]
    fn withdraw_from(&mut self, id: u64) {
        self.end_sink_keys_from(id);
        let start = self.unposted.len();
        while let Some(mut record) = self.records.pop_back_if(|record| record.id >= id) {
            record.end_with(Outcome::NotPosted);
            self.unposted.push_back(record);
        }
        if self.unposted.len() > start {
            self.unposted.make_contiguous()[start..].reverse();
        }
        self.sources.withdraw(id);
        self.handles.withdraw(id);
        self.release_retained();
    }

    /// Starts a batch of up to `count` requests, for which there must be [`room`](Self::room).
    #[inline(always)]
    pub(crate) fn stage(&mut self, count: usize) -> Staging<'_> {
        let (next, tail, last_signaled) = (self.next, self.records.tail(), self.last_signaled);
        let records_end = tail.wrapping_add(self.records.room());
        Staging { ring: self, records_end, next, end: next + count as u64, tail, last_signaled }
    }

    /// Writes the records of request `id`, which has `len` bytes, and returns the position behind them.
    ///
    /// # Safety
    /// The request has records, and they fit from `position` on.
    #[inline(always)]
    unsafe fn stage_records<D: Data>(
        &mut self,
        mut position: usize,
        id: u64,
        work: &WorkRequest<'_>,
        data: D,
        len: usize,
    ) -> usize {
        let (operation, tag) = (work.operation, work.tag.unwrap_or(0));
        let (mut buffers, mut left) = (data.buffers(), len);
        let mut stage = |record| {
            // SAFETY: `Data` yields as many buffers as it counts, and the caller promises them room.
            unsafe { self.records.stage(position, record) };
            position = position.wrapping_add(1);
        };
        if buffers == 0 {
            stage(Record { word: work.word, ..Record::new(id, tag, operation, None) });
            return position;
        }
        // A closure can have an attribute only as an argument. As a call, this one takes 40 instructions more.
        let mut visit = identity(
            #[inline(always)]
            |segment: Result<Buffer, usize>| match segment {
                Ok(mut buffer) => {
                    if operation.fills() {
                        left -= buffer.fill_to(left);
                    }
                    buffers -= 1;
                    let marks = if buffers > 0 { Marks::MORE } else { Marks::empty() };
                    stage(Record { marks, ..Record::new(id, tag, operation, Some(buffer)) });
                }
                Err(capacity) => left = left.saturating_sub(capacity),
            },
        );
        data.each_buffer(&mut visit);
        position
    }

    fn start_source_run<T: Any + Send + Sync>(&mut self, source: Arc<T>, id: u64) {
        self.sources.start(source, id, self.next);
        self.clean_up_at = self.clean_up_at.min(id);
    }

    fn start_handle_run(&mut self, handle: Arc<dyn Any + Send + Sync>, id: u64) {
        self.handles.start(handle, id, self.next);
        self.clean_up_at = self.clean_up_at.min(id);
    }
}

/// Keeps things alive until one request, which is about to be posted, is over.
pub(crate) struct Holds<'r> {
    pub(super) ring: &'r mut Ring,
    pub(super) id: u64,
}

impl Holds<'_> {
    /// The request's id.
    #[inline(always)]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Holds `source` if the request before used it too, which costs no reference count.
    #[inline(always)]
    pub(crate) fn same_source<T>(&mut self, source: &Arc<T>) -> bool {
        self.ring.sources.extend(source, self.id)
    }

    /// The key that the source which is held was [given](Self::new_keyed_source).
    #[inline(always)]
    pub(crate) fn source_key(&self) -> u32 {
        self.ring.sources.local_key
    }

    /// As [`new_source`](Self::new_source), and keeps its key in the queue's domain for the rest of its run.
    #[inline(always)]
    pub(crate) fn new_keyed_source<T: Any + Send + Sync>(&mut self, source: Arc<T>, local_key: u32) {
        self.ring.sources.local_key = local_key;
        self.new_source(source);
    }

    /// Holds frozen or device memory.
    #[inline(always)]
    pub(crate) fn new_source<T: Any + Send + Sync>(&mut self, source: Arc<T>) {
        self.ring.start_source_run(source, self.id);
    }

    /// Holds an address handle.
    #[inline(always)]
    pub(crate) fn address<T: Any + Send + Sync>(&mut self, handle: &Arc<T>) {
        if !self.ring.handles.extend(handle, self.id) {
            self.ring.start_handle_run(Arc::<T>::clone(handle), self.id);
        }
    }

    /// Holds a loan.
    #[inline(always)]
    pub(crate) fn loan(&mut self, loan: Arc<dyn Any + Send + Sync>) {
        self.ring.start_handle_run(loan, self.id);
    }
}

/// The requests of a batch, until they are posted. Dropping it withdraws them.
///
/// # Invariants
/// Requests `ring.next..next` are staged, and so are their records, from the ring's tail up to `tail`.
/// The ring learns of both only at the end, so forgetting this leaks the buffers and disturbs nothing.
pub(crate) struct Staging<'r> {
    ring: &'r mut Ring,
    next: u64,
    /// The first id that has no room.
    end: u64,
    tail: usize,
    /// The first position that has no room for a record.
    records_end: usize,
    /// The id of the last signalled request, here or before.
    last_signaled: u64,
}

impl<'r> Staging<'r> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        (self.next - self.ring.next) as usize
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.next == self.end
    }

    /// Where the next request puts what it shares.
    #[inline(always)]
    pub(crate) fn holds(&mut self) -> Holds<'_> {
        Holds { ring: self.ring, id: self.next }
    }

    #[inline(always)]
    pub(crate) fn next_id(&self) -> u64 {
        self.next
    }

    /// Whether the records of the next request fit.
    #[inline(always)]
    pub(crate) fn fits<D: Data>(&self, work: &WorkRequest<'_>, data: &D) -> bool {
        records_for(work, data) <= self.records_end.wrapping_sub(self.tail)
    }

    /// Undoes what was held for the next request.
    #[inline(always)]
    pub(crate) fn withdraw_next(&mut self) {
        self.ring.withdraw_from(self.next);
    }

    /// Adds the next request, which has `len` bytes, and takes its buffers.
    ///
    /// # Safety
    /// It [`fits`](Self::fits).
    #[inline(always)]
    pub(crate) unsafe fn push<D: Data>(
        &mut self,
        work: &WorkRequest<'_>,
        data: D,
        len: usize,
        signaled: bool,
    ) {
        let id = self.next;
        if records_for(work, &data) != 0 {
            // SAFETY: the caller's promise.
            self.tail = unsafe { self.ring.stage_records(self.tail, id, work, data, len) };
        }
        if signaled {
            self.last_signaled = id;
        }
        self.next = id + 1;
    }

    /// Whether the batch fills a queue that [may not fill unsignalled](Ring::may_fill_unsignaled).
    #[inline(always)]
    pub(crate) fn would_stay_full(&self) -> bool {
        self.next > self.ring.last_with_room
            && (self.last_signaled < self.ring.retired || !self.ring.has_spare_slot)
    }

    /// Notes that the last request is signalled.
    #[inline(always)]
    pub(crate) fn signal_last(&mut self) {
        self.last_signaled = self.next - 1;
    }

    /// Notes that every request is with the adapter, or may be.
    #[inline(always)]
    pub(crate) fn commit(self) -> &'r mut Ring {
        let (next, last_signaled) = (self.next, self.last_signaled);
        let ring = self.into_ring();
        (ring.next, ring.last_signaled) = (next, last_signaled);
        ring
    }

    /// As [`Ring::push_accepted`].
    #[inline(always)]
    pub(crate) fn commit_accepted(self, accepted: impl Iterator<Item = bool>) {
        self.into_ring().push_accepted(accepted);
    }

    /// Gives the staged records to the ring. The caller then moves `next` past them, or withdraws them.
    #[inline(always)]
    fn into_ring(self) -> &'r mut Ring {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not used again, so the reference is moved out once. The records are
        // staged by the invariant.
        unsafe {
            let ring = std::ptr::read(&this.ring);
            ring.records.commit(this.tail);
            ring
        }
    }
}

impl Drop for Staging<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the records are staged by the invariant.
        unsafe { self.ring.records.commit(self.tail) };
        self.ring.withdraw();
    }
}
