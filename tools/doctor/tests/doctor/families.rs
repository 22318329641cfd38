//! Adapters that are neither InfiniBand nor RoCE, with the files that their Linux drivers make.

use crate::machine::{HCA, Machine, PCI};

fn interfaces(machine: &Machine) -> Vec<String> {
    machine.host().rdma_interfaces().into_iter().map(|interface| interface.name).collect()
}

/// An iWARP adapter on `eth1`, with nothing but the MAC address to show that, beside another card's `eth0`.
fn iwarp(driver: &str, provider: &str) -> Machine {
    let machine = Machine::adapter(driver, provider);
    machine.fill(HCA, "node_type=4: RNIC");
    machine
        .port(1, "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=Ethernet;rate=10 Gb/sec (1X QDR);lid=0x0");
    machine.port(1, "gids/0=0200:00ab:cd01:0000:0000:0000:0000:0000;gid_attrs/types/0=IB/RoCE v1");
    machine.fill("sys/class/net/eth0", "type=1;flags=0x1003;mtu=1500;address=02:00:00:ab:cd:00");
    machine.fill("sys/class/net/eth1", "type=1;flags=0x1003;mtu=1500;address=02:00:00:ab:cd:01");
    machine.route("eth0", [10, 0, 0, 0]);
    machine
}

#[test]
fn iwarp_has_its_interface_and_no_roce() {
    let siw = iwarp("e1000e", "siw");
    siw.fill(HCA, "node_desc=Software iWARP stack");
    for host in [siw, iwarp("cxgb4", "cxgb4"), iwarp("ice", "irdma")] {
        host.gets("warning no-ip-address", &["eth1 has no IP address"]);
        host.route("eth1", [10, 0, 1, 0]).gets("", &[]);
        let text = host.text();
        assert!(
            text.contains("Ethernet, iWARP") && text.contains("10.0.1.0/24") && !text.contains("RoCE"),
            "{text}"
        );
        assert_eq!(interfaces(&host), ["eth1"]);
    }
}

#[test]
fn the_interface_that_the_kernel_names_comes_before_one_with_the_same_mac() {
    let host = iwarp("cxgb4", "cxgb4");
    host.put("sys/class/net/eth0/address", "02:00:00:ab:cd:01").port(1, "gid_attrs/ndevs/0=eth1");
    assert_eq!(interfaces(&host), ["eth1"]);
}

#[test]
fn a_bond_with_the_same_mac_comes_after_the_iwarp_ports_own_interface() {
    let host = iwarp("cxgb4", "cxgb4");
    host.put("sys/class/net/bond0/address", "02:00:00:ab:cd:01");
    host.link("sys/class/net/bond0/lower_eth1", "sys/class/net/eth1");
    host.link("sys/class/net/eth1/master", "sys/class/net/bond0");
    host.gets("warning no-ip-address", &["dev bond0"]);
    assert_eq!(host.host().adapters()[0].ports[0].interfaces[0].name, "eth1");
}

#[test]
fn efa_has_no_lid_no_gid_type_and_no_slot() {
    let host = Machine::adapter("efa", "efa");
    host.fill(HCA, "node_type=7: unspecified;node_guid=0000:0000:0000:0000")
        .fill(PCI, "current_link_width=8");
    host.port(
        1,
        "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=Unknown;rate=100 Gb/sec (4X EDR);lid=0x0;sm_lid=0x0",
    );
    host.port(
        1,
        "gids/0=fe80:0000:0000:0000:0400:00ff:fe00:0001;gid_attrs/types/0=IB/RoCE v1;pkeys/0=0xffff",
    );
    let text = host.gets("", &[]).text();
    assert!(text.contains("ACTIVE  EFA\n") && text.contains("GID 0 fe80::400:ff:fe00:1\n"), "{text}");
    assert_eq!(host.host().adapters()[0].ports[0].gids[0].kind, None);
    host.port(1, "rate=400 Gb/sec (4X NDR)").gets("", &[]);
    assert_eq!(host.host().adapters()[0].ports[0].rate.as_ref().unwrap().gbps, 400.0);
}

#[test]
fn omni_path_is_sent_to_its_own_tools() {
    let host = Machine::adapter("hfi1", "hfi1verbs");
    host.infiniband_port(1).route("ib1", [10, 0, 1, 0]).put("sys/class/net/ib1/mode", "datagram");
    host.port(1, "rate=100 Gb/sec (4X EDR);pkeys/0=0x8001;pkeys/1=0x7fff").gets("", &[]);
    assert!(host.text().contains("Omni-Path, 100 Gb/s"));
    let gets = |expected, tool| {
        let text = host.gets(expected, &[tool]).text();
        assert!(["opensm", "ibportstate", "ibnetdiscover"].iter().all(|tool| !text.contains(tool)), "{text}");
    };
    host.port(1, "rate=50 Gb/sec (2X EDR)");
    gets("warning link-degraded", "opainfo");
    host.port(1, "rate=100 Gb/sec (4X EDR);pkeys/0=0x0001");
    gets("warning limited-pkey", "opafm.xml");
    host.port(1, "state=1: DOWN;phys_state=3: Disabled");
    gets("error port-down", "opainfo");
    host.port(1, "state=2: INIT").remove("sys/class/infiniband_mad");
    gets("error no-subnet-manager, warning umad-not-loaded", "start opafm");
}
