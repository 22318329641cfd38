use std::fmt;
use std::net::SocketAddr;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::connection::{Link, Timeout};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Buffer, FrozenRange, ProtectionDomain, RemoteSlice};

const USE: &str = "use a request's loan";

/// A call, as its handler sees it. It is the body, as a byte slice.
///
/// The server settles its loan when the handler ends, however it does. A pull or a push that has started by then finishes
/// first, and a later one is refused. One that the caller's access does not allow ends that caller's connection.
pub struct Request {
    pub(super) link: Arc<Link>,
    pub(super) id: u64,
    pub(super) body: Buffer,
    pub(super) loan: Option<Arc<Borrowed>>,
}

/// The caller's memory.
pub(super) struct Borrowed {
    pub(super) remote: RemoteSlice,
    /// Set before the loan is settled, and read under the connection's lock before each use is posted.
    pub(super) is_over: AtomicBool,
}

impl Borrowed {
    /// Refuses every further use, and gives what to settle. That is posted behind the uses that have started.
    pub(super) fn end(&self) -> RemoteSlice {
        self.is_over.store(true, Relaxed);
        self.remote
    }
}

impl Request {
    /// The caller's [number](super::Call::id) for it. A [`Client`](super::Client) never repeats one, but another peer
    /// may.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The caller's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.link.peer
    }

    /// The domain that the buffers of pulls and pushes must be in, or be [registered with](crate::BufferPool::register_with).
    ///
    /// By default each connection has its own. To push to one client what was pulled from another, or to have one pool for
    /// all, bind the listener with [`share_domain`](crate::net::Options::share_domain).
    pub fn domain(&self) -> &Arc<ProtectionDomain<'static>> {
        &self.link.domain
    }

    /// An empty buffer for at least `capacity` bytes, in the [`domain`](Self::domain). One above the message size is registered
    /// now, which takes system calls, so a busy server uses a [pool](crate::BufferPool).
    ///
    /// # Errors
    /// Those of [`Connection::allocate`](crate::tokio::Connection::allocate).
    pub fn allocate(&self, capacity: usize) -> Result<Buffer> {
        self.link.allocate(capacity)
    }

    /// How many bytes the caller has lent, if any. That is its own claim: check it before you allocate as much.
    pub fn loan_len(&self) -> Option<usize> {
        self.loan.as_ref().map(|loan| loan.remote.len())
    }

    /// Reads the whole loan into `buffer`.
    ///
    /// # Errors
    /// If there is no loan or it does not fit, or the connection is over. The buffer comes back.
    pub async fn pull(&self, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        self.pull_part(buffer, ..).await
    }

    /// As [`pull`](Self::pull), for `range` of the loan.
    ///
    /// # Errors
    /// Those of `pull`, and if `range` is not within the loan.
    pub async fn pull_part(
        &self,
        buffer: Buffer,
        range: impl RangeBounds<usize>,
    ) -> Result<Buffer, Rejected<Buffer>> {
        match self.part(range) {
            Ok((source, is_open)) => self.link.read_while(is_open, Timeout::NONE, buffer, source).await,
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    /// Writes `buffer` to the start of the loan, and gives it back once the bytes are there.
    ///
    /// # Errors
    /// Those of [`pull`](Self::pull).
    pub async fn push(&self, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        self.push_at(buffer, 0).await
    }

    /// As [`push`](Self::push), to `offset` of the loan.
    ///
    /// # Errors
    /// Those of `push`.
    pub async fn push_at(&self, buffer: Buffer, offset: usize) -> Result<Buffer, Rejected<Buffer>> {
        match self.part(offset..) {
            Ok((target, is_open)) => self.link.write_while(is_open, Timeout::NONE, buffer, target).await,
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    /// As [`push_at`](Self::push_at), from memory that other requests can push at the same time.
    ///
    /// # Errors
    /// Those of `push`.
    pub async fn push_frozen(&self, source: FrozenRange<'_>, offset: usize) -> Result<()> {
        let (target, is_open) = self.part(offset..)?;
        self.link.write_frozen_while(is_open, Timeout::NONE, source, target).await
    }

    /// Ends the caller's connection at once, with all its requests: for a caller that talks nonsense, or whose adapter
    /// does not answer. The buffers of pulls and pushes come back.
    pub fn disconnect(&self) {
        self.link.abort();
    }

    /// The buffer, which holds the body. It can be the reply.
    pub fn into_buffer(self) -> Buffer {
        self.body
    }

    /// Part of the loan, and a check that it is still open.
    fn part(&self, range: impl RangeBounds<usize>) -> Result<(RemoteSlice, impl Fn() -> Result<()>)> {
        let loan = self.loan.as_deref().ok_or_else(|| Error::invalid(USE, "the caller has lent nothing"))?;
        let is_open = || match loan.is_over.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Closed, USE, "its handler has ended, and the loan with it")),
            false => Ok(()),
        };
        Ok((loan.remote.slice(range)?, is_open))
    }
}

impl Deref for Request {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.body
    }
}

impl AsRef<[u8]> for Request {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("id", &self.id).field("len", &self.len()).field("loan_len", &self.loan_len()).finish()
    }
}
