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
use std::thread;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::link::{Link, Timeout};
use crate::support::Deadline;
use crate::sys;

/// How often to look at a completion queue that cannot be slept on.
pub(crate) const NAP: Duration = Duration::from_millis(1);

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
    pub(crate) fn block<F: Future>(&self, timeout: Duration, start: impl FnOnce(Timeout) -> F) -> F::Output {
        thread_local!(static SLEEPER: Arc<Sleeper> = new_sleeper());
        // A connection in a thread-local variable is closed after this one may be gone.
        let sleeper = SLEEPER.try_with(Arc::clone).unwrap_or_else(|_| new_sleeper());
        let (waker, timeout) = (Waker::from(Arc::clone(&sleeper)), Timeout::new(timeout));
        let (mut operation, mut spin) = (pin!(start(timeout)), None);
        loop {
            sleeper.woken.store(false, SeqCst);
            if let Poll::Ready(output) = operation.as_mut().poll(&mut Context::from_waker(&waker)) {
                if timeout.deadline.passed() {
                    // A program that only ever waits briefly must still notice a dead peer.
                    self.engine().tick();
                }
                return output;
            }
            if spin.get_or_insert_with(|| Deadline::after(self.spin)).passed() {
                self.sleep(&sleeper, &waker, timeout.deadline.left());
            } else {
                thread::yield_now();
            }
        }
    }

    fn sleep(&self, sleeper: &Sleeper, waker: &Waker, timeout: Duration) {
        let mut engine = self.engine();
        if engine.watched {
            if !engine.standby.iter().any(|known| known.will_wake(waker)) {
                engine.standby.push(waker.clone());
            }
            drop(engine);
            return thread::park_timeout(timeout);
        }
        self.notifier.iter().for_each(|notifier| engine.arm(notifier));
        let timeout = engine.tick().min(timeout);
        if sleeper.woken.load(SeqCst) {
            return;
        }
        // From here on only this thread reads the descriptors.
        engine.watched = true;
        drop(engine);
        let events = self.events.as_fd();
        let [event, completion] = match &self.notifier {
            Some(notifier) => sleeper.poll([events, notifier.channel.as_fd()], timeout),
            None => sleeper.poll([events, events], timeout.min(NAP)),
        };
        let mut engine = self.engine();
        engine.watched = false;
        self.notifier.iter().filter(|_| completion).for_each(|notifier| engine.read_notifications(notifier));
        if event {
            engine.read_events();
        }
        engine.standby.drain(..).for_each(Waker::wake);
    }
}
