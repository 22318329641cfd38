//! What a loan's buffer is open through, and when it may leave.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use crate::error::{Action, Error, ErrorKind, Rejected, Result};
use crate::memory::{DomainCore, Keeper, Lent};
use crate::request::Operation;
use crate::support::lock;
use crate::sys::{self, Handle};

pub(super) const LEND: &str = "lend a buffer";
pub(super) const TAKE_BACK: &str = "take a lent buffer back";

/// What a loan shares with its requests and its queue pair. With a window, it serves one loan after another.
pub(in crate::queue) struct LoanCore {
    /// The id of the queue pair that made it.
    queue_pair: u64,
    /// Locked before `requests`.
    state: Mutex<LoanState>,
    /// Counted apart, so that the queue pair can reach it without seeming to have a request in flight.
    pub(in crate::queue) requests: Arc<Mutex<LoanRequests>>,
}

/// The ids of a loan's requests that have been admitted, and not withdrawn.
///
/// Invariant: a bind that may have reached the adapter stays here until the loan ends, so there is never a
/// second one. `invalidation` was admitted after `bind`.
#[derive(Default)]
pub(in crate::queue) struct LoanRequests {
    bind: Option<u64>,
    invalidation: Option<u64>,
}

impl LoanRequests {
    /// Forgets the requests with these ids, so that they can be posted again.
    ///
    /// # Safety
    /// No bind or invalidation that was admitted with one of these ids has reached the adapter, or will.
    pub(in crate::queue) unsafe fn withdraw(&mut self, ids: &Range<u64>) {
        if self.bind.is_some_and(|id| ids.contains(&id)) {
            // An invalidation from before the next bind proves nothing about that one.
            *self = Self::default();
        }
        self.invalidation.take_if(|id| ids.contains(id));
    }
}

/// Invariant: a buffer leaves only when no key opens it any more.
enum LoanState {
    /// Idle if it has no buffer.
    Window(Handle<sys::ibv_mw, (Option<WindowBuffer>, Arc<DomainCore>)>),
    Region(Handle<sys::ibv_mr, Lent>),
    Ended(Option<Lent>),
}

/// The buffer under a window.
enum WindowBuffer {
    Plain(Lent),
    /// In a region of exactly its bytes: the adapter does not check a window's bounds, or no other region
    /// has the right ordering.
    Enclosed(Handle<sys::ibv_mr, Lent>),
}

impl WindowBuffer {
    fn into_buffer(self) -> Result<Lent, (Handle<sys::ibv_mr, Lent>, io::Error)> {
        match self {
            Self::Plain(buffer) => Ok(buffer),
            Self::Enclosed(region) => region.destroy(),
        }
    }
}

/// The C objects that a window's bind names. They are valid until the loan ends.
#[derive(Clone, Copy)]
pub(super) struct Attached {
    pub(super) window: *mut sys::ibv_mw,
    pub(super) region: *mut sys::ibv_mr,
    /// The key that the window had last.
    pub(super) last_key: u32,
}

/// Who invalidated a window's key.
pub(super) enum InvalidatedBy {
    /// Our own request with this id.
    Request(u64),
    Peer,
}

impl LoanCore {
    /// An idle window.
    pub(super) fn window(queue_pair: u64, domain: &Arc<DomainCore>) -> Result<Self> {
        // SAFETY: the domain is live, and the handle keeps it so.
        let window = unsafe {
            let raw = sys::create(|| domain.verbs().ibv_alloc_mw(domain.raw(), sys::IBV_MW_TYPE_2));
            let raw = raw.map_err(|error| domain.context().failure(Action::MakeWindow, &error))?;
            Handle::new(domain.verbs(), raw, (None, Arc::clone(domain)))
        };
        Ok(Self::new(queue_pair, LoanState::Window(window)))
    }

    /// A loan that is open through a registration of its own.
    pub(super) fn region(queue_pair: u64, region: Handle<sys::ibv_mr, Lent>) -> Self {
        Self::new(queue_pair, LoanState::Region(region))
    }

    fn new(queue_pair: u64, state: LoanState) -> Self {
        Self { queue_pair, state: Mutex::new(state), requests: Arc::default() }
    }

    /// Starts a new loan of `buffer` on this window. With `enclose`, it gets a region of its own.
    ///
    /// # Safety
    /// The window is idle: new, or its last buffer was [detached](Self::detach).
    pub(super) unsafe fn attach(&self, buffer: Lent, enclose: bool) -> Result<Attached, Rejected<Lent>> {
        let mut state = lock(&self.state);
        *lock(&self.requests) = LoanRequests::default();
        let LoanState::Window(window) = &mut *state else {
            return Err(Rejected::new(Error::new(ErrorKind::Broken, LEND, "its window is gone"), buffer));
        };
        let shared = if enclose { None } else { buffer.region().region_for_window(buffer.access()) };
        let (region, buffer) = match shared {
            Some(region) => (region, WindowBuffer::Plain(buffer)),
            None => buffer.enclose().map(|own| (own.raw(), WindowBuffer::Enclosed(own)))?,
        };
        // SAFETY: an idle window has no buffer, so nothing is taken out. It is live, and only its own
        // queue pair changes its key.
        unsafe {
            window.kept_mut().0 = Some(buffer);
            Ok(Attached { window: window.raw(), region, last_key: (*window.raw()).rkey })
        }
    }

    /// Checks and notes that request `id` of `queue_pair` binds or invalidates the loan.
    pub(super) fn admit(
        &self,
        is_window: bool,
        queue_pair: u64,
        operation: Operation,
        id: u64,
    ) -> Result<()> {
        let (state, mut requests) = (lock(&self.state), lock(&self.requests));
        let cause = match (operation, requests.bind.is_some()) {
            _ if self.queue_pair != queue_pair => "the loan was made by another queue pair",
            _ if is_window && !matches!(*state, LoanState::Window(_)) => {
                "a revoke that failed has destroyed the loan's window; revoke it again"
            }
            (Operation::Bind, true) => "the loan was already bound; revoke it and lend the buffer again",
            (Operation::Bind, false) => {
                requests.bind = Some(id);
                return Ok(());
            }
            (_, false) => "the loan has not been bound",
            (_, true) if requests.invalidation.is_some() => {
                "the loan was already invalidated; reclaim or revoke it"
            }
            (_, true) => {
                requests.invalidation = Some(id);
                return Ok(());
            }
        };
        Err(Error::invalid(Action::Post, cause))
    }

    /// Takes the buffer from under the window, which is then idle. `None` if the loan is not a window that
    /// `queue_pair` has bound, or the request is not its `Invalidate`.
    ///
    /// # Safety
    /// `key` is the present loan's, and `by` has invalidated it since that loan began.
    pub(super) unsafe fn detach(&self, queue_pair: u64, key: u32, by: InvalidatedBy) -> Option<Lent> {
        let (mut state, requests) = (lock(&self.state), lock(&self.requests));
        let known = match by {
            InvalidatedBy::Request(id) => requests.invalidation == Some(id),
            InvalidatedBy::Peer => true,
        };
        let proven = known && requests.bind.is_some() && self.queue_pair == queue_pair;
        let (LoanState::Window(window), true) = (&mut *state, proven) else { return None };
        // SAFETY: the key was invalidated after this loan's only bind, so the window opens nothing.
        let slot = unsafe {
            // The next bind must name the key that the adapter now has.
            (*window.raw()).rkey = key;
            &mut window.kept_mut().0
        };
        match slot.take()?.into_buffer() {
            Ok(buffer) => Some(buffer),
            Err((region, _)) => {
                *slot = Some(WindowBuffer::Enclosed(region));
                None
            }
        }
    }

    /// Destroys the window or the region. No bind of it may be under way.
    pub(in crate::queue) fn end(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let (next, outcome) = match mem::replace(&mut *state, LoanState::Ended(None)) {
            LoanState::Window(window) => match window.destroy() {
                Ok((buffer, _)) => match buffer.map(WindowBuffer::into_buffer).transpose() {
                    Ok(buffer) => (LoanState::Ended(buffer), Ok(())),
                    Err((region, error)) => (LoanState::Region(region), Err(error)),
                },
                Err((window, error)) => (LoanState::Window(window), Err(error)),
            },
            LoanState::Region(region) => match region.destroy() {
                Ok(buffer) => (LoanState::Ended(Some(buffer)), Ok(())),
                Err((region, error)) => (LoanState::Region(region), Err(error)),
            },
            ended => (ended, Ok(())),
        };
        *state = next;
        outcome.map_err(|error| Error::os(TAKE_BACK, &error))
    }

    /// The buffer of a loan that has [ended](Self::end).
    pub(super) fn take_buffer(&self) -> Option<Lent> {
        match &mut *lock(&self.state) {
            LoanState::Ended(buffer) => buffer.take(),
            _ => None,
        }
    }
}
