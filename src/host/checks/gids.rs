//! Active ports whose GID table is empty.

use super::{Checker, port_name};
use crate::host::Severity::{Error, Note, Warning};
use crate::host::text::{hex, quote};
use crate::host::tree::{Entry, Tree};
use crate::host::{Adapter, Code, Environment, Interface, LinkLayer, Port};

/// Whether the port is known to have no GID. iWARP needs none.
pub(super) fn has_none(tree: &Tree, adapter: &Adapter, port: &Port) -> bool {
    let table = port.path.join("gids");
    // Some kernels refuse to show an unused RoCE entry.
    let is_unused = |entry: &Entry| {
        (tree.value(&entry.path)).map_or(port.link_layer == LinkLayer::Ethernet, |gid| {
            hex::<u128>(&gid).is_some_and(|gid| gid as u64 == 0)
        })
    };
    port.gids.is_empty() && !adapter.iwarp && tree.exists(&table) && tree.list(&table).iter().all(is_unused)
}

/// How to get one of a port's interfaces into this network namespace.
pub(super) fn interface_fix(environment: &Environment) -> &'static str {
    match environment {
        Environment::Kubernetes => {
            "set hostNetwork: true, or give the pod an interface on this port (SR-IOV, macvlan or IPoIB, \
             through Multus)"
        }
        Environment::Docker | Environment::Podman => {
            "start the container with --network host, or give it an interface on this port (a macvlan network)"
        }
        _ => {
            "use the namespace of the port's interface (for a container: --network host, hostNetwork: true), or move \
             a macvlan of that interface here"
        }
    }
}

pub(super) fn check(checker: &mut Checker) {
    let (tree, environment) = (checker.tree, checker.process.environment());
    let another = !checker.usable_ports().is_empty();
    // The uplink of an embedded switch is called `p0`, `p1` and so on.
    let is_uplink = |own: &Interface| {
        let name = tree.value(own.path.join("phys_port_name"));
        tree.value(own.path.join("phys_switch_id")).is_some() && name.is_none_or(|name| name.starts_with('p'))
    };
    for (adapter, port) in checker.active_ports().filter(|(adapter, port)| has_none(tree, adapter, port)) {
        let card = quote(&format!("pci/{}", adapter.pci.as_ref().map_or("ADDRESS", |pci| &pci.address)));
        let (intended, cause, fix) = match port.interfaces.first() {
            _ if port.link_layer != LinkLayer::Ethernet => (
                false,
                String::new(),
                "see `sudo dmesg`; a virtual function needs `sudo ip link set PF vf N port_guid GUID` on \
                 the host"
                    .into(),
            ),
            Some(own) if is_uplink(own) => (
                true,
                ": probably the card is in switchdev mode, where its physical function has no RoCE".into(),
                format!(
                    "use a virtual function or a subfunction; or, if nothing needs switchdev, run `sudo devlink dev \
                     eswitch set {card} mode legacy`"
                ),
            ),
            None if environment.is_container() => (
                true,
                ": none of its interfaces is in the container".into(),
                interface_fix(environment).into(),
            ),
            own => {
                let master = own.and_then(|own| tree.link_name(&own.path, "master"));
                let name = quote(master.as_deref().or(own.map(|own| &*own.name)).unwrap_or("INTERFACE"));
                let mut fix = format!(
                    "GIDs come from the interface: see that `ip address show {name}` \
                     has it up, with an address"
                );
                if adapter.pci.is_some() {
                    fix += &format!(", and that `devlink dev param show {card} name enable_roce` says true");
                }
                (master.is_some(), String::new(), fix)
            }
        };
        let severity = match (another, intended) {
            (false, _) => Error,
            (true, false) => Warning,
            (true, true) => Note,
        };
        let message =
            format!("the port is active but has no GID, so no queue pair can connect through it{cause}");
        checker.report(Code::NoGid, severity, &port_name(adapter, port), &message, &fix);
    }
}
