//! The key that lets the answer to a read into its sink, on iWARP.

use std::any::Any;
use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;

use super::DomainCore;
use super::registration::{keys, register};
use crate::error::Result;
use crate::sys::{self, Handle};

/// Lets peers write the bytes that one read fills, and no others. It is always in strict order.
pub(crate) struct SinkKey(Handle<sys::ibv_mr, (Option<SinkKeeper>, Arc<DomainCore>)>);

type SinkKeeper = Arc<dyn Any + Send + Sync>;

impl SinkKey {
    /// `keeper` is held until the key has ended, and leaks if it cannot be.
    ///
    /// # Safety
    /// `bytes` are writable. They stay valid, and nothing makes a reference to them, until [`end`](Self::end)
    /// has succeeded or, if there is a `keeper`, while that lives.
    pub(crate) unsafe fn new(
        domain: &Arc<DomainCore>,
        bytes: NonNull<[u8]>,
        keeper: Option<SinkKeeper>,
    ) -> Result<Self> {
        let flags = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        let kept = (keeper, Arc::clone(domain));
        // SAFETY: the caller answers for the bytes, and the region is the handle's alone.
        Ok(Self(unsafe { Handle::new(domain.verbs(), register(domain, bytes, flags)?, kept) }))
    }

    pub(crate) fn local_key(&self) -> u32 {
        keys(&self.0).0
    }

    /// Ends the peers' access, and tells whether the adapter agreed.
    #[must_use]
    pub(crate) fn end(self) -> bool {
        self.0.destroy().map_err(mem::forget).is_ok()
    }
}
