//! Blocking connections, shaped like [`std::net`].
//!
//! A [`Connection`] carries messages, RDMA writes and reads, and loans of memory.
//!
//! - A slow receiver slows the sender, and never breaks the connection.
//! - Waiting spins briefly and then sleeps.
//! - Closing or dropping delivers what was sent before.
//! - A peer whose process ends is noticed at once. One whose host or link dies is noticed by any
//!   call that waits, within [`keepalive`](Options::keepalive) plus
//!   [`retries`](Options::retries) + 1 times [`ack_timeout`](Options::ack_timeout): about 7 s by default.
//!
//! A connection does its work inside the program's calls. Only a
//! [shared completion queue](Options::completion_queue) gets a thread.
//!
//! ```
//! use safe_rdma::WriteOnly;
//! use safe_rdma::net::{Connection, Listener};
//!
//! let listener = Listener::bind("192.0.2.1:0")?;
//! let address = listener.local_addr();
//! let server = std::thread::spawn(move || -> safe_rdma::Result<()> {
//!     let connection = listener.accept()?;
//!     let request = connection.receive()?;
//!     let target = request.loan().expect("the client lends memory");
//!     let mut data = connection.allocate(5)?;
//!     data.extend_from_slice(b"hello")?;
//!     connection.write(data, target)?;
//!     connection.settle(target, b"done")
//! });
//!
//! let connection = Connection::connect(address)?;
//! let mut room = connection.allocate(5)?;
//! room.resize(5, 0)?;
//! let loan = connection.lend(room, WriteOnly, b"fill this")?;
//! assert_eq!(&connection.receive()?[..], b"done");
//! assert_eq!(&connection.reclaim(loan)?[..], b"hello");
//! server.join().unwrap()?;
//! # Ok::<(), safe_rdma::Error>(())
//! ```
#![forbid(unsafe_code)]

mod connection;
mod domains;
mod listener;
mod options;
mod setup;
mod stream;
mod transfer;

pub use connection::Connection;
#[cfg(feature = "tokio")]
pub(crate) use connection::common_methods;
pub(crate) use domains::SharedDomains;
pub use listener::{Incoming, Listener};
pub use options::Options;
pub use stream::Stream;
pub use transfer::Transfer;

pub use crate::connection::{Loan, Received, SharedLoan, Stats, Transferred};
use crate::protocol::wire;
pub use crate::request::blocks::{Block, Direction, Reads, Writes};
