//! What a loan's buffer is open through, and when it may leave.

use std::sync::{Arc, Mutex};
use std::{io, mem};

use crate::error::{Action, Error, ErrorKind, Rejected, Result};
use crate::memory::{Buffer, DomainCore};
use crate::request::Operation;
use crate::support::lock;
use crate::sys::{self, Handle};

pub(super) const LEND: &str = "lend a buffer";
pub(super) const TAKE_BACK: &str = "take a lent buffer back";

/// What a loan shares with its requests and its queue pair. With a window, it serves one loan after another.
pub(in crate::queue) struct LoanCore {
    /// The id of the queue pair that made it.
    queue_pair: u64,
    inner: Mutex<Inner>,
}

struct Inner {
    state: LoanState,
    /// Whether its `Bind` has been admitted.
    bound: bool,
    /// The id of its `Invalidate`.
    invalidation: Option<u64>,
}

/// Invariant: a buffer leaves only when no key opens it any more.
enum LoanState {
    /// Idle if it has no buffer.
    Window(Handle<sys::ibv_mw, (Option<WindowBuffer>, Arc<DomainCore>)>),
    Region(Handle<sys::ibv_mr, Buffer>),
    Ended(Option<Buffer>),
}

/// The buffer under a window.
enum WindowBuffer {
    Plain(Buffer),
    /// In a region of exactly its bytes, for an adapter that does not check a window's bounds.
    Enclosed(Handle<sys::ibv_mr, Buffer>),
}

impl WindowBuffer {
    fn region(&self) -> *mut sys::ibv_mr {
        match self {
            Self::Plain(buffer) => buffer.as_raw(),
            Self::Enclosed(region) => region.raw(),
        }
    }

    fn into_buffer(self) -> Result<Buffer, (Handle<sys::ibv_mr, Buffer>, io::Error)> {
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
    pub(super) fn region(queue_pair: u64, region: Handle<sys::ibv_mr, Buffer>) -> Self {
        Self::new(queue_pair, LoanState::Region(region))
    }

    fn new(queue_pair: u64, state: LoanState) -> Self {
        Self { queue_pair, inner: Mutex::new(Inner { state, bound: false, invalidation: None }) }
    }

    /// Starts a new loan of `buffer` on this window. With `enclose`, it gets a region of its own first.
    ///
    /// # Safety
    /// The window is idle: new, or its last buffer was [detached](Self::detach).
    pub(super) unsafe fn attach(&self, buffer: Buffer, enclose: bool) -> Result<Attached, Rejected<Buffer>> {
        let mut inner = lock(&self.inner);
        (inner.bound, inner.invalidation) = (false, None);
        let LoanState::Window(window) = &mut inner.state else {
            return Err(Rejected::new(Error::new(ErrorKind::Broken, LEND, "its window is gone"), buffer));
        };
        let buffer =
            if enclose { WindowBuffer::Enclosed(buffer.enclose()?) } else { WindowBuffer::Plain(buffer) };
        let region = buffer.region();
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
        let mut inner = lock(&self.inner);
        let cause = match (operation, inner.bound) {
            _ if self.queue_pair != queue_pair => "the loan was made by another queue pair",
            _ if is_window && !matches!(inner.state, LoanState::Window(_)) => {
                "a revoke that failed has destroyed the loan's window; revoke it again"
            }
            (Operation::Bind, true) => "the loan was already bound; revoke it and lend the buffer again",
            (Operation::Bind, false) => {
                inner.bound = true;
                return Ok(());
            }
            (_, false) => "the loan has not been bound",
            (_, true) if inner.invalidation.is_some() => {
                "the loan was already invalidated; reclaim or revoke it"
            }
            (_, true) => {
                inner.invalidation = Some(id);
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
    pub(super) unsafe fn detach(&self, queue_pair: u64, key: u32, by: InvalidatedBy) -> Option<Buffer> {
        let mut inner = lock(&self.inner);
        let known = match by {
            InvalidatedBy::Request(id) => inner.invalidation == Some(id),
            InvalidatedBy::Peer => true,
        };
        let proven = known && inner.bound && self.queue_pair == queue_pair;
        let (LoanState::Window(window), true) = (&mut inner.state, proven) else { return None };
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
        let mut inner = lock(&self.inner);
        let (state, outcome) = match mem::replace(&mut inner.state, LoanState::Ended(None)) {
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
        inner.state = state;
        outcome.map_err(|error| Error::os(TAKE_BACK, &error))
    }

    /// The buffer of a loan that has [ended](Self::end).
    pub(super) fn take_buffer(&self) -> Option<Buffer> {
        match &mut lock(&self.inner).state {
            LoanState::Ended(buffer) => buffer.take(),
            _ => None,
        }
    }
}
