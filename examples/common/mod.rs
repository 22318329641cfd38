//! What `write_bw` and `pingpong` share: the command line, and finding the peer.

pub mod cli;
pub mod tcp;

use std::time::Duration;
use std::{error, fmt, panic, thread};

use safe_rdma::{Context, Port};

pub type Failure = Box<dyn error::Error + Send + Sync>;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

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

/// Opens the device and the port that the flags name, or else the first active ones.
pub fn open(device: Option<&str>, port: Option<u8>) -> Result<(Context, Port)> {
    let context = device.map_or_else(Context::open_default, Context::open)?;
    let port = port.map_or_else(|| context.active_port(), |number| context.port(number))?;
    Ok((context, port))
}

/// Refuses a size that `port` cannot carry, before any memory is taken for it.
pub fn check_size(size: usize, port: &Port) -> Result<()> {
    match port.max_message_size() {
        most if size > most => {
            Err(format!("{size} bytes is more than the device's longest message, {most}").into())
        }
        _ => Ok(()),
    }
}

/// Runs both ends in this process. If both fail, the error is that of the end that failed first.
pub fn both_ends<T>(
    server: impl FnOnce() -> Result<()> + Send,
    client: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let server = scope.spawn(server);
        let client = client();
        match (client, server.join().unwrap_or_else(|cause| panic::resume_unwind(cause))) {
            (Err(error), Err(cause)) if error.is::<PeerGone>() => Err(cause),
            (client, server) => client.and_then(|value| server.map(|()| value)),
        }
    })
}
