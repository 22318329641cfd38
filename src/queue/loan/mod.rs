//! Lending a buffer to the peer of one queue pair.

mod lend;
pub(super) mod staged;
pub(super) mod state;
pub(super) mod windows;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use self::state::{Attached, LoanCore, TAKE_BACK};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Buffer, Lent, RemoteSlice};
use crate::request::{Bind, Invalidate, LoanSubject, Operation, WorkRequest};
use crate::sys;

/// A buffer that the peer of one queue pair may use for a while.
///
/// 1. [`QueuePair::lend`](super::QueuePair::lend) makes it.
/// 2. A [`Bind`] opens it, usually in one batch with the message that carries
///    [`remote`](Self::remote).
/// 3. The peer ends it with [`Message::invalidating`](crate::Message::invalidating), or this side
///    with an [`Invalidate`].
/// 4. [`QueuePair::reclaim`](super::QueuePair::reclaim) takes that request's `Done` as proof and gives
///    the buffer back.
///
/// With a memory window none of this takes a system call, but for the first loan of a region
/// [that a peer may write](crate::MemoryOptions::relaxed_ordering). Where the adapter has none, and for more
/// than 2 GiB, the buffer is registered instead. The same steps work, except that the peer cannot end it and
/// that every queue pair of the domain can use the key. [`is_window`](Self::is_window) tells which.
///
/// Dropping a loan revokes it, as soon as its requests are over.
///
/// # On Soft-RoCE
/// A window's key reaches the whole region under it there. So a buffer that is not a whole region
/// is also registered by itself while it is lent, which keeps its neighbours closed.
///
/// **Ending one window twice crashes the kernel** (seen on Linux 6.12). Use windows there only with
/// a peer that can be trusted, and [`revoke`](Self::revoke) a loan that the peer may be ending.
#[doc(alias = "ibv_mw")]
#[must_use = "dropping it ends the loan"]
pub struct Loan {
    core: Arc<LoanCore>,
    remote: RemoteSlice,
    /// For a window: what to bind, and the access flags.
    binding: Option<(Attached, u32)>,
    /// The first receive whose invalidation of our key cannot stem from an earlier loan.
    first_receive: u64,
}

// SAFETY: the pointers are used only while posting, after `admit` has seen that `core` still has the
// window, and with it the region.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    /// What the peer needs to reach the buffer's bytes.
    pub fn remote(&self) -> RemoteSlice {
        self.remote
    }

    /// Whether it uses a memory window, and not a registration.
    pub fn is_window(&self) -> bool {
        self.binding.is_some()
    }

    /// Ends the loan with a system call, and gives the buffer back. It needs no proof and no queue pair.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) until the completion of its `Bind` and `Invalidate` has been handed
    /// in or the queue pair is gone; also if the adapter refuses. The loan comes back.
    #[doc(alias = "ibv_dealloc_mw")]
    pub fn revoke(self) -> Result<Buffer, Rejected<Self>> {
        self.revoke_any().map(Lent::into_buffer)
    }

    /// The same for a loan that may be a shared one, which no program gets.
    pub(crate) fn revoke_any(self) -> Result<Lent, Rejected<Self>> {
        let busy = || Error::new(ErrorKind::InUse, TAKE_BACK, "a request for the loan is still in flight");
        // While a ring holds the loan, a bind may be under way. If the window were freed now, that bind would
        // act on the next window to get its number.
        let ended =
            if self.is_window() && Arc::strong_count(&self.core) > 1 { Ok(()) } else { self.core.end() };
        let buffer = self.core.take_buffer();
        buffer.ok_or_else(|| Rejected::new(ended.err().unwrap_or_else(busy), self))
    }

    /// The C window, valid until the loan ends or a revoke is tried; null if it uses none.
    pub fn as_raw(&self) -> *mut sys::ibv_mw {
        self.binding.map_or(std::ptr::null_mut(), |(attached, _)| attached.window)
    }

    /// A request for this loan. For a registration it is a no-op.
    fn work(&self, operation: Operation, opcode: u32) -> WorkRequest<'_> {
        let no_op = WorkRequest { operation, loan: Some(self), ..WorkRequest::no_op() };
        if self.is_window() { WorkRequest { opcode, ..no_op } } else { no_op }
    }
}

impl<'a> Bind<'a> {
    /// Opens `loan`, once, on the queue pair that made it.
    pub fn new(loan: &'a Loan) -> Self {
        Self::from_work(loan.work(Operation::Bind, sys::IBV_WR_BIND_MW))
    }
}

impl<'a> Invalidate<'a> {
    /// Ends `loan`, which has been bound.
    pub fn new(loan: &'a Loan) -> Self {
        let work = loan.work(Operation::Invalidate, sys::IBV_WR_LOCAL_INV);
        // The tag gives it a record, which `reclaim` takes as proof.
        Self::from_work(WorkRequest { tag: Some(0), word: loan.remote.key(), ..work })
    }
}

impl LoanSubject for Loan {
    fn admit(&self, queue_pair: u64, operation: Operation, id: u64) -> Result<Arc<dyn Any + Send + Sync>> {
        self.core.admit(self.is_window(), queue_pair, operation, id)?;
        Ok(Arc::<LoanCore>::clone(&self.core))
    }

    fn describe_bind(&self, request: &mut sys::ibv_send_wr) {
        let Some((Attached { window, region, .. }, access)) = self.binding else { return };
        let mut info = sys::ibv_mw_bind_info::default();
        (info.mr, info.mw_access_flags) = (region, access);
        (info.addr, info.length) = (self.remote.address(), self.remote.len() as u64);
        let bind = &mut request.__bindgen_anon_2;
        (bind.bind_mw.mw, bind.bind_mw.rkey, bind.bind_mw.bind_info) = (window, self.remote.key(), info);
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.remote.len()).field("is_window", &self.is_window()).finish()
    }
}
