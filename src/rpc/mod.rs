//! Calls with bulk data, on [Tokio connections](crate::tokio).
//!
//! A call is a short *body* of bytes, in any encoding, and perhaps a *loan* of the caller's memory. The server's handler
//! pulls from that or pushes into it with RDMA, and its reply ends the loan. Many calls share one connection, and are
//! answered in any order.
//!
//! ```
//! use safe_rdma::rpc::{self, Client, Request};
//! use safe_rdma::tokio::Listener;
//! use safe_rdma::{Buffer, WriteOnly};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), rpc::Failure> {
//! let listener = Listener::bind("192.0.2.1:0").await?;
//! let address = listener.local_addr();
//! tokio::spawn(rpc::serve(listener, |request: Request| async move {
//!     let mut block = request.allocate(5)?;
//!     block.extend_from_slice(b"seven")?;
//!     request.push(block).await?;
//!     Ok(b"ok")
//! }));
//!
//! let client = Client::connect(address).await?;
//! let mut buffer = Buffer::with_capacity(client.domain(), 5)?;
//! buffer.set_len(5)?;
//! let (reply, buffer) = client.call(b"get 7").lend(buffer, WriteOnly).send().await?;
//! assert_eq!((&reply[..], &buffer[..]), (&b"ok"[..], &b"seven"[..]));
//! # Ok(())
//! # }
//! ```
//!
//! | What happens | The caller gets | The handler |
//! |---|---|---|
//! | The call is dropped, or its [timeout](Call::timeout) ends | nothing, or `TimedOut`; its buffer is parked until the server settles it | is dropped, if it has started |
//! | The handler fails or panics | `RequestFailed` with its text, and the buffer | |
//! | The connection is lost | `ConnectionLost` or `Closed`, and the buffer; the next call connects again | is dropped |
//! | The server is shutting down | `Closed` | finishes, if it has started |
//! | The server has as many requests as it takes | to wait | |
//!
//! None of this harms another call, and no call is ever sent twice. [`CallError::may_have_run`] tells whether it is safe to
//! repeat one that must not happen twice.
//!
//! The [`private_data`](crate::net::Options::private_data) of both ends names the service, and must be the same. It has at
//! most 41 bytes. A body and its frame, of up to 11 bytes, must fit the receiver's
//! [`message_size`](crate::net::Options::message_size).
#![forbid(unsafe_code)]

mod call;
mod client;
mod error;
mod frame;
mod request;
mod server;
mod serving;
mod session;
mod shortage;
#[cfg(feature = "tower")]
mod tower;

pub use call::{Attachment, Call, LentBuffer, Reply};
pub use client::Client;
pub use error::{CallError, Failure};
pub use request::Request;
pub use server::{Server, serve};
pub use session::Session;
