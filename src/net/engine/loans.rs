//! Loans: from lending, through the peer's word that it is done, to getting the buffer back.

use std::mem;

use super::{Attempt, Blocked, Engine, RESERVED, State, closed};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Access, Buffer, RemoteSlice};
use crate::net::wire::{Credits, Kind};
use crate::queue::{Done, Loan};
use crate::request::Invalidate;

pub(in crate::net) const LEND: &str = "lend a buffer";
pub(in crate::net) const RECLAIM: &str = "take a lent buffer back";

pub(super) struct Lent {
    loan: Loan,
    /// Whether the peer has said that it is done.
    settled: bool,
    /// Whether its invalidation is due or posted.
    ending: bool,
}

pub(super) fn not_in_plain_mode() -> Error {
    Error::new(ErrorKind::Unsupported, LEND, "a plain connection has no loans")
        .with_help("expose a buffer of its domain, and tell the peer in a message")
}

impl Engine {
    /// Whether a loan can be made with a message of `len` bytes.
    pub(in crate::net) fn admit_loan(&self, len: usize) -> Attempt<Result<()>> {
        match self.admit_message(len, 1)? {
            Ok(()) if self.credits.is_none() => Ok(Err(not_in_plain_mode())),
            Ok(()) if self.parked > 0 && self.parked >= self.max_parked => Err(Blocked::general(
                "the peer has not settled the loans that were dropped, which have reached `max_parked`",
            )),
            admitted => Ok(admitted),
        }
    }

    /// Opens a loan and tells the peer, under one doorbell. Returns its slot.
    pub(in crate::net) fn lend<A: Access>(
        &mut self,
        buffer: Buffer,
        access: A,
        message: &[u8],
    ) -> Result<(usize, RemoteSlice), Rejected<Buffer>> {
        let Some(pair) = &mut self.pair else { return Err(Rejected::new(closed("this end"), buffer)) };
        let loan = pair.lend(buffer, access)?;
        let remote = loan.remote();
        match self.post_copy(Kind::Lending, message, Some(remote), Some(&loan)) {
            Ok(()) => {
                Ok((self.slots.claim(State::Lent(Lent { loan, settled: false, ending: false })), remote))
            }
            Err(error) => Err(loan.revoke().map_or_else(
                |_| Rejected::kept(error.clone()),
                |buffer| Rejected::new(error.clone(), buffer),
            )),
        }
    }

    /// The peer is done with `remote`. A loan that is already over is not its business.
    pub(super) fn settled(&mut self, remote: RemoteSlice) {
        for slot in 0..self.slots.len() {
            if let State::Lent(lent) = self.slots.state(slot)
                && lent.loan.remote() == remote
            {
                lent.settled = true;
                return self.end_loan(slot);
            }
        }
    }

    /// Has the loan in `slot` invalidated, whether or not the peer is done.
    pub(in crate::net) fn end_loan(&mut self, slot: usize) {
        if let State::Lent(lent) = self.slots.state(slot)
            && !mem::replace(&mut lent.ending, true)
        {
            self.ending_loans.push_back(slot);
        }
    }

    /// Keeps a dropped loan open until the peer is done with it.
    pub(super) fn park(&mut self, slot: usize) {
        if let State::Lent(lent) = self.slots.state(slot) {
            self.parked += lent.loan.remote().len();
        }
        self.slots.disown(slot);
    }

    pub(super) fn invalidate_due(&mut self) {
        while let Some(pair) = self.pair.as_mut().filter(|pair| pair.room() >= RESERVED)
            && let Some(slot) = self.ending_loans.pop_front()
        {
            if let State::Lent(lent) = self.slots.state(slot) {
                let posted = pair.post(Invalidate::new(&lent.loan).tag(slot as u64));
                self.fail_if(posted.map_err(Error::from));
            }
        }
    }

    /// Takes the buffer out of the loan in `slot`: by `proof`, or because the queue pair is gone.
    pub(super) fn invalidated(&mut self, slot: usize, proof: Option<&Done>) {
        let Lent { loan, settled, .. } = match mem::take(self.slots.state(slot)) {
            State::Lent(lent) => lent,
            other => return *self.slots.state(slot) = other,
        };
        if !self.slots.is_owned(slot) {
            self.parked -= loan.remote().len();
        }
        let buffer = match self.pair.as_mut().zip(proof) {
            Some((pair, proof)) => pair.reclaim(loan, proof),
            None => loan.revoke(),
        };
        self.slots.finish(slot, State::Returned(buffer.map_err(Error::from), settled));
    }

    pub(super) fn end_loans(&mut self) {
        (0..self.slots.len()).for_each(|slot| self.invalidated(slot, None));
    }

    /// The buffer of the loan in `slot`, once it is back. Unless `forced`, the peer must have settled it.
    pub(in crate::net) fn reclaim(
        &mut self,
        slot: usize,
        forced: bool,
    ) -> Attempt<Result<Buffer, Rejected<Buffer>>> {
        if matches!(self.slots.state(slot), State::Lent(_)) {
            let reason = if self.credits.as_ref().is_some_and(Credits::peer_is_stalled) {
                "the peer cannot settle it until this end receives the messages that are waiting"
            } else {
                "the peer has not settled it"
            };
            return Err(Blocked::on(slot, reason));
        }
        let lost = || self.over(RECLAIM).unwrap_or_else(|| closed("this end"));
        let lost = (!forced && self.is_over()).then(lost);
        Ok(match (self.slots.release(slot), lost) {
            (State::Returned(Ok(buffer), false), Some(error)) => Err(Rejected::new(error, buffer)),
            (State::Returned(buffer, _), _) => buffer.map_err(Rejected::kept),
            _ => Err(Rejected::kept(closed("this end"))),
        })
    }
}
