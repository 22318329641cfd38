//! A transfer of many blocks on one connection, which `net` and `tokio` both drive.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Line;
use super::lane::{Lane, RUN_BYTES};
use super::link::{Link, Place};
use super::progress::{Progress, Transferred};
use crate::error::{Error, Rejected};
use crate::memory::RemoteSlice;
use crate::request::blocks::{Block, BlockList, Direction};

/// The longest request. Longer blocks are cut, so that a run stays near [`RUN_BYTES`].
const PIECE_BYTES: u32 = 1 << 20;
/// How many runs one step ends at most, so that other tasks get their turn where the adapter is never behind.
pub(crate) const RUNS_IN_A_STEP: usize = 16;

/// What a step has achieved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Nothing. The waker is woken for the next.
    Waiting,
    /// Some runs have ended, and then the same.
    Moved,
    /// It can go on at once.
    Unfinished,
    Over,
}

#[cfg(feature = "tokio")]
impl Step {
    /// Whether it is over. If not, `waker` is woken when there is more to do.
    pub(crate) fn is_over_or_wakes(self, waker: &Waker) -> bool {
        if self == Self::Unfinished {
            waker.wake_by_ref();
        }
        self == Self::Over
    }
}

pub(crate) struct Many {
    link: Arc<Link>,
    lane: Lane,
    /// For the notice.
    place: Place<Arc<Link>>,
    pub(crate) progress: Progress,
}

impl Many {
    pub(crate) fn new<D: Direction>(link: &Arc<Link>) -> Self {
        let list = BlockList::new::<D>(vec![Arc::clone(&link.domain.core)], PIECE_BYTES);
        let (lane, place) = (Lane::new(link, &list), Place::new(Arc::clone(link), Line::Message));
        Self { link: Arc::clone(link), lane, place, progress: Progress::new(list) }
    }

    #[inline(always)]
    pub(crate) fn extend<D: Direction, S: Block<D>>(
        &mut self,
        blocks: impl IntoIterator<Item = (S, RemoteSlice)>,
    ) {
        self.progress.extend(|list| list.extend(blocks.into_iter()));
    }

    pub(crate) fn step(&mut self, waker: &Waker) -> Step {
        let Self { link, lane, place, progress } = self;
        progress.start();
        if let Some(Err(error)) =
            progress.notice.as_ref().map(|notice| link.check_message(notice.len(), false))
        {
            progress.fail(error);
        }
        for ended in 0..RUNS_IN_A_STEP {
            while let Some(wanted) = progress.wanted().filter(|_| !lane.is_full()) {
                match lane.poll_post(waker, &progress.list, wanted, RUN_BYTES, |key| key) {
                    Poll::Ready(Ok((count, _))) => _ = progress.posted(count),
                    Poll::Ready(Err(error)) => progress.fail(error),
                    Poll::Pending => break,
                }
            }
            if progress.has_stopped() {
                lane.stand_aside();
                place.leave();
            }
            if let Some(run) = lane.take_ended(waker, &progress.list) {
                run.setback.into_iter().for_each(|setback| progress.give_up(run.pieces.clone(), *setback));
                continue;
            }
            let waiting = if ended == 0 { Step::Waiting } else { Step::Moved };
            if !lane.is_idle() || progress.wanted().is_some() {
                return waiting;
            }
            if let Some(notice) = progress.notice.as_ref().filter(|_| !progress.has_stopped()) {
                let Ok(sent) = place.poll(waker, |engine| engine.send_copy(notice)) else { return waiting };
                progress.notice = None;
                sent.unwrap_or_else(|error| progress.fail(error));
            }
            return Step::Over;
        }
        Step::Unfinished
    }

    /// Ends it with `error`, whatever is in flight.
    pub(crate) fn abandon(mut self, error: Error) -> Result<Transferred, Rejected<Transferred>> {
        self.progress.fail(error);
        self.finish()
    }

    pub(crate) fn finish(self) -> Result<Transferred, Rejected<Transferred>> {
        let in_flight = self.lane.in_flight().collect();
        drop(self.lane);
        self.progress.finish(in_flight)
    }
}
