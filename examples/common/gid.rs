//! The GID of an end whose flags name none.

use std::net::IpAddr;

use safe_rdma::{Gid, GidType, LinkLayer, Port};

use super::Result;

/// On RoCE, the GID that is `ours`, this end's address on the TCP connection, since the peer is known to reach that. `None` leaves the
/// choice to the library, which gives a server the GID closest to its client's.
///
/// `clients` is the GID that a server was sent. `ipv6` makes a client take an IPv6 GID, whatever TCP uses.
pub fn choose(
    port: &Port,
    (ours, theirs): (IpAddr, IpAddr),
    clients: Option<Gid>,
    ipv6: bool,
) -> Result<Option<u8>> {
    if port.link_layer() != LinkLayer::ETHERNET || clients.is_some_and(|gid| gid.to_ip() != theirs) {
        return Ok(None);
    }
    let (mut entries, needs_ipv6) = (port.gids()?, ipv6 && clients.is_none());
    entries.retain(|entry| if needs_ipv6 { entry.gid.to_ip().is_ipv6() } else { entry.gid.to_ip() == ours });
    let best = entries.iter().min_by_key(|entry| {
        let is_link_local = entry.gid.to_bytes().starts_with(&[0xfe, 0x80]);
        (entry.gid_type != GidType::ROCE_V2, entry.gid.to_ip() != ours, is_link_local)
    });
    if needs_ipv6 && best.is_none() {
        return Err(
            "the port has no IPv6 GID: give its interface an IPv6 address, or leave out --ipv6".into()
        );
    }
    Ok(best.map(|entry| entry.index))
}
