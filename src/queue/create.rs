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
use super::state::Unconnected;
use crate::completion::{CompletionChannel, CompletionQueue, IdRange, QueueKind, Reservation};
use crate::device::quirks::LONGEST_REQUEST;
use crate::device::{Features, Mtu, Port};
use crate::error::{Action, Error, ErrorKind, Result, at_most, one_to};
use crate::inflight::Ring;
use crate::memory::ProtectionDomain;
use crate::parent::Borrowed;
use crate::post::{Limits, MOST_RECEIVE_SEGMENTS, Poster, PostingPath, operations};
use crate::request::transport::Transport;
use crate::sys::{self, Handle};

const CREATE: Action = Action::MakeQueuePair;
/// Above what any adapter takes.
const MOST_INLINE: usize = 4096;

impl<'pd> QueuePairBuilder<'pd> {
    pub(super) fn create<T: Transport>(&self) -> Result<QueuePair<'pd, T, Unconnected>> {
        self.check(T::DATAGRAM)?;
        let (mut settings, context) = (self.settings.clone(), self.domain.context());
        let Settings { key, send_depth, max_segments: segments, max_inline, .. } = settings;
        settings.windows &= T::CODE == sys::IBV_QPT_RC && context.capabilities.has(Features::WINDOWS);
        let port = self.usable_port()?;

        let domain = ProtectionDomain::from_core(Arc::clone(&self.domain));
        let receive_depth = if self.shared.is_some() { 0 } else { settings.receive_depth };
        let mut sends = Ring::for_sends(IdRange::new(QueueKind::Send, key)?, send_depth, segments);
        if context.quirks.iwarp {
            sends.expect_sink_keys();
        }
        let receive_ids = IdRange::new(QueueKind::Receive, key)?;
        let receives = match T::DATAGRAM {
            true => Ring::for_datagrams(receive_ids, receive_depth, segments, &domain)?,
            false => Ring::for_receives(receive_ids, receive_depth, segments),
        };
        let reservations = self.reserve(&domain, [&sends, &receives])?;

        let mut wanted = self.attributes::<T>(&reservations);
        let (raw, extended) = self.create_raw(&mut wanted, settings.windows)?;
        let kept = Kept {
            reservations,
            rings: Mutex::default(),
            shared: self.shared.clone(),
            domain: Arc::clone(&self.domain),
        };
        // SAFETY: the queue pair was just made.
        let handle = unsafe { Handle::new(context.verbs(), raw, kept) };
        // A provider may grant less than it was asked for, instead of refusing.
        at_most(CREATE, "the inline size", max_inline, wanted.cap.max_inline_data as usize)?;
        let mtu = settings.mtu.unwrap_or(Mtu::MAX).min(port.mtu());
        let message = if T::DATAGRAM { mtu.bytes() } else { port.max_message_size().min(LONGEST_REQUEST) };
        let core = Arc::new(PairCore::new(handle, settings, port));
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
        // SAFETY: the poster goes into `Outbound` beside `core`, and is the queue pair's only one.
        let poster = unsafe { Poster::new(raw.as_ptr(), extended, T::DATAGRAM, send_depth, &limits) };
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
            ReceiveQueue { inner: Inbound { ring: receives, segments, core }, _domain: Borrowed::default() },
        ))
    }

    /// The port to use, if it is active and has the partition and the GID that were asked for.
    fn usable_port(&self) -> Result<Port> {
        let Settings { port, partition_index, gid_index, .. } = self.settings;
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

    /// What to ask the provider for. The send queue has a spare slot for `flush`, and a datagram's
    /// receive a segment for its header.
    fn attributes<T: Transport>(&self, [sends, receives]: &[Reservation; 2]) -> sys::ibv_qp_init_attr {
        let Settings { key, send_depth, receive_depth, max_segments, max_inline, .. } = self.settings;
        let mut wanted = sys::ibv_qp_init_attr::default();
        (wanted.qp_type, wanted.qp_context) = (T::CODE, ptr::without_provenance_mut(key as usize));
        (wanted.send_cq, wanted.recv_cq) = (sends.queue.raw(), receives.queue.raw());
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (send_depth as u32 + 1, max_segments as u32);
        wanted.cap.max_inline_data = max_inline.min(MOST_INLINE) as u32;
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
        let limits = &context.capabilities;
        one_to(CREATE, "the send depth", settings.send_depth, limits.max_queue_depth.saturating_sub(1))?;
        at_most(CREATE, "the receive depth", settings.receive_depth, limits.max_queue_depth)?;
        let segments = limits.max_segments.saturating_sub(datagram.into()).min(MOST_RECEIVE_SEGMENTS - 1);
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
        let (entries, id_range) = self
            .shared
            .as_ref()
            .map_or((receives, rings[1].id_range()), |queue| (queue.depth, queue.id_range));
        Ok([
            Reservation::new(&send, sends, rings[0].id_range(), false)?,
            Reservation::new(receive, entries, id_range, self.shared.is_some())?,
        ])
    }

    /// The C queue pair, and its extended form if it has one. `wanted` gets the inline size granted.
    fn create_raw(
        &self,
        wanted: &mut sys::ibv_qp_init_attr,
        windows: bool,
    ) -> Result<(NonNull<sys::ibv_qp>, *mut sys::ibv_qp_ex)> {
        let (context, verbs) = (self.domain.context(), self.domain.verbs());
        if self.settings.posting_path != Some(PostingPath::Classic) && context.quirks.extended_posting {
            let mut all = sys::ibv_qp_init_attr_ex::default();
            (all.qp_type, all.qp_context, all.cap) = (wanted.qp_type, wanted.qp_context, wanted.cap);
            (all.send_cq, all.recv_cq, all.srq, all.pd) =
                (wanted.send_cq, wanted.recv_cq, wanted.srq, self.domain.raw());
            all.comp_mask = sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            all.send_ops_flags = operations(wanted.qp_type, context.capabilities.features, windows).into();
            // SAFETY: every object named is live, and `all` outlives the call.
            if let Ok(raw) = sys::create(|| unsafe { verbs.ibv_create_qp_ex(context.raw(), &mut all) }) {
                wanted.cap.max_inline_data = all.cap.max_inline_data;
                // SAFETY: the queue pair was just made.
                return Ok((raw, unsafe { verbs.ibv_qp_to_qp_ex(raw.as_ptr()) }));
            }
            // Providers decline the extended calls with several errnos; a real obstacle fails again below.
        }
        let (asked, inline) = (*wanted, wanted.cap.max_inline_data);
        let mut create = |inline: u32| -> io::Result<_> {
            *wanted = asked;
            wanted.cap.max_inline_data = inline;
            // SAFETY: every object named is live, and `wanted` outlives the call.
            sys::create(|| unsafe { verbs.ibv_create_qp(self.domain.raw(), wanted) })
        };
        create(inline).map(|raw| (raw, ptr::null_mut())).map_err(|error| {
            // No query tells the inline limit, so find it by trying.
            // SAFETY: the queue pair was just made, and is destroyed at once.
            let works =
                |size: &u32| create(*size).map(|raw| drop(unsafe { Handle::new(verbs, raw, ()) })).is_ok();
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
