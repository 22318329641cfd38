use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::ToSocketAddrs;
use tokio::sync::oneshot;

use super::{Stream, Transfer, driver, lookup};
use crate::backend::Backend;
use crate::connection::{Engine, Line, Link, Timeout, always};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Access, Buffer, FrozenRange, RemoteSlice};
use crate::net::{self, Block, Loan, Options, Reads, Received, SharedLoan, Writes, common_methods};

/// A reliable connection to one peer: the async [`net::Connection`], whose methods of the same names
/// say more.
///
/// Clones are the same connection, and any number of tasks can use it at once. When the last one is
/// dropped it is closed in the background.
#[derive(Clone, Debug)]
pub struct Connection {
    link: Arc<Link>,
    _driver: Arc<oneshot::Sender<()>>,
}

impl Connection {
    /// Connects to the first address of `address` that works.
    ///
    /// # Errors
    /// Those of [`net::Connection::connect`].
    pub async fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &Options::new()).await
    }

    /// As [`connect`](Self::connect), with options. Making the queue pair and pinning its memory are
    /// slow system calls, so this runs on a blocking thread.
    ///
    /// # Errors
    /// Those of [`net::Connection::connect_with`].
    pub async fn connect_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        let addresses = lookup(address).await?;
        Self::dial(Backend::current()?, addresses, options.clone()).await
    }

    /// The other thread must be on the simulated node of `backend`, if it is one.
    pub(crate) async fn dial(backend: Backend, addresses: Vec<SocketAddr>, options: Options) -> Result<Self> {
        let connect = move || backend.within(|| net::Connection::connect_with(&addresses[..], &options));
        let connected = tokio::task::spawn_blocking(connect).await;
        Self::from_blocking(
            connected.map_err(|error| Error::new(ErrorKind::Other, "connect", error.to_string()))??,
        )
    }

    /// Hands a blocking connection to the current runtime.
    ///
    /// # Errors
    /// If Tokio cannot watch its descriptors.
    ///
    /// # Panics
    /// Outside a Tokio runtime, as Tokio's own `from_std` does.
    pub fn from_blocking(connection: net::Connection) -> Result<Self> {
        Ok(Self { link: Arc::clone(connection.link()), _driver: Arc::new(driver::spawn(connection)?) })
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    common_methods!();

    /// Sends `buffer` without a copy, and gives it back once the peer's adapter has the message.
    ///
    /// # Errors
    /// If it is too long, or the connection is over. The buffer comes back.
    pub async fn send(&self, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        self.link.send(Timeout::NONE, buffer).await
    }

    /// As [`send`](Self::send), from memory that other connections can send at the same time.
    ///
    /// # Errors
    /// Those of `send`.
    pub async fn send_frozen(&self, source: FrozenRange<'_>) -> Result<()> {
        self.link.send_frozen(Timeout::NONE, source).await
    }

    /// Sends a copy of `bytes`. It waits only if the peer has no room.
    ///
    /// # Errors
    /// If they are too long, or the connection is over.
    pub async fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        self.link.send_copy(Timeout::NONE, bytes).await
    }

    /// The next message. Of several tasks that wait, one gets it.
    ///
    /// # Errors
    /// If the connection is over and every message has been taken.
    pub async fn receive(&self) -> Result<Received> {
        tokio::task::coop::consume_budget().await;
        self.link.receive(Timeout::NONE).await
    }

    /// Writes `buffer` to the start of `target`, and gives it back once the bytes are there.
    ///
    /// # Errors
    /// If the peer refuses the key, or the connection is over. The buffer comes back.
    pub async fn write(&self, buffer: Buffer, target: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        self.link.write_while(always, Timeout::NONE, buffer, target).await
    }

    /// As [`write`](Self::write), from memory that other connections can send at the same time.
    ///
    /// # Errors
    /// Those of `write`.
    pub async fn write_frozen(&self, source: FrozenRange<'_>, target: RemoteSlice) -> Result<()> {
        self.link.write_frozen_while(always, Timeout::NONE, source, target).await
    }

    /// Reads all of `source` into `buffer`.
    ///
    /// # Errors
    /// Those of [`write`](Self::write).
    pub async fn read(&self, buffer: Buffer, source: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        self.link.read_while(always, Timeout::NONE, buffer, source).await
    }

    /// Writes each source of `blocks` to the start of its target, which must be at least as long.
    #[inline]
    pub fn write_many<S: Block<Writes>>(
        &self,
        blocks: impl IntoIterator<Item = (S, RemoteSlice)>,
    ) -> Transfer<Writes> {
        Transfer::new(self).and(blocks)
    }

    /// Reads all of each remote slice of `blocks` into its sink.
    #[inline]
    pub fn read_many<S: Block<Reads>>(
        &self,
        blocks: impl IntoIterator<Item = (S, RemoteSlice)>,
    ) -> Transfer<Reads> {
        Transfer::new(self).and(blocks)
    }

    /// Lends the `len` bytes of `buffer` to the peer, with `message`.
    ///
    /// # Errors
    /// If the buffer is empty or the connection plain, and those of [`send`](Self::send).
    pub async fn lend<A: Access>(
        &self,
        buffer: Buffer,
        access: A,
        message: &[u8],
    ) -> Result<Loan, Rejected<Buffer>> {
        self.link.lend(Timeout::NONE, buffer, access, message).await
    }

    /// Sends `message`, and with it the word that this end is done with the peer's `loan`.
    ///
    /// # Errors
    /// Those of [`send_bytes`](Self::send_bytes).
    pub async fn settle(&self, loan: RemoteSlice, message: &[u8]) -> Result<()> {
        self.link.settle(Timeout::NONE, loan, message).await
    }

    /// Waits until the peer has settled `loan`, and gives its buffer back.
    ///
    /// # Errors
    /// If the connection ends first. The buffer comes back.
    pub async fn reclaim(&self, loan: Loan) -> Result<Buffer, Rejected<Buffer>> {
        self.link.reclaim(Timeout::NONE, loan, false).await
    }

    /// Ends `loan` without the peer's word. If the peer uses it afterwards, the connection breaks.
    ///
    /// # Errors
    /// If the adapter refuses to let go of the memory.
    pub async fn revoke(&self, loan: Loan) -> Result<Buffer, Rejected<Buffer>> {
        self.link.reclaim(Timeout::NONE, loan, true).await
    }

    /// Lends `source` to the peer for reading, with `message`. Other connections can have the same bytes at once.
    ///
    /// # Errors
    /// Those of [`lend`](Self::lend).
    pub async fn lend_shared(&self, source: FrozenRange<'_>, message: &[u8]) -> Result<SharedLoan> {
        self.link.lend_shared(Timeout::NONE, source, message).await
    }

    /// Waits until the peer has settled `loan`, and lets go of its `Frozen`.
    ///
    /// # Errors
    /// If the connection ends first.
    pub async fn reclaim_shared(&self, loan: SharedLoan) -> Result<()> {
        self.link.reclaim_shared(Timeout::NONE, loan, false).await
    }

    /// As [`revoke`](Self::revoke), for a shared loan. Those of other connections stay open.
    ///
    /// # Errors
    /// Those of `revoke`.
    pub async fn revoke_shared(&self, loan: SharedLoan) -> Result<()> {
        self.link.reclaim_shared(Timeout::NONE, loan, true).await
    }

    /// Waits until the connection is over or the peer has closed its end, and says why.
    pub async fn closed(&self) -> Error {
        self.link.until(Timeout::NONE, "", Line::End, Engine::closed).await.unwrap_or_else(|error| error)
    }

    /// Uses the connection as a stream of bytes from now on.
    pub fn into_stream(self) -> Stream {
        Stream::new(self)
    }

    /// Disconnects at once, for every clone, as [`net::Connection::abort`] does.
    pub fn abort(&self) {
        self.link.abort();
    }

    /// Waits until the peer's adapter has all that was sent, then disconnects, for every clone.
    ///
    /// # Errors
    /// Those of [`net::Connection::close`].
    pub async fn close(&self) -> Result<()> {
        match tokio::time::timeout(self.link.linger, self.link.close(Timeout::NONE)).await {
            Ok(outcome) => outcome,
            Err(_) => self.link.close(Timeout::new(Duration::ZERO)).await,
        }
    }
}
