//! Drivers, fabrics, addresses and speeds: each finding, and the healthy hosts that resemble it.

use safe_rdma::host::{Code, Interface};

use crate::machine::{HCA, Machine, PCI};

#[test]
fn healthy_hosts_get_nothing() {
    Machine::infiniband().gets("", &[]);
    for (driver, provider) in [("mlx5_core", "mlx5"), ("ice", "irdma"), ("bnxt_en", "bnxt_re")] {
        Machine::adapter(driver, provider).ethernet_port(1).route("eth1", [10, 0, 1, 0]).gets("", &[]);
    }
    let efa = Machine::adapter("efa", "efa");
    efa.port(1, "state=4: ACTIVE;link_layer=Unknown;rate=100 Gb/sec (4X EDR)")
        .fill(HCA, "node_guid=0000:0000:0000:0000");
    efa.remove("sys/class/misc").gets("", &[]);
    let siw = Machine::adapter("e1000e", "siw");
    siw.ethernet_port(1).route("eth1", [10, 0, 1, 0]).put("sys/class/net/eth1/mtu", "1500");
    siw.fill(HCA, "node_type=4: RNIC;node_desc=Software iWARP stack").gets("", &[]);
}

#[test]
fn every_code_has_a_section_in_the_manual() {
    let manual = include_str!("../../../../docs/troubleshooting.md");
    for code in Code::ALL {
        assert_eq!(manual.matches(&format!("### `{code}`")).count(), 1, "{code}");
    }
}

#[test]
fn no_adapter() {
    Machine::bare().gets("error no-adapter", &["type rxe"]);
    Machine::card("vfio-pci").gets("error no-adapter", &[]);
    Machine::card("i40e").gets("error no-adapter", &[]);
    Machine::card("mlx5_core")
        .put("sys/module/mlx5_ib/initstate", "live")
        .gets("error no-adapter", &["devlink"]);
}

#[test]
fn driver_not_loaded() {
    Machine::card("bnxt_en").gets("error driver-not-loaded", &["modprobe -a bnxt_re"]);
    let host = Machine::card("mlx4_core");
    host.gets("error driver-not-loaded", &["modprobe -a mlx4_ib"]);
    host.remove(&format!("{PCI}/driver")).gets("error driver-not-loaded", &["mlx4_core mlx4_ib"]);
    let host = Machine::roce();
    host.link("sys/bus/pci/devices/0000:09:00.0/driver", "sys/bus/pci/drivers/ice")
        .gets("note driver-not-loaded", &[]);
}

#[test]
fn modules_not_loaded() {
    Machine::roce().remove("sys/class/infiniband_verbs").gets("error uverbs-not-loaded", &["ib_uverbs"]);
    Machine::roce().remove("sys/class/misc").gets("warning cm-not-loaded", &["rdma_ucm"]);
    Machine::infiniband().remove("sys/class/infiniband_mad").gets("note umad-not-loaded", &["ib_umad"]);
    Machine::roce().remove("sys/class/infiniband_mad").gets("", &[]);
}

#[test]
fn each_familys_card_is_known_with_or_without_its_base_driver() {
    for (ids, base, module) in [
        ("0x1dd8;device=0x1002", "ionic", "ionic_rdma"),
        ("0x10df;device=0x0720", "be2net", "ocrdma"),
        ("0x8086;device=0x37d0", "i40e", "irdma"),
        ("0x8086;device=0x1592", "ice", "irdma"),
        ("0x14e4;device=0x1750", "bnxt_en", "bnxt_re"),
        ("0x1425;device=0x6401", "cxgb4", "iw_cxgb4"),
        ("0x1077;device=0x8070", "qede", "qedr"),
        ("0x19e5;device=0xa222", "hns3", "hns_roce_hw_v2"),
        ("0x1414;device=0x00ba", "mana", "mana_ib"),
    ] {
        let host = Machine::card(base);
        host.fill(PCI, &format!("vendor={ids}")).gets("error driver-not-loaded", &[&format!("-a {module}`")]);
        host.remove(&format!("{PCI}/driver"))
            .gets("error driver-not-loaded", &[&format!("-a {base} {module}`")]);
    }
    Machine::card("be2net").gets("error no-adapter", &[]);
}

#[test]
fn a_module_that_the_kernel_lacks_must_be_installed_first() {
    let (host, list) = (Machine::card("hns3"), "lib/modules/6.1.0/modules.dep");
    host.put("proc/sys/kernel/osrelease", "6.1.0").is_not_told("install");
    host.put(list, "kernel/hns3.ko.xz:").gets("error driver-not-loaded", &["has no hns_roce_hw_v2"]);
    host.put(list, "kernel/hns-roce-hw-v2.ko.xz: kernel/hns3.ko.xz").is_not_told("install");
}

#[test]
fn netns_exclusive() {
    let host = Machine::roce();
    host.fill("sys/module", "ib_core/parameters/netns_mode=N;mlx5_ib/initstate=live").gets("", &[]);
    host.remove("sys/class/infiniband").gets("error netns-exclusive", &["rdma dev set", "first stop"]);
    host.put("run/secrets/kubernetes.io", "").gets("error netns-exclusive", &["RDMA CNI"]);
}

#[test]
fn port_down() {
    let host = Machine::infiniband();
    host.infiniband_port(2).port(2, "state=1: DOWN;phys_state=2: Polling;rate=2.5 Gb/sec (1X)");
    host.gets("note port-down", &["cable"]);
    host.port(1, "state=1: DOWN;phys_state=3: Disabled")
        .gets("error port-down, error port-down", &["enable"]);
    let host = Machine::roce();
    host.port(1, "state=1: DOWN")
        .put("sys/class/net/eth1/flags", "0x1002")
        .gets("error port-down", &["set eth1 up"]);
}

#[test]
fn no_subnet_manager() {
    let host = Machine::infiniband();
    host.port(1, "state=2: INIT;lid=0xffff;sm_lid=0x0").remove("sys/class/infiniband_mad");
    host.gets("error no-subnet-manager, warning umad-not-loaded", &["opensm -B -g 0x0002c90300000011"]);
}

#[test]
fn limited_pkey() {
    let host = Machine::infiniband();
    host.port(1, "pkeys/0=0x7fff;pkeys/1=0x8000")
        .gets("warning limited-pkey", &["0x7fff", "partitions.conf"]);
    host.port(1, "pkeys/2=0x8005").gets("note limited-pkey", &["index 2"]);
}

#[test]
fn zero_guid() {
    Machine::infiniband()
        .fill(HCA, "node_guid=0000:0000:0000:0000")
        .gets("warning zero-guid", &["port_guid"]);
    Machine::roce().fill(HCA, "node_guid=0000:0000:0000:0000").gets("note zero-guid", &[]);
}

#[test]
fn no_ip_address() {
    let names = |interfaces: Vec<Interface>| interfaces.into_iter().map(|one| one.name).collect::<Vec<_>>();
    let host = Machine::adapter("mlx5_core", "mlx5");
    host.infiniband_port(1).gets("warning no-ip-address", &["dev ib1"]);
    host.infiniband_port(2).route("ib2", [10, 0, 2, 0]).gets("note no-ip-address", &["ib1"]);
    host.put("sys/class/net/ib1/flags", "0x1002");
    assert_eq!(names(host.host().rdma_interfaces()), ["ib2"]);
    assert_eq!(names(host.host().idle_ipoib_interfaces()), ["ib1"]);
    let host = Machine::adapter("mlx5_core", "mlx5");
    host.ethernet_port(1).gets("warning no-ip-address", &["eth1"]);
    host.port(1, "gids/3=2001:0db8:0000:0000:0000:0000:0000:0001").gets("", &[]);
}

#[test]
fn an_address_on_a_vlan_above_a_bond_serves_both_ports() {
    let host = Machine::adapter("mlx5_core", "mlx5");
    host.ethernet_port(1).ethernet_port(2).route("bond0.5", [10, 0, 5, 0]);
    host.link("sys/class/net/eth1/master", "sys/class/net/bond0")
        .link("sys/class/net/eth2/master", "sys/class/net/bond0");
    host.link("sys/class/net/bond0/upper_bond0.5", "sys/class/net/bond0.5")
        .put("sys/class/net/bond0.5/type", "1");
    host.link("sys/bus/pci/devices/0000:07:00.1/driver", "sys/bus/pci/drivers/mlx5_core").gets("", &[]);
}

#[test]
fn shared_ip_subnet() {
    let host = Machine::roce();
    host.ethernet_port(2).route("eth2", [10, 0, 1, 0]).gets("warning shared-ip-subnet", &["10.0.1.0/24"]);
    host.put("proc/sys/net/ipv4/conf/all/arp_ignore", "1").gets("note shared-ip-subnet", &[]);
    // The ends of a veth pair.
    host.fill("sys/class/net", "eth1/iflink=2;eth2/iflink=1").gets("", &[]);
}

#[test]
fn separate_fabrics() {
    let host = Machine::infiniband();
    host.infiniband_port(2).route("ib2", [10, 0, 2, 0]).gets("", &[]);
    host.port(2, "lid=0x11").gets("note separate-fabrics", &[]);
    host.port(2, "lid=0x12;sm_lid=0x5").route("ib2", [10, 0, 1, 0]);
    host.gets("error shared-ip-subnet, warning separate-fabrics", &["LID 5"]);
}

#[test]
fn ipoib_datagram_mode() {
    Machine::infiniband()
        .put("sys/class/net/ib1/mode", "datagram")
        .gets("note ipoib-datagram-mode", &["connected"]);
    let host = Machine::adapter("mlx5_core", "mlx5");
    host.infiniband_port(1)
        .route("ib1", [10, 0, 1, 0])
        .put("sys/class/net/ib1/mode", "datagram")
        .gets("", &[]);
}

#[test]
fn default_node_description() {
    let factory = "node_desc=MT4119 ConnectX5   Mellanox Technologies";
    Machine::infiniband().fill(HCA, factory).gets("note default-node-description", &["hca0/node_desc"]);
    Machine::roce().fill(HCA, factory).gets("", &[]);
}

#[test]
fn pcie_limited() {
    let host = Machine::infiniband();
    host.fill(PCI, "current_link_speed=8 GT/s;current_link_width=4")
        .gets("note pcie-limited", &["31.5 Gb/s"]);
    host.fill(PCI, "current_link_speed=2.5 GT/s;current_link_width=8")
        .gets("warning pcie-limited", &["16 Gb/s"]);
    // QDR carries 32 Gb/s of data, and so does this slot.
    host.fill(PCI, "current_link_speed=5 GT/s;max_link_speed=5.0 GT/s PCIe;max_link_width=8").gets("", &[]);
    host.port(1, "rate=40 Gb/sec (4X FDR10)").gets("note pcie-limited", &["card's own limit"]);
    host.fill(PCI, "current_link_speed=Unknown speed;current_link_width=255").gets("", &[]);
}

#[test]
fn link_degraded() {
    let host = Machine::infiniband();
    host.port(1, "rate=2.5 Gb/sec (1X)").gets("warning link-degraded", &["1X"]);
    host.port(1, "rate=50 Gb/sec (2X EDR)").gets("warning link-degraded", &["2X"]);
    host.port(1, "rate=100 Gb/sec (2X HDR)").gets("", &[]);
}

#[test]
fn small_mtu() {
    let host = Machine::roce();
    host.put("sys/class/net/eth1/mtu", "1500").gets("warning small-mtu", &["1024"]);
    host.put("sys/class/net/eth1/mtu", "4096").gets("note small-mtu", &["2048"]);
    host.put("sys/class/net/eth1/mtu", "4176").gets("", &[]);
}

#[test]
fn no_peer_memory() {
    let host = Machine::roce();
    host.put("proc/modules", "nvidia 1 0 - Live").gets("note no-peer-memory", &["dma-buf"]);
    host.put("proc/sys/kernel/osrelease", "5.4.0-1").gets("warning no-peer-memory", &["5.12"]);
    host.put("sys/module/nvidia_peermem/initstate", "live").gets("", &[]);
}
