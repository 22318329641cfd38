//! The requests and loans that callers wait for. A slot's index is its request's tag.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::lock::Later;
use crate::error::Result;
use crate::memory::{Buffer, Lent};
use crate::protocol::Request;
use crate::queue::{Done, Loan};

/// The frozen source of a send or a write. Were the queue pair's reference the last, it would end under the lock.
pub(super) type SharedSource = Option<Arc<Buffer>>;

#[derive(Default)]
pub(super) enum State {
    #[default]
    Free,
    InFlight(Request, SharedSource),
    Finished(Done, SharedSource),
    Lent(Loan),
    /// A loan's buffer, and whether the peer had settled it.
    Returned(Result<Lent>, bool),
}

#[derive(Default)]
struct Slot {
    state: State,
    /// Whether a caller will come for the result.
    owned: bool,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// How many have a waker.
    waiters: usize,
}

impl Slots {
    pub(super) fn claim(&mut self, state: State) -> usize {
        let index = self.free.pop().unwrap_or(self.slots.len());
        if index == self.slots.len() {
            self.slots.push(Slot::default());
        }
        self.slots[index] = Slot { state, owned: true, waker: None };
        index
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn waiters(&self) -> usize {
        self.waiters
    }

    pub(super) fn state(&mut self, index: usize) -> &mut State {
        &mut self.slots[index].state
    }

    pub(super) fn is_owned(&self, index: usize) -> bool {
        self.slots[index].owned
    }

    fn take_waker(&mut self, index: usize) -> Option<Waker> {
        self.slots[index].waker.take().inspect(|_| self.waiters -= 1)
    }

    pub(super) fn disown(&mut self, index: usize, later: &mut Later) {
        self.slots[index].owned = false;
        later.forget(self.take_waker(index));
    }

    /// Stores a result for its caller, or lets go of it if there is none.
    pub(super) fn finish(&mut self, index: usize, state: State, later: &mut Later) {
        self.slots[index].state = state;
        if self.is_owned(index) {
            later.wake(self.take_waker(index));
        } else {
            self.discard(index, later);
        }
    }

    pub(super) fn release(&mut self, index: usize, later: &mut Later) -> State {
        later.forget(self.take_waker(index));
        self.free.push(index);
        mem::take(&mut self.slots[index]).state
    }

    pub(super) fn discard(&mut self, index: usize, later: &mut Later) {
        let state = self.release(index, later);
        later.release(state);
    }

    pub(super) fn register(&mut self, index: usize, waker: &Waker, later: &mut Later) {
        self.waiters += usize::from(self.slots[index].waker.is_none());
        later.replace(&mut self.slots[index].waker, waker);
    }

    pub(super) fn wake_all(&mut self, later: &mut Later) {
        later.wake((0..self.len()).filter_map(|index| self.take_waker(index)));
    }
}
