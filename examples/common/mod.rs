//! What `write_bw` and `pingpong` share: the command line, and finding the peer.

pub mod cli;
pub mod cm;
pub mod tcp;

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{error, fmt, panic, thread};

use safe_rdma::{Context, Port};

pub type Failure = Box<dyn error::Error + Send + Sync>;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How long a client keeps trying a server that may have been started a moment before it.
const GRACE: Duration = Duration::from_secs(2);
/// The pause between two such tries, and between a server's looks for a client.
const NAP: Duration = Duration::from_millis(10);

/// Which end of the connection this is. The client speaks first.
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

/// The failure of a wait in which `what` happened, such as "no client came".
pub fn timed_out(what: impl fmt::Display, timeout: Duration) -> Failure {
    format!("{what} within {timeout:?} (--timeout sets the limit)").into()
}

/// The failure for a message that is not the `expected` one.
pub fn garbled(expected: &str, message: &[u8]) -> Failure {
    format!("the peer sent \"{}\" in place of {expected}", message.escape_ascii()).into()
}

/// Opens the device and the port that the flags name, or else the first active ones. A `size` that
/// the port cannot carry is refused here, before any memory is taken for it.
pub fn open(device: Option<&str>, port: Option<u8>, size: usize) -> Result<(Context, Port)> {
    let context = device.map_or_else(Context::open_default, Context::open)?;
    let port = port.map_or_else(|| context.active_port(), |number| context.port(number))?;
    match port.max_message_size() {
        most if size > most => {
            Err(format!("{size} bytes is more than the device's longest message, {most}").into())
        }
        _ => Ok((context, port)),
    }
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
        if ended.elapsed() > GRACE {
            return client;
        }
        thread::sleep(NAP);
    }
    match server.join().unwrap_or_else(|cause| panic::resume_unwind(cause)) {
        Err(error) if client.is_ok() || !error.is::<PeerGone>() => Err(error),
        _ => client,
    }
}
