//! What a queue remembers of a request, and gives back when it is over.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::datagram::Sender;
use crate::completion::Completion;
use crate::error::{Error, Outcome, Rejected, Result, Status};
use crate::memory::Buffer;
use crate::request::Operation;
use crate::sys;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Marks: u8 {
        /// Another record of the same request follows.
        const MORE = 1;
        /// `word` is immediate data.
        const IMMEDIATE = 1 << 1;
        /// `word` is a key that the peer invalidated.
        const INVALIDATED = 1 << 2;
        /// An RDMA write used up the receive, and left its buffer alone.
        const WRITTEN = 1 << 3;
    }
}

/// One buffer of a request, or the request alone if it has none.
#[repr(C)] // In this order a new record takes five stores.
pub(super) struct Record {
    pub(super) id: u64,
    pub(super) tag: u64,
    pub(super) buffer: Option<Buffer>,
    pub(super) operation: Operation,
    pub(super) marks: Marks,
    /// Means something only once the request is over. A send starts as `Done`, so that a later
    /// successful completion need not touch the record. A receive starts as `Skipped`.
    pub(super) outcome: Outcome,
    /// Immediate data or a key, as `marks` or `operation` say.
    pub(super) word: u32,
    /// The length that a receive's completion reported. For any other request, [`Done::distance_from_failure`].
    pub(super) received: u32,
}

impl Record {
    #[inline]
    pub(super) fn new(id: u64, tag: u64, operation: Operation, buffer: Option<Buffer>) -> Self {
        let outcome = if operation == Operation::Receive { Outcome::Skipped } else { Outcome::Done };
        Self { id, tag, buffer, outcome, operation, marks: Marks::empty(), word: 0, received: 0 }
    }

    /// Stands for a request that has no record.
    #[inline]
    pub(super) fn bare(outcome: Outcome) -> Self {
        Self { outcome, ..Self::new(0, 0, Operation::Unrecorded, None) }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        #[cold]
        fn failure(outcome: Outcome, operation: Operation, capacity: Option<usize>) -> Error {
            let noun = operation.noun();
            let too_short =
                matches!(outcome, Outcome::Failed(Status::LOCAL_LENGTH | Status::LOCAL_OPERATION));
            outcome.error(match capacity.filter(|_| too_short && operation == Operation::Receive) {
                Some(capacity) => format!("complete {noun} into a buffer of {capacity} bytes").into(),
                None => format!("complete {noun}").into(),
            })
        }
        if self.outcome.is_done() {
            return Ok(());
        }
        Err(failure(self.outcome, self.operation, self.buffer.as_ref().map(Buffer::capacity)))
    }

    /// Records a successful receive. The buffer takes what it can of the `left` bytes, which are counted down.
    #[inline]
    pub(super) fn receive(&mut self, completion: &Completion, left: &mut usize, invalidation_flags: u32) {
        let (raw, word) = (completion.as_raw(), completion.immediate_or_key());
        self.outcome = Outcome::Done;
        self.received = raw.byte_len;
        if raw.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
            (self.marks, self.word) = (self.marks | Marks::IMMEDIATE, u32::from_be(word));
        } else if raw.wc_flags & invalidation_flags != 0 {
            (self.marks, self.word) = (self.marks | Marks::INVALIDATED, word);
        }
        if raw.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
            (self.marks, *left) = (self.marks | Marks::WRITTEN, 0);
        }
        *left -= self.buffer.as_mut().map_or(0, |buffer| buffer.fill_to(*left));
    }

    /// Sets an outcome other than success. A buffer that was to be filled holds nothing then.
    pub(super) fn end_with(&mut self, outcome: Outcome) {
        self.outcome = outcome;
        if let Some(buffer) = self.buffer.as_mut().filter(|_| self.operation.fills()) {
            buffer.truncate(0);
        }
    }
}

/// A request that is over: its tag, its outcome, and the buffer that it owned.
///
/// There is one for every request that has a tag or a buffer, or that has a completion of its own.
/// A request with several buffers gives one for each, in order.
#[must_use = "the request may have failed: call `check`"]
pub struct Done {
    pub(super) record: Record,
    /// Of a datagram that was received.
    pub(super) sender: Option<Arc<Sender>>,
}

impl Done {
    #[inline(always)]
    pub(super) fn new(record: Record) -> Self {
        Self { record, sender: None }
    }

    /// Takes the peer's word that a send or a write has arrived. Of any other request, that proves nothing.
    pub(crate) fn confirm(&mut self) {
        if matches!(self.record.operation, Operation::Send | Operation::Write) {
            self.record.outcome = Outcome::Done;
        }
    }

    /// The request's tag; 0 if it had none.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.record.tag
    }

    /// What is known about the request.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        self.record.outcome
    }

    /// `Ok` if the request is known to have succeeded.
    ///
    /// # Errors
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), explaining the status or the first
    /// failure behind it.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.record.check()
    }

    /// Whether it is a receive, and not a request of the send queue.
    #[inline]
    pub fn is_receive(&self) -> bool {
        self.record.operation == Operation::Receive
    }

    /// Whether it is the last one of its request. Only a request with several buffers has others.
    #[inline]
    pub fn is_last(&self) -> bool {
        !self.record.marks.contains(Marks::MORE)
    }

    /// The buffer, if the request owned one. After a receive, read or atomic, its length is what
    /// arrived: nothing, unless the request succeeded.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.record.buffer.as_ref()
    }

    /// Takes the buffer, whatever the outcome.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.record.buffer
    }

    /// The buffer of a request that succeeded.
    ///
    /// # Errors
    /// Those of [`check`](Self::check), with the buffer; also if the request owned none.
    #[inline]
    pub fn finish(self) -> Result<Buffer, Rejected<Buffer>> {
        match (self.check(), self.into_buffer()) {
            (Ok(()), Some(buffer)) => Ok(buffer),
            (Err(error), Some(buffer)) => Err(Rejected::new(error, buffer)),
            (outcome, None) => Err(Rejected::kept(outcome.err().unwrap_or_else(|| {
                Error::invalid("take a request's buffer", "it succeeded, but owned none")
                    .with_help("use `check`")
            }))),
        }
    }

    /// The tag, the outcome and the buffer.
    #[inline]
    pub fn into_parts(self) -> (u64, Outcome, Option<Buffer>) {
        (self.record.tag, self.record.outcome, self.record.buffer)
    }

    /// The immediate data that came with a received message or write.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.record.marks.contains(Marks::IMMEDIATE).then_some(self.record.word)
    }

    /// How many bytes a peer wrote, if this receive was used up by an RDMA write with immediate data.
    pub fn written(&self) -> Option<usize> {
        self.record.marks.contains(Marks::WRITTEN).then_some(self.record.received as usize)
    }

    /// The key of the [`Loan`](crate::Loan) that a received message ended.
    pub fn invalidated(&self) -> Option<u32> {
        self.record.marks.contains(Marks::INVALIDATED).then_some(self.record.word)
    }

    /// What the remote word held before a successful atomic operation.
    pub fn previous(&self) -> Option<u64> {
        let buffer = self.buffer().filter(|_| self.record.operation == Operation::Atomic)?;
        buffer.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// Who sent a received datagram.
    pub fn sender(&self) -> Option<&Sender> {
        self.sender.as_deref()
    }

    /// Whether it stands for a request that had neither tag nor buffer.
    #[inline]
    pub(crate) fn is_unrecorded(&self) -> bool {
        self.record.operation == Operation::Unrecorded
    }

    /// How many places ahead of it in the send queue a request failed, if none in between has a result. Otherwise 0.
    pub(crate) fn distance_from_failure(&self) -> usize {
        self.record.received as usize
    }

    /// The id that the request had in its queue.
    pub(crate) fn id(&self) -> u64 {
        self.record.id
    }

    /// The key, if the request was an [`Invalidate`](crate::Invalidate).
    pub(crate) fn invalidated_locally(&self) -> Option<u32> {
        (self.record.operation == Operation::Invalidate).then_some(self.record.word)
    }
}

impl fmt::Debug for Done {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Done")
            .field("operation", &self.record.operation)
            .field("tag", &self.tag())
            .field("outcome", &self.outcome())
            .field("buffer", &self.buffer())
            .finish_non_exhaustive()
    }
}
