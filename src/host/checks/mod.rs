//! The checks. Each stays silent about what it could not read, and about the mere effects of another's finding.

pub(super) mod access;
mod addresses;
mod counters;
mod fabric;
mod gids;
mod nvswitch;
mod providers;
mod software;
mod speed;

use std::collections::BTreeSet;
use std::path::Path;

use super::tree::Tree;
use super::{Adapter, Code, Finding, Port, Process, Severity};

/// What the checks look at, and what they have found.
struct Checker<'a> {
    tree: &'a Tree,
    process: &'a Process,
    adapters: &'a [Adapter],
    /// The adapters that manage NVSwitches, and lead to no other host.
    management: Vec<&'a Adapter>,
    modules: BTreeSet<String>,
    findings: Vec<Finding>,
}

pub(super) fn run(tree: &Tree) -> Vec<Finding> {
    let tree = &tree.for_one_pass();
    let (process, adapters) = (Process::read(tree), Adapter::read_all(tree));
    let modules = tree
        .table("proc/modules")
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(Into::into)
        .collect();
    let mut checker = Checker {
        tree,
        process: &process,
        adapters: &adapters,
        management: Vec::new(),
        modules,
        findings: Vec::new(),
    };
    checker.management =
        adapters.iter().filter(|adapter| nvswitch::is_management(&checker, adapter)).collect();
    software::check_drivers(&mut checker);
    if !adapters.is_empty() {
        software::check(&mut checker);
        providers::check(&mut checker);
        access::check(&mut checker);
        nvswitch::check(&mut checker);
        fabric::check(&mut checker);
        gids::check(&mut checker);
        counters::check(&mut checker);
        addresses::check(&mut checker);
        speed::check(&mut checker);
    }
    // Codes are declared with causes before effects, except for those that were added later.
    let rank = |code| match code {
        Code::ProviderMismatch => Code::ProviderMissing,
        Code::NoGid => Code::NoSubnetManager,
        Code::LinkErrors => Code::PortDown,
        code => code,
    };
    checker.findings.sort_by_key(|finding| (finding.severity, rank(finding.code), finding.code));
    checker.findings
}

/// The first finding that hides `device`, or any adapter, from libibverbs' list.
pub(super) fn listing(tree: &Tree, device: Option<&str>) -> Option<Finding> {
    let adapters = Adapter::read_all(tree);
    // Listing looks whether a node is there, and does not open it.
    let unseen = |adapter: &Adapter| {
        let name = access::uverbs_name(tree, &adapter.name)?;
        let seen = tree.node(&name).is_some_and(|node| node.mode & libc::S_IFMT != libc::S_IFDIR);
        access::node(tree, &Process::read(tree), &name, &adapter.name, Severity::Error).filter(|_| !seen)
    };
    let node = adapters.iter().filter(|a| device.is_none_or(|name| name == a.name)).find_map(unseen);
    node.or_else(|| {
        run(tree).into_iter().find(|finding| match finding.code {
            Code::NoAdapter | Code::DriverNotLoaded | Code::NetnsExclusive | Code::UverbsNotLoaded => {
                finding.severity == Severity::Error
            }
            Code::ProviderMissing | Code::ProviderMismatch => device.is_none_or(|name| name == finding.subject),
            _ => false,
        })
    })
    .or_else(|| {
        // Sysfs shows the devices of the namespace that mounted it.
        let message = "each RDMA device belongs to one network namespace (exclusive mode), and those in /sys are \
                       probably another's";
        software::is_exclusive(tree).then(|| {
            let fix = software::netns_fix(Process::read(tree).environment());
            Finding::new(Code::NetnsExclusive, Severity::Error, "network namespace", message, &fix)
        })
    })
}

impl<'a> Checker<'a> {
    fn report(&mut self, code: Code, severity: Severity, subject: &str, message: &str, fix: &str) {
        self.findings.push(Finding::new(code, severity, subject, message, fix));
    }

    fn loaded(&self, module: &str) -> bool {
        self.modules.contains(module) || self.tree.exists(Path::new("sys/module").join(module))
    }

    /// The adapters that are there to reach other hosts.
    fn network_adapters(&self) -> Vec<&'a Adapter> {
        let manages = |adapter: &Adapter| self.management.iter().any(|other| other.name == adapter.name);
        self.adapters.iter().filter(|adapter| !manages(adapter)).collect()
    }

    fn ports(&self) -> impl Iterator<Item = (&'a Adapter, &'a Port)> + use<'a> {
        self.network_adapters()
            .into_iter()
            .flat_map(|adapter| adapter.ports.iter().map(move |port| (adapter, port)))
    }

    fn active_ports(&self) -> impl Iterator<Item = (&'a Adapter, &'a Port)> + use<'a> {
        self.ports().filter(|(_, port)| port.is_active())
    }

    /// The active ports, less those that have no GID.
    fn usable_ports(&self) -> Vec<(&'a Adapter, &'a Port)> {
        self.active_ports().filter(|(adapter, port)| !gids::has_none(self.tree, adapter, port)).collect()
    }

    fn modprobe(&self, modules: &str) -> String {
        let place = if self.process.environment().is_container() { "on the host, " } else { "" };
        format!(
            "{place}run `sudo modprobe -a {modules}`; a line in /etc/modules-load.d/rdma.conf loads a module at boot"
        )
    }
}

fn port_name(adapter: &Adapter, port: &Port) -> String {
    format!("{} port {}", adapter.name, port.number)
}

/// A physical function's card and its number there, as in `0000:07:00` and `1`.
fn card_and_function(adapter: &Adapter) -> Option<(&str, &str)> {
    adapter.pci.as_ref().filter(|pci| !pci.virtual_function)?.address.rsplit_once('.')
}
