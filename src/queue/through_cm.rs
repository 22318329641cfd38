//! Connecting with the attributes that the connection manager has agreed with the peer.
//!
//! A setting that the program asked for replaces the agreed value if this end can decide it alone. Otherwise the
//! two must be the same.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use super::connect::{RECEIVER_RETRY_DELAY, timeout_code};
use super::core::PairCore;
use super::pair::QueuePair;
use super::state::{State, Unconnected};
use crate::device::{LinkLayer, Mtu};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::inflight::Done;
use crate::memory::DomainCore;
use crate::request::transport::{Reliable, Transport};
use crate::sys;

const CONNECT: Action = Action::ConnectQueuePair;
/// The highest priority that a VLAN tag holds.
const MOST_PRIORITY: u8 = 7;
/// How long a stopped queue pair may take to flush a receive.
const FLUSH_WAIT: Duration = Duration::from_millis(100);

/// What the connection manager needs of a queue pair.
pub(crate) struct CmParameters<'a> {
    pub(crate) domain: &'a DomainCore,
    pub(crate) incoming_reads: u8,
    pub(crate) outgoing_reads: u8,
    pub(crate) retries: u8,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) shared_receives: bool,
}

/// Puts off the destruction of a C queue pair, and with it the release of every buffer that is still posted.
pub(crate) struct PairHold {
    _core: Arc<PairCore>,
}

impl QueuePair<'_, Reliable, Unconnected> {
    pub(crate) fn cm_parameters(&self) -> CmParameters<'_> {
        let (core, limits) = (self.core(), &self.core().context().capabilities);
        CmParameters {
            domain: core.domain(),
            incoming_reads: core.settings.read_depth.min(limits.max_incoming_reads),
            outgoing_reads: core.settings.read_depth.min(limits.max_outgoing_reads),
            retries: core.retries(core.settings.retries()),
            traffic_class: core.settings.traffic_class,
            shared_receives: core.is_shared(),
        }
    }

    /// Moves to the next state, with the attributes in `mask` that were `agreed`. `id_class` is the traffic class
    /// that the program gave the id.
    pub(crate) fn apply_cm_step(
        &self,
        agreed: sys::ibv_qp_attr,
        mask: u32,
        id_class: Option<u8>,
    ) -> Result<()> {
        let (core, parameters) = (self.core(), self.cm_parameters());
        let settings = &core.settings;
        core.check_agreed(&agreed, mask)?;
        let mut to = agreed;
        to.qp_access_flags = core.access();
        to.max_dest_rd_atomic = agreed.max_dest_rd_atomic.min(parameters.incoming_reads);
        to.max_rd_atomic = agreed.max_rd_atomic.min(parameters.outgoing_reads);
        to.retry_cnt = core.retries(settings.retries.unwrap_or(agreed.retry_cnt));
        to.timeout = settings.ack_timeout.map_or(agreed.timeout, timeout_code);
        // The connection manager gives the peer's number here, and a delay of 655 ms.
        (to.rnr_retry, to.min_rnr_timer) = (settings.receiver_retries(), RECEIVER_RETRY_DELAY);
        to.ah_attr.sl = settings.service_level.unwrap_or(agreed.ah_attr.sl);
        // On InfiniBand the id's class was a question to the subnet manager, and the path is its answer.
        let id_class = id_class.filter(|_| core.port.link_layer() == LinkLayer::ETHERNET);
        if let Some(class) = settings.traffic_class.or(id_class) {
            to.ah_attr.grh.traffic_class = class;
        }
        core.modify(&mut to, mask).map_err(|error| core.context().failure(CONNECT, &error))
    }

    pub(crate) fn hold(&self) -> PairHold {
        PairHold { _core: Arc::clone(self.core()) }
    }
}

impl<T: Transport, S: State> QueuePair<'_, T, S> {
    /// Whether there is a [`PairHold`], besides the two halves.
    pub(super) fn is_held(&self) -> bool {
        Arc::strong_count(self.core()) > 2
    }

    /// Closes a queue pair that its hold will destroy. It never sent, and each receive comes back by its flush
    /// completion. Any that does not stays with the queue pair.
    pub(super) fn close_held(mut self, results: &mut Vec<Done>) -> Result<()> {
        self.stop()?;
        results.extend(self.take_done());
        while self.receive.in_flight() > 0 {
            results.push(self.receive.wait(FLUSH_WAIT).map_err(|_| {
                let cause = "the adapter keeps its receives until the peer answers the request";
                Error::new(ErrorKind::InUse, Action::CloseQueuePair, cause)
            })?);
        }
        Ok(())
    }
}

impl PairCore {
    /// Refuses a setting that differs from what was `agreed`, and that this end cannot change.
    fn check_agreed(&self, agreed: &sys::ibv_qp_attr, mask: u32) -> Result<()> {
        let (settings, route) = (&self.settings, &agreed.ah_attr);
        let has = |flag: u32| mask & flag != 0;
        let refuse = |cause: String, help: &'static str| Err(Error::invalid(CONNECT, cause).with_help(help));
        if let Some(port) = settings.port.filter(|&port| has(sys::IBV_QP_PORT) && port != agreed.port_num) {
            return refuse(
                format!("`port` is {port}, and the connection's address is on port {}", agreed.port_num),
                "leave `port` out, or bind the id to an address of that port",
            );
        }
        if self.context().device().is_iwarp() {
            return self.check_for_iwarp();
        }
        let level = settings.service_level();
        if level != 0 && !self.context().quirks.service_levels {
            return Err(Error::unsupported(CONNECT, self.context().name(), "service levels")
                .with_help("leave `service_level` out, or use `traffic_class`"));
        }
        if level > MOST_PRIORITY && self.port.link_layer() == LinkLayer::ETHERNET {
            return refuse(
                format!("`service_level` is {level}, and on RoCE it is a VLAN priority"),
                "choose one from 0 to 7",
            );
        }
        if let Some(index) = settings.partition_index
            && has(sys::IBV_QP_PKEY_INDEX)
            && index != agreed.pkey_index
        {
            return refuse(
                format!(
                    "`partition_index` is {index}, and the connection's address has {}",
                    agreed.pkey_index
                ),
                "leave `partition_index` out, and use the addresses of that partition's IPoIB interfaces",
            );
        }
        if !has(sys::IBV_QP_AV) {
            return Ok(());
        }
        if let Some((most, path)) = settings.mtu.zip(Mtu::from_code(agreed.path_mtu))
            && most < path
        {
            return refuse(
                format!("`mtu` is {most}, and through rdma_cm both ends use the path's, which is {path}"),
                "leave `mtu` out, lower the MTU of the interface (RoCE) or the partition (InfiniBand), or connect by endpoint",
            );
        }
        if let Some(index) = settings.gid_index.filter(|&index| index != route.grh.sgid_index) {
            return refuse(
                format!("`gid_index` is {index}, and the connection's address has {}", route.grh.sgid_index),
                "leave `gid_index` out, and bind the id to that GID's address",
            );
        }
        if let Some(class) = settings.traffic_class.filter(|&class| class != 0 && route.is_global == 0) {
            return refuse(
                format!("`traffic_class` is {class}, and packets within an InfiniBand subnet carry none"),
                "choose a `service_level`, or ask the subnet manager for one with `CmId::set_traffic_class`",
            );
        }
        Ok(())
    }

    /// Refuses the settings that iWARP leaves to TCP, or does not have. The id sees to the traffic class.
    fn check_for_iwarp(&self) -> Result<()> {
        let settings = &self.settings;
        let refusals = [
            (settings.mtu.is_some_and(|most| most < self.port.mtu()), "mtu", "TCP sizes the packets"),
            (settings.ack_timeout.is_some(), "ack_timeout", "TCP decides when to resend"),
            (settings.retries.is_some(), "retries", "TCP decides how often to resend"),
            (
                settings.receiver_retries.is_some_and(|retries| retries != 0),
                "receiver_retries",
                "a message that finds no receive ends the connection",
            ),
            (settings.service_level() != 0, "service_level", "there are no service levels"),
        ];
        match refusals.into_iter().find(|&(is_refused, ..)| is_refused) {
            Some((_, name, reason)) => {
                let cause = format!("`{name}` cannot hold on iWARP, where {reason}");
                Err(Error::new(ErrorKind::Unsupported, CONNECT, cause)
                    .with_help(format!("leave `{name}` out where `Device::is_iwarp` is true")))
            }
            None => Ok(()),
        }
    }
}
