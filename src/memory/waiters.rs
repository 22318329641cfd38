//! Those who wait for a pool's buffers, in the order in which they came.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use crate::support::lock;

#[derive(Default)]
pub(super) struct WaitList {
    /// Whether anybody waits. It changes under the lock of `waiting`.
    has_waiters: AtomicBool,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    next_ticket: u64,
    /// Sorted by ticket.
    wakers: VecDeque<(u64, Waker)>,
}

/// One caller. It joins the list when it first has to wait, and leaves when it is dropped.
pub(super) struct Waiter<'a> {
    list: &'a WaitList,
    ticket: Option<u64>,
}

impl WaitList {
    pub(super) fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    pub(super) fn new_waiter(&self) -> Waiter<'_> {
        Waiter { list: self, ticket: None }
    }

    pub(super) fn wake_first(&self) {
        let first = lock(&self.waiting).wakers.front().map(|(_, waker)| waker.clone());
        first.into_iter().for_each(Waker::wake);
    }
}

impl Waiter<'_> {
    /// Calls `take` if nobody is ahead. If that gives nothing, `waker` is woken when it is worth another try.
    pub(super) fn poll<T>(&mut self, waker: &Waker, take: impl Fn() -> Option<T>) -> Option<T> {
        if let Some(value) = (!self.list.has_waiters()).then(&take).flatten() {
            return Some(value);
        }
        // Wakers are woken and dropped outside the lock, since that runs the executor's code.
        let mut waker = waker.clone();
        let mut waiting = lock(&self.list.waiting);
        let ticket = *self.ticket.get_or_insert(waiting.next_ticket);
        match waiting.wakers.binary_search_by_key(&ticket, |&(ticket, _)| ticket) {
            Ok(index) => std::mem::swap(&mut waiting.wakers[index].1, &mut waker),
            Err(_) => {
                waiting.next_ticket += 1;
                waiting.wakers.push_back((ticket, waker));
            }
        }
        self.list.has_waiters.store(true, Relaxed);
        let first = waiting.wakers[0].0 == ticket;
        drop(waiting);
        first.then(take).flatten()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut waiting = lock(&self.list.waiting);
        let index = waiting.wakers.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok();
        let _waker = index.and_then(|index| waiting.wakers.remove(index));
        self.list.has_waiters.store(!waiting.wakers.is_empty(), Relaxed);
        drop(waiting);
        if index == Some(0) {
            self.list.wake_first();
        }
    }
}
