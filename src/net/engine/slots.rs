//! The requests and loans that callers wait for, and the callers' wakers.

use std::mem;
use std::task::Waker;

use super::loans::Lent;
use crate::error::Result;
use crate::memory::Buffer;
use crate::queue::Done;

/// A result, or what stands in its way.
pub(crate) type Attempt<T> = std::result::Result<T, Blocked>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    until: Until,
    /// For the message, should the wait time out.
    pub(crate) reason: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Until {
    AnyChange,
    Slot(usize),
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    End,
}

impl Blocked {
    /// Waits for the end of the connection, and for nothing else.
    #[cfg(feature = "tokio")]
    pub(crate) const END: Self = Self { until: Until::End, reason: "it is open" };

    pub(super) fn general(reason: &'static str) -> Self {
        Self { until: Until::AnyChange, reason }
    }

    pub(super) fn on(slot: usize, reason: &'static str) -> Self {
        Self { until: Until::Slot(slot), reason }
    }
}

#[derive(Default)]
pub(super) enum State {
    #[default]
    Free,
    InFlight {
        read: bool,
    },
    Finished(Done),
    Lent(Lent),
    /// A loan's buffer, and whether the peer had settled it.
    Returned(Result<Buffer>, bool),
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
    general: Vec<Waker>,
    driver: Option<Waker>,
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

    pub(super) fn state(&mut self, index: usize) -> &mut State {
        &mut self.slots[index].state
    }

    pub(super) fn is_owned(&self, index: usize) -> bool {
        self.slots[index].owned
    }

    pub(super) fn disown(&mut self, index: usize) {
        (self.slots[index].owned, self.slots[index].waker) = (false, None);
    }

    /// Stores a result for its caller, or drops it if there is none.
    pub(super) fn finish(&mut self, index: usize, state: State) {
        self.slots[index].state = state;
        if self.is_owned(index) {
            self.slots[index].waker.take().into_iter().for_each(Waker::wake);
        } else {
            self.release(index);
        }
    }

    pub(super) fn release(&mut self, index: usize) -> State {
        self.free.push(index);
        mem::take(&mut self.slots[index]).state
    }

    pub(super) fn register(&mut self, blocked: Blocked, waker: &Waker) {
        let place = match blocked.until {
            Until::AnyChange if self.general.iter().any(|known| known.will_wake(waker)) => return,
            Until::AnyChange => return self.general.push(waker.clone()),
            Until::Slot(index) => &mut self.slots[index].waker,
            Until::End => &mut self.driver,
        };
        place.get_or_insert_with(|| waker.clone()).clone_from(waker);
    }

    pub(super) fn wake_general(&mut self) {
        self.general.drain(..).for_each(Waker::wake);
    }

    pub(super) fn wake_all(&mut self) {
        self.slots
            .iter_mut()
            .filter_map(|slot| slot.waker.take())
            .chain(self.driver.take())
            .for_each(Waker::wake);
        self.wake_general();
    }
}
