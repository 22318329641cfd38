//! The ports that a listener or a client can use, best first.
#![forbid(unsafe_code)]

use std::cell::LazyCell;
use std::net::IpAddr;
use std::{fmt, fs};

use super::list::Device;
use super::port::{LinkLayer, Port};
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Adapter, Host};

/// An active port that can make reliable connections through rdma_cm, as [`Device::usable`] found it.
#[derive(Clone)]
pub struct UsablePort {
    device: Device,
    number: u8,
    /// Invariant: not empty.
    addresses: Vec<IpAddr>,
    rate_gbps: Option<f64>,
    numa_node: Option<u32>,
}

impl Device {
    /// Every active port that has an IP address and can make reliable connections; never an empty list.
    ///
    /// The first is on the NUMA node nearest to the one that the calling thread runs on now, and those whose node is
    /// unknown come last. Among equals the faster comes first, and then the name decides. Each adapter is opened for
    /// a moment, and one that cannot be is left out.
    ///
    /// ```
    /// for port in safe_rdma::Device::usable()? {
    ///     let listener = safe_rdma::net::Listener::bind((port.address(), 0))?;
    ///     println!("{} listens on {}", port.device().name(), listener.local_addr());
    /// }
    /// # Ok::<(), safe_rdma::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none. The error is that of [`list`](Self::list), or says what is wrong with the first adapter: it
    /// does not open, its ports are down, it has no IP address, or it has no reliable connections.
    pub fn usable() -> Result<Vec<UsablePort>> {
        let backend = Backend::current()?;
        let (host, local) = (backend.host(None), backend.addresses());
        // Reading these takes a file for each GID slot, and RoCE does not need them.
        let adapters = LazyCell::new(|| host.adapters());
        let (mut usable, mut first_error) = (Vec::new(), None);
        for device in Self::list_of(&backend)? {
            match device.usable_ports(&host, &local, |port| device.interfaces(&adapters, port)) {
                Ok(ports) => usable.extend(ports),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        sort(&mut usable, &host, |port| (port.numa_node, port.rate_gbps, port.device.name()));
        first_error.filter(|_| usable.is_empty()).map_or(Ok(usable), Err)
    }

    /// At least one port. `local` has the host's addresses, each with the name of its interface.
    fn usable_ports(
        &self,
        host: &Host,
        local: &[(String, IpAddr)],
        interfaces_of: impl Fn(&Port) -> Vec<String>,
    ) -> Result<Vec<UsablePort>> {
        let unusable = |kind, cause| Error::new(kind, format!("connect through {}", self.name()), cause);
        if self.is_efa() {
            return Err(unusable(
                ErrorKind::Unsupported,
                "EFA has neither rdma_cm nor reliable connections (RC)",
            )
            .with_help("use TCP, or datagrams with `build_connectionless`"));
        }
        let (context, mut usable) = (self.open()?, Vec::new());
        for port in context.ports()?.into_iter().filter(Port::is_active) {
            let addresses = if port.link_layer() == LinkLayer::ETHERNET && !self.is_iwarp() {
                // A container may see GIDs whose addresses are not its own.
                let gids = port.gids()?;
                choose(local, |_, ip| gids.iter().any(|entry| entry.gid.to_ip() == ip))
            } else {
                let interfaces = interfaces_of(&port);
                choose(local, |name, _| interfaces.iter().any(|own| own == name))
            };
            if !addresses.is_empty() {
                let (device, numa_node) = (self.clone(), host.numa_node_of(self.name()));
                usable.push(UsablePort {
                    device,
                    number: port.number(),
                    addresses,
                    rate_gbps: port.rate_gbps(),
                    numa_node,
                });
            }
        }
        if usable.is_empty() {
            context.active_port()?;
            return Err(unusable(ErrorKind::NoDevice, "none of its active ports has an IP address")
                .with_help("bring its network interface up with one (on InfiniBand, its IPoIB interface), or run rdma-doctor"));
        }
        Ok(usable)
    }

    /// The names of the interfaces that are up and send through `port`.
    fn interfaces(&self, adapters: &[Adapter], port: &Port) -> Vec<String> {
        let Some(adapter) = adapters.iter().find(|adapter| adapter.name == self.name()) else {
            // `SYSFS_PATH` has sent libibverbs to another tree than the host's.
            let entries = fs::read_dir(self.folder().join("device/net")).into_iter().flatten().flatten();
            let of_port = entries.filter(|entry| {
                let index = fs::read_to_string(entry.path().join("dev_port")).unwrap_or_default();
                index.trim().parse() == Ok(port.number() - 1)
            });
            return of_port.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        };
        let ports = adapter.ports.iter().filter(|own| own.number == u32::from(port.number()));
        ports.flat_map(|port| &port.interfaces).filter(|own| own.up).map(|own| own.name.clone()).collect()
    }
}

/// The addresses of `local` that are `wanted`, IPv4 first. A link-local IPv6 address is useless without its scope.
fn choose(local: &[(String, IpAddr)], wanted: impl Fn(&str, IpAddr) -> bool) -> Vec<IpAddr> {
    let mut chosen = Vec::new();
    for &(ref name, ip) in local {
        let needs_scope = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        if wanted(name, ip) && !needs_scope && !chosen.contains(&ip) {
            chosen.push(ip);
        }
    }
    chosen.sort_by_key(IpAddr::is_ipv6);
    chosen
}

/// Puts the best first. `describe` gives a port's NUMA node, its rate and its device's name.
fn sort<T>(ports: &mut [T], host: &Host, describe: impl Fn(&T) -> (Option<u32>, Option<f64>, &str)) {
    let distances = host.numa_distances();
    let nearness = |node: Option<u32>| {
        (node.is_none(), node.and_then(|node| distances.get(&node).copied()).unwrap_or(u32::MAX))
    };
    // So that `mlx5_2` comes before `mlx5_10`.
    fn by_number(name: &str) -> (&str, usize, &str) {
        (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
    }
    ports.sort_by(|a, b| {
        let ((a_node, a_rate, a_name), (b_node, b_rate, b_name)) = (describe(a), describe(b));
        (nearness(a_node).cmp(&nearness(b_node)))
            .then(b_rate.unwrap_or(0.0).total_cmp(&a_rate.unwrap_or(0.0)))
            .then(by_number(a_name).cmp(&by_number(b_name)))
    });
}

impl UsablePort {
    /// The adapter.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The port's number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The first of its [`addresses`](Self::addresses).
    pub fn address(&self) -> IpAddr {
        self.addresses[0]
    }

    /// The addresses to listen on or connect from, IPv4 first: those of its RoCE GIDs, or of its iWARP or IPoIB
    /// interfaces. There is at least one. Link-local IPv6 addresses are left out.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }

    /// The link's nominal rate in Gb/s, if it is known.
    pub fn rate_gbps(&self) -> Option<f64> {
        self.rate_gbps
    }

    /// The NUMA node that the adapter is attached to, if it is known.
    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
    }
}

impl fmt::Debug for UsablePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsablePort")
            .field("device", &self.device.name())
            .field("number", &self.number)
            .field("addresses", &self.addresses)
            .field("rate_gbps", &self.rate_gbps)
            .field("numa_node", &self.numa_node)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each adapter's name, the text of its `numa_node` and its rate.
    const ADAPTERS: [(&str, &str, Option<f64>); 7] = [
        ("mlx5_0", "-1", Some(400.0)),
        ("mlx5_1", "0", Some(200.0)),
        ("mlx5_10", "10", Some(100.0)),
        ("mlx5_2", "10", Some(100.0)),
        ("mlx5_3", "10", None),
        ("mlx5_4", "10", Some(200.0)),
        ("mlx5_5", "2", Some(25.0)),
    ];

    /// The numbers of the adapters, best first, for a thread on `processor` of a host with nodes 0, 2 and 10.
    fn order_from(processor: u32) -> String {
        let root = tempfile::tempdir().unwrap();
        let put = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        put("proc/thread-self/stat".into(), &format!("7 (a) b) R {}{processor} 0 0\n", "1 ".repeat(35)));
        for (cpu, (node, row)) in
            [(0, "10 21 32\n"), (2, "21 10 12\n"), (10, "32 12 10\n")].iter().enumerate()
        {
            put(format!("sys/devices/system/cpu/cpu{cpu}/node{node}"), "");
            put(format!("sys/devices/system/node/node{node}/distance"), row);
        }
        for (name, node, _) in ADAPTERS {
            put(format!("sys/class/infiniband/{name}/device/numa_node"), node);
        }
        let (host, mut ports) = (Host::at(root.path()).unwrap(), ADAPTERS);
        sort(&mut ports, &host, |&(name, _, rate)| (host.numa_node_of(name), rate, name));
        ports.map(|(name, ..)| &name["mlx5_".len()..]).join(" ")
    }

    #[test]
    fn the_nearest_node_comes_first_then_the_faster_port_then_the_name() {
        assert_eq!(order_from(0), "1 5 4 2 10 3 0");
        assert_eq!(order_from(1), "5 4 2 10 3 1 0");
        assert_eq!(order_from(2), "4 2 10 3 5 1 0");
        // The thread's own node is unknown.
        assert_eq!(order_from(9), "1 4 2 10 5 3 0");
    }

    #[test]
    fn ipv4_comes_first_and_scoped_or_foreign_addresses_are_left_out() {
        let local = [("ib0", "fe80::1"), ("ib0", "2001:db8::1"), ("eth0", "192.0.2.9"), ("ib0", "192.0.2.1")];
        let local = local.map(|(name, ip)| (name.to_owned(), ip.parse().unwrap()));
        assert_eq!(choose(&local, |name, _| name == "ib0"), [local[3].1, local[1].1]);
    }
}
