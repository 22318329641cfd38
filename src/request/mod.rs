//! Work requests: what a queue pair can be asked to do, and the memory that each one uses.
//!
//! A request is a plain value, which does nothing until it is [posted](crate::QueuePair::post).
//!
//! | To | Post | It uses |
//! |---|---|---|
//! | write or read the peer's memory | [`Write`], [`WriteList`], [`Read`] | a [`Source`] or a [`Sink`] |
//! | send bytes to the peer's program | [`Message`], [`Datagram`] | a [`Source`] |
//! | take the peer's next message | [`Receive`] | a [`Sink`] |
//! | change a word of the peer's atomically | [`CompareSwap`], [`FetchAdd`] | a [`Buffer`](crate::Buffer) |
//! | open or end a [`Loan`](crate::Loan) | [`Bind`], [`Invalidate`] | |

mod address;
pub(crate) mod blocks;
mod data;
mod list;
mod receive;
mod send;
pub(crate) mod transport;
mod work;

pub use address::AddressHandle;
pub(crate) use data::{Data, HeldSegment, Holder, Segment};
pub use data::{Registered, Sink, Source};
pub(crate) use list::ListedWrite;
pub use list::WriteList;
pub use receive::Receive;
pub use send::{Bind, CompareSwap, Datagram, FetchAdd, Invalidate, Message, Read, Request, Returned, Write};
pub(crate) use work::{LoanSubject, Operation, WorkRequest};
