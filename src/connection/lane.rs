//! What one transfer of many blocks has on one connection.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::link::{Link, Place, try_hard};
use super::runs::{Setback, Started};
use super::{Engine, Line};
use crate::error::Result;
use crate::request::blocks::BlockList;

/// A run ends with the request that takes it to this length. With two in flight, that bounds what a message waits behind.
pub(crate) const RUN_BYTES: usize = 2 << 20;

/// Up to two runs: one moves while the next is posted. Each takes its turn with the connection's other callers.
/// Dropping it leaves them to the connection.
pub(crate) struct Lane {
    link: Arc<Link>,
    place: Place<Arc<Link>>,
    /// The older one first.
    runs: [Option<Started>; 2],
    /// From the first post on.
    list: Option<Arc<BlockList>>,
}

/// A run that is over.
pub(crate) struct Ended {
    pub(crate) pieces: Range<usize>,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only `rails` reads it"))]
    pub(crate) bytes: usize,
    pub(crate) setback: Option<Box<Setback>>,
}

impl Lane {
    pub(crate) fn new(link: &Arc<Link>, list: &BlockList) -> Self {
        let line = if list.reads() { Line::Read } else { Line::Write };
        Self {
            link: Arc::clone(link),
            place: Place::new(Arc::clone(link), line),
            runs: [None, None],
            list: None,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.runs[0].is_none()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.runs[1].is_some()
    }

    /// Whether its connection is.
    #[cfg(feature = "tokio")]
    pub(crate) fn is_over(&self) -> bool {
        self.link.engine().is_over()
    }

    /// Ends its connection.
    #[cfg(feature = "tokio")]
    pub(crate) fn end(&self, error: crate::error::Error) {
        self.link.engine().end(error);
    }

    /// The pieces in flight.
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().flatten().map(|run| run.pieces.clone())
    }

    /// Posts the first of `wanted`, and tells how many and their bytes. The lane is not full.
    #[inline]
    pub(crate) fn poll_post(
        &mut self,
        waker: &Waker,
        list: &Arc<BlockList>,
        wanted: Range<usize>,
        most_bytes: usize,
        remote_key: impl Fn(u32) -> u32 + Copy,
    ) -> Poll<Result<(usize, usize)>> {
        self.list.get_or_insert_with(|| Arc::clone(list));
        let mut start = |engine: &mut Engine| engine.start_run(list, wanted.clone(), most_bytes, remote_key);
        let at_once = self.link.at_once(self.place.line, &mut start).inspect(|_| self.place.leave());
        let Some(started) = at_once.or_else(|| self.place.poll(waker, start).ok()) else {
            return Poll::Pending;
        };
        Poll::Ready(started.map(|run| {
            let size = (run.pieces.len(), run.bytes);
            self.runs[usize::from(!self.is_idle())] = Some(run);
            size
        }))
    }

    /// Gives up its turn to post, if it waits for one.
    pub(crate) fn stand_aside(&mut self) {
        self.place.leave();
    }

    /// The older run, if that is over. If there is one that is not, `waker` is woken for it.
    #[inline]
    pub(crate) fn take_ended(&mut self, waker: &Waker, list: &BlockList) -> Option<Ended> {
        let (run, engine) = (self.runs[0].as_ref()?, &mut *self.link.engine());
        let Ok(setback) = try_hard(engine, |engine| engine.run_result(run, list)) else {
            engine.runs.register(run, waker, &mut engine.later);
            return None;
        };
        self.runs.swap(0, 1);
        self.runs[1].take().map(|Started { pieces, bytes, .. }| Ended { pieces, bytes, setback })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(list) = &self.list {
            self.runs.iter().flatten().for_each(|run| self.link.engine().abandon_run(run, list));
        }
    }
}
