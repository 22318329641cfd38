//! Making a queue pair.

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use super::address::HEADER;
use super::connect::FULL_MEMBER;
use super::core::{Kept, PairCore, Ties};
use super::outbound::{Limits, Outbound};
use super::post::Poster;
use super::receive::{Inbound, LONGEST, MOST_SEGMENTS};
use super::ring::Ring;
use super::shared::SharedCore;
use super::{
    Connectionless, QueuePair, ReceiveQueue, Reliable, SendQueue, Sender, SharedReceiveQueue, Transport,
    Unconnected, Unreliable,
};
use crate::completion::{CompletionChannel, CompletionCore, CompletionQueue, Lane, QueueKind, Reservation};
use crate::device::{Features, Mtu, Port};
use crate::error::{Error, ErrorKind, Result, at_most, one_to};
use crate::memory::{Buffer, DomainCore, ProtectionDomain};
use crate::parent::{Borrowed, Parent};
use crate::sys::{self, Handle};

const CREATE: &str = "make a queue pair";
/// Above what any adapter takes.
const MOST_INLINE: usize = 4096;
/// Its provider's `ibv_wr_complete` finishes only the last request of a batch.
const BROADCOM: u32 = 0x14e4;

/// The C calls that post a queue pair's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PostingPath {
    /// `ibv_wr_*`, the cheaper one. Windows, and requests without exactly one segment, still use the other.
    Extended,
    /// `ibv_post_send`, which every adapter has.
    Classic,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) key: u32,
    send_depth: usize,
    receive_depth: usize,
    max_segments: usize,
    max_inline: usize,
    posting_path: Option<PostingPath>,
    pub(super) windows: bool,
    port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) partition_index: u16,
    pub(super) mtu: Option<Mtu>,
    pub(super) read_depth: u8,
    pub(super) ack_timeout: Duration,
    pub(super) retries: u8,
    pub(super) receiver_retries: u8,
    pub(super) traffic_class: u8,
    pub(super) service_level: u8,
    pub(super) queue_key: u32,
}

/// The settings of a new [`QueuePair`]. Every one has a default.
#[derive(Clone)]
pub struct QueuePairBuilder<'pd> {
    pub(crate) domain: Arc<DomainCore>,
    /// For sends, then for receives if they go elsewhere.
    completions: [Option<Arc<CompletionCore>>; 2],
    shared: Option<Arc<SharedCore>>,
    settings: Settings,
    _domain: Borrowed<'pd>,
}

impl<'pd> QueuePair<'pd> {
    /// Starts a queue pair that can use the memory of `domain`.
    pub fn builder<'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> QueuePairBuilder<'pd> {
        let settings = Settings {
            key: 0,
            send_depth: 64,
            receive_depth: 63,
            max_segments: 1,
            max_inline: 32,
            posting_path: None,
            windows: domain.parent().core.context().capabilities.has_sound_windows(),
            port: None,
            gid_index: None,
            partition_index: 0,
            mtu: None,
            read_depth: 16,
            ack_timeout: Duration::from_millis(67),
            retries: 7,
            receiver_retries: 7,
            traffic_class: 0,
            service_level: 0,
            queue_key: 0x1111_1111,
        };
        let domain = Arc::clone(&domain.parent().core);
        QueuePairBuilder {
            domain,
            completions: [None, None],
            shared: None,
            settings,
            _domain: Borrowed::default(),
        }
    }
}

impl<'pd> QueuePairBuilder<'pd> {
    setters! {
        /// The number that its completions and events carry, such as an index into the program's
        /// table of connections. The default is 0.
        key: u32 => settings;
        /// How many send-queue requests can be in flight. The default is 64.
        #[doc(alias = "max_send_wr")]
        send_depth: usize => settings;
        /// How many receives can be posted. The default is 63, which makes 128 completions in all.
        #[doc(alias = "max_recv_wr")]
        receive_depth: usize => settings;
        /// How many pieces a request can gather from or scatter to, at most 31. The default is 1.
        #[doc(alias = "max_send_sge", alias = "max_recv_sge")]
        max_segments: usize => settings;
        /// The longest `&[u8]` that a request can copy inline. The default is 32.
        #[doc(alias = "max_inline_data")]
        max_inline: usize => settings;
        /// Insists on one way of posting. By default it is the extended one where the adapter has it,
        /// except on Broadcom's.
        posting_path: PostingPath => settings;
        /// Whether [loans](super::Loan) use memory windows where the adapter has them. They do by
        /// default, except on Soft-RoCE, where invalidating a window twice crashes the kernel.
        windows: bool => settings;
        /// The port to use. The default is the first active one.
        port: u8 => settings;
        /// The GID to use. By default it is RoCE v2 with a routable address, of the peer's family if known.
        gid_index: u8 => settings;
        /// The slot of the port's partition table to use. The default is 0.
        #[doc(alias = "pkey_index")]
        partition_index: u16 => settings;
        /// The largest MTU to use. The connection gets the smaller of the two ends'.
        mtu: Mtu => settings;
        /// The most reads and atomics under way, in each direction. The default is 16, or the adapter's limit.
        #[doc(alias = "max_rd_atomic")]
        read_depth: u8 => settings;
        /// How long to wait for an acknowledgement, rounded up to 4.096 µs times a power of two. The
        /// default is 67 ms.
        ack_timeout: Duration => settings;
        /// How often to resend without an acknowledgement, at most 7, which is the default. Soft-RoCE
        /// gets at most 6, because it takes 7 to mean without end.
        #[doc(alias = "retry_cnt")]
        retries: u8 => settings;
        /// How often to resend, 0.64 ms apart, while the peer has no receive posted. 7, the default, means
        /// without end.
        #[doc(alias = "rnr_retry")]
        receiver_retries: u8 => settings;
        /// The traffic class: on RoCE v2, the IP header's DSCP and ECN byte.
        traffic_class: u8 => settings;
        /// The InfiniBand service level, at most 15.
        service_level: u8 => settings;
        /// The key that datagrams to this queue pair must carry. The default is `0x1111_1111`.
        #[doc(alias = "qkey")]
        queue_key: u32 => settings;
    }

    /// Reports sends and receives to `queue`, where it reserves both depths and one more entry.
    ///
    /// Without one, the queue pair gets a queue of its own, which only [`wait`](QueuePair::wait) polls.
    #[must_use]
    pub fn completion_queue<'ctx>(mut self, queue: impl Parent<'pd, CompletionQueue<'ctx>>) -> Self {
        self.completions[0] = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Reports receives to another queue than sends.
    #[must_use]
    pub fn receive_completion_queue<'ctx>(mut self, queue: impl Parent<'pd, CompletionQueue<'ctx>>) -> Self {
        self.completions[1] = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Takes receives from `queue` instead of a queue of its own. It needs a completion queue, where
    /// the shared queue's depth is reserved once. Datagram queue pairs cannot share.
    #[must_use]
    pub fn shared_receive_queue<'a>(mut self, queue: impl Parent<'pd, SharedReceiveQueue<'a>>) -> Self {
        self.shared = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Makes a [`Reliable`] queue pair.
    ///
    /// C: [`ibv_create_qp`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_qp.3).
    ///
    /// # Errors
    /// If a setting is beyond the adapter, the port is not active, the completion queue has too
    /// little room, or the queue's memory cannot be pinned.
    #[doc(alias = "ibv_create_qp")]
    pub fn build(&self) -> Result<QueuePair<'pd, Reliable, Unconnected>> {
        self.create()
    }

    /// Makes an [`Unreliable`] queue pair.
    ///
    /// # Errors
    /// Those of [`build`](Self::build).
    pub fn build_unreliable(&self) -> Result<QueuePair<'pd, Unreliable, Unconnected>> {
        self.create()
    }

    /// Makes a [`Connectionless`] queue pair, which is ready at once.
    ///
    /// # Errors
    /// Those of [`build`](Self::build).
    pub fn build_connectionless(&self) -> Result<QueuePair<'pd, Connectionless>> {
        self.create()?.start()
    }

    fn check(&self, datagram: bool) -> Result<()> {
        let (settings, context) = (&self.settings, self.domain.context());
        let limits = &context.capabilities;
        one_to(CREATE, "the send depth", settings.send_depth, limits.max_queue_depth.saturating_sub(1))?;
        at_most(CREATE, "the receive depth", settings.receive_depth, limits.max_queue_depth)?;
        let segments = limits.max_segments.saturating_sub(datagram.into()).min(MOST_SEGMENTS - 1);
        one_to(CREATE, "the number of segments", settings.max_segments, segments)?;
        at_most(CREATE, "the number of retries", settings.retries.max(settings.receiver_retries).into(), 7)?;
        at_most(CREATE, "the service level", settings.service_level.into(), 15)?;
        one_to(CREATE, "the read depth", settings.read_depth.into(), 255)?;
        for queue in self.completions.iter().flatten() {
            context.same_as(queue.context(), CREATE, "the completion queue")?;
        }
        let cause = match &self.shared {
            Some(_) if datagram => "a datagram queue pair cannot use a shared receive queue",
            Some(shared) if shared.domain().id() != self.domain.id() => {
                "the shared receive queue is in another domain"
            }
            Some(_) if self.completions.iter().all(Option::is_none) => {
                "a shared receive queue needs a completion queue to report to"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(CREATE, cause))
    }

    /// Reserves room for the send ring and the receive ring, making a completion queue if need be.
    fn reserve(&self, domain: &ProtectionDomain<'_>, rings: [&Ring; 2]) -> Result<[Reservation; 2]> {
        let (sends, receives) = (rings[0].depth() + 1, rings[1].depth());
        let send = match &self.completions[0] {
            Some(queue) => Arc::clone(queue),
            None => {
                let channel = CompletionChannel::new(domain.context())?;
                let queue =
                    CompletionQueue::builder(domain.context(), sends + receives).channel(&channel).build()?;
                Arc::clone(&queue.core)
            }
        };
        let receive = self.completions[1].as_ref().unwrap_or(&send);
        if Arc::ptr_eq(&send, receive) {
            Reservation::check(&send, sends + receives)?;
        }
        let (entries, lane) =
            self.shared.as_ref().map_or((receives, rings[1].lane()), |queue| (queue.depth, queue.lane));
        Ok([
            Reservation::new(&send, sends, rings[0].lane(), false)?,
            Reservation::new(receive, entries, lane, self.shared.is_some())?,
        ])
    }

    fn create<T: Transport>(&self) -> Result<QueuePair<'pd, T, Unconnected>> {
        self.check(T::DATAGRAM)?;
        let (mut settings, context) = (self.settings.clone(), self.domain.context());
        let Settings { key, send_depth, max_segments: segments, max_inline, .. } = settings;
        settings.windows &= T::CODE == sys::IBV_QPT_RC && context.capabilities.has(Features::WINDOWS);
        let port = Port::usable(context, settings.port)?;
        if port.partition_key(settings.partition_index)? & !FULL_MEMBER == 0 {
            let cause = format!("slot {} of the port's partition table is empty", settings.partition_index);
            return Err(Error::invalid(CREATE, cause).with_help(
                "choose the `partition_index` of a partition that the subnet manager put the port in",
            ));
        }
        settings.gid_index.map(|index| port.usable_gid(Some(index))).transpose()?;

        let domain = ProtectionDomain::from_core(Arc::clone(&self.domain));
        let receive_depth = if self.shared.is_some() { 0 } else { settings.receive_depth };
        let sends = Ring::new(Lane::new(QueueKind::Send, key)?, send_depth, segments, true);
        let mut receives = Ring::new(Lane::new(QueueKind::Receive, key)?, receive_depth, segments, false);
        if T::DATAGRAM {
            let slots = receives.records.capacity();
            receives.senders =
                (0..slots).map(|_| Arc::new(Sender::new(&sys::ibv_wc::default(), [0; HEADER]))).collect();
            receives.headers = Some(Buffer::with_capacity(&domain, slots * HEADER)?);
        }
        let reservations = self.reserve(&domain, [&sends, &receives])?;

        let mut wanted = sys::ibv_qp_init_attr::default();
        (wanted.qp_type, wanted.qp_context) = (T::CODE, ptr::without_provenance_mut(key as usize));
        (wanted.send_cq, wanted.recv_cq) = (reservations[0].queue.raw(), reservations[1].queue.raw());
        wanted.srq = self.shared.as_ref().map_or(ptr::null_mut(), |queue| queue.raw());
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (send_depth as u32 + 1, segments as u32);
        if self.shared.is_none() {
            (wanted.cap.max_recv_wr, wanted.cap.max_recv_sge) =
                (receive_depth.max(1) as u32, segments as u32 + u32::from(T::DATAGRAM));
        }
        wanted.cap.max_inline_data = max_inline.min(MOST_INLINE) as u32;
        let (raw, extended) = self.create_raw(&mut wanted, settings.windows)?;

        let shared = self.shared.as_ref().map(|_| Arc::clone(&reservations[1].queue));
        let kept = Kept {
            reservations,
            parked: Mutex::default(),
            shared: self.shared.clone(),
            domain: Arc::clone(&self.domain),
        };
        // SAFETY: the queue pair was just made, and its number never changes.
        let (handle, number) = unsafe { (Handle::new(raw, kept), raw.as_ref().qp_num) };
        // hns grants less than it was asked for, instead of refusing.
        at_most(CREATE, "the inline size", max_inline, wanted.cap.max_inline_data as usize)?;
        let mtu = settings.mtu.unwrap_or(Mtu::MAX).min(port.mtu());
        let message = if T::DATAGRAM { mtu.bytes() } else { port.max_message_size().min(LONGEST) };
        let core = Arc::new(PairCore {
            ties: Ties {
                pair: raw.as_ptr(),
                groups: Mutex::default(),
                loans: Mutex::default(),
                shared: shared.map(|queue| (queue, number)),
            },
            handle,
            number,
            settings,
            port,
            gid: Default::default(),
            first_sequence_number: RandomState::new().hash_one(number) as u32 & 0xff_ffff,
            first_failure: Default::default(),
            full: Error::full(),
        });
        core.initialize(T::DATAGRAM)?;

        // SAFETY: the poster goes into `Outbound` beside `core`, and is the queue pair's only one.
        let poster =
            unsafe { Poster::new(raw.as_ptr(), extended, T::DATAGRAM, send_depth, segments, max_inline) };
        let poster = poster.ok_or_else(|| {
            Error::new(ErrorKind::OutOfResources, CREATE, "there is no memory for its requests")
        })?;
        if self.settings.posting_path == Some(PostingPath::Extended) && !poster.is_extended() {
            return Err(Error::unsupported(CREATE, context.name(), "the ibv_wr_* calls"));
        }
        let limits = Limits {
            message,
            domain: self.domain.id(),
            inline: max_inline.min(message),
            segments,
            read_segments: segments.min(context.capabilities.max_read_segments.max(1)),
            atomics: context.capabilities.has(Features::ATOMICS),
        };
        trace!(number, key, send_depth, receive_depth, extended = poster.is_extended(), "queue pair made");
        let outbound = Outbound { ring: sends, limits, poster, core: Arc::clone(&core) };
        Ok(QueuePair::new(
            SendQueue { inner: outbound, _markers: (Borrowed::default(), PhantomData) },
            ReceiveQueue { inner: Inbound { ring: receives, segments, core }, _domain: Borrowed::default() },
        ))
    }

    /// The C queue pair, and its extended form if it has one. `wanted` gets the inline size granted.
    fn create_raw(
        &self,
        wanted: &mut sys::ibv_qp_init_attr,
        windows: bool,
    ) -> Result<(NonNull<sys::ibv_qp>, *mut sys::ibv_qp_ex)> {
        let context = self.domain.context();
        if self.settings.posting_path != Some(PostingPath::Classic)
            && context.capabilities.vendor_id != BROADCOM
        {
            let mut all = sys::ibv_qp_init_attr_ex::default();
            (all.qp_type, all.qp_context, all.cap) = (wanted.qp_type, wanted.qp_context, wanted.cap);
            (all.send_cq, all.recv_cq, all.srq, all.pd) =
                (wanted.send_cq, wanted.recv_cq, wanted.srq, self.domain.raw());
            all.comp_mask = sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            all.send_ops_flags = operations(wanted.qp_type, context.capabilities.features, windows).into();
            // SAFETY: every object named is live, and `all` outlives the call.
            if let Ok(raw) = sys::create(|| unsafe { sys::ibv_create_qp_ex(context.raw(), &mut all) }) {
                wanted.cap.max_inline_data = all.cap.max_inline_data;
                // SAFETY: the queue pair was just made.
                return Ok((raw, unsafe { sys::ibv_qp_to_qp_ex(raw.as_ptr()) }));
            }
            // Providers decline the extended calls with several errnos; a real obstacle fails again below.
        }
        let (asked, inline) = (*wanted, wanted.cap.max_inline_data);
        let mut create = |inline: u32| -> io::Result<_> {
            *wanted = asked;
            wanted.cap.max_inline_data = inline;
            // SAFETY: every object named is live, and `wanted` outlives the call.
            sys::create(|| unsafe { sys::ibv_create_qp(self.domain.raw(), wanted) })
        };
        create(inline).map(|raw| (raw, ptr::null_mut())).map_err(|error| {
            // No query tells the inline limit, so find it by trying.
            // SAFETY: the queue pair was just made, and is destroyed at once.
            let works = |size: &u32| create(*size).map(|raw| drop(unsafe { Handle::new(raw, ()) })).is_ok();
            let sizes: Vec<u32> =
                (0..inline).filter(|_| error.raw_os_error() == Some(libc::EINVAL)).collect();
            match sizes.partition_point(works).checked_sub(1) {
                Some(most) => {
                    Error::too_large(CREATE, "the inline size", self.settings.max_inline as u64, most as u64)
                        .with_errno(error.raw_os_error())
                }
                None => context.failure(CREATE, &error),
            }
        })
    }
}

/// The operations to ask the provider for.
fn operations(transport: u32, features: Features, windows: bool) -> u32 {
    let mut wanted = sys::IBV_QP_EX_WITH_SEND | sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
    if transport != sys::IBV_QPT_UD {
        wanted |= sys::IBV_QP_EX_WITH_RDMA_WRITE | sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    if transport == sys::IBV_QPT_RC {
        wanted |= sys::IBV_QP_EX_WITH_RDMA_READ;
        if features.contains(Features::ATOMICS) {
            wanted |= sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
        }
    }
    // mlx5 sizes its queue by these flags, so binds are named although `ibv_post_send` posts them.
    let for_windows =
        sys::IBV_QP_EX_WITH_BIND_MW | sys::IBV_QP_EX_WITH_LOCAL_INV | sys::IBV_QP_EX_WITH_SEND_WITH_INV;
    if windows { wanted | for_windows } else { wanted }
}

impl fmt::Debug for QueuePairBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueuePairBuilder").field(&self.settings).finish()
    }
}
