//! Network interfaces, and the addresses that the routing tables show for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::text::hex;
use super::tree::Tree;

/// A network interface that sends through an RDMA port, directly or as a bond, VLAN or bridge above one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// Its name, such as `ib0`.
    pub name: String,
    /// False if it is administratively down.
    pub up: bool,
    /// Its MTU in bytes.
    pub mtu: Option<u32>,
    /// Whether it is IP over InfiniBand.
    pub ipoib: bool,
    /// Whether it has an IPv4 route or an IPv6 address beyond the link-local one.
    pub has_address: bool,
    /// The IPv4 networks on its link, with their prefix lengths.
    pub subnets: Vec<(Ipv4Addr, u8)>,
    pub(super) path: PathBuf,
}

pub(super) struct Network<'a> {
    tree: &'a Tree,
    paths: BTreeMap<String, PathBuf>,
    subnets: BTreeMap<String, BTreeSet<(Ipv4Addr, u8)>>,
    /// Each IPoIB interface's name and its port's GUID.
    ipoib: Vec<(String, Option<u64>)>,
}

impl<'a> Network<'a> {
    pub fn read(tree: &'a Tree) -> Self {
        let paths: BTreeMap<_, _> =
            tree.list("sys/class/net").into_iter().map(|e| (e.name, e.path)).collect();
        let mut subnets = BTreeMap::<_, BTreeSet<_>>::new();
        for line in tree.table("proc/net/route").lines() {
            let [name, to, via, _, _, _, metric, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let [Some(to), Some(via), Some(mask)] = [to, via, mask].map(hex::<u32>) else { continue };
            let (network, bits) = (Ipv4Addr::from(to.to_ne_bytes()), mask.count_ones() as u8);
            // Red Hat's network scripts and Avahi route 169.254.0.0/16 to interfaces that have no address in
            // it, with a metric of 1000 or a little more.
            let zeroconf = network.is_link_local() && bits == 16 && matches!(metric.parse(), Ok(1000..2048));
            if !zeroconf && !network.is_multicast() {
                let known = subnets.entry(name.to_owned()).or_default();
                known.extend((via == 0 && (1..32).contains(&bits)).then_some((network, bits)));
            }
        }
        for line in tree.table("proc/net/if_inet6").lines() {
            if let [_, _, _, "00", _, name] = line.split_whitespace().collect::<Vec<_>>()[..] {
                subnets.entry(name.to_owned()).or_default();
            }
        }
        // The hardware address is 20 bytes long and ends with the port's GUID.
        let guid = |address: String| hex(address.get(address.len().checked_sub(23)?..)?);
        let ipoib = (paths.iter().filter(|(_, path)| tree.number(path.join("type")) == Some(32)))
            .map(|(name, path)| (name.clone(), tree.value(path.join("address")).and_then(guid)))
            .collect();
        Self { tree, paths, subnets, ipoib }
    }

    pub fn ipoib_on(&self, guid: u64) -> impl Iterator<Item = String> {
        self.ipoib
            .iter()
            .filter(move |(_, own)| guid != 0 && *own == Some(guid))
            .map(|(name, _)| name.clone())
    }

    /// The interfaces with this MAC address, except for bonds and VLANs that have it from one below.
    pub fn with_mac(&self, mac: u64) -> impl Iterator<Item = String> {
        let is_stacked = |path| self.tree.list(path).iter().any(|entry| entry.name.starts_with("lower_"));
        (self.paths.iter())
            .filter(move |&(_, path)| self.tree.hex(path.join("address")) == Some(mac) && !is_stacked(path))
            .map(|(name, _)| name.clone())
    }

    /// The number of the RDMA port that an interface belongs to on its card.
    pub fn port_of(&self, name: &str) -> Option<u32> {
        self.tree.number::<u32>(self.paths.get(name)?.join("dev_port"))?.checked_add(1)
    }

    /// The interfaces called `names`, then everything stacked on them.
    pub fn with_uppers(&self, mut names: Vec<String>) -> Vec<Interface> {
        let (mut found, mut seen, mut next) = (Vec::new(), BTreeSet::new(), 0);
        while let Some(name) = names.get(next).cloned() {
            next += 1;
            let Some(path) = self.paths.get(&name).filter(|_| seen.insert(name.clone())) else { continue };
            names.extend(self.tree.link_name(path, "master"));
            names.extend(
                self.tree.list(path).iter().filter_map(|e| Some(e.name.strip_prefix("upper_")?.to_owned())),
            );
            found.push(Interface {
                up: self.tree.hex::<u32>(path.join("flags")).is_none_or(|flags| flags & 1 != 0),
                mtu: self.tree.number(path.join("mtu")),
                ipoib: self.ipoib.iter().any(|(own, _)| *own == name),
                has_address: self.subnets.contains_key(&name),
                subnets: self.subnets.get(&name).into_iter().flatten().copied().collect(),
                path: path.clone(),
                name,
            });
        }
        found
    }
}
