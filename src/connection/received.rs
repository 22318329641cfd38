use std::ops::Deref;

use crate::memory::{Buffer, RemoteSlice};
use crate::protocol::LoanNote;

/// A message from the peer, in the buffer that it arrived in. It is a byte slice.
#[derive(Debug)]
pub struct Received {
    pub(super) buffer: Buffer,
    pub(super) note: Option<LoanNote>,
}

impl Received {
    /// The memory that the peer lent with this message. Use it, then `settle` it.
    pub fn loan(&self) -> Option<RemoteSlice> {
        let LoanNote::Lent(remote) = self.note? else { return None };
        Some(remote)
    }

    /// The [`remote`](super::Loan::remote) of the loan that the peer says it settled with this
    /// message, even if it named only a part. That matches an answer to its request.
    pub fn settled(&self) -> Option<RemoteSlice> {
        let LoanNote::Settled(remote) = self.note? else { return None };
        Some(remote)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn truncate(&mut self, len: usize) {
        self.buffer.truncate(len);
    }

    /// The buffer, which can be changed and sent on without a copy.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl Deref for Received {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
