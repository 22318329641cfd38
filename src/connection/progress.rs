//! How far a transfer of many blocks has got, and what it gives back.

use std::ops::Range;
use std::sync::Arc;

use super::runs::Setback;
use crate::error::{Error, Outcome, Rejected};
use crate::memory::Buffer;
use crate::request::blocks::BlockList;

/// The outcome of a block of which only a part is known to have moved, or that is still on its way.
const UNKNOWN: Outcome = Outcome::Flushed(None);

/// What became of each block of a transfer, with the buffers that it owned.
#[derive(Debug, Default)]
pub struct Transferred {
    blocks: usize,
    /// The blocks that are not known to be done. Of several entries for one, the first counts.
    undone: Vec<(Range<usize>, Outcome)>,
    buffers: Vec<Buffer>,
}

impl Transferred {
    /// That of a transfer, whatever its `result`.
    pub(crate) fn of(result: Result<Self, Rejected<Self>>) -> Self {
        result.unwrap_or_else(|rejected| rejected.into_inner().unwrap_or_default())
    }

    /// How many blocks the transfer had.
    pub fn len(&self) -> usize {
        self.blocks
    }

    /// Whether it had none.
    pub fn is_empty(&self) -> bool {
        self.blocks == 0
    }

    /// What is known about each block, in order. Few requests are signalled, so after a failure some that did arrive
    /// are [unknown](Outcome::is_unknown). Neighbours that were joined share their outcome.
    pub fn outcomes(&self) -> impl ExactSizeIterator<Item = Outcome> {
        (0..self.blocks).map(|block| outcome_of(&self.undone, block))
    }

    /// The blocks that were a [`Buffer`], in order. After a read each holds what arrived: nothing, unless its block is done.
    ///
    /// There are none if an adapter may still use any, as when a blocking wait has timed out. They are then dropped, and so
    /// return to their pools, once it is done.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Takes the [`buffers`](Self::buffers).
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffers
    }
}

fn outcome_of(undone: &[(Range<usize>, Outcome)], block: usize) -> Outcome {
    undone.iter().find(|(blocks, _)| blocks.contains(&block)).map_or(Outcome::Done, |(_, outcome)| *outcome)
}

/// The state of each piece that is not in a lane.
pub(crate) struct Progress {
    pub(crate) list: Arc<BlockList>,
    pub(crate) notice: Option<Vec<u8>>,
    /// The first piece that was never posted.
    next: usize,
    /// Pieces that were posted, and did not succeed.
    undone: Vec<(Range<usize>, Outcome)>,
    /// The first reason to post no more.
    error: Option<Error>,
    is_cancelled: bool,
    has_started: bool,
}

impl Progress {
    pub(crate) fn new(list: BlockList) -> Self {
        let (notice, undone, error) = Default::default();
        Self { list: Arc::new(list), notice, next: 0, undone, error, is_cancelled: false, has_started: false }
    }

    /// Adds blocks to the list. If it is too late for that, the transfer fails.
    #[inline(always)]
    pub(crate) fn extend(&mut self, add: impl FnOnce(&mut BlockList)) {
        match Arc::get_mut(&mut self.list).filter(|_| !self.has_started) {
            Some(list) => add(list),
            None => self.fail(Error::invalid("add blocks to a transfer", "it has started")),
        }
    }

    /// Whether this is its first step, ahead of which the blocks are checked.
    pub(crate) fn start(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        if is_first && let Err(error) = self.list.check() {
            self.error = Some(error);
        }
        is_first
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    pub(crate) fn cancel(&mut self) {
        self.is_cancelled = true;
    }

    /// Whether nothing more is to be posted, the notice included.
    pub(crate) fn has_stopped(&self) -> bool {
        self.is_cancelled || self.error.is_some()
    }

    /// The pieces to post next. A transfer that goes on after a setback posts those again first.
    #[inline]
    pub(crate) fn wanted(&self) -> Option<Range<usize>> {
        let pieces =
            self.undone.last().map_or(self.next..self.list.pieces().len(), |(pieces, _)| pieces.clone());
        (!self.has_stopped() && !pieces.is_empty()).then_some(pieces)
    }

    /// The first `count` that were wanted are in a lane. Tells whether they have been posted before.
    #[inline]
    pub(crate) fn posted(&mut self, count: usize) -> bool {
        let Some((pieces, _)) = self.undone.last_mut() else {
            self.next += count;
            return false;
        };
        pieces.start += count;
        self.undone.pop_if(|(pieces, _)| pieces.start == pieces.end);
        true
    }

    /// `pieces` have left their lane without success, and are wanted again.
    pub(crate) fn put_back(&mut self, pieces: Range<usize>, outcome: Outcome) {
        self.undone.push((pieces, outcome));
    }

    /// The same, and the transfer fails.
    pub(crate) fn give_up(&mut self, pieces: Range<usize>, Setback { outcome, culprit, error }: Setback) {
        self.put_back(pieces, outcome);
        match culprit {
            Some((piece, outcome)) => {
                self.put_back(piece..piece + 1, outcome);
                // That is the better reason than what it did to the connection.
                self.error = Some(error);
            }
            None => self.fail(error),
        }
    }

    /// The result. `in_flight` are the pieces of lanes that were dropped before they were idle.
    pub(crate) fn finish(
        mut self,
        in_flight: Vec<Range<usize>>,
    ) -> Result<Transferred, Rejected<Transferred>> {
        let (list, pieces) = (&self.list, self.list.pieces().len());
        self.undone.extend(in_flight.into_iter().map(|pieces| (pieces, UNKNOWN)));
        self.undone.sort_by_key(|(_, outcome)| outcome.is_unknown());
        let mut undone = self.undone;
        undone.iter_mut().for_each(|(range, _)| *range = list.blocks_of(range.clone()));
        if self.next == 0 && (pieces > 0 || self.error.is_some()) {
            undone.push((0..list.blocks(), Outcome::NotPosted));
        } else if self.next < pieces {
            let rest = list.blocks_of(self.next..pieces);
            undone.push((rest.start..list.blocks_of(0..self.next).end, UNKNOWN));
            undone.push((rest, Outcome::NotPosted));
        }
        let blocks = list.blocks();
        let buffers = Arc::into_inner(self.list)
            .map(|list| list.into_buffers(|block| outcome_of(&undone, block).is_done()));
        let transferred = Transferred { blocks, undone, buffers: buffers.unwrap_or_default() };
        match self.error {
            None => Ok(transferred),
            Some(error) => Err(Rejected::new(error, transferred)),
        }
    }
}
