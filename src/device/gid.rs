use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::sys;

/// A port's 128-bit address. On RoCE it is an IP address, IPv4 ones in their mapped form.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(alias = "ibv_gid")]
pub struct Gid([u8; 16]);

impl Gid {
    /// The GID with these bytes, in network order.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The bytes, in network order.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The GID read as an IP address.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    pub(crate) fn is_zero(self) -> bool {
        self.0 == [0; 16]
    }

    pub(crate) fn is_link_local(self) -> bool {
        match self.to_ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    pub(crate) fn to_raw(self) -> sys::ibv_gid {
        sys::ibv_gid { raw: self.0 }
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

impl FromStr for Gid {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<IpAddr>().map(Self::from)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

open_enum! {
    /// The protocol that a GID is reached by.
    #[doc(alias = "ibv_gid_type")]
    GidType(u8) {
        INFINIBAND = 0, "InfiniBand";
        ROCE_V1 = 1, "RoCE v1";
        ROCE_V2 = 2, "RoCE v2";
    }
}

/// One used slot of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_gid_entry")]
pub struct GidEntry {
    /// The slot's number. Tables have holes.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// Its protocol.
    pub gid_type: GidType,
    /// The index of the network interface that it belongs to; 0 for none.
    pub interface: u32,
}

impl GidEntry {
    /// The entry most likely to reach a peer: RoCE v2 before v1, routable before link-local, IPv4
    /// before IPv6, then the first.
    pub(crate) fn best(entries: &[Self]) -> Option<Self> {
        let rank = |entry: &Self| {
            let roce = entry.gid_type != GidType::INFINIBAND;
            let (local, v6) = (entry.gid.is_link_local(), entry.gid.to_ip().is_ipv6());
            (entry.gid_type == GidType::ROCE_V1, roce && local, roce && v6, entry.index)
        };
        entries.iter().copied().min_by_key(rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_gid_is_routable_roce_v2() {
        let entry = |index, gid: &str, gid_type| GidEntry {
            index,
            gid: gid.parse().unwrap(),
            gid_type,
            interface: 2,
        };
        let table = [
            entry(0, "fe80::1", GidType::ROCE_V1),
            entry(1, "FE80::1", GidType::ROCE_V2),
            entry(4, "192.0.2.1", GidType::ROCE_V1),
            entry(5, "2001:db8::1", GidType::ROCE_V2),
            entry(9, "::ffff:192.0.2.1", GidType::ROCE_V2),
        ];
        let best = |count: usize| GidEntry::best(&table[..count]).map(|entry| entry.index);
        assert_eq!([0, 1, 2, 3, 4, 5].map(best), [None, Some(0), Some(1), Some(1), Some(5), Some(9)]);
    }
}
