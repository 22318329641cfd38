//! The report for programs.

use safe_rdma::host::{Adapter, Finding, PcieLink, Port, printable};
use serde_json::{Value, json};

/// Goes up when a field changes its meaning or goes away.
const VERSION: u32 = 1;

pub fn report(adapters: &[Adapter], findings: &[Finding]) -> String {
    let finding = |finding: &Finding| {
        json!({
            "code": finding.code.as_str(),
            "severity": finding.severity.to_string(),
            "subject": finding.subject,
            "message": finding.message,
            "fix": finding.fix,
        })
    };
    let report = json!({
        "version": VERSION,
        "devices": Value::from_iter(adapters.iter().map(adapter)),
        "findings": Value::from_iter(findings.iter().map(finding)),
    });
    format!("{report:#}")
}

fn text(text: &Option<String>) -> Option<String> {
    text.as_deref().map(printable)
}

fn adapter(adapter: &Adapter) -> Value {
    let link = |link: PcieLink| json!({"gts": link.gts, "lanes": link.lanes, "gbps": link.gbps()});
    json!({
        "name": printable(&adapter.name),
        "provider": adapter.provider,
        "iwarp": adapter.is_iwarp(),
        "guid": adapter.guid.map(|guid| format!("{guid:#018x}")),
        "description": text(&adapter.description),
        "firmware": text(&adapter.firmware),
        "pci": adapter.pci.as_ref().map(|pci| json!({
            "address": printable(&pci.address),
            "virtual_function": pci.virtual_function,
            "numa_node": pci.numa_node,
            "link": pci.link.map(link),
            "best_link": pci.best_link.map(link),
        })),
        "ports": Value::from_iter(adapter.ports.iter().map(port)),
    })
}

fn port(port: &Port) -> Value {
    json!({
        "number": port.number,
        "state": port.state.to_string(),
        "physical_state": text(&port.physical_state),
        "link_layer": port.link_layer.to_string(),
        "rate": port.rate.as_ref().map(|rate| json!({"gbps": rate.gbps, "lanes": rate.lanes, "speed": rate.speed})),
        "lid": port.lid,
        "sm_lid": port.sm_lid,
        "gids": Value::from_iter(port.gids.iter().map(|entry| json!({
            "index": entry.index,
            "gid": entry.gid.to_string(),
            "type": text(&entry.kind),
            "interface": text(&entry.interface),
        }))),
        "interfaces": Value::from_iter(port.interfaces.iter().map(|interface| json!({
            "name": printable(&interface.name),
            "up": interface.up,
            "mtu": interface.mtu,
            "subnets": Value::from_iter(interface.subnets.iter().map(|(network, bits)| format!("{network}/{bits}"))),
        }))),
    })
}
