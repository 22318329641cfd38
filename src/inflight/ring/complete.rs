//! Ending the requests of a ring: by a completion, or because the queue pair is gone.

use std::mem;

use super::{Finished, Ring};
use crate::completion::Completion;
use crate::error::{Outcome, Status};
use crate::inflight::datagram::HEADER_LEN;
use crate::inflight::failure::FirstFailure;
use crate::inflight::record::Done;
use crate::request::Operation;
use crate::sys;

/// A completion whose request is in flight, for the ring that recognised it.
pub(crate) struct Recognized {
    id: u64,
    status: u32,
}

impl Ring {
    #[inline]
    fn has(&self, id: u64) -> bool {
        // One branch, so that a completion's other fields are loaded only behind it.
        id.wrapping_sub(self.retired) < self.next - self.retired
    }

    /// The present id of a request that was posted as `id`, if it is in flight here.
    #[inline]
    pub(super) fn find(&self, id: u64) -> Option<u64> {
        if self.has(id) {
            return Some(id);
        }
        let (old_ids, shift) = &self.renumbered;
        old_ids.contains(&id).then(|| id.wrapping_add(*shift)).filter(|&id| self.has(id))
    }

    /// `Some` if the request of `completion` is in flight here.
    #[inline(always)]
    pub(crate) fn recognize(&self, completion: &Completion) -> Option<Recognized> {
        self.find(completion.id()).map(|id| Recognized { id, status: completion.as_raw().status })
    }

    /// As [`recognize`](Self::recognize), but with one branch: it misses the rare request that was renumbered.
    #[inline(always)]
    pub(crate) fn recognize_quickly(&self, completion: &Completion) -> Option<Recognized> {
        let id = completion.id();
        self.has(id).then(|| Recognized { id, status: completion.as_raw().status })
    }

    /// Ends a send-queue request, and those before it.
    #[inline(always)]
    pub(crate) fn complete_send(
        &mut self,
        Recognized { id, status }: Recognized,
        first: &FirstFailure,
    ) -> Finished<'_> {
        if status != sys::IBV_WC_SUCCESS {
            self.fail(id, status, first);
        }
        self.retire(id);
        Finished::new(self, status)
    }

    /// Ends the receive that `completion` is for, if it is in flight here.
    #[inline]
    pub(crate) fn complete_receive(
        &mut self,
        completion: Completion,
        first: &FirstFailure,
        invalidation_flags: u32,
    ) -> Result<(), Completion> {
        let Some(id) = self.find(completion.id()) else { return Err(completion) };
        let status = match completion.status() {
            Status::SUCCESS if !self.deliver(id, &completion, invalidation_flags) => Status::LOCAL_LENGTH,
            status => status,
        };
        if status != Status::SUCCESS {
            self.fail(id, status.code(), first);
        }
        self.retire(id);
        Ok(())
    }

    /// The receives that have ended.
    #[inline(always)]
    pub(crate) fn received(&mut self) -> Finished<'_> {
        Finished::new(self, sys::IBV_WC_SUCCESS)
    }

    /// Gives everything back.
    ///
    /// # Safety
    /// The queue pair has been destroyed.
    pub(crate) unsafe fn end(mut self, first: Option<Status>) -> impl Iterator<Item = Done> {
        let retired = mem::replace(&mut self.retired, self.next);
        self.only_successes = false;
        for (record, _) in self.records.iter_mut().filter(|(record, _)| record.id >= retired) {
            record.end_with(Outcome::Flushed(first));
        }
        self.end_sink_keys_from(0);
        std::iter::from_fn(move || self.take_done())
    }

    /// Sets the lengths of receive `id`, which succeeded; `false` if the adapter's count cannot be right.
    fn deliver(&mut self, id: u64, completion: &Completion, invalidation_flags: u32) -> bool {
        let header_len = if self.datagrams.is_some() { HEADER_LEN } else { 0 };
        let Some(mut left) = (completion.as_raw().byte_len as usize).checked_sub(header_len) else {
            return false;
        };
        let from_id = self.records.iter_mut().skip_while(|(record, _)| record.id < id);
        let mut first_slot = None;
        for (record, slot) in from_id.take_while(|(record, _)| record.id == id) {
            record.receive(completion, &mut left, invalidation_flags);
            if let Some(datagrams) = &mut self.datagrams {
                let header_slot = *first_slot.get_or_insert(slot);
                // SAFETY: `next_header` gave the receive the slot of its first record, and it has completed.
                unsafe { datagrams.note_sender(completion.as_raw(), header_slot, slot) };
            }
        }
        left == 0
    }

    /// Records that request `id` ended with an error status. That proves nothing about those before it.
    #[cold]
    #[inline(never)]
    fn fail(&mut self, id: u64, status: u32, first: &FirstFailure) {
        let status = Status::from_code(status);
        let first = first.note(status);
        let (own, retired) = (Outcome::of(status, first), self.retired);
        for (record, _) in self.records.iter_mut().take_while(|(record, _)| record.id <= id) {
            match record.operation {
                _ if record.id == id => record.end_with(own),
                Operation::Receive => {}
                _ if record.id >= retired => record.end_with(Outcome::Flushed(first)),
                _ => {}
            }
        }
        if self.failure.is_none()
            && first == Some(status)
            && let Some((next, _)) = self.records.iter_mut().find(|(record, _)| record.id >= id)
            && next.operation != Operation::Receive
        {
            next.received = (next.id - id) as u32;
        }
        (self.failure, self.only_successes) = (Some(own), false);
    }

    /// Ends the requests up to `id`, which is in flight, and whose records say how they ended.
    #[inline]
    pub(super) fn retire(&mut self, id: u64) {
        self.retired = id + 1;
        self.last_with_room = id + self.usable_depth;
        if id >= self.clean_up_at {
            self.clean_up(id);
        }
    }

    /// The rare part of [`retire`](Self::retire).
    #[cold]
    #[inline(never)]
    fn clean_up(&mut self, id: u64) {
        while let Some(&no_op) = self.no_ops.front().filter(|&&no_op| no_op <= id) {
            self.last_no_op = no_op;
            self.no_ops.pop_front();
        }
        if id >= self.ids.exhausted_at() {
            // Renumbering gives old records one id, which would no longer tell whose key is whose.
            self.end_retired_sink_keys();
            self.change_id_range();
        }
        self.release_retained();
    }

    /// Moves to a new id range, and renumbers what is in flight to just below its first id.
    #[cold]
    fn change_id_range(&mut self) {
        let Ok(ids) = self.ids.successor() else { return self.poison() };
        let shift = ids.first().wrapping_sub(self.next);
        // A result that was never taken can be older than there are ids below the new range.
        let floor = self.retired - 2;
        let renumber = |id: u64| id.max(floor).wrapping_add(shift);
        self.renumbered = (self.retired..self.next, shift);
        self.records.iter_mut().for_each(|(record, _)| record.id = renumber(record.id));
        self.sources.renumber(renumber);
        self.handles.renumber(renumber);
        self.sink_keys.iter_mut().for_each(|(id, _)| *id = renumber(*id));
        let counters = [&mut self.next, &mut self.retired, &mut self.last_signaled, &mut self.last_no_op];
        self.no_ops.iter_mut().chain(counters).for_each(|id| *id = renumber(*id));
        self.last_with_room = self.retired - 1 + self.usable_depth;
        self.ids = ids;
    }
}
