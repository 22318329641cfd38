//! What `write_bw` and `pingpong` share: the command line, finding the peer, and explaining failures.

pub mod advice;
pub mod cli;
pub mod cm;
pub mod gid;
pub mod options;
pub mod path;
pub mod tcp;
pub mod values;

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{error, fmt, panic, thread};

pub type Failure = Box<dyn error::Error + Send + Sync>;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How long a client retries a server that is not listening yet, and how long an end that has failed waits to
/// see whether its peer has ended.
pub const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The pause between a client's tries, and between a server's checks for a client.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What the reports say of a simulated device.
pub const SIMULATED: &str =
    "SIMULATED device: these figures time memory copies in one process, and are no network's.";

/// Which end of the connection this is. The client sends first.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

/// The peer went away, which usually follows from a failure of its own.
#[derive(Debug)]
pub struct PeerGone;

impl fmt::Display for PeerGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the peer closed the connection before the test was over: it was killed, or its own output says why")
    }
}

impl error::Error for PeerGone {}

/// The error for a wait that ran out. `what` is its start, such as "no client came".
pub fn timed_out(what: impl fmt::Display, timeout: Duration) -> Failure {
    format!("{what} within {timeout:?} (--timeout sets the limit)").into()
}

/// The peer sent something else than the exchange has next.
#[derive(Debug)]
pub struct UnexpectedMessage(String);

impl fmt::Display for UnexpectedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for UnexpectedMessage {}

/// The error for a message that is not the `expected` one.
pub fn unexpected_message(expected: &str, message: &[u8]) -> Failure {
    UnexpectedMessage(format!("the peer sent \"{}\" in place of {expected}", message.escape_ascii())).into()
}

/// Where the two ends meet.
#[derive(Clone)]
pub struct Meeting {
    /// The server, unless this end is that.
    pub host: Option<String>,
    pub port: u16,
    pub timeout: Duration,
    /// The address that a client connects from, or the only one that a server listens on.
    pub source: Option<IpAddr>,
    pub only_ipv6: bool,
    /// The type of service of rdma_cm's connections.
    pub class: Option<u8>,
}

impl Meeting {
    /// The addresses of `host` that this end may use.
    fn addresses(&self, host: &str) -> Result<Vec<SocketAddr>> {
        let found =
            (host, self.port).to_socket_addrs().map_err(|error| format!("cannot find {host:?}: {error}"))?;
        let ipv6 = self.source.map(|source| source.is_ipv6()).or(self.only_ipv6.then_some(true));
        let usable: Vec<_> =
            found.filter(|address| ipv6.is_none_or(|ipv6| address.is_ipv6() == ipv6)).collect();
        if usable.is_empty() {
            let family = if ipv6 == Some(true) { "IPv6" } else { "IPv4" };
            let flag = if self.source.is_some() { "--bind_source_ip" } else { "--ipv6-addr" };
            return Err(format!("{host:?} has no {family} address, which {flag} asks for").into());
        }
        Ok(usable)
    }
}

/// Runs both ends in this process. If one fails only because the other has gone, the error is the other's.
pub fn both_ends<T>(
    server: impl FnOnce() -> Result<()> + Send + 'static,
    client: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let server = thread::spawn(server);
    let (client, ended) = (client(), Instant::now());
    // A server may still be waiting for a client that failed before it connected.
    while client.is_err() && !server.is_finished() {
        if ended.elapsed() > GRACE_PERIOD {
            return client;
        }
        thread::sleep(RETRY_PAUSE);
    }
    match server.join().unwrap_or_else(|cause| panic::resume_unwind(cause)) {
        Err(error) if client.is_ok() || !error.is::<PeerGone>() => Err(error),
        _ => client,
    }
}
