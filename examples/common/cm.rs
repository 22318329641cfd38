//! Connecting queue pairs through rdma_cm.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use safe_rdma::cm::{CmEventKind, CmId};
use safe_rdma::{Context, Error, ErrorKind, GidType, LinkLayer, Port, QueuePair, Reliable, Unconnected};

use super::path::Local;
use super::{GRACE_PERIOD, Meeting, PeerGone, RETRY_PAUSE, Result, Role, timed_out};

pub type UnconnectedPair<T = Reliable> = QueuePair<'static, T, Unconnected>;

/// For programs that have -R.
pub const WITHOUT_CM: (&str, &str) = (
    "or, with queue pairs of your own, connect by endpoint, which needs no IPoIB (write_bw and pingpong do so without -R)",
    "or run both ends without -R, which needs no IPoIB",
);
/// For the same.
pub const BOTH_WITH_CM: (&str, &str) =
    ("it must listen through rdma_cm, which has other ports than TCP", "give -R to both ends or neither");

/// Makes rdma_cm connections: a server from its listeners, a client to the server's addresses.
pub struct Connector {
    end: End,
    meeting: Meeting,
    /// The private data that this end sends, and that which the peer sent for the last connection.
    pub greetings: (Vec<u8>, Vec<u8>),
}

enum End {
    Server(Vec<CmId>),
    Client(Vec<SocketAddr>),
}

impl Connector {
    /// A client of the meeting's host, or without one a server.
    pub fn new(meeting: &Meeting) -> Result<Self> {
        if let Some(host) = &meeting.host {
            return Ok(Self::of(End::Client(meeting.addresses(host)?), meeting));
        }
        let &Meeting { port, source, class, .. } = meeting;
        let first = match listen(source.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port, class) {
            Err(error) if source.is_none() && error.kind() != ErrorKind::AddressInUse => {
                listen(Ipv4Addr::UNSPECIFIED.into(), port, class)
            }
            outcome => outcome,
        }?;
        let port = first.local_addr().map_or(port, |address| address.port());
        // This succeeds only where the IPv6 listener does not take IPv4 too (net.ipv6.bindv6only).
        let second =
            source.is_none().then(|| listen(Ipv4Addr::UNSPECIFIED.into(), port, class).ok()).flatten();
        eprintln!("Waiting for a client on rdma_cm port {port}");
        Ok(Self::of(End::Server([first].into_iter().chain(second).collect()), meeting))
    }

    /// A server and its client, at an IP address of `port`.
    pub fn pair(context: &Context, port: &Port, meeting: &Meeting) -> Result<(Self, Self)> {
        let listener = listener_on(context, port, meeting.class)?.ok_or(match context.device().is_iwarp() {
            true => "--loopback on iWARP needs an IP address on the port's interface, which rdma-doctor names",
            false => "--loopback with -R needs an IP address on the port, which on InfiniBand means IPoIB; or leave out -R",
        })?;
        let client = End::Client(listener.local_addr().into_iter().collect());
        Ok((Self::of(End::Server(vec![listener]), meeting), Self::of(client, meeting)))
    }

    fn of(end: End, meeting: &Meeting) -> Self {
        Self { end, meeting: meeting.clone(), greetings: Default::default() }
    }

    pub fn role(&self) -> Role {
        if matches!(self.end, End::Client(_)) { Role::Client } else { Role::Server }
    }

    /// Makes one connection. `build` makes the queue pair, and what goes with it, once the device
    /// is known. A server calls `while_waiting` while no request has come.
    pub fn connect<T>(
        &mut self,
        mut build: impl FnMut(&CmId) -> Result<(UnconnectedPair, T)>,
        mut while_waiting: impl FnMut() -> Result<()>,
    ) -> Result<(CmId, QueuePair<'static>, T)> {
        let (start, timeout) = (Instant::now(), self.meeting.timeout);
        match &mut self.end {
            End::Client(addresses) => loop {
                let mut id = resolve(addresses, &self.meeting)?;
                let (pair, extra) = build(&id)?;
                match id.connect(pair, &self.greetings.0, timeout) {
                    Ok((pair, greeting)) => {
                        (*addresses, self.greetings.1) = (id.peer_addr().into_iter().collect(), greeting);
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
            End::Server(listeners) => {
                for listener in listeners.iter().cycle().take_while(|_| start.elapsed() < timeout) {
                    match listener.next_request(RETRY_PAUSE) {
                        Ok(request) => {
                            let (pair, extra) = build(request.id())?;
                            self.greetings.1 = request.private_data().into();
                            let (mut id, pair) = request.accept(pair, &self.greetings.0)?;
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

fn listen(address: IpAddr, port: u16, class: Option<u8>) -> Result<CmId, Error> {
    const BACKLOG: usize = 1024;
    let Some(class) = class else { return CmId::listening((address, port)) };
    let mut id = CmId::standalone()?;
    id.set_traffic_class(class)?;
    id.bind((address, port).into())?;
    id.listen(BACKLOG).map(|()| id)
}

/// An id with a route to the first of `addresses` that has one. The source and the class choose the route.
fn resolve(addresses: &[SocketAddr], meeting: &Meeting) -> Result<CmId> {
    let mut outcome = Err("the server has no address".into());
    for &address in addresses {
        let mut id = CmId::standalone()?;
        meeting.class.map_or(Ok(()), |class| id.set_traffic_class(class))?;
        meeting.source.map_or(Ok(()), |source| id.bind((source, 0).into()))?;
        match id.resolve(address, meeting.timeout / addresses.len() as u32) {
            Ok(()) => return Ok(id),
            Err(error) => outcome = Err(error.into()),
        }
    }
    outcome
}

/// What the connection of `id` needs of this host, and the peer's address.
pub fn ends(id: &CmId) -> Result<(Local, IpAddr)> {
    let [ours, theirs] = [id.local_addr(), id.peer_addr()]
        .map(|address| address.map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip().to_canonical()));
    Ok((Local::new(&id.context()?, None, ours.into(), Some(ours))?, theirs))
}

/// A listener at an IP address of `port`, if it has one.
fn listener_on(context: &Context, port: &Port, class: Option<u8>) -> Result<Option<CmId>> {
    let gids = port.gids()?;
    let routable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    if port.link_layer() == LinkLayer::ETHERNET && !context.device().is_iwarp() {
        let entries = gids.iter().filter(|entry| entry.gid_type == GidType::ROCE_V2);
        let ip = entries.map(|entry| entry.gid.to_ip()).find(routable);
        return Ok(ip.map(|ip| listen(ip, 0, class)).transpose()?);
    }
    // Only on RoCE is a GID an IP address. Binding each of the host's addresses shows which device has it.
    let addresses: Vec<IpAddr> = if context.device().is_simulated() {
        // Those that SAFE_RDMA_SIM gives a program.
        vec![[192, 0, 2, 1].into(), [192, 0, 2, 2].into()]
    } else {
        if_addrs::get_if_addrs()?.iter().map(|interface| interface.ip()).collect()
    };
    for ip in addresses.into_iter().filter(|ip| routable(ip) && !ip.is_loopback()) {
        let listener = match listen(ip, 0, class) {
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

/// Fails if, by the end of `wait`, the peer of `id` has disconnected or died, or the device is being removed.
pub fn check(id: &CmId, wait: Duration) -> Result<()> {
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
