//! A server's settings, and its loop that takes connections.

use std::fmt;
use std::future::{self, poll_fn};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::frame::Peer;
use super::serving::Serving;
use super::{Failure, Request};
use crate::error::{Error, ErrorKind, Result, one_to};
use crate::host::printable;
use crate::net::Incoming;
use crate::tokio::{Connection, Listener};

const SERVE: &str = "serve calls";
/// The pause after a request could not be taken, so that a lasting failure does not use up a processor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves the calls of every client of `listener` with `handler`, within the default limits of a [`Server`].
///
/// # Errors
/// Those of [`Server::serve`].
pub async fn serve<H, F, B>(listener: Listener, handler: H) -> Result<()>
where
    H: Fn(Request) -> F + Send + Sync + 'static,
    F: Future<Output = Result<B, Failure>> + Send + 'static,
    B: AsRef<[u8]> + Send + 'static,
{
    Server::new().serve(listener, handler).await
}

/// The limits of a server, and when it stops.
///
/// A handler runs on its connection's task until it first waits, and on a task of its own after that. So one that computes
/// for long holds up its own client, and should use `spawn_blocking`. Dropping the future of [`serve`](Self::serve) drops
/// every handler and connection.
#[must_use = "nothing happens until `serve` is awaited"]
pub struct Server {
    max_connections: usize,
    grace: Duration,
    shutdown: Pin<Box<dyn Future<Output = ()> + Send>>,
    rules: Rules,
}

type IsOrdered = dyn Fn(&[u8]) -> bool + Send + Sync;
type EncodeFailure = dyn Fn(&str) -> Vec<u8> + Send + Sync;
type Report = dyn Fn(Option<SocketAddr>, &Error) + Send + Sync;

/// What each connection follows.
pub(super) struct Rules {
    pub(super) max_requests: usize,
    pub(super) reply_timeout: Duration,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) in_order: Option<Box<IsOrdered>>,
    pub(super) failure_body: Option<Box<EncodeFailure>>,
    on_error: Option<Box<Report>>,
}

impl Rules {
    /// How many unanswered requests a connection may have: as many may wait as are in progress.
    pub(super) fn room(&self) -> usize {
        2 * self.max_requests
    }

    fn report(&self, peer: Option<SocketAddr>, error: &Error) {
        self.on_error.iter().for_each(|report| report(peer, error));
    }
}

impl Default for Server {
    fn default() -> Self {
        let (idle_timeout, in_order, failure_body, on_error) = Default::default();
        let reply_timeout = Duration::from_secs(60);
        let rules = Rules { max_requests: 64, reply_timeout, idle_timeout, in_order, failure_body, on_error };
        Self {
            max_connections: 1024,
            grace: Duration::from_secs(30),
            shutdown: Box::pin(future::pending()),
            rules,
        }
    }
}

impl Server {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses connections beyond this many. The default is 1,024.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// How many requests of one connection are in progress at once, at most 32,767. As many again wait here, and further
    /// ones in the client. The default is 64.
    pub fn max_requests(mut self, count: usize) -> Self {
        self.rules.max_requests = count;
        self
    }

    /// Ends a connection whose client takes no reply for this long. It does not limit a handler. The default is 60 s.
    pub fn reply_timeout(mut self, limit: Duration) -> Self {
        self.rules.reply_timeout = limit;
        self
    }

    /// Closes a connection that has had no request for this long, or a quarter more. By default none is closed.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.rules.idle_timeout = Some(limit);
        self
    }

    /// Starts no later request of a connection until one whose body `is_ordered` has been answered.
    pub fn in_order(mut self, is_ordered: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        self.rules.in_order = Some(Box::new(is_ordered));
        self
    }

    /// The reply for a failure with this text, to a client that knows only version 1 of the frames. Without it, a failure
    /// ends such a client's connection.
    pub fn failure_body(mut self, encode: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) -> Self {
        self.rules.failure_body = Some(Box::new(encode));
        self
    }

    /// Is told, with the client's address if there is one, why a connection was refused or ended badly.
    pub fn on_error(mut self, report: impl Fn(Option<SocketAddr>, &Error) + Send + Sync + 'static) -> Self {
        self.rules.on_error = Some(Box::new(report));
        self
    }

    /// Stops once `signal` is ready: it takes no more connections, refuses the requests that have not started, and gives
    /// the others `grace` to finish.
    pub fn shutdown(self, signal: impl Future<Output = ()> + Send + 'static, grace: Duration) -> Self {
        Self { shutdown: Box::pin(signal), grace, ..self }
    }

    /// Serves the calls of every client of `listener` with `handler`, which gives the reply's body.
    ///
    /// # Errors
    /// [`DeviceGone`](ErrorKind::DeviceGone) if the listener's device is removed; and if a limit is out of range, or the
    /// listener is `plain`. No client can make it fail.
    pub async fn serve<H, F, B>(self, listener: Listener, handler: H) -> Result<()>
    where
        H: Fn(Request) -> F + Send + Sync + 'static,
        F: Future<Output = Result<B, Failure>> + Send + 'static,
        B: AsRef<[u8]> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let admit = move |_: &Incoming| {
            let handler = Arc::clone(&handler);
            Ok(move |request| handler(request))
        };
        self.serve_each(listener, admit).await
    }

    /// As [`serve`](Self::serve), with a handler for each connection, which can keep that one's state. `admit` makes it, or
    /// refuses the client, who gets the start of the error's text.
    ///
    /// # Errors
    /// Those of `serve`.
    pub async fn serve_each<H, F, B>(
        self,
        listener: Listener,
        mut admit: impl FnMut(&Incoming) -> Result<H, Failure>,
    ) -> Result<()>
    where
        H: FnMut(Request) -> F + Send + 'static,
        F: Future<Output = Result<B, Failure>> + Send + 'static,
        B: AsRef<[u8]> + Send + 'static,
    {
        let Self { max_connections, grace, mut shutdown, rules } = self;
        one_to(SERVE, "the number of connections", max_connections, usize::MAX)?;
        one_to(SERVE, "the number of requests", rules.max_requests, usize::from(u16::MAX / 2))?;
        let options = listener.options().clone().announcing(Peer::announce(rules.room() as u16))?;
        let (rules, stop, mut connections) = (Arc::new(rules), watch::Sender::new(()), JoinSet::new());
        while let Some(incoming) = unless(shutdown.as_mut(), listener.next_request()).await {
            let incoming = match incoming {
                Ok(incoming) => incoming.with_options(options.clone()),
                Err(error) if error.kind() == ErrorKind::DeviceGone => return Err(error),
                Err(error) => {
                    rules.report(None, &error);
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            let handler = if incoming.private_data() != options.private_data {
                Err(format!("this server speaks only {}", String::from_utf8_lossy(&options.private_data))
                    .into())
            } else if connections.len() >= max_connections {
                Err(format!("the server is at its limit of {max_connections} connections").into())
            } else {
                admit(&incoming)
            };
            let peer = Some(incoming.peer_addr());
            match accept(incoming, handler) {
                Err(error) => rules.report(peer, &error),
                Ok((connection, handler)) => {
                    let (rules, stop) = (Arc::clone(&rules), stop.subscribe());
                    connections.spawn(async move {
                        let outcome = Serving::new(connection, handler, Arc::clone(&rules)).run(stop).await;
                        outcome.unwrap_or_else(|error| rules.report(peer, &error));
                    });
                }
            }
        }
        drop((listener, stop));
        let _ = timeout(grace, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
        Ok(())
    }
}

/// Accepts if there is a handler, and otherwise tells the client why not.
fn accept<H>(incoming: Incoming, handler: Result<H, Failure>) -> Result<(Connection, H)> {
    match handler {
        Ok(handler) => Ok((Connection::from_blocking(incoming.accept()?)?, handler)),
        Err(reason) => {
            let reason = reason.to_string();
            let brief = reason.chars().take_while(|&c| c != '\n').filter(char::is_ascii);
            let _ = incoming.reject(brief.take(Incoming::MAX_REJECT_DATA).collect::<String>().as_bytes());
            let lines: Vec<_> = reason.lines().map(printable).collect();
            Err(Error::new(ErrorKind::Refused, "accept a connection", lines.join("\n")))
        }
    }
}

/// The output of `work`, unless `signal` is ready first.
pub(super) async fn unless<T>(
    mut signal: Pin<&mut (impl Future + ?Sized)>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|context| match signal.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(context).map(Some),
    })
    .await
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut server = f.debug_struct("Server");
        server
            .field("max_connections", &self.max_connections)
            .field("max_requests", &self.rules.max_requests);
        server.finish_non_exhaustive()
    }
}
