//! The steps that handle many requests at once: lists, `check` and `recycle`.

use super::*;

impl World {
    /// Posts a list of `count` writes, and drops it while they are in flight.
    pub(super) fn list(&mut self, end: &mut End, count: usize, staged: &mut Vec<usize>) -> Option<ErrorKind> {
        let (index, fits) = (self.random.usize(..2), count <= end.qp.room());
        let (mut list, mut writes) = (WriteList::new(&self.frozen[index]), Vec::new());
        for position in 0..count {
            let len = self.random.usize(1..=20);
            list.push(..len, remote(256)).unwrap();
            if self.one_in(4) {
                list.signal(position).unwrap();
            }
            let bytes = self.frozen[index][..len].to_vec();
            writes.push(Known { frozen: Some(index), bytes, ..Known::default() });
        }
        let tagged = self.random.bool();
        if tagged {
            list.set_tag((self.known.len() + count - 1) as u64);
        }
        let failure = end.qp.post_list(&mut list).err().map(|error| error.kind());
        assert!(fits || failure.is_some());
        if fits {
            // The tag of a list that was refused, in whole or in part, gives no result.
            writes[count - 1].tagged = tagged && matches!(failure, None | Some(ErrorKind::Broken));
            staged.extend(writes.into_iter().map(|write| self.note(end, write)));
        }
        failure
    }

    /// Checks or recycles: that takes the results of `queue` up to the first without success.
    pub(super) fn drain(&mut self, queue: &Queue, own: Outcome, finished: Finished<'_>) {
        let (mut expected, mut all) = (Vec::new(), own.is_done());
        for &index in &queue.posted[..queue.retired] {
            let request = &mut self.known[index];
            if request.owed > 0 && request.outcome != Some(Outcome::Done) {
                all = false;
                break;
            }
            assert!(mem::take(&mut request.owed) == 0 || request.status == Some(0));
            expected.extend(request.buffers.drain(..));
        }
        self.out -= expected.len();
        if self.random.bool() {
            return assert_eq!(finished.check().is_ok(), all);
        }
        let mut free = Vec::new();
        assert_eq!(finished.recycle(&mut free).is_ok(), all);
        assert_eq!(free.iter().map(|buffer| buffer.as_ptr().addr()).collect::<Vec<_>>(), expected);
        free.into_iter().for_each(|buffer| self.overwrite(buffer));
    }
}
