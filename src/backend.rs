//! Where devices come from, and which host they are in: the system, or a simulated fabric.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::error::Result;
use crate::host::{Host, printable};
#[cfg(feature = "sim")]
use crate::simulation::{self, View};
use crate::sys::{self, Rdmacm, Verbs};

#[derive(Clone)]
pub(crate) enum Backend {
    System,
    #[cfg(feature = "sim")]
    Simulated(View),
}

#[cfg_attr(not(feature = "sim"), allow(unused_variables, reason = "only a simulation looks at them"))]
impl Backend {
    /// That of a call which names neither a device nor an address.
    pub(crate) fn current() -> Result<Self> {
        #[cfg(feature = "sim")]
        if let Some(view) = View::current()? {
            return Ok(Self::Simulated(view));
        }
        Ok(Self::System)
    }

    pub(crate) fn of_device(name: &str) -> Result<Self> {
        #[cfg(feature = "sim")]
        if let Some(view) = View::of_device(name)? {
            return Ok(Self::Simulated(view));
        }
        Self::current()
    }

    pub(crate) fn of_address(ip: IpAddr) -> Result<Self> {
        #[cfg(feature = "sim")]
        if let Some(view) = View::of_address(ip)? {
            return Ok(Self::Simulated(view));
        }
        Self::current()
    }

    /// Whether `ip` is that of a simulated node, in a fabric other than this.
    pub(crate) fn is_foreign(&self, ip: IpAddr) -> Result<bool> {
        #[cfg(feature = "sim")]
        if let Some(view) = View::of_address(ip)? {
            return Ok(!self.is_same(&Self::Simulated(view)));
        }
        Ok(false)
    }

    pub(crate) fn is_simulated(&self) -> bool {
        !matches!(self, Self::System)
    }

    /// Whether objects of the one may be passed to calls of the other.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        #[cfg(feature = "sim")]
        if let (Self::Simulated(ours), Self::Simulated(theirs)) = (self, other) {
            return std::sync::Arc::ptr_eq(&ours.network, &theirs.network);
        }
        !self.is_simulated() && !other.is_simulated()
    }

    pub(crate) fn verbs(&self) -> Result<&'static Verbs> {
        match self {
            Self::System => Verbs::system(),
            #[cfg(feature = "sim")]
            Self::Simulated(_) => Ok(&simulation::VERBS),
        }
    }

    pub(crate) fn rdmacm(&self) -> Result<&'static Rdmacm> {
        match self {
            Self::System => Rdmacm::system(),
            #[cfg(feature = "sim")]
            Self::Simulated(_) => Ok(&simulation::RDMACM),
        }
    }

    /// Runs a C call that takes no object, and so cannot tell by itself which fabric is meant.
    pub(crate) fn within<T>(&self, call: impl FnOnce() -> T) -> T {
        #[cfg(feature = "sim")]
        let _entered = if let Self::Simulated(view) = self { Some(view.enter()) } else { None };
        call()
    }

    /// Runs `call` while no simulated adapter touches memory. A real one is not Rust code, and cannot race with it.
    #[inline]
    pub(crate) fn pause(&self, call: impl FnOnce()) {
        match self {
            Self::System => call(),
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.network.with(|_| call()),
        }
    }

    /// The host that explains a failure of `device`, or with `None` of any.
    pub(crate) fn host(&self, device: Option<&str>) -> Host {
        match self {
            Self::System => Host::current(),
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.host(device),
        }
    }

    /// Whether a test has unplugged the simulated `device`.
    pub(crate) fn is_unplugged(&self, device: &str) -> bool {
        match self {
            Self::System => false,
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.is_unplugged(device),
        }
    }

    /// Every IP address of the host, with the name of its interface.
    pub(crate) fn addresses(&self) -> Vec<(String, IpAddr)> {
        match self {
            Self::System => {
                sys::local_addresses().into_iter().map(|(name, ip)| (printable(&name), ip)).collect()
            }
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.addresses(),
        }
    }

    /// The names of the interfaces that have an active RDMA port behind them.
    pub(crate) fn rdma_interfaces(&self) -> Vec<String> {
        match self {
            Self::System => {
                Host::current().rdma_interfaces().into_iter().map(|interface| interface.name).collect()
            }
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.rdma_interfaces(),
        }
    }

    /// The host's address on the way to `peer`, if there is a route.
    pub(crate) fn source_for(&self, peer: SocketAddr) -> Option<IpAddr> {
        match self {
            // Connecting a UDP socket asks the routing table, and sends nothing.
            Self::System => {
                let any: IpAddr =
                    if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
                let socket = UdpSocket::bind((any, 0)).ok()?;
                socket.connect(peer).ok()?;
                Some(socket.local_addr().ok()?.ip())
            }
            #[cfg(feature = "sim")]
            Self::Simulated(view) => view.source_for(peer.ip()),
        }
    }
}
