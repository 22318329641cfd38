//! The fabric that the tests run on: its two adapters, their addresses, and how it differs from others.
//!
//! `SAFE_RDMA_TEST_FABRIC` names an entry of [`Fabric::named`], and `tools/runner` starts the test
//! where that fabric is. `SAFE_RDMA_TEST_DEVICE` puts both ends on one device instead. With
//! `SAFE_RDMA_TEST_IPV4` too, that is any device, which `make test-adapter` describes in further variables.

use std::any::Any;
use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use safe_rdma::{Context, Features, GidEntry, GidType, LinkLayer, Port, PostingPath, QueuePair};

use super::{Domain, connectx, domain, guest, is_alone};

const BOTH_PATHS: &[PostingPath] = &[PostingPath::Extended, PostingPath::Classic];
const CLASSIC_PATH: &[PostingPath] = &[PostingPath::Classic];

pub struct Fabric {
    /// Where clients connect from, and where servers listen.
    pub near: Node,
    pub far: Node,
    pub link_layer: LinkLayer,
    pub iwarp: bool,
    /// All that the adapters offer.
    pub features: Features,
    /// The ways in which they can post through libibverbs. The first is the default.
    pub paths: &'static [PostingPath],
    /// Whether they have the direct path too.
    pub direct: bool,
    /// The most bytes that a request of theirs can copy inline.
    pub most_inline: usize,
    /// Whether a loan uses a memory window when the program does not choose.
    pub lends_by_window: bool,
    /// The name of a thread that does the adapters' work in this process.
    pub adapter_thread: Option<&'static str>,
    /// Describes the objects that exist on the adapters. A leak changes the text.
    pub objects: fn() -> String,
    /// Stops all traffic between the adapters, until the result is dropped.
    cut_link: fn() -> Box<dyn Any>,
}

/// One adapter, and its network interface.
pub struct Node {
    pub device: String,
    pub interface: String,
    /// Only tests in a module called `not_simulated` look it up, since the simulation has no names.
    pub host: String,
    pub ipv4: IpAddr,
    /// A real adapter may have none. Then this is `ipv4` in its mapped form, and the tests with `ipv6`
    /// in their names are left out.
    pub ipv6: IpAddr,
}

impl Fabric {
    fn named(name: &str) -> Self {
        let everywhere = Features::ATOMICS | Features::WINDOWS | Features::SHARED_RECEIVE_QUEUES;
        let connectx = |link_layer| Self {
            near: Node::of_lab("mlx5_", 0),
            far: Node::of_lab("mlx5_", 1),
            link_layer,
            iwarp: false,
            features: everywhere | Features::TIMESTAMPS,
            paths: BOTH_PATHS,
            direct: cfg!(target_arch = "x86_64"),
            most_inline: 972,
            lends_by_window: true,
            adapter_thread: Some(connectx::THREAD),
            objects: connectx::objects,
            cut_link: connectx::cut_link,
        };
        let in_guest = |driver, features| Self {
            near: Node::of_lab(driver, 0),
            far: Node::of_lab(driver, 1),
            link_layer: LinkLayer::ETHERNET,
            iwarp: false,
            features,
            paths: BOTH_PATHS,
            direct: false,
            most_inline: 512,
            lends_by_window: false,
            adapter_thread: None,
            objects: guest::objects,
            cut_link: guest::cut_link,
        };
        match name {
            "soft-roce" => in_guest("rxe", everywhere | Features::MULTICAST),
            "soft-iwarp" => Self {
                iwarp: true,
                paths: CLASSIC_PATH,
                most_inline: 80,
                ..in_guest("siw", Features::SHARED_RECEIVE_QUEUES)
            },
            "adapter" => Self {
                near: Node::of_adapter(),
                far: Node::of_adapter(),
                objects: || format!("{} KiB pinned", guest::pinned_kib()),
                cut_link: || panic!("no test cuts a real link: leave this one out"),
                // `on_one_device` asks the device for the rest.
                ..in_guest("", Features::empty())
            },
            "connectx-roce" => connectx(LinkLayer::ETHERNET),
            "connectx-infiniband" => connectx(LinkLayer::INFINIBAND),
            #[cfg(feature = "sim")]
            _ if name.starts_with("sim-") => Self::simulated(&name["sim-".len()..]),
            #[cfg(not(feature = "sim"))]
            _ if name.starts_with("sim-") => panic!("the fabric {name} needs `--features sim`"),
            _ => panic!("SAFE_RDMA_TEST_FABRIC is {name:?}, which {} does not have", file!()),
        }
    }

    /// The two adapters that `SAFE_RDMA_SIM` gives this process.
    #[cfg(feature = "sim")]
    fn simulated(profile: &str) -> Self {
        use super::simulated;

        let common = Features::ATOMICS | Features::SHARED_RECEIVE_QUEUES;
        let connectx = common
            | Features::WINDOWS
            | Features::MULTICAST
            | Features::TIMESTAMPS
            | Features::ON_DEMAND_PAGING;
        let (link_layer, features, most_inline) = match profile {
            "connectx" => (LinkLayer::ETHERNET, connectx, 972),
            "connectx-infiniband" | "connectx-infiniband-vf" => (LinkLayer::INFINIBAND, connectx, 972),
            "broadcom" => (LinkLayer::ETHERNET, common, 96),
            "iwarp" => (LinkLayer::ETHERNET, Features::SHARED_RECEIVE_QUEUES, 48),
            "omni-path" => (LinkLayer::INFINIBAND, common | Features::MULTICAST, 0),
            _ => panic!("{} has no simulated fabric {profile:?}", file!()),
        };
        simulated::fail_at_exit_if_rules_were_broken();
        Self {
            near: Node::of_lab("sim", 0),
            far: Node::of_lab("sim", 1),
            link_layer,
            iwarp: profile == "iwarp",
            features,
            paths: if profile.starts_with("connectx") { BOTH_PATHS } else { CLASSIC_PATH },
            direct: false,
            most_inline,
            lends_by_window: features.contains(Features::WINDOWS),
            adapter_thread: None,
            objects: simulated::objects,
            cut_link: simulated::cut_link,
        }
    }

    /// Puts both ends on `device`, and takes its word for what it is.
    fn on_one_device(mut self, device: String) -> Self {
        let context = Context::open(&device).unwrap();
        self.link_layer = context.active_port().unwrap().link_layer();
        (self.iwarp, self.features) = (context.device().is_iwarp(), context.capabilities().features);
        let builder = QueuePair::builder(domain(&device));
        let extended = builder.build().unwrap().posting_path() == PostingPath::Extended;
        self.paths = if extended { BOTH_PATHS } else { CLASSIC_PATH };
        self.direct = builder.clone().posting_path(PostingPath::Direct).build().is_ok();
        self.most_inline = builder.max_inline(usize::MAX).build().unwrap_err().limit().unwrap() as usize;
        self.lends_by_window = self.features.contains(Features::WINDOWS) && !device.starts_with("rxe");
        (self.near.device, self.far.device) = (device.clone(), device);
        self
    }

    /// The near and the far GID of each kind that the fabric has. The first kind is the default.
    pub fn gid_pairs(&self) -> Vec<[GidEntry; 2]> {
        let nodes = [&self.near, &self.far];
        if self.link_layer == LinkLayer::INFINIBAND {
            return vec![nodes.map(|node| node.port().gids().unwrap()[0])];
        }
        let mut pairs = vec![nodes.map(|node| node.gid_of(node.ipv4))];
        if self.near.has_ipv6() {
            pairs.push(nodes.map(|node| node.gid_of(node.ipv6)));
        }
        pairs
    }

    /// Drops every packet between the adapters, until the result is dropped.
    pub fn silence(&self) -> Box<dyn Any> {
        assert!(is_alone(), "this would cut the link of other tests: use `alone`");
        (self.cut_link)()
    }
}

impl Node {
    /// Node 0 or 1 of rdma-lab's guest, whose addresses the stand-in and the simulation have too.
    fn of_lab(driver: &str, number: u8) -> Self {
        Self {
            device: format!("{driver}{number}"),
            interface: format!("net{number}"),
            host: format!("node{number}"),
            ipv4: [192, 0, 2, 1 + number].into(),
            ipv6: [0x2001, 0xdb8, 0, 0, 0, 0, 0, 1 + u16::from(number)].into(),
        }
    }

    /// The host's adapter. Its address serves as its name.
    fn of_adapter() -> Self {
        let needed =
            |name| variable(name).unwrap_or_else(|| panic!("{name} is not set: use `make test-adapter`"));
        let ipv4: Ipv4Addr = needed("SAFE_RDMA_TEST_IPV4").parse().unwrap();
        Self {
            device: needed("SAFE_RDMA_TEST_DEVICE"),
            interface: needed("SAFE_RDMA_TEST_INTERFACE"),
            host: ipv4.to_string(),
            ipv4: ipv4.into(),
            ipv6: variable("SAFE_RDMA_TEST_IPV6")
                .map_or(ipv4.to_ipv6_mapped().into(), |ip| ip.parse().unwrap()),
        }
    }

    pub fn has_ipv6(&self) -> bool {
        self.ipv6.to_canonical().is_ipv6()
    }

    /// A new domain, in a context of its own.
    pub fn domain(&self) -> Domain {
        domain(&self.device)
    }

    pub fn port(&self) -> Port {
        Context::open(&self.device).unwrap().active_port().unwrap()
    }

    /// The IPv4 address with this port.
    pub fn address(&self, port: u16) -> SocketAddr {
        (self.ipv4, port).into()
    }

    /// The IPv4 address as an error lists it.
    pub fn listed(&self) -> String {
        format!("{} ({})", self.ipv4, self.interface)
    }

    /// The RoCE v2 entry of the GID table for one of its addresses.
    pub fn gid_of(&self, ip: IpAddr) -> GidEntry {
        let mut entries = self.port().gids().unwrap().into_iter();
        let entry = entries.find(|entry| entry.gid_type == GidType::ROCE_V2 && entry.gid.to_ip() == ip);
        entry.unwrap_or_else(|| panic!("{} has no GID for {ip}", self.device))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a peer can be another process. The stand-in and the simulation give each its own adapters.
pub fn joins_processes() -> bool {
    variable("SAFE_RDMA_TEST_FABRIC").is_none_or(|name| name.starts_with("soft-"))
}

pub fn fabric() -> &'static Fabric {
    static CHOSEN: LazyLock<Fabric> = LazyLock::new(|| {
        let name =
            variable("SAFE_RDMA_TEST_IPV4").map(|_| "adapter".into()).or(variable("SAFE_RDMA_TEST_FABRIC"));
        let fabric = Fabric::named(name.as_deref().unwrap_or("soft-roce"));
        match variable("SAFE_RDMA_TEST_DEVICE") {
            Some(device) => fabric.on_one_device(device),
            None => fabric,
        }
    });
    &CHOSEN
}

/// Whether `SAFE_RDMA_TEST_DIRECT` is set. Then connections take the direct path, and `verbs` no other where it can.
pub fn only_direct() -> bool {
    variable("SAFE_RDMA_TEST_DIRECT").is_some()
}

pub fn every_path() -> Vec<PostingPath> {
    match only_direct() {
        true => vec![PostingPath::Direct],
        false => {
            fabric().paths.iter().copied().chain(fabric().direct.then_some(PostingPath::Direct)).collect()
        }
    }
}

pub fn near() -> &'static Node {
    &fabric().near
}

pub fn far() -> &'static Node {
    &fabric().far
}

/// Two rails, each as the client's source and the server's address. At each end they are on different devices.
///
/// They are the two directions of one link, so [`Fabric::silence`] stops both. In the guest,
/// `guest::with_two_links` gives rails that fail apart.
pub fn rails() -> Vec<(IpAddr, IpAddr)> {
    vec![(near().ipv4, far().ipv4), (far().ipv4, near().ipv4)]
}

/// Tests of what iWARP cannot do are in a module called `not_iwarp`.
pub fn is_iwarp() -> bool {
    fabric().iwarp
}

/// A new domain on the near adapter, and one on the far.
pub fn both_domains() -> [Domain; 2] {
    [near().domain(), far().domain()]
}
