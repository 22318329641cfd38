//! Asynchronous events: what the adapter reports outside any completion.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::{Context, ContextCore};
use crate::error::Result;
use crate::parent::{Borrowed, Parent};
use crate::support::lock;
use crate::sys::{self, Deadline};

open_enum! {
    /// What an [`AsyncEvent`] reports.
    #[doc(alias = "ibv_event_type")]
    AsyncEventKind(u32) {
        COMPLETION_QUEUE_ERROR = 0, "completion queue error";
        QUEUE_PAIR_FATAL = 1, "fatal queue pair error";
        QUEUE_PAIR_REQUEST_ERROR = 2, "invalid request from the peer";
        QUEUE_PAIR_ACCESS_ERROR = 3, "access violation by the peer";
        COMMUNICATION_ESTABLISHED = 4, "communication established";
        SEND_QUEUE_DRAINED = 5, "send queue drained";
        PATH_MIGRATED = 6, "path migrated";
        PATH_MIGRATION_ERROR = 7, "path migration failed";
        DEVICE_FATAL = 8, "fatal device error";
        PORT_ACTIVE = 9, "port active";
        PORT_ERROR = 10, "port down";
        LID_CHANGE = 11, "LID changed";
        PARTITION_CHANGE = 12, "partition table changed";
        SUBNET_MANAGER_CHANGE = 13, "subnet manager changed";
        SHARED_QUEUE_ERROR = 14, "shared receive queue error";
        SHARED_QUEUE_LIMIT = 15, "shared receive queue below its limit";
        LAST_RECEIVE_REACHED = 16, "last shared receive reached";
        CLIENT_REREGISTER = 17, "the subnet manager asks clients to register again";
        GID_CHANGE = 18, "GID table changed";
    }
}

/// The object that an [`AsyncEvent`] concerns, by the key that its builder was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Subject {
    /// The adapter as a whole.
    Device,
    /// The port with this number.
    Port(u8),
    /// A queue pair.
    #[non_exhaustive]
    QueuePair {
        /// Its key.
        key: u32,
        /// Its number.
        number: u32,
    },
    /// The completion queue with this key.
    CompletionQueue(u32),
    /// The shared receive queue with this key.
    SharedReceiveQueue(u32),
}

/// An asynchronous event. It is a copy, already acknowledged, and holds no object alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_async_event")]
pub struct AsyncEvent {
    /// What happened.
    pub kind: AsyncEventKind,
    /// What it happened to.
    pub subject: Subject,
}

/// Events that the library read while it waited for one of its own, kept for the program.
#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// Readable while events are kept.
    bell: OnceCell<File>,
}

#[derive(Default)]
struct State {
    kept: VecDeque<AsyncEvent>,
    /// Queue pairs that have had their last shared receive, and have not been closed yet. The event
    /// comes once, when the queue pair fails, which may be long before.
    drained: HashSet<u32>,
}

/// A program that never reads events loses the oldest beyond this many.
const MOST_KEPT: usize = 1024;

impl ContextCore {
    /// Copies and acknowledges one event, if there is one.
    fn read_event(&self, state: &mut State) -> io::Result<Option<AsyncEvent>> {
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: the context is live, and `raw` outlives the call.
        if !sys::check_ready(unsafe { sys::ibv_get_async_event(self.raw(), &mut raw) })? {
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
            sys::ibv_ack_async_event(&mut raw);
            subject
        };
        let event = AsyncEvent { kind: AsyncEventKind(raw.event_type), subject };
        if let (AsyncEventKind::LAST_RECEIVE_REACHED, Subject::QueuePair { number, .. }) =
            (event.kind, subject)
        {
            state.drained.insert(number);
        }
        trace!(?event, device = self.name());
        Ok(Some(event))
    }

    /// Runs `stop`, then waits until queue pair `number` will take no more shared receives.
    pub(crate) fn await_last_receive(&self, number: u32, timeout: Duration, stop: impl FnOnce() -> bool) {
        let deadline = Deadline::after(if stop() { timeout } else { Duration::ZERO });
        loop {
            let mut state = lock(&self.inbox.state);
            while let Ok(Some(event)) = self.read_event(&mut state) {
                if state.kept.len() == MOST_KEPT {
                    state.kept.pop_front();
                }
                state.kept.push_back(event);
                self.inbox.ring();
            }
            if state.drained.remove(&number) || deadline.passed() {
                return;
            }
            drop(state);
            // Another thread may read our event, so look again soon.
            let _ = sys::wait_readable([self.event_fd()], Duration::from_millis(1));
        }
    }
}

impl Inbox {
    fn ring(&self) {
        // A full counter is still readable, which is all that matters.
        let _ = self.bell.get().map(|mut bell| bell.write(&1u64.to_ne_bytes()));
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
        let ready = (context.inbox.bell.get_or_try_init(sys::event_counter))
            .and_then(|bell| sys::any_of(&[bell.as_fd(), context.event_fd()]))
            .map_err(|error| context.failure("watch for events", &error))?;
        if !lock(&context.inbox.state).kept.is_empty() {
            context.inbox.ring();
        }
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
        let inbox = &self.context.inbox;
        sys::retry_when_readable(self.as_fd(), timeout, || {
            let mut state = lock(&inbox.state);
            let kept = state.kept.pop_front();
            if state.kept.is_empty() {
                let _ = inbox.bell.get().map(|mut bell| bell.read(&mut [0; 8]));
            }
            if kept.is_some() { Ok(kept) } else { self.context.read_event(&mut state) }
        })
        .map_err(|error| self.context.failure("read an event", &error))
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
