//! The request of a receive queue.
#![forbid(unsafe_code)]

use std::fmt;

use super::data::Sink;

/// Memory for the next message from a peer.
#[must_use = "a receive does nothing until it is posted"]
#[doc(alias = "ibv_recv_wr")]
pub struct Receive<S> {
    pub(crate) sink: S,
    pub(crate) tag: u64,
}

impl<S: Sink> Receive<S> {
    /// Offers the whole capacity of `sink`. With `()` it takes only writes with immediate data and
    /// empty messages.
    #[inline]
    pub fn new(sink: S) -> Self {
        Self { sink, tag: 0 }
    }

    /// A number that comes back in the receive's [`Done`](crate::Done).
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }
}

impl<S> fmt::Debug for Receive<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receive").field("tag", &self.tag).finish_non_exhaustive()
    }
}
