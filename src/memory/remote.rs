use std::ops::RangeBounds;

use super::within;
use crate::error::{Error, ErrorKind, Result};

/// Memory on a peer: where it is, how long it is, and the key that opens it.
///
/// It is only a description, and the peer's adapter checks every access.
///
/// ```
/// use safe_rdma::RemoteSlice;
///
/// let remote = RemoteSlice::new(0x1000, 64, 7)?;
/// assert_eq!(RemoteSlice::from_bytes(&remote.to_bytes())?, remote);
/// assert_eq!(remote.slice(8..16)?.address(), 0x1008);
/// assert!(remote.slice(60..65).is_err());
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "rkey")]
pub struct RemoteSlice {
    /// Invariant: `address + len` does not overflow.
    address: u64,
    len: usize,
    key: u32,
}

const VERSION: u8 = 1;

impl RemoteSlice {
    /// The length of the byte form.
    pub const ENCODED_LEN: usize = 21;

    /// Describes memory that a program written without this crate has registered.
    ///
    /// # Errors
    /// If the range runs past the end of the address space.
    pub fn new(address: u64, len: usize, key: u32) -> Result<Self> {
        match address.checked_add(len as u64) {
            Some(_) => Ok(Self { address, len, key }),
            None => {
                Err(Error::invalid("describe remote memory", format!("{len} bytes at {address:#x} overflow")))
            }
        }
    }

    /// Describes memory of this process.
    pub(crate) fn local(address: u64, len: usize, key: u32) -> Self {
        Self { address, len, key }
    }

    /// The address of the first byte.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The remote key.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Part of the memory. The key still opens all of it.
    ///
    /// # Errors
    /// If `range` is not within it.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.len)?;
        Ok(Self { address: self.address + range.start as u64, len: range.end - range.start, key: self.key })
    }

    /// The byte form: version 1, then address (8 bytes), length (8) and key (4), big-endian.
    pub fn to_bytes(&self) -> [u8; Self::ENCODED_LEN] {
        use bytes::BufMut;
        let mut bytes = [0; Self::ENCODED_LEN];
        let mut out = &mut bytes[..];
        out.put_u8(VERSION);
        out.put_u64(self.address);
        out.put_u64(self.len as u64);
        out.put_u32(self.key);
        bytes
    }

    /// Reads the byte form.
    ///
    /// # Errors
    /// [`Protocol`](ErrorKind::Protocol) if the length, the version or the range is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        use bytes::Buf;
        const OPERATION: &str = "read a remote slice";
        let mut bytes = crate::error::versioned(OPERATION, bytes, VERSION, Self::ENCODED_LEN)?;
        let (address, len, key) = (bytes.get_u64(), bytes.get_u64(), bytes.get_u32());
        (usize::try_from(len).ok().and_then(|len| Self::new(address, len, key).ok())).ok_or_else(|| {
            Error::new(ErrorKind::Protocol, OPERATION, format!("{len} bytes at {address:#x} overflow"))
        })
    }
}
