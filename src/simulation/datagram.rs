//! Datagrams: who gets one, and the 40 bytes of header ahead of it.
#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv6Addr};

use super::execute::{Halt, arrival};
use super::network::State;
use super::objects::Id;
use super::queue_pair::{GlobalRoute, Route};
use super::spans::{Span, Spans};
use super::work::Work;
use crate::sys::*;

pub(super) type Header = [u8; 40];

const MULTICAST_NUMBER: u32 = 0xff_ffff;
/// Where an IPv4 header lies. Otherwise the whole is a global route header, which is also IPv6's.
const IPV4_AT: usize = 20;
const IPV4_FIRST_BYTE: u8 = 0x45;
const UDP: u8 = 17;
const INFINIBAND_TRANSPORT: u8 = 0x1b;

fn write_header(source: Ipv6Addr, gid_type: u32, to: GlobalRoute, payload: usize) -> Header {
    let (mut header, over_udp) = ([0; 40], gid_type == IBV_GID_TYPE_ROCE_V2);
    // The transport's own headers and checksum, and UDP's header.
    let len = (payload.next_multiple_of(4) + 24 + if over_udp { 8 } else { 0 }) as u16;
    if let (true, Some(source), Some(peer)) = (over_udp, source.to_ipv4_mapped(), to.gid.to_ipv4_mapped()) {
        let (ip, [high, low]) = (&mut header[IPV4_AT..], (len + 20).to_be_bytes());
        ip[..10].copy_from_slice(&[
            IPV4_FIRST_BYTE,
            to.traffic_class,
            high,
            low,
            0,
            0,
            0x40,
            0,
            to.hop_limit,
            UDP,
        ]);
        ip[12..16].copy_from_slice(&source.octets());
        ip[16..].copy_from_slice(&peer.octets());
        let sum: u32 = ip.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
        ip[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    } else {
        header[..4].copy_from_slice(&(6 << 28 | u32::from(to.traffic_class) << 20).to_be_bytes());
        header[4..6].copy_from_slice(&len.to_be_bytes());
        (header[6], header[7]) = (if over_udp { UDP } else { INFINIBAND_TRANSPORT }, to.hop_limit);
        header[8..24].copy_from_slice(&source.octets());
        header[24..].copy_from_slice(&to.gid.octets());
    }
    header
}

/// The source and the destination in a header.
fn read_header(header: &Header) -> [Ipv6Addr; 2] {
    if header[0] >> 4 == 6 {
        return [8, 24].map(|at| std::array::from_fn::<u8, 16, _>(|index| header[at + index]).into());
    }
    [12, 16].map(|at| {
        std::net::Ipv4Addr::from(std::array::from_fn(|index| header[IPV4_AT + at + index])).to_ipv6_mapped()
    })
}

impl State {
    pub(super) fn send_datagram(&mut self, id: Id, work: &Work, payload: &Spans) -> Result<(), Halt> {
        let found = work.destination.and_then(|to| Some((to, *self.routes.get(to.route)?)));
        let Some((to, route)) = found else {
            self.violation(0, "an address handle outlives the datagrams that use it");
            return Err(Halt::Fails(IBV_WC_LOC_QP_OP_ERR));
        };
        let (index, node) = (self.objects[id].node, self.node_of(id));
        if payload.len > node.profile.mtu {
            return Err(Halt::Fails(IBV_WC_LOC_LEN_ERR));
        }
        let global = route.global.filter(|_| !node.is_efa());
        let source = global.and_then(|global| Some((node.gid(global.source_index)?, global)));
        let mut header =
            source.map_or([0; 40], |((gid, kind), global)| write_header(gid, kind, global, payload.len));
        let mut packet = Spans::one(Span::of(&mut header));
        payload.parts().iter().for_each(|&part| packet.push(part));
        let mut arrival = arrival(work, id, packet.len);
        (arrival.slid, arrival.sl) = (node.lid, route.service_level);
        arrival.wc_flags |= source.map_or(0, |_| IBV_WC_GRH);
        // A key with the top bit set stands for the sender's own.
        let queue_key = if to.queue_key >> 31 == 1 { self.pairs[id].attributes.qkey } else { to.queue_key };

        let offer = |state: &mut Self, receiver: Id| {
            let pair = &state.pairs[receiver];
            let listens =
                pair.transport == IBV_QPT_UD && pair.is_receiving() && pair.attributes.qkey == queue_key;
            if listens && state.receives_of(receiver).1.len() > 0 {
                state.deliver(receiver, arrival, Some(&packet), work.has_flag(IBV_SEND_SOLICITED));
            }
        };
        match route.global.filter(|global| {
            to.number == MULTICAST_NUMBER && IpAddr::from(global.gid).to_canonical().is_multicast()
        }) {
            Some(group) => {
                let members = self.pairs.ids(|other, pair| {
                    pair.groups.contains(&group.gid) && self.linked(index, self.objects[other].node)
                });
                members.into_iter().for_each(|member| offer(self, member));
            }
            None if self.pairs.get(to.number).is_some()
                && self.addressee(index, route) == Some(self.objects[to.number].node) =>
            {
                offer(self, to.number);
            }
            None => {}
        }
        Ok(())
    }

    /// The route back to the sender of a datagram. `None` if that was not sent to a GID of the context's port.
    pub(super) fn route_back(&self, context: Id, completion: &ibv_wc, header: &Header) -> Option<Route> {
        let mut route = Route { port: 1, lid: completion.slid, service_level: completion.sl, global: None };
        if completion.wc_flags & IBV_WC_GRH != 0 {
            let [gid, ours] = read_header(header);
            let source_index = self.node_of(context).gid_index(ours)?;
            route.global = Some(GlobalRoute { gid, source_index, traffic_class: 0, hop_limit: u8::MAX });
        }
        Some(route)
    }
}
