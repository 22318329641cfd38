//! Registered memory to which no reference ever exists: the core of `DeviceMemory` and of `Arena`.

use std::any::Any;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::RefUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError};

use super::backing::Backing;
use super::ordering::strict_if_refused;
use super::per_domain::PerDomain;
use super::registration::{Region, check_paging, check_size, deregister, keys, register, register_address};
use super::{DomainCore, RemoteSlice};
use crate::error::{Action, Error, ErrorKind, Rejected, Result, explain};
use crate::sys::{self, Handle};

/// # Invariants
/// Every region covers the same bytes with the same `flags`, and keeps the allocation. All domains have one
/// backend, so pausing that stops every simulated adapter that can reach the bytes.
pub(crate) struct DeviceRegion {
    regions: PerDomain<Region<Allocation>>,
    /// By which requests name the first byte.
    pub(super) address: u64,
    pub(super) len: usize,
    flags: u32,
}

/// What keeps the bytes.
pub(super) enum Allocation {
    /// The kernel keeps the dma-buf for each region. The descriptor is for registering it again.
    DmaBuf(OwnedFd),
    /// The owner of memory that was given by its address. Nothing uses it: the lock only makes it `Sync`.
    Address(Mutex<Box<dyn Any + Send>>),
    Host(Backing),
}

// Nothing reaches an owner through a shared allocation.
impl RefUnwindSafe for Allocation {}

impl Allocation {
    /// Gives the owner back if it is a `T`.
    pub(super) fn into_owner<T: 'static>(self) -> Option<T> {
        match self {
            Self::DmaBuf(_) => None,
            Self::Address(owner) => {
                owner.into_inner().unwrap_or_else(PoisonError::into_inner).downcast().ok().map(|owner| *owner)
            }
            Self::Host(backing) => backing.into_owner(),
        }
    }

    /// `error`, with the owner.
    pub(super) fn reject<T: 'static>(self, error: Error) -> Rejected<T> {
        match self.into_owner() {
            Some(owner) => Rejected::new(error, owner),
            None => Rejected::kept(error),
        }
    }

    /// # Safety
    /// That of [`DeviceRegion::new`], and `self` outlives the result.
    unsafe fn register(
        &self,
        domain: &DomainCore,
        address: u64,
        len: usize,
        flags: u32,
    ) -> Result<NonNull<sys::ibv_mr>> {
        check_size(domain, len)?;
        RemoteSlice::new(address, len, 0)?;
        check_paging(domain, flags)?;
        let context = domain.context();
        match self {
            Self::DmaBuf(fd) => register_dma_buf(domain, fd, address, len, flags),
            Self::Address(_) => {
                let start = ptr::with_exposed_provenance_mut(address as usize);
                // SAFETY: the caller's promise.
                unsafe { register_address(domain, start, len, flags) }.map_err(|error| {
                    let error = explain::peer_memory(&context.host(), context.name(), address, len, &error);
                    domain.verbs().blame_if_lacking(c"ibv_reg_mr_iova2", error)
                })
            }
            // SAFETY: the caller's promise.
            Self::Host(backing) => unsafe { register(domain, backing.bytes, flags) },
        }
    }
}

fn register_dma_buf(
    domain: &DomainCore,
    fd: &OwnedFd,
    offset: u64,
    len: usize,
    flags: u32,
) -> Result<NonNull<sys::ibv_mr>> {
    const OPERATION: Action = Action::RegisterDmaBuf;
    let raw = strict_if_refused(flags, |flags| {
        // SAFETY: the domain is live and the descriptor open; the kernel keeps the dma-buf itself.
        sys::create(|| unsafe {
            domain.verbs().ibv_reg_dmabuf_mr(domain.raw(), offset, len, offset, fd.as_raw_fd(), flags as i32)
        })
    });
    let raw = raw.map_err(|error| match domain.context().failure(OPERATION, &error) {
        failure if failure.kind() == ErrorKind::Unsupported => {
            Error::unsupported(OPERATION, domain.context().name(), "dma-buf").with_errno(failure.errno())
        }
        failure => failure,
    });
    raw.map_err(|error| domain.verbs().blame_if_lacking(c"ibv_reg_dmabuf_mr", error))
}

impl DeviceRegion {
    /// Registers the `len` bytes at `address`, which for a dma-buf is an offset.
    ///
    /// # Safety
    /// They are the allocation's, and stay valid while it lives. Adapters may use them as `flags` allows at any time.
    pub(super) unsafe fn new(
        domain: &Arc<DomainCore>,
        allocation: Allocation,
        address: u64,
        len: usize,
        flags: u32,
    ) -> Result<Self, (Error, Allocation)> {
        // SAFETY: the caller's promise. The region is new, and its handle keeps the allocation.
        let region = unsafe {
            match allocation.register(domain, address, len, flags) {
                Ok(raw) => Handle::new(domain.verbs(), raw, (Arc::new(allocation), Arc::clone(domain))),
                Err(error) => return Err((error, allocation)),
            }
        };
        Ok(Self { regions: PerDomain::new(domain.id(), region), address, len, flags })
    }

    /// Registers the bytes in `domain` too, unless they are.
    pub(super) fn register_with(&self, domain: &Arc<DomainCore>) -> Result<()> {
        if !self.domain().context().backend().is_same(domain.context().backend()) {
            let cause = "its adapters would be in two simulated fabrics, or be simulated and real";
            return Err(
                Error::invalid(Action::Register, cause).with_help("give each fabric memory of its own")
            );
        }
        let allocation = &self.regions.first().kept().0;
        // SAFETY: as in `new`, whose caller answered for these bytes and flags.
        self.regions.add(domain.id(), || unsafe {
            let raw = allocation.register(domain, self.address, self.len, self.flags)?;
            Ok(Handle::new(domain.verbs(), raw, (Arc::clone(allocation), Arc::clone(domain))))
        })
    }

    /// Deregisters the bytes everywhere. If that fails they leak.
    pub(super) fn into_allocation(self) -> Result<Allocation> {
        let (first, further) = self.regions.into_values();
        deregister(first, further)
    }

    /// The first domain.
    pub(super) fn domain(&self) -> &Arc<DomainCore> {
        &self.regions.first().kept().1
    }

    /// The id of the first domain.
    #[inline]
    pub(crate) fn domain_id(&self) -> usize {
        self.regions.first_domain()
    }

    /// The region in the first domain.
    pub(super) fn raw(&self) -> *mut sys::ibv_mr {
        self.regions.first().raw()
    }

    #[inline]
    pub(crate) fn local_key_in(&self, domain_id: usize) -> Option<u32> {
        self.regions.get(domain_id).map(|region| keys(region).0)
    }

    /// `None` also if the bytes are not exposed.
    pub(crate) fn remote_key_in(&self, domain_id: usize) -> Option<u32> {
        self.regions.get(domain_id).filter(|_| self.is_exposed()).map(|region| keys(region).1)
    }

    /// All the bytes, for the peers of `domain_id`.
    pub(super) fn remote_in(&self, domain_id: usize) -> Result<RemoteSlice> {
        const OPERATION: &str = "describe memory for a peer";
        match self.remote_key_in(domain_id) {
            Some(key) => Ok(RemoteSlice::local(self.address, self.len, key)),
            None if self.is_exposed() => {
                Err(Error::invalid(OPERATION, "it is not registered with that domain")
                    .with_help("call `register_with` first"))
            }
            None => Err(Error::invalid(OPERATION, "it is not exposed")
                .with_help("make it with `exposed` in its options")),
        }
    }

    fn is_exposed(&self) -> bool {
        self.flags & (sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE) != 0
    }

    pub(crate) fn peers_write(&self) -> bool {
        self.flags & sys::IBV_ACCESS_REMOTE_WRITE != 0
    }

    #[inline]
    pub(crate) fn is_on_demand(&self) -> bool {
        self.flags & sys::IBV_ACCESS_ON_DEMAND != 0
    }

    /// Whether the bytes are writable memory of this process, whose address has its provenance exposed.
    pub(crate) fn is_host_memory(&self) -> bool {
        matches!(*self.regions.first().kept().0, Allocation::Host(_))
    }
}
