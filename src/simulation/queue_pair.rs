//! Queue pairs, shared receive queues and address handles: making, changing and destroying them.
#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv6Addr};

use super::Answer;
use super::faults::Call;
use super::network::State;
use super::node::{GIDS, Node};
use super::objects::Id;
use super::profile::Protocol;
use super::work::{Capacity, WorkQueue};
use crate::sys::{self, *};

/// The bytes of one request in an adapter's own form, and of one segment of a receive.
const SEND_SIZE: usize = 64;
const SEGMENT_SIZE: usize = 16;

pub(super) struct QueuePair {
    pub(super) transport: u32,
    pub(super) domain: Id,
    /// The completion queues.
    pub(super) send_queue: Id,
    pub(super) receive_queue: Id,
    pub(super) shared: Option<Id>,
    /// All that was set, and the state. The sequence numbers count requests, not packets.
    pub(super) attributes: ibv_qp_attr,
    pub(super) route: Route,
    pub(super) sends: WorkQueue,
    pub(super) receives: WorkQueue,
    /// How many requests have ended since the last one that had a completion.
    pub(super) unreported: usize,
    /// How many of the oldest requests have been sent into a delayed link.
    pub(super) sent: usize,
    /// The status that the oldest request gets if its wait runs out.
    pub(super) waits_for: Option<u32>,
    pub(super) groups: Vec<Ipv6Addr>,
}

pub(super) struct SharedQueue {
    pub(super) domain: Id,
    pub(super) receives: WorkQueue,
    /// An event comes when fewer than this many are left.
    pub(super) limit: usize,
}

/// Where packets are addressed to.
#[derive(Clone, Copy, Default)]
pub(super) struct Route {
    pub(super) port: u8,
    pub(super) lid: u16,
    pub(super) service_level: u8,
    pub(super) global: Option<GlobalRoute>,
}

#[derive(Clone, Copy)]
pub(super) struct GlobalRoute {
    pub(super) gid: Ipv6Addr,
    pub(super) source_index: u8,
    pub(super) traffic_class: u8,
    pub(super) hop_limit: u8,
}

impl QueuePair {
    pub(super) fn new(
        transport: u32,
        domain: Id,
        queues: [Id; 2],
        shared: Option<Id>,
        sizes: [Capacity; 2],
    ) -> Self {
        let ([send_queue, receive_queue], [sends, receives]) = (queues, sizes.map(WorkQueue::new));
        let (attributes, route, unreported, sent, waits_for, groups) = Default::default();
        Self {
            transport,
            domain,
            send_queue,
            receive_queue,
            shared,
            attributes,
            route,
            sends,
            receives,
            unreported,
            sent,
            waits_for,
            groups,
        }
    }

    pub(super) fn state(&self) -> u32 {
        self.attributes.qp_state
    }

    pub(super) fn is_receiving(&self) -> bool {
        matches!(self.state(), IBV_QPS_RTR | IBV_QPS_RTS)
    }
}

/// The attributes that ibv_modify_qp(3) requires for a change of state, and those that it also allows.
/// `None` if there is no such change.
fn masks(transport: u32, from: u32, to: u32) -> Option<(u32, u32)> {
    let only = |wanted: bool, mask: u32| if wanted { mask } else { 0 };
    let (reliable, connected) = (transport == IBV_QPT_RC, transport != IBV_QPT_UD);
    let entry = if connected { IBV_QP_ACCESS_FLAGS } else { IBV_QP_QKEY };
    Some(match (from, to) {
        (_, IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (IBV_QP_PKEY_INDEX | IBV_QP_PORT | entry, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | entry),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (
            only(connected, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
                | only(reliable, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
            IBV_QP_PKEY_INDEX | entry,
        ),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (
            IBV_QP_SQ_PSN
                | only(
                    reliable,
                    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
                ),
            entry | only(reliable, IBV_QP_MIN_RNR_TIMER),
        ),
        _ => return None,
    })
}

impl State {
    /// Fails unless the adapter of `domain` can make such a queue pair.
    pub(super) fn check_pair(
        &mut self,
        domain: Id,
        transport: u32,
        [sends, receives]: [Capacity; 2],
    ) -> Answer {
        self.check_present(domain)?;
        let node = self.node_of(domain);
        let profile = &node.profile;
        if node.is_iwarp() && transport != IBV_QPT_RC || node.is_efa() && transport != IBV_QPT_UD {
            return Err(libc::EOPNOTSUPP);
        }
        // No query tells this limit, so a program has to try.
        if sends.inline > profile.most_inline as usize {
            return Err(libc::EINVAL);
        }
        if sends.depth.max(receives.depth) > profile.most_depth as usize
            || sends.segments.max(receives.segments) > profile.most_segments as usize
        {
            return Err(
                self.violation(libc::EINVAL, "a queue pair's depths and segments are within the limits")
            );
        }
        Ok(())
    }

    pub(super) fn make_pair(&mut self, pair: QueuePair) -> Answer<Id> {
        let (sends, receives) = (pair.sends.capacity, pair.receives.capacity);
        let parents: Vec<_> =
            [pair.domain, pair.send_queue, pair.receive_queue].into_iter().chain(pair.shared).collect();
        let bytes =
            sends.depth * (SEND_SIZE + sends.inline) + receives.depth * receives.segments * SEGMENT_SIZE;
        let id = self.add_object(Call::MakeQueuePair, &parents, bytes as u64)?;
        self.pairs.insert(id, pair);
        // So that posting allocates nothing.
        self.waiting.reserve(self.pairs.len() - self.waiting.len());
        Ok(id)
    }

    /// Sets the attributes in `mask`. `route` is what `wanted.ah_attr` says.
    pub(super) fn modify_pair(&mut self, id: Id, wanted: &ibv_qp_attr, route: Route, mask: u32) -> Answer {
        self.begin(self.objects[id].node, Call::ModifyQueuePair)?;
        self.count_change(wanted.qp_state)?;
        let (pair, node, given) = (&self.pairs[id], self.node_of(id), |flag: u32| mask & flag != 0);
        let state = if given(IBV_QP_STATE) { wanted.qp_state } else { pair.state() };
        let fits = |(required, allowed): (u32, u32)| mask & !(allowed | IBV_QP_STATE) == required;
        if node.is_iwarp() {
            // The kernel connects it, and it has no route of its own.
            if given(IBV_QP_AV) {
                return Err(libc::EINVAL);
            }
        } else if pair.state() == IBV_QPS_ERR && state != IBV_QPS_ERR {
            // It was stopped while it was being connected.
            return Err(libc::EINVAL);
        } else if !masks(pair.transport, pair.state(), state).is_some_and(fits) {
            return Err(self.violation(
                libc::EINVAL,
                "a queue pair changes state with the attributes of ibv_modify_qp(3)",
            ));
        }
        if given(IBV_QP_PORT) && wanted.port_num != 1
            || given(IBV_QP_PKEY_INDEX) && usize::from(wanted.pkey_index) >= node.profile.partition_keys.len()
            || given(IBV_QP_MAX_QP_RD_ATOMIC) && wanted.max_rd_atomic > node.profile.outgoing_reads
            || given(IBV_QP_MAX_DEST_RD_ATOMIC) && wanted.max_dest_rd_atomic > node.profile.incoming_reads
        {
            return Err(self.violation(libc::EINVAL, "a queue pair's attributes are within the limits"));
        }
        if given(IBV_QP_AV) {
            self.check_route(self.objects[id].node, route)?;
            self.pairs[id].route = route;
        }
        let attributes = &mut self.pairs[id].attributes;
        macro_rules! take {
            ($($flag:ident: $field:ident,)*) => { $(if given(sys::$flag) { attributes.$field = wanted.$field; })* };
        }
        take! {
            IBV_QP_PKEY_INDEX: pkey_index,
            IBV_QP_PORT: port_num,
            IBV_QP_QKEY: qkey,
            IBV_QP_ACCESS_FLAGS: qp_access_flags,
            IBV_QP_AV: ah_attr,
            IBV_QP_PATH_MTU: path_mtu,
            IBV_QP_DEST_QPN: dest_qp_num,
            IBV_QP_RQ_PSN: rq_psn,
            IBV_QP_SQ_PSN: sq_psn,
            IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic,
            IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic,
            IBV_QP_MIN_RNR_TIMER: min_rnr_timer,
            IBV_QP_TIMEOUT: timeout,
            IBV_QP_RETRY_CNT: retry_cnt,
            IBV_QP_RNR_RETRY: rnr_retry,
        }
        if state == IBV_QPS_ERR {
            self.stop(id);
        } else {
            (attributes.qp_state, self.changed) = (state, true);
        }
        Ok(())
    }

    /// The kernel's checks of a route from `node`. On RoCE it also has to find the peer's MAC address.
    fn check_route(&mut self, node: usize, route: Route) -> Answer {
        let is_roce = self.nodes[node].profile.protocol == Protocol::Roce;
        let needs_gid = is_roce || self.nodes[node].is_efa() || self.nodes[node].profile.needs_global_route;
        if route.port != 1 || needs_gid && route.global.is_none() {
            return Err(
                self.violation(libc::EINVAL, "a route names the port, and a GID where that needs one")
            );
        }
        let Some(global) = route.global else { return Ok(()) };
        let missing = if usize::from(global.source_index) < GIDS { libc::ENODATA } else { libc::EINVAL };
        let (source, _) = self.nodes[node].gid(global.source_index).ok_or(missing)?;
        let peer = IpAddr::from(global.gid).to_canonical();
        match self.addressee(node, route) {
            _ if !is_roce || peer.is_multicast() => Ok(()),
            _ if source.to_ipv4_mapped().is_some() != peer.is_ipv4() => Err(libc::EINVAL),
            Some(_) => Ok(()),
            // A test plays every peer.
            None if self.script.is_some() => Ok(()),
            None if Node::number_of_address(peer).is_some() || global.gid.is_unicast_link_local() => {
                Err(libc::ETIMEDOUT)
            }
            None => Err(libc::ENETUNREACH),
        }
    }

    /// The node that packets from `node` reach by `route`.
    pub(super) fn addressee(&self, node: usize, route: Route) -> Option<usize> {
        self.nodes_named_by(route).find(|&other| self.linked(node, other))
    }

    /// The nodes that have the address in `route`, whether or not packets reach them.
    pub(super) fn nodes_named_by(&self, route: Route) -> impl Iterator<Item = usize> {
        let is_meant = move |other: &Node| {
            let has_gid = route.global.is_none_or(|global| other.gid_index(global.gid).is_some());
            has_gid && (other.profile.protocol != Protocol::InfiniBand || other.lid == route.lid)
        };
        (0..self.nodes.len()).filter(move |&other| is_meant(&self.nodes[other]))
    }

    /// Joins or leaves a multicast group.
    pub(super) fn set_member(&mut self, id: Id, group: Ipv6Addr, member: bool) -> Answer {
        self.begin(self.objects[id].node, if member { Call::JoinGroup } else { Call::Destroy })?;
        if !self.node_of(id).profile.multicast || self.pairs[id].transport != IBV_QPT_UD {
            return Err(
                self.violation(libc::EINVAL, "only a datagram queue pair joins, where there is multicast")
            );
        }
        let groups = &mut self.pairs[id].groups;
        groups.retain(|&other| other != group);
        groups.extend(member.then_some(group));
        Ok(())
    }

    pub(super) fn destroy_pair(&mut self, id: Id) -> Answer {
        self.begin_destroy(id, Call::Destroy)?;
        let is_bound =
            self.windows.iter().any(|(_, window)| window.binding.is_some_and(|bound| bound.pair == id));
        if is_bound || !self.pairs[id].groups.is_empty() {
            return Err(libc::EBUSY);
        }
        self.forget_pair(id);
        self.remove_object(id);
        Ok(())
    }

    /// Removes all of a queue pair but its entry in `objects`.
    pub(super) fn forget_pair(&mut self, id: Id) {
        self.end_stream(id);
        self.set_deadline(id, None);
        self.waiting.retain(|&other| other != id);
        for queue in [self.pairs[id].send_queue, self.pairs[id].receive_queue] {
            self.purge(queue, id);
        }
        self.pairs.remove(id);
        self.changed = true;
    }

    pub(super) fn make_shared_queue(&mut self, domain: Id, capacity: Capacity) -> Answer<Id> {
        if !(1..self.node_of(domain).profile.most_depth as usize).contains(&capacity.depth) {
            return Err(self.violation(libc::EINVAL, "a shared receive queue's depth is within the limit"));
        }
        let bytes = capacity.depth * (capacity.segments + 1) * SEGMENT_SIZE;
        let id = self.add_object(Call::MakeSharedQueue, &[domain], bytes as u64)?;
        self.shared_queues.insert(id, SharedQueue { domain, receives: WorkQueue::new(capacity), limit: 0 });
        Ok(id)
    }

    pub(super) fn destroy_shared_queue(&mut self, id: Id) -> Answer {
        self.destroy_object(id, Call::Destroy)?;
        self.shared_queues.remove(id);
        Ok(())
    }

    pub(super) fn make_route(&mut self, domain: Id, route: Route) -> Answer<Id> {
        self.check_present(domain)?;
        self.check_route(self.objects[domain].node, route)?;
        let id = self.add_object(Call::MakeAddressHandle, &[domain], 0)?;
        self.routes.insert(id, route);
        Ok(id)
    }

    pub(super) fn destroy_route(&mut self, id: Id) -> Answer {
        self.destroy_object(id, Call::Destroy)?;
        self.routes.remove(id);
        Ok(())
    }
}
