//! Works out why the connection manager failed, from the state of the host.
#![forbid(unsafe_code)]

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use crate::backend::Backend;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Code, Host, Interface};

/// The InfiniBand connection manager's reasons for a refusal.
const TIMED_OUT: i32 = 4;
const NO_SUCH_SERVICE: i32 = 8;
const BY_THE_PROGRAM: i32 = 28;

const ONLY_EFA: &str = "this host has only EFA, which has neither rdma_cm nor reliable connections (RC): use TCP, \
    or datagrams with `build_connectionless`";

pub(super) fn connecting_to(peer: Option<SocketAddr>) -> String {
    peer.map_or_else(|| "connect".into(), |peer| format!("connect to {peer}"))
}

/// The connection manager could not be opened.
pub(super) fn unavailable(backend: &Backend, error: &io::Error) -> Error {
    const OPERATION: &str = "open the connection manager";
    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
        return Error::os(OPERATION, error)
            .with_help("each connection takes two descriptors: raise `ulimit -n`");
    }
    if backend.is_simulated() {
        return Error::os(OPERATION, error);
    }
    if let Err(no_devices) = Device::list() {
        return no_devices;
    }
    let ours = |code, subject: &str| code == Code::CmNotLoaded || subject.contains("rdma_cm");
    match Host::current().findings().into_iter().find(|finding| ours(finding.code, &finding.subject)) {
        Some(finding) => {
            let kind = if finding.code == Code::DevicePermission {
                ErrorKind::PermissionDenied
            } else {
                ErrorKind::NoDevice
            };
            Error::new(kind, OPERATION, finding.message)
                .with_help(finding.fix)
                .with_errno(error.raw_os_error())
        }
        None => Error::os(OPERATION, error).with_help("run rdma-doctor"),
    }
}

/// This host's addresses, and which of them have an RDMA device behind them.
struct Network {
    all: Vec<(String, IpAddr)>,
    rdma: Vec<String>,
    idle_ipoib: Vec<Interface>,
    only_iwarp: bool,
    only_efa: bool,
}

impl Network {
    fn read(backend: &Backend) -> Self {
        let idle_ipoib = if backend.is_simulated() { Vec::new() } else { idle_ipoib() };
        let devices = Device::list_of(backend).unwrap_or_default();
        let (only_iwarp, only_efa) = (all_are(&devices, Device::is_iwarp), all_are(&devices, Device::is_efa));
        Self { all: backend.addresses(), rdma: backend.rdma_interfaces(), idle_ipoib, only_iwarp, only_efa }
    }

    fn interface_of(&self, ip: IpAddr) -> Option<&str> {
        let owner = self.all.iter().find(|(_, own)| *own == ip || ip.is_loopback() && own.is_loopback());
        owner.map(|(name, _)| name.as_str())
    }

    fn has_rdma(&self, interface: &str) -> bool {
        self.rdma.iter().any(|name| name == interface)
    }

    fn list(&self, wanted: impl Fn(&str) -> bool) -> String {
        let link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let shown = self.all.iter().filter(|(name, ip)| wanted(name) && !link_local(ip));
        shown.map(|(name, ip)| format!("{ip} ({name})")).collect::<Vec<_>>().join(", ")
    }

    fn what_would_work(&self) -> String {
        if self.only_efa {
            return ONLY_EFA.into();
        }
        let mut advice = match self.list(|name| self.has_rdma(name)) {
            none if none.is_empty() => {
                vec!["no interface with an IP address has an active RDMA port here".into()]
            }
            usable => vec![format!("RDMA works on the networks of {usable}: use an address there")],
        };
        advice.extend(self.idle_ipoib.iter().map(|Interface { name, .. }| {
            format!(
                "the IPoIB interface {name} is down or has no address: bring it up with one on both hosts"
            )
        }));
        if !self.only_iwarp {
            advice.push("or, with queue pairs of your own, connect by endpoint, which needs no IPoIB (write_bw and pingpong \
             do so without -R)".into());
        }
        advice.join("; ")
    }
}

/// `false` if there are none.
fn all_are(devices: &[Device], kind: fn(&Device) -> bool) -> bool {
    !devices.is_empty() && devices.iter().all(kind)
}

/// Reading the adapters takes a file for each GID slot, so it is not done again on a host without IPoIB.
fn idle_ipoib() -> Vec<Interface> {
    let mut interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let is_ipoib = |kind: String| kind.trim().parse() == Ok(libc::ARPHRD_INFINIBAND);
    if interfaces.any(|interface| fs::read_to_string(interface.path().join("type")).is_ok_and(is_ipoib)) {
        Host::current().idle_ipoib_interfaces()
    } else {
        Vec::new()
    }
}

pub(super) fn port_in_use(address: SocketAddr, error: &io::Error) -> Error {
    Error::new(
        ErrorKind::AddressInUse,
        format!("bind to {address}"),
        "that port is in use: another RDMA listener has it",
    )
    .with_help("`rdma resource show cm_id` lists them; port 0 picks a free one")
    .with_errno(error.raw_os_error())
}

fn taken_by_tcp(operation: String) -> Error {
    let cause = "the local port is in use: a TCP socket has it, and iWARP shares TCP's ports";
    Error::new(ErrorKind::AddressInUse, operation, cause)
        .with_help("`ss -tanp` lists them; port 0 picks a free one")
}

/// The id has its port among rdma_cm's by now. Only iWARP goes on to ask for TCP's.
pub(super) fn listen(backend: &Backend, address: SocketAddr, error: &io::Error) -> Error {
    match error.raw_os_error() {
        errno @ Some(libc::EADDRINUSE) if address.ip().is_loopback() => {
            let cause = "a TCP socket has that port, or the host has several Soft-iWARP devices, which each ask for it";
            Error::new(ErrorKind::AddressInUse, format!("bind to {address}"), cause)
                .with_help("listen on 0.0.0.0, or on the address of one device")
                .with_errno(errno)
        }
        errno @ Some(libc::EADDRINUSE) => taken_by_tcp(format!("bind to {address}")).with_errno(errno),
        _ => bind(backend, address, error),
    }
}

pub(super) fn loopback(backend: &Backend, address: SocketAddr) -> Error {
    let network = Network::read(backend);
    let own = match network.list(|name| network.has_rdma(name)) {
        none if none.is_empty() => "the address of an RDMA interface".into(),
        usable => format!("one of {usable}"),
    };
    let cause = "an RDMA listener on a loopback address would be open to the whole network, as on 0.0.0.0";
    Error::invalid(format!("bind to {address}"), cause).with_help(format!(
        "listen on {own}, or on 0.0.0.0 for all; to keep other hosts out, check each request's `peer_addr`"
    ))
}

/// A listener on all addresses could be made on a host with only EFA, and would wait for ever.
pub(super) fn check_reachable(backend: &Backend, address: SocketAddr) -> Result<()> {
    let only_efa = || all_are(&Device::list_of(backend).unwrap_or_default(), Device::is_efa);
    if !address.ip().is_unspecified() || !only_efa() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, format!("bind to {address}"), "no client could connect")
        .with_help(ONLY_EFA))
}

pub(super) fn bind(backend: &Backend, address: SocketAddr, error: &io::Error) -> Error {
    let (operation, ip) = (format!("bind to {address}"), address.ip().to_canonical());
    let errno = error.raw_os_error();
    let explained = |kind, cause: String, help: String| {
        Error::new(kind, operation.clone(), cause).with_help(help).with_errno(errno)
    };
    match errno {
        Some(libc::EADDRINUSE) => port_in_use(address, error),
        Some(libc::EACCES) => explained(
            ErrorKind::PermissionDenied,
            "the port is a privileged one".into(),
            "use a port from 1024 up".into(),
        ),
        Some(libc::ENODEV | libc::EADDRNOTAVAIL) => {
            let network = Network::read(backend);
            match network.interface_of(ip) {
                None => explained(
                    ErrorKind::AddressNotAvailable,
                    format!("{ip} is not an address of this host, which has {}", network.list(|_| true)),
                    network.what_would_work(),
                ),
                Some(interface) => explained(
                    ErrorKind::NoDevice,
                    format!("{ip} is on {interface}, which has no active RDMA device behind it"),
                    network.what_would_work(),
                ),
            }
        }
        _ => Error::os(operation, error),
    }
}

/// The peer's address or the route to it could not be resolved.
pub(super) fn resolve(backend: &Backend, peer: Option<SocketAddr>, errno: i32) -> Error {
    let operation = connecting_to(peer);
    let Some(peer) = peer else { return Error::os(operation, &io::Error::from_raw_os_error(errno)) };
    let (network, ip) = (Network::read(backend), peer.ip());
    let (kind, cause, help) = match backend.source_for(peer).and_then(|source| network.interface_of(source)) {
        None => (ErrorKind::Unreachable, format!("there is no route to {ip}"), network.what_would_work()),
        Some(interface) if !network.has_rdma(interface) => (
            ErrorKind::NoDevice,
            format!("{ip} is reached through {interface}, which has no active RDMA device behind it"),
            network.what_would_work(),
        ),
        Some(interface) if matches!(errno, libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENODATA) => (
            ErrorKind::Unreachable,
            format!("{ip} does not answer on {interface}"),
            format!("make `ping {ip}` work first; on InfiniBand the peer's IPoIB interface must be up"),
        ),
        Some(_) => {
            return Error::os(operation, &io::Error::from_raw_os_error(errno)).with_help("run rdma-doctor");
        }
    };
    Error::new(kind, operation, cause).with_help(help).with_errno(Some(errno))
}

const ON_IWARP: &str = "it must listen through rdma_cm on an iWARP adapter; iWARP shares TCP's ports, so no TCP server \
    may have that one, and a firewall must let it through";

/// The request got no answer.
pub(super) fn silent(peer: Option<SocketAddr>, kind: ErrorKind, iwarp: bool) -> Error {
    let error = Error::new(kind, connecting_to(peer), "the peer does not answer the request");
    if iwarp {
        return error.with_help(format!("check that its program accepts connections; {ON_IWARP}"));
    }
    error.with_help("check that its program accepts connections, and that this address of it has an RDMA device behind it")
}

fn not_listening(peer: Option<SocketAddr>, how: &str) -> Error {
    Error::new(ErrorKind::NotListening, connecting_to(peer), "nobody listens on that port")
        .with_help(format!("start the server first; {how}"))
}

/// Only a listener sends data. Without any, the driver's errno tells whether this `is_refusal`.
pub(super) fn rejected_on_iwarp(peer: Option<SocketAddr>, is_refusal: bool, data: &[u8]) -> Error {
    if is_refusal || !data.is_empty() {
        refused(connecting_to(peer), data)
    } else {
        not_listening(peer, ON_IWARP)
    }
}

/// The TCP connection, or the iWARP handshake on it, failed.
pub(super) fn failed_on_iwarp(peer: Option<SocketAddr>, error: &io::Error) -> Error {
    let operation = connecting_to(peer);
    let explained = match error.raw_os_error() {
        Some(libc::ECONNREFUSED) => not_listening(peer, ON_IWARP),
        Some(libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH) => {
            silent(peer, ErrorKind::Unreachable, true)
        }
        Some(libc::EADDRINUSE) => taken_by_tcp(operation),
        _ => Error::os(operation, error).with_help(format!("check the peer: {ON_IWARP}")),
    };
    explained.with_errno(error.raw_os_error())
}

pub(super) fn rejected(peer: Option<SocketAddr>, status: i32, data: &[u8]) -> Error {
    let operation = connecting_to(peer);
    match status {
        NO_SUCH_SERVICE => {
            not_listening(peer, "it must listen through rdma_cm, which has other ports than TCP")
        }
        BY_THE_PROGRAM => refused(operation, data),
        TIMED_OUT => Error::new(ErrorKind::ConnectionLost, operation, "the peer gave up waiting"),
        _ => Error::new(
            ErrorKind::Refused,
            operation,
            format!("the peer's connection manager refused, with reason {status}"),
        ),
    }
}

/// The listener's program refused, with this private data.
pub(crate) fn refused(operation: String, data: &[u8]) -> Error {
    let shown = &data[..data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let cause = match shown {
        [] => "the listener refused".into(),
        text => format!("the listener refused: \"{}\"", String::from_utf8_lossy(text).escape_debug()),
    };
    Error::new(ErrorKind::Refused, operation, cause).with_private_data(data)
}

pub(crate) fn device_removed() -> Error {
    Error::new(ErrorKind::DeviceGone, "use the connection", "its RDMA device was removed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_iwarp_data_proves_a_listener_whatever_the_errno() {
        let kind = |is_refusal, data: &[u8]| rejected_on_iwarp(None, is_refusal, data).kind();
        assert_eq!([kind(true, b""), kind(true, b"full"), kind(false, b"full")], [ErrorKind::Refused; 3]);
        assert_eq!(kind(false, b""), ErrorKind::NotListening);
    }
}
