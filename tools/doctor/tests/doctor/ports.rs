//! Ports that are active and yet of no use, or that are not what they seem.

use crate::machine::{HCA, Machine, PCI};

const NO_GID: &str = "0000:0000:0000:0000:0000:0000:0000:0000";

#[test]
fn no_gid() {
    let host = Machine::roce();
    host.port(1, &format!("gids/2={NO_GID}")).put(".dockerenv", "").gets("error no-gid", &["--network host"]);
    host.remove(".dockerenv")
        .put(&format!("{PCI}/net/eth1"), "")
        .gets("error no-gid", &["eth1", "enable_roce"]);
    host.add_adapter(1, "0000:07:00.2", false);
    host.gets("warning no-gid", &["hca0"]);
    host.fill("sys/class/net/eth1", "phys_switch_id=01;phys_port_name=p0;mtu=1500");
    host.gets("note no-gid", &["switchdev", "pci/0000:07:00.0 mode legacy"]);
    let host = Machine::infiniband();
    host.port(1, &format!("gids/0={NO_GID}")).gets("error no-gid", &["port_guid"]);
    host.port(1, "gids/0=?").gets("note no-ip-address", &[]);
}

#[test]
fn gids_are_of_no_use_without_their_interface() {
    let pod = || {
        let host = Machine::adapter("mlx5_core", "mlx5");
        host.ethernet_port(1)
            .port(1, "gids/3=0000:0000:0000:0000:0000:ffff:0a00:0105;gid_attrs/ndevs/3=eth1");
        host.put("run/secrets/kubernetes.io", "").gets("", &[]);
        host
    };
    let warned = |host: &Machine| _ = host.gets("warning no-ip-address", &["hostNetwork: true"]);
    let host = pod();
    warned(host.remove("sys/class/net/eth1").put("sys/class/net/lo/type", "772"));
    warned(host.remove("run"));
    // The host's sysfs.
    warned(pod().put("proc/net/dev", "    lo: 0\n  eth0: 0"));
    pod().put("proc/net/dev", "    lo: 0\n  eth1: 0").route("eth1", [10, 0, 1, 0]).gets("", &[]);
    // The pod's own interface has the name of the host's.
    warned(pod().route("eth1", [10, 244, 0, 0]));
}

#[test]
fn link_local_ipv4_is_a_subnet() {
    let host = Machine::adapter("mlx5_core", "mlx5");
    let [to, mask] = [[169, 254, 0, 0], [255, 255, 0, 0]].map(u32::from_ne_bytes);
    let routes = |metric| {
        let line = |name| format!("\n{name} {to:08X} 00000000 0001 0 0 {metric} {mask:08X} 0 0 0");
        host.put("proc/net/route", &format!("Iface{}{}", line("eth1"), line("eth2")))
    };
    host.ethernet_port(1);
    routes(0).gets("", &[]);
    // Such a route comes without an address.
    routes(1002).gets("warning no-ip-address", &[]).ethernet_port(2);
    routes(100).gets("warning shared-ip-subnet", &["169.254.0.0/16"]);
}

#[test]
fn link_errors() {
    let host = Machine::infiniband();
    host.port(1, "counters/link_downed=3;counters/symbol_error=120;counters/port_rcv_errors=N/A (no PMA)");
    host.port(1, "counters/port_xmit_discards=40;counters/port_xmit_wait=4294967295").gets("", &[]);
    host.port(1, "counters/port_xmit_discards=65535").gets("note link-errors", &["congestion"]);
    host.port(1, "counters/symbol_error=65535;counters/link_downed=255");
    host.gets("warning link-errors", &["link_downed=255, symbol_error=65535", "perfquery -R -C hca0 -P 1"]);
    host.port(1, "state=1: DOWN").gets("error port-down, note link-errors", &["(link_downed=255)"]);
    Machine::roce()
        .port(1, "counters/port_rcv_errors=5000")
        .gets("warning link-errors", &["ethtool -S eth1"]);
}

#[test]
fn nvswitch_management_ports_are_not_a_network() {
    let host = Machine::roce();
    let functions = [1, 2, 3, 4].map(|n| host.add_adapter(n, &format!("0000:05:00.{}", n - 1), true));
    let set = |files: &str| functions.iter().for_each(|hca| _ = host.fill(hca, files));
    let four = |finding| [finding; 4].join(", ");
    set("ports/1/state=2: INIT");
    host.gets(&four("warning no-subnet-manager"), &["opensm"]);
    // As root sees them, and then as a user does.
    set("device/vpd=\0SN123\0SMDL=SW_MNG\0");
    host.gets(&four("note no-subnet-manager"), &["nvidia-fabricmanager"]).is_not_told("opensm");
    set("device/vpd=");
    host.put(&format!("{}/ports/1/cap_mask", functions[2]), "0xa750ec48");
    host.gets(&four("note no-subnet-manager"), &["nvidia-fabricmanager"]).is_not_told("opensm");
    set(
        "ports/1/state=4: ACTIVE;ports/1/lid=0x1;device/current_link_speed=8 GT/s;device/current_link_width=2",
    );
    set("ports/1/rate=100 Gb/sec (4X EDR)");
    host.gets("", &[]);
    host.port(1, "state=1: DOWN").gets("error port-down", &[]);
    host.remove("sys/class/infiniband/hca0").gets("error no-adapter", &["NVSwitch"]);
}

#[test]
fn opensm_is_not_started_on_a_port_that_bars_it() {
    let host = Machine::infiniband();
    host.port(1, "state=2: INIT;cap_mask=0x02510c68").gets("error no-subnet-manager", &["another host"]);
}

#[test]
fn one_port_behind_two_pcie_links() {
    let host = Machine::roce();
    let twin = host.add_adapter(1, "0002:01:00.0", false);
    for hca in [HCA, &twin] {
        host.fill(hca, "sys_image_guid=0002:c903:0000:0010;ports/1/rate=200 Gb/sec (2X NDR)");
        host.fill(&format!("{hca}/device"), "current_link_speed=32 GT/s;current_link_width=4");
        host.fill(&format!("{hca}/device"), "max_link_speed=32 GT/s;max_link_width=4");
    }
    let both = "note pcie-limited, note pcie-limited";
    host.gets(both, &["and hca1 at once", "252 Gb/s"]).is_not_told("another card");
    host.fill(PCI, "current_link_width=2").gets("warning pcie-limited, note pcie-limited", &["BIOS"]);
    host.fill(PCI, "current_link_width=4");
    host.fill("sys/class/net", "eth1/phys_port_name=p0;net1/phys_port_name=p1").gets(both, &["another card"]);
}

#[test]
fn the_same_finding_on_eight_ports_is_said_once() {
    let host = Machine::roce();
    host.put("sys/class/net/eth1/mtu", "1500").port(1, "counters/link_downed=50");
    for n in 1..8 {
        let hca = host.add_adapter(n, &format!("0000:1{n}:00.0"), false);
        host.put(&format!("sys/class/net/net{n}/mtu"), "1500");
        host.put(&format!("{hca}/ports/1/counters/link_downed"), &format!("5{n}"));
    }
    let text = host.text();
    assert_eq!(host.host().findings().len(), 16);
    assert_eq!(
        (text.matches("[small-mtu]").count(), text.matches("[link-errors]").count()),
        (1, 1),
        "{text}"
    );
    for part in ["likewise: hca1 port 1 (net1), hca2", "hca7 port 1 (link_downed=57, net7)\n", "2 warnings"] {
        assert!(text.contains(part), "{text}");
    }
    // Another MTU is another finding.
    assert_eq!(host.put("sys/class/net/net7/mtu", "1000").text().matches("[small-mtu]").count(), 2);
}
