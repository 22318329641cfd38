//! Drives an operation on the calling thread: spins briefly, then sleeps.
//!
//! Of the threads that wait on one connection, one sleeps on its descriptors and wakes the others.

use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use super::link::{Link, Timeout};
use crate::support::Deadline;
use crate::sys;

/// How often to look at a completion queue that cannot be slept on.
pub(crate) const NAP: Duration = Duration::from_millis(1);

struct Sleeper {
    thread: thread::Thread,
    woken: AtomicBool,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

fn new_sleeper() -> Arc<Sleeper> {
    Arc::new(Sleeper { thread: thread::current(), woken: AtomicBool::new(false) })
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
        // From here on whatever concerns this thread makes a descriptor readable, and only it reads them.
        if sleeper.woken.load(SeqCst) {
            return;
        }
        engine.watched = true;
        drop(engine);
        let events = self.events.as_fd();
        let ready = match &self.notifier {
            Some(notifier) => sys::wait_readable([events, notifier.channel.as_fd()], timeout),
            None => sys::wait_readable([events], timeout.min(NAP)).map(|[event]| [event, false]),
        };
        let [event, completion] = ready.unwrap_or([true; 2]);
        let mut engine = self.engine();
        engine.watched = false;
        self.notifier.iter().filter(|_| completion).for_each(|notifier| engine.read_notifications(notifier));
        if event {
            engine.read_events();
        }
        engine.standby.drain(..).for_each(Waker::wake);
    }
}
