//! What two connections say to each other, and the checks on it. `docs/connections.md` has the layout.

use bytes::{Buf, BufMut};

use crate::error::{Error, ErrorKind, Result, at_most};
use crate::memory::RemoteSlice;

const MAGIC: [u8; 3] = *b"sRD";
pub(crate) const GREETING_LEN: usize = 12;
/// What [`Greeting::scratch`] adds. iWARP has room for it beyond the limits of InfiniBand.
pub(crate) const SCRATCH_LEN: usize = 12;
/// How many bytes that names. Soft-iWARP sometimes fails to answer a read of 32 or fewer.
pub(crate) const SCRATCH_BYTES: usize = 80;
pub(crate) const MOST_DEPTH: usize = 1 << 14;
pub(crate) const MOST_MESSAGE: usize = 1 << 30;
/// Receives beyond the depth: for two credit messages and the end. No more can be unread, since
/// each credit message returns at least half of the depth. iWARP's first send is read before any of those is due.
pub(crate) const CONTROL_RECEIVES: usize = 3;

/// The length of a send's [`header`].
pub(crate) const HEADER_LEN: usize = 4;

/// The version of the wire. The adapter's transport decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    /// A send's header is its immediate data.
    Immediate = 1,
    /// For iWARP, which has no immediate data: the header follows the payload, and the end that connected sends first.
    Iwarp = 2,
}

/// What a layer above says of itself, behind the rest of a greeting. 0.1.0 ignores it, and sends zeroes or nothing.
pub(crate) type Announcement = [u8; 3];

/// The private data of a request, an acceptance or a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    /// How many messages the sender of the greeting has room for, and how long each may be.
    pub(crate) depth: usize,
    pub(crate) message_size: usize,
    /// The program's own bytes.
    pub(crate) data: Vec<u8>,
    /// On iWARP, except in a refusal: the bytes that the peer reads to confirm its requests.
    pub(crate) scratch: Option<RemoteSlice>,
    /// The sender has left room for it, unless it is zeroes.
    pub(crate) announcement: Announcement,
}

impl Greeting {
    /// The byte form, if all but `scratch` fits in `room`.
    pub(crate) fn encode(&self, version: Version, room: usize) -> Result<Vec<u8>> {
        at_most("set up a connection", "the private data's length", self.data.len(), room - GREETING_LEN)?;
        let mut bytes = MAGIC.to_vec();
        bytes.put_u8(version as u8);
        bytes.put_u32(self.message_size as u32);
        bytes.put_u16(self.depth as u16);
        bytes.put_u16(self.data.len() as u16);
        bytes.put_slice(&self.data);
        if let Some(scratch) = self.scratch {
            bytes.put_u64(scratch.address());
            bytes.put_u32(scratch.key());
        }
        if self.announcement != Announcement::default() {
            bytes.put_slice(&self.announcement);
        }
        Ok(bytes)
    }

    /// Checks that it has what a request or an acceptance needs, and a refusal does not.
    pub(crate) fn of_a_connection(self, version: Version) -> Result<Self> {
        if version == Version::Iwarp && self.scratch.is_none() {
            let cause = "the peer's handshake is impossible: it names no bytes to read";
            return Err(Error::new(ErrorKind::Protocol, "set up a connection", cause));
        }
        Ok(self)
    }

    /// Reads a greeting, which may be padded.
    pub(crate) fn decode(ours: Version, bytes: &[u8]) -> Result<Self> {
        let wrong = |cause: String| Error::new(ErrorKind::Protocol, "set up a connection", cause);
        let Some(mut rest) = bytes.strip_prefix(&MAGIC).filter(|_| bytes.len() >= GREETING_LEN) else {
            return Err(wrong("the peer does not speak safe-rdma's handshake".into())
                .with_help("use `Options::plain` on both ends, or on neither"));
        };
        let (version, message_size, depth, len) =
            (rest.get_u8(), rest.get_u32() as usize, rest.get_u16().into(), rest.get_u16());
        match rest.get(..len.into()) {
            _ if version != ours as u8 => Err(wrong(format!(
                "the peer speaks version {version} of the handshake, and this end {}",
                ours as u8
            ))),
            Some(data) if (1..=MOST_DEPTH).contains(&depth) && (1..=MOST_MESSAGE).contains(&message_size) => {
                let scratch_len = if ours == Version::Iwarp { SCRATCH_LEN } else { 0 };
                let (scratch, last) = rest[data.len()..].split_at_checked(scratch_len).unwrap_or_default();
                let scratch = Some(scratch).filter(|it| !it.is_empty());
                let scratch = scratch
                    .and_then(|mut it| RemoteSlice::new(it.get_u64(), SCRATCH_BYTES, it.get_u32()).ok());
                let announcement = last.first_chunk().copied().unwrap_or_default();
                Ok(Self { depth, message_size, data: data.to_vec(), scratch, announcement })
            }
            _ => Err(wrong(format!(
                "the peer's handshake is impossible: {depth} messages of {message_size} bytes, {len} bytes of data"
            ))),
        }
    }
}

/// What a send is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Message = 1,
    /// A message that ends with the `RemoteSlice` of a loan to its receiver.
    Lending,
    /// A message that ends with the `RemoteSlice` of a loan that its sender is done with.
    Settling,
    /// Nothing but the credits.
    Credits,
    /// No message follows.
    End,
}

/// A send's header: its kind in the top byte, and below that the credits that it returns.
pub(crate) fn header(kind: Kind, credits: usize) -> u32 {
    (kind as u32) << 24 | credits as u32
}

#[inline]
pub(crate) fn read_header(word: u32) -> Option<(Kind, usize)> {
    let kinds = [Kind::Message, Kind::Lending, Kind::Settling, Kind::Credits, Kind::End];
    kinds.into_iter().find_map(|kind| Some((kind, credits_in(word, kind)?)))
}

/// The credits that a header returns, if it is of this kind.
#[inline]
pub(crate) fn credits_in(word: u32, kind: Kind) -> Option<usize> {
    (word >> 24 == kind as u32).then_some((word & 0xff_ffff) as usize)
}

/// The count of receives in both directions. A message is sent only into one that is known to be posted.
#[derive(Debug)]
pub(crate) struct Credits {
    /// The peer's depth, and how much of it we may use.
    peer_depth: usize,
    held: usize,
    /// Half of our depth, rounded up.
    half_depth: usize,
    /// How much of our depth the peer may use, and how much is free again without its knowing.
    granted: usize,
    owed: usize,
}

impl Credits {
    pub(crate) fn new(depth: usize, peer_depth: usize) -> Self {
        Self { peer_depth, held: peer_depth, half_depth: depth.div_ceil(2), granted: depth, owed: 0 }
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn peer_is_stalled(&self) -> bool {
        self.granted == 0
    }

    /// The header for a send of this kind. [`sent`](Self::sent) follows if it was posted.
    pub(crate) fn header(&self, kind: Kind) -> u32 {
        header(kind, self.owed)
    }

    #[inline]
    pub(crate) fn sent(&mut self, kind: Kind) {
        self.held -= usize::from(!matches!(kind, Kind::Credits | Kind::End));
        self.granted += std::mem::take(&mut self.owed);
    }

    /// Counts a send from the peer, or else changes nothing and says what is wrong with it.
    #[inline]
    pub(crate) fn received(&mut self, kind: Kind, credits: usize) -> Result<(), &'static str> {
        if credits > self.peer_depth - self.held {
            return Err("it returned more credits than it was owed");
        }
        let used = usize::from(!matches!(kind, Kind::Credits | Kind::End));
        self.granted = self.granted.checked_sub(used).ok_or("it sent a message without a credit")?;
        self.held += credits;
        Ok(())
    }

    /// The program took a message, and a receive was posted in its place.
    pub(crate) fn freed(&mut self) {
        self.owed += 1;
    }

    pub(crate) fn are_owed(&self) -> bool {
        self.owed > 0
    }

    /// Whether enough is owed for a send of its own.
    pub(crate) fn are_due(&self) -> bool {
        self.owed >= self.half_depth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greeting_has_a_fixed_form() {
        let greeting = Greeting {
            depth: 16,
            message_size: 4096,
            data: b"hi".to_vec(),
            scratch: None,
            announcement: [0; 3],
        };
        let bytes = b"sRD\x01\0\0\x10\0\0\x10\0\x02hi";
        assert_eq!(greeting.encode(Version::Immediate, 56).unwrap(), bytes);
        assert_eq!(Greeting::decode(Version::Immediate, &[&bytes[..], &[0; 40]].concat()).unwrap(), greeting);
        let greeting = Greeting { scratch: RemoteSlice::new(0x1234, SCRATCH_BYTES, 9).ok(), ..greeting };
        let for_iwarp = greeting.encode(Version::Iwarp, 14).unwrap();
        assert_eq!(for_iwarp, b"sRD\x02\0\0\x10\0\0\x10\0\x02hi\0\0\0\0\0\0\x12\x34\0\0\0\x09");
        assert_eq!(Greeting::decode(Version::Iwarp, &for_iwarp).unwrap(), greeting);
        assert!(Greeting::decode(Version::Immediate, &for_iwarp).is_err());
        assert_eq!(header(Kind::End, 3), 0x0500_0003);
    }

    #[test]
    fn a_damaged_greeting_is_refused_or_within_the_limits() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let mut bytes = Greeting {
                depth: 16,
                message_size: 4096,
                data: vec![7; 20],
                scratch: None,
                announcement: [0; 3],
            }
            .encode(Version::Immediate, 56)
            .unwrap();
            (0..random.usize(..4)).for_each(|_| bytes[random.usize(..GREETING_LEN)] = random.u8(..));
            bytes.truncate(random.usize(..64));
            if let Ok(greeting) = Greeting::decode(Version::Immediate, &bytes) {
                assert!(
                    (1..=MOST_DEPTH).contains(&greeting.depth)
                        && (1..=MOST_MESSAGE).contains(&greeting.message_size)
                );
                assert!(bytes.starts_with(&greeting.encode(Version::Immediate, 56).unwrap()));
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn no_header_makes_more_credits_than_the_peer_has_receives() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut credits = Credits::new(4, 4);
        for _ in 0..50_000 {
            let word = if random.bool() { random.u32(..) } else { random.u32(..7) << 24 | random.u32(..6) };
            if let Some((kind, count)) = read_header(word) {
                let _ = credits.received(kind, count);
            }
            assert!(credits.held <= 4 && credits.granted <= 4);
            if credits.held() > 0 {
                credits.sent(Kind::Message);
            }
        }
    }
}
