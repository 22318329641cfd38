//! The end that connects, and connects a dead rail again.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::shared::Shared;
use super::wire::{Hello, MARK};
use super::{Options, Rails};
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::net;
use crate::tokio::{Backoff, Connection};

/// How long one try to bring a rail back may take. A runtime that shuts down waits for it.
const LONGEST_TRY: Duration = Duration::from_secs(3);

/// Connects one rail.
struct Dialer {
    addresses: Vec<SocketAddr>,
    options: net::Options,
    /// A task does not inherit the simulated node that its creator has entered.
    backend: Backend,
    /// That of the last try.
    hello: Hello,
}

/// `addresses` has the candidates for each rail.
pub(super) async fn connect(addresses: Vec<Vec<SocketAddr>>, options: &Options) -> Result<Rails> {
    const OPERATION: &str = "connect rails";
    let (rails, sources, options) = (addresses.len(), &options.sources, options.of_a_rail()?);
    if !sources.is_empty() && sources.len() != rails {
        return Err(Error::invalid(
            OPERATION,
            format!("there are {} sources for {rails} rails", sources.len()),
        ));
    }
    let random = || u128::from(RandomState::new().hash_one(()));
    let (id, mut dialed) = (random() << 64 | random(), Vec::new());
    for (rail, addresses) in addresses.into_iter().enumerate() {
        let options =
            sources.get(rail).into_iter().fold(options.clone(), |it, &ip| it.source((ip, 0).into()));
        let hello = Hello { id, rails, rail, epoch: 0 };
        let mut dialer = Dialer { addresses, options, backend: Backend::current()?, hello };
        let connection = dialer.dial().await.map_err(|error| {
            let operation = format!("{} (rail {rail})", error.operation());
            error.with_operation(operation)
        })?;
        dialed.push((dialer.tied_to(&connection), connection));
    }
    let shared = Shared::new(rails, options.connect_timeout, None);
    for (dialer, connection) in &dialed {
        shared.bring_up(dialer.hello.rail, dialer.hello.epoch, connection);
    }
    let handle = Rails::new(&shared);
    for (dialer, connection) in dialed {
        tokio::spawn(dialer.keep_up(Arc::clone(&shared), connection));
    }
    Ok(handle)
}

impl Dialer {
    async fn dial(&mut self) -> Result<Connection> {
        self.hello.epoch = self.hello.epoch.saturating_add(1);
        let options = self.options.clone().private_data(&self.hello.encode());
        let connection = Connection::dial(self.backend.clone(), self.addresses.clone(), options).await?;
        if connection.private_data().starts_with(MARK) {
            return Ok(connection);
        }
        connection.abort();
        let operation = format!("connect to {}", connection.peer_addr());
        Err(Error::new(ErrorKind::Protocol, operation, "what listens there is not a `rails::Listener`"))
    }

    /// For the next tries, which must join the same two adapters and use the same domain, since keys depend on them.
    fn tied_to(self, connection: &Connection) -> Self {
        let mut source = connection.local_addr();
        source.set_port(0);
        let options =
            self.options.source(source).domain(Arc::clone(connection.domain())).dialing_within(LONGEST_TRY);
        Self { addresses: vec![connection.peer_addr()], options, ..self }
    }

    /// Serves the rail, and brings it back whenever it has died, until the rails end.
    async fn keep_up(mut self, shared: Arc<Shared>, connection: Connection) {
        let (mut next, mut backoff, index) = (Some(connection), Backoff::new(), self.hello.rail);
        loop {
            if let Some(connection) = next.take() {
                let start = Instant::now();
                shared.serve(index, self.hello.epoch, connection).await;
                // A rail that dies at once, time after time, is not hurried back.
                if start.elapsed() > Backoff::LONGEST {
                    backoff = Backoff::new();
                }
            }
            let again = async {
                sleep(backoff.pause()).await;
                self.dial().await
            };
            match shared.unless_ended(again).await {
                None => return,
                Some(Ok(connection)) if shared.bring_up(index, self.hello.epoch, &connection) => {
                    next = Some(connection)
                }
                Some(failure) => {
                    let late =
                        || Error::new(ErrorKind::ConnectionLost, "connect", "the peer had given the try up");
                    shared.take_down(index, self.hello.epoch, failure.err().unwrap_or_else(late));
                }
            }
        }
    }
}
