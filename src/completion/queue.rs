use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, ptr};

use super::channel::{ChannelCore, CompletionChannel, Subscription};
use super::entry::{Completion, Completions, Scratch};
use super::poll::wait_on;
use super::room::Room;
use crate::device::{Context, ContextCore, Features, quirks};
use crate::error::{Action, Error, ErrorKind, Result, at_most, one_to};
use crate::parent::{Borrowed, Parent};
use crate::support::lock;
use crate::sys::{self, Handle, provider};

/// Where the adapter reports finished requests. It serves any number of queue pairs, on any thread.
///
/// It cannot overrun: each queue pair reserves room for all that it can have in flight.
#[doc(alias = "ibv_cq")]
pub struct CompletionQueue<'ctx> {
    pub(crate) core: Arc<CompletionCore>,
    _context: Borrowed<'ctx>,
}

pub(crate) struct CompletionCore {
    pub(super) handle: Handle<sys::ibv_cq, (Option<Subscription>, Arc<ContextCore>)>,
    pub(super) poll: provider::PollCq,
    /// Invariant: if set, the queue was made by `ibv_create_cq_ex` with the timestamp and the standard fields.
    pub(super) timestamps: bool,
    /// Whether those fields include the sender's LID and service level.
    pub(super) stamped_senders: bool,
    /// Set while a poll must go through `backlog`.
    pub(super) use_backlog: AtomicBool,
    /// What the library polled while it looked for one queue pair's completions.
    pub(super) backlog: Mutex<VecDeque<Completion>>,
    /// Held by the one thread that may sleep on the channel.
    pub(super) sleeper: Mutex<()>,
    pub(super) room: Mutex<Room>,
}

/// The settings of a new [`CompletionQueue`].
#[derive(Clone)]
pub struct CompletionQueueBuilder<'ctx> {
    context: Arc<ContextCore>,
    channel: Option<Arc<ChannelCore>>,
    capacity: usize,
    key: u32,
    vector: usize,
    timestamps: bool,
    borrowed: Borrowed<'ctx>,
}

const CREATE: Action = Action::MakeCompletionQueue;

impl<'ctx> CompletionQueueBuilder<'ctx> {
    setters! {
        /// The number that events about this queue carry. The default is 0.
        key: u32;
        /// The interrupt vector, below [`completion_vectors`](crate::Capabilities::completion_vectors).
        vector: usize;
        /// Records when each request completes. Polling then takes a lock, and on mlx4 a datagram's
        /// sender has no LID. Untested on hardware.
        #[doc(alias = "ibv_create_cq_ex")]
        timestamps: bool;
    }

    /// Reports to `channel` when armed, so that [`wait`](CompletionQueue::wait) can sleep.
    #[must_use]
    pub fn channel<'a>(mut self, channel: impl Parent<'ctx, CompletionChannel<'a>>) -> Self {
        self.channel = Some(Arc::clone(&channel.parent().core));
        self
    }

    /// Makes the queue.
    ///
    /// C: [`ibv_create_cq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_cq.3).
    ///
    /// # Errors
    /// If a setting is beyond the adapter, or the queue's memory cannot be pinned.
    #[doc(alias = "ibv_create_cq")]
    pub fn build(self) -> Result<CompletionQueue<'ctx>> {
        let Self { context, channel, capacity, key, vector, timestamps, borrowed } = self;
        let limits = &context.capabilities;
        one_to(CREATE, "the capacity", capacity, limits.max_completions)?;
        at_most(CREATE, "the vector", vector, limits.completion_vectors.saturating_sub(1))?;
        channel
            .iter()
            .try_for_each(|channel| context.same_as(channel.handle.kept(), CREATE, "the channel"))?;
        if timestamps && !limits.has(Features::TIMESTAMPS) {
            return Err(Error::unsupported(CREATE, context.name(), "completion timestamps"));
        }
        // SAFETY: the context is live, and its entry points never change.
        let poll = unsafe { (*context.raw()).ops.poll_cq };
        let poll = poll.ok_or_else(|| Error::unsupported(CREATE, context.name(), "polling"))?;

        let mut wanted = sys::ibv_cq_init_attr_ex::default();
        wanted.cqe = capacity as u32;
        wanted.cq_context = ptr::without_provenance_mut(key as usize);
        wanted.channel = channel.as_ref().map_or(ptr::null_mut(), |channel| channel.handle.raw());
        wanted.comp_vector = vector as u32;
        wanted.wc_flags = (sys::IBV_WC_STANDARD_FLAGS | sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP).into();
        let create = |mut wanted: sys::ibv_cq_init_attr_ex| {
            // SAFETY: the context and the channel are live. An extended queue starts with a plain one.
            sys::create(|| unsafe {
                match timestamps {
                    true => context.verbs().ibv_create_cq_ex(context.raw(), &mut wanted).cast(),
                    false => context.verbs().ibv_create_cq(
                        context.raw(),
                        capacity as c_int,
                        wanted.cq_context,
                        wanted.channel,
                        vector as c_int,
                    ),
                }
            })
        };
        let mut raw = create(wanted);
        let stamped_senders = raw.is_ok();
        if timestamps && raw.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP)) {
            wanted.wc_flags &= !u64::from(quirks::DISPLACED_BY_TIMESTAMPS);
            raw = create(wanted);
        }
        let raw = raw.map_err(|error| context.failure(CREATE, &error))?;
        let core = Arc::new(CompletionCore {
            // SAFETY: the queue was just made.
            handle: unsafe { Handle::new(context.verbs(), raw, (channel.map(Subscription::new), context)) },
            poll,
            timestamps,
            stamped_senders,
            use_backlog: AtomicBool::new(timestamps),
            backlog: Mutex::default(),
            sleeper: Mutex::default(),
            room: Mutex::new(Room::new(capacity)),
        });
        Ok(CompletionQueue { core, _context: borrowed })
    }
}

impl<'ctx> CompletionQueue<'ctx> {
    /// Makes a queue for `capacity` completions. A queue pair needs its send depth, its receive
    /// depth and one more.
    ///
    /// # Errors
    /// Those of [`CompletionQueueBuilder::build`].
    pub fn new(context: impl Parent<'ctx, Context>, capacity: usize) -> Result<Self> {
        Self::builder(context, capacity).build()
    }

    /// Starts a queue with more settings.
    pub fn builder(context: impl Parent<'ctx, Context>, capacity: usize) -> CompletionQueueBuilder<'ctx> {
        let (context, borrowed) = (Arc::clone(&context.parent().core), Borrowed::default());
        CompletionQueueBuilder {
            context,
            channel: None,
            capacity,
            key: 0,
            vector: 0,
            timestamps: false,
            borrowed,
        }
    }

    /// The completions that are there now, as many as `scratch` holds. It never waits.
    ///
    /// C: [`ibv_poll_cq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_poll_cq.3).
    ///
    /// # Errors
    /// If the adapter has failed.
    #[inline]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll<'s>(&self, scratch: &'s mut Scratch) -> Result<Completions<'s>> {
        self.core.refill(scratch)?;
        Ok(Completions(scratch))
    }

    /// As [`poll`](Self::poll), but waits up to `timeout` for at least one completion.
    ///
    /// It spins briefly. Then it sleeps on the queue's channel if that serves no other queue, and
    /// otherwise looks every millisecond. Unsignalled requests give no completion: call
    /// [`flush`](crate::QueuePair::flush) before waiting for them.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), and those of `poll`.
    pub fn wait<'s>(&self, scratch: &'s mut Scratch, timeout: Duration) -> Result<Completions<'s>> {
        let arrived =
            wait_on([&self.core; 2], timeout, || Ok((!self.poll(scratch)?.is_empty()).then_some(())))?;
        arrived.map(|()| Completions(scratch)).ok_or_else(|| {
            Error::new(
                ErrorKind::TimedOut,
                Action::WaitForCompletion,
                format!("none came within {timeout:?}"),
            )
            .with_help("`QueuePair::explain` says why nothing moves")
        })
    }

    /// Asks for one event on the queue's channel when the next completion arrives. Poll afterwards:
    /// completions that are already there cause none.
    ///
    /// C: [`ibv_req_notify_cq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_req_notify_cq.3.md).
    ///
    /// # Errors
    /// If the queue has no channel.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self) -> Result<()> {
        self.core.arm(false)
    }

    /// As [`arm`](Self::arm), but only for a failure or a [solicited](crate::Message::solicited) message.
    /// Soft-iWARP and EFA cannot tell those from others, so there it is the same as `arm`.
    ///
    /// # Errors
    /// If the queue has no channel.
    pub fn arm_solicited(&self) -> Result<()> {
        self.core.arm(self.core.context().quirks.solicited_arming)
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> usize {
        lock(&self.core.room).capacity()
    }

    /// How much of the capacity no queue has reserved.
    pub fn unreserved(&self) -> usize {
        lock(&self.core.room).unreserved()
    }

    /// Changes the capacity. Completions that are there stay.
    ///
    /// C: [`ibv_resize_cq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_resize_cq.3.md).
    ///
    /// # Errors
    /// If `capacity` is below what is reserved or above the adapter's limit, or the adapter cannot resize.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&self, capacity: usize) -> Result<()> {
        const OPERATION: Action = Action::ResizeCompletionQueue;
        let context = self.core.context();
        one_to(OPERATION, "the capacity", capacity, context.capabilities.max_completions)?;
        lock(&self.core.room).resize(capacity, || {
            // SAFETY: the queue is live, and the provider locks it against polls.
            sys::check(unsafe { context.verbs().ibv_resize_cq(self.as_raw(), capacity as c_int) })
                .map_err(|error| context.failure(OPERATION, &error))
        })
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_cq {
        self.core.raw()
    }
}

impl CompletionCore {
    #[inline]
    pub(crate) fn raw(&self) -> *mut sys::ibv_cq {
        self.handle.raw()
    }

    pub(crate) fn context(&self) -> &ContextCore {
        &self.handle.kept().1
    }

    pub(super) fn arm(&self, solicited: bool) -> Result<()> {
        const OPERATION: Action = Action::ArmCompletionQueue;
        if self.handle.kept().0.is_none() {
            return Err(Error::invalid(OPERATION, "it was built without a channel"));
        }
        // SAFETY: the queue is live.
        sys::check(unsafe { provider::req_notify_cq(self.raw(), solicited) })
            .map_err(|error| self.context().failure(OPERATION, &error))
    }
}

impl fmt::Debug for CompletionQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue")
            .field("capacity", &self.capacity())
            .field("unreserved", &self.unreserved())
            .finish()
    }
}

impl fmt::Debug for CompletionQueueBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueueBuilder").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
