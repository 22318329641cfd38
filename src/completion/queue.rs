use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, ptr};

use super::channel::{ChannelCore, CompletionChannel, Subscription};
use super::direct::DirectQueue;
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
    /// Invariant: `poll` takes `polled`. They are the provider's function and the C queue, or else those of `direct`.
    pub(super) poll: provider::PollCq,
    pub(super) polled: Polled,
    pub(super) direct: Option<Arc<DirectQueue>>,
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

/// What [`CompletionCore::poll`] is called with.
pub(super) struct Polled(pub(super) *mut sys::ibv_cq);

// SAFETY: what it points at belongs to no thread, and locks itself.
unsafe impl Send for Polled {}
// SAFETY: as above.
unsafe impl Sync for Polled {}

/// The settings of a new [`CompletionQueue`].
#[derive(Clone)]
pub struct CompletionQueueBuilder<'ctx> {
    context: Arc<ContextCore>,
    channel: Option<Arc<ChannelCore>>,
    capacity: usize,
    key: u32,
    vector: usize,
    timestamps: bool,
    direct: bool,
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
        /// Makes it a queue for [direct](crate::PostingPath::Direct) queue pairs, and for no others. It then has no
        /// timestamps, and cannot be resized. Untested on hardware.
        #[doc(alias = "mlx5dv_init_obj")]
        direct: bool;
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
        let Self { context, channel, capacity, key, vector, timestamps, direct, borrowed } = self;
        let limits = &context.capabilities;
        one_to(CREATE, "the capacity", capacity, limits.max_completions)?;
        at_most(CREATE, "the vector", vector, limits.completion_vectors.saturating_sub(1))?;
        channel
            .iter()
            .try_for_each(|channel| context.same_as(channel.handle.kept(), CREATE, "the channel"))?;
        if timestamps && !limits.has(Features::TIMESTAMPS) {
            return Err(Error::unsupported(CREATE, context.name(), "completion timestamps"));
        }
        let mlx5 = direct.then(|| context.mlx5(CREATE)).transpose()?;
        if direct && timestamps {
            return Err(Error::new(ErrorKind::Unsupported, CREATE, "a direct queue has no timestamps"));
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
        // SAFETY: the queue was just made.
        let handle = unsafe { Handle::new(context.verbs(), raw, (channel.map(Subscription::new), context)) };
        let context = &handle.kept().1;
        // SAFETY: the library provides the context. The core keeps the queue, and polls and arms only through the result.
        let direct = mlx5.map(|mlx5| unsafe {
            let memory = mlx5.take_queue(raw.as_ptr()).map_err(|error| context.failure(CREATE, &error))?;
            DirectQueue::new(memory).map(Arc::new).ok_or_else(|| context.unknown_rings(CREATE))
        });
        let direct = direct.transpose()?;
        let (poll, polled) = match &direct {
            Some(direct) => (DirectQueue::poll as provider::PollCq, Arc::as_ptr(direct).cast_mut().cast()),
            None => (poll, raw.as_ptr()),
        };
        let core = Arc::new(CompletionCore {
            handle,
            poll,
            polled: Polled(polled),
            direct,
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
            direct: false,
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

    /// Whether it was built [for the direct path](CompletionQueueBuilder::direct).
    pub fn is_direct(&self) -> bool {
        self.core.is_direct()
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
    /// If `capacity` is below what is reserved or above the adapter's limit, or the adapter cannot resize,
    /// or the queue is [direct](CompletionQueueBuilder::direct).
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&self, capacity: usize) -> Result<()> {
        const OPERATION: Action = Action::ResizeCompletionQueue;
        let context = self.core.context();
        if self.is_direct() {
            return Err(Error::new(ErrorKind::Unsupported, OPERATION, "it is direct")
                .with_help("build it with the capacity that it will need"));
        }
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

    pub(crate) fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    pub(crate) fn context(&self) -> &ContextCore {
        &self.handle.kept().1
    }

    pub(super) fn arm(&self, solicited: bool) -> Result<()> {
        const OPERATION: Action = Action::ArmCompletionQueue;
        if self.handle.kept().0.is_none() {
            return Err(Error::invalid(OPERATION, "it was built without a channel"));
        }
        if let Some(direct) = &self.direct {
            // SAFETY: it is of this queue, and `ChannelCore::read` acknowledges each event.
            unsafe { direct.arm(self.raw(), solicited) };
            return Ok(());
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
