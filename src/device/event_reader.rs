//! Reading asynchronous events from the adapter.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::context::{Context, ContextCore};
use super::event::{AsyncEvent, AsyncEventKind, Subject};
use crate::error::{Action, Result};
use crate::parent::{Borrowed, Parent};
use crate::support::Deadline;
use crate::sys;

impl ContextCore {
    /// Copies and acknowledges one event, if there is one.
    fn read_event(&self) -> io::Result<Option<AsyncEvent>> {
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: the context is live, and `raw` outlives the call.
        if !sys::check_ready(unsafe { self.verbs().ibv_get_async_event(self.raw(), &mut raw) })? {
            return Ok(None);
        }
        // SAFETY: the event's type says which member is set. Destroying that object waits for the
        // acknowledgement, which comes after the last read and exactly once.
        let subject = unsafe {
            let subject = match raw.event_type {
                0 => Subject::CompletionQueue((*raw.element.cq).cq_context.addr() as u32),
                1..=7 | 16 => {
                    let pair = raw.element.qp;
                    Subject::QueuePair { key: (*pair).qp_context.addr() as u32, number: (*pair).qp_num }
                }
                14 | 15 => Subject::SharedReceiveQueue((*raw.element.srq).srq_context.addr() as u32),
                9..=13 | 17 | 18 => Subject::Port(raw.element.port_num as u8),
                _ => Subject::Device,
            };
            self.verbs().ibv_ack_async_event(&mut raw);
            subject
        };
        let event = AsyncEvent { kind: AsyncEventKind(raw.event_type), subject };
        trace!(?event, device = self.name());
        Ok(Some(event))
    }

    /// Waits until queue pair `number`, which has stopped, will take no more shared receives.
    pub(crate) fn await_last_receive(&self, number: u32, timeout: Duration) {
        let deadline = Deadline::after(timeout);
        while !self.inbox.take_drained(number, || self.read_event()) && !deadline.passed() {
            // Another thread may read our event, so look again soon.
            let _ = sys::wait_readable([self.event_fd()], Duration::from_millis(1));
        }
    }
}

/// Reads an adapter's asynchronous events. Its descriptor is readable while there is one.
///
/// Each event goes to one reader only.
///
/// ```
/// use safe_rdma::{AsyncEvents, Context};
/// use std::time::Duration;
///
/// let context = Context::open_default()?;
/// let events = AsyncEvents::new(&context)?;
/// while let Some(event) = events.next_event(Duration::ZERO)? {
///     println!("{}: {:?}", event.kind, event.subject);
/// }
/// # Ok::<(), safe_rdma::Error>(())
/// ```
pub struct AsyncEvents<'ctx> {
    ready: OwnedFd,
    context: Arc<ContextCore>,
    _context: Borrowed<'ctx>,
}

impl<'ctx> AsyncEvents<'ctx> {
    /// Starts to read the events of `context`, earlier ones included.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn new(context: impl Parent<'ctx, Context>) -> Result<Self> {
        let context = Arc::clone(&context.parent().core);
        let ready = context
            .inbox
            .descriptor()
            .and_then(|kept| sys::any_of(&[kept, context.event_fd()]))
            .map_err(|error| context.failure(Action::WatchEvents, &error))?;
        Ok(Self { ready, context, _context: Borrowed::default() })
    }

    /// The next event, or `None` if there is none within `timeout`.
    ///
    /// C: [`ibv_get_async_event`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_get_async_event.3).
    ///
    /// # Errors
    /// If the adapter is gone.
    #[doc(alias = "ibv_get_async_event", alias = "ibv_ack_async_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<AsyncEvent>> {
        let context = &self.context;
        sys::retry_when_readable(self.as_fd(), timeout, || context.inbox.next(|| context.read_event()))
            .map_err(|error| self.context.failure(Action::ReadEvent, &error))
    }
}

impl AsFd for AsyncEvents<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

impl fmt::Debug for AsyncEvents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncEvents").field(&self.context.name()).finish()
    }
}
