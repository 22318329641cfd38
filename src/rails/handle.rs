use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::net::ToSocketAddrs;
use tokio::runtime;

use super::listener::up_to_the_limit;
use super::shared::Shared;
use super::state::State;
use super::wire::TRAILER_LEN;
use super::{Options, RailStats, Remote, Transfer, connecting};
use crate::error::{Error, Result};
use crate::memory::{Access, Arena, BufferPool, ProtectionDomain};
use crate::net::{Block, Reads, Received, Writes};
use crate::protocol::closed;
use crate::tokio::lookup;

const SEND: &str = "send a message";

/// One connection to a peer over up to 8 pairs of adapters. The [module](super) says what it promises.
///
/// Clones are the same connection, and any number of tasks can use it at once. When the last one is dropped it is closed in
/// the background. It ends when the runtime that made it shuts down. Any of its futures can be dropped.
#[derive(Clone)]
pub struct Rails(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    domains: Vec<Arc<ProtectionDomain<'static>>>,
    max_message_size: usize,
    /// Counts transfers, so that the rails take turns at going first.
    transfers: AtomicUsize,
    runtime: runtime::Handle,
}

impl Rails {
    /// Connects one rail to each of `addresses`, which are one [`Listener`](super::Listener)'s. All must work now, since
    /// memory has to be registered for each.
    ///
    /// # Errors
    /// Unless there are 1 to 8, and those of [`Connection::connect`](crate::tokio::Connection::connect), naming the rail.
    pub async fn connect(addresses: impl IntoIterator<Item: ToSocketAddrs>) -> Result<Self> {
        Self::connect_with(addresses, &Options::new()).await
    }

    /// As [`connect`](Self::connect), with options.
    ///
    /// # Errors
    /// Those of `connect`, and if an option is out of range or not for rails.
    pub async fn connect_with(
        addresses: impl IntoIterator<Item: ToSocketAddrs>,
        options: &Options,
    ) -> Result<Self> {
        let mut found = Vec::new();
        for address in up_to_the_limit("connect rails", addresses)? {
            found.push(lookup(address).await?);
        }
        connecting::connect(found, options).await
    }

    /// Every rail has joined.
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        shared.end_with_runtime();
        let state = shared.state();
        Self(Arc::new(Handle {
            shared: Arc::clone(shared),
            domains: state.joined().map(|rail| Arc::clone(&rail.domain)).collect(),
            max_message_size: state.longest_frame.saturating_sub(TRAILER_LEN),
            transfers: AtomicUsize::new(0),
            runtime: runtime::Handle::current(),
        }))
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(super) fn take_turn(&self) -> usize {
        self.0.transfers.fetch_add(1, Relaxed) % self.0.domains.len()
    }

    /// The domain of each rail; rails on one adapter have the same. Memory must be registered with all of them, by its
    /// `register_with`, unless it comes from [`pool`](Self::pool) or [`arena`](Self::arena).
    ///
    /// ```no_run
    /// # fn own(rails: &safe_rdma::rails::Rails, pages: Vec<u8>) -> safe_rdma::Result<()> {
    /// let pages = safe_rdma::Frozen::from_owner(&rails.domains()[0], pages)?;
    /// for domain in rails.domains() {
    ///     pages.register_with(domain)?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn domains(&self) -> &[Arc<ProtectionDomain<'static>>] {
        &self.0.domains
    }

    /// `count` buffers of `size` bytes that every rail can use. Each adapter pins them once.
    ///
    /// # Errors
    /// Those of [`BufferPool::new`].
    pub fn pool(&self, count: usize, size: usize) -> Result<BufferPool> {
        let pool = BufferPool::new(&self.0.domains[0], count, size)?;
        self.domains().iter().try_for_each(|domain| pool.register_with(domain)).map(|()| pool)
    }

    /// `len` zeroed bytes that every rail can use, and that the peer can reach with `access`. Each adapter pins them once.
    ///
    /// # Errors
    /// Those of [`Arena::new`].
    pub fn arena<A: Access>(&self, len: usize, access: A) -> Result<Arena> {
        let arena = Arena::new(&self.0.domains[0], len, access)?;
        self.domains().iter().try_for_each(|domain| arena.register_with(domain)).map(|()| arena)
    }

    /// What the peer needs to reach `arena` over these rails. For device memory, give [`Remote::new`] its
    /// [`remote_in`](crate::DeviceMemory::remote_in) for each of the [`domains`](Self::domains). An exposed `Buffer` or `Frozen`
    /// has a key in one domain only, so it cannot serve.
    ///
    /// # Errors
    /// If it is not exposed, or not registered with each of the [`domains`](Self::domains).
    pub fn remote(&self, arena: &Arena) -> Result<Remote> {
        Remote::new(&self.domains().iter().map(|domain| arena.remote_in(domain)).collect::<Result<Vec<_>>>()?)
    }

    /// Writes each source of `blocks` to the start of its target, which must be at least as long.
    #[inline]
    pub fn write_many<S: Block<Writes>>(
        &self,
        blocks: impl IntoIterator<Item = (S, Remote)>,
    ) -> Transfer<Writes> {
        Transfer::new(self).and(blocks)
    }

    /// Reads all of each remote of `blocks` into its sink.
    #[inline]
    pub fn read_many<S: Block<Reads>>(
        &self,
        blocks: impl IntoIterator<Item = (S, Remote)>,
    ) -> Transfer<Reads> {
        Transfer::new(self).and(blocks)
    }

    /// The longest message that the peer takes.
    pub fn max_message_size(&self) -> usize {
        self.0.max_message_size
    }

    pub(super) fn check_message(&self, len: usize) -> Result<()> {
        if len <= self.max_message_size() {
            return Ok(());
        }
        Err(Error::too_large(SEND, "its length", len as u64, self.max_message_size() as u64)
            .with_help("raise `message_size` in the peer's options"))
    }

    /// Sends a copy of `bytes`. It waits only while the peer's program is up to 64 messages behind.
    ///
    /// # Errors
    /// If they are too long, or the connection is over.
    pub async fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.check_message(bytes.len())?;
        tokio::task::coop::consume_budget().await;
        self.shared().until(|state| queue(state, bytes)).await.map(|()| self.shared().flush())
    }

    /// The next message. All that arrived before the connection ended are returned before its error.
    ///
    /// # Errors
    /// [`Closed`](crate::ErrorKind::Closed), or [`ConnectionLost`](crate::ErrorKind::ConnectionLost) if every rail has died.
    pub async fn receive(&self) -> Result<Received> {
        tokio::task::coop::consume_budget().await;
        let next = |state: &mut State| {
            let taken = state.mail.take();
            if let Some((_, true)) = taken {
                state.renew_status();
            }
            taken
                .map(Ok)
                .or_else(|| heard_all(state).map(|error| Err(error.with_operation("receive a message"))))
        };
        let (message, makes_room) = self.shared().until(next).await?;
        if makes_room {
            self.shared().flush();
        }
        Ok(message)
    }

    /// The state and the totals of each rail.
    pub fn stats(&self) -> Vec<RailStats> {
        self.shared().state().joined().map(|rail| rail.stats.clone()).collect()
    }

    /// Waits until the connection is over or the peer has closed it, and says why.
    pub async fn closed(&self) -> Error {
        self.shared().until(|state| heard_all(state)).await.with_operation("use the rails")
    }

    /// Waits until the peer has every message, then disconnects, for every clone. Transfers that are under way fail.
    ///
    /// # Errors
    /// If a message may not have arrived: every rail died, or the [time](crate::net::Options::connect_timeout) ran out.
    pub async fn close(&self) -> Result<()> {
        self.shared().close().await
    }

    /// Disconnects at once, for every clone. The peer gets [`ConnectionLost`](crate::ErrorKind::ConnectionLost).
    pub fn abort(&self) {
        self.shared().abort();
    }
}

/// Queues `message` or refuses it, unless that has to wait.
pub(super) fn queue(state: &mut State, message: &[u8]) -> Option<Result<()>> {
    match state.refusal() {
        Some(error) => Some(Err(error.with_operation(SEND))),
        None => state.mail.send(message).then_some(Ok(())),
    }
}

/// Why nothing more will arrive, if that is so.
fn heard_all(state: &State) -> Option<Error> {
    state.mail.peer_has_ended.then(|| closed("the peer")).or_else(|| state.end.clone())
}

impl Drop for Handle {
    fn drop(&mut self) {
        let shared = Arc::clone(&self.shared);
        shared.start_closing();
        self.runtime.spawn(async move { drop(shared.close().await) });
    }
}

impl fmt::Debug for Rails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rails").field(&self.stats()).finish()
    }
}
