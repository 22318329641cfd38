//! The TCP connection over which two programs tell each other where their queue pairs are.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::{Failure, GRACE_PERIOD, Meeting, PeerGone, RETRY_PAUSE, Result, Role, timed_out};

pub struct Tcp {
    stream: TcpStream,
    pub role: Role,
    /// This end's, and the peer's.
    pub addresses: (IpAddr, IpAddr),
}

impl Tcp {
    /// Connects to the server, or waits for a client.
    pub fn new(meeting: &Meeting) -> Result<Self> {
        meeting.host.as_ref().map_or_else(|| Self::accept(meeting), |host| Self::connect(host, meeting))
    }

    fn from_stream(stream: TcpStream, role: Role, timeout: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        let theirs = stream.peer_addr().map_err(|_| PeerGone)?;
        let addresses = (stream.local_addr()?.ip().to_canonical(), theirs.ip().to_canonical());
        Ok(Self { stream, role, addresses })
    }

    /// Waits for one client.
    fn accept(&Meeting { port, timeout, source, .. }: &Meeting) -> Result<Self> {
        let (listeners, port) =
            listen(source, port).map_err(|error| format!("cannot listen on port {port}: {error}"))?;
        eprintln!("Waiting for a client on TCP port {port}");
        let start = Instant::now();
        while start.elapsed() < timeout {
            for listener in &listeners {
                match listener.accept() {
                    Ok((stream, _)) => return Self::from_stream(stream, Role::Server, timeout),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY_PAUSE),
                    Err(error) => return Err(format!("cannot accept a client: {error}").into()),
                }
            }
        }
        Err(timed_out("no client came", timeout))
    }

    /// Connects to the first address of `host` that answers.
    fn connect(host: &str, meeting: &Meeting) -> Result<Self> {
        let (addresses, &Meeting { port, timeout, source, .. }) = (meeting.addresses(host)?, meeting);
        let start = Instant::now();
        loop {
            let mut error = io::Error::from(ErrorKind::AddrNotAvailable);
            for &address in &addresses {
                match connect(source, address, timeout / addresses.len() as u32) {
                    Ok(stream) => return Self::from_stream(stream, Role::Client, timeout),
                    Err(other) if error.kind() != ErrorKind::ConnectionRefused => error = other,
                    Err(_) => {}
                }
            }
            let refused = error.kind() == ErrorKind::ConnectionRefused;
            if !refused || start.elapsed() >= GRACE_PERIOD.min(timeout) {
                let hint = if refused {
                    "; start the server first, and give -R to both ends or neither"
                } else {
                    ""
                };
                return Err(format!("cannot connect to {host} port {port}: {error}{hint}").into());
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// The server's and the client's end of one connection within this process.
    pub fn pair(timeout: Duration) -> Result<(Self, Self)> {
        let connect = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let client = TcpStream::connect_timeout(&listener.local_addr()?, timeout)?;
            io::Result::Ok((listener.accept()?.0, client))
        };
        let (server, client) = connect().map_err(|error| format!("cannot connect to 127.0.0.1: {error}"))?;
        Ok((
            Self::from_stream(server, Role::Server, timeout)?,
            Self::from_stream(client, Role::Client, timeout)?,
        ))
    }

    /// Writes `message` in one call, since the C programs read it in one.
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.stream.write_all(message).map_err(connection_error)
    }

    /// Appends to `inbox` what has arrived or arrives within `wait`, which may be nothing.
    pub fn receive(&mut self, inbox: &mut Vec<u8>, wait: Duration) -> Result<()> {
        self.stream.set_read_timeout(Some(wait).filter(|wait| !wait.is_zero()))?;
        self.stream.set_nonblocking(wait.is_zero())?;
        let mut bytes = [0; 256];
        let outcome = self.stream.read(&mut bytes);
        self.stream.set_nonblocking(false)?;
        match outcome {
            Ok(0) => return Err(PeerGone.into()),
            Ok(count) => inbox.extend(&bytes[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(connection_error(error)),
        }
        Ok(())
    }
}

fn connect(source: Option<IpAddr>, server: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into()).map_err(|error| not_ours(source, error))?;
    }
    socket.connect_timeout(&server.into(), timeout)?;
    Ok(socket.into())
}

fn not_ours(address: IpAddr, error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::AddrNotAvailable => io::Error::other(format!("{address} is not an address of this host")),
        _ => error,
    }
}

/// Listens on `only`, or on every address, and returns the port, which the kernel picks if `port` is 0.
fn listen(only: Option<IpAddr>, port: u16) -> io::Result<(Vec<TcpListener>, u16)> {
    let first = match only {
        Some(address) => TcpListener::bind((address, port)).map_err(|error| not_ours(address, error)),
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            }
            outcome => outcome,
        },
    }?;
    let port = first.local_addr()?.port();
    // This succeeds only where the IPv6 socket does not take IPv4 too (net.ipv6.bindv6only).
    let second = only.is_none().then(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok()).flatten();
    let listeners: Vec<_> = [first].into_iter().chain(second).collect();
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    Ok((listeners, port))
}

fn connection_error(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => PeerGone.into(),
        _ => format!("the TCP connection to the peer failed: {error}").into(),
    }
}
