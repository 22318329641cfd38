//! Keeps shared things alive while requests use them, with one count for each run of requests.
#![forbid(unsafe_code)]

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

/// A *run* is consecutive requests that use the same thing.
#[derive(Default)]
pub(super) struct Retained {
    /// The address of what `current` holds, or 0.
    address: usize,
    /// The id of the last request that uses `current`.
    last: u64,
    /// If `current` holds registered memory, its key in the queue's domain.
    pub(super) local_key: u32,
    current: Option<Run>,
    /// Finished runs with their last ids, oldest first.
    earlier: VecDeque<(u64, Run)>,
}

struct Run {
    /// The ring's next id when the run began, so no request below it is part of the run. It is not the
    /// id of the run's first request: if that was in a batch that was forgotten, lower ids join the run.
    since: u64,
    _held: Arc<dyn Any + Send + Sync>,
}

impl Retained {
    pub(super) fn new(runs: usize) -> Self {
        Self { earlier: VecDeque::with_capacity(runs), ..Self::default() }
    }

    /// Extends the current run to request `id`, if that run holds `thing`.
    #[inline]
    pub(super) fn extend<T: ?Sized>(&mut self, thing: &Arc<T>, id: u64) -> bool {
        let same = self.address == Arc::as_ptr(thing).addr();
        if same {
            self.last = id;
        }
        same
    }

    /// Starts a run at request `id`, on a ring that has posted the requests below `since`.
    pub(super) fn start(&mut self, thing: Arc<dyn Any + Send + Sync>, id: u64, since: u64) {
        let address = Arc::as_ptr(&thing).addr();
        if let Some(run) = self.current.replace(Run { since, _held: thing }) {
            self.earlier.push_back((self.last, run));
        }
        (self.address, self.last) = (address, id);
    }

    /// Lets go of what only requests below `retired` used. Returns the id that ends the next run.
    pub(super) fn release(&mut self, retired: u64) -> u64 {
        while self.earlier.front().is_some_and(|&(last, _)| last < retired) {
            self.earlier.pop_front();
        }
        if self.last < retired {
            self.address = 0;
            self.current = None;
        }
        let current = self.current.as_ref().map_or(u64::MAX, |_| self.last);
        self.earlier.front().map_or(current, |&(last, _)| last.min(current))
    }

    /// Ends every run below `id`, and lets go of those that began there.
    pub(super) fn withdraw(&mut self, id: u64) {
        if self.current.as_ref().is_some_and(|run| run.since >= id) {
            self.address = 0;
            self.current = None;
        }
        while self.earlier.back().is_some_and(|(_, run)| run.since >= id) {
            self.earlier.pop_back();
        }
        self.renumber(|other| other.min(id - 1));
    }

    /// Changes every id.
    pub(super) fn renumber(&mut self, change: impl Fn(u64) -> u64) {
        let current = self.current.as_mut().map(|run| (&mut self.last, run));
        for (last, run) in self.earlier.iter_mut().map(|(last, run)| (last, run)).chain(current) {
            (*last, run.since) = (change(*last), change(run.since));
        }
    }
}
