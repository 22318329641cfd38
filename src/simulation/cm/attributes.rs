//! What the handshake means for a queue pair.

use std::net::IpAddr;

use super::Stage;
use crate::simulation::Answer;
use crate::simulation::network::State;
use crate::simulation::objects::Id;
use crate::simulation::profile::Protocol;
use crate::simulation::queue_pair::{GlobalRoute, Route};
use crate::sys::*;

/// About a second, which is what Linux works out for a path on RoCE.
const ACK_TIMEOUT: u8 = 18;
const HOP_LIMIT: u8 = 64;

impl State {
    /// The queue pair that an id has named, if that exists on its adapter.
    pub(super) fn own_pair(&self, id: Id) -> Option<Id> {
        let own = &self.cm.ids[id];
        Some(own.ours.pair)
            .filter(|&pair| self.pairs.get(pair).is_some() && Some(self.objects[pair].node) == own.node)
    }

    /// The way to an id's peer. An InfiniBand subnet manager ignores the traffic class.
    fn route_of(&self, id: Id) -> Option<Route> {
        let own = &self.cm.ids[id];
        let (node, peer) = (&self.nodes[own.node?], &self.nodes[own.remote_node?]);
        let gid_of = |ip: IpAddr| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let gids = match node.profile.protocol {
            Protocol::InfiniBand if node.profile.needs_global_route => Some((peer.gid(0)?.0, 0)),
            Protocol::InfiniBand | Protocol::Efa => None,
            Protocol::Roce => Some((gid_of(own.remote?.ip()), node.gid_index(gid_of(own.local?.ip()))?)),
            Protocol::Iwarp => Some((peer.gid(0)?.0, 0)),
        };
        let (traffic_class, hop_limit) = (own.traffic_class, HOP_LIMIT);
        let global =
            gids.map(|(gid, source_index)| GlobalRoute { gid, source_index, traffic_class, hop_limit });
        Some(Route { port: 1, lid: peer.lid, service_level: 0, global })
    }

    /// Everything that was agreed. The delay for a receiver that is not ready stays 0, which is 655 ms.
    fn agreed(&self, id: Id, state: u32) -> ibv_qp_attr {
        let (own, mut out) = (&self.cm.ids[id], ibv_qp_attr::default());
        (out.qp_state, out.port_num, out.path_mtu) = (state, 1, IBV_MTU_4096);
        out.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        (out.dest_qp_num, out.rq_psn, out.sq_psn) = (own.theirs.pair, id, own.theirs.sequence_number);
        (out.max_dest_rd_atomic, out.max_rd_atomic) = (own.theirs.incoming_reads, own.theirs.outgoing_reads);
        (out.timeout, out.retry_cnt) = (own.ack_timeout.unwrap_or(ACK_TIMEOUT), own.ours.retries.min(7));
        // Each end sets how often the other one tries again.
        out.rnr_retry = own.theirs.receiver_retries.min(7);
        out
    }

    /// `rdma_init_qp_attr`: the attributes, the route and the mask that take a queue pair to `state`.
    pub(in crate::simulation) fn attributes_for(
        &self,
        id: Id,
        state: u32,
    ) -> Answer<(ibv_qp_attr, Route, u32)> {
        let own = &self.cm.ids[id];
        let node = own.node.filter(|_| own.stage <= Stage::Established).ok_or(libc::EINVAL)?;
        let mask = match state {
            IBV_QPS_RTS if self.nodes[node].is_iwarp() => 0,
            _ if self.nodes[node].is_iwarp() => IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT,
            IBV_QPS_INIT => IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
            _ if own.stage <= Stage::RequestSent => return Err(libc::EINVAL),
            IBV_QPS_RTR => {
                IBV_QP_STATE
                    | IBV_QP_AV
                    | IBV_QP_PATH_MTU
                    | IBV_QP_DEST_QPN
                    | IBV_QP_RQ_PSN
                    | IBV_QP_MAX_DEST_RD_ATOMIC
                    | IBV_QP_MIN_RNR_TIMER
            }
            IBV_QPS_RTS => {
                IBV_QP_STATE
                    | IBV_QP_SQ_PSN
                    | IBV_QP_TIMEOUT
                    | IBV_QP_RETRY_CNT
                    | IBV_QP_RNR_RETRY
                    | IBV_QP_MAX_QP_RD_ATOMIC
            }
            _ => return Err(libc::EINVAL),
        };
        Ok((self.agreed(id, state), self.route_of(id).unwrap_or_default(), mask))
    }

    /// On iWARP the kernel connects the queue pair.
    pub(super) fn start_stream(&mut self, id: Id) {
        let (attributes, route) = (self.agreed(id, IBV_QPS_RTS), self.route_of(id).unwrap_or_default());
        if let Some(pair) = self.own_pair(id).filter(|&pair| self.pairs[pair].state() != IBV_QPS_ERR) {
            (self.pairs[pair].attributes, self.pairs[pair].route) = (attributes, route);
            self.changed = true;
        }
    }
}
