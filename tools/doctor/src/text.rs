//! The report for people. Its colours are stripped unless the output is a terminal.

use anstyle::{AnsiColor, Style};
use safe_rdma::host::{Adapter, Finding, LinkLayer, Port, PortState, Severity, printable};
use termtree::Tree;

use crate::groups::{Group, group};

const BOLD: Style = Style::new().bold();

pub fn report(adapters: &[Adapter], findings: &[Finding]) -> String {
    let mut blocks: Vec<_> = adapters.iter().map(|one| adapter(one).to_string()).collect();
    let groups = group(adapters, findings);
    blocks.extend(groups.iter().map(finding));
    let counts = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        let count = groups.iter().filter(|group| group.first.severity == severity).count();
        format!("{count} {severity}{}", if count == 1 { "" } else { "s" })
    });
    blocks.push(if findings.is_empty() { "No problem found.".into() } else { counts.join(", ") });
    blocks.join("\n")
}

fn finding(Group { first, others }: &Group) -> String {
    let Finding { code, severity, subject, message, fix, .. } = first;
    let colour = match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Note => AnsiColor::Cyan,
    };
    let style = colour.on_default().bold();
    let also = if others.is_empty() { String::new() } else { format!("  likewise: {}\n", others.join(", ")) };
    format!("{style}{severity}[{code}]{style:#} {BOLD}{subject}{BOLD:#}: {message}\n  help: {fix}\n{also}")
}

/// The parts that are known, as one safe line.
fn known(parts: impl IntoIterator<Item = Option<String>>) -> String {
    printable(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn adapter(adapter: &Adapter) -> Tree<String> {
    let facts = known([
        adapter.provider.map(|provider| format!("provider {provider}")),
        adapter.firmware.as_ref().map(|version| format!("firmware {version}")),
        adapter.guid.map(|guid| format!("GUID {guid:#018x}")),
        adapter.description.as_ref().map(|text| format!("\"{text}\"")),
    ]);
    let mut tree = Tree::new(format!("{BOLD}{}{BOLD:#}  {facts}", printable(&adapter.name)));
    if let Some(pci) = &adapter.pci {
        tree.push(known([
            Some(format!("PCIe {}", pci.address)),
            pci.virtual_function.then(|| "virtual function".into()),
            pci.link.map(|link| format!("{link} ({} Gb/s)", link.gbps())),
            pci.best_link.filter(|&best| Some(best) != pci.link).map(|best| format!("capable of {best}")),
            pci.numa_node.map(|node| format!("NUMA node {node}")),
        ]));
    }
    tree.extend(adapter.ports.iter().map(|one| port(adapter, one)));
    tree
}

fn port(adapter: &Adapter, port: &Port) -> Tree<String> {
    let active = port.state == PortState::Active;
    let style = if active { AnsiColor::Green } else { AnsiColor::Yellow }.on_default();
    let link = match port.link_layer {
        _ if adapter.is_omni_path() => "Omni-Path".into(),
        layer if adapter.is_iwarp() => format!("{layer}, iWARP"),
        LinkLayer::Unspecified if adapter.provider == Some("efa") => "EFA".into(),
        layer => layer.to_string(),
    };
    let facts = known([
        Some(link),
        port.physical_state.clone().filter(|_| !active),
        port.rate.as_ref().map(ToString::to_string),
        port.lid.map(|lid| format!("LID {lid}")),
        port.sm_lid.map(|lid| format!("subnet manager at LID {lid}")),
    ]);
    let mut tree = Tree::new(format!("port {} {style}{}{style:#}  {facts}", port.number, port.state));
    for entry in &port.gids {
        tree.push(known([
            Some(format!("GID {} {}", entry.index, entry.gid)),
            entry.kind.clone().filter(|_| port.link_layer == LinkLayer::Ethernet),
            entry.interface.clone(),
        ]));
    }
    for interface in &port.interfaces {
        let state = format!("interface {} {}", interface.name, if interface.up { "up" } else { "down" });
        let subnets = interface.subnets.iter().map(|(network, bits)| Some(format!("{network}/{bits}")));
        tree.push(known(
            [Some(state), interface.mtu.map(|mtu| format!("MTU {mtu}"))].into_iter().chain(subnets),
        ));
    }
    tree
}
