//! What this process may open and pin.

use std::path::Path;

use super::{Checker, software};
use crate::host::Severity::{self, Error, Note, Warning};
use crate::host::text::quote;
use crate::host::tree::Tree;
use crate::host::{Bytes, Code, Environment, Finding, Process};

/// Programs commonly register hundreds of MiB, so less than this earns a warning.
const AMPLE_MEMLOCK: u64 = 1 << 30;
/// Below this even the queues of a small program may not fit.
const USABLE_MEMLOCK: u64 = 1 << 20;

/// The name of the uverbs node of `device`: `uverbs` and digits.
pub(in crate::host) fn uverbs_name(tree: &Tree, device: &str) -> Option<String> {
    let valid =
        |name: &str| name.strip_prefix("uverbs").is_some_and(|n| n.bytes().all(|b| b.is_ascii_digit()));
    let mut entries = tree.list("sys/class/infiniband_verbs").into_iter().filter(|entry| valid(&entry.name));
    entries
        .find(|entry| tree.value(entry.path.join("ibdev")).as_deref() == Some(device))
        .map(|entry| entry.name)
}

/// Checks the node `name`, which is the way to `purpose`.
pub(in crate::host) fn node(
    tree: &Tree,
    process: &Process,
    name: &str,
    purpose: &str,
    severity: Severity,
) -> Option<Finding> {
    let path = format!("/dev/infiniband/{name}");
    let finding = |code, message: &str, fix: &str| Some(Finding::new(code, severity, &path, message, fix));
    let environment = process.environment();
    let (class, rule) = match name {
        "rdma_cm" => ("misc", r#"KERNEL=="rdma_cm""#),
        _ => ("infiniband_verbs", r#"SUBSYSTEM=="infiniband_verbs""#),
    };
    let Some(node) = tree.node(name) else {
        let numbers =
            tree.value(Path::new("sys/class").join(class).join(name).join("dev")).unwrap_or_default();
        let fix = environment.device_fix().filter(|_| *environment != Environment::Slurm).unwrap_or_else(|| {
            let (major, minor) = numbers.split_once(':').unwrap_or(("MAJOR", "MINOR"));
            format!(
                "create it with `sudo mkdir -p /dev/infiniband && sudo mknod -m 666 {path} c {} {}`; a container \
                 needs --device /dev/infiniband instead",
                quote(major),
                quote(minor)
            )
        });
        return finding(
            Code::DeviceNodeMissing,
            &format!("the kernel has {purpose}, but its device node is missing here"),
            &fix,
        );
    };
    let by_mode = process.mode_allows(node);
    let (mode, owner, group) = (node.mode & 0o7777, node.uid, node.gid);
    let groups = process.groups.iter().take(32).map(u32::to_string).collect::<Vec<_>>().join(", ");
    let uid = process.uid.map_or("unknown".into(), |uid| uid.to_string());
    let facts = format!(
        "mode {mode:04o}, owner {owner} and group {group}, and this process has uid {uid} and groups {groups}"
    );
    match node.errno {
        Some(libc::EACCES) if node.mode & libc::S_IFMT == libc::S_IFDIR => finding(
            Code::DevicePermission,
            &format!("no permission to reach {purpose}: the folder has {facts}"),
            "run `sudo chmod 755 /dev/infiniband`",
        ),
        Some(libc::EPERM) => finding(
            Code::DevicePermission,
            &format!(
                "no permission to open {purpose} although the mode allows it: probably the device cgroup denies it"
            ),
            &environment
                .device_fix()
                .unwrap_or(format!("add {path} to the container runtime's device list (--device)")),
        ),
        Some(libc::EACCES) if by_mode => finding(
            Code::DevicePermission,
            &format!(
                "no permission to open {purpose} although the mode allows it: probably a security module or a nodev mount"
            ),
            &format!("look for the denial in `sudo dmesg`, and for nodev in `findmnt -T {path}`"),
        ),
        None | Some(libc::EACCES) if !by_mode => {
            let udev = format!(
                "add a udev rule: `echo '{rule}, MODE=\"0666\"' | sudo tee -a /etc/udev/rules.d/90-rdma-access.rules && \
                 sudo udevadm control --reload && sudo udevadm trigger -s {class}`"
            );
            let fix = match (mode & 0o060 == 0o060 && group != 0, environment.is_container()) {
                (true, true) => format!(
                    "give the container group {group} (--group-add, supplementalGroups), or on the host {udev}"
                ),
                (true, false) => format!(
                    "join the group with `sudo usermod -aG {group} \"$USER\"` and log in again, or {udev}"
                ),
                (false, true) => format!("on the host, {udev}"),
                (false, false) => udev,
            };
            finding(
                Code::DevicePermission,
                &format!("no permission to open {purpose}: the node has {facts}"),
                &fix,
            )
        }
        _ => None,
    }
}

/// Looks for adapters that `ib_uverbs` does not offer to programs.
fn unoffered(checker: &mut Checker) {
    let tree = checker.tree;
    let entries = tree.list("sys/class/infiniband_verbs");
    let nodes = entries.iter().filter(|entry| entry.name.starts_with("uverbs"));
    let offered: Option<Vec<_>> = nodes.map(|entry| tree.value(entry.path.join("ibdev"))).collect();
    let Some(offered) = offered.filter(|_| !entries.is_empty()) else { return };
    for adapter in checker.network_adapters().into_iter().filter(|adapter| !offered.contains(&adapter.name)) {
        checker.report(
            Code::DeviceNodeMissing,
            if offered.is_empty() { Error } else { Note },
            &adapter.name,
            "ib_uverbs is loaded but made no device for this adapter, so programs do not see it",
            "see `sudo dmesg`; the adapter's driver and ib_uverbs must come from one kernel or one vendor's package",
        );
    }
}

pub(super) fn check(checker: &mut Checker) {
    let (tree, process) = (checker.tree, checker.process);
    let names = checker
        .adapters
        .iter()
        .filter_map(|adapter| Some((uverbs_name(tree, &adapter.name)?, &adapter.name)));
    let nodes: Vec<_> = names.map(|(name, device)| node(tree, process, &name, device, Error)).collect();
    // A container or job sees every adapter in sysfs, and is often given only some on purpose.
    let partial = nodes.contains(&None);
    let confined = process.environment().is_container() || *process.environment() == Environment::Slurm;
    for mut finding in nodes.into_iter().flatten() {
        if partial && confined {
            finding.severity = Note;
        }
        checker.findings.push(finding);
    }
    unoffered(checker);
    if software::uses_cm(checker) && tree.exists("sys/class/misc/rdma_cm") {
        checker.findings.extend(node(tree, process, "rdma_cm", "the connection manager", Warning));
    }

    let memlock = process.memlock();
    if let Some(limit) = memlock.limit().filter(|&limit| limit < AMPLE_MEMLOCK) {
        let caveat = memlock.ipc_lock.caveat().map(|caveat| format!("; {caveat}")).unwrap_or_default();
        let message = format!(
            "the limit is {}, and all registered memory and queues must fit in it{caveat}",
            Bytes(limit)
        );
        let severity = if limit < USABLE_MEMLOCK { Error } else { Warning };
        checker.report(
            Code::MemlockLow,
            severity,
            "locked memory",
            &message,
            &process.memlock_fix(AMPLE_MEMLOCK),
        );
    }

    let mut limits = process.cgroup_limits();
    limits.retain(|limit| checker.adapters.iter().any(|adapter| adapter.name == limit.device));
    let spare = checker
        .adapters
        .iter()
        .any(|a| !limits.iter().any(|limit| limit.device == a.name && limit.is_reached()));
    for limit in limits {
        let severity = match limit.max.saturating_sub(limit.used) {
            // A limit of zero is how an adapter is kept from a cgroup that has others.
            0 if limit.max == 0 && spare => Note,
            0 => Error,
            1..64 if limit.resource == "hca_object" => Warning,
            _ => Note,
        };
        let message = format!(
            "the RDMA cgroup sets {}={} in {}, and {} are in use; requests beyond it fail with EAGAIN",
            limit.resource,
            limit.max,
            limit.file.display(),
            limit.used
        );
        checker.report(Code::CgroupLimit, severity, &limit.device, &message, &limit.fix());
    }
}
