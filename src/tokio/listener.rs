use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::unix::AsyncFd;
use tokio::net::ToSocketAddrs;

use super::{Connection, Watched, lookup, watch};
use crate::device::quirks::PRESENCE_CHECK;
use crate::error::{Error, Result};
use crate::memory::ProtectionDomain;
use crate::net::{self, Incoming, Options};
use crate::support::Deadline;

/// Takes connections on an address: the async [`net::Listener`].
#[derive(Debug)]
pub struct Listener(AsyncFd<Watched<net::Listener>>);

impl Listener {
    /// Listens on `address`.
    ///
    /// # Errors
    /// Those of [`net::Listener::bind`].
    pub async fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &Options::new()).await
    }

    /// As [`bind`](Self::bind), with the options that its connections get.
    ///
    /// # Errors
    /// Those of [`net::Listener::bind_with`].
    pub async fn bind_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        let addresses = lookup(address).await?;
        watch(net::Listener::bind_with(&addresses[..], options)?).map(Self)
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.get_ref().0.local_addr()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.get_ref().0.options
    }

    /// The device that it listens on.
    ///
    /// # Errors
    /// Those of [`net::Listener::context`].
    pub fn context(&self) -> Result<crate::Context> {
        self.0.get_ref().0.context()
    }

    /// The domain that its connections share.
    ///
    /// # Errors
    /// Those of [`net::Listener::domain`].
    pub fn domain(&self) -> Result<Arc<ProtectionDomain<'static>>> {
        self.0.get_ref().0.domain()
    }

    /// Accepts the next request.
    ///
    /// # Errors
    /// Those of [`net::Listener::accept`].
    pub async fn accept(&self) -> Result<Connection> {
        loop {
            if let Some(connection) = self.next_request().await?.accept_unless_gone()? {
                return Connection::from_blocking(connection);
            }
        }
    }

    /// The next request, to look at first. [`Incoming::accept`] does not wait, and
    /// [`Connection::from_blocking`] takes its result.
    ///
    /// # Errors
    /// Those of [`net::Listener::next_request`], but for its timeout.
    pub async fn next_request(&self) -> Result<Incoming> {
        loop {
            tokio::task::coop::consume_budget().await;
            // Looking before the wait lets a caller with a short timeout notice a removed device too.
            if let Some(request) = self.0.get_ref().0.poll_request(Deadline::after(Duration::ZERO))? {
                return Ok(request);
            }
            if let Ok(ready) = tokio::time::timeout(PRESENCE_CHECK, self.0.readable()).await {
                ready.map_err(|error| Error::os("accept a connection", &error))?.clear_ready();
            }
        }
    }
}
