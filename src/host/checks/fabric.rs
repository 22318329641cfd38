//! Ports, and how the fabric has set them up.

use super::{Checker, nvswitch, port_name};
use crate::host::Severity::{Error, Note, Warning};
use crate::host::text::quote;
use crate::host::{Adapter, Code, Port, PortState};

pub(super) fn check(checker: &mut Checker) {
    for (adapter, port) in checker.ports() {
        match port.state {
            PortState::Down => port_down(checker, adapter, port),
            PortState::Init | PortState::Armed if port.is_infiniband() => {
                no_subnet_manager(checker, adapter, port)
            }
            PortState::Active if port.is_infiniband() => partition(checker, adapter, port),
            _ => {}
        }
    }
    for adapter in checker.network_adapters() {
        identity(checker, adapter);
    }
}

fn port_down(checker: &mut Checker, adapter: &Adapter, port: &Port) {
    let (name, number) = (quote(&adapter.name), port.number);
    let physical = port.physical_state.as_deref().unwrap_or("unknown");
    let (message, fix) = match port.interfaces.first().filter(|_| !port.is_infiniband()) {
        Some(own) if !own.up => (
            format!("the port is down because its interface {} is", own.name),
            format!("run `sudo ip link set {} up`, then check the cable", quote(&own.name)),
        ),
        Some(own) => (
            format!("the port is down: {} has no carrier", own.name),
            format!("check the cable and the other end; `ethtool {}` shows the link", quote(&own.name)),
        ),
        None if adapter.is_omni_path() => (
            format!("the port is down (physical state {physical})"),
            "check the cable, and that the other end is on; `opainfo` shows why the link is down".into(),
        ),
        None if port.is_infiniband() && physical == "LinkUp" => (
            "the port is down although the cable has a link, as on a virtual function that is not enabled"
                .into(),
            "on the host, run `sudo ip link set PF vf N state auto`".into(),
        ),
        None if port.is_infiniband() && physical == "Disabled" => (
            "the port is down and disabled".into(),
            format!("check the cable, and run `sudo ibportstate -C {name} -P {number} -D 0 {number} enable`"),
        ),
        None => (
            format!("the port is down (physical state {physical}): nothing answers on it"),
            format!(
                "check the cable, and that the other end is on and has the same link layer; watch `rdma link show {name}/{number}`"
            ),
        ),
    };
    let spare = checker.ports().any(|(_, other)| other.state != PortState::Down);
    checker.report(
        Code::PortDown,
        if spare { Note } else { Error },
        &port_name(adapter, port),
        &message,
        &fix,
    );
}

fn no_subnet_manager(checker: &mut Checker, adapter: &Adapter, port: &Port) {
    let severity = if checker.active_ports().next().is_some() { Warning } else { Error };
    let guid =
        port.guid().filter(|&guid| guid != 0).map(|guid| format!(" -g {guid:#018x}")).unwrap_or_default();
    let fix = match adapter.provider {
        Some("hfi1verbs") => "on one host of this Omni-Path fabric, run `sudo systemctl start opafm`".into(),
        _ if adapter.is_virtual_function() => {
            "run opensm on a physical port of the fabric, with virt_enabled 2 in opensm.conf".into()
        }
        _ if nvswitch::bars_manager(checker.tree, port) => {
            "this port may not run a subnet manager: start one on a switch or on another host of this fabric"
                .into()
        }
        _ => format!(
            "install opensm on one host of this fabric, and start it on this port with `sudo opensm -B{guid}`"
        ),
    };
    let message = format!(
        "the cable has a link, but the port stays in {}: no subnet manager has activated it",
        port.state
    );
    checker.report(Code::NoSubnetManager, severity, &port_name(adapter, port), &message, &fix);
}

fn partition(checker: &mut Checker, adapter: &Adapter, port: &Port) {
    // The top bit of a P_Key means full membership.
    let tree = checker.tree;
    let Some(first) = tree.hex::<u16>(port.path.join("pkeys/0")).filter(|key| (1..0x8000).contains(key))
    else {
        return;
    };
    let table = tree.list(port.path.join("pkeys"));
    let full = table
        .iter()
        .find_map(|entry| Some((&entry.name, tree.hex::<u16>(&entry.path).filter(|&key| key > 0x8000)?)));
    let (severity, fix) = match full {
        Some((index, key)) => {
            (Note, format!("use P_Key index {index} ({key:#06x}), where the port is a full member"))
        }
        None if adapter.is_omni_path() => (
            Warning,
            "on the fabric manager's host, make the port a member of a virtual fabric in /etc/opa-fm/opafm.xml, and \
             run `sudo systemctl restart opafm`"
                .into(),
        ),
        None => (
            Warning,
            format!(
                "on the subnet manager's host, give the port full membership in /etc/opensm/partitions.conf (for all \
                 ports: Default={first:#06x}, ipoib : ALL=full;) and run `sudo systemctl restart opensm`"
            ),
        ),
    };
    let message = format!(
        "P_Key {first:#06x} at index 0 is a limited membership: two limited members cannot talk, and retries run out"
    );
    checker.report(Code::LimitedPkey, severity, &port_name(adapter, port), &message, &fix);
}

fn identity(checker: &mut Checker, adapter: &Adapter) {
    let infiniband = adapter.ports.iter().any(Port::is_infiniband);
    let blank_port = adapter.ports.iter().any(|port| port.is_infiniband() && port.guid() == Some(0));
    if (adapter.guid == Some(0) || blank_port) && adapter.provider != Some("efa") && !adapter.is_software() {
        let (severity, effect, set) = if infiniband {
            (Warning, "the subnet manager and librdmacm cannot identify it", "node_guid GUID port_guid GUID")
        } else {
            (Note, "older versions of librdmacm cannot tell it from others", "mac ADDRESS")
        };
        let mut fix = format!(
            "for a virtual function, run `sudo ip link set PF vf N {set}` on the host and rebind its driver"
        );
        if !adapter.is_virtual_function() && matches!(adapter.provider, Some("mthca" | "mlx4" | "mlx5")) {
            fix += "; for a physical card, write the GUID from its label with mstflint";
        }
        let which = if adapter.guid == Some(0) { "the node GUID" } else { "a port GUID" };
        checker.report(
            Code::ZeroGuid,
            severity,
            &adapter.name,
            &format!("{which} is zero, so {effect}"),
            &fix,
        );
    }
    let factory = |text: &&str| {
        ["Mellanox Technologies", "QLogic Infiniband HCA"].iter().any(|mark| text.contains(mark))
            || text.starts_with("localhost ")
    };
    if let Some(text) = adapter.description.as_deref().filter(factory).filter(|_| infiniband) {
        let fix = format!(
            "run `echo \"$(hostname -s)\" {} | sudo tee {}`; the rdma-ndd service does so at each boot",
            quote(&adapter.name),
            quote(&format!("/sys/class/infiniband/{}/node_desc", adapter.name))
        );
        let message = format!("fabric tools show this adapter as \"{text}\", which does not name its host");
        checker.report(Code::DefaultNodeDescription, Note, &adapter.name, &message, &fix);
    }
}
