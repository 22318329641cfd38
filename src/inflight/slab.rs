//! The receives of a queue that completes in any order.
#![forbid(unsafe_code)]

use std::mem;

use super::record::{Done, Record};
use crate::completion::{Completion, IdRange};
use crate::error::{Outcome, Result, Status};
use crate::memory::Buffer;
use crate::request::Operation;

/// The posted receives of a shared receive queue.
///
/// # Invariants
/// A posted receive's record is in slot `id % slots.len()` until a completion with that whole id
/// arrives. Fewer than half of the slots are taken.
///
/// The owner must not drop a slab, or call [`end`](Self::end), until its queue has been destroyed.
pub(crate) struct Slab {
    slots: Box<[Option<Record>]>,
    depth: usize,
    posted: usize,
    next: u64,
    ids: IdRange,
    poisoned: bool,
}

/// The free slot for one receive.
pub(crate) struct Vacancy<'s> {
    slab: &'s mut Slab,
    id: u64,
}

impl Slab {
    pub(crate) fn new(ids: IdRange, depth: usize) -> Self {
        let slots = (0..(2 * depth + 1).next_power_of_two()).map(|_| None).collect();
        Self { slots, depth, posted: 0, next: ids.first(), ids, poisoned: false }
    }

    /// The number of its present id range.
    pub(crate) fn id_range(&self) -> usize {
        IdRange::number(self.next)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.posted
    }

    /// Refuses all further receives.
    pub(crate) fn poison(&mut self) {
        self.poisoned = true;
    }

    pub(crate) fn is_poisoned(&self) -> bool {
        self.poisoned
    }

    /// A slot with an unused id; `None` if the queue is full.
    pub(crate) fn vacancy(&mut self) -> Result<Option<Vacancy<'_>>> {
        if self.posted == self.depth {
            return Ok(None);
        }
        if self.next >= self.ids.exhausted_at() {
            self.ids = self.ids.successor()?;
            self.next = self.ids.first();
        }
        while self.slot(self.next).is_some() {
            self.next += 1;
        }
        self.next += 1;
        Ok(Some(Vacancy { id: self.next - 1, slab: self }))
    }

    /// Ends the receive that `completion` is for, if it is posted here.
    pub(crate) fn complete(
        &mut self,
        completion: Completion,
        invalidation_flags: u32,
    ) -> Result<Done, Completion> {
        let Some(mut record) = self.slot(completion.id()).take_if(|record| record.id == completion.id())
        else {
            return Err(completion);
        };
        self.posted -= 1;
        let (mut status, mut left) = (completion.status(), completion.as_raw().byte_len as usize);
        if status == Status::SUCCESS {
            record.receive(&completion, &mut left, invalidation_flags);
            status = if left == 0 { status } else { Status::LOCAL_LENGTH };
        }
        if status != Status::SUCCESS {
            record.end_with(Outcome::of(status, None));
        }
        Ok(Done::new(record))
    }

    /// Gives every receive back, in the order of posting. The queue must have been destroyed.
    pub(crate) fn end(mut self) -> Vec<Done> {
        let mut records: Vec<_> = self.slots.iter_mut().filter_map(Option::take).collect();
        records.sort_by_key(|record| record.id);
        records.iter_mut().for_each(|record| record.end_with(Outcome::Flushed(None)));
        records.into_iter().map(Done::new).collect()
    }

    fn slot(&mut self, id: u64) -> &mut Option<Record> {
        let mask = self.slots.len() - 1;
        &mut self.slots[id as usize & mask]
    }
}

impl Vacancy<'_> {
    /// The id to post the receive with.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Notes that the receive is with the adapter, and takes its buffer.
    pub(crate) fn fill(self, tag: u64, buffer: Buffer) {
        *self.slab.slot(self.id) = Some(Record::new(self.id, tag, Operation::Receive, Some(buffer)));
        self.slab.posted += 1;
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        mem::take(&mut self.ids).release(self.next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::completion::QueueKind;

    #[test]
    fn a_slab_leaves_an_id_range_that_is_used_up() {
        let mut slab = Slab::new(IdRange::new(QueueKind::SharedReceive, 0).unwrap().nearly_exhausted(1), 1);
        let [last, next] = [(); 2].map(|()| IdRange::number(slab.vacancy().unwrap().unwrap().id()));
        assert_ne!(last, next);
    }
}
