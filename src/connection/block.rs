//! Drives an operation on the calling thread: spins briefly, then sleeps.
//!
//! Of the threads that wait on one connection, one sleeps on its descriptors and wakes the others.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{hint, thread};

use once_cell::sync::OnceCell;

use super::engine::{Attempt, Engine, SUPERVISION};
use super::link::{Link, Timeout};
use super::messages::{RECEIVE, SEND};
use super::{Line, Received, neighbours};
use crate::error::Result;
use crate::support::Deadline;
use crate::sys;

/// How long a wait polls without giving way to other threads, which takes a system call. It is longer than a
/// round trip between adapters.
const BUSY: Duration = Duration::from_micros(20);
/// How often a thread without a descriptor to be woken through looks.
const NAP: Duration = Duration::from_millis(1);
/// A close that takes longer than this may be on a dead link.
const SLOW_CLOSE: Duration = Duration::from_millis(100);

struct Sleeper {
    thread: thread::Thread,
    woken: AtomicBool,
    /// Whether the thread is in `poll(2)`, which unparking does not end.
    polling: AtomicBool,
    /// An eventfd that ends it, made when the thread first polls.
    interrupt: OnceCell<File>,
}

impl Sleeper {
    /// Sleeps until one of `fds` is readable, the thread is woken or the time is up. Tells which are readable.
    fn poll(&self, [first, second]: [BorrowedFd<'_>; 2], timeout: Duration) -> [bool; 2] {
        let Ok(mut interrupt) = self.interrupt.get_or_try_init(sys::event_counter) else {
            // Out of descriptors, so a wake-up is found by looking often.
            return sys::wait_readable([first, second], timeout.min(NAP)).unwrap_or([true; 2]);
        };
        self.polling.store(true, SeqCst);
        let timeout = if self.woken.load(SeqCst) { Duration::ZERO } else { timeout };
        let ready = sys::wait_readable([first, second, interrupt.as_fd()], timeout);
        self.polling.store(false, SeqCst);
        let [first, second, interrupted] = ready.unwrap_or([true; 3]);
        if interrupted {
            let _ = interrupt.read(&mut [0; 8]);
        }
        [first, second]
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.thread.unpark();
        if let Some(mut interrupt) = self.interrupt.get().filter(|_| self.polling.load(SeqCst)) {
            let _ = interrupt.write(&1u64.to_ne_bytes());
        }
    }
}

fn new_sleeper() -> Arc<Sleeper> {
    let (woken, polling, interrupt) = Default::default();
    Arc::new(Sleeper { thread: thread::current(), woken, polling, interrupt })
}

impl Link {
    /// Runs the operation that `start` makes, giving it `timeout`.
    #[inline(never)]
    pub(crate) fn block<F: Future>(&self, timeout: Duration, start: impl FnOnce(Timeout) -> F) -> F::Output {
        let timeout = Timeout::new(timeout);
        self.block_on(timeout.deadline, start(timeout))
    }

    /// Tries `attempt` in the caller's turn, until it is no longer blocked.
    #[inline(always)]
    pub(crate) fn block_until<T>(
        &self,
        timeout: Duration,
        operation: &'static str,
        line: Line,
        mut attempt: impl FnMut(&mut Engine) -> Attempt<Result<T>>,
    ) -> Result<T> {
        match self.at_once(line, &mut attempt) {
            Some(outcome) => outcome,
            None => self.block(timeout, |timeout| self.until(timeout, operation, line, attempt))?,
        }
    }

    #[inline]
    pub(crate) fn block_send_copy(&self, timeout: Duration, bytes: &[u8]) -> Result<()> {
        self.check_message(bytes.len(), false)?;
        self.block_until(
            timeout,
            SEND,
            Line::Message,
            #[inline(always)]
            |engine| engine.send_copy(bytes),
        )
    }

    #[inline]
    pub(crate) fn block_receive(&self, timeout: Duration) -> Result<Received> {
        self.block_until(
            timeout,
            RECEIVE,
            Line::Receive,
            #[inline(always)]
            |engine| engine.receive(),
        )
    }

    pub(crate) fn block_close(&self) -> Result<()> {
        let timeout = Timeout::new(self.linger);
        if self.block(SLOW_CLOSE.min(self.linger), |briefly| self.finish_sending(briefly)).is_err() {
            neighbours::alert(self);
        }
        self.block_on(timeout.deadline, self.close(timeout))
    }

    /// Runs `operation`, which ends by itself when it is polled after `deadline`.
    pub(crate) fn block_on<F: Future>(&self, deadline: Deadline, operation: F) -> F::Output {
        thread_local!(static SLEEPER: Arc<Sleeper> = new_sleeper());
        // A connection in a thread-local variable is closed after this one may be gone.
        let sleeper = SLEEPER.try_with(Arc::clone).unwrap_or_else(|_| new_sleeper());
        let waker = Waker::from(Arc::clone(&sleeper));
        let (mut operation, mut start, mut handover) = (pin!(operation), None, None);
        loop {
            sleeper.woken.store(false, SeqCst);
            if let Poll::Ready(output) = operation.as_mut().poll(&mut Context::from_waker(&waker)) {
                // A destructor may have made this call inside another, whose wake-up must not be lost.
                sleeper.woken.store(true, SeqCst);
                return output;
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.spin {
                handover.get_or_insert_with(|| Handover(self));
                self.sleep(&sleeper, &waker, deadline.left());
            } else if waited < BUSY {
                hint::spin_loop();
            } else {
                if self.spin > SUPERVISION {
                    self.engine().drive();
                }
                thread::yield_now();
            }
        }
    }

    fn sleep(&self, sleeper: &Sleeper, waker: &Waker, timeout: Duration) {
        let mut engine = self.engine();
        if engine.watched {
            engine.standby.push(waker.clone());
            drop(engine);
            if !sleeper.woken.load(SeqCst) {
                thread::park_timeout(timeout);
            }
            return self.engine().standby.retain(|other| !other.will_wake(waker));
        }
        engine.arm(&self.notifier, waker);
        engine.drive();
        let timeout = engine.next_timer().left().min(timeout);
        engine.set_driver(waker);
        if engine.later.may_call_back() {
            return;
        }
        // From here on only this thread reads the descriptors.
        engine.watched = true;
        drop(engine);
        let events = self.events.as_fd();
        let completions = self.notifier.channel().map_or(events, |channel| channel.as_fd());
        let [event, completion] = sleeper.poll([events, completions], timeout);
        let mut engine = self.engine();
        engine.watched = false;
        if completion {
            engine.read_notifications(&self.notifier);
        }
        if event {
            engine.read_events();
        }
    }
}

/// Kept by a thread that has slept. When it leaves, it wakes another to sleep on the descriptors, unless one does.
struct Handover<'a>(&'a Link);

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        let engine = &mut *self.0.engine();
        if !engine.watched {
            engine.later.wake(engine.standby.pop());
        }
    }
}
