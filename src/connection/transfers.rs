//! Requests that a caller waits for: writes, reads, and messages that are sent without a copy.

use std::mem;
use std::sync::Arc;

use super::engine::{Attempt, Blocked, Engine};
use super::posting::{Framing, Posted, post_alone};
use super::slots::{SharedSource, State};
use crate::error::{ErrorKind, Outcome, Rejected, Result, Status};
use crate::memory::{Buffer, FrozenRange, RemoteSlice};
use crate::protocol::wire::Kind;
use crate::protocol::{Protocol, Request, closed};
use crate::queue::{Done, QueuePair};
use crate::request::{Read, Registered, Source, Write};

pub(super) const UNANSWERED: &str = "the peer's adapter has not answered";

impl Engine {
    /// Posts the request that `post` makes with the tag given, and returns its slot. `count` tells the protocol.
    fn start<B>(
        &mut self,
        state: State,
        count: impl FnOnce(&mut Protocol),
        post: impl FnOnce(&Framing, &mut QueuePair<'static>, u64) -> Posted<B>,
    ) -> Result<usize, Rejected<B>> {
        let Some(pair) = &mut self.pair else { return Err(Rejected::kept(closed("this end"))) };
        let slot = self.slots.claim(state);
        let broken = match post(&self.framing, pair, slot as u64) {
            Ok(outcome) => {
                count(&mut self.protocol);
                outcome.err()
            }
            Err(rejected) => {
                self.slots.discard(slot, &mut self.later);
                if matches!(rejected.kind(), ErrorKind::Broken | ErrorKind::ConnectionLost) {
                    let error = self.end_after_post(rejected.error().clone(), "post a request");
                    return Err(rejected.with_error(error));
                }
                return Err(rejected);
            }
        };
        // The caller hears of that with the request's result, which has its buffer.
        broken.into_iter().for_each(|error| _ = self.end_after_post(error, ""));
        Ok(slot)
    }

    pub(super) fn start_send(&mut self, buffer: Buffer) -> Result<usize, Rejected<Buffer>> {
        let len = buffer.len();
        self.send(buffer, len, None)
    }

    pub(super) fn start_frozen_send(&mut self, source: FrozenRange<'_>) -> Result<usize, Rejected<()>> {
        self.send(source, source.len, Some(Arc::clone(source.buffer)))
    }

    fn send<S: Registered>(
        &mut self,
        source: S,
        len: usize,
        shared: SharedSource,
    ) -> Result<usize, Rejected<S::Returned>> {
        let (header, fenced) = (self.protocol.header(Kind::Message), self.protocol.needs_fence());
        let (state, count) =
            (State::InFlight(Request::Transfer, shared), |it: &mut Protocol| it.sent(Kind::Message, len));
        let started =
            self.start(state, count, |framing, pair, tag| match framing.registered_trailer(header) {
                None => framing.post(pair, None, framing.message(source, header, fenced).tag(tag)),
                Some(trailer) => framing
                    .post(pair, None, framing.message((source, trailer), header, fenced).tag(tag))
                    .map_err(|rejected| rejected.map(|(source, ())| source)),
            });
        started.inspect(|_| self.stats.sent(len))
    }

    pub(super) fn start_write(
        &mut self,
        buffer: Buffer,
        target: RemoteSlice,
    ) -> Result<usize, Rejected<Buffer>> {
        let len = buffer.len();
        self.write(Write::new(buffer, target), len, None)
    }

    pub(super) fn start_frozen_write(
        &mut self,
        source: FrozenRange<'_>,
        target: RemoteSlice,
    ) -> Result<usize, Rejected<()>> {
        self.write(Write::new(source, target), source.len, Some(Arc::clone(source.buffer)))
    }

    fn write<S: Source>(
        &mut self,
        write: Write<S>,
        len: usize,
        shared: SharedSource,
    ) -> Result<usize, Rejected<S::Returned>> {
        let write = if self.protocol.needs_fence() { write.fenced() } else { write };
        let (state, count) = (State::InFlight(Request::Transfer, shared), |it: &mut Protocol| {
            it.posted(Request::Transfer, len)
        });
        let started = self.start(state, count, |framing, pair, tag| framing.post(pair, None, write.tag(tag)));
        started.inspect(|_| self.stats.bytes_written += len as u64)
    }

    pub(super) fn start_read(
        &mut self,
        buffer: Buffer,
        source: RemoteSlice,
    ) -> Result<usize, Rejected<Buffer>> {
        let (state, count) = (State::InFlight(Request::Read, None), |it: &mut Protocol| {
            it.posted(Request::Read, source.len())
        });
        let started =
            self.start(state, count, |_, pair, tag| post_alone(pair, Read::new(buffer, source).tag(tag)));
        started.inspect(|_| self.stats.bytes_read += source.len() as u64)
    }

    /// Takes in the result of the request in `slot`.
    pub(super) fn transferred(&mut self, slot: usize, done: Done) {
        let State::InFlight(request, shared) = self.slots.state(slot) else {
            return self.later.release(done);
        };
        let (request, shared) = (*request, mem::take(shared));
        self.protocol.completed(request);
        if !self.slots.is_owned(slot) {
            self.note_unnoticed(&done);
        }
        self.slots.finish(slot, State::Finished(done, shared), &mut self.later);
    }

    /// The outcome of the request in `slot`, and what it held, once it is over.
    pub(super) fn result(
        &mut self,
        slot: usize,
        operation: &'static str,
    ) -> Attempt<(Result<()>, Option<Buffer>, SharedSource)> {
        let over = self.protocol.over(operation);
        if over.is_none() && matches!(self.slots.state(slot), State::InFlight(..)) {
            return Err(Blocked::by(UNANSWERED));
        }
        let (done, shared) = match self.slots.release(slot, &mut self.later) {
            State::Finished(done, shared) => (done, shared),
            unfinished => {
                self.later.release(unfinished);
                return Ok((over.map_or(Ok(()), Err), None, None));
            }
        };
        let outcome = match (done.outcome(), over) {
            (Outcome::Failed(Status::RETRY_EXCEEDED), Some(error)) => Err(error),
            (Outcome::Done | Outcome::Failed(_), _) | (_, None) => {
                done.check().map_err(|error| error.with_operation(operation))
            }
            (_, Some(error)) => Err(error),
        };
        Ok((outcome, done.into_buffer(), shared))
    }

    /// Nobody waits for `slot` any more. What it holds is dropped when the adapter is done with it.
    pub(super) fn abandon(&mut self, slot: usize) {
        match self.slots.state(slot) {
            State::InFlight(..) if !self.protocol.is_over() => {
                return self.slots.disown(slot, &mut self.later);
            }
            State::Lent(loan) => {
                self.protocol.loans.park(loan.remote());
                return self.slots.disown(slot, &mut self.later);
            }
            State::Finished(done, _) if !done.outcome().is_done() => self.protocol.lost_unnoticed(),
            _ => {}
        }
        self.slots.discard(slot, &mut self.later);
    }
}
