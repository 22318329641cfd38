//! What a message from the peer means.

use std::mem;

use super::wire::{Credits, HEADER_LEN, Kind, credits_in, read_header};
use super::{FirstSend, Phase, Protocol};
use crate::error::{Error, ErrorKind};
use crate::memory::RemoteSlice;

/// What a message says about a loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoanNote {
    /// The peer lends this.
    Lent(RemoteSlice),
    /// The peer is done with this one of ours.
    Settled(RemoteSlice),
}

/// What to do with a receive that has been filled.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// Its first `len` bytes are for the program.
    Message { len: usize, note: Option<LoanNote> },
    /// It was for the protocol: post it again.
    Control,
    /// The peer has broken the protocol: drop it.
    Broken,
}

impl Protocol {
    /// A send with this immediate data and these bytes has arrived.
    #[inline(always)]
    pub(crate) fn arrived(&mut self, header: Option<u32>, bytes: &[u8]) -> Arrival {
        if let Some(arrival) = self.usual_message(header, bytes.len()) {
            return arrival;
        }
        self.any_arrival(header, bytes)
    }

    /// A short way for nearly all arrivals: a proper message of version 1, without a loan, on an open connection.
    /// With `None` it has changed nothing.
    #[inline(always)]
    fn usual_message(&mut self, header: Option<u32>, len: usize) -> Option<Arrival> {
        let count = credits_in(header?, Kind::Message)?;
        let is_usual = matches!(self.phase, Phase::Open) && !self.settings.iwarp && !self.peer_finished;
        let credits = self.credits.as_mut().filter(|_| is_usual && len <= self.settings.message_size)?;
        credits.received(Kind::Message, count).ok().map(|()| Arrival::Message { len, note: None })
    }

    #[inline(never)]
    fn any_arrival(&mut self, header: Option<u32>, bytes: &[u8]) -> Arrival {
        let is_first = mem::replace(&mut self.first_send, FirstSend::Past) == FirstSend::Awaited;
        // Data can overtake the connection manager's word.
        self.established();
        if self.peer_misbehaved {
            return Arrival::Broken;
        }
        self.read(header, bytes, is_first).unwrap_or_else(|cause| {
            self.peer_misbehaved = true;
            self.fail(Error::new(ErrorKind::Protocol, "", format!("the peer broke the protocol: {cause}")));
            Arrival::Broken
        })
    }

    fn read(&mut self, header: Option<u32>, bytes: &[u8], is_first: bool) -> Result<Arrival, &'static str> {
        let Some(credits) = &mut self.credits else {
            self.free_receives -= 1;
            self.ran_out = self.settings.iwarp && self.free_receives <= 0;
            return Ok(Arrival::Message { len: bytes.len(), note: None });
        };
        let (bytes, header) = match bytes.split_last_chunk::<HEADER_LEN>() {
            Some((payload, &header)) if self.settings.iwarp => (payload, Some(u32::from_be_bytes(header))),
            _ => (bytes, header),
        };
        let (kind, count) = header.and_then(read_header).ok_or("it sent something that is not a message")?;
        credits.received(kind, count)?;
        self.receipts.iter_mut().for_each(|receipts| receipts.returned(count));
        let (len, remote) = match kind {
            // Neither takes a credit, so nothing else would limit them.
            Kind::Credits if count == 0 && !is_first => {
                return Err("it sent a credit message without credits");
            }
            Kind::End if self.peer_finished => return Err("it ended the connection twice"),
            Kind::Credits | Kind::End => {
                self.peer_finished |= kind == Kind::End;
                return Ok(Arrival::Control);
            }
            _ if self.peer_finished => return Err("it sent a message after its last"),
            Kind::Message => (bytes.len(), None),
            Kind::Lending | Kind::Settling => {
                let len = bytes.len().saturating_sub(RemoteSlice::ENCODED_LEN);
                let remote =
                    RemoteSlice::from_bytes(&bytes[len..]).map_err(|_| "it described a loan wrongly")?;
                (len, Some(remote))
            }
        };
        if len > self.settings.message_size {
            return Err("it sent a message that is too long");
        }
        let note = remote.map(|remote| match kind {
            Kind::Lending => LoanNote::Lent(remote),
            _ => LoanNote::Settled(self.loans.settle(remote)),
        });
        Ok(Arrival::Message { len, note })
    }

    /// Whether the peer can send a message that finds no receive, and so end the connection.
    #[inline]
    pub(crate) fn can_overrun(&self) -> bool {
        self.settings.iwarp && self.is_plain()
    }

    /// The program took a message, and a receive was posted in its place. If the peer [can
    /// overrun](Self::can_overrun) us, every message that came before that receive was posted has been handed in.
    #[inline]
    pub(crate) fn taken(&mut self) {
        match &mut self.credits {
            Some(credits) => credits.freed(),
            None => self.free_receives += 1,
        }
    }

    /// Whether enough receives are free for a message that only says so.
    #[inline]
    pub(crate) fn credits_are_due(&self) -> bool {
        self.credits.as_ref().is_some_and(Credits::are_due) && !self.peer_finished
    }

    /// Whether the peer can send nothing until the program takes messages.
    pub(crate) fn peer_is_stalled(&self) -> bool {
        self.credits.as_ref().is_some_and(Credits::peer_is_stalled)
    }
}
