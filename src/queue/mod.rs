//! Queue pairs (QPs), which take [requests](crate::request) and give their buffers back.
//!
//! | To | Use |
//! |---|---|
//! | make and connect one | [`QueuePairBuilder`], [`Endpoint`], [`QueuePair::connect`] |
//! | post | [`QueuePair::post`], or a [`Batch`] |
//! | get results | [`QueuePair::wait`] for a [`Done`], or [`QueuePair::complete`] for a [`Finished`] |
//! | use two threads | [`SendQueue`] and [`ReceiveQueue`] |
//! | share receives between many | [`SharedReceiveQueue`] |
//! | open a buffer to one peer for a while | [`Loan`] |

mod batch;
mod blocks;
mod builder;
mod connect;
mod core;
mod create;
mod datagram;
mod direct;
mod ece;
mod endpoint;
mod explain;
mod inbound;
mod loan;
mod outbound;
mod pair;
mod receive;
mod refusal;
mod route;
mod send;
mod settings;
mod shared;
mod sizes;
mod state;
mod teardown;
mod through_cm;

pub use batch::Batch;
pub(crate) use blocks::Run;
pub use builder::QueuePairBuilder;
pub(crate) use connect::timeout_code;
pub use endpoint::Endpoint;
pub use loan::Loan;
pub use pair::QueuePair;
pub use receive::ReceiveQueue;
pub use send::SendQueue;
pub(crate) use settings::WITHOUT_END;
pub use shared::{SharedReceiveQueue, SharedReceiveQueueBuilder};
pub use state::{QueuePairState, Ready, State, Unconnected};
pub(crate) use through_cm::PairHold;

pub use crate::inflight::{Done, Finished, Sender};
pub use crate::post::PostingPath;
pub use crate::request::transport::{Connected, Connectionless, Reliable, Transport, Unreliable};
