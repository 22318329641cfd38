//! One adapter, with the host that it is in.
#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::faults::Call;
use super::profile::{Profile, Protocol};
use crate::sys;

/// The length of a GID table.
pub(crate) const GIDS: usize = 8;
/// The nodes below this number are those of `SAFE_RDMA_SIM`, which have the addresses of rdma-lab's guest.
pub(super) const LAB_NODES: u32 = 2;
/// The others' IPv4 addresses count up from here. No real network uses these.
const RESERVED: u32 = Ipv4Addr::new(240, 0, 0, 0).to_bits();
const LAB: u32 = Ipv4Addr::new(192, 0, 2, 1).to_bits();
/// An IPv6 address is this and the node's number, plus 1.
const IPV6_PREFIX: u128 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0).to_bits();
const LINK_LOCAL: u128 = 0xfe80 << 112;

pub(crate) struct Node {
    /// No other node of the process has it.
    pub(crate) number: u32,
    pub(crate) profile: Profile,
    pub(crate) lid: u16,
    /// Each used slot's address and `ibv_gid_type`.
    pub(crate) gids: [Option<(Ipv6Addr, u32)>; GIDS],
    /// Its folder in sysfs. It has none unless a script gives it one.
    pub(crate) folder: String,
    pub(super) unplugged: bool,
    pub(crate) locked_memory_limit: Option<u64>,
    pub(crate) pinned: u64,
    /// The calls that are to fail, each with its errno.
    pub(super) failures: Vec<(Call, i32)>,
}

impl Node {
    /// The node with this number, which is its fabric's `index`th.
    pub(super) fn new(number: u32, index: usize, profile: Profile) -> Self {
        let (gids, failures) = Default::default();
        let mut node = Self {
            number,
            profile,
            lid: 0,
            gids,
            folder: String::new(),
            unplugged: false,
            locked_memory_limit: None,
            pinned: 0,
            failures,
        };
        let link_local = Ipv6Addr::from_bits(LINK_LOCAL | u128::from(node.guid()));
        match node.profile.protocol {
            Protocol::InfiniBand => {
                node.lid = (index % 0xbfff) as u16 + 1;
                node.gids[0] = Some((link_local, sys::IBV_GID_TYPE_IB));
            }
            Protocol::Efa => node.gids[0] = Some((link_local, sys::IBV_GID_TYPE_IB)),
            Protocol::Roce => {
                for (pair, gid) in
                    [link_local, node.ipv4().to_ipv6_mapped(), node.ipv6()].into_iter().enumerate()
                {
                    node.gids[2 * pair] = Some((gid, sys::IBV_GID_TYPE_ROCE_V1));
                    node.gids[2 * pair + 1] = Some((gid, sys::IBV_GID_TYPE_ROCE_V2));
                }
            }
            // The MAC address, and then zeroes.
            Protocol::Iwarp => {
                let mac = 0x0200_0000_0000 | u128::from(number);
                node.gids[0] = Some((Ipv6Addr::from_bits(mac << 80), sys::IBV_GID_TYPE_IB));
            }
        }
        node
    }

    pub(crate) fn name(&self) -> String {
        format!("sim{}", self.number)
    }

    /// The number of the node that would have this name.
    pub(super) fn number_of_name(name: &str) -> Option<u32> {
        name.to_ascii_lowercase().strip_prefix("sim")?.parse().ok()
    }

    pub(super) fn interface(&self) -> String {
        format!("net{}", self.number)
    }

    pub(super) fn guid(&self) -> u64 {
        0x0200_00ff_0000_0000 | u64::from(self.number)
    }

    pub(crate) fn ipv4(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(if self.number < LAB_NODES { LAB } else { RESERVED }.wrapping_add(self.number))
    }

    pub(crate) fn ipv6(&self) -> Ipv6Addr {
        Ipv6Addr::from_bits(IPV6_PREFIX + 1 + u128::from(self.number))
    }

    /// The number of the node that would have this address. It is `None` outside the simulated subnets.
    pub(super) fn number_of_address(ip: IpAddr) -> Option<u32> {
        match ip.to_canonical() {
            IpAddr::V4(ip) if ip.to_bits() >= RESERVED => Some(ip.to_bits() - RESERVED),
            IpAddr::V4(ip) => Some(ip.to_bits().wrapping_sub(LAB)).filter(|&host| host < 254),
            IpAddr::V6(ip) => ip.to_bits().wrapping_sub(IPV6_PREFIX + 1).try_into().ok(),
        }
    }

    /// The same, for the addresses that nodes outside `SAFE_RDMA_SIM` get.
    pub(super) fn owner_of_address(ip: IpAddr) -> Option<u32> {
        let is_of_lab = matches!(ip.to_canonical(), IpAddr::V4(ip) if ip.to_bits() < RESERVED);
        Self::number_of_address(ip).filter(|_| !is_of_lab)
    }

    pub(super) fn has_address(&self, ip: IpAddr) -> bool {
        !self.is_efa() && [IpAddr::V4(self.ipv4()), IpAddr::V6(self.ipv6())].contains(&ip.to_canonical())
    }

    /// Its address of the same family as `other`.
    pub(super) fn address_like(&self, other: IpAddr) -> IpAddr {
        if other.is_ipv4() { self.ipv4().into() } else { self.ipv6().into() }
    }

    /// The last slot that has `gid`, which on RoCE is the one for version 2.
    pub(super) fn gid_index(&self, gid: Ipv6Addr) -> Option<u8> {
        self.gids.iter().rposition(|slot| slot.is_some_and(|(own, _)| own == gid)).map(|index| index as u8)
    }

    pub(super) fn gid(&self, index: u8) -> Option<(Ipv6Addr, u32)> {
        *self.gids.get(usize::from(index))?
    }

    pub(super) fn is_efa(&self) -> bool {
        self.profile.protocol == Protocol::Efa
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.profile.protocol == Protocol::Iwarp
    }
}
