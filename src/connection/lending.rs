//! The loans that a program holds, and the operations that start and end them.

use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use super::link::{Claim, Timeout};
use super::loans::{LEND, RECLAIM};
use super::{Line, Link};
use crate::error::{Error, Rejected, Result};
use crate::memory::{Access, Buffer, FrozenRange, Lent, RemoteSlice};
use crate::protocol::{Work, closed};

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
    /// Lends `lent` with a message that is `head` and then `body`. It stays where it is unless the peer has it, also if this
    /// is dropped. Calls `posted` if the peer may get the message.
    pub(crate) async fn lend_from(
        self: &Arc<Self>,
        timeout: Timeout,
        lent: &mut Option<Lent>,
        [head, body]: [&[u8]; 2],
        mut posted: impl FnMut(),
    ) -> Result<AnyLoan> {
        self.check_message(head.len() + body.len(), true)?;
        let attempt = |engine: &mut Engine| {
            Ok(engine.admit(Work::Loan, LEND)?.and_then(|()| {
                let value = lent.take().ok_or_else(|| closed("this end"))?;
                engine.noting(&mut posted, |engine| engine.lend(value, head, body)).map_err(|rejected| {
                    let error;
                    (error, *lent) = rejected.into_parts();
                    error
                })
            }))
        };
        let (slot, remote) = self.until(timeout, LEND, Line::Loan, attempt).await??;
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
        let mut lent = Some(Lent::owned(buffer, access));
        let loan = self.lend_from(timeout, &mut lent, [&[], message], || ()).await;
        loan.map(Loan).map_err(|error| match lent {
            Some(lent) => Rejected::new(error, lent.into_buffer()),
            None => Rejected::kept(error),
        })
    }

    pub(crate) async fn reclaim(
        &self,
        timeout: Timeout,
        loan: Loan,
        forced: bool,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let lent = self.reclaim_any(timeout, loan.0, forced).await;
        lent.map(Lent::into_buffer).map_err(|rejected| rejected.map(Lent::into_buffer))
    }

    pub(crate) async fn lend_shared(
        self: &Arc<Self>,
        timeout: Timeout,
        source: FrozenRange<'_>,
        message: &[u8],
    ) -> Result<SharedLoan> {
        self.lend_from(timeout, &mut Some(Lent::shared(source)), [&[], message], || ()).await.map(SharedLoan)
    }

    pub(crate) async fn reclaim_shared(
        &self,
        timeout: Timeout,
        loan: SharedLoan,
        forced: bool,
    ) -> Result<()> {
        Ok(self.reclaim_any(timeout, loan.0, forced).await.map(drop)?)
    }
}
