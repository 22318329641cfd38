//! The byte form of calls and replies, and what each end announces when it connects. `docs/storage.md` has the layout.

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::wire::Announcement;

/// The newest version of the frames. Version 1 has [`Kind::Body`] alone, and is that of a peer that announces none.
const VERSION: u8 = 2;
/// A kind, and an id of ten bytes.
const LONGEST_HEAD: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A request, or its reply.
    Body = 1,
    /// From the client: it no longer waits for that reply.
    Cancel,
    /// From the server, in place of a reply: why the handler failed, or why it never started.
    Failed,
    NotRun,
}

/// What comes ahead of a frame's body: its kind, and its call's id in LEB128.
pub(super) struct Head {
    bytes: [u8; LONGEST_HEAD],
    len: usize,
}

impl Head {
    #[inline]
    pub(super) fn new(kind: Kind, mut id: u64) -> Self {
        let (mut bytes, mut len) = ([kind as u8; LONGEST_HEAD], 1);
        for byte in &mut bytes[1..] {
            (*byte, len) = (id as u8 & 0x7f | u8::from(id > 0x7f) << 7, len + 1);
            id >>= 7;
            if id == 0 {
                break;
            }
        }
        Self { bytes, len }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The kind and the id of `frame`, and where its body starts.
    #[inline]
    pub(super) fn read(frame: &[u8]) -> Result<(Kind, u64, usize)> {
        let kind = match frame.first() {
            Some(1) => Kind::Body,
            Some(2) => Kind::Cancel,
            Some(3) => Kind::Failed,
            Some(4) => Kind::NotRun,
            Some(other) => return Err(malformed(&format!("a frame of kind {other}"))),
            None => return Err(malformed("an empty frame")),
        };
        let mut id = 0;
        for (index, &byte) in frame[1..].iter().take(LONGEST_HEAD - 1).enumerate() {
            id |= u64::from(byte & 0x7f) << (7 * index);
            // The tenth byte has room for one bit.
            if byte < if index < 9 { 0x80 } else { 2 } {
                return Ok((kind, id, index + 2));
            }
        }
        Err(malformed("a frame without an id"))
    }
}

#[cold]
pub(super) fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, "take a frame", format!("the peer sent a malformed message: {what}"))
}

/// What the peer has said of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    /// Whether it knows every [`Kind`].
    pub(super) knows_all_kinds: bool,
    /// How many unanswered calls a server takes, if it has said.
    pub(super) room: Option<usize>,
}

impl Peer {
    /// Our own announcement. A client has a `room` of 0.
    pub(super) fn announce(room: u16) -> Announcement {
        let [high, low] = room.to_be_bytes();
        [VERSION, high, low]
    }

    pub(super) fn of([version, high, low]: Announcement) -> Self {
        let room = Some(usize::from(u16::from_be_bytes([high, low]))).filter(|&room| room > 0);
        Self { knows_all_kinds: version >= VERSION, room: room.filter(|_| version >= VERSION) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_a_byte_and_postcards_form_of_the_id() {
        for id in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let (head, theirs) = (Head::new(Kind::Body, id), postcard::to_extend(&id, vec![1]).unwrap());
            assert_eq!(head.bytes(), theirs);
            assert_eq!(Head::read(&[&theirs[..], b"body"].concat()).unwrap(), (Kind::Body, id, theirs.len()));
            assert!(Head::read(&theirs[..theirs.len() - 1]).is_err());
        }
        let too_large = [&[1][..], &[0xff; 9], &[2]].concat();
        for frame in [&[][..], &[0, 0], &[5, 0], &too_large, &[1, 0x80, 0x80]] {
            assert_eq!(Head::read(frame).unwrap_err().kind(), ErrorKind::Protocol);
        }
    }
}
