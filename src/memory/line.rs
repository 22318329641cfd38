//! Those who wait for a pool's buffers, in the order in which they came.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use crate::support::lock;

#[derive(Default)]
pub(super) struct Line {
    /// Whether anybody waits. It changes under the lock of `waiting`.
    occupied: AtomicBool,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    next_ticket: u64,
    /// Sorted by ticket.
    wakers: VecDeque<(u64, Waker)>,
}

/// One waiter's place, which it takes when it first has to wait and leaves when it is dropped.
pub(super) struct Place<'a> {
    line: &'a Line,
    ticket: Option<u64>,
}

impl Line {
    pub(super) fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    pub(super) fn place(&self) -> Place<'_> {
        Place { line: self, ticket: None }
    }

    pub(super) fn wake_first(&self) {
        let first = lock(&self.waiting).wakers.front().map(|(_, waker)| waker.clone());
        first.into_iter().for_each(Waker::wake);
    }
}

impl Place<'_> {
    /// Calls `take` if nobody is ahead. If that gives nothing, `waker` is woken when it is worth another try.
    pub(super) fn poll<T>(&mut self, waker: &Waker, take: impl Fn() -> Option<T>) -> Option<T> {
        if let Some(value) = (!self.line.is_occupied()).then(&take).flatten() {
            return Some(value);
        }
        // Wakers are woken and dropped outside the lock, since that runs the executor's code.
        let mut waker = waker.clone();
        let mut waiting = lock(&self.line.waiting);
        let ticket = *self.ticket.get_or_insert(waiting.next_ticket);
        match waiting.wakers.binary_search_by_key(&ticket, |&(ticket, _)| ticket) {
            Ok(index) => std::mem::swap(&mut waiting.wakers[index].1, &mut waker),
            Err(_) => {
                waiting.next_ticket += 1;
                waiting.wakers.push_back((ticket, waker));
            }
        }
        self.line.occupied.store(true, Relaxed);
        let first = waiting.wakers[0].0 == ticket;
        drop(waiting);
        first.then(take).flatten()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut waiting = lock(&self.line.waiting);
        let index = waiting.wakers.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok();
        let _waker = index.and_then(|index| waiting.wakers.remove(index));
        self.line.occupied.store(!waiting.wakers.is_empty(), Relaxed);
        drop(waiting);
        if index == Some(0) {
            self.line.wake_first();
        }
    }
}
