//! Messages that arrive once and in order, though any rail may lose them.
//!
//! Every rail carries every message, in order, from the oldest that the peer is not known to have. So no rail brings one
//! ahead of its turn: it is the next, or a copy to be dropped.

use std::collections::VecDeque;

use bytes::Bytes;

use super::wire::{Frame, Status, WINDOW};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Received;

#[derive(Default)]
pub(super) struct Mail {
    /// The frames from number `delivered` on.
    outbox: VecDeque<Bytes>,
    delivered: u64,
    /// How many messages the peer's program has taken.
    peer_taken: u64,
    pub(super) has_sent_end: bool,
    inbox: VecDeque<Received>,
    pub(super) arrived: u64,
    pub(super) taken: u64,
    pub(super) peer_has_ended: bool,
}

impl Mail {
    fn next_number(&self) -> u64 {
        self.delivered + self.outbox.len() as u64
    }

    /// Queues `message`, if the peer has room.
    pub(super) fn send(&mut self, message: &[u8]) -> bool {
        let has_room = self.next_number() - self.peer_taken < WINDOW;
        if has_room {
            self.outbox.push_back(Frame::Message(self.next_number(), message).encode());
        }
        has_room
    }

    pub(super) fn send_end(&mut self) {
        if !std::mem::replace(&mut self.has_sent_end, true) {
            self.outbox.push_back(Frame::End(self.next_number()).encode());
        }
    }

    /// The next frame for a rail that has carried those below `carried`, and its number.
    pub(super) fn due(&self, carried: u64) -> Option<(Bytes, u64)> {
        let number = carried.max(self.delivered);
        Some((self.outbox.get((number - self.delivered) as usize)?.clone(), number))
    }

    /// Whether the peer has the end, and so all before it.
    pub(super) fn has_delivered_end(&self) -> bool {
        self.has_sent_end && self.outbox.is_empty()
    }

    pub(super) fn has_delivered_messages(&self) -> bool {
        self.outbox.len() <= usize::from(self.has_sent_end)
    }

    pub(super) fn acknowledge(&mut self, Status { arrived, taken, .. }: Status) -> Result<()> {
        if taken > arrived || arrived > self.next_number() {
            return Err(broken("it acknowledged a message that was never sent"));
        }
        self.outbox.drain(..arrived.saturating_sub(self.delivered) as usize);
        (self.delivered, self.peer_taken) = (self.delivered.max(arrived), self.peer_taken.max(taken));
        Ok(())
    }

    /// Takes in the message with this `number`, or with `None` the end.
    pub(super) fn arrive(&mut self, number: u64, message: Option<Received>) -> Result<()> {
        if number < self.arrived {
            return Ok(());
        }
        if number > self.arrived || self.peer_has_ended || message.is_some() && number - self.taken >= WINDOW
        {
            return Err(broken("it sent a message out of turn"));
        }
        self.arrived += 1;
        self.peer_has_ended = message.is_none();
        self.inbox.extend(message);
        Ok(())
    }

    /// The next message, and whether it is time to tell the peer that it has room.
    pub(super) fn take(&mut self) -> Option<(Received, bool)> {
        let message = self.inbox.pop_front()?;
        self.taken += 1;
        Some((message, self.taken.is_multiple_of(WINDOW / 2)))
    }
}

pub(super) fn broken(cause: &str) -> Error {
    Error::new(ErrorKind::Protocol, "", format!("the peer broke the protocol of rails: {cause}"))
}
