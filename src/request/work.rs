//! The form that every request takes inside the crate.
#![forbid(unsafe_code)]

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::address::AddressHandle;
use crate::error::Result;
use crate::memory::RemoteSlice;
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Write,
    Send,
    Read,
    Atomic,
    Bind,
    Invalidate,
    Receive,
    /// A send-queue request that has no record.
    Unrecorded,
}

impl Operation {
    /// Whether the adapter writes the request's buffers.
    #[inline]
    pub(crate) fn fills(self) -> bool {
        matches!(self, Self::Read | Self::Atomic | Self::Receive)
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Write => "an RDMA write",
            Self::Send => "a send",
            Self::Read => "an RDMA read",
            Self::Atomic => "an atomic operation",
            Self::Bind => "a window's bind",
            Self::Invalidate => "a window's invalidation",
            Self::Receive => "a receive",
            Self::Unrecorded => "a request",
        }
    }
}

/// The loan that a bind or an invalidation acts on.
pub(crate) trait LoanSubject: Sync + RefUnwindSafe {
    /// Checks and notes that request `id` of the queue pair with the id `queue_pair` does `operation`
    /// to the loan. Returns what must stay alive until that request is over.
    fn admit(&self, queue_pair: u64, operation: Operation, id: u64) -> Result<Arc<dyn Any + Send + Sync>>;

    /// Fills in the fields of a bind.
    fn describe_bind(&self, request: &mut sys::ibv_send_wr);
}

/// Everything about a request but its local memory. The posting code is inlined, so that what a
/// call site does not set costs nothing.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "no program can name it")]
pub struct WorkRequest<'a> {
    pub(crate) operation: Operation,
    pub(crate) opcode: u32,
    /// Fence and solicited.
    pub(crate) flags: u32,
    pub(crate) signal: Option<bool>,
    pub(crate) tag: Option<u64>,
    pub(crate) remote: RemoteSlice,
    /// Immediate data in network order, or a key to invalidate.
    pub(crate) word: u32,
    pub(crate) operands: [u64; 2],
    /// On iWARP, the key of a read's sink, in place of its buffer's own.
    pub(crate) sink_key: Option<u32>,
    pub(crate) address: Option<&'a AddressHandle>,
    pub(crate) loan: Option<&'a (dyn LoanSubject + 'static)>,
}

impl WorkRequest<'_> {
    #[inline(always)]
    pub(crate) fn new(operation: Operation, opcode: u32, remote: RemoteSlice) -> Self {
        let (signal, tag, sink_key, address, loan) = (None, None, None, None, None);
        Self {
            operation,
            opcode,
            flags: 0,
            signal,
            tag,
            remote,
            word: 0,
            operands: [0; 2],
            sink_key,
            address,
            loan,
        }
    }

    /// A write of no bytes, which needs no key and changes nothing.
    #[inline]
    pub(crate) fn no_op() -> Self {
        Self::new(Operation::Write, sys::IBV_WR_RDMA_WRITE, RemoteSlice::default())
    }
}
