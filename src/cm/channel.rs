//! The descriptor that connection events arrive on.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use super::device::RemovalWatch;
use super::explain;
use super::unanswered::UnansweredRequests;
use crate::backend::Backend;
use crate::error::Result;
use crate::sys::{self, Rdmacm};

/// Where the events of any number of ids arrive. Its descriptor is readable while there is one.
///
/// Clones are the same channel, and it lives as long as one of its ids does.
#[derive(Clone)]
#[doc(alias = "rdma_event_channel")]
pub struct EventChannel(pub(super) Arc<ChannelCore>);

pub(super) struct ChannelCore {
    /// Invariant: live, and came from `rdmacm`.
    raw: NonNull<sys::rdma_event_channel>,
    rdmacm: &'static Rdmacm,
    backend: Backend,
    /// Invariant: held for every C call on the channel or one of its ids, and for every access to
    /// an id's fields, because reading an event changes them. It is never held while waiting, and
    /// no event is unacknowledged when it is released.
    pub(super) calls: Mutex<()>,
    /// Held from reading a request until it has moved to a channel of its own.
    pub(super) accepting: Mutex<RemovalWatch>,
    pub(super) unanswered: UnansweredRequests,
}

// SAFETY: a channel belongs to no thread, and `calls` orders its uses.
unsafe impl Send for ChannelCore {}
// SAFETY: as above.
unsafe impl Sync for ChannelCore {}

impl Drop for ChannelCore {
    fn drop(&mut self) {
        // SAFETY: every id holds its channel, so none is left.
        unsafe { self.rdmacm.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}

impl EventChannel {
    /// Opens a channel.
    ///
    /// C: [`rdma_create_event_channel`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_create_event_channel.3).
    ///
    /// # Errors
    /// If there is no RDMA device, or `/dev/infiniband/rdma_cm` is missing or closed to the process.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn new() -> Result<Self> {
        Self::of_backend(Backend::current()?)
    }

    pub(super) fn of_backend(backend: Backend) -> Result<Self> {
        let rdmacm = backend.rdmacm()?;
        // SAFETY: the call takes nothing.
        let raw = backend
            .within(|| sys::create(|| unsafe { rdmacm.rdma_create_event_channel() }))
            .map_err(|error| explain::unavailable(&backend, &error))?;
        let channel = Self(Arc::new(ChannelCore {
            raw,
            rdmacm,
            backend,
            calls: Mutex::default(),
            accepting: Mutex::default(),
            unanswered: UnansweredRequests::default(),
        }));
        sys::set_nonblocking(channel.as_fd())
            .map_err(|error| explain::unavailable(channel.backend(), &error))?;
        Ok(channel)
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    /// The table for calls on the channel and its ids.
    pub(super) fn rdmacm(&self) -> &'static Rdmacm {
        self.0.rdmacm
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::rdma_event_channel {
        self.0.raw.as_ptr()
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is set when the channel is made, and closed only with it.
        unsafe { BorrowedFd::borrow_raw((*self.as_raw()).fd) }
    }
}

impl fmt::Debug for EventChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventChannel").field(&self.as_fd()).finish()
    }
}
