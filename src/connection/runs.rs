//! The runs that a transfer of many blocks is posted in. Each has one completion, and they end in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use super::engine::{Attempt, Blocked, Engine, RUN};
use super::lock::Later;
use super::posting::lost_if_stopped;
use super::transfers::UNANSWERED;
use crate::error::{Error, ErrorKind, Outcome, Result};
use crate::protocol::{Request, Work, closed};
use crate::queue::{Done, Run};
use crate::request::blocks::{BlockList, Piece};

/// A run that was posted.
pub(super) struct Started {
    /// Counts the runs of its connection.
    number: u64,
    pub(super) pieces: Range<usize>,
    pub(super) bytes: usize,
}

/// How a run has ended, unless it succeeded.
pub(crate) struct Setback {
    /// That of its pieces, but for the `culprit`.
    pub(crate) outcome: Outcome,
    /// The piece that is known to have failed, and how.
    pub(crate) culprit: Option<(usize, Outcome)>,
    pub(crate) error: Error,
}

#[derive(Default)]
pub(super) struct Runs {
    /// From number `ended` on.
    in_flight: VecDeque<InFlight>,
    ended: u64,
    /// The number of each run that did not succeed, its outcome, and its [distance](Done::distance_from_failure).
    failed: Vec<(u64, Outcome, usize)>,
}

struct InFlight {
    request: Request,
    count: usize,
    waker: Option<Waker>,
    /// Its blocks, once nobody waits for it. Were the queue pair's count the last, it would end under the lock.
    orphan: Option<Arc<BlockList>>,
}

impl Runs {
    fn get(&mut self, run: &Started) -> Option<&mut InFlight> {
        self.in_flight.get_mut(run.number.checked_sub(self.ended)? as usize)
    }

    pub(super) fn register(&mut self, run: &Started, waker: &Waker, later: &mut Later) {
        self.get(run).into_iter().for_each(|run| later.replace(&mut run.waker, waker));
    }

    pub(super) fn waiters(&self) -> usize {
        self.in_flight.iter().filter(|run| run.waker.is_some()).count()
    }
}

impl Engine {
    /// Posts the first of `wanted`, which is not empty: as many as suit the queue, up to the one that reaches `most_bytes`.
    #[inline(never)]
    pub(super) fn start_run(
        &mut self,
        list: &Arc<BlockList>,
        wanted: Range<usize>,
        most_bytes: usize,
        remote_key: impl Fn(u32) -> u32 + Copy,
    ) -> Attempt<Result<Started>> {
        let (reads, start) = (list.reads(), wanted.start);
        if let Err(error) = self.admit(if reads { Work::Read } else { Work::Write }, list.operation())? {
            return Ok(Err(error));
        }
        let most = self.protocol.run_length().min(wanted.len());
        let (mut count, mut bytes) = measure(list, start..start + most, most_bytes);
        let Some(pair) = &mut self.pair else { return Ok(Err(closed("this end"))) };
        let (fenced, confirms) = (!reads && self.protocol.needs_fence(), !reads && self.framing.confirms());
        let (run, before) = (
            Run { list, pieces: start..start + count, tag: RUN, fenced, signaled: !confirms },
            pair.in_flight(),
        );
        let posted = pair
            .post_run(run, remote_key)
            .and_then(|()| if confirms { self.framing.confirm(pair) } else { Ok(()) });
        let broken = posted.err().map(|error| lost_if_stopped(pair, error));
        if let Some(error) = broken.clone() {
            match (pair.in_flight() - before, error.kind()) {
                // On iWARP a read pins its sink again.
                (0, ErrorKind::MemoryLock) if count > 1 => {
                    return self.start_run(list, start..start + count / 2, most_bytes, remote_key);
                }
                (0, ErrorKind::Broken | ErrorKind::ConnectionLost) => {
                    return Ok(Err(self.end_after_post(error, list.operation())));
                }
                (0, _) => return self.wait_for_memory(Err(error)),
                (taken, _) => (count, bytes) = measure(list, start..start + taken.min(count), most_bytes),
            }
        }
        let (request, number) = (
            if reads { Request::Read } else { Request::Transfer },
            self.runs.ended + self.runs.in_flight.len() as u64,
        );
        self.protocol.posted_run(request, count, bytes);
        self.runs.in_flight.push_back(InFlight { request, count, waker: None, orphan: None });
        *(if reads { &mut self.stats.bytes_read } else { &mut self.stats.bytes_written }) += bytes as u64;
        if let Some(error) = broken {
            // The caller hears of that with the run's result.
            self.end_after_post(error, "");
        }
        Ok(Ok(Started { number, pieces: start..start + count, bytes }))
    }

    /// The oldest run has ended. Tells whether anybody will hear how.
    #[inline(always)]
    pub(super) fn run_ended(&mut self) -> bool {
        let Some(InFlight { request, count, waker, orphan }) = self.runs.in_flight.pop_front() else {
            return true;
        };
        self.runs.ended += 1;
        self.protocol.completed_run(request, count);
        if waker.is_some() {
            self.later.wake(waker);
        }
        orphan.map(|list| self.later.release(list)).is_none()
    }

    /// The same for any result, or with `None` for a run whose result will never come.
    pub(super) fn run_ended_with(&mut self, done: Option<&Done>) {
        let (outcome, distance) =
            done.map_or((Outcome::Flushed(None), 0), |done| (done.outcome(), done.distance_from_failure()));
        let (number, is_awaited) = (self.runs.ended, self.run_ended());
        match outcome {
            Outcome::Done => {}
            _ if is_awaited => self.runs.failed.push((number, outcome, distance)),
            _ => self.protocol.lost_unnoticed(),
        }
    }

    /// Ends the runs that are left when the queue pair is gone.
    pub(super) fn end_runs(&mut self) {
        (0..self.runs.in_flight.len()).for_each(|_| self.run_ended_with(None));
    }

    /// What became of `run`, once that is over.
    #[inline(always)]
    pub(super) fn run_result(&mut self, run: &Started, list: &BlockList) -> Attempt<Option<Box<Setback>>> {
        match run.number < self.runs.ended {
            false => Err(Blocked::by(UNANSWERED)),
            true if self.runs.failed.is_empty() => Ok(None),
            true => Ok(self.setback(run, list)),
        }
    }

    #[cold]
    fn setback(&self, run: &Started, list: &BlockList) -> Option<Box<Setback>> {
        let &(_, outcome, distance) = self.runs.failed.iter().find(|(number, ..)| *number == run.number)?;
        let (own, distance) = match outcome {
            Outcome::Flushed(Some(first)) if (1..run.pieces.len()).contains(&distance) => {
                (Outcome::of(first, None), distance)
            }
            _ => (outcome, 0),
        };
        let piece = run.pieces.end - 1 - distance;
        Some(Box::new(match own {
            Outcome::Failed(status) => Setback {
                outcome: Outcome::Flushed(Some(status)),
                culprit: Some((piece, own)),
                error: own.error(list.naming(list.blocks_of(piece..piece + 1)).into()),
            },
            _ => {
                let error = self.protocol.over(list.operation());
                Setback {
                    outcome,
                    culprit: None,
                    error: error.unwrap_or_else(|| outcome.error(list.operation().into())),
                }
            }
        }))
    }

    /// Nobody waits for `run` any more. Its `list` is dropped when the adapter is done with it.
    pub(super) fn abandon_run(&mut self, run: &Started, list: &Arc<BlockList>) {
        if let Some(run) = self.runs.get(run) {
            run.orphan = Some(Arc::clone(list));
            self.later.forget(run.waker.take());
        } else if self.runs.failed.iter().any(|(number, ..)| *number == run.number) {
            self.protocol.lost_unnoticed();
        }
    }
}

/// How many of `pieces` it takes to reach `most_bytes`, and their bytes.
#[inline(always)]
fn measure(list: &BlockList, pieces: Range<usize>, most_bytes: usize) -> (usize, usize) {
    let pieces = &list.pieces()[pieces];
    // A plain sum is cheaper, and mostly enough.
    let (all, mut bytes) = (pieces.iter().map(|piece| piece.len as usize).sum(), 0);
    if all <= most_bytes {
        return (pieces.len(), all);
    }
    let takes = |piece: &&Piece| (bytes < most_bytes).then(|| bytes += piece.len as usize).is_some();
    (pieces.iter().take_while(takes).count(), bytes)
}
