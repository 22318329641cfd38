//! Connecting over TCP, in the words of `ibv_rc_pingpong`.

use std::time::{Duration, Instant};

use safe_rdma::{Endpoint, Gid, QueuePair};

use crate::common::cm::NewPair;
use crate::common::tcp::Tcp;
use crate::common::{Result, Role, garbled, timed_out};

const ADDRESS_LEN: usize = 52;
/// The client's last word. `ibv_rc_pingpong` sends `done`, takes any five bytes, and hangs up. This
/// program's server repeats it, and then both stay on the line to notice if the other dies.
const STAY: &[u8; 5] = b"sr/1\0";

/// Connects `pair`. The TCP connection comes back if the peer stays on it.
pub fn connect(pair: NewPair, mut tcp: Tcp, timeout: Duration) -> Result<(QueuePair<'static>, Option<Tcp>)> {
    if tcp.role == Role::Client {
        tcp.send(&encode(&pair.endpoint()?))?;
    }
    let pair = pair.connect(&decode(&receive(&mut tcp, ADDRESS_LEN, timeout)?)?)?;
    let stays = if tcp.role == Role::Client {
        tcp.send(STAY)?;
        receive(&mut tcp, STAY.len(), timeout).is_ok_and(|word| word == STAY)
    } else {
        tcp.send(&encode(&pair.endpoint()?))?;
        receive(&mut tcp, STAY.len(), timeout)? == STAY && tcp.send(STAY).is_ok()
    };
    Ok((pair, stays.then_some(tcp)))
}

/// At least `len` bytes.
fn receive(tcp: &mut Tcp, len: usize, timeout: Duration) -> Result<Vec<u8>> {
    let (start, mut message) = (Instant::now(), Vec::new());
    while message.len() < len {
        match timeout.checked_sub(start.elapsed()) {
            Some(left) => tcp.receive(&mut message, left)?,
            None if message.is_empty() => return Err(timed_out("the peer gave no sign of life", timeout)),
            None => return Err(garbled(&format!("a message of {len} bytes"), &message)),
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
    parse().ok_or_else(|| garbled("a queue pair's address", message))
}
