//! Striping blocks over the rails, and sending again what a dead one had.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Sleep, sleep};

use super::handle::queue;
use super::remote::Keys;
use super::{Rails, Remote};
use crate::connection::{Ended, Lane, Progress, RUN_BYTES, RUNS_IN_A_STEP, Step};
use crate::error::{Error, ErrorKind, Outcome, Rejected};
use crate::memory::RemoteSlice;
use crate::net::{Block, Direction, Transferred};
use crate::request::blocks::BlockList;

/// The longest request, and so the unit in which a long block is striped.
const STRIPE: u32 = 128 << 10;
/// A run takes this part of a rail's share of what is left. So runs shrink towards the end, and the rails finish together.
const RUNS_IN_A_SHARE: usize = 8;
/// How many runs in a row may be lost, for each rail. Beyond that, the blocks are taken to be what kills the rails.
const MOST_LOSSES: usize = 8;

/// Any number of blocks to read or to write over [`Rails`]. Await it.
///
/// It is used as a [`tokio::Transfer`](crate::tokio::Transfer) is. Its blocks land in any order, so no two should have the same
/// target. It goes on when a rail dies, and fails only
///
/// - if a block is bad, or the peer refuses its key, which also costs that rail until it is reconnected;
/// - if a working adapter refuses its requests, as when a read on iWARP cannot pin its sink;
/// - if every rail has died;
/// - with [`TimedOut`](ErrorKind::TimedOut) if the peer's runtime does not confirm a death.
///
/// After a failure or a cancellation, a write whose outcome is unknown may still land.
#[must_use = "nothing moves until it is awaited"]
pub struct Transfer<D: Direction> {
    /// `None` once it has given its result.
    striping: Option<Striping>,
    _direction: PhantomData<fn() -> D>,
}

struct Striping {
    rails: Rails,
    progress: Progress,
    /// In the list, a remote key is an index of these.
    keys: Vec<Keys>,
    uses: Vec<Use>,
    /// The rail that posts first.
    first: usize,
    /// Of the pieces that have never been posted.
    bytes_left: usize,
    /// Runs of dead rails, which must not be sent again yet.
    lost: Vec<Lost>,
    losses_in_a_row: usize,
    /// Ends the wait for the oldest of `lost`.
    timer: Option<Pin<Box<Sleep>>>,
    change: Pin<Box<OwnedNotified>>,
}

/// The transfer's use of one rail.
#[derive(Default)]
struct Use {
    lane: Option<Lane>,
    /// That of the rail's connection, when `lane` was made.
    epoch: u32,
    has_died: bool,
}

struct Lost {
    rail: usize,
    epoch: u32,
    pieces: Range<usize>,
    outcome: Outcome,
}

impl<D: Direction> Transfer<D> {
    pub(super) fn new(rails: &Rails) -> Self {
        let domains = rails.domains().iter().map(|domain| Arc::clone(&domain.core)).collect();
        let striping = Striping {
            rails: rails.clone(),
            progress: Progress::new(BlockList::new::<D>(domains, STRIPE)),
            keys: Vec::new(),
            uses: rails.domains().iter().map(|_| Use::default()).collect(),
            first: rails.take_turn(),
            bytes_left: 0,
            lost: Vec::new(),
            losses_in_a_row: 0,
            timer: None,
            change: Box::pin(Arc::clone(&rails.shared().rail_change).notified_owned()),
        };
        Self { striping: Some(striping), _direction: PhantomData }
    }

    /// Adds more blocks, which may be of another type, before it is first polled.
    #[inline]
    pub fn and<S: Block<D>>(mut self, blocks: impl IntoIterator<Item = (S, Remote)>) -> Self {
        let Some(Striping { progress, keys, uses, .. }) = &mut self.striping else { return self };
        progress.extend(|list| {
            let (start, mut misfit) = (list.blocks(), None);
            list.extend(blocks.into_iter().enumerate().map(|(index, (block, remote))| {
                if keys.last() != Some(&remote.keys) {
                    keys.push(remote.keys);
                    misfit = misfit
                        .or((usize::from(remote.keys.rails) != uses.len())
                            .then_some((index, remote.keys.rails)));
                }
                (block, RemoteSlice::local(remote.place.address(), remote.len(), keys.len() as u32 - 1))
            }));
            if let Some((index, rails)) = misfit {
                let cause =
                    format!("its remote memory has keys for {rails} rails, and there are {}", uses.len());
                list.refuse(start + index, |operation| Error::invalid(operation, cause));
            }
        });
        self
    }

    /// Sends a copy of `message` once every block has moved, and not at all otherwise.
    pub fn notify(mut self, message: &[u8]) -> Self {
        self.striping.iter_mut().for_each(|striping| striping.progress.notice = Some(message.to_vec()));
        self
    }

    /// Posts no more, waits for what is in flight, and gives the buffers back.
    pub async fn cancel(mut self) -> Transferred {
        let Some(striping) = &mut self.striping else { return Transferred::default() };
        striping.progress.cancel();
        Transferred::of(self.await)
    }
}

impl Striping {
    fn step(&mut self, waker: &Waker) -> Step {
        if self.progress.start() {
            self.bytes_left = self.progress.list.pieces().iter().map(|piece| piece.len as usize).sum();
        }
        if let Some(Err(error)) =
            self.progress.notice.as_ref().map(|notice| self.rails.check_message(notice.len()))
        {
            self.progress.fail(error);
        }
        for _ in 0..RUNS_IN_A_STEP {
            self.listen(Arc::clone(&self.rails.shared().rail_change), waker);
            self.follow_rails(waker);
            let (mut has_moved, count) = (false, self.uses.len());
            // One run for each rail in turn, so that equal ones get equal shares.
            for rail in (self.first..self.first + count).map(|rail| rail % count) {
                has_moved |= self.post(rail, waker) | self.take_ended(rail, waker);
            }
            if has_moved {
                continue;
            }
            let is_idle = self.uses.iter().flat_map(|it| &it.lane).all(Lane::is_idle);
            let has_all = is_idle && self.lost.is_empty() && self.progress.wanted().is_none();
            return if has_all && self.send_notice(waker) { Step::Over } else { Step::Waiting };
        }
        Step::Unfinished
    }

    /// Has `waker` woken by the next notification of `change`.
    fn listen(&mut self, change: Arc<Notify>, waker: &Waker) {
        self.change.set(change.notified_owned());
        if self.change.as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
            waker.wake_by_ref();
        }
    }

    /// Takes up rails that have come, and frees the runs of those that are gone for certain.
    fn follow_rails(&mut self, waker: &Waker) {
        let Self { rails, progress, uses, lost, timer, .. } = self;
        let (shared, mut replaced) = (rails.shared(), Vec::new());
        let state = shared.state();
        for (rail, used) in
            uses.iter_mut().enumerate().filter(|(_, used)| used.lane.as_ref().is_none_or(Lane::is_idle))
        {
            if let Some((connection, epoch)) =
                state.connection(rail).filter(|&(_, epoch)| epoch != used.epoch)
            {
                replaced.extend(used.lane.replace(Lane::new(connection.link(), &progress.list)));
                (used.epoch, used.has_died) = (epoch, false);
            }
        }
        if let Some(error) = state.end.as_ref().filter(|_| progress.wanted().is_some() || !lost.is_empty()) {
            progress.fail(error.clone().with_operation(progress.list.operation()));
        }
        if let Some(Lost { rail, .. }) = lost.iter().find(|run| !state.is_buried(run.rail, run.epoch))
            && timer
                .get_or_insert_with(|| Box::pin(sleep(shared.patience)))
                .as_mut()
                .poll(&mut Context::from_waker(waker))
                .is_ready()
        {
            let cause = format!(
                "rail {rail} has died, and the peer has not confirmed that within {:?}",
                shared.patience
            );
            let error = Error::new(ErrorKind::TimedOut, progress.list.operation(), cause);
            progress
                .fail(error.with_help("its runtime is stalled; bytes from that rail may still land there"));
        }
        let has_stopped = progress.has_stopped();
        for run in lost.extract_if(.., |run| has_stopped || state.is_buried(run.rail, run.epoch)) {
            progress.put_back(run.pieces, run.outcome);
            *timer = None;
        }
        drop(state);
        if timer.is_none() && !lost.is_empty() {
            waker.wake_by_ref();
        }
    }

    /// Gives `rail` one more run if it has room, and tells whether anything has changed.
    fn post(&mut self, rail: usize, waker: &Waker) -> bool {
        let most_bytes =
            (self.bytes_left / (self.uses.len() * RUNS_IN_A_SHARE)).clamp(STRIPE as usize, RUN_BYTES);
        let (Use { lane: Some(lane), has_died, .. }, keys) = (&mut self.uses[rail], &self.keys) else {
            return false;
        };
        let Some(wanted) = self.progress.wanted().filter(|_| !*has_died && !lane.is_full()) else {
            lane.stand_aside();
            return false;
        };
        let key =
            |index: u32| keys.get(index as usize).and_then(|keys| keys.each.get(rail)).map_or(0, |key| *key);
        match lane.poll_post(waker, &self.progress.list, wanted, most_bytes, key) {
            Poll::Pending => return false,
            Poll::Ready(Ok((count, bytes))) => {
                self.bytes_left -= if self.progress.posted(count) { 0 } else { bytes }
            }
            Poll::Ready(Err(_)) if lane.is_over() => *has_died = true,
            // The adapter's fault, and not that of the blocks.
            Poll::Ready(Err(error)) if error.errno() == Some(libc::EIO) => {
                lane.end(error);
                *has_died = true;
            }
            Poll::Ready(Err(error)) => self.progress.fail(error),
        }
        true
    }

    /// Takes the oldest run of `rail` if it is over, and tells whether it was.
    fn take_ended(&mut self, rail: usize, waker: &Waker) -> bool {
        let (most_losses, used, list) =
            (MOST_LOSSES * self.uses.len(), &mut self.uses[rail], &self.progress.list);
        let Some(Ended { pieces, bytes, setback }) =
            used.lane.as_mut().and_then(|lane| lane.take_ended(waker, list))
        else {
            return false;
        };
        if let Some(stats) = self.rails.shared().state().rails[rail].as_mut().map(|rail| &mut rail.stats) {
            *match setback {
                Some(_) => &mut stats.bytes_interrupted,
                None if list.reads() => &mut stats.bytes_read,
                None => &mut stats.bytes_written,
            } += bytes as u64;
        }
        let Some(setback) = setback else {
            self.losses_in_a_row = 0;
            return true;
        };
        (used.has_died, self.losses_in_a_row) = (true, self.losses_in_a_row + 1);
        if setback.culprit.is_some() || self.losses_in_a_row > most_losses {
            self.progress.give_up(pieces, *setback);
        } else {
            self.lost.push(Lost { rail, epoch: used.epoch, pieces, outcome: setback.outcome });
        }
        true
    }

    /// Tells whether the notice, if one is due, has been dealt with.
    fn send_notice(&mut self, waker: &Waker) -> bool {
        let Some(notice) = self.progress.notice.take().filter(|_| !self.progress.has_stopped()) else {
            return true;
        };
        self.listen(Arc::clone(&self.rails.shared().any_change), waker);
        let queued = queue(&mut self.rails.shared().state(), &notice);
        match queued {
            None => self.progress.notice = Some(notice),
            Some(Ok(())) => self.rails.shared().flush(),
            Some(Err(error)) => self.progress.fail(error),
        }
        self.progress.notice.is_none()
    }
}

impl<D: Direction> Future for Transfer<D> {
    /// An error has the buffers, and the outcome of each block.
    type Output = Result<Transferred, Rejected<Transferred>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let striping = self
            .striping
            .take_if(|striping| striping.step(context.waker()).is_over_or_wakes(context.waker()));
        let Some(Striping { uses, progress, .. }) = striping else { return Poll::Pending };
        // Each lane has a count of the blocks.
        drop(uses);
        Poll::Ready(progress.finish(Vec::new()))
    }
}

impl<D: Direction> fmt::Debug for Transfer<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks = self.striping.as_ref().map(|striping| striping.progress.list.blocks());
        f.debug_struct("Transfer").field("blocks", &blocks).finish_non_exhaustive()
    }
}
