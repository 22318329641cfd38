//! What the host says about RDMA, and what is wrong with it.
//!
//! This module reads sysfs, procfs and `/dev`. It needs neither root nor libibverbs, and changes
//! nothing. A missing or odd file means "unknown", never a failure. Nothing is cached: each call
//! reads only what it needs, as it is at that moment.
//!
//! ```
//! use safe_rdma::host::Host;
//!
//! let host = Host::current();
//! for finding in host.findings() {
//!     println!("{} [{}] {finding}", finding.severity, finding.code);
//! }
//! if let Some(bytes) = host.process().memlock().available() {
//!     println!("{bytes} bytes can still be pinned");
//! }
//! ```
#![forbid(unsafe_code)]

mod adapter;
mod checks;
mod environment;
mod family;
mod finding;
mod link;
mod network;
#[cfg(feature = "api")]
mod numa;
mod process;
mod providers;
mod snapshot;
mod text;
mod tree;

use std::io;
use std::path::{Path, PathBuf};

pub use adapter::{Adapter, GidEntry, LinkLayer, Pci, Port, PortState};
pub use environment::Environment;
pub use finding::{Code, Finding, Severity};
pub use link::{PcieLink, Rate};
pub use network::Interface;
pub use process::{CgroupLimit, IpcLock, Memlock, Process};
#[doc(hidden)]
pub use text::{Bytes, printable};
use tree::Tree;

const PEER_MEMORY_MODULES: [&str; 2] = ["nvidia_peermem", "nv_peer_mem"];

/// A Linux host: this one, or a saved tree of another's files.
#[derive(Clone, Debug)]
pub struct Host {
    tree: Tree,
}

impl Host {
    /// The host that this process runs on. Reads nothing yet.
    pub fn current() -> Self {
        Self { tree: Tree::live() }
    }

    /// The host whose files lie under `root`, with the process that `proc/self` there describes.
    ///
    /// Links are followed as if `root` were `/`, and a regular file stands for a device node.
    ///
    /// # Errors
    ///
    /// If `root` is not a readable folder, or is a snapshot in an unknown format.
    pub fn at(root: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { tree: Tree::at(root.as_ref())? })
    }

    /// A simulated host that has these files, each with its path from the root and its text.
    #[cfg(feature = "sim")]
    pub(crate) fn of_files(files: Vec<(String, String)>) -> Self {
        Self { tree: Tree::imagined(files.into_iter().map(|(path, text)| (path.into(), text)).collect()) }
    }

    /// The kernel's RDMA devices, by name, whether or not a program could open them.
    pub fn adapters(&self) -> Vec<Adapter> {
        Adapter::read_all(&self.tree.for_one_pass())
    }

    /// Runs every check. The worst findings come first and, among equals, causes before their effects.
    pub fn findings(&self) -> Vec<Finding> {
        checks::run(&self.tree)
    }

    /// The calling process's limits and surroundings. Looks at no adapter.
    pub fn process(&self) -> Process {
        Process::read(&self.tree)
    }

    /// Where the node of the adapter called `device` should be, such as `/dev/infiniband/uverbs0`.
    pub fn device_node(&self, device: &str) -> Option<PathBuf> {
        Some(Path::new("/dev/infiniband").join(checks::access::uverbs_name(&self.tree, device)?))
    }

    /// Why the process cannot open the node of the adapter called `device`, if it cannot. Never waits.
    #[doc(hidden)]
    pub fn device_node_finding(&self, device: &str) -> Option<Finding> {
        let name = checks::access::uverbs_name(&self.tree, device)?;
        checks::access::node(&self.tree, &self.process(), &name, device, Severity::Error)
    }

    /// Whether the kernel offers RDMA devices to programs at all: `ib_uverbs` is loaded.
    #[doc(hidden)]
    pub fn has_verbs(&self) -> bool {
        self.tree.exists("sys/class/infiniband_verbs")
    }

    /// Why libibverbs would not list the adapter called `device`, or with `None` any adapter at all.
    /// What only keeps a listed adapter from working, such as a port that is down, is never the answer.
    #[doc(hidden)]
    pub fn listing_finding(&self, device: Option<&str>) -> Option<Finding> {
        checks::listing(&self.tree, device)
    }

    /// Why a port of the adapter called `device` is not active, if it is not.
    #[doc(hidden)]
    pub fn port_finding(&self, device: &str, port: u32) -> Option<Finding> {
        let subject = printable(&format!("{device} port {port}"));
        self.findings().into_iter().find(|finding| {
            matches!(finding.code, Code::PortDown | Code::NoSubnetManager) && finding.subject == subject
        })
    }

    /// The interfaces that are up and have an active RDMA port behind them: those that rdma_cm can use.
    pub fn rdma_interfaces(&self) -> Vec<Interface> {
        self.interfaces(|port, interface| port.is_active() && interface.up)
    }

    /// The IPoIB interfaces that are down, or on a port that has no IP address.
    #[doc(hidden)]
    pub fn idle_ipoib_interfaces(&self) -> Vec<Interface> {
        self.interfaces(|port, own| {
            own.ipoib && !(own.up && port.interfaces.iter().any(|any| any.has_address))
        })
    }

    /// Whether the kernel can pin a GPU's memory by its address, through NVIDIA's module.
    #[cfg(feature = "api")]
    pub(crate) fn has_peer_memory(&self) -> bool {
        PEER_MEMORY_MODULES.iter().any(|module| self.tree.exists(format!("sys/module/{module}")))
    }

    /// The size of the huge pages that `vm.nr_hugepages` reserves, in bytes.
    #[cfg(feature = "api")]
    pub(crate) fn default_huge_page(&self) -> Option<u64> {
        let table = self.tree.table("proc/meminfo");
        let line = table.lines().find_map(|line| line.strip_prefix("Hugepagesize:"))?;
        line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
    }

    fn interfaces(&self, keep: impl Fn(&Port, &Interface) -> bool) -> Vec<Interface> {
        let mut kept = Vec::new();
        for port in self.adapters().iter().flat_map(|adapter| &adapter.ports) {
            kept.extend(port.interfaces.iter().filter(|interface| keep(port, interface)).cloned());
        }
        kept.sort_by(|a, b| a.name.cmp(&b.name));
        kept.dedup();
        kept
    }

    /// Saves the files that [`adapters`](Self::adapters) and [`findings`](Self::findings) read, so that
    /// [`Host::at(folder)`](Self::at) gives the same answers on any machine.
    ///
    /// # Errors
    ///
    /// If `folder` exists and is not empty, or cannot be written.
    pub fn snapshot(&self, folder: impl AsRef<Path>) -> io::Result<()> {
        self.tree.record(|tree| drop(checks::run(tree))).save(folder.as_ref())
    }
}
