//! Addressing: our endpoint, the way to a peer's, and why there may be none.
#![forbid(unsafe_code)]

use super::core::PairCore;
use super::endpoint::Endpoint;
use crate::device::{Gid, GidEntry, GidType, LinkLayer, Mtu, Port};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::sys;

const HOP_LIMIT: u8 = 64;
/// The bit of a partition key that marks a full member.
pub(super) const FULL_MEMBER: u16 = 0x8000;

impl PairCore {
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

    pub(super) fn endpoint(&self, transport: u32) -> Result<Endpoint> {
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
            partition_key: Some(port.partition_key(settings.partition_index())?).filter(|&key| key != 0),
            ..Endpoint::new(self.number, self.first_sequence_number)?
        })
    }

    /// Our endpoint and the way to `peer`, unless it is plain that there is none.
    pub(super) fn route(
        &self,
        peer: &Endpoint,
        transport: u32,
        action: Action,
    ) -> Result<(Endpoint, sys::ibv_ah_attr)> {
        if self.context().device().is_iwarp() {
            let cause =
                format!("{} is an iWARP adapter, which cannot connect by endpoint", self.context().name());
            return Err(Error::new(ErrorKind::Unsupported, action, cause).with_help(
                "connect by IP address through rdma_cm: with `net`, or with `cm` for queue pairs of your own \
                 (write_bw and pingpong do so with -R)",
            ));
        }
        let gid = self.gid_for(Some(peer))?;
        let ours = self.endpoint(transport)?;
        if let Some((cause, help)) = obstacle(&self.port, &ours, &gid, peer) {
            return Err(Error::new(ErrorKind::Unreachable, action, cause).with_help(help));
        }
        let other_subnet = ours.gid.to_bytes()[..8] != peer.gid.to_bytes()[..8];
        let mut route = sys::ibv_ah_attr::default();
        (route.port_num, route.dlid, route.sl) =
            (self.port.number(), peer.lid, self.settings.service_level());
        if !peer.gid.is_zero() && (ours.global || peer.global || other_subnet) {
            route.is_global = 1;
            (route.grh.dgid, route.grh.sgid_index) = (peer.gid.to_raw(), gid.index);
            (route.grh.hop_limit, route.grh.traffic_class) =
                (HOP_LIMIT, self.settings.traffic_class.unwrap_or(0));
        }
        Ok((ours, route))
    }

    /// Explains a failure to resolve the way to `peer`.
    pub(super) fn route_failure(&self, peer: Gid, action: Action, error: &std::io::Error) -> Error {
        if !matches!(error.raw_os_error(), Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH)) {
            return self.context().failure(action, error);
        }
        let (peer, ours) = (peer.to_ip(), self.gid.get().map(|entry| entry.gid).unwrap_or_default().to_ip());
        let cause = format!(
            "the peer's address {peer} is unreachable from {ours} on {}: no route, or no answer to ARP",
            self.context().name()
        );
        Error::new(ErrorKind::Unreachable, action, cause)
            .with_errno(error.raw_os_error())
            .with_help(format!("make `ping -I {ours} {peer}` work, or choose another device or GID index"))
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
    if layer == LinkLayer::INFINIBAND && peer.lid == 0 {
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
