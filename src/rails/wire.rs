//! The byte forms, which `docs/blocks.md` describes.

use bytes::{Buf, BufMut, Bytes};

use super::MAX_RAILS;

/// The private data of an acceptance, and the start of a request's. The last byte is the version.
pub(super) const MARK: &[u8] = b"sRL\x01";
/// A frame ends with a number and its kind, so that a message is handed out where it arrived.
pub(super) const TRAILER_LEN: usize = 9;
pub(super) const LONGEST_STATUS: usize = 8 + 4 * MAX_RAILS + TRAILER_LEN;
/// How many messages an end may send beyond those that the peer's program has taken.
pub(super) const WINDOW: u64 = 64;

const MESSAGE: u8 = 1;
const END: u8 = 2;
const STATUS: u8 = 3;

/// The private data of a request: which rail of which connection it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) id: u128,
    pub(super) rails: usize,
    pub(super) rail: usize,
    /// Counts the tries to connect this rail, from 1.
    pub(super) epoch: u32,
}

impl Hello {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut bytes = MARK.to_vec();
        bytes.put_u128(self.id);
        bytes.extend([self.rails as u8, self.rail as u8]);
        bytes.put_u32(self.epoch);
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.strip_prefix(MARK)?;
        let (id, rails, rail) =
            (bytes.try_get_u128().ok()?, bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
        let hello = Self { id, rails: rails.into(), rail: rail.into(), epoch: bytes.try_get_u32().ok()? };
        (hello.rail < hello.rails && hello.rails <= MAX_RAILS && hello.epoch > 0).then_some(hello)
    }
}

/// All that an end has to say besides messages. Its numbers only grow, so one may be lost, repeated or late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Status {
    /// How many of the peer's messages have arrived, its end included.
    pub(super) arrived: u64,
    /// How many of them the program has taken.
    pub(super) taken: u64,
    /// For each rail, the epoch up to which this end has destroyed its queue pairs.
    pub(super) destroyed: [u32; MAX_RAILS],
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    /// With its number, from 0.
    Message(u64, &'a [u8]),
    /// No message follows. It is numbered like one.
    End(u64),
    Status(Status),
}

impl<'a> Frame<'a> {
    pub(super) fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(LONGEST_STATUS);
        let (number, kind) = match *self {
            Self::Message(number, message) => {
                bytes.reserve(message.len() + TRAILER_LEN);
                bytes.extend_from_slice(message);
                (number, MESSAGE)
            }
            Self::End(number) => (number, END),
            Self::Status(Status { arrived, taken, destroyed }) => {
                destroyed.into_iter().for_each(|epoch| bytes.put_u32(epoch));
                bytes.put_u64(taken);
                (arrived, STATUS)
            }
        };
        bytes.put_u64(number);
        bytes.put_u8(kind);
        bytes.into()
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (mut body, mut trailer) = bytes.split_at(bytes.len().checked_sub(TRAILER_LEN)?);
        match (trailer.get_u64(), trailer.get_u8()) {
            (number, MESSAGE) => Some(Self::Message(number, body)),
            (number, END) if body.is_empty() => Some(Self::End(number)),
            (arrived, STATUS) if bytes.len() == LONGEST_STATUS => {
                let destroyed = std::array::from_fn(|_| body.get_u32());
                Some(Self::Status(Status { arrived, taken: body.get_u64(), destroyed }))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_bytes() {
        let hello = Hello { id: 0x0102, rails: 2, rail: 1, epoch: 7 };
        assert_eq!(hello.encode(), [&b"sRL\x01"[..], &[0; 14], &[1, 2, 2, 1, 0, 0, 0, 7]].concat());
        assert_eq!(Hello::decode(&hello.encode()), Some(hello));

        let status = Status { arrived: 5, taken: 4, destroyed: [0, 3, 0, 0, 0, 0, 0, 0] };
        let frames = [
            (Frame::Message(6, b"hi"), [&b"hi"[..], &[0; 7], &[6, 1]].concat()),
            (Frame::End(7), [&[0; 7][..], &[7, 2]].concat()),
            (Frame::Status(status), [&[0; 7][..], &[3], &[0; 31], &[4], &[0; 7], &[5, 3]].concat()),
        ];
        for (frame, bytes) in frames {
            assert_eq!(frame.encode(), bytes);
            assert_eq!(Frame::decode(&bytes), Some(frame));
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_round_trip() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..=LONGEST_STATUS + 1)).map(|_| random.u8(..10)).collect();
            if let Some(frame) = Frame::decode(&bytes) {
                assert_eq!(frame.encode(), bytes);
            }
            let request = [MARK, &bytes].concat();
            if let Some(hello) = Hello::decode(&request) {
                assert!(request.starts_with(&hello.encode()) && hello.rail < MAX_RAILS, "{hello:?}");
            }
        }
    }
}
