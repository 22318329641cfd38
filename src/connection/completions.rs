//! Taking in what the adapter has completed.

use std::sync::Arc;

use super::engine::{CONFIRMATION, CONTROL, DETACHED, Engine, RUN};
use super::slots::State;
use crate::completion::{CompletionQueue, Scratch};
use crate::error::{ErrorKind, Outcome, Result, Status};
use crate::protocol::Request;
use crate::queue::{Done, QueuePair};

/// How many completions one poll takes.
const BATCH: usize = 16;

/// A completion queue that serves only this connection, and so needs no search for whose each entry is.
pub(super) struct OwnQueue {
    queue: Arc<CompletionQueue<'static>>,
    /// Invariant: it is empty between polls.
    scratch: Scratch,
}

/// What a poll found.
#[derive(PartialEq, Eq)]
enum Polled {
    All,
    /// As many as one poll takes.
    Batch,
    Failure,
}

impl OwnQueue {
    pub(super) fn new(queue: &Arc<CompletionQueue<'static>>) -> Self {
        Self { queue: Arc::clone(queue), scratch: Scratch::new(BATCH) }
    }

    /// Polls once. The results wait in `pair`, where each request has a record since it has a tag.
    #[inline]
    fn poll(&mut self, pair: &mut QueuePair<'static>) -> Result<Polled> {
        let completions = self.queue.poll(&mut self.scratch)?;
        let mut polled = if completions.len() < BATCH { Polled::All } else { Polled::Batch };
        for completion in completions {
            if completion.status() != Status::SUCCESS {
                polled = Polled::Failure;
            }
            // Like `try_wait`, this passes over an entry that is for no request in flight.
            let _ = pair.complete(completion);
        }
        Ok(polled)
    }
}

impl Engine {
    pub(super) fn take_completions(&mut self) {
        while let (Some(own), Some(pair)) = (&mut self.own_queue, &mut self.pair) {
            let polled = match own.poll(pair) {
                Ok(Polled::Failure) => break,
                Ok(polled) => polled,
                Err(error) => return self.protocol.fail(error),
            };
            self.take_messages();
            if self.pair.as_ref().is_some_and(QueuePair::has_done) {
                self.take_other_results();
            }
            if polled == Polled::All {
                return;
            }
        }
        self.search_completions();
    }

    /// A short way for the usual results: copies that the peer has acknowledged, and its messages.
    #[inline(always)]
    fn take_messages(&mut self) {
        while let Some(pair) = &mut self.pair
            && let Some(buffer) = pair.take_sent(DETACHED)
        {
            self.activity += 1;
            self.protocol.completed(Request::Transfer);
            self.message_pool.put_back(buffer);
        }
        while let Some(pair) = &mut self.pair
            && let Some((buffer, header)) = pair.take_received()
        {
            self.activity += 1;
            self.arrived(header, buffer);
        }
    }

    #[inline(never)]
    fn take_other_results(&mut self) {
        while self.pair.as_mut().is_some_and(|pair| pair.take_success(RUN)) {
            self.activity += 1;
            self.run_ended();
        }
        while self.pair.as_ref().is_some_and(QueuePair::has_done)
            && let Some(done) = self.pair.as_mut().and_then(|pair| pair.take_done().next())
        {
            self.completed(done);
        }
    }

    /// For a shared queue, and after a failure: all sends come first, since theirs is the better reason.
    #[inline(never)]
    fn search_completions(&mut self) {
        while let Some(result) = self.pair.as_mut().and_then(|pair| pair.try_wait().transpose()) {
            match result {
                Ok(done) => self.completed(done),
                Err(error) => return self.protocol.fail(error),
            }
        }
    }

    pub(super) fn completed(&mut self, mut done: Done) {
        self.activity += 1;
        match done.outcome() {
            Outcome::Done => {}
            // On iWARP the flush comes before the connection manager's word.
            Outcome::Flushed(None) if self.protocol.is_iwarp() => {
                self.disconnected();
                self.confirm_by_credits(&mut done);
            }
            _ => self.fail_if(done.check().map_err(|error| error.with_kind(ErrorKind::ConnectionLost))),
        }
        match done.tag() {
            _ if done.is_receive() => {
                let header = done.immediate().filter(|_| done.written().is_none());
                if let Ok(buffer) = done.finish() {
                    self.arrived(header, buffer);
                }
            }
            // Of a run that failed, all but the last request.
            _ if done.is_unrecorded() => {}
            CONFIRMATION => {}
            RUN => self.run_ended_with(Some(&done)),
            CONTROL => self.protocol.completed(Request::Control),
            DETACHED => {
                self.protocol.completed(Request::Transfer);
                self.note_unnoticed(&done);
                if let Some(buffer) = done.into_buffer() {
                    self.message_pool.put_back(buffer);
                }
            }
            slot if matches!(self.slots.state(slot as usize), State::Lent(_)) => {
                self.protocol.completed(Request::Control);
                self.invalidated(slot as usize, Some(&done));
            }
            slot => self.transferred(slot as usize, done),
        }
    }

    /// Counts a flushed send or write as done if the peer's last credits prove that it arrived.
    fn confirm_by_credits(&mut self, done: &mut Done) {
        if done.is_receive() {
            return;
        }
        while let Some(Ok(Some(received))) = self.pair.as_mut().map(|pair| pair.try_wait_for_receive()) {
            self.completed(received);
        }
        if self.protocol.oldest_has_arrived() {
            done.confirm();
        }
    }

    /// Nobody takes the result `done`.
    #[inline]
    pub(super) fn note_unnoticed(&mut self, done: &Done) {
        if !done.outcome().is_done() {
            self.protocol.lost_unnoticed();
        }
    }
}
