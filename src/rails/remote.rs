use std::ops::RangeBounds;

use bytes::{Buf, BufMut};

use super::MAX_RAILS;
use crate::error::{Error, ErrorKind, Result, one_to, versioned};
use crate::memory::RemoteSlice;

const VERSION: u8 = 1;
/// The length of the byte form without its keys.
const HEAD_LEN: usize = 18;

/// Memory on a peer, with a key for each rail: a [`RemoteSlice`] for [`Rails`](super::Rails).
///
/// The keys are in the order of the rails that it was made for. They stay good when a rail is reconnected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// Its key means nothing.
    pub(super) place: RemoteSlice,
    pub(super) keys: Keys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Keys {
    pub(super) rails: u8,
    /// 0 beyond `rails`.
    pub(super) each: [u32; MAX_RAILS],
}

impl Remote {
    /// The memory that `slices` describe, one for each rail. For an arena, [`Rails::remote`](super::Rails::remote) does that.
    ///
    /// # Errors
    /// Unless there are 1 to 8, which differ only in their keys.
    pub fn new(slices: &[RemoteSlice]) -> Result<Self> {
        const OPERATION: &str = "describe memory for several rails";
        one_to(OPERATION, "the number of rails", slices.len(), MAX_RAILS)?;
        let (place, mut each) = (RemoteSlice::new(slices[0].address(), slices[0].len(), 0)?, [0; MAX_RAILS]);
        for (rail, slice) in slices.iter().enumerate() {
            if (slice.address(), slice.len()) != (place.address(), place.len()) {
                return Err(Error::invalid(OPERATION, format!("rail {rail} has other bytes than rail 0")));
            }
            each[rail] = slice.key();
        }
        Ok(Self { place, keys: Keys { rails: slices.len() as u8, each } })
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.place.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.place.is_empty()
    }

    /// The memory as each rail reaches it.
    pub fn on_each_rail(&self) -> impl ExactSizeIterator<Item = RemoteSlice> {
        let keys = &self.keys.each[..self.keys.rails.into()];
        keys.iter().map(|&key| RemoteSlice::local(self.place.address(), self.len(), key))
    }

    /// Part of the memory. The keys still open all of it.
    ///
    /// # Errors
    /// If `range` is not within it.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { place: self.place.slice(range)?, keys: self.keys })
    }

    /// The byte form: version 1, the number of rails (1 byte), address (8), length (8) and each key (4), big-endian.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION, self.keys.rails];
        bytes.put_u64(self.place.address());
        bytes.put_u64(self.len() as u64);
        self.on_each_rail().for_each(|slice| bytes.put_u32(slice.key()));
        bytes
    }

    /// Reads the byte form.
    ///
    /// # Errors
    /// [`Protocol`](ErrorKind::Protocol) if the length, the version, the number of rails or the range is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        const OPERATION: &str = "read the description of memory for several rails";
        let rails = bytes.get(1).map_or(1, |&rails| usize::from(rails));
        let mut bytes = &versioned(OPERATION, bytes, VERSION, HEAD_LEN + 4 * rails)?[1..];
        let (address, len) = (bytes.get_u64(), bytes.get_u64() as usize);
        let slices: Result<Vec<_>> =
            (0..rails).map(|_| RemoteSlice::new(address, len, bytes.get_u32())).collect();
        slices
            .and_then(|slices| Self::new(&slices))
            .map_err(|error| error.with_kind(ErrorKind::Protocol).with_operation(OPERATION))
    }
}
