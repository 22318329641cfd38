use std::fmt;
use std::ops::Deref;

use super::lent::Keeper;
use super::registration::keys;
use super::{Frozen, RemoteSlice};
use crate::error::Result;
use crate::sys::{self, Handle};

/// A [`Frozen`] that peers can read, at any time and as often as they like. It is still a `Frozen` here.
///
/// It holds a clone, so the bytes can be neither thawed nor freed until it is dropped, which ends the peers' access. A
/// peer that reads after that loses its connection. For one request at a time, a
/// [shared loan](crate::net::Connection::lend_shared) ends safely by itself.
///
/// ```
/// use safe_rdma::{Context, Frozen, ProtectionDomain};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let cache = Frozen::from_owner(&domain, "read-only memory")?.expose()?;
/// let for_the_peers = cache.remote().to_bytes();
/// assert_eq!(&cache[5..9], b"only");
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[must_use = "dropping it ends the peers' access"]
pub struct ExposedFrozen(Handle<sys::ibv_mr, Frozen>);

impl Frozen {
    /// Lets every peer of its first domain read the bytes. Each call registers them again, with a new key.
    ///
    /// # Errors
    /// If it is empty, and those of [`MemoryRegion::new`](super::MemoryRegion::new).
    pub fn expose(&self) -> Result<ExposedFrozen> {
        const READ: u32 = sys::IBV_ACCESS_REMOTE_READ;
        self.check_opening(READ, "expose frozen bytes")?;
        // SAFETY: peers only read.
        Ok(ExposedFrozen(unsafe { self.clone().open(READ) }?))
    }
}

impl ExposedFrozen {
    /// What a peer needs to read the bytes.
    pub fn remote(&self) -> RemoteSlice {
        RemoteSlice::local(self.whole().address, self.len(), keys(&self.0).1)
    }

    /// The C region that peers read through, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.0.raw()
    }
}

impl Deref for ExposedFrozen {
    type Target = Frozen;

    fn deref(&self) -> &Frozen {
        self.0.kept()
    }
}

impl fmt::Debug for ExposedFrozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExposedFrozen").field("len", &self.len()).finish_non_exhaustive()
    }
}
