//! The requests of a send queue.
#![forbid(unsafe_code)]

use std::fmt;

use super::address::AddressHandle;
use super::data::{Data, Sink, Source};
use super::transport::{Connected, Connectionless, Reliable, Transport};
use super::work::{Operation, WorkRequest};
use crate::memory::{Buffer, RemoteSlice};
use crate::sys;

/// A request that a queue pair of transport `T` can post.
#[diagnostic::on_unimplemented(message = "the transport `{T}` has no operation `{Self}`")]
#[doc(alias = "ibv_send_wr")]
pub trait Request<T: Transport>: Parts {}

/// What a refused request `R` gives back: its [`Source`] or [`Sink`], with `()` in place of what was borrowed.
pub type Returned<R> = <<R as Parts>::Data as Data>::Returned;

/// Sealed.
pub trait Parts {
    /// The request's local memory.
    type Data: Data;
    #[doc(hidden)]
    fn into_parts<'a>(self) -> (WorkRequest<'a>, Self::Data)
    where
        Self: 'a;
}

macro_rules! request {
    ($(#[$meta:meta])* $name:ident[$($generic:tt)*][$($bounded:tt)*], $life:lifetime, $data:ty) => {
        $(#[$meta])*
        #[must_use = "a request does nothing until it is posted"]
        pub struct $name<$($generic)*> {
            work: WorkRequest<$life>,
            data: $data,
        }

        impl<$($bounded)*> Parts for $name<$($generic)*> {
            type Data = $data;

            #[inline(always)]
            fn into_parts<'w>(self) -> (WorkRequest<'w>, $data)
            where
                Self: 'w,
            {
                (self.work, self.data)
            }
        }

        impl<$($generic)*> $name<$($generic)*> {
            /// A number that comes back in the request's [`Done`](crate::Done).
            #[inline(always)]
            #[doc(alias = "wr_id")]
            pub fn tag(mut self, tag: u64) -> Self {
                self.work.tag = Some(tag);
                self
            }

            /// Whether to ask for a completion of its own. By default a single request and the last
            /// of a batch do. The queue may add one to the request that fills it, and adds one to
            /// every datagram.
            #[inline(always)]
            #[doc(alias = "IBV_SEND_SIGNALED")]
            pub fn signaled(mut self, signaled: bool) -> Self {
                self.work.signal = Some(signaled);
                self
            }

            /// Holds the request back until earlier reads and atomics are over, which it could
            /// otherwise overtake. Only a reliable queue pair has any.
            #[inline(always)]
            #[doc(alias = "IBV_SEND_FENCE")]
            pub fn fenced(mut self) -> Self {
                self.work.flags |= sys::IBV_SEND_FENCE;
                self
            }
        }

        impl<$($generic)*> fmt::Debug for $name<$($generic)*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("tag", &self.work.tag).finish_non_exhaustive()
            }
        }
    };
}

macro_rules! notifying {
    ($opcode:ident) => {
        /// Adds 32 bits that the peer reads with [`Done::immediate`](crate::Done::immediate). They
        /// use up one of its receives, with a write too. On iWARP such a request is refused.
        #[inline(always)]
        #[doc(alias = "imm_data")]
        pub fn immediate(mut self, value: u32) -> Self {
            (self.work.opcode, self.work.word) = (sys::$opcode, value.to_be());
            self
        }

        /// Wakes a peer that [waits for such requests only](crate::CompletionQueue::arm_solicited).
        #[inline(always)]
        #[doc(alias = "IBV_SEND_SOLICITED")]
        pub fn solicited(mut self) -> Self {
            self.work.flags |= sys::IBV_SEND_SOLICITED;
            self
        }
    };
}

request! {
    /// Writes into a peer's memory, without its program taking part.
    #[doc(alias = "IBV_WR_RDMA_WRITE", alias = "ibv_wr_rdma_write")]
    Write[S][S: Source], 'static, S
}

impl<T: Connected, S: Source> Request<T> for Write<S> {}

impl<S: Source> Write<S> {
    /// Writes `source` to the start of `target`, which must be at least as long.
    #[inline(always)]
    pub fn new(source: S, target: RemoteSlice) -> Self {
        Self { work: WorkRequest::new(Operation::Write, sys::IBV_WR_RDMA_WRITE, target), data: source }
    }

    notifying!(IBV_WR_RDMA_WRITE_WITH_IMM);
}

request! {
    /// Sends bytes into the next receive that the peer has posted.
    #[doc(alias = "IBV_WR_SEND", alias = "ibv_wr_send")]
    Message[S][S: Source], 'static, S
}

impl<T: Connected, S: Source> Request<T> for Message<S> {}

impl<S: Source> Message<S> {
    /// Sends `source`.
    #[inline(always)]
    pub fn new(source: S) -> Self {
        Self {
            work: WorkRequest::new(Operation::Send, sys::IBV_WR_SEND, RemoteSlice::default()),
            data: source,
        }
    }

    notifying!(IBV_WR_SEND_WITH_IMM);

    /// Also ends the peer's [`Loan`](crate::Loan) of `remote`, which must be a
    /// [window](crate::Loan::is_window).
    /// A message has this or immediate data, whichever was asked for last.
    #[inline(always)]
    #[doc(alias = "IBV_WR_SEND_WITH_INV")]
    pub fn invalidating(mut self, remote: RemoteSlice) -> Self {
        (self.work.opcode, self.work.word) = (sys::IBV_WR_SEND_WITH_INV, remote.key());
        self
    }
}

request! {
    /// Sends at most one MTU to any [`Connectionless`] queue pair or multicast group.
    Datagram['a, S]['a, S: Source], 'a, S
}

impl<S: Source> Request<Connectionless> for Datagram<'_, S> {}

impl<'a, S: Source> Datagram<'a, S> {
    /// Sends `source` to `address`, which the queue keeps alive for as long as it needs it.
    #[inline(always)]
    pub fn new(source: S, address: &'a AddressHandle) -> Self {
        Self { work: WorkRequest { address: Some(address), ..Message::new(()).work }, data: source }
    }

    notifying!(IBV_WR_SEND_WITH_IMM);
}

request! {
    /// Reads from a peer's memory, without its program taking part.
    #[doc(alias = "IBV_WR_RDMA_READ", alias = "ibv_wr_rdma_read")]
    Read[S][S: Sink], 'static, S
}

impl<S: Sink> Request<Reliable> for Read<S> {}

impl<S: Sink> Read<S> {
    /// Reads all of `source` into `sink`, whose capacity must hold it.
    #[inline(always)]
    pub fn new(sink: S, source: RemoteSlice) -> Self {
        Self { work: WorkRequest::new(Operation::Read, sys::IBV_WR_RDMA_READ, source), data: sink }
    }
}

request! {
    /// Replaces a peer's 64-bit word if it holds the value expected.
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    CompareSwap[][], 'static, Buffer
}

impl Request<Reliable> for CompareSwap {}

impl CompareSwap {
    /// Acts on the first 8 bytes of `target`. [`Done::previous`](crate::Done::previous) reads the
    /// old value from `result`. Both must be aligned to 8 bytes.
    #[inline]
    pub fn new(result: Buffer, target: RemoteSlice, expected: u64, new: u64) -> Self {
        let work = WorkRequest::new(Operation::Atomic, sys::IBV_WR_ATOMIC_CMP_AND_SWP, target);
        Self { work: WorkRequest { operands: [expected, new], ..work }, data: result }
    }
}

request! {
    /// Adds to a peer's 64-bit word, wrapping on overflow.
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    FetchAdd[][], 'static, Buffer
}

impl Request<Reliable> for FetchAdd {}

impl FetchAdd {
    /// Acts on the first 8 bytes of `target`. [`Done::previous`](crate::Done::previous) reads the
    /// old value from `result`. Both must be aligned to 8 bytes.
    #[inline]
    pub fn new(result: Buffer, target: RemoteSlice, amount: u64) -> Self {
        let work = WorkRequest::new(Operation::Atomic, sys::IBV_WR_ATOMIC_FETCH_AND_ADD, target);
        Self { work: WorkRequest { operands: [amount, 0], ..work }, data: result }
    }
}

request! {
    /// Opens a [`Loan`](crate::Loan) to the peer. Put it ahead of the message that tells the peer about it.
    #[doc(alias = "IBV_WR_BIND_MW", alias = "ibv_wr_bind_mw")]
    Bind['a]['a], 'a, ()
}

impl Request<Reliable> for Bind<'_> {}

impl<'a> Bind<'a> {
    pub(crate) fn from_work(work: WorkRequest<'a>) -> Self {
        Self { work, data: () }
    }
}

request! {
    /// Ends a [`Loan`](crate::Loan) from this side. Its `Done` goes to [`reclaim`](crate::QueuePair::reclaim).
    #[doc(alias = "IBV_WR_LOCAL_INV", alias = "ibv_wr_local_inv")]
    Invalidate['a]['a], 'a, ()
}

impl Request<Reliable> for Invalidate<'_> {}

impl<'a> Invalidate<'a> {
    pub(crate) fn from_work(work: WorkRequest<'a>) -> Self {
        Self { work, data: () }
    }
}
