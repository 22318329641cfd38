//! Connecting queue pairs through rdma_cm.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use safe_rdma::cm::{CmEventKind, CmId};
use safe_rdma::{
    Context, Error, ErrorKind, GidType, LinkLayer, Port, QueuePair, Reliable, Status, Unconnected,
};

use super::{Failure, GRACE_PERIOD, PeerGone, RETRY_PAUSE, Result, Role, addresses, timed_out};

pub type UnconnectedPair = QueuePair<'static, Reliable, Unconnected>;

/// Makes rdma_cm connections: a server from its listeners, a client to the server's addresses.
pub enum Connector {
    Server(Vec<CmId>),
    Client(Vec<SocketAddr>),
}

impl Connector {
    /// A client of `host`, or without one a server on IPv4 and IPv6.
    pub fn new(host: Option<&str>, port: u16) -> Result<Self> {
        if let Some(host) = host {
            return Ok(Self::Client(addresses(host, port)?));
        }
        let first = match CmId::listening((Ipv6Addr::UNSPECIFIED, port)) {
            Err(error) if error.kind() != ErrorKind::AddressInUse => {
                CmId::listening((Ipv4Addr::UNSPECIFIED, port))
            }
            outcome => outcome,
        }?;
        let port = first.local_addr().map_or(port, |address| address.port());
        // This succeeds only where the IPv6 listener does not take IPv4 too (net.ipv6.bindv6only).
        let second = CmId::listening((Ipv4Addr::UNSPECIFIED, port));
        eprintln!("Waiting for a client on rdma_cm port {port}");
        Ok(Self::Server([first].into_iter().chain(second).collect()))
    }

    /// A server and its client, at an IP address of `port`.
    pub fn pair(context: &Context, port: &Port) -> Result<(Self, Self)> {
        let listener = listener_on(context, port)?.ok_or(match context.device().is_iwarp() {
            true => "--loopback on iWARP needs an IP address on the port's interface, which rdma-doctor names",
            false => "--loopback with -R needs an IP address on the port, which on InfiniBand means IPoIB; or leave out -R",
        })?;
        let client = Self::Client(listener.local_addr().into_iter().collect());
        Ok((Self::Server(vec![listener]), client))
    }

    pub fn role(&self) -> Role {
        if matches!(self, Self::Client(_)) { Role::Client } else { Role::Server }
    }

    /// Makes one connection. `build` makes the queue pair, and what goes with it, once the device
    /// is known. A server calls `while_waiting` while no request has come.
    pub fn connect<T>(
        &mut self,
        timeout: Duration,
        mut build: impl FnMut(&CmId) -> Result<(UnconnectedPair, T)>,
        mut while_waiting: impl FnMut() -> Result<()>,
    ) -> Result<(CmId, QueuePair<'static>, T)> {
        let start = Instant::now();
        match self {
            Self::Client(addresses) => loop {
                let mut id = CmId::resolved(&addresses[..], timeout)?;
                let (pair, extra) = build(&id)?;
                match id.connect(pair, b"", timeout) {
                    Ok((pair, _)) => {
                        *addresses = id.peer_addr().into_iter().collect();
                        return Ok((id, pair, extra));
                    }
                    // perftest also stops listening for a moment between its connections.
                    Err(early)
                        if early.kind() == ErrorKind::NotListening
                            && start.elapsed() < GRACE_PERIOD.min(timeout) =>
                    {
                        thread::sleep(RETRY_PAUSE);
                    }
                    Err(error) => return Err(error.into()),
                }
            },
            Self::Server(listeners) => {
                for listener in listeners.iter().cycle().take_while(|_| start.elapsed() < timeout) {
                    match listener.next_request(RETRY_PAUSE) {
                        Ok(request) => {
                            let (pair, extra) = build(request.id())?;
                            let (mut id, pair) = request.accept(pair, b"")?;
                            id.wait_established(timeout)?;
                            return Ok((id, pair, extra));
                        }
                        Err(error) if error.kind() == ErrorKind::TimedOut => while_waiting()?,
                        Err(error) => return Err(error.into()),
                    }
                }
                Err(timed_out("no client came", timeout))
            }
        }
    }
}

/// A listener at an IP address of `port`, if it has one.
fn listener_on(context: &Context, port: &Port) -> Result<Option<CmId>> {
    let gids = port.gids()?;
    let routable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    if port.link_layer() == LinkLayer::ETHERNET && !context.device().is_iwarp() {
        let entries = gids.iter().filter(|entry| entry.gid_type == GidType::ROCE_V2);
        let ip = entries.map(|entry| entry.gid.to_ip()).find(routable);
        return Ok(ip.map(|ip| CmId::listening((ip, 0))).transpose()?);
    }
    // Only on RoCE is a GID an IP address. Binding each of the host's addresses shows which device has it.
    let addresses: Vec<IpAddr> = if context.device().is_simulated() {
        // Those that SAFE_RDMA_SIM gives a program.
        vec![[192, 0, 2, 1].into(), [192, 0, 2, 2].into()]
    } else {
        if_addrs::get_if_addrs()?.iter().map(|interface| interface.ip()).collect()
    };
    for ip in addresses.into_iter().filter(|ip| routable(ip) && !ip.is_loopback()) {
        let listener = match CmId::listening((ip, 0)) {
            Err(error) if matches!(error.kind(), ErrorKind::NoDevice | ErrorKind::AddressNotAvailable) => {
                continue;
            }
            outcome => outcome?,
        };
        if listener.context()?.port(port.number()).and_then(|own| own.gids()).is_ok_and(|own| own == gids) {
            return Ok(Some(listener));
        }
    }
    Ok(None)
}

/// Fails if the peer of `id` has disconnected or died, or the device is being removed.
pub fn check(id: &CmId) -> Result<()> {
    check_for(id, Duration::ZERO)
}

/// On iWARP the end of a connection flushes its requests, and is reported only then. If that is the
/// cause of `failure`, this returns the cause instead.
pub fn cause_of(failure: Failure, id: &CmId) -> Failure {
    const REPORT_DELAY: Duration = Duration::from_millis(500);
    match failure.downcast_ref().and_then(Error::status) {
        Some(Status::FLUSHED) => check_for(id, REPORT_DELAY).err().unwrap_or(failure),
        _ => failure,
    }
}

fn check_for(id: &CmId, wait: Duration) -> Result<()> {
    match id.channel().next_event(wait)?.map(|event| event.kind) {
        Some(CmEventKind::Disconnected) => Err(PeerGone.into()),
        Some(CmEventKind::DeviceRemoved) => Err("the device is being removed".into()),
        Some(CmEventKind::Failed(error)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// rdma_cm picks the device from the address. This prints a note if -d names another.
pub fn note_device(id: &CmId, named: Option<&str>) {
    if let Some((named, used)) = named.zip(id.device_name()).filter(|(named, used)| named != used) {
        eprintln!("note: with -R the address picks the device, which is {used:?} and not {named:?}");
    }
}
