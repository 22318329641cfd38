//! One logical connection over several adapters, which outlives the loss of all but one.
//!
//! Each *rail* is a [connection](crate::tokio::Connection) between one adapter at each end.
//!
//! - A [`Transfer`] is striped over the rails. Each takes more as it finishes, so a faster one carries more.
//! - When a rail dies, what it had in flight is sent again on the others. That waits until both ends have destroyed its
//!   queue pair, so **no byte from a dead rail lands after a transfer has succeeded**.
//! - The end that connected brings the rail back, and tries at least every few seconds. [`Rails::stats`] shows all that.
//! - Messages arrive once, and in order. Each goes over every rail, so keep them short.
//! - When the last rail dies, every call fails. A rail's death is noticed as [any connection's](crate::net) is.
//!
//! ```
//! use safe_rdma::ReadOnly;
//! use safe_rdma::rails::{Listener, Rails, Remote};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> safe_rdma::Result<()> {
//! let listener = Listener::bind(["192.0.2.1:0", "192.0.2.2:0"]).await?;
//! let client = Rails::connect(listener.local_addrs()).await?;
//! let server = listener.accept().await?;
//!
//! let cache = server.arena(1 << 20, ReadOnly)?;
//! cache.copy_in(8192, b"block 2")?;
//! server.send_bytes(&server.remote(&cache)?.to_bytes()).await?;
//!
//! let (cache, pool) = (Remote::from_bytes(&client.receive().await?)?, client.pool(16, 4096)?);
//! let blocks = client.read_many([(pool.acquire().await, cache.slice(8192..8199)?)]).notify(b"got it").await?;
//! assert_eq!(&blocks.buffers()[0][..], b"block 2");
//! assert_eq!(&server.receive().await?[..], b"got it");
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod connecting;
mod handle;
mod listener;
mod mail;
mod options;
mod remote;
mod shared;
mod state;
mod transfer;
mod wire;

pub use handle::Rails;
pub use listener::Listener;
pub use options::Options;
pub use remote::Remote;
pub use state::RailStats;
pub use transfer::Transfer;

/// The most rails of one connection.
pub const MAX_RAILS: usize = 8;
