//! Connecting over TCP, with the messages of `ibv_rc_pingpong`.

use std::time::{Duration, Instant};

use safe_rdma::{Endpoint, Gid, QueuePair};

use crate::common::cm::UnconnectedPair;
use crate::common::tcp::Tcp;
use crate::common::{GRACE_PERIOD, PeerGone, Result, Role, timed_out, unexpected_message};

const ADDRESS_LEN: usize = 52;
/// The client's last message. `ibv_rc_pingpong` sends `done` here, accepts any five bytes, and closes
/// the TCP connection. This program's server echoes it, and then both ends keep the connection open,
/// to notice if the other dies.
const KEEP_OPEN: &[u8; 5] = b"sr/1\0";

/// Connects the queue pair that `build` makes, which on a server gets the client's GID. Also returns the TCP connection, if the peer keeps it open.
///
/// Packets are routed by GID only if this end `needs_gid`, or is a server whose client sent one.
/// `ibv_rc_pingpong` fails if it is sent a GID and has no -g.
pub fn connect(
    build: impl FnOnce(&Tcp, Option<Gid>) -> Result<UnconnectedPair>,
    mut tcp: Tcp,
    needs_gid: bool,
    timeout: Duration,
) -> Result<(QueuePair<'static>, Option<Tcp>)> {
    let (pair, peer) = if tcp.role == Role::Client {
        let pair = build(&tcp, None)?;
        tcp.send(&encode(&gid_only_if(needs_gid, pair.endpoint()?)))?;
        (pair, decode(&receive(&mut tcp, ADDRESS_LEN, timeout)?)?)
    } else {
        let peer = decode(&receive(&mut tcp, ADDRESS_LEN, timeout)?)?;
        (build(&tcp, Some(peer.gid()))?, peer)
    };
    let uses_gid = needs_gid || (tcp.role == Role::Server && peer.gid() != Gid::default());
    let pair = pair.connect(&gid_only_if(uses_gid, peer))?;
    let keep_open = if tcp.role == Role::Client {
        tcp.send(KEEP_OPEN)?;
        receive(&mut tcp, KEEP_OPEN.len(), timeout).is_ok_and(|echo| echo == KEEP_OPEN)
    } else {
        tcp.send(&encode(&gid_only_if(uses_gid, pair.endpoint()?)))?;
        receive(&mut tcp, KEEP_OPEN.len(), timeout)? == KEEP_OPEN && tcp.send(KEEP_OPEN).is_ok()
    };
    Ok((pair, keep_open.then_some(tcp)))
}

/// Over a connection that was kept open, each end sends its flags when it ends, and a NUL. One that is killed
/// sends none, and neither does release 0.1.0, which ignores them.
pub struct LastWords {
    tcp: Option<Tcp>,
    pub theirs: Vec<u8>,
}

impl LastWords {
    pub fn new(tcp: Option<Tcp>) -> Self {
        Self { tcp, theirs: Vec::new() }
    }

    /// Fails if the peer has ended.
    pub fn check(&mut self) -> Result<()> {
        self.tcp.as_mut().map_or(Ok(()), |tcp| tcp.receive(&mut self.theirs, Duration::ZERO))?;
        if self.theirs.is_empty() { Ok(()) } else { Err(PeerGone.into()) }
    }

    pub fn say(&mut self, flags: &str) {
        if let Some(tcp) = &mut self.tcp {
            // The peer may have gone.
            let _ = tcp.send(format!("{flags}\0").as_bytes());
        }
    }

    /// Waits a moment for the peer's flags, and says whether it hung up without them.
    pub fn hear(&mut self) -> bool {
        let Some(tcp) = self.tcp.as_mut().filter(|_| self.theirs.is_empty()) else { return false };
        tcp.receive(&mut self.theirs, GRACE_PERIOD).is_err()
    }
}

fn gid_only_if(keep: bool, endpoint: Endpoint) -> Endpoint {
    if keep { endpoint } else { endpoint.with_gid(Gid::default()) }
}

/// Waits for at least `len` bytes.
fn receive(tcp: &mut Tcp, len: usize, timeout: Duration) -> Result<Vec<u8>> {
    let (start, mut message) = (Instant::now(), Vec::new());
    while message.len() < len {
        match timeout.checked_sub(start.elapsed()) {
            Some(left) => tcp.receive(&mut message, left)?,
            None if message.is_empty() => return Err(timed_out("the peer gave no sign of life", timeout)),
            None => return Err(unexpected_message(&format!("a message of {len} bytes"), &message)),
        }
    }
    Ok(message)
}

fn encode(endpoint: &Endpoint) -> Vec<u8> {
    let (lid, number, sequence_number) = (endpoint.lid(), endpoint.number(), endpoint.sequence_number());
    let gid = u128::from_be_bytes(endpoint.gid().to_bytes());
    format!("{lid:04x}:{number:06x}:{sequence_number:06x}:{gid:032x}\0").into_bytes()
}

fn decode(message: &[u8]) -> Result<Endpoint> {
    let parse = || {
        let mut fields = str::from_utf8(message.strip_suffix(b"\0")?).ok()?.split(':');
        let mut hex =
            |digits| u128::from_str_radix(fields.next().filter(|field| field.len() == digits)?, 16).ok();
        let (lid, number, sequence_number, gid) = (hex(4)?, hex(6)?, hex(6)?, hex(32)?);
        let endpoint = Endpoint::new(number as u32, sequence_number as u32).ok()?;
        Some(endpoint.with_lid(lid as u16).with_gid(Gid::from_bytes(gid.to_be_bytes())))
    };
    parse().ok_or_else(|| unexpected_message("a queue pair's address", message))
}
