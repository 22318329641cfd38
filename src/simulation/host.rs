//! The simulated host, as the explanations of errors ask about it.
#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::node::Node;
use super::registry::View;
use crate::host::Host;

impl View {
    /// The host with the adapter called `device`; with `None`, that of this view's first adapter.
    pub(crate) fn host(&self, device: Option<&str>) -> Host {
        self.network.with(|state| {
            let adapters = self.adapters(state);
            let named = state.nodes.iter().find(|node| Some(&*node.name()) == device);
            let node = named.or_else(|| adapters.first().map(|&node| &state.nodes[node]));
            let limit = node.and_then(|node| node.locked_memory_limit);
            let limit = limit.map_or("unlimited".into(), |bytes| bytes.to_string());
            let pinned_kib = node.map_or(0, |node| node.pinned / 1024);
            let mut files = vec![
                ("proc/self/limits".into(), format!("Max locked memory {limit} {limit} bytes")),
                ("proc/self/status".into(), format!("VmPin: {pinned_kib} kB")),
                ("sys/class/infiniband_verbs/abi_version".into(), "6".into()),
            ];
            for node in adapters.into_iter().map(|node| &state.nodes[node]) {
                let (name, number) = (node.name(), node.number);
                files.push((format!("sys/class/infiniband_verbs/uverbs{number}/ibdev"), name.clone()));
                files.push((format!("sys/class/infiniband/{name}/ports/1/state"), "4: ACTIVE".into()));
                let interface = node.interface();
                files.push((
                    format!("sys/class/infiniband/{name}/device/net/{interface}/dev_port"),
                    "0".into(),
                ));
                files.push((format!("sys/class/net/{interface}/flags"), "0x1003".into()));
            }
            Host::of_files(files)
        })
    }

    pub(crate) fn is_unplugged(&self, device: &str) -> bool {
        let number = Node::number_of_name(device);
        self.network
            .with(|state| state.nodes.iter().any(|node| Some(node.number) == number && node.unplugged))
    }

    /// Every IP address of the host, with the name of its interface.
    pub(crate) fn addresses(&self) -> Vec<(String, IpAddr)> {
        let of_node = |node: &Node| [node.ipv4().into(), node.ipv6().into()].map(|ip| (node.interface(), ip));
        let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(|ip| ("lo".into(), ip));
        [loopback].into_iter().chain(self.each_adapter(of_node)).flatten().collect()
    }

    pub(crate) fn rdma_interfaces(&self) -> Vec<String> {
        self.each_adapter(Node::interface)
    }

    fn each_adapter<T>(&self, describe: impl Fn(&Node) -> T) -> Vec<T> {
        self.network
            .with(|state| self.adapters(state).into_iter().map(|node| describe(&state.nodes[node])).collect())
    }

    /// The host's address on the way to `peer`, if there is a route.
    pub(crate) fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        if peer.is_loopback() || peer.is_unspecified() {
            return Some(Ipv4Addr::LOCALHOST.into());
        }
        self.network.with(|state| Some(state.nodes[state.route_to(self.home, peer)?].address_like(peer)))
    }
}
