//! Queue pairs, the requests that they take, and the buffers that they give back.

mod address;
mod batch;
mod builder;
mod connect;
mod core;
mod data;
mod done;
mod endpoint;
mod explain;
mod list;
mod loan;
mod outbound;
mod pair;
mod post;
mod receive;
mod request;
mod ring;
mod send;
mod shared;
mod transport;

pub use address::{AddressHandle, Sender};
pub use batch::Batch;
pub use builder::{PostingPath, QueuePairBuilder};
pub(crate) use connect::timeout_code;
pub use data::{Registered, Sink, Source};
pub use done::{Done, Finished};
pub use endpoint::Endpoint;
pub use list::WriteList;
pub use loan::Loan;
pub use pair::QueuePair;
pub use receive::{Receive, ReceiveQueue};
pub use request::{Bind, CompareSwap, Datagram, FetchAdd, Invalidate, Message, Read, Request, Write};
pub use send::{Returned, SendQueue};
pub use shared::{SharedReceiveQueue, SharedReceiveQueueBuilder};
pub use transport::{
    Connected, Connectionless, QueuePairState, Ready, Reliable, State, Transport, Unconnected, Unreliable,
};
