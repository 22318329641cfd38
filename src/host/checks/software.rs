//! Kernel modules, and the namespace mode.

use super::Checker;
use crate::host::Severity::{Error, Note, Warning};
use crate::host::family::{Family, driver_for};
use crate::host::text::quote;
use crate::host::tree::Tree;
use crate::host::{Code, Environment, PortState};

/// How to get a device into this network namespace, in exclusive mode.
pub(super) fn netns_fix(environment: &Environment) -> String {
    let bring = match environment {
        Environment::Kubernetes => "add the RDMA CNI plugin to the pod's network, which moves the device in",
        _ => {
            "on the host, move a device here with `sudo ip netns attach NAME PID && sudo rdma dev set DEVICE \
             netns NAME`, where PID is a process in this namespace"
        }
    };
    format!(
        "{bring}; or first stop every container and whatever else `sudo lsns -t net` and `ip netns` list, since the \
         mode is busy while a second namespace exists, and then run `sudo rdma system set netns shared`"
    )
}

/// Whether each RDMA device belongs to one network namespace.
pub(super) fn is_exclusive(tree: &Tree) -> bool {
    matches!(tree.value("sys/module/ib_core/parameters/netns_mode").as_deref(), Some("N" | "0"))
}

/// Looks for cards without a driver, and explains a host without any RDMA device.
pub(super) fn check_drivers(checker: &mut Checker) {
    let (tree, none) = (checker.tree, checker.adapters.is_empty());
    let (mut driven, mut undriven) = (None, Vec::<(&Family, Option<&str>, Vec<String>)>::new());
    for card in tree.list("sys/bus/pci/devices") {
        // Network controllers, and the InfiniBand class of older cards.
        let network = tree
            .hex::<u32>(card.path.join("class"))
            .is_none_or(|class| class >> 16 == 2 || class >> 8 == 0x0c06);
        if !network
            || checker.adapters.iter().any(|a| a.pci.as_ref().is_some_and(|pci| pci.address == card.name))
        {
            continue;
        }
        let driver = tree.link_name(&card.path, "driver");
        let Some(family) = Family::of_card(tree, &card.path, driver.as_deref()) else { continue };
        let bound = driver.is_some();
        if bound
            && (checker.loaded(family.module)
                || checker.adapters.iter().any(|a| a.provider == Some(family.provider)))
        {
            // Normal for the second member of a bond.
            driven = Some((card.name, family));
        } else if bound || none || tree.link_name(&card.path, "physfn").is_none() {
            let base = if bound { None } else { driver_for(tree, &card.path) };
            match undriven.iter_mut().find(|known| (known.0, known.1) == (family, base)) {
                Some(known) => known.2.push(card.name),
                None => undriven.push((family, base, vec![card.name])),
            }
        }
    }
    let exclusive = is_exclusive(tree);
    let hidden = none
        && exclusive
        && (driven.is_some()
            || (undriven.is_empty() && checker.process.environment().is_container())
            || tree.list("dev/infiniband").iter().any(|node| node.name.starts_with("uverbs")));
    if hidden || (none && exclusive) {
        checker.report(
            Code::NetnsExclusive,
            if hidden { Error } else { Note },
            "network namespace",
            "each RDMA device belongs to one network namespace (exclusive mode), and this one has none",
            &netns_fix(checker.process.environment()),
        );
    }
    let absent = absent_modules(tree, undriven.iter().map(|(family, ..)| family.module));
    for (family, base, cards) in &undriven {
        let severity = match (none && !hidden, family.optional) {
            (true, _) => Error,
            (false, false) => Warning,
            (false, true) => Note,
        };
        let module = family.module;
        let (message, mut fix) = if let Some(base) = *base {
            let mut modules = vec![base, module];
            modules.dedup();
            let fix = checker.modprobe(&modules.join(" "))
                + "; if the driver refuses the card, `sudo dmesg` says why";
            ("no driver is bound to this RDMA card".into(), fix)
        } else {
            let able = if family.optional { "may be able to do RDMA" } else { "has its base driver" };
            (format!("the card {able}, but its RDMA driver {module} is not loaded"), checker.modprobe(module))
        };
        if absent.contains(&module) {
            fix = format!(
                "this kernel has no {module}: install its extra modules (linux-modules-extra, kernel-modules-extra), a \
                 newer kernel or the vendor's driver; then {fix}"
            );
        }
        checker.report(Code::DriverNotLoaded, severity, &cards.join(", "), &message, &fix);
    }
    if !none || hidden || !undriven.is_empty() {
        return;
    }
    // The interface of the default route is the likeliest to reach a peer.
    let routes = tree.table("proc/net/route");
    let default = routes.lines().find(|line| line.split_whitespace().nth(1) == Some("00000000"));
    let interface = quote(default.and_then(|line| line.split_whitespace().next()).unwrap_or("INTERFACE"));
    let soft = format!("`sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev {interface}`");
    let (message, fix) = match driven {
        Some((card, family)) => (
            format!("{} is loaded, but made no RDMA device for the card at {card}", family.module),
            format!(
                "see `sudo dmesg`, and whether `devlink dev param show {}` has RDMA switched off; or use \
                 Soft-RoCE: {soft}",
                quote(&format!("pci/{card}"))
            ),
        ),
        None => (
            "there is no RDMA device, and no card that could be one".into(),
            format!("Soft-RoCE runs on any Ethernet interface: {soft}"),
        ),
    };
    checker.report(Code::NoAdapter, Error, "host", &message, &fix);
}

/// Those of `modules` that the running kernel is known not to have on disk.
fn absent_modules<'a>(tree: &Tree, modules: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut modules: Vec<_> = modules.collect();
    let release = tree.value("proc/sys/kernel/osrelease").filter(|_| !modules.is_empty());
    let Some(release) = release else { return Vec::new() };
    let files = |module: &str| [format!("/{module}.ko"), format!("/{}.ko", module.replace('_', "-"))];
    let marks: Vec<_> = modules.iter().flat_map(|module| files(module)).chain([".ko".into()]).collect();
    let marks: Vec<_> = marks.iter().map(String::as_str).collect();
    let found = tree.excerpt(format!("lib/modules/{release}/modules.dep"), &marks);
    modules.retain(|module| !found.is_empty() && !files(module).iter().any(|file| found.contains(file)));
    modules
}

pub(super) fn check(checker: &mut Checker) {
    // A built-in module may show only by what it provides.
    let missing = |checker: &Checker, module, class| !checker.loaded(module) && !checker.tree.exists(class);
    if missing(checker, "ib_uverbs", "sys/class/infiniband_verbs") {
        let message = "the module is not loaded, so programs see no RDMA device";
        checker.report(Code::UverbsNotLoaded, Error, "ib_uverbs", message, &checker.modprobe("ib_uverbs"));
    }
    if uses_cm(checker) && missing(checker, "rdma_ucm", "sys/class/misc/rdma_cm") {
        let message = "the module is not loaded, so programs that connect by IP address (librdmacm) fail";
        checker.report(Code::CmNotLoaded, Warning, "rdma_ucm", message, &checker.modprobe("rdma_ucm"));
    }
    let infiniband = checker.ports().any(|(_, port)| port.is_infiniband());
    if (infiniband || !checker.management.is_empty())
        && missing(checker, "ib_umad", "sys/class/infiniband_mad")
    {
        let needed = checker.ports().any(|(_, port)| port.is_infiniband() && port.state == PortState::Init);
        let message = if !needed && !checker.management.is_empty() {
            "the module is not loaded, so nvidia-fabricmanager and fabric tools cannot run here"
        } else if checker.ports().all(|(adapter, port)| adapter.is_omni_path() || !port.is_infiniband()) {
            "the module is not loaded, so opafm and fabric tools such as opareport cannot run here"
        } else {
            "the module is not loaded, so opensm and fabric tools such as ibnetdiscover cannot run here"
        };
        checker.report(
            Code::UmadNotLoaded,
            if needed { Warning } else { Note },
            "ib_umad",
            message,
            &checker.modprobe("ib_umad"),
        );
    }
    check_peer_memory(checker);
}

/// EFA has no connection manager.
pub(super) fn uses_cm(checker: &Checker) -> bool {
    checker.adapters.iter().any(|adapter| adapter.provider != Some("efa"))
}

fn check_peer_memory(checker: &mut Checker) {
    if !checker.loaded("nvidia")
        || !checker
            .adapters
            .iter()
            .any(|adapter| matches!(adapter.provider, Some("mlx4" | "mlx5" | "bnxt_re")))
        || crate::host::PEER_MEMORY_MODULES.iter().any(|module| checker.loaded(module))
    {
        return;
    }
    let release = checker.tree.value("proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).take(2).collect();
    let too_old = version.len() == 2 && version[..] < [5, 12][..];
    checker.report(
        Code::NoPeerMemory,
        if too_old { Warning } else { Note },
        "nvidia",
        if too_old {
            "GPU memory cannot be registered: nvidia_peermem is not loaded, and dma-buf needs Linux 5.12"
        } else {
            "nvidia_peermem is not loaded, so GPU memory can be registered only as a dma-buf, not by address"
        },
        "run `sudo modprobe nvidia_peermem` (it needs the vendor's OFED), or use dma-buf with NVIDIA's \
         open kernel modules",
    );
}
