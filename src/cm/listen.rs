//! Taking a local address, and listening on it.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{fs, io};

use super::explain;
use super::id::CmId;
use crate::error::{Error, Result};
use crate::sys;

impl CmId {
    /// Takes a local address: to listen on, or to connect from. With an unspecified or a loopback
    /// address the id has no device; each request brings its own.
    ///
    /// **Unlike a socket, an id on a loopback address is not private to the host.** Linux treats that
    /// address as `0.0.0.0`, so any peer on the network can connect. [`net::Listener`](crate::net::Listener)
    /// refuses it for that reason.
    ///
    /// C: [`rdma_bind_addr`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_bind_addr.3).
    ///
    /// # Errors
    /// If the address is in use, is not this host's, or has no RDMA device behind it.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(&mut self, address: SocketAddr) -> Result<()> {
        self.check_fabric(|| format!("bind to {address}"), address.ip())?;
        self.try_bind(address).map_err(|error| {
            // Linux also says "not available" for a port in use, if either address is a wildcard.
            let unclear = error.raw_os_error() == Some(libc::EADDRNOTAVAIL) && address.port() != 0;
            let mut any_port = address;
            any_port.set_port(0);
            if unclear && Self::new(self.channel(), 0).is_ok_and(|other| other.try_bind(any_port).is_ok()) {
                return explain::port_in_use(address, &error);
            }
            explain::bind(self.backend(), address, &error)
        })
    }

    fn try_bind(&self, address: SocketAddr) -> io::Result<()> {
        let raw = sys::socket_address(address);
        self.locked(|id| {
            // SAFETY: `locked` gives a live id, and the address outlives the call.
            sys::check(unsafe { self.rdmacm().rdma_bind_addr(id, raw.as_ptr().cast_mut().cast()) })
        })
    }

    /// Takes requests from now on, with up to `backlog` of them waiting to be read. On `[::]` it takes IPv4 too,
    /// unless `net.ipv6.bindv6only` is set.
    ///
    /// C: [`rdma_listen`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_listen.3).
    ///
    /// # Errors
    /// If the id is not bound, or another listens there: on iWARP, that may be a TCP socket.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&mut self, backlog: usize) -> Result<()> {
        let address = self.local_addr().ok_or_else(|| Error::invalid("listen", "the id is not bound"))?;
        self.change_notes(|notes| notes.listening_class = notes.traffic_class.unwrap_or(0));
        let takes_both = address.ip() == IpAddr::V6(Ipv6Addr::UNSPECIFIED) && !self.host_is_ipv6_only();
        let ipv4_listener = takes_both.then(|| self.split_off_ipv4(address.port(), backlog)).transpose()?;
        self.listen_alone(backlog).map_err(|error| explain::listen(self.backend(), address, &error))?;
        self.ipv4_listener = ipv4_listener.map(Box::new);
        Ok(())
    }

    fn listen_alone(&self, backlog: usize) -> io::Result<()> {
        self.locked(|id| {
            // SAFETY: `locked` gives a live id.
            sys::check(unsafe { self.rdmacm().rdma_listen(id, backlog.try_into().unwrap_or(c_int::MAX)) })
        })
    }

    /// Leaves this id, which is on `[::]`, only IPv6, and makes another that listens for IPv4 on `port`.
    ///
    /// On iWARP, Linux drops the IPv4 requests to an IPv6 listener. It is done on every host, since a wildcard
    /// listener also serves the devices that come later.
    fn split_off_ipv4(&self, port: u16, backlog: usize) -> Result<Self> {
        let (address, notes) = (SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)), self.notes());
        self.set_option::<c_int>(sys::RDMA_OPTION_ID_AFONLY, 1)
            .map_err(|error| Error::os("listen", &error))?;
        let mut other = Self::new(self.channel(), notes.key)?;
        notes.traffic_class.into_iter().try_for_each(|class| other.set_traffic_class(class))?;
        other.bind(address)?;
        other.listen(backlog)?;
        Ok(other)
    }

    /// Whether the host is set to keep IPv4 clients from listeners on `[::]`.
    fn host_is_ipv6_only(&self) -> bool {
        !self.backend().is_simulated()
            && fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|value| value.trim() == "1")
    }
}
