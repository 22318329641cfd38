//! Making the queue pair that a builder describes.

use std::io;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use super::builder::QueuePairBuilder;
use super::core::{Kept, PairCore};
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::pair::QueuePair;
use super::receive::ReceiveQueue;
use super::route::FULL_MEMBER;
use super::send::SendQueue;
use super::settings::Settings;
use super::sizes::{Demands, Sizes};
use super::state::Unconnected;
use crate::completion::{
    CompletionChannel, CompletionCore, CompletionQueue, IdRange, QueueKind, Reservation,
};
use crate::device::quirks::LONGEST_REQUEST;
use crate::device::{Context, Features, Mtu, Port};
use crate::error::{Action, Error, ErrorKind, Result, at_most, one_to};
use crate::inflight::Ring;
use crate::memory::{ProtectionDomain, ThreadDomain};
use crate::parent::Borrowed;
use crate::post::{Limits, MOST_RECEIVE_SEGMENTS, Poster, PostingPath, operations};
use crate::request::transport::Transport;
use crate::sys::{self, Handle};

const CREATE: Action = Action::MakeQueuePair;
/// Above what any adapter takes.
const MOST_INLINE: usize = 4096;

/// A new C queue pair.
struct Made {
    raw: NonNull<sys::ibv_qp>,
    /// Null if it has no extended form.
    extended: *mut sys::ibv_qp_ex,
    /// The inline size that was granted.
    inline: usize,
}

/// Whether providers refuse a size with `errno`. Chelsio's uses `E2BIG`.
fn may_be_too_large(errno: Option<i32>) -> bool {
    matches!(errno, Some(libc::EINVAL | libc::E2BIG))
}

impl<'pd> QueuePairBuilder<'pd> {
    pub(super) fn create<T: Transport>(&self) -> Result<QueuePair<'pd, T, Unconnected>> {
        self.check(T::DATAGRAM)?;
        self.check_direct::<T>()?;
        let (port, demands) = (self.usable_port()?, self.demands_for::<T>());
        let mut refusal = None;
        if self.is_within_limits::<T>(demands.wishes()) {
            match self.create_with(demands.wishes(), &port) {
                Err(error) if may_be_too_large(error.errno()) => refusal = Some(error),
                made => return made,
            }
        }
        let context = Context { core: Arc::clone(self.domain.context()) };
        let queue = CompletionQueue::new(&context, 1)?;
        let errno = refusal.as_ref().and_then(Error::errno);
        let agreed = demands.negotiate(|sizes| self.fits::<T>(sizes, &queue.core));
        match agreed.map_err(|error| error.with_errno(errno))? {
            Some(sizes) => self.create_with(sizes, &port),
            None => Err(refusal.unwrap_or_else(|| self.lacks_transport::<T>())),
        }
    }

    /// The sizes that the program has set, and those that the transport or the adapter leaves no choice of.
    fn demands_for<T: Transport>(&self) -> Demands {
        let (mut demands, context) = (self.demands, self.domain.context());
        let has_windows =
            T::CODE == sys::IBV_QPT_RC && context.capabilities.has(Features::WINDOWS) && !self.is_direct();
        if !has_windows || demands.windows.is_none() && !context.quirks.sound_windows {
            demands.windows = Some(false);
        }
        if self.shared.is_some() {
            demands.receive_depth = Some(0);
        }
        demands
    }

    /// The send queue's slots beyond its depth, for `flush`. One beside the default depth would double the queue.
    fn spare_slots(&self) -> usize {
        self.demands.send_depth.is_some().into()
    }

    /// Whether the limits that the adapter states allow `sizes`. It may have others.
    fn is_within_limits<T: Transport>(&self, sizes: Sizes) -> bool {
        let limits = &self.domain.context().capabilities;
        let segments = limits.max_segments.saturating_sub(T::DATAGRAM.into()).min(MOST_RECEIVE_SEGMENTS - 1);
        sizes.send_depth <= limits.max_queue_depth.saturating_sub(self.spare_slots())
            && sizes.receive_depth <= limits.max_queue_depth
            && sizes.max_segments <= segments
            && sizes.max_inline <= MOST_INLINE
            && (self.completions[0].is_some()
                || sizes.send_depth + sizes.receive_depth < limits.max_completions)
    }

    /// Whether the adapter allows `sizes`. It makes such a queue pair on `queue`, and destroys it. Any other
    /// obstacle, such as the locked-memory limit, is left for the queue pair that is meant to meet.
    fn fits<T: Transport>(&self, sizes: Sizes, queue: &CompletionCore) -> bool {
        if !self.is_within_limits::<T>(sizes) {
            return false;
        }
        match self.create_raw::<T>(self.domain.raw(), sizes, [queue; 2]) {
            Ok(made) => {
                // SAFETY: the queue pair was just made, nothing was posted to it, and it is destroyed at once.
                drop(unsafe { Handle::new(self.domain.verbs(), made.raw, ()) });
                made.inline >= sizes.max_inline
            }
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => false,
            Err(error) => !may_be_too_large(error.raw_os_error()),
        }
    }

    fn lacks_transport<T: Transport>(&self) -> Error {
        let (transport, help) = match T::CODE {
            sys::IBV_QPT_RC => {
                ("reliable connections (RC)", "EFA has datagrams only: use `build_connectionless`")
            }
            sys::IBV_QPT_UC => ("unreliable connections (UC)", "all but EFA have reliable ones: use `build`"),
            _ => ("datagrams (UD)", "iWARP has reliable connections only: use `build`"),
        };
        Error::unsupported(CREATE, self.domain.context().name(), transport).with_help(help)
    }

    fn create_with<T: Transport>(&self, sizes: Sizes, port: &Port) -> Result<QueuePair<'pd, T, Unconnected>> {
        let (settings, context) = (self.settings.clone(), self.domain.context());
        let (Sizes { send_depth, receive_depth, max_segments: segments, .. }, key) = (sizes, settings.key);
        let domain = ProtectionDomain::from_core(Arc::clone(&self.domain));
        let mut sends = Ring::for_sends(IdRange::new(QueueKind::Send, key)?, send_depth, segments);
        if self.spare_slots() == 0 {
            sends.forgo_spare_slot();
        }
        if context.quirks.iwarp {
            sends.expect_sink_keys();
        }
        let receive_ids = IdRange::new(QueueKind::Receive, key)?;
        let receives = match T::DATAGRAM {
            true => Ring::for_datagrams(receive_ids, receive_depth, segments, &domain)?,
            false => Ring::for_receives(receive_ids, receive_depth, segments),
        };
        let reservations = self.reserve(&domain, [&sends, &receives])?;

        let create = |domain| {
            self.create_raw::<T>(domain, sizes, reservations.each_ref().map(|reserved| &*reserved.queue))
        };
        let shared = || self.is_direct().then(|| ThreadDomain::for_doorbells(&self.domain))?;
        let (made, thread_domain) =
            match ThreadDomain::own(&self.domain).or_else(shared).map(|own| (create(own.raw()), own)) {
                Some((Ok(made), own)) => (Ok(made), Some(own)),
                _ => (create(self.domain.raw()), None),
            };
        let Made { raw, extended, inline } = made.map_err(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => self.lacks_transport::<T>().with_errno(error.raw_os_error()),
            _ => context.failure(CREATE, &error),
        })?;
        let kept = Kept {
            reservations,
            rings: Mutex::default(),
            shared: self.shared.clone(),
            thread_domain,
            domain: Arc::clone(&self.domain),
        };
        // SAFETY: the queue pair was just made.
        let handle = unsafe { Handle::new(context.verbs(), raw, kept) };
        // A provider may grant less than it was asked for, instead of refusing.
        at_most(CREATE, "the inline size", self.demands.max_inline.unwrap_or(0), inline)?;
        let max_inline = sizes.max_inline.min(inline);
        let mtu = settings.mtu.unwrap_or(Mtu::MAX).min(port.mtu());
        let message = if T::DATAGRAM { mtu.bytes() } else { port.max_message_size().min(LONGEST_REQUEST) };
        let core = Arc::new(PairCore::new(handle, settings, port.clone(), sizes.windows));
        core.initialize(T::DATAGRAM)?;

        // An iWARP read names one key for its whole sink.
        let read_segments =
            if context.quirks.iwarp { 1 } else { context.capabilities.max_read_segments.max(1) };
        let limits = Limits {
            message,
            domain: self.domain.id(),
            inline: max_inline.min(message),
            segments,
            read_segments: segments.min(read_segments),
            queue_pair: core.id,
            device: Arc::clone(context),
        };
        let mlx5 = self.is_direct().then(|| context.mlx5(CREATE)).transpose()?;
        let slots = [send_depth + self.spare_slots(), receive_depth];
        // SAFETY: `check_direct` has passed and `create_raw` used the library. The results go into the halves, beside `core`.
        let (direct_sends, direct) =
            mlx5.map(|mlx5| unsafe { core.take_rings(mlx5, slots, &limits) }).transpose()?.unzip();
        // SAFETY: the poster goes into `Outbound` beside `core`, and is the queue pair's only one.
        let poster =
            unsafe { Poster::new(raw.as_ptr(), extended, direct_sends, T::DATAGRAM, send_depth, &limits) };
        let poster = poster.ok_or_else(|| {
            Error::new(ErrorKind::OutOfResources, CREATE, "there is no memory for its requests")
        })?;
        if self.settings.posting_path.is_some_and(|path| path != poster.path()) {
            return Err(Error::unsupported(CREATE, context.name(), "the ibv_wr_* calls"));
        }
        trace!(
            number = core.number,
            key,
            send_depth,
            receive_depth,
            extended = poster.path() == PostingPath::Extended,
            "queue pair made"
        );
        let outbound = Outbound {
            ring: sends,
            limits,
            poster,
            core: Arc::clone(&core),
            staged_loans: Default::default(),
        };
        Ok(QueuePair::new(
            SendQueue { inner: outbound, _markers: (Borrowed::default(), PhantomData) },
            ReceiveQueue {
                inner: Inbound { ring: receives, segments, direct, core },
                _domain: Borrowed::default(),
            },
        ))
    }

    /// The port to use, if it is active and has the partition and the GID that were asked for.
    fn usable_port(&self) -> Result<Port> {
        let Settings { port, gid_index, .. } = self.settings;
        let partition_index = self.settings.partition_index();
        let port = Port::usable(self.domain.context(), port)?;
        if port.partition_key(partition_index)? & !FULL_MEMBER == 0 {
            let cause = format!("slot {partition_index} of the port's partition table is empty");
            return Err(Error::invalid(CREATE, cause).with_help(
                "have the subnet manager put the port in a partition; a queue pair of your own can choose another \
                 slot with its `partition_index`",
            ));
        }
        if gid_index.is_some() {
            port.usable_gid(gid_index)?;
        }
        Ok(port)
    }

    /// What to ask the provider for. A datagram's receive has a segment for its header.
    fn attributes<T: Transport>(&self, sizes: Sizes, queues: [&CompletionCore; 2]) -> sys::ibv_qp_init_attr {
        let (Sizes { send_depth, receive_depth, max_segments, max_inline, .. }, key) =
            (sizes, self.settings.key);
        let mut wanted = sys::ibv_qp_init_attr::default();
        (wanted.qp_type, wanted.qp_context) = (T::CODE, ptr::without_provenance_mut(key as usize));
        (wanted.send_cq, wanted.recv_cq) = (queues[0].raw(), queues[1].raw());
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) =
            ((send_depth + self.spare_slots()) as u32, max_segments as u32);
        wanted.cap.max_inline_data = max_inline as u32;
        match &self.shared {
            Some(queue) => wanted.srq = queue.raw(),
            None => {
                wanted.cap.max_recv_wr = receive_depth.max(1) as u32;
                wanted.cap.max_recv_sge = max_segments as u32 + u32::from(T::DATAGRAM);
            }
        }
        wanted
    }

    fn check(&self, datagram: bool) -> Result<()> {
        let (settings, context) = (&self.settings, self.domain.context());
        let Sizes { send_depth, max_segments, .. } = self.demands.wishes();
        one_to(CREATE, "the send depth", send_depth, usize::MAX)?;
        one_to(CREATE, "the number of segments", max_segments, usize::MAX)?;
        at_most(
            CREATE,
            "the number of retries",
            settings.retries().max(settings.receiver_retries()).into(),
            7,
        )?;
        at_most(CREATE, "the service level", settings.service_level().into(), 15)?;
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
                let builder =
                    CompletionQueue::builder(domain.context(), sends + receives).direct(self.is_direct());
                let queue = match builder.clone().channel(&channel).build() {
                    // Early EFA devices have no completion events. A wait then polls.
                    Err(error) if error.errno() == Some(libc::EOPNOTSUPP) => builder.build(),
                    queue => queue,
                }?;
                Arc::clone(&queue.core)
            }
        };
        let receive = self.completions[1].as_ref().unwrap_or(&send);
        if Arc::ptr_eq(&send, receive) {
            Reservation::check(&send, sends + receives)?;
        }
        let (entries, id_range) = self
            .shared
            .as_ref()
            .map_or((receives, rings[1].id_range()), |queue| (queue.depth, queue.id_range));
        Ok([
            Reservation::new(&send, sends, rings[0].id_range(), false)?,
            Reservation::new(receive, entries, id_range, self.shared.is_some())?,
        ])
    }

    /// Makes the C queue pair on `domain`, which is ours or stands for it. It reports sends and receives to `queues`.
    fn create_raw<T: Transport>(
        &self,
        domain: *mut sys::ibv_pd,
        sizes: Sizes,
        queues: [&CompletionCore; 2],
    ) -> io::Result<Made> {
        let (context, verbs) = (self.domain.context(), self.domain.verbs());
        let mut wanted = self.attributes::<T>(sizes, queues);
        if self.settings.posting_path != Some(PostingPath::Classic) && context.quirks.extended_posting {
            let mut all = sys::ibv_qp_init_attr_ex::default();
            (all.qp_type, all.qp_context, all.cap) = (wanted.qp_type, wanted.qp_context, wanted.cap);
            (all.send_cq, all.recv_cq, all.srq, all.pd) =
                (wanted.send_cq, wanted.recv_cq, wanted.srq, domain);
            all.comp_mask = sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            all.send_ops_flags =
                operations(wanted.qp_type, context.capabilities.features, sizes.windows).into();
            if let Some(mlx5) = self.is_direct().then(|| context.mlx5(CREATE).ok()).flatten() {
                // SAFETY: the library provides the context, and every object named is live.
                let raw = unsafe { mlx5.create_pair(context.raw(), &mut all) }?;
                return Ok(Made { raw, extended: ptr::null_mut(), inline: all.cap.max_inline_data as usize });
            }
            // SAFETY: every object named is live, and `all` outlives the call.
            if let Ok(raw) = sys::create(|| unsafe { verbs.ibv_create_qp_ex(context.raw(), &mut all) }) {
                // SAFETY: the queue pair was just made.
                let extended = unsafe { verbs.ibv_qp_to_qp_ex(raw.as_ptr()) };
                return Ok(Made { raw, extended, inline: all.cap.max_inline_data as usize });
            }
            // Providers decline the extended calls with several errnos; a real obstacle fails again below.
        }
        // SAFETY: every object named is live, and `wanted` outlives the call.
        let raw = sys::create(|| unsafe { verbs.ibv_create_qp(domain, &mut wanted) })?;
        Ok(Made { raw, extended: ptr::null_mut(), inline: wanted.cap.max_inline_data as usize })
    }
}
