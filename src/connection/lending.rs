//! The loans that a program holds, and the operations that start and end them.

use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use super::link::{Claim, Timeout};
use super::loans::{LEND, RECLAIM};
use super::{Line, Link};
use crate::error::{Error, Rejected, Result};
use crate::memory::{Access, Buffer, FrozenRange, Lent, RemoteSlice};

/// A buffer that the peer of a connection may use until it settles the loan.
///
/// Dropping it, as a timeout does, *parks* the buffer: the peer's key stays good, so that a late
/// write does not break the connection, and the buffer is dropped once the peer settles or the
/// connection ends.
#[must_use = "dropping it parks the buffer"]
pub struct Loan(AnyLoan);

/// Bytes of a [`Frozen`](crate::Frozen) that the peer of a connection may read until it settles the loan. Any number of
/// connections can have the same bytes at once.
///
/// It holds a clone of the `Frozen`. Dropping it parks that, as for a [`Loan`], and harms no other loan.
#[must_use = "dropping it parks the loan"]
pub struct SharedLoan(AnyLoan);

/// A loan of either kind.
pub(crate) struct AnyLoan {
    claim: Claim<Arc<Link>>,
    remote: RemoteSlice,
}

macro_rules! loan_methods {
    ($($name:ident)*) => {$(
        impl $name {
            /// The memory, as the peer sees it.
            pub fn remote(&self) -> RemoteSlice {
                self.0.remote
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("len", &self.0.remote.len()).finish_non_exhaustive()
            }
        }
    )*};
}

loan_methods!(Loan SharedLoan);

impl Link {
    /// Lends `lent` with a message that is `head` and then `body`. Calls `posted` if the peer may get that.
    pub(crate) async fn lend_any(
        self: &Arc<Self>,
        timeout: Timeout,
        lent: Lent,
        [head, body]: [&[u8]; 2],
        mut posted: impl FnMut(),
    ) -> Result<AnyLoan, Rejected<Lent>> {
        if let Err(error) = self.check_message(head.len() + body.len(), true) {
            return Err(Rejected::new(error, lent));
        }
        let start = |engine: &mut Engine, lent| engine.noting(&mut posted, |engine| engine.lend(lent, head, body));
        let (slot, remote) = self.begin(timeout, LEND, Line::Loan, lent, start).await?;
        Ok(AnyLoan { claim: Claim::new(Arc::clone(self), slot), remote })
    }

    /// Gets what was lent back: when the peer has settled it or, if `forced`, as soon as can be.
    pub(crate) async fn reclaim_any(
        &self,
        timeout: Timeout,
        loan: AnyLoan,
        forced: bool,
    ) -> Result<Lent, Rejected<Lent>> {
        if !loan.claim.is_on(self) {
            return Err(Rejected::kept(Error::invalid(RECLAIM, "it was lent on another connection")));
        }
        let attempt = |engine: &mut Engine, slot| engine.reclaim(slot, forced);
        loan.claim.redeem(timeout, RECLAIM, attempt).await.map_err(Rejected::kept)?
    }

    pub(crate) async fn lend<A: Access>(
        self: &Arc<Self>,
        timeout: Timeout,
        buffer: Buffer,
        access: A,
        message: &[u8],
    ) -> Result<Loan, Rejected<Buffer>> {
        let lent = self.lend_any(timeout, Lent::owned(buffer, access), [&[], message], || ()).await;
        lent.map(Loan).map_err(|rejected| rejected.map(Lent::into_buffer))
    }

    pub(crate) async fn reclaim(&self, timeout: Timeout, loan: Loan, forced: bool) -> Result<Buffer, Rejected<Buffer>> {
        Lent::into_buffers(self.reclaim_any(timeout, loan.0, forced).await)
    }

    pub(crate) async fn lend_shared(
        self: &Arc<Self>,
        timeout: Timeout,
        source: FrozenRange<'_>,
        message: &[u8],
    ) -> Result<SharedLoan> {
        Ok(SharedLoan(self.lend_any(timeout, Lent::shared(source), [&[], message], || ()).await?))
    }

    pub(crate) async fn reclaim_shared(&self, timeout: Timeout, loan: SharedLoan, forced: bool) -> Result<()> {
        Ok(self.reclaim_any(timeout, loan.0, forced).await.map(drop)?)
    }
}
