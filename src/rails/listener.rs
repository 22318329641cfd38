use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use once_cell::sync::OnceCell;
use tokio::net::ToSocketAddrs;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::shared::{Shared, found_dead};
use super::wire::{Hello, MARK};
use super::{MAX_RAILS, Options, Rails};
use crate::error::{Error, ErrorKind, Result, one_to};
use crate::memory::ProtectionDomain;
use crate::net::Incoming;
use crate::support::lock;
use crate::tokio::{Backoff, Connection};

/// How many connections may be joining, or waiting for [`Listener::accept`].
const BACKLOG: usize = 128;

/// Takes [`Rails`] on one address for each adapter, or on `0.0.0.0` or `[::]` for all.
///
/// Its tasks accept each rail, and up to 128 connections wait for [`accept`](Self::accept). When it is dropped, new ones are
/// refused. Its addresses stay in use until its connections have ended, so that their rails can come back.
pub struct Listener {
    sockets: Vec<Arc<crate::tokio::Listener>>,
    ready: Arc<Receiver>,
    _tasks: Arc<Tasks>,
}

type Receiver = tokio::sync::Mutex<mpsc::Receiver<Result<Rails>>>;

/// Dropping it ends them.
type Tasks = OnceCell<JoinSet<()>>;

/// What the tasks share.
struct Entrance {
    connections: Mutex<HashMap<u128, Weak<Shared>>>,
    ready: mpsc::Sender<Result<Rails>>,
    receiver: Weak<Receiver>,
    tasks: Weak<Tasks>,
}

impl Listener {
    /// Listens on each of `addresses`.
    ///
    /// # Errors
    /// Unless there are 1 to 8, and those of [`net::Listener::bind`](crate::net::Listener::bind).
    pub async fn bind(addresses: impl IntoIterator<Item: ToSocketAddrs>) -> Result<Self> {
        Self::bind_with(addresses, &Options::new()).await
    }

    /// As [`bind`](Self::bind), with the options that its connections get.
    ///
    /// # Errors
    /// Those of `bind`, and if an option is out of range or not for rails.
    pub async fn bind_with(
        addresses: impl IntoIterator<Item: ToSocketAddrs>,
        options: &Options,
    ) -> Result<Self> {
        let (addresses, options) = (up_to_the_limit("listen for rails", addresses)?, options.of_a_rail()?);
        let (options, mut sockets) = (options.share_domain(true).private_data(MARK), Vec::new());
        for address in addresses {
            sockets.push(Arc::new(crate::tokio::Listener::bind_with(address, &options).await?));
        }
        let ((sender, ready), tasks) = (mpsc::channel(BACKLOG), Arc::new(Tasks::new()));
        let ready = Arc::new(Receiver::new(ready));
        let entrance = Arc::new(Entrance {
            connections: Mutex::default(),
            ready: sender,
            receiver: Arc::downgrade(&ready),
            tasks: Arc::downgrade(&tasks),
        });
        tasks.get_or_init(|| {
            sockets.iter().map(|socket| Arc::clone(&entrance).watch(Arc::clone(socket))).collect()
        });
        Ok(Self { sockets, ready, _tasks: tasks })
    }

    /// The addresses that it listens on.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        self.sockets.iter().map(|socket| socket.local_addr()).collect()
    }

    /// The domain of each address, to register memory before the first peer comes. Each lasts while anything uses it.
    ///
    /// # Errors
    /// Those of [`net::Listener::domain`](crate::net::Listener::domain): on `0.0.0.0` or `[::]`, use [`Rails::domains`].
    pub fn domains(&self) -> Result<Vec<Arc<ProtectionDomain<'static>>>> {
        self.sockets.iter().map(|socket| socket.domain()).collect()
    }

    /// The next connection, once all its rails have joined.
    ///
    /// # Errors
    /// Whatever this host lacked to accept one, such as lockable memory; the listener goes on working.
    /// [`DeviceGone`](ErrorKind::DeviceGone) once all its devices are.
    pub async fn accept(&self) -> Result<Rails> {
        let gone = || {
            Error::new(
                ErrorKind::DeviceGone,
                "accept rails",
                "each of the listener's devices has been removed",
            )
        };
        self.ready.lock().await.recv().await.unwrap_or_else(|| Err(gone()))
    }
}

/// `addresses`, if there are not too many for one connection.
pub(super) fn up_to_the_limit<A>(
    operation: &'static str,
    addresses: impl IntoIterator<Item = A>,
) -> Result<Vec<A>> {
    let addresses: Vec<_> = addresses.into_iter().take(1024).collect();
    one_to(operation, "the number of addresses", addresses.len(), MAX_RAILS).map(|()| addresses)
}

impl Entrance {
    async fn watch(self: Arc<Self>, socket: Arc<crate::tokio::Listener>) {
        loop {
            match socket.next_request().await {
                Ok(request) => self.admit(request),
                Err(error) if error.kind() == ErrorKind::DeviceGone => return,
                Err(error) => {
                    drop(self.ready.try_send(Err(error)));
                    sleep(Backoff::new().pause()).await;
                }
            }
        }
    }

    fn admit(&self, request: Incoming) {
        let (hello, shared) = match self.find(&request) {
            Ok(found) => found,
            Err(reason) => return drop(request.reject(reason.as_bytes())),
        };
        let Hello { rail: index, epoch, .. } = hello;
        let domain = shared.state().rails[index].as_ref().map(|rail| Arc::clone(&rail.domain));
        let is_first = domain.is_none();
        if !is_first {
            shared.take_down(index, epoch - 1, found_dead());
        }
        let options =
            domain.into_iter().fold(request.options().clone(), |options, domain| options.domain(domain));
        let accepted = request.with_options(options).accept_unless_gone();
        match accepted.and_then(|connection| connection.map(Connection::from_blocking).transpose()) {
            Ok(Some(connection)) if shared.bring_up(index, epoch, &connection) => {
                tokio::spawn(async move { shared.serve(index, epoch, connection).await });
            }
            outcome if is_first => {
                shared.abort();
                outcome.err().into_iter().for_each(|error| drop(self.ready.try_send(Err(error))));
            }
            // The peer may have used this try before it gave up, and then waits to hear that this end is gone.
            Ok(_) => shared.take_down(index, epoch, found_dead()),
            Err(error) => shared.take_down(index, epoch, error),
        }
    }

    /// The connection that `request` is for, which its first rail starts. The error is for the peer.
    fn find(&self, request: &Incoming) -> Result<(Hello, Arc<Shared>), &'static str> {
        let hello =
            Hello::decode(request.private_data()).ok_or("this listener speaks only version 1 of rails")?;
        let mut connections = lock(&self.connections);
        if let Some(shared) = connections.get(&hello.id).and_then(Weak::upgrade) {
            let state = shared.state();
            let fits = state.rails.len() == hello.rails && state.is_new(hello.rail, hello.epoch);
            drop(state);
            return fits.then_some((hello, shared)).ok_or("these rails have ended, or this request is stale");
        }
        if (hello.rail, hello.epoch) != (0, 1) {
            return Err("it does not have the other rails: all addresses must be of one listener");
        }
        let place = self
            .ready
            .clone()
            .try_reserve_owned()
            .map_err(|_| "this listener takes no more connections now")?;
        let (patience, tasks) = (request.options().connect_timeout, self.tasks.upgrade());
        let shared = Shared::new(hello.rails, patience, tasks.map(|tasks| tasks as _));
        connections.retain(|_, shared| shared.strong_count() > 0);
        connections.insert(hello.id, Arc::downgrade(&shared));
        let (joining, receiver) = (Arc::clone(&shared), Weak::clone(&self.receiver));
        tokio::spawn(async move {
            let is_whole = joining.until(|state| match state.joined().count() == hello.rails {
                false => state.end.as_ref().map(|_| false),
                true => Some(true),
            });
            let is_whole = timeout(patience.saturating_mul(hello.rails as u32), is_whole).await;
            // Rails that were sent after the receiver had gone would stay in the channel, which they keep alive.
            match (is_whole, receiver.upgrade()) {
                (Ok(true), Some(_receiver)) => drop(place.send(Ok(Rails::new(&joining)))),
                _ => joining.abort(),
            }
        });
        Ok((hello, shared))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.local_addrs()).finish()
    }
}
