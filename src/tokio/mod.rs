//! The connections of [`net`](crate::net), for Tokio. They speak the same protocol, so either end
//! can be blocking or async.
//!
//! **Who polls.** An operation polls the adapter once before it waits. From then on one task for
//! each connection does: it keeps polling, yielding in between, for the
//! [`spin`](crate::net::Options::spin) time after a completion, and otherwise sleeps on the
//! completion channel. That task also returns credits, notices a dead peer and ends parked loans.
//! The runtime needs its I/O and time drivers.
//!
//! **Order.** Operations that must wait go in the order in which they were first polled. One that has been
//! woken holds up later ones until it is polled or dropped, but for no more than about 200 ms.
//!
//! **Cancelling.** Operations have no timeout of their own: wrap them in [`tokio::time::timeout`].
//! Any of them can be dropped at any point, and the connection lives on.
//!
//! | Dropped | What happens |
//! |---|---|
//! | `receive`, `accept` | nothing is taken, so nothing is lost |
//! | `send`, `write`, `read` | it is posted whole or not at all; the buffer is dropped, and so returns to its pool, once the adapter is done |
//! | a [`Transfer`] | no more is posted; its buffers are dropped once the adapter is done with all of them |
//! | `send_bytes`, `settle`, `lend`, `lend_shared` | nothing was sent |
//! | `reclaim`, `reclaim_shared`, or the loan | the loan is parked until the peer settles it or the connection ends |
//!
//! ```
//! use safe_rdma::tokio::{Connection, Listener};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> safe_rdma::Result<()> {
//! let listener = Listener::bind("192.0.2.1:0").await?;
//! let (client, server) = tokio::try_join!(Connection::connect(listener.local_addr()), listener.accept())?;
//! client.send_bytes(b"ping").await?;
//! assert_eq!(&server.receive().await?[..], b"ping");
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod backoff;
mod connection;
mod driver;
mod listener;
mod stream;
mod transfer;

pub(crate) use backoff::Backoff;
pub use connection::Connection;
pub use listener::Listener;
pub use stream::Stream;
pub use transfer::Transfer;

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::{Error, Result};

/// Gives Tokio the descriptor of what it owns.
#[derive(Debug)]
struct Watched<T>(T);

impl<T: AsFd> AsRawFd for Watched<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

// Tokio's replacement is `unsafe`, and asks only that the descriptor stays open and the same. It does
// for both kinds of channel, whose owner the `AsyncFd` holds.
#[allow(deprecated)]
fn watch<T: AsFd>(source: T) -> Result<AsyncFd<Watched<T>>> {
    AsyncFd::with_interest(Watched(source), Interest::READABLE)
        .map_err(|error| Error::os("register with Tokio", &error))
}

pub(crate) async fn lookup(address: impl tokio::net::ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host(address).await.map_err(|error| crate::cm::lookup_failure(&error))?.collect())
}
