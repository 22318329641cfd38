//! Loans: from lending, through the peer's word that it is done, to getting the buffer back.

use std::mem;

use super::engine::{Attempt, Blocked, Engine};
use super::posting::any_error;
use super::slots::State;
use crate::error::{Error, Rejected, Result};
use crate::memory::{Lent, RemoteSlice};
use crate::protocol::wire::Kind;
use crate::protocol::{Request, closed};
use crate::queue::Done;
use crate::request::Invalidate;

pub(super) const LEND: &str = "lend a buffer";
pub(super) const RECLAIM: &str = "take a lent buffer back";

impl Engine {
    /// Opens a loan and tells the peer, under one doorbell. Returns its slot.
    pub(super) fn lend(
        &mut self,
        lent: Lent,
        head: &[u8],
        body: &[u8],
    ) -> Result<(usize, RemoteSlice), Rejected<Lent>> {
        let Some(pair) = &mut self.pair else { return Err(Rejected::new(closed("this end"), lent)) };
        let loan = pair.lend_any(lent)?;
        let remote = loan.remote();
        if let Err(error) = self.post_copy(Kind::Lending, [head, body], Some(remote), Some(&loan)) {
            return Err(match loan.revoke_any() {
                Ok(buffer) => Rejected::new(error, buffer),
                Err(stuck) => {
                    self.later.release(stuck);
                    Rejected::kept(error)
                }
            });
        }
        let slot = self.slots.claim(State::Lent(loan));
        self.protocol.loans.open(slot, remote);
        Ok((slot, remote))
    }

    /// Posts the invalidation of the loan in `slot`.
    pub(super) fn invalidate(&mut self, slot: usize) -> Result<()> {
        self.protocol.loans.invalidating();
        let (State::Lent(loan), Some(pair)) = (self.slots.state(slot), &mut self.pair) else { return Ok(()) };
        self.protocol.posted(Request::Control, 0);
        any_error(self.framing.post(pair, None, Invalidate::new(loan).tag(slot as u64)))
    }

    /// Takes the buffer out of the loan in `slot`: by `proof`, or because the queue pair is gone.
    pub(super) fn invalidated(&mut self, slot: usize, proof: Option<&Done>) {
        let loan = match mem::take(self.slots.state(slot)) {
            State::Lent(loan) => loan,
            other => return *self.slots.state(slot) = other,
        };
        let settled = self.protocol.loans.close(loan.remote());
        let buffer = match self.pair.as_mut().zip(proof) {
            Some((pair, proof)) => pair.reclaim_any(loan, proof),
            None => loan.revoke_any(),
        };
        let buffer = buffer.map_err(|stuck| -> Error {
            let (error, loan) = stuck.into_parts();
            self.later.release(loan);
            error
        });
        self.slots.finish(slot, State::Returned(buffer, settled), &mut self.later);
    }

    /// The buffer of the loan in `slot`, once it is back. Unless `forced`, the peer must have settled it.
    pub(super) fn reclaim(&mut self, slot: usize, forced: bool) -> Attempt<Result<Lent, Rejected<Lent>>> {
        if let State::Lent(loan) = self.slots.state(slot) {
            if forced {
                self.protocol.loans.end(loan.remote());
            }
            return Err(Blocked::by(if self.protocol.peer_is_stalled() {
                "the peer cannot settle it until this end receives the messages that are waiting"
            } else {
                "the peer has not settled it"
            }));
        }
        let lost = self.protocol.over(RECLAIM).filter(|_| !forced);
        Ok(match (self.slots.release(slot, &mut self.later), lost) {
            (State::Returned(Ok(buffer), false), Some(error)) => Err(Rejected::new(error, buffer)),
            (State::Returned(buffer, _), _) => buffer.map_err(Rejected::kept),
            _ => Err(Rejected::kept(closed("this end"))),
        })
    }
}
