//! The lock of a connection. No waker or destructor of the program's runs under it, since either may call back.

use std::cell::Cell;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::task::Waker;

use super::{Engine, Link};
use crate::support::lock;

/// One thing to do once the lock is released.
enum Step {
    Wake(Waker),
    /// Dropping a waker can drop its task.
    Forget {
        _waker: Waker,
    },
    /// What may hold a buffer of the program's, whose owner has a destructor.
    Release {
        _value: Box<dyn Send>,
    },
    /// The end of the connection, for the program's subscriber.
    #[cfg(feature = "tracing")]
    Report(crate::error::Error),
}

/// What has been put off.
pub(super) struct Later(Vec<Step>);

impl Later {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(32))
    }

    pub(super) fn wake(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.0.extend(wakers.into_iter().map(Step::Wake));
    }

    pub(super) fn forget(&mut self, waker: Option<Waker>) {
        self.0.extend(waker.map(|_waker| Step::Forget { _waker }));
    }

    /// Keeps `waker` in `place`, instead of the one that was there.
    pub(super) fn replace(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.forget(place.replace(waker.clone()));
        }
    }

    pub(super) fn release(&mut self, value: impl Send + 'static) {
        self.0.push(Step::Release { _value: Box::new(value) });
    }

    #[cfg(feature = "tracing")]
    pub(super) fn report(&mut self, error: Option<crate::error::Error>) {
        self.0.extend(error.map(Step::Report));
    }

    /// Whether any of it may block on the connection.
    pub(super) fn may_call_back(&self) -> bool {
        self.0.iter().any(|step| !matches!(step, Step::Wake(_) | Step::Forget { .. }))
    }
}

/// The engine, locked. Releasing it wakes the callers that can go on, and does what was put off.
pub(crate) struct Locked<'a> {
    /// `None` only while it is dropped.
    engine: Option<MutexGuard<'a, Engine>>,
    #[cfg(feature = "tracing")]
    link: &'a Link,
}

impl Link {
    #[inline]
    pub(crate) fn engine(&self) -> Locked<'_> {
        Locked {
            engine: Some(lock(&self.engine)),
            #[cfg(feature = "tracing")]
            link: self,
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.engine.as_ref().expect("it is held until the drop")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("it is held until the drop")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.wake_next();
        if !self.later.0.is_empty() {
            self.release_and_catch_up();
        }
    }
}

impl Locked<'_> {
    /// Releases the lock, and does what was put off.
    #[inline(never)]
    fn release_and_catch_up(&mut self) {
        // An empty list to leave in the engine, so that nothing is allocated.
        thread_local!(static SPARE: Cell<Option<Later>> = const { Cell::new(None) });
        let Some(mut engine) = self.engine.take() else { return };
        // Mostly it is one waker, which needs no list.
        if let [Step::Wake(_)] = engine.later.0[..]
            && let Some(Step::Wake(waker)) = engine.later.0.pop()
        {
            drop(engine);
            return waker.wake();
        }
        if !engine.watched && engine.later.may_call_back() {
            // This thread may be away for long, so another one sleeps on the descriptors.
            let successor = engine.standby.pop();
            engine.later.wake(successor);
        }
        let spare = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Later::new);
        let mut later = mem::replace(&mut engine.later, spare);
        drop(engine);
        // Wakers come first, so that a slow destructor holds nobody up.
        for step in later.0.extract_if(.., |step| matches!(step, Step::Wake(_))) {
            if let Step::Wake(waker) = step {
                waker.wake();
            }
        }
        #[cfg(feature = "tracing")]
        for step in &later.0 {
            if let Step::Report(error) = step {
                let (local, peer, cause) = (self.link.local, self.link.peer, error.reason());
                match error.kind() {
                    crate::error::ErrorKind::Closed => {
                        tracing::debug!(%local, %peer, cause, "connection closed")
                    }
                    _ => tracing::warn!(%local, %peer, cause, "connection lost"),
                }
            }
        }
        later.0.clear();
        let _ = SPARE.try_with(|spare| spare.set(Some(later)));
    }
}
