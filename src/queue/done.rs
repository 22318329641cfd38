//! What a queue gives back.
#![forbid(unsafe_code)]

use std::fmt;

use super::Sender;
use super::ring::Ring;
use crate::error::{Error, Outcome, Result, Status};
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
pub struct Done {
    pub(super) record: Record,
    pub(super) sender: Option<Sender>,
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
        if self.outcome().is_done() {
            return Ok(());
        }
        Err(failure(self.outcome(), self.record.operation, self.buffer().map(Buffer::capacity)))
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
    /// Those of [`check`](Self::check), and if the request owned no buffer.
    #[inline]
    pub fn finish(self) -> Result<Buffer> {
        self.check()?;
        self.into_buffer().ok_or_else(|| Error::invalid("take a request's buffer", "it owned none"))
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
        self.sender.as_ref().filter(|_| self.outcome().is_done())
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
    pub(super) ring: &'q mut Ring,
    /// The outcome of the completion's own request, until that is known to have a record.
    pub(super) own: Option<Outcome>,
}

impl Finished<'_> {
    /// Leaves every result behind `take_done`, the completion's own included.
    pub(super) fn keep(self) {
        let id = self.ring.last_retired();
        if self.ring.records.iter().take_while(|record| record.id <= id).all(|record| record.id != id) {
            self.ring.owed = self.own.or(self.ring.owed);
        }
    }
}

impl Iterator for Finished<'_> {
    type Item = Done;

    #[inline]
    fn next(&mut self) -> Option<Done> {
        match self.ring.pop() {
            Some(done) => {
                if done.record.id == self.ring.last_retired() {
                    self.own = None;
                }
                Some(done)
            }
            None => self.own.take().map(|outcome| Done { record: Record::bare(outcome), sender: None }),
        }
    }
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").finish_non_exhaustive()
    }
}
