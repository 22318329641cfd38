//! Keeps shared things alive while requests use them, with one count for each run of requests.
#![forbid(unsafe_code)]

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

type Anchor = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(in crate::queue) struct Keeper {
    /// The address of what `current` holds, or 0.
    address: usize,
    /// The id of the last request that uses `current`.
    last: u64,
    current: Option<Anchor>,
    /// Finished runs with their last ids, oldest first.
    earlier: VecDeque<(u64, Anchor)>,
}

impl Keeper {
    pub(super) fn new(runs: usize) -> Self {
        Self { earlier: VecDeque::with_capacity(runs), ..Self::default() }
    }

    /// Extends the current run to request `id`, if that run holds `thing`.
    #[inline]
    pub(in crate::queue) fn extend<T>(&mut self, thing: &Arc<T>, id: u64) -> bool {
        let same = self.address == Arc::as_ptr(thing).addr();
        if same {
            self.last = id;
        }
        same
    }

    /// Starts a run at request `id`.
    pub(super) fn start<T: Any + Send + Sync>(&mut self, thing: &Arc<T>, id: u64) {
        if let Some(anchor) = self.current.replace(Arc::clone(thing) as Anchor) {
            self.earlier.push_back((self.last, anchor));
        }
        (self.address, self.last) = (Arc::as_ptr(thing).addr(), id);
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

    /// Changes the last id of every run.
    pub(super) fn renumber(&mut self, change: impl Fn(u64) -> u64) {
        self.earlier.iter_mut().for_each(|(last, _)| *last = change(*last));
        self.last = change(self.last);
    }
}
