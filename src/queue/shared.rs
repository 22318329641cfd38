//! One receive queue for many queue pairs.

use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, ptr};

use super::refusal::{poisoned, wrong_queue};
use crate::completion::{Completion, IdRange, QueueKind};
use crate::device::Features;
use crate::device::quirks::post_error;
use crate::error::{Action, Error, ErrorKind, Rejected, Result, at_most, one_to};
use crate::inflight::{Done, Slab};
use crate::memory::{Buffer, DomainCore, PagedUse, ProtectionDomain};
use crate::parent::{Borrowed, Parent};
use crate::post::{Failure, admit_paged, admit_receive, post_receive};
use crate::request::Receive;
use crate::support::lock;
use crate::sys::{self, Handle, provider};

const CREATE: Action = Action::MakeSharedQueue;

/// Receives that any of many queue pairs can use, so that memory does not grow with their number.
///
/// Its completions have the kind [`SharedReceive`](QueueKind::SharedReceive) and its own key, and
/// [`Completion::queue_pair_number`] tells the connection. They arrive in any order, and survive
/// the end of their queue pair. [`QueuePair::wait`](super::QueuePair::wait) never returns them, and a
/// dropped one keeps its buffer here until the queue is closed. The completion queue needs this
/// queue's depth once, and each queue pair's send depth and one more.
///
/// Threads can share it; each call takes its lock.
#[doc(alias = "ibv_srq")]
pub struct SharedReceiveQueue<'pd> {
    pub(super) core: Arc<SharedCore>,
    _domain: Borrowed<'pd>,
}

pub(super) struct SharedCore {
    handle: Handle<sys::ibv_srq, (Mutex<Slab>, Arc<DomainCore>)>,
    pub(super) depth: usize,
    /// The number of its first id range, which no other live queue has.
    pub(super) id_range: usize,
    full: Error,
}

/// The settings of a new [`SharedReceiveQueue`].
#[derive(Clone)]
pub struct SharedReceiveQueueBuilder<'pd> {
    domain: Arc<DomainCore>,
    depth: usize,
    key: u32,
    borrowed: Borrowed<'pd>,
}

impl<'pd> SharedReceiveQueueBuilder<'pd> {
    setters! {
        /// The number that its completions and events carry. The default is 0.
        key: u32;
    }

    /// Makes the queue.
    ///
    /// C: [`ibv_create_srq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_srq.3).
    ///
    /// # Errors
    /// If the adapter has no shared receive queues, or none that deep.
    #[doc(alias = "ibv_create_srq")]
    pub fn build(self) -> Result<SharedReceiveQueue<'pd>> {
        let Self { domain, depth, key, borrowed } = self;
        let context = domain.context();
        if !context.capabilities.has(Features::SHARED_RECEIVE_QUEUES) {
            return Err(Error::unsupported(CREATE, context.name(), "shared receive queues"));
        }
        one_to(CREATE, "the depth", depth, context.capabilities.max_shared_receives)?;
        let slab = Slab::new(IdRange::new(QueueKind::SharedReceive, key)?, depth);
        let mut wanted = sys::ibv_srq_init_attr::default();
        wanted.srq_context = ptr::without_provenance_mut(key as usize);
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth as u32, 1);
        // SAFETY: the domain is live, and `wanted` outlives the call.
        let raw = sys::create(|| unsafe { domain.verbs().ibv_create_srq(domain.raw(), &mut wanted) });
        let (raw, id_range) = (raw.map_err(|error| context.failure(CREATE, &error))?, slab.id_range());
        // SAFETY: the queue was just made.
        let handle = unsafe { Handle::new(domain.verbs(), raw, (Mutex::new(slab), domain)) };
        Ok(SharedReceiveQueue {
            core: Arc::new(SharedCore { handle, depth, id_range, full: Error::full() }),
            _domain: borrowed,
        })
    }
}

impl SharedCore {
    pub(super) fn raw(&self) -> *mut sys::ibv_srq {
        self.handle.raw()
    }

    pub(super) fn domain(&self) -> &DomainCore {
        &self.handle.kept().1
    }
}

impl<'pd> SharedReceiveQueue<'pd> {
    /// Makes a queue for `depth` receives.
    ///
    /// # Errors
    /// Those of [`SharedReceiveQueueBuilder::build`].
    pub fn new<'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, depth: usize) -> Result<Self> {
        Self::builder(domain, depth).build()
    }

    /// Starts a queue with more settings.
    pub fn builder<'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        depth: usize,
    ) -> SharedReceiveQueueBuilder<'pd> {
        SharedReceiveQueueBuilder {
            domain: Arc::clone(&domain.parent().core),
            depth,
            key: 0,
            borrowed: Borrowed::default(),
        }
    }

    /// Posts one receive.
    ///
    /// C: [`ibv_post_srq_recv`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_post_srq_recv.3).
    ///
    /// # Errors
    /// As for [`QueuePair::post`](super::QueuePair::post); also if the buffer has no capacity.
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post(&self, Receive { sink: mut buffer, tag }: Receive<Buffer>) -> Result<(), Rejected<Buffer>> {
        let (core, mut slab) = (&self.core, lock(&self.core.handle.kept().0));
        let admitted = admit_receive(&mut buffer, core.domain().id(), 1).and_then(|len| {
            if slab.is_poisoned() {
                return Err(poisoned());
            }
            admit_paged(&buffer, PagedUse::SharedReceive, core.domain().context())?;
            let vacancy = slab.vacancy()?.ok_or_else(|| core.full.clone())?;
            one_to(Action::Post, "the buffer's capacity", len, len)?;
            Ok((vacancy, len))
        });
        let (vacancy, len) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return Err(Rejected::new(error, buffer)),
        };
        // SAFETY: the buffer was admitted, and is one segment. The queue is live, and the slab takes the
        // buffer below unless the post was refused.
        let posted = unsafe {
            post_receive(vacancy.id(), None, &buffer, len, |request, bad| {
                provider::post_srq_recv(core.raw(), request, bad)
            })
        };
        if let Err(Failure::Refused(_, code)) = posted {
            return Err(Rejected::new(
                core.domain().context().failure(Action::Post, &post_error(code)),
                buffer,
            ));
        }
        vacancy.fill(tag, buffer);
        posted.map_err(|(Failure::Refused(_, code) | Failure::Uncertain(code))| {
            slab.poison();
            Rejected::kept(poisoned().with_errno(post_error(code).raw_os_error()))
        })
    }

    /// Ends the receive that `completion` is for.
    ///
    /// # Errors
    /// [`WrongQueue`](ErrorKind::WrongQueue), with the completion.
    pub fn complete(&self, completion: Completion) -> Result<Done, Rejected<Completion>> {
        let invalidation_flags = self.core.domain().context().quirks.invalidation_flags;
        lock(&self.core.handle.kept().0).complete(completion, invalidation_flags).map_err(wrong_queue)
    }

    /// How many more receives it takes now.
    pub fn room(&self) -> usize {
        self.core.depth - self.in_flight()
    }

    /// How many receives are posted and have not been handed in.
    pub fn in_flight(&self) -> usize {
        lock(&self.core.handle.kept().0).in_flight()
    }

    /// Asks for one [`SHARED_QUEUE_LIMIT`](crate::AsyncEventKind::SHARED_QUEUE_LIMIT) event when
    /// fewer than `limit` receives are left.
    ///
    /// C: [`ibv_modify_srq`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_modify_srq.3).
    ///
    /// # Errors
    /// If `limit` is above the depth.
    #[doc(alias = "ibv_modify_srq", alias = "srq_limit")]
    pub fn arm(&self, limit: usize) -> Result<()> {
        const OPERATION: Action = Action::ArmSharedQueue;
        at_most(OPERATION, "the number of receives", limit, self.core.depth)?;
        let mut attributes = sys::ibv_srq_attr::default();
        attributes.srq_limit = limit as u32;
        // SAFETY: the queue is live, and `attributes` outlives the call.
        sys::check(unsafe {
            self.core.handle.verbs().ibv_modify_srq(self.as_raw(), &mut attributes, sys::IBV_SRQ_LIMIT as i32)
        })
        .map_err(|error| self.core.domain().context().failure(OPERATION, &error))
    }

    /// Destroys the queue, and returns the receives that it still had.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) while a queue pair or a builder uses it; it comes back. If the
    /// adapter refuses to destroy it, its buffers leak.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn close(self) -> Result<Vec<Done>, Rejected<Self>> {
        const OPERATION: Action = Action::CloseSharedQueue;
        let core = Arc::try_unwrap(self.core).map_err(|core| {
            let error = Error::new(ErrorKind::InUse, OPERATION, "a queue pair or a builder still uses it");
            Rejected::new(error, Self { core, _domain: Borrowed::default() })
        })?;
        let (slab, _) = core.handle.destroy().map_err(|(handle, error)| {
            Rejected::kept(handle.kept().1.context().failure(OPERATION, &error))
        })?;
        Ok(slab.into_inner().unwrap_or_else(PoisonError::into_inner).end())
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_srq {
        self.core.raw()
    }
}

impl fmt::Debug for SharedReceiveQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue")
            .field("depth", &self.core.depth)
            .field("in_flight", &self.in_flight())
            .finish()
    }
}

impl fmt::Debug for SharedReceiveQueueBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueueBuilder")
            .field("depth", &self.depth)
            .field("key", &self.key)
            .finish()
    }
}
