//! The TCP connection over which two programs tell each other where their queue pairs are.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::{Failure, GRACE_PERIOD, PeerGone, RETRY_PAUSE, Result, Role, addresses, timed_out};

pub struct Tcp {
    stream: TcpStream,
    pub role: Role,
}

impl Tcp {
    /// Connects to `host`, or without one waits for a client.
    pub fn new(host: Option<&str>, port: u16, timeout: Duration) -> Result<Self> {
        host.map_or_else(|| Self::accept(port, timeout), |host| Self::connect(host, port, timeout))
    }

    fn from_stream(stream: TcpStream, role: Role, timeout: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Self { stream, role })
    }

    /// Waits for one client, on IPv4 and IPv6.
    fn accept(port: u16, timeout: Duration) -> Result<Self> {
        let (listeners, port) =
            listen(port).map_err(|error| format!("cannot listen on port {port}: {error}"))?;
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
    fn connect(host: &str, port: u16, timeout: Duration) -> Result<Self> {
        let addresses = addresses(host, port)?;
        let start = Instant::now();
        loop {
            let mut error = io::Error::from(ErrorKind::AddrNotAvailable);
            for address in &addresses {
                match TcpStream::connect_timeout(address, timeout / addresses.len() as u32) {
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

/// Listens on every address, and returns the port, which the kernel picks if `port` is 0.
fn listen(port: u16) -> io::Result<(Vec<TcpListener>, u16)> {
    let first = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)) {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        outcome => outcome,
    }?;
    let port = first.local_addr()?.port();
    // This succeeds only where the IPv6 socket does not take IPv4 too (net.ipv6.bindv6only).
    let second = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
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
