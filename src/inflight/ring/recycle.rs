//! The two quick ways in which buffers go back to the program: one alone, and many that have all succeeded.

use std::ptr;

use super::Ring;
use crate::inflight::record::{Marks, Record};
use crate::memory::Buffer;

impl Ring {
    /// Takes the buffer of the request that ended last, if that has succeeded and no other result waits.
    #[inline(always)]
    pub(super) fn pop_only_buffer(&mut self) -> Option<Buffer> {
        let id = self.last_retired();
        let is_only = |record: &Record| {
            record.id == id
                && !record.marks.contains(Marks::MORE)
                && record.outcome.is_done()
                && record.buffer.is_some()
        };
        self.records.pop_if(is_only)?.buffer
    }

    /// Takes every result, whatever its outcome, and appends the buffers to `free`.
    #[inline]
    pub(super) fn move_buffers(&mut self, free: &mut Vec<Buffer>) {
        // A second round is for the records behind the wrap.
        while self.records.front().is_some_and(|record| record.id < self.retired) {
            let run = self.records.front_run();
            let over = &run[..run.partition_point(|record| record.id < self.retired)];
            free.reserve(over.len());
            let (places, mut len) = (free.as_mut_ptr().cast::<Option<Buffer>>(), free.len());
            // SAFETY: `free` has room for a buffer from each record, and `Some(buffer)` has the form of `buffer`. A
            // `None` is written over or stays beyond the length. Each buffer is read once, since its record is
            // forgotten, and nothing in between can panic. `over` is the first of the ring's records.
            unsafe {
                for record in over {
                    let (count, buffer) = (usize::from(record.buffer.is_some()), ptr::read(&record.buffer));
                    places.add(len).write(buffer);
                    len += count;
                }
                free.set_len(len);
                self.records.forget_front(over.len());
            }
        }
    }
}
