use std::fmt;
use std::ops::RangeBounds;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use super::access::registration_flags;
use super::registration::{check_size, keys};
use super::{Access, DomainCore, ProtectionDomain, RemoteSlice, within};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::parent::Parent;
use crate::sys::{self, Handle};

pub(crate) type DeviceRegion = Handle<sys::ibv_mr, Arc<DomainCore>>;

/// Memory of another device, such as a GPU, registered through a dma-buf. Untested on hardware.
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
        Self::register(&domain.parent().core, fd, offset, len, 0)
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
        _access: A,
    ) -> Result<Self> {
        Self::register(&domain.parent().core, fd, offset, len, registration_flags::<A>())
    }

    fn register(
        domain: &Arc<DomainCore>,
        fd: impl AsFd,
        offset: u64,
        len: usize,
        remote: u32,
    ) -> Result<Self> {
        const OPERATION: Action = Action::RegisterDmaBuf;
        check_size(domain, len)?;
        RemoteSlice::new(offset, len, 0)?;
        let (flags, fd) = ((remote | sys::IBV_ACCESS_LOCAL_WRITE) as i32, fd.as_fd().as_raw_fd());
        // SAFETY: the domain is live and the descriptor open; the kernel keeps the dma-buf itself.
        let raw = sys::create(|| unsafe {
            domain.verbs().ibv_reg_dmabuf_mr(domain.raw(), offset, len, offset, fd, flags)
        });
        let raw = raw.map_err(|error| match domain.context().failure(OPERATION, &error) {
            failure if failure.kind() == ErrorKind::Unsupported => {
                Error::unsupported(OPERATION, domain.context().name(), "dma-buf").with_errno(failure.errno())
            }
            failure => failure,
        });
        let raw = raw.map_err(|error| domain.verbs().blame_if_lacking(c"ibv_reg_dmabuf_mr", error))?;
        // SAFETY: the region was just made.
        let region = Arc::new(unsafe { Handle::new(domain.verbs(), raw, Arc::clone(domain)) });
        Ok(Self { region, address: offset, len, exposed: remote != 0 })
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

    /// What a peer needs to reach the memory, if it was made with [`exposed`](Self::exposed).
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
