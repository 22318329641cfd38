//! IP addresses, which rdma_cm and RoCE depend on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Checker, gids, port_name};
use crate::host::Severity::{Error, Note, Warning};
use crate::host::text::quote;
use crate::host::tree::Entry;
use crate::host::{Adapter, Code, Interface, LinkLayer, Port};

type Member<'a> = (&'a Adapter, &'a Port, &'a Interface);

pub(super) fn check(checker: &mut Checker) {
    missing_addresses(checker);
    let mut subnets = BTreeMap::<_, Vec<Member>>::new();
    for (adapter, port) in checker.active_ports() {
        for interface in &port.interfaces {
            for &subnet in &interface.subnets {
                subnets.entry(subnet).or_default().push((adapter, port, interface));
            }
        }
    }
    let mut crossed = false;
    for ((network, bits), members) in subnets {
        crossed |= shared_subnet(checker, &format!("{network}/{bits}"), &members);
    }
    separate_fabrics(checker, crossed);
}

fn has_address(checker: &Checker, adapter: &Adapter, port: &Port) -> bool {
    let roce = port.link_layer == LinkLayer::Ethernet && !adapter.iwarp;
    let addressed = port.interfaces.iter().any(|interface| interface.up && interface.has_address)
        || (roce && port.gids.iter().any(|entry| !entry.gid.is_unicast_link_local()));
    addressed && !is_elsewhere(checker, port)
}

/// Whether an Ethernet port's interfaces are in another network namespace. Its GIDs may show all the same.
fn is_elsewhere(checker: &Checker, port: &Port) -> bool {
    let (tree, container) = (checker.tree, checker.process.environment().is_container());
    if port.link_layer != LinkLayer::Ethernet {
        return false;
    }
    if port.interfaces.is_empty() {
        let named = port.gids.iter().any(|entry| entry.interface.is_some());
        return container || (named && !tree.list("sys/class/net").is_empty());
    }
    // Sysfs shows the namespace that mounted it, and procfs that of the process.
    let table = tree.table("proc/net/dev");
    let own: Vec<_> = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    if own.contains(&"lo") && !port.interfaces.iter().any(|interface| own.contains(&&*interface.name)) {
        return true;
    }
    // A container's own eth0 only shares its name with the one that the GIDs come from.
    let addresses: Vec<_> = port.gids.iter().filter_map(|entry| entry.gid.to_ipv4_mapped()).collect();
    let holds_one = |&(network, bits): &(Ipv4Addr, u8)| {
        addresses.iter().any(|address| (address.to_bits() ^ network.to_bits()).leading_zeros() >= bits.into())
    };
    let is_namesake = |interface: &Interface| {
        let has_hardware = |entry: &Entry| entry.name == "device" || entry.name.starts_with("lower_");
        !interface.subnets.is_empty()
            && !interface.subnets.iter().any(holds_one)
            && !tree.list(&interface.path).iter().any(has_hardware)
    };
    container && !addresses.is_empty() && port.interfaces.iter().all(is_namesake)
}

fn missing_addresses(checker: &mut Checker) {
    let ports = checker.usable_ports();
    // Hosts with many ports often give an address to only one.
    let another = ports.iter().any(|(adapter, port)| has_address(checker, adapter, port));
    let routes_known = checker.tree.head("proc/net/route", 5) == "Iface";
    for (adapter, port) in ports {
        if port.link_layer == LinkLayer::Unspecified
            || adapter.provider == Some("efa")
            || has_address(checker, adapter, port)
        {
            continue;
        }
        let effect = if port.is_infiniband() {
            "connecting by IP address (rdma_cm) fails on this port; programs that exchange LIDs themselves work"
        } else {
            "peers cannot reach this port by IP address"
        };
        let (sure, cause, fix) = match port.interfaces.first() {
            _ if is_elsewhere(checker, port) => {
                let environment = checker.process.environment();
                let place =
                    if environment.is_container() { "the container" } else { "this network namespace" };
                (
                    true,
                    format!("no interface of this port is in {place}"),
                    gids::interface_fix(environment).into(),
                )
            }
            Some(own) => {
                // The address belongs on the bond or bridge, if there is one.
                let name = checker.tree.link_name(&own.path, "master").unwrap_or_else(|| own.name.clone());
                let state = if own.up { "has no IP address" } else { "is down" };
                let fix = format!(
                    "run `sudo ip address add 10.20.0.1/24 dev {0} && sudo ip link set {0} up`, with a free subnet and \
                     another address on each host",
                    quote(&name)
                );
                (routes_known || !own.up, format!("{name} {state}"), fix)
            }
            None if checker.process.environment().is_container() => (
                false,
                "no interface of this port is in the container".into(),
                gids::interface_fix(checker.process.environment()).into(),
            ),
            None if port.is_infiniband() => (
                false,
                "there is no IPoIB interface".into(),
                checker.modprobe("ib_ipoib") + "; then give the interface an address",
            ),
            None => (
                false,
                "no network interface was found".into(),
                "find it with `rdma link show`, and give it an address".into(),
            ),
        };
        let severity = if sure && !another { Warning } else { Note };
        checker.report(
            Code::NoIpAddress,
            severity,
            &port_name(adapter, port),
            &format!("{cause}, so {effect}"),
            &fix,
        );
    }
}

/// Whether two active InfiniBand ports cannot be in one fabric. Virtual functions may share their card's LID.
fn apart((a, one): (&Adapter, &Port), (b, other): (&Adapter, &Port)) -> bool {
    let prefix = |port: &Port| port.first_gid().map(|gid| gid >> 64);
    one.is_infiniband()
        && other.is_infiniband()
        && (a.is_omni_path() != b.is_omni_path()
            || one.sm_lid.zip(other.sm_lid).is_some_and(|(x, y)| x != y)
            || prefix(one).zip(prefix(other)).is_some_and(|(x, y)| x != y)
            || (one.lid.is_some()
                && one.lid == other.lid
                && !a.is_virtual_function()
                && !b.is_virtual_function()))
}

/// Returns whether the subnet spans separate fabrics.
fn shared_subnet(checker: &mut Checker, subnet: &str, members: &[Member]) -> bool {
    let tree = checker.tree;
    let index = |interface: &Interface, file| tree.number::<u32>(interface.path.join(file));
    let leads_to = |a, b| index(a, "iflink").is_some_and(|peer| Some(peer) == index(b, "ifindex"));
    let (mut shared, mut crossed) = (false, false);
    for (position, &(a, one, x)) in members.iter().enumerate() {
        for &(b, other, y) in &members[..position] {
            // The two ends of a veth pair are one link, and belong in one subnet.
            if x.name != y.name && !std::ptr::eq(one, other) && !(leads_to(x, y) && leads_to(y, x)) {
                shared = true;
                crossed |= apart((a, one), (b, other));
            }
        }
    }
    if !shared {
        return false;
    }
    let mut names: Vec<_> = members.iter().map(|(_, _, interface)| interface.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let setting = |name: &str, key| {
        ["all", name]
            .iter()
            .filter_map(|name| tree.number::<u32>(format!("proc/sys/net/ipv4/conf/{name}/{key}")))
            .max()
    };
    let tuned = names.iter().all(|name| {
        matches!(setting(name, "arp_ignore"), Some(1 | 2)) || setting(name, "arp_filter") == Some(1)
    });
    let (severity, effect, fix) = match (crossed, tuned) {
        (true, _) => (
            Error,
            "but on separate fabrics, so traffic for some peers leaves by the wrong cable",
            "give each cable a subnet of its own, on both ends: `sudo ip address del OLD dev INTERFACE && sudo ip address add NEW dev INTERFACE`",
        ),
        (false, true) => (
            Note,
            "with ARP set up for that; a program that binds no source address still uses only one of them",
            "bind each connection to its port's address, and check the source routing with `ip rule`",
        ),
        (false, false) => (
            Warning,
            "so any of them answers ARP for the others, and traffic can take the wrong port",
            "give each port a subnet of its own or, on one switch, run `sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 \
             net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.rp_filter=2`",
        ),
    };
    checker.report(
        Code::SharedIpSubnet,
        severity,
        &names.join(", "),
        &format!("these interfaces are all in {subnet}, {effect}"),
        fix,
    );
    crossed
}

fn separate_fabrics(checker: &mut Checker, crossed: bool) {
    let ports: Vec<_> = checker.active_ports().filter(|(_, port)| port.is_infiniband()).collect();
    if !ports
        .iter()
        .enumerate()
        .any(|(position, &one)| ports[..position].iter().any(|&other| apart(one, other)))
    {
        return;
    }
    let lid = |lid: Option<u32>| lid.map_or("unknown".into(), |lid| lid.to_string());
    let describe = |&(adapter, port): &(&Adapter, &Port)| {
        format!(
            "{} has LID {} from the manager at LID {}",
            port_name(adapter, port),
            lid(port.lid),
            lid(port.sm_lid)
        )
    };
    let message = format!(
        "the ports are not all in one fabric ({}); a host does not forward between them, and equal LIDs in different fabrics are legal",
        ports.iter().map(describe).collect::<Vec<_>>().join("; ")
    );
    let survey = if ports.iter().all(|(adapter, _)| adapter.is_omni_path()) {
        "opareport -h ADAPTER_NUMBER"
    } else {
        "ibnetdiscover -C DEVICE -P PORT"
    };
    let fix = format!(
        "give each fabric its own IP subnet and subnet manager, and use the port that leads to the peer; `sudo {survey}` \
         shows what a port reaches"
    );
    checker.report(
        Code::SeparateFabrics,
        if crossed { Warning } else { Note },
        "InfiniBand ports",
        &message,
        &fix,
    );
}
