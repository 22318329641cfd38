//! Binding, listening, and finding the way to a peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{CmId, Stage};
use crate::simulation::Answer;
use crate::simulation::faults::Call;
use crate::simulation::network::State;
use crate::simulation::node::Node;
use crate::simulation::objects::Id;
use crate::sys;

/// Linux's defaults.
const FREE_PORTS: Range<u32> = 32768..61000;
const MOST_BACKLOG: usize = 1024;

/// To rdma_cm a loopback address is a wildcard too.
fn is_wildcard(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

impl State {
    fn node_with(&self, ip: IpAddr) -> Option<usize> {
        self.nodes.iter().position(|node| node.has_address(ip) && !node.unplugged)
    }

    /// The node that packets for `peer` leave by: the host's own, or else the first that is on the peer's
    /// kind of network.
    pub(in crate::simulation) fn route_to(&self, home: Option<usize>, peer: IpAddr) -> Option<usize> {
        Node::number_of_address(peer)?;
        let protocol =
            self.nodes.iter().find(|node| node.has_address(peer)).map(|node| node.profile.protocol);
        let leads_there = |&index: &usize| {
            let node = &self.nodes[index];
            home.is_none_or(|home| home == index)
                && !node.unplugged
                && !node.is_efa()
                && protocol.is_none_or(|own| own == node.profile.protocol)
        };
        (0..self.nodes.len()).find(leads_there)
    }

    /// The node whose adapter or host an id is on; `None` if it is on all.
    fn place_of(&self, id: Id) -> Option<usize> {
        self.cm.ids[id].node.or(self.cm.home_of(id))
    }

    /// Fails if another id keeps one at `place` from having `address`.
    fn check_port(&self, place: Option<usize>, address: SocketAddr) -> Answer {
        for (other, CmId { local, holds_port, one_family, .. }) in self.cm.ids.iter() {
            let Some(held) = local.filter(|held| *holds_port && held.port() == address.port()) else {
                continue;
            };
            if place.zip(self.place_of(other)).is_some_and(|(ours, theirs)| ours != theirs) {
                continue;
            }
            if *one_family && held.is_ipv6() && address.is_ipv4() {
                continue;
            }
            if is_wildcard(held.ip()) || is_wildcard(address.ip()) {
                return Err(libc::EADDRNOTAVAIL);
            }
            if held.ip() == address.ip() {
                return Err(libc::EADDRINUSE);
            }
        }
        Ok(())
    }

    /// Ports go round, so that one that has just been given up stays free for a while.
    fn pick_port(&mut self, place: Option<usize>, mut address: SocketAddr) -> Answer<SocketAddr> {
        for _ in FREE_PORTS {
            address.set_port((FREE_PORTS.start + self.cm.picked_ports) as u16);
            self.cm.picked_ports = (self.cm.picked_ports + 1) % (FREE_PORTS.end - FREE_PORTS.start);
            if self.check_port(place, address).is_ok() {
                return Ok(address);
            }
        }
        Err(libc::EADDRNOTAVAIL)
    }

    pub(in crate::simulation) fn bind(&mut self, id: Id, mut address: SocketAddr) -> Answer {
        if self.cm.ids[id].stage != Stage::Idle {
            return Err(libc::EINVAL);
        }
        let home = self.cm.home_of(id);
        let node = self.node_with(address.ip()).filter(|&node| home.is_none_or(|home| home == node));
        match node {
            Some(node) => self.begin(node, Call::Bind)?,
            None if is_wildcard(address.ip()) => {}
            None => return Err(libc::EADDRNOTAVAIL),
        }
        match address.port() {
            0 => address = self.pick_port(node.or(home), address)?,
            _ => self.check_port(node.or(home), address)?,
        }
        let own = &mut self.cm.ids[id];
        (own.stage, own.node, own.local, own.holds_port) = (Stage::Bound, node, Some(address), true);
        Ok(())
    }

    pub(in crate::simulation) fn set_one_family(&mut self, id: Id, one_family: bool) -> Answer {
        if self.cm.ids[id].stage > Stage::Bound {
            return Err(libc::EINVAL);
        }
        self.cm.ids[id].one_family = one_family;
        Ok(())
    }

    pub(in crate::simulation) fn listen(&mut self, id: Id, backlog: usize) -> Answer {
        let own = &mut self.cm.ids[id];
        if own.stage != Stage::Bound {
            return Err(libc::EINVAL);
        }
        (own.stage, own.backlog) =
            (Stage::Listening, if backlog == 0 { MOST_BACKLOG } else { backlog.min(MOST_BACKLOG) });
        Ok(())
    }

    /// The listener that takes a request for `address`, which is one of `node`'s.
    pub(super) fn listener_for(&self, node: usize, address: SocketAddr) -> Option<Id> {
        // An IPv6 wildcard takes IPv4 requests too, except on iWARP.
        let takes = |own: &CmId, local: SocketAddr| {
            let takes_both = local.is_ipv6() && !own.one_family && !self.nodes[node].is_iwarp();
            let takes_family = takes_both || local.is_ipv4() == address.is_ipv4();
            local.port() == address.port()
                && if is_wildcard(local.ip()) { takes_family } else { local.ip() == address.ip() }
        };
        let mut listeners = self.cm.ids.iter().filter(|(_, own)| {
            own.stage == Stage::Listening && own.local.is_some_and(|local| takes(own, local))
        });
        listeners.find(|&(id, _)| self.place_of(id).is_none_or(|place| place == node)).map(|(id, _)| id)
    }

    pub(in crate::simulation) fn resolve_address(
        &mut self,
        id: Id,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Answer {
        if self.cm.ids[id].stage == Stage::Idle {
            let any: IpAddr =
                if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            self.bind(id, (any, 0).into())?;
        }
        let own = &self.cm.ids[id];
        let Some(mut local) =
            own.local.filter(|local| own.stage == Stage::Bound && local.is_ipv4() == peer.is_ipv4())
        else {
            return Err(libc::EINVAL);
        };
        // The loopback interface has no adapter behind it.
        let no_route = if is_wildcard(peer.ip()) { libc::ENODEV } else { libc::ENETUNREACH };
        let node = self.route_to(self.place_of(id), peer.ip()).ok_or(no_route)?;
        local.set_ip(self.nodes[node].address_like(peer.ip()));
        let remote_node = self.node_with(peer.ip()).filter(|&other| self.linked(node, other));
        let own = &mut self.cm.ids[id];
        (own.node, own.local, own.remote, own.remote_node) =
            (Some(node), Some(local), Some(peer), remote_node);
        if remote_node.is_some() {
            own.stage = Stage::AddressResolved;
            self.cm.report(id, sys::RDMA_CM_EVENT_ADDR_RESOLVED, 0);
        } else {
            own.stage = Stage::Resolving;
            self.set_deadline(id, Instant::now().checked_add(timeout));
        }
        Ok(())
    }

    pub(in crate::simulation) fn resolve_route(&mut self, id: Id) -> Answer {
        if self.cm.ids[id].stage != Stage::AddressResolved {
            return Err(libc::EINVAL);
        }
        self.cm.ids[id].stage = Stage::RouteResolved;
        self.cm.report(id, sys::RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
        Ok(())
    }
}
