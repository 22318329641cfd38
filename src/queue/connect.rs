//! From a new queue pair to one that can send.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::core::PairCore;
use super::endpoint::Endpoint;
use super::pair::QueuePair;
use super::state::{State, Unconnected};
use crate::device::Features;
use crate::error::{Action, Rejected, Result};
use crate::inflight::Done;
use crate::request::transport::{Connected, Connectionless, Transport};
use crate::sys;

const CONNECT: Action = Action::ConnectQueuePair;
/// The code for 0.64 ms: how long a peer waits to resend when no receive is posted here.
pub(super) const RECEIVER_RETRY_DELAY: u8 = 12;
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
        (attributes.pkey_index, attributes.qkey) = (self.settings.partition_index(), self.settings.queue_key);
        attributes.qp_access_flags = sys::IBV_ACCESS_REMOTE_WRITE;
        let last = if datagram { sys::IBV_QP_QKEY } else { sys::IBV_QP_ACCESS_FLAGS };
        self.modify(&mut attributes, sys::IBV_QP_STATE | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | last)
            .map_err(|error| self.context().failure(Action::InitializeQueuePair, &error))
    }

    /// What peers may ask of a reliable queue pair. Keys decide what they get.
    pub(super) fn access(&self) -> u32 {
        let atomics = self.context().capabilities.has(Features::ATOMICS);
        if atomics { REMOTE_ACCESS | sys::IBV_ACCESS_REMOTE_ATOMIC } else { REMOTE_ACCESS }
    }

    pub(super) fn retries(&self, wanted: u8) -> u8 {
        wanted.min(self.context().quirks.most_retries)
    }

    fn connect(&self, peer: &Endpoint, transport: u32) -> Result<()> {
        let (ours, route) = self.route(peer, transport, CONNECT)?;
        let mut to = sys::ibv_qp_attr::default();
        (to.ah_attr, to.path_mtu) = (route, ours.mtu.min(peer.mtu).code());
        (to.dest_qp_num, to.rq_psn, to.sq_psn) = (peer.number, peer.sequence_number, ours.sequence_number);
        (to.max_dest_rd_atomic, to.max_rd_atomic) =
            (ours.incoming_reads, ours.outgoing_reads.min(peer.incoming_reads));
        (to.min_rnr_timer, to.timeout) = (RECEIVER_RETRY_DELAY, timeout_code(self.settings.ack_timeout()));
        (to.retry_cnt, to.rnr_retry) =
            (self.retries(self.settings.retries()), self.settings.receiver_retries());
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
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if the two cannot talk, with the reason, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on iWARP, which needs [`cm`](crate::cm). The queue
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
        let outcome = outcome.map_err(|error| core.context().failure(Action::StartQueuePair, &error));
        Ok(self.into_ready(outcome)?)
    }
}
