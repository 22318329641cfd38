//! The messages of perftest's exchange, and the one that this program adds when both ends are `write_bw`.

use bytes::{Buf, BufMut};
use safe_rdma::{Endpoint, Gid, RemoteSlice};

use crate::common::{Result, unexpected_message};
use crate::options::Options;
use crate::report::Row;

/// The first message. perftest reads the number up to the NUL. The rest names this program and the
/// version of what it adds; ends that differ in it speak perftest's plain exchange.
pub const HELLO: &[u8; 16] = b"6.06\0safe-rdma/1";

/// The text before the first NUL.
pub fn text(message: &[u8]) -> Option<&str> {
    str::from_utf8(message.split(|&byte| byte == 0).next()?).ok()
}

/// Refuses a peer that is neither this program nor a perftest that has this exchange.
pub fn check_version(hello: &[u8]) -> Result<()> {
    match text(hello).and_then(|text| text.parse::<f32>().ok()) {
        Some(5.7..) => Ok(()),
        _ => Err(unexpected_message("the version of write_bw, or of ib_write_bw 5.70 or later", hello)),
    }
}

/// The flags that release 0.1.0 does not have, by their bit.
const MODES: [&str; 4] = ["-c UC", "--reversed", "--write_with_imm", "--run_infinitely"];
/// Added to the number of queue pairs if there is such a flag, so that that release refuses the test.
const HAS_MODES: u16 = 0x8000;

/// The flags that two ends of this program compare.
#[derive(Clone, Copy)]
pub struct TestFlags {
    size: usize,
    queue_pairs: u16,
    all: bool,
    bidirectional: bool,
    modes: u8,
    pub verify: bool,
}

impl TestFlags {
    pub fn of(options: &Options) -> Self {
        let &Options { all, bidirectional, verify, reversed, immediates, endless, .. } = options;
        // An end that does not write need not know when the other stops.
        let modes = [options.network.unreliable, reversed, immediates, endless && bidirectional];
        let modes = modes.into_iter().rfold(0, |bits, is_set| bits << 1 | u8::from(is_set));
        Self {
            size: options.largest(),
            queue_pairs: options.posting.queue_pairs,
            all,
            bidirectional,
            modes,
            verify,
        }
    }

    pub fn encode(self) -> Vec<u8> {
        let queue_pairs = self.queue_pairs | if self.modes == 0 { 0 } else { HAS_MODES };
        let flags = [self.all.into(), self.bidirectional.into(), self.modes << 1 | u8::from(self.verify)];
        [&(self.size as u32).to_be_bytes()[..], &queue_pairs.to_be_bytes(), &flags].concat()
    }

    /// `message` is as long as an encoded one.
    pub fn decode(mut message: &[u8]) -> Self {
        let (size, queue_pairs) = (message.get_u32() as usize, message.get_u16() & !HAS_MODES);
        let [all, bidirectional, last] = [(); 3].map(|()| message.get_u8());
        Self {
            size,
            queue_pairs,
            all: all != 0,
            bidirectional: bidirectional != 0,
            modes: last >> 1,
            verify: last & 1 != 0,
        }
    }

    /// The flags that both ends must share, as they are typed.
    pub fn flags(self) -> String {
        let size = if self.all { "-a".into() } else { format!("-s {}", self.size) };
        let start = format!("{size} -q {}{}", self.queue_pairs, if self.bidirectional { " -b" } else { "" });
        let modes = MODES.iter().enumerate().filter(|(bit, _)| self.modes >> bit & 1 != 0);
        modes.fold(start, |text, (_, flag)| format!("{text} {flag}"))
    }
}

/// How a [`PairInfo`] is written. Nothing on the wire announces it.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    /// Over TCP, where a LID is enough.
    Short,
    /// Over TCP, with -x or on a port that needs a GID.
    WithGid,
    /// Over rdma_cm.
    Binary,
}

impl Encoding {
    pub const fn len(self) -> usize {
        match self {
            Self::Short => 59,
            Self::WithGid => 108,
            Self::Binary => 56,
        }
    }
}

/// A queue pair's address and the memory that its peer may write to: perftest's "key" message.
/// Exchanging one again also serves as a barrier.
#[derive(Clone, Copy, Default)]
pub struct PairInfo {
    lid: u16,
    pub number: u32,
    sequence_number: u32,
    remote_key: u32,
    address: u64,
    pub gid: Gid,
}

impl PairInfo {
    pub fn new(endpoint: &Endpoint) -> Self {
        let (lid, gid) = (endpoint.lid(), endpoint.gid());
        Self {
            lid,
            gid,
            number: endpoint.number(),
            sequence_number: endpoint.sequence_number(),
            ..Self::default()
        }
    }

    pub fn with_memory(self, memory: RemoteSlice) -> Self {
        Self { remote_key: memory.key(), address: memory.address(), ..self }
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        Ok(Endpoint::new(self.number, self.sequence_number)?.with_lid(self.lid).with_gid(self.gid))
    }

    /// The message does not say how long the memory is. The peer's adapter refuses a write beyond its memory.
    pub fn memory(&self, len: usize) -> Result<RemoteSlice> {
        Ok(RemoteSlice::new(self.address, len, self.remote_key)?)
    }

    pub fn encode(&self, encoding: Encoding) -> Vec<u8> {
        let Self { lid, number, sequence_number, remote_key, address, gid } = *self;
        let start =
            format!("{lid:04x}:0001:{number:06x}:{sequence_number:06x}:{remote_key:08x}:{address:016x}");
        match encoding {
            Encoding::Short => format!("{start}:00000000\0").into_bytes(),
            Encoding::WithGid => {
                let gid = gid.to_bytes().map(|byte| format!("{byte:02x}")).join(":");
                format!("{start}:{gid}:00000000:\0").into_bytes()
            }
            Encoding::Binary => {
                let mut message = Vec::new();
                for word in [lid.into(), 1, number, sequence_number, remote_key, 0] {
                    message.put_u32(word);
                }
                message.put_u64(address);
                message.put_slice(&gid.to_bytes());
                message.resize(encoding.len(), 0);
                message
            }
        }
    }

    /// `message` has the length of `encoding`.
    pub fn decode(message: &[u8], encoding: Encoding) -> Result<Self> {
        if encoding == Encoding::Binary {
            // Versions of perftest differ in what follows the address.
            let mut rest = message;
            let [lid, _, number, sequence_number, remote_key, _] = [(); 6].map(|()| rest.get_u32());
            let (lid, address) = (lid as u16, rest.get_u64());
            return Ok(Self { lid, number, sequence_number, remote_key, address, gid: Gid::default() });
        }
        let parse = || {
            let mut fields = text(message)?.split(':');
            let mut hex =
                |digits| u64::from_str_radix(fields.next().filter(|field| field.len() == digits)?, 16).ok();
            let (lid, _reads, number, sequence_number) =
                (hex(4)? as u16, hex(4)?, hex(6)? as u32, hex(6)? as u32);
            let (remote_key, address, mut gid) = (hex(8)? as u32, hex(16)?, [0; 16]);
            for byte in gid.iter_mut().filter(|_| encoding == Encoding::WithGid) {
                *byte = hex(2)? as u8;
            }
            Some(Self { lid, number, sequence_number, remote_key, address, gid: Gid::from_bytes(gid) })
        };
        parse().ok_or_else(|| unexpected_message("a queue pair's address", message))
    }
}

/// Size, iterations, peak, average, and millions of writes a second. `unit` is in bytes per second.
pub fn encode_row(row: Row, unit: f64) -> [u64; 5] {
    let figures = [row.peak().unwrap_or(0.0) / unit, row.average() / unit, row.rate / 1e6];
    let [peak, average, millions] = figures.map(f64::to_bits);
    [row.size as u64, row.iterations, peak, average, millions]
}

/// The unit of the peer's bandwidths is not sent, so they are worked out from its message rate.
pub fn decode_row([size, iterations, figures @ ..]: [u64; 5]) -> Option<Row> {
    let [peak, average, millions] = figures.map(f64::from_bits);
    let rate = millions * 1e6;
    let plausible = |rate: &f64| (0.0..1e15).contains(rate);
    let peak_rate = Some(rate * peak / average).filter(|rate| peak != 0.0 && plausible(rate));
    (size <= 1 << 32 && plausible(&rate)).then_some(Row {
        size: size as usize,
        iterations,
        peak_rate,
        rate,
        cpu: None,
    })
}
