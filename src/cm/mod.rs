//! The connection manager: connects queue pairs by IP address and port, as librdmacm does.
//!
//! Most programs want [`net`](crate::net), which is built on this. Use `cm` for queue pairs of your
//! own making. On InfiniBand it needs IPoIB; [`Endpoint`](crate::Endpoint)s do not.
//!
//! An id either has a channel of its own, and then the blocking calls below do all the steps, or it
//! shares an [`EventChannel`], whose [events](CmEventKind) tell the program which step to start next.
//!
//! ```
//! use safe_rdma::cm::CmId;
//! use safe_rdma::{Buffer, Message, ProtectionDomain, Receive};
//! use std::time::Duration;
//!
//! const TIMEOUT: Duration = Duration::from_secs(20);
//! let listener = CmId::listening("192.0.2.1:0")?;
//! let address = listener.local_addr().unwrap();
//!
//! let server = std::thread::spawn(move || -> safe_rdma::Result<Vec<u8>> {
//!     let request = listener.next_request(TIMEOUT)?;
//!     let context = request.id().context()?;
//!     let domain = ProtectionDomain::new(&context)?;
//!     let mut qp = request.id().queue_pair(&domain).build()?;
//!     qp.post_receive(Receive::new(Buffer::with_capacity(&domain, 64)?))?;
//!     let (mut id, mut qp) = request.accept(qp, b"welcome")?;
//!     id.wait_established(TIMEOUT)?;
//!     Ok(qp.wait(TIMEOUT)?.finish()?.to_vec())
//! });
//!
//! let mut id = CmId::resolved(address, TIMEOUT)?;
//! let context = id.context()?;
//! let domain = ProtectionDomain::new(&context)?;
//! let (mut qp, answer) = id.connect(id.queue_pair(&domain).build()?, b"", TIMEOUT)?;
//! assert!(answer.starts_with(b"welcome"));
//! qp.post(Message::new(b"ping"))?;
//! assert_eq!(server.join().unwrap()?, b"ping");
//! # Ok::<(), safe_rdma::Error>(())
//! ```
//!
//! # Settings
//!
//! What a program asks of the [builder](crate::QueuePairBuilder) holds for its own queue pair, or connecting fails and
//! names the setting. Only the last two rows change what the peer does.
//!
//! | Setting | If not set | InfiniBand and RoCE | iWARP |
//! |---|---|---|---|
//! | `traffic_class` | the [id's](CmId::set_traffic_class), or the path's | holds; refused within an InfiniBand subnet, where packets carry none | holds when connecting; must be the listener's when accepting; refused on Soft-iWARP |
//! | `service_level` | the path's | holds; on RoCE at most 7, and on Soft-RoCE only 0 | only 0 |
//! | `ack_timeout` | the [id's](CmId::set_ack_timeout), or the path's | holds | refused |
//! | `receiver_retries` | without end | holds | only 0 |
//! | `mtu` | the path's | refused below the path's | refused below the port's |
//! | `port`, `gid_index`, `partition_index` | the address's | refused unless they are the address's | the same |
//! | `retries` | the connecting end's | holds | refused |
//! | `read_depth` | 16 | the smaller of the two ends' | the same |

mod blocking;
mod channel;
mod device;
mod ece;
mod event;
mod event_reader;
mod explain;
mod handshake;
mod id;
mod listen;
mod lookup;
mod notes;
mod request;
mod unanswered;

pub use channel::EventChannel;
pub use event::{CmEvent, CmEventKind};
pub(crate) use explain::{device_removed, refused};
pub use id::CmId;
#[cfg(feature = "tokio")]
pub(crate) use lookup::lookup_failure;
pub(crate) use lookup::{lookup, with_free_port};
pub use request::ConnectRequest;

/// The most private data that a connection request carries.
pub const MAX_CONNECT_DATA: usize = 56;
/// The most private data that an acceptance carries.
pub const MAX_ACCEPT_DATA: usize = 196;
/// The most private data that a refusal carries.
pub const MAX_REJECT_DATA: usize = 148;
