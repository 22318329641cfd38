//! Starting a loan, and ending it on proof.

use super::Loan;
use super::state::{InvalidatedBy, LEND, LoanCore};
use crate::error::{Rejected, Result};
use crate::inflight::Done;
use crate::memory::{Access, Buffer, Keeper, Lent, RemoteSlice, keys};
use crate::post::unregistered;
use crate::queue::pair::QueuePair;

impl QueuePair<'_> {
    /// Starts a [`Loan`] of the `len` bytes of `buffer`. It allocates a window only when none is idle.
    ///
    /// C: [`ibv_alloc_mw`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_alloc_mw.3).
    ///
    /// # Errors
    /// If the buffer is empty or not registered with the queue pair's domain, or no window or registration can be had. The
    /// buffer comes back.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn lend<A: Access>(&mut self, buffer: Buffer, access: A) -> Result<Loan, Rejected<Buffer>> {
        self.lend_any(Lent::owned(buffer, access)).map_err(|rejected| rejected.map(Lent::into_buffer))
    }

    /// The same for bytes that may be shared.
    pub(crate) fn lend_any(&mut self, mut lent: Lent) -> Result<Loan, Rejected<Lent>> {
        let (pair, address, len, access) = (&self.send.inner.core, lent.address(), lent.len(), lent.access());
        if !lent.choose_domain(pair.domain().id()) {
            return Err(Rejected::new(unregistered("it").with_operation(LEND), lent));
        }
        let window = lent
            .check_opening(access, LEND)
            .and_then(|()| if lent.takes_windows() { self.windows.take(pair, len) } else { Ok(None) });
        let core = match window {
            Ok(Some(core)) => core,
            Ok(None) => {
                let region = lent.register()?;
                let remote = RemoteSlice::local(address, len, keys(&region).1);
                let core = pair.teardown.track(LoanCore::region(pair.id, region));
                return Ok(Loan { core, remote, binding: None, first_receive: 0 });
            }
            Err(error) => return Err(Rejected::new(error, lent)),
        };
        let enclose = lent.has_neighbours() && !pair.context().quirks.sound_windows;
        // SAFETY: the window is new, or `reclaim` has detached its buffer.
        let attached = unsafe { core.attach(lent, enclose) }?;
        let receives = &self.receive.inner.ring;
        let (key, first_receive) = self.windows.next_key(attached.last_key, receives.next_id());
        // A receive that has been handed in already is older than this loan, whatever key it names.
        let first_receive = first_receive.max(receives.oldest_id());
        let remote = RemoteSlice::local(address, len, key);
        Ok(Loan { core, remote, binding: Some((attached, access)), first_receive })
    }

    /// Gives a lent buffer back. `proof` is the `Done` of the loan's `Invalidate`, or of the message
    /// with which the peer [invalidated](Done::invalidated) it; the window is then kept for the next
    /// loan. With anything less this is [`Loan::revoke`].
    ///
    /// # Errors
    /// Those of `Loan::revoke`.
    pub fn reclaim(&mut self, loan: Loan, proof: &Done) -> Result<Buffer, Rejected<Loan>> {
        self.reclaim_any(loan, proof).map(Lent::into_buffer)
    }

    pub(crate) fn reclaim_any(&mut self, loan: Loan, proof: &Done) -> Result<Lent, Rejected<Loan>> {
        let (key, id) = (loan.remote.key(), proof.id());
        let is_recent_receive = self.receive.inner.ring.has_used_since(id, loan.first_receive);
        let by = if !proof.outcome().is_done() {
            None
        } else if proof.invalidated_locally() == Some(key) {
            Some(InvalidatedBy::Request(id))
        } else {
            (proof.invalidated() == Some(key) && is_recent_receive).then_some(InvalidatedBy::Peer)
        };
        // SAFETY: `proof` succeeded and names this loan's key. If it is a receive, it is too recent to be
        // about an earlier loan with that key; if it is our request, `detach` compares its id.
        let buffer = by.and_then(|by| unsafe { loan.core.detach(self.core().id, key, by) });
        let Some(buffer) = buffer else { return loan.revoke_any() };
        self.windows.idle.push_back(loan.core);
        Ok(buffer)
    }
}
