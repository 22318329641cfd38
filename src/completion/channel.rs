use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io, ptr};

use crate::device::{Context, ContextCore};
use crate::error::{Action, Result};
use crate::parent::{Borrowed, Parent};
use crate::sys::{self, Handle};

/// A descriptor that becomes readable when an [armed](super::CompletionQueue::arm) queue gets a
/// completion, so that a program can sleep instead of polling.
#[doc(alias = "ibv_comp_channel")]
pub struct CompletionChannel<'ctx> {
    pub(crate) core: Arc<ChannelCore>,
    _context: Borrowed<'ctx>,
}

pub(crate) struct ChannelCore {
    pub(super) handle: Handle<sys::ibv_comp_channel, Arc<ContextCore>>,
    queues: AtomicUsize,
}

impl<'ctx> CompletionChannel<'ctx> {
    /// Makes a channel, for [`CompletionQueueBuilder::channel`](super::CompletionQueueBuilder::channel).
    ///
    /// C: [`ibv_create_comp_channel`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_comp_channel.3).
    ///
    /// # Errors
    /// If the process is out of descriptors.
    #[doc(alias = "ibv_create_comp_channel")]
    pub fn new(context: impl Parent<'ctx, Context>) -> Result<Self> {
        let context = &context.parent().core;
        let failed = |error| context.failure(Action::MakeChannel, &error);
        // SAFETY: the context is live, and the handle keeps it so.
        let handle = unsafe {
            let raw =
                sys::create(|| context.verbs().ibv_create_comp_channel(context.raw())).map_err(failed)?;
            Handle::new(context.verbs(), raw, Arc::clone(context))
        };
        let core = Arc::new(ChannelCore { handle, queues: AtomicUsize::new(0) });
        sys::set_nonblocking(core.fd()).map_err(failed)?;
        Ok(Self { core, _context: Borrowed::default() })
    }

    /// The key of the next queue that has fired, or `None` if none does within `timeout`. That
    /// queue is no longer armed: arm it, then poll it until it is empty.
    ///
    /// C: [`ibv_get_cq_event`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_get_cq_event.3).
    ///
    /// # Errors
    /// If the adapter is gone.
    #[doc(alias = "ibv_get_cq_event", alias = "ibv_ack_cq_events")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<u32>> {
        sys::retry_when_readable(self.as_fd(), timeout, || self.core.read())
            .map_err(|error| self.core.handle.kept().failure(Action::WaitForCompletion, &error))
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_comp_channel {
        self.core.handle.raw()
    }
}

impl ChannelCore {
    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is set when the channel is made, and closed only with it.
        unsafe { BorrowedFd::borrow_raw((*self.handle.raw()).fd) }
    }

    /// Takes and acknowledges one event, if there is one.
    pub(super) fn read(&self) -> io::Result<Option<u32>> {
        let (verbs, mut queue, mut key) = (self.handle.verbs(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live. Destroying the queue waits for this one acknowledgement.
        unsafe {
            if !sys::check_ready(verbs.ibv_get_cq_event(self.handle.raw(), &mut queue, &mut key))? {
                return Ok(None);
            }
            verbs.ibv_ack_cq_events(queue, 1);
        }
        Ok(Some(key.addr() as u32))
    }
}

/// One queue's use of a channel.
pub(super) struct Subscription(pub(super) Arc<ChannelCore>);

impl Subscription {
    pub(super) fn new(channel: Arc<ChannelCore>) -> Self {
        channel.queues.fetch_add(1, Relaxed);
        Self(channel)
    }

    /// Whether every event on the channel is this queue's.
    pub(super) fn is_alone(&self) -> bool {
        self.0.queues.load(Relaxed) == 1
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.queues.fetch_sub(1, Relaxed);
    }
}

impl AsFd for CompletionChannel<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.core.fd()
    }
}

impl fmt::Debug for CompletionChannel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompletionChannel").field(&self.as_fd()).finish()
    }
}
