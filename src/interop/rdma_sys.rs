//! Our handles as the pointers of the `rdma-sys` crate, and back. Both crates describe the same C
//! structs, so a pointer only changes its type.

use std::ptr::NonNull;

use crate::error::{Error, Result};
use crate::parent::Parent;
use crate::{
    Access, AddressHandle, Arena, Buffer, BufferPool, CompletionChannel, CompletionQueue, Context, Device,
    DeviceMemory, Exposed, ExposedFrozen, Frozen, Loan, MemoryRegion, ProtectionDomain, QueuePair,
    ReceiveQueue, SendQueue, SharedReceiveQueue, State, Transport,
};

macro_rules! pointers {
    ($([$($generic:tt)*] $type:ty => $raw:ident,)*) => {$(
        impl<$($generic)*> $type {
            /// [`as_raw`](Self::as_raw), with the type that `rdma-sys` uses. The object stays ours:
            /// do not destroy it, and do not post to a queue of ours or report to one.
            pub fn as_rdma_sys(&self) -> *mut ::rdma_sys::$raw {
                self.as_raw().cast()
            }
        }
    )*};
}

pointers! {
    [] Device => ibv_device,
    [] Context => ibv_context,
    [] ProtectionDomain<'_> => ibv_pd,
    [] MemoryRegion<'_> => ibv_mr,
    [] Buffer => ibv_mr,
    [] BufferPool => ibv_mr,
    [] Frozen => ibv_mr,
    [] ExposedFrozen => ibv_mr,
    [A: Access] Exposed<A> => ibv_mr,
    [] DeviceMemory => ibv_mr,
    [] Arena => ibv_mr,
    [] Loan => ibv_mw,
    [] CompletionChannel<'_> => ibv_comp_channel,
    [] CompletionQueue<'_> => ibv_cq,
    [T: Transport, S: State] QueuePair<'_, T, S> => ibv_qp,
    [T: Transport] SendQueue<'_, T> => ibv_qp,
    [] ReceiveQueue<'_> => ibv_qp,
    [] SharedReceiveQueue<'_> => ibv_srq,
    [] AddressHandle => ibv_ah,
}

fn non_null<T, U>(raw: *mut T, operation: &'static str) -> Result<NonNull<U>> {
    NonNull::new(raw.cast()).ok_or_else(|| Error::invalid(operation, "the pointer is null"))
}

impl Context {
    /// Takes over a context that was opened through `rdma-sys`, and closes it after its last user.
    /// To keep it open for good, [`forget`](std::mem::forget) a clone.
    ///
    /// Its event descriptor becomes non-blocking, and closing a queue pair that has a shared receive
    /// queue reads events from it: get them from [`AsyncEvents`](crate::AsyncEvents) from now on.
    ///
    /// # Safety
    /// `raw` is null, or a live context that has not been taken over before. Nothing else closes it,
    /// and the program's own objects on it are destroyed before this crate's last one is dropped.
    ///
    /// # Errors
    /// If `raw` is null or its adapter is gone. It then stays the caller's.
    pub unsafe fn from_rdma_sys(raw: *mut ::rdma_sys::ibv_context) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(non_null(raw, "take over a context")?) }
    }
}

impl<'ctx> ProtectionDomain<'ctx> {
    /// Takes over a domain that was made through `rdma-sys`, and frees it after its last user.
    /// To keep it for good, [`forget`](std::mem::forget) the result or an `Arc` of it.
    ///
    /// # Safety
    /// `raw` is null, or a live domain that is not this crate's already. Nothing else frees it, and
    /// the program's own objects in it are destroyed before this crate's last one is dropped.
    ///
    /// # Errors
    /// If `raw` is null or was not made on `context`. It then stays the caller's.
    pub unsafe fn from_rdma_sys(
        context: impl Parent<'ctx, Context>,
        raw: *mut ::rdma_sys::ibv_pd,
    ) -> Result<Self> {
        const OPERATION: &str = "take over a protection domain";
        let (context, raw) = (context.parent(), non_null::<_, crate::sys::ibv_pd>(raw, OPERATION)?);
        // SAFETY: the domain is live by the caller's promise, and this field never changes.
        if unsafe { raw.as_ref().context } != context.as_raw() {
            return Err(Error::invalid(OPERATION, "it was made on another context"));
        }
        // SAFETY: the domain is on `context`, and the caller gives it up.
        Ok(unsafe { Self::owning(context, raw) })
    }
}
