//! What keeps a working adapter below its rate.

use std::path::Path;

use super::{Checker, card_and_function, port_name};
use crate::host::Severity::{Note, Warning};
use crate::host::text::quote;
use crate::host::{Adapter, Code, LinkLayer, Port};

/// What RoCE's headers take of an interface's MTU.
const ROCE_HEADERS: u32 = 80;

pub(super) fn check(checker: &mut Checker) {
    // An EFA is in no slot that its user could change.
    for adapter in checker.network_adapters().into_iter().filter(|adapter| adapter.provider != Some("efa")) {
        slot(checker, adapter);
    }
    for (adapter, port) in checker.ports().filter(|(_, port)| port.is_infiniband()) {
        cable(checker, adapter, port);
    }
    for (adapter, port) in checker.usable_ports() {
        match port.link_layer {
            LinkLayer::Ethernet if !adapter.iwarp && adapter.provider != Some("efa") => {
                mtu(checker, adapter, port)
            }
            // Newer adapters are fastest in datagram mode.
            LinkLayer::InfiniBand if matches!(adapter.provider, Some("mthca" | "mlx4")) => {
                ipoib_mode(checker, port)
            }
            _ => {}
        }
    }
}

/// The other devices that reach this adapter's port, each over a PCIe link of its own (Socket Direct).
fn twins<'a>(checker: &Checker<'a>, adapter: &Adapter) -> Vec<&'a Adapter> {
    let tree = checker.tree;
    let chip = |adapter: &Adapter| {
        let path = Path::new("sys/class/infiniband").join(&adapter.name).join("sys_image_guid");
        tree.hex::<u64>(path).filter(|&guid| guid != 0)
    };
    let of_interface =
        |adapter: &Adapter, file| tree.value(adapter.ports.first()?.interfaces.first()?.path.join(file));
    let is_twin = |other: &&Adapter| {
        let Some((one, two)) = card_and_function(adapter).zip(card_and_function(other)) else { return false };
        let same = |file| of_interface(adapter, file).zip(of_interface(other, file)).map(|(a, b)| a == b);
        one.0 != two.0
            && (chip(adapter).is_some_and(|own| chip(other) == Some(own))
                || same("phys_switch_id") == Some(true))
            && same("phys_port_name").unwrap_or(one.1 == two.1)
    };
    checker.adapters.iter().filter(is_twin).collect()
}

fn slot(checker: &mut Checker, adapter: &Adapter) {
    let Some(pci) = adapter.pci.as_ref().filter(|pci| !pci.virtual_function) else { return };
    let Some(link) = pci.link else { return };
    let data = |port: &Port| {
        port.rate
            .as_ref()
            .map(|rate| if port.is_infiniband() { rate.infiniband_data_gbps() } else { rate.gbps })
    };
    let rates = || adapter.ports.iter().filter_map(data);
    let (ceiling, fastest, total) = (link.gbps(), rates().fold(0.0, f64::max), rates().sum::<f64>());
    let better = pci.best_link.filter(|best| best.gbps() > ceiling);
    let exceeds = |rate: f64| rate > ceiling * 1.02;
    let twins = if exceeds(fastest) { twins(checker, adapter) } else { Vec::new() };
    let together =
        ceiling + twins.iter().filter_map(|twin| Some(twin.pci.as_ref()?.link?.gbps())).sum::<f64>();
    if !twins.is_empty() && (better.is_none() || fastest <= together * 1.02) {
        let message = format!(
            "the port is behind {} PCIe links; this one runs at {link}, which sets a ceiling of {ceiling} Gb/s, below \
             the {fastest:.0} Gb/s of data that the port carries",
            twins.len() + 1
        );
        let names: Vec<_> = twins.iter().map(|twin| &*twin.name).collect();
        let fix = format!(
            "use this device and {} at once, each with its own address: together they have {together:.0} Gb/s",
            names.join(", ")
        );
        return checker.report(Code::PcieLimited, Note, &adapter.name, &message, &fix);
    }
    let (severity, demand) = if exceeds(fastest) {
        let at_its_best = pci.best_link.is_some() && better.is_none();
        (
            if at_its_best { Note } else { Warning },
            format!("below the {fastest:.0} Gb/s of data that the port carries"),
        )
    } else if exceeds(total) {
        (Note, format!("enough for one port but not for the {total:.0} Gb/s of all at once"))
    } else if better.is_some() {
        (Note, "less than the card could have, though no port needs more now".into())
    } else {
        return;
    };
    let show = format!("`sudo lspci -vv -s {}` shows LnkCap and LnkSta", quote(&pci.address));
    let fix = match (better, pci.best_link) {
        (Some(best), _) => format!(
            "the card can do {best}: move it to such a slot, or set the slot's generation and lanes in the BIOS; {show}"
        ),
        (None, Some(_)) => format!("this is the card's own limit, so only another card is faster; {show}"),
        (None, None) => format!("try a faster or wider slot; {show}"),
    };
    let message = format!("the PCIe link runs at {link}, which sets a ceiling of {ceiling} Gb/s, {demand}");
    checker.report(Code::PcieLimited, severity, &adapter.name, &message, &fix);
}

fn cable(checker: &mut Checker, adapter: &Adapter, port: &Port) {
    let Some(rate) = &port.rate else { return };
    let lane = rate.lane_gbps();
    let (severity, what) = match (rate.lanes, adapter.provider) {
        // Split cables give two lanes from HDR on, and one from XDR on.
        (Some(1), _) if lane < 200.0 => (Warning, "one lane of four"),
        (Some(2), _) if lane < 50.0 => (Warning, "two lanes of four"),
        (Some(_), Some("mlx5")) if lane <= 5.0 => (Warning, "far below what the adapter can do"),
        (Some(_), Some("mlx4")) if lane <= 2.5 => {
            (Note, "the slowest speed, which is right only for an SDR peer")
        }
        _ => return,
    };
    let query = match adapter.is_omni_path() {
        true => "opainfo".into(),
        false => format!("sudo ibportstate -C {} -P {1} -D 0 {1} query", quote(&adapter.name), port.number),
    };
    let fix = format!(
        "reseat or replace the cable, and check what the other end allows; `{query}` shows the supported and enabled \
         widths and speeds"
    );
    checker.report(
        Code::LinkDegraded,
        severity,
        &port_name(adapter, port),
        &format!("the link came up at {rate}: {what}"),
        &fix,
    );
}

fn mtu(checker: &mut Checker, adapter: &Adapter, port: &Port) {
    let Some((own, Some(mtu))) = port.interfaces.first().map(|own| (own, own.mtu)) else { return };
    let payload =
        [4096, 2048, 1024, 512].into_iter().find(|payload| payload + ROCE_HEADERS <= mtu).unwrap_or(256);
    if payload < 4096 {
        checker.report(
            Code::SmallMtu,
            if payload <= 1024 && !adapter.is_software() { Warning } else { Note },
            &port_name(adapter, port),
            &format!("{} has MTU {mtu}, so RoCE packets carry {payload} bytes instead of 4096, which costs bandwidth", own.name),
            &format!("run `sudo ip link set {} mtu 4200`, and allow as much on every peer and switch port", quote(&own.name)),
        );
    }
}

fn ipoib_mode(checker: &mut Checker, port: &Port) {
    for interface in port.interfaces.iter().filter(|interface| interface.up) {
        if checker.tree.value(interface.path.join("mode")).as_deref() == Some("datagram") {
            let fix = format!(
                "on every host, run `echo connected | sudo tee {} && sudo ip link set {} mtu 65520`",
                quote(&format!("/sys/class/net/{}/mode", interface.name)),
                quote(&interface.name)
            );
            let message = "IPoIB is in datagram mode; on this adapter TCP is usually faster in connected mode (RDMA is not affected)";
            checker.report(Code::IpoibDatagramMode, Note, &interface.name, message, &fix);
        }
    }
}
