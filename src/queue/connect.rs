//! From a new queue pair to one that can send.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::core::PairCore;
use super::{Connected, Connectionless, Done, Endpoint, QueuePair, Reliable, State, Transport, Unconnected};
use crate::device::{Gid, GidEntry, GidType, LinkLayer, Mtu, Port};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::DomainCore;
use crate::sys;

const CONNECT: &str = "connect a queue pair";
const HOP_LIMIT: u8 = 64;
/// 0.64 ms.
pub(crate) const RECEIVER_RETRY_DELAY: u8 = 12;
pub(super) const FULL_MEMBER: u16 = 0x8000;
const REMOTE_ACCESS: u32 = sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ;

/// The exponent `n` of the shortest timeout, 4.096 µs times 2 to the `n`, that is at least `timeout`.
/// It is never 0, which would wait for ever.
pub(crate) fn timeout_code(timeout: Duration) -> u8 {
    (1..31).find(|code| 4096u128 << code >= timeout.as_nanos()).unwrap_or(31)
}

impl PairCore {
    pub(super) fn initialize(&self, datagram: bool) -> Result<()> {
        let mut attributes = sys::ibv_qp_attr::default();
        (attributes.qp_state, attributes.port_num) = (sys::IBV_QPS_INIT, self.port.number());
        (attributes.pkey_index, attributes.qkey) = (self.settings.partition_index, self.settings.queue_key);
        attributes.qp_access_flags = sys::IBV_ACCESS_REMOTE_WRITE;
        let last = if datagram { sys::IBV_QP_QKEY } else { sys::IBV_QP_ACCESS_FLAGS };
        self.modify(&mut attributes, sys::IBV_QP_STATE | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | last)
            .map_err(|error| self.context().failure("initialise a queue pair", &error))
    }

    /// What peers may ask of a reliable queue pair. Keys decide what they get.
    fn access(&self) -> u32 {
        let atomics = self.context().capabilities.has(crate::device::Features::ATOMICS);
        if atomics { REMOTE_ACCESS | sys::IBV_ACCESS_REMOTE_ATOMIC } else { REMOTE_ACCESS }
    }

    /// Soft-RoCE takes 7 retries to mean without end, and would never report a dead peer.
    fn retries(&self, wanted: u8) -> u8 {
        if self.context().capabilities.is_soft_roce() { wanted.min(6) } else { wanted }
    }

    /// Our GID. Unless it is already fixed, it is the one closest to `peer`'s.
    fn gid_for(&self, peer: Option<&Endpoint>) -> Result<GidEntry> {
        let choose = || {
            let default = self.port.usable_gid(self.settings.gid_index)?;
            let free = self.settings.gid_index.is_none() && self.port.link_layer() == LinkLayer::ETHERNET;
            let Some(peer) = peer.filter(|_| free) else { return Ok(default) };
            let mut entries = self.port.gids()?;
            entries.retain(|entry| mismatch(entry, peer).is_none());
            let distance =
                |gid: Gid| u128::from_be_bytes(gid.to_bytes()) ^ u128::from_be_bytes(peer.gid.to_bytes());
            let closest = entries.iter().map(|entry| distance(entry.gid).leading_zeros()).max();
            entries.retain(|entry| Some(distance(entry.gid).leading_zeros()) == closest);
            Ok(GidEntry::best(&entries).unwrap_or(default))
        };
        self.gid.get_or_try_init(choose).copied()
    }

    fn endpoint(&self, transport: u32) -> Result<Endpoint> {
        let (port, settings, gid) = (&self.port, &self.settings, self.gid_for(None)?);
        let limits = &self.context().capabilities;
        Ok(Endpoint {
            lid: port.lid(),
            gid: gid.gid,
            mtu: settings.mtu.unwrap_or(Mtu::MAX).min(port.mtu()),
            incoming_reads: settings.read_depth.min(limits.max_incoming_reads),
            outgoing_reads: settings.read_depth.min(limits.max_outgoing_reads),
            queue_key: settings.queue_key,
            global: port.needs_global_route() || settings.gid_index.is_some(),
            transport: Some(transport as u8),
            link_layer: Some(port.link_layer()),
            gid_type: Some(gid.gid_type),
            partition_key: Some(port.partition_key(settings.partition_index)?).filter(|&key| key != 0),
            ..Endpoint::new(self.number, self.first_sequence_number)?
        })
    }

    /// Our endpoint and the way to `peer`, unless it is plain that there is none.
    pub(super) fn route(
        &self,
        peer: &Endpoint,
        transport: u32,
        operation: &'static str,
    ) -> Result<(Endpoint, sys::ibv_ah_attr)> {
        let gid = self.gid_for(Some(peer))?;
        let ours = self.endpoint(transport)?;
        if let Some((cause, help)) = obstacle(&self.port, &ours, &gid, peer) {
            return Err(Error::new(ErrorKind::Unreachable, operation, cause).with_help(help));
        }
        let other_subnet = ours.gid.to_bytes()[..8] != peer.gid.to_bytes()[..8];
        let mut route = sys::ibv_ah_attr::default();
        (route.port_num, route.dlid, route.sl) = (self.port.number(), peer.lid, self.settings.service_level);
        if !peer.gid.is_zero() && (ours.global || peer.global || other_subnet) {
            route.is_global = 1;
            (route.grh.dgid, route.grh.sgid_index) = (peer.gid.to_raw(), gid.index);
            (route.grh.hop_limit, route.grh.traffic_class) = (HOP_LIMIT, self.settings.traffic_class);
        }
        Ok((ours, route))
    }

    /// Explains a failure to resolve the way to `peer`.
    pub(super) fn route_failure(&self, peer: Gid, operation: &'static str, error: &std::io::Error) -> Error {
        if !matches!(error.raw_os_error(), Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH)) {
            return self.context().failure(operation, error);
        }
        let (peer, ours) = (peer.to_ip(), self.gid.get().map(|entry| entry.gid).unwrap_or_default().to_ip());
        let cause = format!(
            "the peer's address {peer} is unreachable from {ours} on {}: no route, or no answer to ARP",
            self.context().name()
        );
        Error::new(ErrorKind::Unreachable, operation, cause)
            .with_errno(error.raw_os_error())
            .with_help(format!("make `ping -I {ours} {peer}` work, or choose another device or GID index"))
    }

    fn connect(&self, peer: &Endpoint, transport: u32) -> Result<()> {
        let (ours, route) = self.route(peer, transport, CONNECT)?;
        let mut to = sys::ibv_qp_attr::default();
        (to.ah_attr, to.path_mtu) = (route, ours.mtu.min(peer.mtu).code());
        (to.dest_qp_num, to.rq_psn, to.sq_psn) = (peer.number, peer.sequence_number, ours.sequence_number);
        (to.max_dest_rd_atomic, to.max_rd_atomic) =
            (ours.incoming_reads, ours.outgoing_reads.min(peer.incoming_reads));
        (to.min_rnr_timer, to.timeout) = (RECEIVER_RETRY_DELAY, timeout_code(self.settings.ack_timeout));
        (to.retry_cnt, to.rnr_retry) = (self.retries(self.settings.retries), self.settings.receiver_retries);
        to.qp_access_flags = self.access();
        let mut receive = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        let mut send = sys::IBV_QP_SQ_PSN;
        if transport == sys::IBV_QPT_RC {
            receive |= sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER | sys::IBV_QP_ACCESS_FLAGS;
            send |= sys::IBV_QP_TIMEOUT
                | sys::IBV_QP_RETRY_CNT
                | sys::IBV_QP_RNR_RETRY
                | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        trace!(number = self.number, ?peer, "connecting");
        self.start(to, receive, send).map_err(|error| self.route_failure(peer.gid, CONNECT, &error))
    }

    /// Moves to ready-to-receive and on to ready-to-send, setting the attributes in each mask.
    fn start(&self, mut attributes: sys::ibv_qp_attr, receive: u32, send: u32) -> std::io::Result<()> {
        [(sys::IBV_QPS_RTR, receive), (sys::IBV_QPS_RTS, send)].into_iter().try_for_each(|(state, mask)| {
            attributes.qp_state = state;
            self.modify(&mut attributes, mask | sys::IBV_QP_STATE)
        })
    }
}

/// Why our RoCE GID cannot talk to `peer`'s.
fn mismatch(ours: &GidEntry, peer: &Endpoint) -> Option<String> {
    let family = |gid: Gid| if gid.to_ip().is_ipv4() { "IPv4" } else { "IPv6" };
    match peer.gid_type {
        Some(theirs) if theirs != ours.gid_type => {
            Some(format!("our GID is {} and the peer's is {theirs}", ours.gid_type))
        }
        _ if ours.gid_type == GidType::ROCE_V2 && family(ours.gid) != family(peer.gid) => Some(format!(
            "our GID {} is {} and the peer's {} is {}",
            ours.gid,
            family(ours.gid),
            peer.gid,
            family(peer.gid)
        )),
        _ => None,
    }
}

/// Why no packet could get from `ours` to `peer`, and what to do.
fn obstacle(port: &Port, ours: &Endpoint, gid: &GidEntry, peer: &Endpoint) -> Option<(String, &'static str)> {
    let layer = port.link_layer();
    let multicast = peer.gid.to_ip().is_multicast();
    if peer.transport.is_some_and(|theirs| Some(theirs) != ours.transport) {
        return Some((
            "the peer's queue pair has another transport".into(),
            "build both ends in the same way",
        ));
    }
    if let Some(theirs) = peer.link_layer.filter(|&theirs| theirs != layer) {
        return Some((
            format!("our port is {layer} and the peer's is {theirs}"),
            "choose devices and ports on one fabric",
        ));
    }
    if layer == LinkLayer::ETHERNET {
        if peer.gid.is_zero() {
            return Some(("the peer gave no GID, which RoCE needs".into(), "choose a GID index on the peer"));
        }
        let cause = mismatch(gid, peer).filter(|_| !multicast)?;
        return Some((
            cause,
            "choose GID indexes of one type and family on both ends; rdma-doctor lists them",
        ));
    }
    if peer.lid == 0 {
        return Some((
            "the peer gave no LID, which InfiniBand needs".into(),
            "check that its port is active, and exchange the LID",
        ));
    }
    if port.needs_global_route() && peer.gid.is_zero() {
        return Some((
            "the peer gave no GID, which this port needs for its global route headers".into(),
            "choose a GID index on the peer",
        ));
    }
    let (our_key, their_key) = (ours.partition_key?, peer.partition_key?);
    if our_key | FULL_MEMBER != their_key | FULL_MEMBER {
        let cause = format!("we are in partition {our_key:#06x} and the peer is in {their_key:#06x}");
        return Some((cause, "choose the `partition_index` of a partition that both ports are in"));
    }
    ((our_key | their_key) & FULL_MEMBER == 0).then(|| {
        let cause = format!("both ends are limited members of partition {our_key:#06x}");
        (cause, "make one of them a full member in the subnet manager's partition settings")
    })
}

impl<T: Transport, S: State> QueuePair<'_, T, S> {
    /// What a peer needs to reach this queue pair.
    ///
    /// The first call fixes the GID. An end that [connects](QueuePair::connect) before it answers
    /// gets the GID that best fits its peer's.
    ///
    /// # Errors
    /// If the port has no GID, or the adapter is gone.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.core().endpoint(T::CODE)
    }
}

impl<'pd, T: Transport> QueuePair<'pd, T, Unconnected> {
    /// The ready queue pair if `outcome` is good. Otherwise closes it, and gives its receives back.
    pub(crate) fn into_ready(self, outcome: Result<()>) -> Result<QueuePair<'pd, T>, Rejected<Vec<Done>>> {
        match outcome {
            Ok(()) => Ok(QueuePair::new(self.send, self.receive)),
            Err(error) => Err(match self.close() {
                Ok(receives) => Rejected::new(error, receives),
                Err(_) => Rejected::kept(error),
            }),
        }
    }
}

impl<'pd, T: Connected> QueuePair<'pd, T, Unconnected> {
    /// Connects to `peer`, with the smaller of the two MTUs and read depths.
    ///
    /// Nothing is sent, and the peer must connect too before this end sends.
    ///
    /// C: [`ibv_modify_qp`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_modify_qp.3).
    ///
    /// # Errors
    /// [`Unreachable`](ErrorKind::Unreachable) if the two cannot talk, with the reason. The queue
    /// pair is then closed, and its receives come back.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(self, peer: &Endpoint) -> Result<QueuePair<'pd, T>, Rejected<Vec<Done>>> {
        let outcome = self.core().connect(peer, T::CODE);
        self.into_ready(outcome)
    }
}

impl<'pd> QueuePair<'pd, Connectionless, Unconnected> {
    pub(super) fn start(self) -> Result<QueuePair<'pd, Connectionless>> {
        let (core, mut attributes) = (self.core(), sys::ibv_qp_attr::default());
        attributes.sq_psn = core.first_sequence_number;
        let outcome = core.start(attributes, 0, sys::IBV_QP_SQ_PSN);
        let outcome = outcome.map_err(|error| core.context().failure("start a queue pair", &error));
        Ok(self.into_ready(outcome)?)
    }
}

/// What the connection manager needs of a queue pair.
pub(crate) struct Terms<'a> {
    pub(crate) domain: &'a DomainCore,
    pub(crate) incoming_reads: u8,
    pub(crate) outgoing_reads: u8,
    pub(crate) retries: u8,
    pub(crate) receiver_retries: u8,
    pub(crate) shared_receives: bool,
}

impl QueuePair<'_, Reliable, Unconnected> {
    pub(crate) fn terms(&self) -> Terms<'_> {
        let (core, limits) = (self.core(), &self.core().context().capabilities);
        Terms {
            domain: core.domain(),
            incoming_reads: core.settings.read_depth.min(limits.max_incoming_reads),
            outgoing_reads: core.settings.read_depth.min(limits.max_outgoing_reads),
            retries: core.retries(core.settings.retries),
            receiver_retries: core.settings.receiver_retries,
            shared_receives: core.is_shared(),
        }
    }

    /// Takes one step with the attributes that the connection manager worked out.
    pub(crate) fn step(&self, mut attributes: sys::ibv_qp_attr, mask: u32) -> Result<()> {
        let (core, terms) = (self.core(), self.terms());
        attributes.qp_access_flags = core.access();
        attributes.max_dest_rd_atomic = attributes.max_dest_rd_atomic.min(terms.incoming_reads);
        attributes.max_rd_atomic = attributes.max_rd_atomic.min(terms.outgoing_reads);
        attributes.retry_cnt = core.retries(attributes.retry_cnt);
        // The connection manager's own delay is 655 ms.
        attributes.min_rnr_timer = RECEIVER_RETRY_DELAY;
        core.modify(&mut attributes, mask).map_err(|error| core.context().failure(CONNECT, &error))
    }
}
