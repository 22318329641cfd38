use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use super::{Block, Loan, Options, Reads, Received, SharedLoan, Stream, Transfer, Writes};
use crate::connection::{Link, always};
use crate::error::{Rejected, Result};
use crate::memory::{Access, Buffer, FrozenRange, RemoteSlice};

/// Declares the methods that never wait, which the blocking and the async connection both have.
macro_rules! common_methods {
    () => {
        /// An empty buffer for at least `capacity` bytes. Up to the message size it comes from the
        /// connection's own pool; a larger one is registered now, which takes system calls.
        ///
        /// # Errors
        /// [`MemoryLock`](crate::ErrorKind::MemoryLock) if the process may not pin that much.
        pub fn allocate(&self, capacity: usize) -> $crate::Result<$crate::Buffer> {
            self.link().allocate(capacity)
        }

        /// Sends a copy of `bytes` if that needs no wait.
        ///
        /// # Errors
        /// [`QueueFull`](crate::ErrorKind::QueueFull) if the peer or the send queue has no room now, or other calls are waiting
        /// for it. Also if they are too long, or the connection is over.
        pub fn try_send(&self, bytes: &[u8]) -> $crate::Result<()> {
            self.link().try_send(bytes)
        }

        /// The domain that its buffers must be in, or be [registered with](crate::BufferPool::register_with).
        pub fn domain(&self) -> &std::sync::Arc<$crate::ProtectionDomain<'static>> {
            &self.link().domain
        }

        /// The longest message that the peer takes.
        pub fn max_message_size(&self) -> usize {
            self.link().peer_message_size
        }

        /// How many bytes are in loans that were dropped and are not over yet.
        pub fn parked_bytes(&self) -> usize {
            self.link().parked_bytes()
        }

        /// Its credits, requests, waiters and loans now, and its totals. It makes no system call, and changes
        /// nothing: a blocking connection shows what its last call found.
        pub fn stats(&self) -> $crate::net::Stats {
            self.link().stats()
        }

        /// A few lines for a log, when nothing moves: its state, who waits, and for what.
        pub fn explain(&self) -> String {
            self.link().explain()
        }

        /// This end's address.
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.link().local
        }

        /// The peer's address.
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.link().peer
        }

        /// What the peer gave to [`Options::private_data`](crate::net::Options::private_data); in
        /// plain mode, padded with zeroes.
        pub fn private_data(&self) -> &[u8] {
            &self.link().peer_data
        }
    };
}
#[cfg(feature = "tokio")]
pub(crate) use common_methods;

/// A reliable connection to one peer. Threads can share it: one may receive while another sends.
///
/// Every call that waits fails with [`TimedOut`](crate::ErrorKind::TimedOut) after the
/// [timeout](Options::timeout), which does the connection no harm; with
/// [`Closed`](crate::ErrorKind::Closed) once the peer has closed it; and with
/// [`ConnectionLost`](crate::ErrorKind::ConnectionLost) if the peer has died. A buffer comes back
/// with the error, unless the time ran out while the adapter had it: it is then dropped later.
///
/// Dropping it [closes](Self::close) it.
#[derive(Debug)]
pub struct Connection {
    link: Arc<Link>,
    pub(super) timeout: Duration,
}

impl Connection {
    /// Connects to the first address of `address` that works.
    ///
    /// # Errors
    /// [`NotListening`](crate::ErrorKind::NotListening), [`Refused`](crate::ErrorKind::Refused),
    /// [`Unreachable`](crate::ErrorKind::Unreachable), or [`NoDevice`](crate::ErrorKind::NoDevice) if the
    /// address is not reached through an RDMA device. Each says what would work.
    pub fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &Options::new())
    }

    /// As [`connect`](Self::connect), with options.
    ///
    /// # Errors
    /// Those of `connect`, and if an option is out of range.
    pub fn connect_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        Ok(Self::new(options.dial(address)?, options))
    }

    pub(super) fn new(link: Link, options: &Options) -> Self {
        Self { link: link.into_shared(), timeout: options.timeout }
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    common_methods!();

    /// Changes how long calls wait.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Sends `buffer` without a copy, and gives it back once the peer's adapter has the message.
    ///
    /// # Errors
    /// If it is longer than the [peer takes](Self::max_message_size), and those of every call.
    pub fn send(&self, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.send(timeout, buffer))
    }

    /// As [`send`](Self::send), from memory that other connections can send at the same time.
    ///
    /// # Errors
    /// Those of `send`.
    pub fn send_frozen(&self, source: FrozenRange<'_>) -> Result<()> {
        self.link.block(self.timeout, |timeout| self.link.send_frozen(timeout, source))
    }

    /// Sends a copy of `bytes`. It waits only if the peer has no room, not for the acknowledgement.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    pub fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.link.block_send_copy(self.timeout, bytes)
    }

    /// The next message. All that arrived before the connection ended are returned before its error.
    ///
    /// # Errors
    /// Those of every call.
    pub fn receive(&self) -> Result<Received> {
        self.link.block_receive(self.timeout)
    }

    /// The next message if it has arrived. It never waits.
    ///
    /// # Errors
    /// If the connection is over.
    pub fn try_receive(&self) -> Result<Option<Received>> {
        let mut engine = self.link.engine();
        engine.tick();
        engine.receive().ok().transpose()
    }

    /// Writes `buffer` to the start of `target`, and gives it back once the bytes are there.
    ///
    /// # Errors
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed) if the peer refuses the key, which ends the
    /// connection; and those of every call.
    pub fn write(&self, buffer: Buffer, target: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.write_while(always, timeout, buffer, target))
    }

    /// As [`write`](Self::write), from memory that other connections can send at the same time.
    ///
    /// # Errors
    /// Those of `write`.
    pub fn write_frozen(&self, source: FrozenRange<'_>, target: RemoteSlice) -> Result<()> {
        self.link.block(self.timeout, |timeout| self.link.write_frozen_while(always, timeout, source, target))
    }

    /// Reads all of `source` into `buffer`.
    ///
    /// # Errors
    /// Those of [`write`](Self::write).
    pub fn read(&self, buffer: Buffer, source: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.read_while(always, timeout, buffer, source))
    }

    /// Writes each source of `blocks` to the start of its target, which must be at least as long.
    #[inline]
    pub fn write_many<S: Block<Writes>>(
        &self,
        blocks: impl IntoIterator<Item = (S, RemoteSlice)>,
    ) -> Transfer<'_, Writes> {
        Transfer::new(self).and(blocks)
    }

    /// Reads all of each remote slice of `blocks` into its sink.
    #[inline]
    pub fn read_many<S: Block<Reads>>(
        &self,
        blocks: impl IntoIterator<Item = (S, RemoteSlice)>,
    ) -> Transfer<'_, Reads> {
        Transfer::new(self).and(blocks)
    }

    /// Lends the `len` bytes of `buffer` to the peer, which finds them in the
    /// [`loan`](Received::loan) of `message`.
    ///
    /// # Errors
    /// If the buffer is empty or the connection plain, and those of [`send`](Self::send).
    pub fn lend<A: Access>(
        &self,
        buffer: Buffer,
        access: A,
        message: &[u8],
    ) -> Result<Loan, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.lend(timeout, buffer, access, message))
    }

    /// Sends `message`, and with it the word that this end is done with the peer's `loan`. Any part of a
    /// loan stands for the whole.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    pub fn settle(&self, loan: RemoteSlice, message: &[u8]) -> Result<()> {
        self.link.block(self.timeout, |timeout| self.link.settle(timeout, loan, message))
    }

    /// Waits until the peer has settled `loan`, and gives its buffer back. The message that settled it
    /// is still to be [received](Self::receive), like any other.
    ///
    /// # Errors
    /// Those of every call. After a timeout the loan is parked.
    pub fn reclaim(&self, loan: Loan) -> Result<Buffer, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.reclaim(timeout, loan, false))
    }

    /// Ends `loan` without the peer's word. If the peer uses it afterwards, the connection breaks.
    ///
    /// # Errors
    /// If the time runs out; the buffer is then dropped once the loan has ended.
    pub fn revoke(&self, loan: Loan) -> Result<Buffer, Rejected<Buffer>> {
        self.link.block(self.timeout, |timeout| self.link.reclaim(timeout, loan, true))
    }

    /// Lends `source` to the peer for reading, with `message`. The peer sees a loan like any other. Lend the same bytes on
    /// other connections of their domain at once to replicate them without a copy.
    ///
    /// # Errors
    /// Those of [`lend`](Self::lend).
    pub fn lend_shared(&self, source: FrozenRange<'_>, message: &[u8]) -> Result<SharedLoan> {
        self.link.block(self.timeout, |timeout| self.link.lend_shared(timeout, source, message))
    }

    /// Waits until the peer has settled `loan`, and lets go of its `Frozen`.
    ///
    /// # Errors
    /// Those of [`reclaim`](Self::reclaim).
    pub fn reclaim_shared(&self, loan: SharedLoan) -> Result<()> {
        self.link.block(self.timeout, |timeout| self.link.reclaim_shared(timeout, loan, false))
    }

    /// As [`revoke`](Self::revoke), for a shared loan. Those of other connections stay open.
    ///
    /// # Errors
    /// Those of `revoke`.
    pub fn revoke_shared(&self, loan: SharedLoan) -> Result<()> {
        self.link.block(self.timeout, |timeout| self.link.reclaim_shared(timeout, loan, true))
    }

    /// Uses the connection as a stream of bytes from now on.
    pub fn into_stream(self) -> Stream {
        Stream::new(self)
    }

    /// Waits until the peer's adapter has all that was sent, then disconnects. The peer still gets
    /// those messages, and then [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Errors
    /// If something may not have arrived: the connection broke, or the
    /// [time](Options::connect_timeout) ran out.
    pub fn close(&self) -> Result<()> {
        self.link.block_close()
    }

    /// Disconnects at once, and so frees the buffers of requests that timed out. What the peer has not
    /// acknowledged may be lost, and it gets [`ConnectionLost`](crate::ErrorKind::ConnectionLost).
    pub fn abort(&self) {
        self.link.abort();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
