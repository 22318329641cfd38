//! Sending and receiving messages, and reading them as a stream of bytes.

use std::io::Read;

use bytes::Buf;

use super::Received;
use super::engine::{Attempt, Blocked, Engine};
use super::posting::lost_if_stopped;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, RemoteSlice};
use crate::protocol::wire::Kind;
use crate::protocol::{Arrival, Request, Work, closed};
use crate::queue::Loan;
use crate::request::Receive;

pub(super) const SEND: &str = "send a message";
pub(super) const RECEIVE: &str = "receive a message";
pub(super) const CLOSE: &str = "close the connection";
pub(super) const NOTHING_SENT: &str = "the peer is alive, but has sent nothing";
/// How much a stream takes in while its writes wait, as a socket's buffers would.
pub(super) const MOST_SPILLED: usize = 1 << 20;

impl Engine {
    /// Posts a message that was admitted: a copy of `head`, `bytes` and `remote`. With `loan`, binds that first.
    #[inline(always)]
    pub(super) fn post_copy(
        &mut self,
        kind: Kind,
        [head, bytes]: [&[u8]; 2],
        remote: Option<RemoteSlice>,
        loan: Option<&Loan>,
    ) -> Result<()> {
        let header = self.protocol.header(kind);
        let (remote, trailer) = (remote.map(|remote| remote.to_bytes()), self.framing.trailer(header));
        let payload = head.len() + bytes.len();
        let len = payload + remote.map_or(0, |it| it.len()) + trailer.map_or(0, |it| it.len());
        let mut buffer = self.message_pool.allocate(len)?;
        if !head.is_empty() {
            buffer.extend_from_slice(head)?;
        }
        buffer.extend_from_slice(bytes)?;
        remote.iter().try_for_each(|remote| buffer.extend_from_slice(remote))?;
        trailer.iter().try_for_each(|trailer| buffer.extend_from_slice(trailer))?;
        let pair = self.pair.as_mut().ok_or_else(|| closed("this end"))?;
        let posted = self.framing.post_detached(pair, loan, buffer, header, self.protocol.needs_fence());
        // They count as posted even if that failed, since the queue pair may give results for them.
        loan.iter().for_each(|_| self.protocol.posted(Request::Control, 0));
        self.protocol.sent(kind, payload);
        posted.map(|()| self.stats.sent(payload)).map_err(|error| self.end_after_post(error, SEND))
    }

    /// Turns a lack of lockable memory into a wait, while acknowledgements are to come: each gives a buffer back.
    #[inline]
    pub(super) fn wait_for_memory<T>(&self, outcome: Result<T>) -> Attempt<Result<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::MemoryLock && self.protocol.has_transfers() => {
                Err(Blocked {
                    reason: "earlier messages hold all the memory that may be pinned",
                    completions: self.protocol.completions() + 1,
                })
            }
            outcome => Ok(outcome),
        }
    }

    /// Sends a copy of `bytes` without waiting for its acknowledgement.
    #[inline(always)]
    pub(super) fn send_copy(&mut self, bytes: &[u8]) -> Attempt<Result<()>> {
        self.send_parts([&[], bytes], None)
    }

    /// The same for a message in two parts, which ends the peer's loan if that is `settled`.
    #[inline(always)]
    pub(super) fn send_parts(
        &mut self,
        parts: [&[u8]; 2],
        settled: Option<RemoteSlice>,
    ) -> Attempt<Result<()>> {
        let kind = settled.map_or(Kind::Message, |_| Kind::Settling);
        let posted = match self.admit(Work::Message, SEND)? {
            Ok(()) => self.post_copy(kind, parts, settled, None),
            refused => refused,
        };
        self.wait_for_memory(posted)
    }

    /// Runs `send`, and calls `posted` if that gave the adapter a message, whether or not it failed.
    #[inline(always)]
    pub(super) fn noting<T>(&mut self, mut posted: impl FnMut(), send: impl FnOnce(&mut Self) -> T) -> T {
        let (before, outcome) = (self.protocol.messages_mark(), send(self));
        if self.protocol.messages_mark() != before {
            posted();
        }
        outcome
    }

    /// Takes in a receive that succeeded, with its immediate data.
    #[inline(always)]
    pub(super) fn arrived(&mut self, header: Option<u32>, mut buffer: Buffer) {
        match self.protocol.arrived(header, &buffer) {
            Arrival::Message { len, note } => {
                buffer.truncate(len);
                self.stats.received(len);
                self.inbox.push_back(Received { buffer, note });
            }
            Arrival::Control => self.repost(buffer),
            Arrival::Broken => {}
        }
    }

    #[inline(always)]
    fn repost(&mut self, mut buffer: Buffer) {
        buffer.clear();
        if let Some(pair) = &mut self.pair {
            let posted =
                pair.post_receive(Receive::new(buffer)).map_err(|error| lost_if_stopped(pair, error.into()));
            self.fail_if(posted);
        }
    }

    /// Posts `buffer` in the place of a message that the program has taken.
    #[inline(always)]
    fn replace(&mut self, buffer: Buffer) {
        self.repost(buffer);
        if self.protocol.can_overrun() {
            self.take_completions();
        }
        self.protocol.taken();
        if self.protocol.may_have_action() {
            // That makes room for credits, should earlier ones fill the send queue.
            self.poll();
        }
    }

    /// Why the inbox is empty and will stay so.
    #[inline]
    fn no_more(&self) -> Attempt<Error> {
        let error = self.protocol.has_heard_all().then(|| self.protocol.no_more(RECEIVE));
        error.flatten().ok_or(Blocked::by(NOTHING_SENT))
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self) -> Attempt<Result<Received>> {
        if self.inbox.is_empty() {
            return self.no_more().map(Err);
        }
        // The message stays if there is no buffer to post in its place.
        if !self.is_over() {
            match self.message_pool.take() {
                Ok(spare) => self.replace(spare),
                Err(error) => return self.wait_for_memory(Err(error)),
            }
        }
        self.inbox.pop_front().map(Ok).ok_or(Blocked::by(NOTHING_SENT))
    }

    /// Copies received bytes into `out`; 0 at the end of the stream.
    pub(crate) fn read_stream(&mut self, out: &mut [u8]) -> Attempt<Result<usize>> {
        let mut filled = self.spill.read(out).unwrap_or(0);
        while let Some(Received { buffer, .. }) = self.inbox.front_mut().filter(|_| self.spill.is_empty()) {
            let count = buffer.len().min(out.len() - filled);
            buffer.copy_to_slice(&mut out[filled..][..count]);
            filled += count;
            if !buffer.is_empty() {
                break;
            }
            self.inbox.pop_front().into_iter().for_each(|message| self.replace(message.buffer));
        }
        if filled > 0 || out.is_empty() {
            return Ok(Ok(filled));
        }
        match self.no_more() {
            Ok(error) if error.kind() != ErrorKind::Closed => Ok(Err(error)),
            Err(blocked) if !self.stopped_reading => Err(blocked),
            _ => Ok(Ok(0)),
        }
    }

    /// From now on, a read of the stream gives 0 instead of waiting.
    pub(crate) fn stop_reading(&mut self) {
        self.stopped_reading = true;
        self.tick();
    }

    /// Sends `bytes`, which fit one message, and returns their number.
    pub(crate) fn write_stream(&mut self, bytes: &[u8]) -> Attempt<Result<usize>> {
        if bytes.is_empty() {
            return Ok(Ok(0));
        }
        // Two ends that both write before they read would otherwise wait for each other after a few bytes.
        let sent = self.send_copy(bytes);
        while sent.is_err() && self.spill.len() < MOST_SPILLED {
            let Some(message) = self.inbox.pop_front() else { break };
            self.spill.extend(&message[..]);
            self.replace(message.buffer);
        }
        // Returning credits polls, which may have brought ours.
        Ok(sent.or_else(|_| self.send_copy(bytes))?.map(|()| bytes.len()))
    }

    /// `Ok` once the requests up to `mark` have been acknowledged, or never will be.
    fn delivered(&self, mark: u64, operation: &'static str) -> Attempt<Result<()>> {
        let waiting =
            Blocked { reason: "the peer has not acknowledged all that was sent", completions: mark };
        self.protocol.delivery(mark, operation).ok_or(waiting)
    }

    /// The same for the messages that had been sent at the first try, which sets `mark`.
    pub(crate) fn flushed(&mut self, mark: &mut Option<u64>) -> Attempt<Result<()>> {
        self.delivered(*mark.get_or_insert(self.protocol.messages_mark()), "flush the stream")
    }

    /// Says that no message follows those that are posted.
    pub(crate) fn finish_sending(&mut self) {
        self.protocol.finish_sending();
        self.tick();
    }

    /// The same, before the connection is ended.
    pub(super) fn start_closing(&mut self) {
        self.protocol.close();
        self.tick();
    }

    /// The same as `delivered` for all that was sent, after [`finish_sending`](Self::finish_sending).
    pub(crate) fn finished_sending(&mut self) -> Attempt<Result<()>> {
        self.delivered(self.protocol.closing_mark(), CLOSE)
    }

    /// Why the connection is over, or that the peer has closed its end.
    #[cfg(feature = "tokio")]
    pub(crate) fn closed(&mut self) -> Attempt<Error> {
        const OPERATION: &str = "use the connection";
        let error = self.protocol.over(OPERATION).or_else(|| self.protocol.no_more(OPERATION));
        error.ok_or(Blocked::by("it is open"))
    }
}
