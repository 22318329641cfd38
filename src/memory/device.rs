use std::fmt;
use std::ops::RangeBounds;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use super::access::registration_flags;
use super::device_region::{Allocation, DeviceRegion};
use super::ordering::ordering_flag;
use super::{Access, ProtectionDomain, RemoteSlice, within};
use crate::error::{Action, Error, Rejected, Result};
use crate::parent::Parent;
use crate::sys;

/// How to register a [`DeviceMemory`].
#[derive(Clone, Debug, Default)]
pub struct DeviceMemoryOptions {
    remote: u32,
    relaxed_ordering: bool,
}

impl DeviceMemoryOptions {
    /// In strict order, and for this program's requests only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets peers reach the memory through [`DeviceMemory::remote`]. On iWARP, a read can fill it only if
    /// peers may write it.
    #[must_use]
    pub fn exposed<A: Access>(self, _access: A) -> Self {
        Self { remote: registration_flags(A::REMOTE), ..self }
    }

    setters! {
        /// As [`MemoryOptions::relaxed_ordering`](super::MemoryOptions::relaxed_ordering). It is off by
        /// default, because requests share these bytes and the device may be watching them.
        relaxed_ordering: bool;
    }

    fn flags(&self) -> u32 {
        self.remote | sys::IBV_ACCESS_LOCAL_WRITE | ordering_flag(Some(self.relaxed_ordering), self.remote)
    }
}

/// Memory of another device, such as a GPU, registered through a dma-buf or by its address.
/// Untested on a GPU.
///
/// No reference to its bytes ever exists, so requests share it freely; ordering them against the
/// device's own work is up to the program. It stays registered until the last clone is dropped and
/// the last request has completed.
#[derive(Clone)]
#[doc(alias = "dmabuf", alias = "GPUDirect")]
pub struct DeviceMemory {
    region: Arc<DeviceRegion>,
}

/// Part of a [`DeviceMemory`]: the source of a send or a write, or the place that a read fills.
///
/// A read into it must be longer than 64 bytes, and a receive cannot use it, because mlx5 delivers
/// short data with the processor.
#[derive(Clone, Copy)]
pub struct DeviceRange<'a> {
    pub(crate) region: &'a Arc<DeviceRegion>,
    pub(crate) address: u64,
    pub(crate) len: usize,
}

impl<'a> DeviceRange<'a> {
    #[inline]
    pub(super) fn new(region: &'a Arc<DeviceRegion>, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, region.len)?;
        Ok(Self { region, address: region.address + range.start as u64, len: range.len() })
    }
}

impl DeviceMemory {
    /// Registers `len` bytes at `offset` of a dma-buf, for this program's requests only. It keeps a duplicate
    /// of the descriptor, for [`register_with`](Self::register_with).
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the adapter or the kernel cannot; also if `fd` is
    /// not a dma-buf of that size.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn new<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        fd: impl AsFd,
        offset: u64,
        len: usize,
    ) -> Result<Self> {
        Self::with_options(domain, fd, offset, len, &DeviceMemoryOptions::new())
    }

    /// As [`new`](Self::new), and lets peers reach the memory through [`remote`](Self::remote).
    ///
    /// # Errors
    /// Those of `new`.
    pub fn exposed<'pd, 'ctx, A: Access>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        fd: impl AsFd,
        offset: u64,
        len: usize,
        access: A,
    ) -> Result<Self> {
        Self::with_options(domain, fd, offset, len, &DeviceMemoryOptions::new().exposed(access))
    }

    /// As [`new`](Self::new), with a choice of access and ordering.
    ///
    /// # Errors
    /// Those of `new`.
    pub fn with_options<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        fd: impl AsFd,
        offset: u64,
        len: usize,
        options: &DeviceMemoryOptions,
    ) -> Result<Self> {
        let fd =
            fd.as_fd().try_clone_to_owned().map_err(|error| Error::os(Action::RegisterDmaBuf, &error))?;
        let (domain, allocation) = (&domain.parent().core, Allocation::DmaBuf(fd));
        // SAFETY: the kernel checks the range and keeps the dma-buf, to whose bytes no reference exists.
        let region = unsafe { DeviceRegion::new(domain, allocation, offset, len, options.flags()) };
        Ok(Self { region: Arc::new(region.map_err(|(error, _)| error)?) })
    }

    /// Registers the `len` bytes of a GPU's memory at `address`, as `cudaMalloc` gives it. That takes the
    /// kernel module `nvidia-peermem`, or its like for another maker. Untested on a GPU.
    ///
    /// `owner` is what frees the memory when it is dropped. That happens after the memory has been
    /// deregistered, on the thread that drops the last clone or completes the last request. If the adapter
    /// refuses to let go, the owner leaks.
    ///
    /// # Safety
    /// - The bytes are one allocation of this process, which stays allocated and at that address until
    ///   `owner` is dropped. Forgetting `owner` must not free it, and neither may a reset of the GPU or
    ///   the end of its context.
    /// - The adapter may read and write them while a request names them, and at any time if they are
    ///   [exposed](DeviceMemoryOptions::exposed). If the processor can reach them too, no Rust reference
    ///   to them exists then, and the program does not touch them in a way that races.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel cannot pin the address and the module is not
    /// loaded; also those of [`MemoryRegion::new`](super::MemoryRegion::new). The owner comes back.
    #[doc(alias = "nvidia_peermem", alias = "ibv_reg_mr")]
    pub unsafe fn from_address<'pd, 'ctx, T: Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        address: u64,
        len: usize,
        options: &DeviceMemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        let (domain, allocation) = (&domain.parent().core, Allocation::Address(Mutex::new(Box::new(owner))));
        // SAFETY: the caller answers for the bytes while the owner lives.
        match unsafe { DeviceRegion::new(domain, allocation, address, len, options.flags()) } {
            Ok(region) => Ok(Self { region: Arc::new(region) }),
            Err((error, allocation)) => Err(allocation.reject(error)),
        }
    }

    /// Registers the memory with one more domain, which may be on another adapter, with the same access. Every clone's
    /// ranges can then be posted there. Naming a domain again does nothing.
    ///
    /// # Errors
    /// Those of the function that made it, on that adapter; also if the adapters are not all real or all of one
    /// simulated fabric. The memory stays as it was.
    pub fn register_with<'pd, 'ctx>(&self, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        self.region.register_with(&domain.parent().core)
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.region.len
    }

    /// Always `false`: nothing empty can be registered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Part of the memory, for a request.
    ///
    /// # Errors
    /// If `range` is not within it.
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<DeviceRange<'_>> {
        DeviceRange::new(&self.region, range)
    }

    /// What a peer of the first domain needs to reach the memory, if it is [exposed](Self::exposed).
    pub fn remote(&self) -> Option<RemoteSlice> {
        let key = self.region.remote_key_in(self.region.domain_id())?;
        Some(RemoteSlice::local(self.region.address, self.len(), key))
    }

    /// What a peer of `domain` needs to reach the memory. Each domain has a key of its own.
    ///
    /// # Errors
    /// If the memory is not exposed, or not [registered with](Self::register_with) `domain`.
    pub fn remote_in(&self, domain: &ProtectionDomain<'_>) -> Result<RemoteSlice> {
        self.region.remote_in(domain.core.id())
    }

    /// The C region in the first domain, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.region.raw()
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceMemory").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for DeviceRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceRange").field("len", &self.len).finish_non_exhaustive()
    }
}
