//! Asynchronous events that the library read while it waited for one of its own, kept for the program.
#![forbid(unsafe_code)]

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use once_cell::sync::OnceCell;

use super::event::{AsyncEvent, AsyncEventKind, Subject};
use crate::support::lock;
use crate::sys;

/// A program that never reads events loses the oldest beyond this many.
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// An eventfd that is readable while events are kept.
    signal: OnceCell<File>,
}

#[derive(Default)]
struct State {
    kept: VecDeque<AsyncEvent>,
    /// Queue pairs that have had their last shared receive, and have not been closed yet. The event
    /// comes once, when the queue pair fails, which may be long before.
    drained: HashSet<u32>,
}

impl State {
    fn note(&mut self, event: &AsyncEvent) {
        if let (AsyncEventKind::LAST_RECEIVE_REACHED, Subject::QueuePair { number, .. }) =
            (event.kind, event.subject)
        {
            self.drained.insert(number);
        }
    }
}

impl Inbox {
    /// A descriptor that is readable while events are kept.
    pub(super) fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        let signal = self.signal.get_or_try_init(sys::event_counter)?;
        if !lock(&self.state).kept.is_empty() {
            self.raise_signal();
        }
        Ok(signal.as_fd())
    }

    /// The oldest event that was kept, or else the one that `read` gets from the adapter.
    pub(super) fn next(
        &self,
        read: impl FnOnce() -> io::Result<Option<AsyncEvent>>,
    ) -> io::Result<Option<AsyncEvent>> {
        let mut state = lock(&self.state);
        let kept = state.kept.pop_front();
        if let Some(mut signal) = self.signal.get().filter(|_| state.kept.is_empty()) {
            let _ = signal.read(&mut [0; 8]);
        }
        if kept.is_some() { Ok(kept) } else { Ok(read()?.inspect(|event| state.note(event))) }
    }

    /// Keeps all that `read` gets from the adapter, and tells whether queue pair `number` has had its
    /// last shared receive.
    pub(super) fn take_drained(
        &self,
        number: u32,
        read: impl Fn() -> io::Result<Option<AsyncEvent>>,
    ) -> bool {
        let mut state = lock(&self.state);
        while let Ok(Some(event)) = read() {
            state.note(&event);
            if state.kept.len() == MOST_KEPT {
                state.kept.pop_front();
            }
            state.kept.push_back(event);
            self.raise_signal();
        }
        state.drained.remove(&number)
    }

    fn raise_signal(&self) {
        if let Some(mut signal) = self.signal.get() {
            // A full counter is still readable, which is all that matters.
            let _ = signal.write(&1u64.to_ne_bytes());
        }
    }
}
