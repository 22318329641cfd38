//! A host's files, laid out as the kernel does.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use safe_rdma::host::Host;
use serde_json::Value;
use tempfile::TempDir;

pub const PCI: &str = "sys/devices/pci0000:00/0000:07:00.0";
pub const HCA: &str = "sys/devices/pci0000:00/0000:07:00.0/infiniband/hca0";
pub const NODE: &str = "dev/infiniband/uverbs0";
/// An id that owns no file of the tree.
const STRANGER: &str = "54321";

pub struct Machine(TempDir);

/// A folder in memory, if possible. The tests make some 50,000 small files, and a disk takes most of a minute for that.
pub fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

pub fn doctor(arguments: &[&dyn AsRef<std::ffi::OsStr>]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rdma-doctor")).args(arguments).output().unwrap()
}

impl Machine {
    /// No adapter, and an ordinary user in a shell.
    pub fn bare() -> Self {
        let machine = Self(scratch());
        machine.put("proc/net/route", "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask");
        machine.put("proc/self/cgroup", "0::/user.slice/user-54321.slice/session-1.scope");
        machine.status("").memlock("unlimited", "unlimited");
        machine
    }

    /// A card with only its base driver.
    pub fn card(driver: &str) -> Self {
        let machine = Self::bare();
        machine.fill(
            PCI,
            "vendor=0x15b3;device=0x1003;class=0x028000;max_link_speed=8.0 GT/s PCIe;max_link_width=16",
        );
        machine.fill(PCI, "current_link_speed=8.0 GT/s PCIe;current_link_width=16");
        machine.link("sys/bus/pci/devices/0000:07:00.0", PCI);
        machine.link(&format!("{PCI}/driver"), &format!("sys/bus/pci/drivers/{driver}"));
        machine
    }

    /// A working adapter without ports, whose name says nothing about its family.
    pub fn adapter(driver: &str, provider: &str) -> Self {
        let machine = Self::card(driver);
        machine.fill(HCA, "node_type=1: CA;node_guid=0002:c903:0000:0010;node_desc=node1 hca0");
        machine.link("sys/class/infiniband/hca0", HCA).link(&format!("{HCA}/device"), PCI);
        machine.fill("sys/class", "infiniband_verbs/uverbs0/ibdev=hca0;infiniband_verbs/uverbs0/dev=231:192");
        machine.fill("sys/class", "misc/rdma_cm/dev=10:58;infiniband_mad/abi_version=5");
        machine.node(NODE, 0o666).node("dev/infiniband/rdma_cm", 0o666);
        machine.put(&format!("etc/libibverbs.d/{provider}.driver"), &format!("driver {provider}"));
        machine
    }

    pub fn infiniband() -> Self {
        let machine = Self::adapter("mlx4_core", "mlx4");
        machine.infiniband_port(1).route("ib1", [10, 0, 1, 0]);
        machine
    }

    pub fn roce() -> Self {
        let machine = Self::adapter("mlx5_core", "mlx5");
        machine.ethernet_port(1).route("eth1", [10, 0, 1, 0]);
        machine
    }

    pub fn infiniband_port(&self, n: u32) -> &Self {
        self.port(
            n,
            "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=InfiniBand;rate=40 Gb/sec (4X QDR);sm_lid=0x1",
        );
        self.port(n, &format!("lid=0x1{n};pkeys/0=0xffff;gids/0=fe80:0000:0000:0000:0002:c903:0000:001{n}"));
        let address = format!("80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:1{n}");
        self.fill(
            &format!("sys/class/net/ib{n}"),
            &format!("type=32;flags=0x1003;mode=connected;address={address}"),
        )
    }

    pub fn ethernet_port(&self, n: u32) -> &Self {
        self.port(n, "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=Ethernet;rate=25 Gb/sec (1X EDR)");
        self.port(n, &format!("gids/2=fe80:0000:0000:0000:0002:c903:0000:001{n};gid_attrs/ndevs/2=eth{n}"));
        self.port(n, "gids/0=0000:0000:0000:0000:0000:0000:0000:0000;gid_attrs/types/2=RoCE v2");
        self.fill(
            &format!("sys/class/net/eth{n}"),
            &format!("type=1;flags=0x1003;mtu=9000;ifindex={n};iflink={n}"),
        )
    }

    /// A further working ConnectX called `hca{n}`, with one port and an address, at a PCI address. Returns its folder.
    pub fn add_adapter(&self, n: u8, address: &str, infiniband: bool) -> String {
        let pci = format!("sys/devices/pci0000:00/{address}");
        let hca = format!("{pci}/infiniband/hca{n}");
        self.fill(&pci, "vendor=0x15b3").link(&format!("{pci}/driver"), "sys/bus/pci/drivers/mlx5_core");
        self.link(&format!("sys/class/infiniband/hca{n}"), &hca).link(&format!("{hca}/device"), &pci);
        self.put(&format!("sys/class/infiniband_verbs/uverbs{n}/ibdev"), &format!("hca{n}"));
        self.node(&format!("dev/infiniband/uverbs{n}"), 0o666);
        let port = format!("{hca}/ports/1");
        self.fill(&port, &format!("state=4: ACTIVE;gids/0=fe80:0000:0000:0000:0002:c903:0000:{n:02x}01"));
        if infiniband {
            self.fill(&port, "link_layer=InfiniBand");
        } else {
            self.fill(&port, &format!("link_layer=Ethernet;gid_attrs/ndevs/0=net{n}"));
            self.put(&format!("sys/class/net/net{n}/mtu"), "9000").route(&format!("net{n}"), [10, 1, n, 0]);
        }
        hca
    }

    /// The report for people.
    pub fn text(&self) -> String {
        String::from_utf8(doctor(&[&"--root", &self.root()]).stdout).unwrap()
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn host(&self) -> Host {
        Host::at(self.root()).unwrap()
    }

    /// The full path, with its parents made.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn put(&self, path: &str, text: &str) -> &Self {
        fs::write(self.path(path), format!("{text}\n")).unwrap();
        self
    }

    /// Writes `files`, given as `name=text;name=text`.
    pub fn fill(&self, folder: &str, files: &str) -> &Self {
        for (name, text) in files.split(';').map(|file| file.split_once('=').unwrap()) {
            self.put(&format!("{folder}/{name}"), text);
        }
        self
    }

    pub fn port(&self, number: u32, files: &str) -> &Self {
        self.fill(&format!("{HCA}/ports/{number}"), files)
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        symlink("../".repeat(path.matches('/').count()) + target, self.path(path)).unwrap();
        self
    }

    pub fn node(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.put(path, "").path(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_dir_all(self.path(path)).or_else(|_| fs::remove_file(self.path(path))).unwrap();
        self
    }

    pub fn route(&self, interface: &str, network: [u8; 4]) -> &Self {
        let [to, mask] = [network, Ipv4Addr::new(255, 255, 255, 0).octets()].map(u32::from_ne_bytes);
        let old = fs::read_to_string(self.path("proc/net/route")).unwrap();
        self.put(
            "proc/net/route",
            &format!("{old}{interface}\t{to:08X}\t00000000\t0001\t0\t0\t0\t{mask:08X}\t0\t0\t0"),
        )
    }

    /// `lines` go first, so they override the rest.
    pub fn status(&self, lines: &str) -> &Self {
        let ids = [STRANGER; 4].join("\t");
        self.put("proc/self/status", &format!("{lines}\nUid:\t{ids}\nGid:\t{ids}\nCapEff:\t0000000000000000"))
    }

    pub fn memlock(&self, soft: &str, hard: &str) -> &Self {
        self.put("proc/self/limits", &format!("Max locked memory         {soft:<21}{hard:<21}bytes"))
    }

    /// Checks that no fix holds `word`.
    #[track_caller]
    pub fn is_not_told(&self, word: &str) -> &Self {
        let findings = self.host().findings();
        assert!(findings.iter().all(|finding| !finding.fix.contains(word)), "{word:?} in {findings:#?}");
        self
    }

    /// Checks the findings (`severity code, …`), words in them, the exit status, and that a snapshot agrees.
    #[track_caller]
    pub fn gets(&self, expected: &str, words: &[&str]) -> &Self {
        let copy = scratch();
        let output = doctor(&[&"--root", &self.root(), &"--json", &"--snapshot", &copy.path()]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let findings = report["findings"].as_array().unwrap();
        let field = |finding: &Value, name: &str| finding[name].as_str().unwrap().to_owned();
        let found: Vec<_> = findings.iter().map(|f| field(f, "severity") + " " + &field(f, "code")).collect();
        assert_eq!(found.join(", "), expected, "{report:#}");
        let text: String = findings
            .iter()
            .flat_map(|f| ["subject", "message", "fix"].map(|name| field(f, name) + "\n"))
            .collect();
        for word in words {
            assert!(text.contains(word), "no {word:?} in {text}");
        }
        assert!(findings.iter().all(|finding| !field(finding, "fix").is_empty()));
        assert_eq!(output.status.code(), Some(expected.starts_with("error").into()));
        assert_eq!(doctor(&[&"--root", &copy.path(), &"--json"]), output, "the snapshot differs");
        self
    }
}
