//! The InfiniBand ports through which a GPU server (HGX B200 and later) manages its own NVSwitches.
//!
//! They look like those of any ConnectX, but lead to no other host, and their subnet manager is part of
//! NVIDIA's fabric manager.

use std::path::Path;

use super::{Checker, card_and_function, port_name};
use crate::host::Severity::{Error, Note};
use crate::host::tree::Tree;
use crate::host::{Adapter, Code, Port, PortState};

/// `IsSMdisabled` in a port's capability mask.
const MANAGER_DISABLED: u32 = 1 << 10;

/// Whether no subnet manager may run on the port.
pub(super) fn bars_manager(tree: &Tree, port: &Port) -> bool {
    tree.hex::<u32>(port.path.join("cap_mask")).is_some_and(|mask| mask & MANAGER_DISABLED != 0)
}

pub(super) fn is_management(checker: &Checker, adapter: &Adapter) -> bool {
    fn card(adapter: &Adapter) -> Option<&str> {
        let fits = adapter.provider == Some("mlx5") && adapter.ports.iter().any(Port::is_infiniband);
        Some(card_and_function(adapter).filter(|_| fits)?.0)
    }
    let (tree, Some(own)) = (checker.tree, card(adapter)) else { return false };
    let data = Path::new("sys/class/infiniband").join(&adapter.name).join("device/vpd");
    if !tree.excerpt(data, &["SW_MNG"]).is_empty() {
        return true;
    }
    // Only root can read that product data. Others see a card with four functions, not all fit for a manager.
    let functions: Vec<_> = checker.adapters.iter().filter(|other| card(other) == Some(own)).collect();
    functions.len() == 4 && functions.iter().flat_map(|one| &one.ports).any(|port| bars_manager(tree, port))
}

pub(super) fn check(checker: &mut Checker) {
    let alone = checker.network_adapters().is_empty();
    let management = checker.management.clone();
    let ports =
        || management.iter().flat_map(|adapter| adapter.ports.iter().map(move |port| (*adapter, port)));
    let managed = ports().any(|(_, port)| port.is_active());
    let waiting: Vec<_> = ports().filter(|(_, port)| !managed && port.state == PortState::Init).collect();
    for &(adapter, port) in &waiting {
        checker.report(
            Code::NoSubnetManager,
            if alone { Error } else { Note },
            &port_name(adapter, port),
            "this port manages the host's NVSwitches and leads to no other host; it stays in INIT, so \
             the GPUs have no NVLink",
            "on the host, install nvlsm and run `sudo modprobe ib_umad && sudo systemctl restart nvidia-fabricmanager`",
        );
    }
    if alone && waiting.is_empty() {
        checker.report(
            Code::NoAdapter,
            Error,
            "host",
            "the only RDMA devices manage the host's NVSwitches, and lead to no other host",
            "see whether `lspci` lists the network cards, and what `sudo dmesg` says about them",
        );
    }
}
