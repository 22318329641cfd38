use std::ops::{Deref, DerefMut};

use super::{Buffer, MemoryOptions, ProtectionDomain, Registration};
use crate::error::{Rejected, Result};
use crate::parent::{Borrowed, Parent};
use crate::sys;

/// Registered memory that only this program can reach.
///
/// It is a byte slice. To post it or to expose it, turn it into a [`Buffer`].
///
/// ```
/// use safe_rdma::{Context, MemoryRegion, ProtectionDomain};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let mut region = MemoryRegion::from_owner(&domain, vec![0; 8])?;
/// region[..4].copy_from_slice(b"ping");
/// assert_eq!(region.into_buffer().into_owner::<Vec<u8>>()?, b"ping\0\0\0\0");
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_mr")]
pub struct MemoryRegion<'pd> {
    buffer: Buffer,
    _domain: Borrowed<'pd>,
}

impl<'pd> MemoryRegion<'pd> {
    /// Allocates and registers `len` zeroed bytes, aligned to a page.
    ///
    /// C: [`ibv_reg_mr`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_reg_mr.3).
    ///
    /// # Errors
    /// [`MemoryLock`](crate::ErrorKind::MemoryLock) if the process may not pin that much; also if
    /// `len` is 0 or above the adapter's limit.
    #[doc(alias = "ibv_reg_mr")]
    pub fn new<'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, len: usize) -> Result<Self> {
        Self::with_options(domain, len, &MemoryOptions::new())
    }

    /// As [`new`](Self::new), with a choice of pages and of ordering.
    ///
    /// # Errors
    /// Those of `new`, and if the host or the adapter cannot meet an option.
    pub fn with_options<'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        len: usize,
        options: &MemoryOptions,
    ) -> Result<Self> {
        Registration::allocate(&domain.parent().core, len, options).map(Self::whole)
    }

    /// Registers the program's own memory: a `Vec`, a `Box<[u8]>`, a writable mapping.
    /// [`Buffer::into_owner`] gives it back.
    ///
    /// # Errors
    /// Those of [`new`](Self::new), with the owner.
    pub fn from_owner<'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
    ) -> Result<Self, Rejected<T>> {
        Self::from_owner_with(domain, owner, &MemoryOptions::new())
    }

    /// As [`from_owner`](Self::from_owner), with a choice of ordering and of on-demand paging.
    ///
    /// # Errors
    /// Those of `from_owner`, and if an option chooses pages or the adapter cannot meet one.
    pub fn from_owner_with<'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        options: &MemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        Registration::writable(&domain.parent().core, owner, options, |_| Ok(())).map(Self::whole)
    }

    fn whole(registration: Registration) -> Self {
        Self { buffer: Buffer::whole(registration), _domain: Borrowed::default() }
    }

    /// Registers the memory with one more domain, which may be on another adapter. Its buffers, frozen or not, can
    /// then be posted and lent on the queue pairs and connections of each. [`Buffer::expose`] keeps to the first.
    ///
    /// The pages count towards the locked-memory limit once for each domain, and the memory keeps each domain alive.
    /// Naming a domain again does nothing. Any thread may call this, also while requests are in flight.
    ///
    /// # Errors
    /// Those of [`with_options`](Self::with_options) on that adapter. The memory stays as it was.
    pub fn register_with<'other, 'ctx>(
        &self,
        domain: impl Parent<'other, ProtectionDomain<'ctx>>,
    ) -> Result<()> {
        self.buffer.register_with(domain)
    }

    /// The whole region as one full buffer, which keeps the domain alive by itself.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// The C object in the first domain, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.buffer.as_raw()
    }
}

impl Deref for MemoryRegion<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl DerefMut for MemoryRegion<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer
    }
}
