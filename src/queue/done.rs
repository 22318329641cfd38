//! What a queue gives back.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::Sender;
use super::ring::Ring;
use crate::error::{Error, Outcome, Rejected, Result, Status};
use crate::memory::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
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
    pub(super) fn fills(self) -> bool {
        matches!(self, Self::Read | Self::Atomic | Self::Receive)
    }

    pub(super) fn noun(self) -> &'static str {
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
#[repr(C)]
pub(super) struct Record {
    pub(super) id: u64,
    pub(super) tag: u64,
    pub(super) buffer: Option<Buffer>,
    /// Holds from the moment that the request is over. A send starts as done, so that a successful
    /// completion vouches for it without a visit; a receive starts as skipped.
    pub(super) outcome: Outcome,
    pub(super) operation: Operation,
    pub(super) marks: Marks,
    pub(super) word: u32,
    pub(super) received: u32,
    /// Apart from the record, so that other transports do not pay for its size.
    pub(super) sender: Option<Arc<Sender>>,
}

impl Record {
    #[inline]
    pub(super) fn new(id: u64, tag: u64, operation: Operation, buffer: Option<Buffer>) -> Self {
        let outcome = if operation == Operation::Receive { Outcome::Skipped } else { Outcome::Done };
        Self {
            id,
            tag,
            buffer,
            outcome,
            operation,
            marks: Marks::empty(),
            word: 0,
            received: 0,
            sender: None,
        }
    }

    /// Stands for a request that has no record.
    #[inline]
    pub(super) fn bare(outcome: Outcome) -> Self {
        Self { outcome, ..Self::new(0, 0, Operation::Unrecorded, None) }
    }

    #[inline]
    fn check(&self) -> Result<()> {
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

    /// Sets an outcome other than success. A buffer that was to be filled holds nothing then.
    pub(super) fn settle(&mut self, outcome: Outcome) {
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
}

impl Done {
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

    /// The key of the [`Loan`](super::Loan) that a received message ended.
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
        self.record.sender.as_deref().filter(|_| self.outcome().is_done())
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

/// The requests that one completion ended: the unsignalled ones before it, then its own.
///
/// Their outcomes are already recorded. Tags and buffers that the program does not take come with
/// the next completion, or from `take_done`.
#[must_use = "it holds the outcomes and the buffers"]
pub struct Finished<'q> {
    ring: &'q mut Ring,
    /// Whether the completion's own request is still to be reported, should it have no record.
    own: bool,
    /// Whether the completion's own request failed.
    failed: bool,
    /// The id of the last record given out.
    seen: u64,
}

impl<'q> Finished<'q> {
    /// `own` says that the request just retired must be reported even if it has no record.
    #[inline(always)]
    pub(super) fn new(ring: &'q mut Ring, own: bool, failed: bool) -> Self {
        Self { ring, own, failed, seen: 0 }
    }

    #[inline]
    fn own_outcome(&self) -> Outcome {
        self.ring.failure.filter(|_| self.failed).unwrap_or(Outcome::Done)
    }

    /// `Ok` if every one of the requests succeeded. Their buffers are dropped, and so return to their pools.
    ///
    /// # Errors
    /// Those of [`Done::check`], for the first that did not. That request and the later ones wait
    /// behind `take_done`.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        self.drain(drop)
    }

    /// As [`check`](Self::check), but appends the buffers to `free`, for the next requests.
    ///
    /// # Errors
    /// Those of `check`.
    #[inline(always)]
    pub fn recycle(self, free: &mut Vec<Buffer>) -> Result<()> {
        self.drain(|buffer| free.push(buffer))
    }

    #[inline(always)]
    fn drain(mut self, visit: impl FnMut(Buffer)) -> Result<()> {
        if self.ring.pop_succeeded(&mut self.seen, visit) && !self.failed {
            return Ok(());
        }
        Self::first_failure(self.ring, self.own, self.failed, self.seen)
    }

    /// Takes the fields one by one, so that the fast path need not keep them in memory.
    #[cold]
    #[inline(never)]
    fn first_failure(ring: &'q mut Ring, own: bool, failed: bool, seen: u64) -> Result<()> {
        let this = Self { ring, own, failed, seen };
        let bare = Record::bare(this.own_outcome());
        let outcome = this
            .ring
            .records
            .front()
            .filter(|record| record.id <= this.ring.last_retired())
            .unwrap_or(&bare)
            .check();
        this.keep();
        outcome
    }

    /// Whether the completion's own request has been neither given out nor passed by as a record.
    #[inline]
    fn owes_own(&self) -> bool {
        self.own && self.seen != self.ring.last_retired()
    }

    /// Leaves every result behind `take_done`, the completion's own included.
    pub(super) fn keep(self) {
        let id = self.ring.last_retired();
        let recorded =
            self.ring.records.iter().take_while(|record| record.id <= id).any(|record| record.id == id);
        if self.owes_own() && !recorded {
            self.ring.owed = Some(self.own_outcome());
        }
    }
}

impl Iterator for Finished<'_> {
    type Item = Done;

    #[inline(always)]
    fn next(&mut self) -> Option<Done> {
        if let Some(done) = self.ring.pop() {
            self.seen = done.record.id;
            return Some(done);
        }
        let owed = self.owes_own();
        self.own = false;
        owed.then(|| Done { record: Record::bare(self.own_outcome()) })
    }
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").finish_non_exhaustive()
    }
}
