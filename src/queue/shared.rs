//! One receive queue for many queue pairs.

use std::sync::{Arc, Mutex};
use std::{fmt, mem, ptr};

use super::done::{Operation, Record};
use super::outbound::{POST, poisoned, post_error, wrong_queue};
use super::post::list_segments;
use super::receive::{admit, arrived, post_receive};
use super::{Done, Receive};
use crate::completion::{Completion, Lane, QueueKind};
use crate::device::Features;
use crate::error::{Error, ErrorKind, Outcome, Rejected, Result, Status, at_most, one_to};
use crate::memory::{Buffer, DomainCore, ProtectionDomain};
use crate::parent::{Borrowed, Parent};
use crate::support::lock;
use crate::sys::{self, Handle};

const CREATE: &str = "make a shared receive queue";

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
    /// The number of its first lane, which no other live queue has.
    pub(super) lane: usize,
    full: Error,
}

/// Invariant: a posted receive's record is in slot `id % slots.len()` until a completion with that
/// whole id arrives. Fewer than half of the slots are taken.
struct Slab {
    slots: Box<[Option<Record>]>,
    posted: usize,
    next: u64,
    lane: Lane,
    poisoned: bool,
}

impl Slab {
    fn slot(&mut self, id: u64) -> &mut Option<Record> {
        let mask = self.slots.len() - 1;
        &mut self.slots[id as usize & mask]
    }

    /// An unused id whose slot is free.
    fn free_id(&mut self) -> Result<u64> {
        if self.next >= self.lane.worn_at() {
            self.lane = self.lane.successor()?;
            self.next = self.lane.first();
        }
        while self.slot(self.next).is_some() {
            self.next += 1;
        }
        self.next += 1;
        Ok(self.next - 1)
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        mem::take(&mut self.lane).release(self.next);
    }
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
        let lane = Lane::new(QueueKind::SharedReceive, key)?;
        let slots = (0..(2 * depth + 1).next_power_of_two()).map(|_| None).collect();
        let slab = Slab { slots, posted: 0, next: lane.first(), lane, poisoned: false };
        let mut wanted = sys::ibv_srq_init_attr::default();
        wanted.srq_context = ptr::without_provenance_mut(key as usize);
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth as u32, 1);
        // SAFETY: the domain is live, and `wanted` outlives the call.
        let raw = sys::create(|| unsafe { sys::ibv_create_srq(domain.raw(), &mut wanted) });
        let (raw, lane) = (raw.map_err(|error| context.failure(CREATE, &error))?, Lane::number(slab.next));
        // SAFETY: the queue was just made.
        let handle = unsafe { Handle::new(raw, (Mutex::new(slab), domain)) };
        Ok(SharedReceiveQueue {
            core: Arc::new(SharedCore { handle, depth, lane, full: Error::full() }),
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
        let admitted = admit(&buffer, core.domain().id(), 1).and_then(|len| match len {
            _ if slab.poisoned => Err(poisoned()),
            _ if slab.posted == core.depth => Err(core.full.clone()),
            _ => one_to(POST, "the buffer's capacity", len, len).and_then(|()| Ok((slab.free_id()?, len))),
        });
        let (id, len) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return Err(Rejected::new(error, buffer)),
        };
        let mut segment = sys::ibv_sge::default();
        // SAFETY: a buffer is one segment. The queue is live, and the slab takes the buffer below
        // unless the post was refused.
        let posted = unsafe {
            let count = list_segments(&mut segment, &buffer, len, true);
            post_receive(id, &mut segment, count, |request, bad| {
                sys::ibv_post_srq_recv(core.raw(), request, bad)
            })
        };
        if let Err((true, code)) = posted {
            return Err(Rejected::new(core.domain().context().failure(POST, &post_error(code)), buffer));
        }
        buffer.truncate(0);
        *slab.slot(id) = Some(Record::new(id, tag, Operation::Receive, Some(buffer)));
        slab.posted += 1;
        slab.poisoned = posted.is_err();
        posted.map_err(|(_, code)| Rejected::kept(poisoned().with_errno(post_error(code).raw_os_error())))
    }

    /// Ends the receive that `completion` is for.
    ///
    /// # Errors
    /// [`WrongQueue`](ErrorKind::WrongQueue), with the completion.
    pub fn complete(&self, completion: Completion) -> Result<Done, Rejected<Completion>> {
        let mut slab = lock(&self.core.handle.kept().0);
        let Some(mut record) = slab.slot(completion.id()).take_if(|record| record.id == completion.id())
        else {
            return Err(wrong_queue(completion));
        };
        slab.posted -= 1;
        let (mut status, mut left) = (completion.status(), completion.raw.byte_len as usize);
        if status == Status::SUCCESS {
            arrived(&mut record, &completion.raw, &mut left, self.core.domain().context());
            status = if left == 0 { status } else { Status::LOCAL_LENGTH };
        }
        if status != Status::SUCCESS {
            record.settle(Outcome::of(status, None));
        }
        Ok(Done { record })
    }

    /// How many more receives it takes now.
    pub fn room(&self) -> usize {
        self.core.depth - self.in_flight()
    }

    /// How many receives are posted and have not been handed in.
    pub fn in_flight(&self) -> usize {
        lock(&self.core.handle.kept().0).posted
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
        const OPERATION: &str = "arm a shared receive queue";
        at_most(OPERATION, "the number of receives", limit, self.core.depth)?;
        let mut attributes = sys::ibv_srq_attr::default();
        attributes.srq_limit = limit as u32;
        // SAFETY: the queue is live, and `attributes` outlives the call.
        sys::check(unsafe { sys::ibv_modify_srq(self.as_raw(), &mut attributes, sys::IBV_SRQ_LIMIT as i32) })
            .map_err(|error| self.core.domain().context().failure(OPERATION, &error))
    }

    /// Destroys the queue, and returns the receives that it still had.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) while a queue pair or a builder uses it; it comes back. If the
    /// adapter refuses to destroy it, its buffers leak.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn close(self) -> Result<Vec<Done>, Rejected<Self>> {
        const OPERATION: &str = "close a shared receive queue";
        let core = Arc::try_unwrap(self.core).map_err(|core| {
            let error = Error::new(ErrorKind::InUse, OPERATION, "a queue pair or a builder still uses it");
            Rejected::new(error, Self { core, _domain: Borrowed::default() })
        })?;
        let (slab, _) = core.handle.destroy().map_err(|(handle, error)| {
            Rejected::kept(handle.kept().1.context().failure(OPERATION, &error))
        })?;
        let mut records: Vec<_> = lock(&slab).slots.iter_mut().filter_map(Option::take).collect();
        records.sort_by_key(|record| record.id);
        records.iter_mut().for_each(|record| record.settle(Outcome::Flushed(None)));
        Ok(records.into_iter().map(|record| Done { record }).collect())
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
