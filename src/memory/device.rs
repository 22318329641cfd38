use std::any::Any;
use std::fmt;
use std::ops::RangeBounds;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::{Arc, Mutex};

use super::access::registration_flags;
use super::backing::{Backing, MemoryOptions};
use super::ordering::{ordering_flag, strict_if_refused};
use super::registration::{check_size, keys, register, register_address};
use super::{Access, DomainCore, ProtectionDomain, ReadWrite, RemoteSlice, within};
use crate::error::{Action, Error, ErrorKind, Rejected, Result, explain};
use crate::parent::Parent;
use crate::sys::{self, Handle};

pub(crate) type DeviceRegion = Handle<sys::ibv_mr, Allocation>;

/// What a region of device memory keeps alive.
pub(crate) struct Allocation {
    /// Of memory that was given by its address. Nothing uses it: the lock only makes it `Sync`.
    _owner: Option<Mutex<Box<dyn Any + Send>>>,
    pub(crate) domain: Arc<DomainCore>,
    pub(crate) peers_write: bool,
}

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
        /// As [`MemoryOptions::relaxed_ordering`]. It is off by
        /// default, because requests share these bytes and the device may be watching them.
        relaxed_ordering: bool;
    }

    fn allocation(&self, domain: &Arc<DomainCore>, owner: Option<Box<dyn Any + Send>>) -> Allocation {
        let peers_write = self.remote & sys::IBV_ACCESS_REMOTE_WRITE != 0;
        Allocation { _owner: owner.map(Mutex::new), domain: Arc::clone(domain), peers_write }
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
    address: u64,
    len: usize,
    exposed: bool,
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
    pub(crate) local_key: u32,
}

impl DeviceMemory {
    /// Registers `len` bytes at `offset` of a dma-buf, for this program's requests only.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if the adapter or the kernel cannot; also if `fd` is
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
        const OPERATION: Action = Action::RegisterDmaBuf;
        let (domain, fd) = (&domain.parent().core, fd.as_fd().as_raw_fd());
        check_size(domain, len)?;
        RemoteSlice::new(offset, len, 0)?;
        let raw = strict_if_refused(options.flags(), |flags| {
            // SAFETY: the domain is live and the descriptor open; the kernel keeps the dma-buf itself.
            sys::create(|| unsafe {
                domain.verbs().ibv_reg_dmabuf_mr(domain.raw(), offset, len, offset, fd, flags as i32)
            })
        });
        let raw = raw.map_err(|error| match domain.context().failure(OPERATION, &error) {
            failure if failure.kind() == ErrorKind::Unsupported => {
                Error::unsupported(OPERATION, domain.context().name(), "dma-buf").with_errno(failure.errno())
            }
            failure => failure,
        });
        let raw = raw.map_err(|error| domain.verbs().blame_if_lacking(c"ibv_reg_dmabuf_mr", error))?;
        let kept = options.allocation(domain, None);
        // SAFETY: the region was just made.
        let region = Arc::new(unsafe { Handle::new(domain.verbs(), raw, kept) });
        Ok(Self { region, address: offset, len, exposed: options.remote != 0 })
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
    /// [`Unsupported`](ErrorKind::Unsupported) if the kernel cannot pin the address and the module is not
    /// loaded; also those of [`MemoryRegion::new`](super::MemoryRegion::new). The owner comes back.
    #[doc(alias = "nvidia_peermem", alias = "ibv_reg_mr")]
    pub unsafe fn from_address<'pd, 'ctx, T: Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        address: u64,
        len: usize,
        options: &DeviceMemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        let domain = &domain.parent().core;
        let (context, start) = (domain.context(), ptr::with_exposed_provenance_mut(address as usize));
        let raw = check_size(domain, len).and_then(|()| RemoteSlice::new(address, len, 0)).and_then(|_| {
            // SAFETY: the caller answers for the bytes while the owner lives, and the handle keeps that.
            unsafe { register_address(domain, start, len, options.flags()) }.map_err(|error| {
                let error = explain::peer_memory(&context.host(), context.name(), address, len, &error);
                domain.verbs().blame_if_lacking(c"ibv_reg_mr_iova2", error)
            })
        });
        let raw = match raw {
            Ok(raw) => raw,
            Err(error) => return Err(Rejected::new(error, owner)),
        };
        let kept = options.allocation(domain, Some(Box::new(owner)));
        // SAFETY: the region was just made.
        let region = Arc::new(unsafe { Handle::new(domain.verbs(), raw, kept) });
        Ok(Self { region, address, len, exposed: options.remote != 0 })
    }

    /// `len` bytes of host memory that peers and reads may use at any time, since nothing looks at them.
    pub(crate) fn scratch(domain: &ProtectionDomain<'_>, len: usize) -> Result<Self> {
        let backing = Backing::allocate(len, &MemoryOptions::new())?;
        let (address, options) = (
            backing.bytes.cast::<u8>().as_ptr().expose_provenance(),
            DeviceMemoryOptions::new().exposed(ReadWrite),
        );
        // SAFETY: the backing keeps the bytes, and nothing makes a reference to them. The handle keeps the backing.
        unsafe {
            let raw = register(&domain.core, backing.bytes, options.flags())?;
            let kept = options.allocation(&domain.core, Some(Box::new(backing)));
            let region = Arc::new(Handle::new(domain.core.verbs(), raw, kept));
            Ok(Self { region, address: address as u64, len, exposed: true })
        }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Always `false`: nothing empty can be registered.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Part of the memory, for a request.
    ///
    /// # Errors
    /// If `range` is not within it.
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<DeviceRange<'_>> {
        let range = within(range, self.len)?;
        let (address, local_key) = (self.address + range.start as u64, keys(&self.region).0);
        Ok(DeviceRange { region: &self.region, address, len: range.len(), local_key })
    }

    /// What a peer needs to reach the memory, if it is [exposed](Self::exposed).
    pub fn remote(&self) -> Option<RemoteSlice> {
        self.exposed.then(|| RemoteSlice::local(self.address, self.len, keys(&self.region).1))
    }

    /// The C region, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.region.raw()
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceMemory").field("len", &self.len).finish_non_exhaustive()
    }
}

impl fmt::Debug for DeviceRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceRange").field("len", &self.len).finish_non_exhaustive()
    }
}
