//! The client, which keeps a session open for as long as there are calls.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::net::ToSocketAddrs;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Session;
use super::call::{Call, Target};
use super::frame::Peer;
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::host::printable;
use crate::memory::ProtectionDomain;
use crate::net::Options;
use crate::support::lock;
use crate::tokio::{Backoff, Connection, lookup};

/// Calls one server. Clones are the same client, and any number of tasks can use it at once.
///
/// When its connection has ended, the next call makes a new one, on the same [domain](Self::domain). That is tried with
/// growing pauses for the [`connect_timeout`](Options::connect_timeout); then the calls that wait fail, and the next one
/// starts again. A name is looked up only once.
///
/// A server that leaves a cancellation unanswered for the [`timeout`](Options::timeout), or at most twice that, counts as
/// stalled. Its connection is ended, which frees the parked buffers.
///
/// With the feature `tower` it is a `tower::Service` for any body that is bytes. With that trait in scope, `call` on a
/// `&mut Client` is the trait's; write `Client::call` for this one.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    domain: Arc<ProtectionDomain<'static>>,
    current: Mutex<Current>,
}

enum Current {
    Session(Session),
    /// A task connects, and sends the outcome. After a failure there is no task.
    Connecting(watch::Receiver<Option<Result<Session>>>),
}

#[derive(Clone)]
struct Dialer {
    addresses: Vec<SocketAddr>,
    options: Options,
    /// A task does not inherit the simulated node that its creator has entered.
    backend: Backend,
    ids: Arc<AtomicU64>,
}

impl Client {
    /// Connects to the first address of `address` that works.
    ///
    /// # Errors
    /// Those of [`Connection::connect`], at the first try, and [`Protocol`](ErrorKind::Protocol) if another service listens.
    pub async fn connect(address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(address, &Options::new()).await
    }

    /// As [`connect`](Self::connect), with the options of each connection. Give several clients one
    /// [`domain`](Options::domain) to lend the same memory to all their servers.
    ///
    /// # Errors
    /// Those of `connect`, and if an option is out of range or `plain`.
    pub async fn connect_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        let (addresses, options) = (lookup(address).await?, options.clone().announcing(Peer::announce(0))?);
        let mut dialer = Dialer { addresses, options, backend: Backend::current()?, ids: Arc::default() };
        let session = dialer.dial(Duration::MAX).await?;
        let domain = Arc::clone(session.connection().domain());
        dialer.options = dialer.options.domain(Arc::clone(&domain));
        Ok(Self(Arc::new(Shared { dialer, domain, current: Mutex::new(Current::Session(session)) })))
    }

    /// The domain that lent memory must be registered with. It stays the same, and so do its pools, over every connection.
    pub fn domain(&self) -> &Arc<ProtectionDomain<'static>> {
        &self.0.domain
    }

    /// A call with this body, to be [sent](Call::send).
    pub fn call<'a>(&'a self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Call<'a> {
        Call::new(Target::Client(self), &self.0.dialer.ids, body.as_ref())
    }

    /// The present connection, or a new one if that has ended.
    ///
    /// # Errors
    /// That of the last try to connect.
    pub async fn session(&self) -> Result<Session> {
        let mut outcome = {
            let mut current = lock(&self.0.current);
            match &*current {
                Current::Session(session) if !session.has_ended() => return Ok(session.clone()),
                // Its sender lives for as long as the task does.
                Current::Connecting(outcome) if outcome.has_changed().is_ok() => outcome.clone(),
                _ => {
                    let (sender, outcome) = watch::channel(None);
                    let old = std::mem::replace(&mut *current, Current::Connecting(outcome.clone()));
                    drop((current, old));
                    tokio::spawn(reconnect(Arc::downgrade(&self.0), self.0.dialer.clone(), sender));
                    outcome
                }
            }
        };
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "connect", "the runtime is shutting down")))
    }
}

/// It is a task of its own, so that it gets on even if every call gives up sooner than connecting takes.
async fn reconnect(client: Weak<Shared>, dialer: Dialer, sender: watch::Sender<Option<Result<Session>>>) {
    let (start, mut backoff) = (Instant::now(), Backoff::new());
    let left = || dialer.options.connect_timeout.saturating_sub(start.elapsed());
    let outcome = loop {
        // A last try with no time at all would hide why the others failed.
        let outcome = dialer.dial(left().max(Backoff::LONGEST)).await;
        if outcome.is_ok() || left().is_zero() || client.strong_count() == 0 {
            break outcome;
        }
        sleep(backoff.pause().min(left())).await;
    };
    if let (Ok(session), Some(client)) = (&outcome, client.upgrade()) {
        *lock(&client.current) = Current::Session(session.clone());
    }
    sender.send_replace(Some(outcome));
}

impl Dialer {
    async fn dial(&self, most: Duration) -> Result<Session> {
        let options = self.options.clone().dialing_within(most);
        let connection = Connection::dial(self.backend.clone(), self.addresses.clone(), options).await?;
        let (ours, theirs) = (&self.options.private_data[..], connection.private_data());
        if ours != theirs {
            let [ours, theirs] = [ours, theirs].map(|name| printable(&String::from_utf8_lossy(name)));
            let cause = format!("what listens there does not speak \"{ours}\", but \"{theirs}\"");
            return Err(Error::new(
                ErrorKind::Protocol,
                format!("connect to {}", connection.peer_addr()),
                cause,
            )
            .with_help("give both ends the same `Options::private_data`"));
        }
        Ok(Session::new(connection, Arc::clone(&self.ids), self.options.timeout))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("addresses", &self.0.dialer.addresses).finish_non_exhaustive()
    }
}
