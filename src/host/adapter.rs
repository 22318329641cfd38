//! Adapters and their ports, as sysfs shows them.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::Path;

use super::family::Family;
use super::link::{PcieLink, Rate};
use super::network::{Interface, Network};
use super::tree::{Entry, Tree};

/// An RDMA device of the kernel. What could not be read is `None` or empty.
///
/// Texts are as the device gave them: pass them through [`printable`](super::printable) for a terminal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Adapter {
    /// Its name, such as `mlx5_0`.
    pub name: String,
    /// The libibverbs provider that drives it, such as `mlx5` or `rxe`.
    pub provider: Option<&'static str>,
    /// The node GUID.
    pub guid: Option<u64>,
    /// The node description, which fabric tools show.
    pub description: Option<String>,
    /// The firmware version.
    pub firmware: Option<String>,
    /// Its PCI function; software devices have none.
    pub pci: Option<Pci>,
    /// Its ports, by number.
    pub ports: Vec<Port>,
    pub(super) iwarp: bool,
}

/// An adapter's PCI function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pci {
    /// Its address, such as `0000:07:00.0`.
    pub address: String,
    /// Whether it is an SR-IOV virtual function.
    pub virtual_function: bool,
    /// The NUMA node that it is attached to.
    pub numa_node: Option<u32>,
    /// The link as it was negotiated.
    pub link: Option<PcieLink>,
    /// The best link that the card can have.
    pub best_link: Option<PcieLink>,
}

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// No link.
    Down,
    /// A link, but no configuration from a subnet manager.
    Init,
    /// Configured, and waiting to be activated.
    Armed,
    /// Ready for traffic.
    Active,
    /// It could not be read.
    Unknown,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// What a port's cable speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand.
    InfiniBand,
    /// Ethernet, for RoCE or iWARP.
    Ethernet,
    /// Neither, as on EFA, or it could not be read.
    Unspecified,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A port of an [`Adapter`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its number, counted from 1.
    pub number: u32,
    /// Its logical state.
    pub state: PortState,
    /// Its physical state, such as `Polling` or `LinkUp`.
    pub physical_state: Option<String>,
    /// What its cable speaks.
    pub link_layer: LinkLayer,
    /// Its rate, while it has a link.
    pub rate: Option<Rate>,
    /// Its InfiniBand LID, once it has one.
    pub lid: Option<u32>,
    /// The subnet manager's LID.
    pub sm_lid: Option<u32>,
    /// The used entries of its GID table.
    pub gids: Vec<GidEntry>,
    /// The network interfaces that send through it, its own first.
    pub interfaces: Vec<Interface>,
    pub(super) path: std::path::PathBuf,
}

/// A used entry of a GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the table.
    pub index: u32,
    /// The GID, which has the form of an IPv6 address.
    pub gid: Ipv6Addr,
    /// Its type, such as `RoCE v2`. On iWARP and EFA it has none.
    pub kind: Option<String>,
    /// The network interface that it comes from.
    pub interface: Option<String>,
}

impl Adapter {
    pub(super) fn read_all(tree: &Tree) -> Vec<Self> {
        let entries = tree.list("sys/class/infiniband");
        if entries.is_empty() {
            return Vec::new();
        }
        let network = Network::read(tree);
        // A stray file or a dangling link is no adapter.
        let is_adapter = |entry: &Entry| {
            ["ports", "node_guid", "node_type"].iter().any(|f| tree.exists(entry.path.join(f)))
        };
        entries.into_iter().filter(is_adapter).map(|entry| Self::read(tree, &network, entry)).collect()
    }

    fn read(tree: &Tree, network: &Network, Entry { name, path }: Entry) -> Self {
        let description = tree.value(path.join("node_desc"));
        let family = Family::of_device(tree, &path, &name, description.as_deref().unwrap_or_default());
        let provider = family.map(|family| family.provider);
        let software = matches!(provider, Some("rxe" | "siw"));
        let iwarp = provider == Some("siw")
            || tree.value(path.join("node_type")).is_some_and(|kind| kind.contains("RNIC"));
        let mut ports: Vec<_> =
            tree.list(path.join("ports")).into_iter().filter_map(|e| Port::read(tree, e, iwarp)).collect();
        let on_card = tree.list(path.join("device/net"));
        let alone = ports.len() == 1 && on_card.len() == 1;
        for port in &mut ports {
            if provider == Some("mthca") {
                port.link_layer = LinkLayer::InfiniBand;
            }
            if provider == Some("efa") {
                // The driver gives every model this rate, unless it is new enough to ask the device.
                port.rate.take_if(|rate| rate.gbps == 100.0);
            }
            let mut names: Vec<_> = match port.link_layer {
                LinkLayer::InfiniBand => {
                    port.guid().into_iter().flat_map(|guid| network.ipoib_on(guid)).collect()
                }
                _ => port
                    .gids
                    .iter()
                    .filter_map(|gid| gid.interface.clone())
                    .chain(tree.value(path.join("parent")))
                    .collect(),
            };
            if names.is_empty() && iwarp {
                // Older kernels do not name the interface, but the GID starts with its MAC address.
                names.extend(
                    port.first_gid().into_iter().flat_map(|gid| network.with_mac((gid >> 80) as u64)),
                );
            }
            if names.is_empty() {
                let own =
                    on_card.iter().filter(|entry| alone || network.port_of(&entry.name) == Some(port.number));
                names.extend(own.map(|entry| entry.name.clone()));
            }
            port.interfaces = network.with_uppers(names);
        }
        Self {
            name,
            provider,
            guid: tree.hex(path.join("node_guid")),
            description,
            firmware: tree.value(path.join("fw_ver")).filter(|_| !software),
            pci: if software { None } else { Pci::read(tree, &path.join("device")) },
            ports,
            iwarp,
        }
    }

    /// Whether the kernel emulates it (Soft-RoCE or Soft-iWARP).
    pub fn is_software(&self) -> bool {
        matches!(self.provider, Some("rxe" | "siw"))
    }

    /// Whether it speaks iWARP. Other adapters with Ethernet ports speak RoCE.
    pub fn is_iwarp(&self) -> bool {
        self.iwarp
    }

    /// Whether it is an Omni-Path adapter, whose ports call themselves InfiniBand.
    pub fn is_omni_path(&self) -> bool {
        self.provider == Some("hfi1verbs")
    }

    pub(super) fn is_virtual_function(&self) -> bool {
        self.pci.as_ref().is_some_and(|pci| pci.virtual_function)
    }
}

impl Pci {
    fn read(tree: &Tree, device: &Path) -> Option<Self> {
        let path = tree.resolve(device).filter(|path| tree.exists(path.join("vendor")))?;
        Some(Self {
            address: path.file_name()?.to_string_lossy().into(),
            virtual_function: tree.link_name(&path, "physfn").is_some(),
            numa_node: tree.number(path.join("numa_node")),
            link: PcieLink::read(tree, &path, "current"),
            best_link: PcieLink::read(tree, &path, "max"),
        })
    }
}

impl Port {
    fn read(tree: &Tree, Entry { name, path }: Entry, iwarp: bool) -> Option<Self> {
        let number = name.parse().ok()?;
        // States read like `4: ACTIVE`.
        let word = |file| Some(tree.value(path.join(file))?.rsplit(':').next()?.trim().to_owned());
        let state = match word("state").unwrap_or_default().to_uppercase().as_str() {
            "DOWN" => PortState::Down,
            "INIT" => PortState::Init,
            "ARMED" => PortState::Armed,
            "ACTIVE" | "ACTIVE_DEFER" => PortState::Active,
            _ => PortState::Unknown,
        };
        let lid = |file| tree.hex(path.join(file)).filter(|lid| !matches!(lid, 0 | 0xffff));
        let link_layer = match word("link_layer").unwrap_or_default().to_lowercase().as_str() {
            "infiniband" => LinkLayer::InfiniBand,
            "ethernet" => LinkLayer::Ethernet,
            "" if lid("lid").is_some() => LinkLayer::InfiniBand,
            _ => LinkLayer::Unspecified,
        };
        let gid = |entry: Entry| {
            // A queue pair can name only the first 256 slots, and Soft-RoCE has 1,024 to read.
            let index = u32::from(entry.name.parse::<u8>().ok()?);
            let bits = tree.hex::<u128>(&entry.path)?;
            // An unused entry is zero, or on InfiniBand a prefix without a GUID. An iWARP GID is a MAC
            // address and then zeroes.
            let used = bits as u64 != 0
                || (index == 0 && bits != 0 && (iwarp || link_layer == LinkLayer::InfiniBand));
            let attribute = |kind| tree.value(path.join("gid_attrs").join(kind).join(&entry.name));
            used.then(|| GidEntry {
                index,
                gid: bits.into(),
                // Where GIDs have no type, the kernel says `IB/RoCE v1`.
                kind: attribute("types").filter(|_| !iwarp && link_layer != LinkLayer::Unspecified),
                interface: attribute("ndevs"),
            })
        };
        Some(Self {
            number,
            state,
            physical_state: word("phys_state"),
            link_layer,
            // A port without a link reports a made-up rate.
            rate: tree
                .value(path.join("rate"))
                .filter(|_| state != PortState::Down)
                .and_then(|rate| Rate::parse(&rate)),
            lid: lid("lid"),
            sm_lid: lid("sm_lid"),
            gids: tree.list(path.join("gids")).into_iter().filter_map(gid).collect(),
            interfaces: Vec::new(),
            path,
        })
    }

    pub(super) fn first_gid(&self) -> Option<u128> {
        self.gids.first().filter(|entry| entry.index == 0).map(|entry| entry.gid.to_bits())
    }

    /// An InfiniBand port's GUID.
    pub(super) fn guid(&self) -> Option<u64> {
        self.first_gid().map(|gid| gid as u64)
    }

    pub(super) fn is_active(&self) -> bool {
        self.state == PortState::Active
    }

    pub(super) fn is_infiniband(&self) -> bool {
        self.link_layer == LinkLayer::InfiniBand
    }
}
