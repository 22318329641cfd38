//! Sending and receiving messages, and reading them as a stream of bytes.

use std::io::Read;

use bytes::Buf;

use super::{Attempt, Blocked, CONTROL, DETACHED, Engine, ShutdownState, closed};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Buffer, RemoteSlice};
use crate::net::Received;
use crate::net::wire::{Kind, read_header};
use crate::queue::{Done, Loan};
use crate::request::{Bind, Message, Receive};

pub(in crate::net) const SEND: &str = "send a message";
pub(in crate::net) const RECEIVE: &str = "receive a message";
/// How much a stream takes in while its writes wait, as a socket's buffers would.
const MOST_SPILLED: usize = 1 << 20;

impl Engine {
    /// Whether a message of `len` bytes can be posted, together with `others` more requests.
    pub(in crate::net) fn admit_message(&self, len: usize, others: usize) -> Attempt<Result<()>> {
        if len > self.peer_message_size {
            return Ok(Err(Error::too_large(SEND, "its length", len as u64, self.peer_message_size as u64)
                .with_help("raise `Options::message_size` on the peer, or lend it the memory")));
        }
        if self.shutdown != ShutdownState::Open {
            return Ok(Err(closed("this end").with_operation(SEND)));
        }
        match self.admit(1 + others, SEND)? {
            Ok(()) if self.credits.as_ref().is_some_and(|credits| !credits.can_send()) => {
                Err(Blocked::general("the peer is not reading its messages"))
            }
            admitted => Ok(admitted),
        }
    }

    fn message(&self, buffer: Buffer, kind: Kind) -> Message<Buffer> {
        let message = Message::new(buffer);
        let message =
            self.credits.iter().fold(message, |message, credits| message.immediate(credits.header(kind)));
        // Fence: on this message the peer may reuse memory that an earlier read is still fetching.
        if self.reads > 0 { message.fenced() } else { message }
    }

    pub(in crate::net) fn start_send(&mut self, buffer: Buffer) -> Result<usize, Rejected<Buffer>> {
        let message = self.message(buffer, Kind::Message);
        let slot = self.start(false, |pair, tag| pair.post(message.tag(tag)))?;
        self.credits.iter_mut().for_each(|credits| credits.sent(Kind::Message));
        Ok(slot)
    }

    /// Posts a copy of `bytes`, which was admitted, and after it `remote`. With `loan`, binds that first.
    pub(super) fn post_copy(
        &mut self,
        kind: Kind,
        bytes: &[u8],
        remote: Option<RemoteSlice>,
        loan: Option<&Loan>,
    ) -> Result<()> {
        let mut buffer =
            self.message_pool.allocate(bytes.len() + remote.map_or(0, |_| RemoteSlice::ENCODED_LEN))?;
        buffer.extend_from_slice(bytes)?;
        remote.iter().try_for_each(|remote| buffer.extend_from_slice(&remote.to_bytes()))?;
        let message = self.message(buffer, kind).tag(DETACHED);
        let pair = self.pair.as_mut().ok_or_else(|| closed("this end"))?;
        let posted = match loan {
            None => pair.post(message).map_err(Error::from),
            Some(loan) => pair.batch(2).and_then(|mut batch| {
                batch.push(Bind::new(loan).tag(CONTROL))?;
                batch.push(message)?;
                batch.submit()
            }),
        };
        self.requests += 1;
        match &posted {
            Ok(()) => self.credits.iter_mut().for_each(|credits| credits.sent(kind)),
            Err(error) => self.end(error.clone()),
        }
        posted
    }

    /// Sends a copy of `bytes` without waiting for its acknowledgement; with `settled`, ends that loan.
    pub(crate) fn send_copy(&mut self, bytes: &[u8], settled: Option<RemoteSlice>) -> Attempt<Result<()>> {
        if settled.is_some() && self.credits.is_none() {
            return Ok(Err(super::loans::not_in_plain_mode()));
        }
        let kind = settled.map_or(Kind::Message, |_| Kind::Settling);
        match self.admit_message(bytes.len(), 0)?.and_then(|()| self.post_copy(kind, bytes, settled, None)) {
            // Each acknowledgement gives a buffer back.
            Err(error) if error.kind() == ErrorKind::MemoryLock && self.requests > 0 => {
                Err(Blocked::general("earlier messages hold all the memory that may be pinned"))
            }
            posted => Ok(posted),
        }
    }

    /// Takes in a finished receive.
    pub(super) fn arrived(&mut self, done: Done) {
        let header = done.immediate().filter(|_| done.written().is_none());
        let Ok(buffer) = done.finish() else { return };
        self.established();
        if let Err(cause) = self.accept_message(header, buffer) {
            self.peer_misbehaved = true;
            self.fail(Error::new(ErrorKind::Protocol, "", format!("the peer broke the protocol: {cause}")));
        }
    }

    fn accept_message(&mut self, header: Option<u32>, mut buffer: Buffer) -> Result<(), &'static str> {
        let Some(credits) = &mut self.credits else {
            self.inbox.push_back(Received { buffer, loan: None, settled: None });
            return Ok(());
        };
        if self.peer_misbehaved {
            return Ok(());
        }
        let (kind, count) = header.and_then(read_header).ok_or("it sent something that is not a message")?;
        credits.received(kind, count)?;
        let remote = match kind {
            // Neither takes a credit, so nothing else would limit them.
            Kind::Credits if count == 0 => return Err("it sent a credit message without credits"),
            Kind::End if self.peer_finished => return Err("it ended the connection twice"),
            Kind::Credits | Kind::End => {
                self.peer_finished |= kind == Kind::End;
                self.repost(buffer);
                return Ok(());
            }
            _ if self.peer_finished => return Err("it sent a message after its last"),
            Kind::Message => None,
            Kind::Lending | Kind::Settling => {
                let start = buffer.len().saturating_sub(RemoteSlice::ENCODED_LEN);
                let remote =
                    RemoteSlice::from_bytes(&buffer[start..]).map_err(|_| "it described a loan wrongly")?;
                buffer.truncate(start);
                Some(remote)
            }
        };
        if buffer.len() > self.message_size {
            return Err("it sent a message that is too long");
        }
        remote.into_iter().filter(|_| kind == Kind::Settling).for_each(|remote| self.settled(remote));
        let (loan, settled) = if kind == Kind::Lending { (remote, None) } else { (None, remote) };
        self.inbox.push_back(Received { buffer, loan, settled });
        Ok(())
    }

    fn repost(&mut self, mut buffer: Buffer) {
        buffer.clear();
        if let Some(pair) = &mut self.pair {
            let posted = pair.post_receive(Receive::new(buffer));
            self.fail_if(posted.map_err(Error::from));
        }
    }

    /// Posts `buffer` in the place of a message that the program has taken.
    fn replace(&mut self, buffer: Buffer) {
        self.repost(buffer);
        self.credits.iter_mut().for_each(|credits| credits.freed());
        if self.credits.as_ref().is_some_and(|credits| credits.are_due()) || self.fault.is_some() {
            self.progress();
        }
    }

    /// Why the inbox is empty and will stay so.
    fn no_more(&self) -> Attempt<Error> {
        let finished = self.peer_finished.then(|| closed("the peer").with_operation(RECEIVE));
        finished
            .or_else(|| self.over(RECEIVE))
            .ok_or(Blocked::general("the peer is alive, but has sent nothing"))
    }

    pub(crate) fn receive(&mut self) -> Attempt<Result<Received>> {
        // The message stays if there is no buffer to post in its place.
        let spare =
            match (!self.inbox.is_empty() && !self.is_over()).then(|| self.message_pool.take()).transpose() {
                Ok(spare) => spare,
                Err(error) => return Ok(Err(error)),
            };
        let Some(message) = self.inbox.pop_front() else { return self.no_more().map(Err) };
        spare.into_iter().for_each(|spare| self.replace(spare));
        Ok(Ok(message))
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
        self.no_more().map(|error| if error.kind() == ErrorKind::Closed { Ok(0) } else { Err(error) })
    }

    /// Sends as many of `bytes` as fit one message.
    pub(crate) fn write_stream(&mut self, bytes: &[u8]) -> Attempt<Result<usize>> {
        let count = bytes.len().min(self.peer_message_size).min(self.message_size);
        if count == 0 {
            return Ok(Ok(0));
        }
        // Two ends that both write before they read would otherwise wait for each other after a few bytes.
        let sent = self.send_copy(&bytes[..count], None);
        while sent.is_err() && self.spill.len() < MOST_SPILLED {
            let Some(message) = self.inbox.pop_front() else { break };
            self.spill.extend(&message[..]);
            self.replace(message.buffer);
        }
        // Returning credits polls, which may have brought ours.
        Ok(sent.or_else(|_| self.send_copy(&bytes[..count], None))?.map(|()| count))
    }
}
