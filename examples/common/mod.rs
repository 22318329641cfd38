//! What `write_bw` and `pingpong` share: the command line, and finding the peer.

pub mod cli;
pub mod cm;
pub mod options;
pub mod tcp;

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{error, fmt, panic, thread};

pub type Failure = Box<dyn error::Error + Send + Sync>;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How long a client retries a server that is not listening yet, and how long `--loopback` waits for
/// its server to end once the client has failed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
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
        f.write_str("the peer closed the connection before the test was over; its own output may say why")
    }
}

impl error::Error for PeerGone {}

/// The error for a wait that ran out. `what` is its start, such as "no client came".
pub fn timed_out(what: impl fmt::Display, timeout: Duration) -> Failure {
    format!("{what} within {timeout:?} (--timeout sets the limit)").into()
}

/// The error for a message that is not the `expected` one.
pub fn unexpected_message(expected: &str, message: &[u8]) -> Failure {
    format!("the peer sent \"{}\" in place of {expected}", message.escape_ascii()).into()
}

fn addresses(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    Ok((host, port).to_socket_addrs().map_err(|error| format!("cannot find {host:?}: {error}"))?.collect())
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
