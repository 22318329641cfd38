//! The adapter under test, and which tests cannot run on it.

use std::env;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context as _, Result, bail};
use safe_rdma::cm::CmId;
use safe_rdma::{Context, Features, Port};
use which::which;

pub struct Adapter {
    pub context: Context,
    pub port: Port,
    pub interface: String,
    pub ipv4: Ipv4Addr,
    /// An address of the same interface that is not link-local.
    pub ipv6: Option<IpAddr>,
}

impl Adapter {
    /// Fails unless `address` is this host's own, on `device`: the tests connect to it.
    pub fn find(device: &str, address: &str) -> Result<Self> {
        let (device, address) = (device.trim(), address.trim());
        let Ok(ipv4) = address.parse::<Ipv4Addr>() else {
            bail!("ADDRESS is {address:?}: give the IPv4 address of the adapter's interface, without a port");
        };
        let context = Context::open(device)?;
        let port = context.active_port()?;
        match CmId::listening((ipv4, 0))?.device_name() {
            Some(owner) if owner == device => {}
            Some(owner) => bail!("{ipv4} is an address of {owner}, not of {device}"),
            None => bail!("{ipv4} is not an address of {device}: `rdma-doctor` lists those that are"),
        }
        let interfaces = if_addrs::get_if_addrs().context("cannot list the network interfaces")?;
        let interface = interfaces.iter().find(|interface| interface.ip() == ipv4);
        let interface = interface.with_context(|| format!("no interface has {ipv4}"))?.name.clone();
        let mut others = interfaces.iter().filter(|other| other.name == interface && !other.is_link_local());
        let ipv6 = others.find(|other| other.ip().is_ipv6()).map(|other| other.ip());
        Ok(Self { context, port, interface, ipv4, ipv6 })
    }

    /// What `tests/common/fabric.rs` reads.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("SAFE_RDMA_TEST_DEVICE", self.context.name().into()),
            ("SAFE_RDMA_TEST_INTERFACE", self.interface.clone()),
            ("SAFE_RDMA_TEST_IPV4", self.ipv4.to_string()),
            ("SAFE_RDMA_TEST_IPV6", self.ipv6.map(|ip| ip.to_string()).unwrap_or_default()),
        ]
    }

    /// Parts of the names of the tests that are left out, each with the reason.
    pub fn left_out(&self) -> Vec<(&'static str, &'static str)> {
        let mut tests = vec![
            ("in_guest", "they need rdma-lab's guest"),
            ("silence::", "they cut the link"),
            ("another_device", "both ends are on one device"),
            ("a_host_name", "the adapter's address need not have a name"),
        ];
        if self.ipv6.is_none() {
            tests.push(("ipv6", "the interface has no IPv6 address that is not link-local"));
        }
        if self.context.device().is_iwarp() {
            tests.push(("not_iwarp", "iWARP lacks what they use"));
        }
        if self.context.device().is_iwarp() || !self.context.capabilities().has(Features::WINDOWS) {
            tests.push(("with_windows", "they need memory windows, on InfiniBand or RoCE"));
        }
        if which("ib_write_bw").and(which("rdma")).is_err() {
            tests.push(("perftest::", "they need ib_write_bw and iproute2's rdma on the PATH"));
        }
        if which("ibv_rc_pingpong").is_err() {
            tests.push(("c_program", "they need ibv_rc_pingpong on the PATH"));
        }
        if env::var("SAFE_RDMA_TEST_FABRIC").is_ok_and(|fabric| fabric.starts_with("connectx-")) {
            tests.push(("two_processes", "the stand-in does not join processes"));
        }
        tests
    }
}
