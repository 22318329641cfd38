use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;

use super::{Buffer, MemoryOptions, ProtectionDomain, Registration, within};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::parent::Parent;
use crate::sys;

/// Registered bytes that are shared and never change, so any number of requests can send them
/// while the program reads them.
///
/// Requests take it by reference. A queue holds one count for a whole run of requests from the same
/// `Frozen`, and lets go when the last of them has completed.
///
/// ```
/// use safe_rdma::{Context, Frozen, ProtectionDomain};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let frozen = Frozen::from_owner(&domain, "read-only memory")?;
/// assert_eq!(&*frozen.range(5..9)?, b"only");
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone)]
pub struct Frozen {
    buffer: Arc<Buffer>,
    // Copies of the buffer's, so that posting follows no pointer.
    address: u64,
    len: usize,
}

/// Part of a [`Frozen`], as the source of a request. Making one touches no reference count.
#[derive(Clone, Copy)]
pub struct FrozenRange<'a> {
    pub(crate) buffer: &'a Arc<Buffer>,
    pub(crate) address: u64,
    pub(crate) len: usize,
}

impl Buffer {
    /// Makes the bytes shared and read-only.
    pub fn freeze(self) -> Frozen {
        Frozen { address: self.address(), len: self.len(), buffer: Arc::new(self) }
    }
}

impl Frozen {
    /// Registers the program's own memory for reading only: a read-only mapping, a constant, `Bytes`.
    /// [`into_owner`](Self::into_owner) gives it back.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::new`](super::MemoryRegion::new), with the owner.
    pub fn from_owner<'pd, 'ctx, T: AsRef<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
    ) -> Result<Self, Rejected<T>> {
        Self::from_owner_with(domain, owner, &MemoryOptions::new())
    }

    /// As [`from_owner`](Self::from_owner), with a choice of ordering and of on-demand paging.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::from_owner_with`](super::MemoryRegion::from_owner_with).
    pub fn from_owner_with<'pd, 'ctx, T: AsRef<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        options: &MemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        // INVARIANT: neither `thaw` nor `into_owner` lets this buffer out.
        Registration::read_only(&domain.parent().core, owner, options)
            .map(|region| Buffer::whole(region).freeze())
    }

    /// Registers the whole region or pool that the bytes lie in with one more domain, as
    /// [`MemoryRegion::register_with`](super::MemoryRegion::register_with) does. That holds for every clone.
    ///
    /// # Errors
    /// Those of that function.
    pub fn register_with<'pd, 'ctx>(&self, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        self.buffer.register_with(domain)
    }

    /// Part of the bytes.
    ///
    /// # Errors
    /// If `range` is not within them.
    #[inline]
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<FrozenRange<'_>> {
        let range = within(range, self.len)?;
        Ok(FrozenRange {
            address: self.address + range.start as u64,
            len: range.end - range.start,
            ..self.whole()
        })
    }

    #[inline]
    pub(crate) fn whole(&self) -> FrozenRange<'_> {
        FrozenRange { buffer: &self.buffer, address: self.address, len: self.len }
    }

    /// Makes the bytes writable again.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) while a clone lives or a request has not completed; also if the
    /// memory was registered for reading only. The `Frozen` comes back.
    pub fn thaw(self) -> Result<Buffer, Rejected<Self>> {
        if !self.buffer.registration().is_writable() {
            return Err(Rejected::new(
                Error::invalid("thaw a buffer", "it was registered for reading only"),
                self,
            ));
        }
        self.into_only("thaw a buffer")
    }

    /// Deregisters the program's own memory and gives its owner back.
    ///
    /// # Errors
    /// Those of [`Buffer::into_owner`], and [`InUse`](ErrorKind::InUse) as for [`thaw`](Self::thaw).
    pub fn into_owner<T: 'static>(self) -> Result<T, Rejected<Self>> {
        self.into_only("take memory back")?.into_owner().map_err(|rejected| rejected.map(Buffer::freeze))
    }

    fn into_only(self, operation: &'static str) -> Result<Buffer, Rejected<Self>> {
        Arc::try_unwrap(self.buffer).map_err(|buffer| {
            let error =
                Error::new(ErrorKind::InUse, operation, "a clone or an unfinished request still shares it");
            Rejected::new(error, Self { buffer, ..self })
        })
    }

    /// The C region that the bytes lie in, in their first domain. It is valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.buffer.as_raw()
    }
}

impl Deref for Frozen {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for FrozenRange<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[(self.address - self.buffer.address()) as usize..][..self.len]
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frozen").field("len", &self.len).finish()
    }
}

impl fmt::Debug for FrozenRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FrozenRange").field("len", &self.len).finish()
    }
}
