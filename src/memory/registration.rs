//! Bytes that the adapter knows about.

use std::any::TypeId;
use std::ptr::NonNull;
use std::sync::Arc;

use super::DomainCore;
use super::backing::{Backing, MemoryOptions};
use crate::device::Features;
use crate::error::{Action, Error, Rejected, Result, explain, one_to};
use crate::sys::{self, Handle};

/// A local-only memory region and the bytes under it, which outlive it.
pub(crate) struct Registration {
    handle: Handle<sys::ibv_mr, (Backing, Arc<DomainCore>)>,
    pub(super) flags: u32,
    /// The type of the program's own owner of the bytes.
    owner: Option<TypeId>,
}

const OPERATION: Action = Action::Register;

/// Registers `bytes` in `domain`.
///
/// # Safety
/// The bytes stay valid, and are used only as `flags` allows, until the result is deregistered.
pub(super) unsafe fn register(
    domain: &DomainCore,
    bytes: NonNull<[u8]>,
    flags: u32,
) -> Result<NonNull<sys::ibv_mr>> {
    check_size(domain, bytes.len())?;
    let (start, len) = (bytes.cast().as_ptr(), bytes.len());
    // SAFETY: the domain is live, and the caller answers for the bytes.
    let region = sys::create(|| unsafe {
        domain.verbs().ibv_reg_mr_iova2(domain.raw(), start, len, start.addr() as u64, flags)
    });
    trace!(len, flags, ok = region.is_ok(), "register");
    let writable = flags & sys::IBV_ACCESS_LOCAL_WRITE != 0;
    let region = region.map_err(|error| match flags & sys::IBV_ACCESS_ON_DEMAND {
        0 => {
            let (context, bytes) = (domain.context(), start.addr()..start.addr().saturating_add(len));
            explain::registration(&context.host(), context.name(), bytes, writable, &error)
        }
        // Nothing is pinned, so the locked-memory limit is innocent.
        _ => domain.context().failure(OPERATION, &error),
    });
    region.map_err(|error| domain.verbs().blame_if_lacking(c"ibv_reg_mr_iova2", error))
}

pub(super) fn check_size(domain: &DomainCore, len: usize) -> Result<()> {
    let most = usize::try_from(domain.context().capabilities.max_region_size).unwrap_or(usize::MAX);
    one_to(OPERATION, "the size in bytes", len, most)
}

/// The local and the remote key of a region.
pub(super) fn keys<K>(region: &Handle<sys::ibv_mr, K>) -> (u32, u32) {
    // SAFETY: the handle keeps the region live, and nothing changes its keys.
    unsafe { ((*region.raw()).lkey, (*region.raw()).rkey) }
}

impl Registration {
    /// Registers fresh zeroed pages.
    pub(super) fn allocate(domain: &Arc<DomainCore>, len: usize, options: &MemoryOptions) -> Result<Self> {
        let context = domain.context();
        if options.on_demand && !context.capabilities.has(Features::ON_DEMAND_PAGING) {
            return Err(Error::unsupported(OPERATION, context.name(), "on-demand paging"));
        }
        check_size(domain, len)?;
        let flags = writable(domain) | if options.on_demand { sys::IBV_ACCESS_ON_DEMAND } else { 0 };
        Self::new(domain, Backing::allocate(len, options)?, flags, None).map_err(|(error, _)| error)
    }

    /// Registers the bytes of `owner` for reading and writing.
    pub(super) fn writable<T: AsMut<[u8]> + Send + 'static>(
        domain: &Arc<DomainCore>,
        owner: T,
    ) -> Result<Self, Rejected<T>> {
        Self::adopt(domain, Backing::writable(owner), writable(domain))
    }

    /// Registers the bytes of `owner` for reading.
    pub(super) fn read_only<T: AsRef<[u8]> + Send + 'static>(
        domain: &Arc<DomainCore>,
        owner: T,
    ) -> Result<Self, Rejected<T>> {
        Self::adopt(domain, Backing::read_only(owner), 0)
    }

    fn adopt<T: 'static>(
        domain: &Arc<DomainCore>,
        backing: Backing,
        flags: u32,
    ) -> Result<Self, Rejected<T>> {
        Self::new(domain, backing, flags, Some(TypeId::of::<T>())).map_err(|(error, backing)| {
            match backing.into_owner() {
                Some(owner) => Rejected::new(error, owner),
                None => Rejected::kept(error),
            }
        })
    }

    fn new(
        domain: &Arc<DomainCore>,
        backing: Backing,
        flags: u32,
        owner: Option<TypeId>,
    ) -> Result<Self, (Error, Backing)> {
        // SAFETY: the handle keeps the backing until the region is gone, and `flags` lets the
        // adapter write only to backings that are writable.
        unsafe {
            match register(domain, backing.bytes, flags) {
                Ok(raw) => Ok(Self {
                    handle: Handle::new(domain.verbs(), raw, (backing, Arc::clone(domain))),
                    flags,
                    owner,
                }),
                Err(error) => Err((error, backing)),
            }
        }
    }

    pub(super) fn bytes(&self) -> NonNull<[u8]> {
        self.handle.kept().0.bytes
    }

    pub(crate) fn domain(&self) -> &Arc<DomainCore> {
        &self.handle.kept().1
    }

    pub(super) fn local_key(&self) -> u32 {
        keys(&self.handle).0
    }

    pub(super) fn is_writable(&self) -> bool {
        self.flags & sys::IBV_ACCESS_LOCAL_WRITE != 0
    }

    pub(crate) fn raw(&self) -> *mut sys::ibv_mr {
        self.handle.raw()
    }

    pub(super) fn is_owned_by<T: 'static>(&self) -> bool {
        self.owner == Some(TypeId::of::<T>())
    }

    /// Deregisters the bytes and gives their owner back. If that fails they leak.
    pub(super) fn into_owner<T: 'static>(self) -> Result<T> {
        const OPERATION: Action = Action::Deregister;
        let (backing, _) = self
            .handle
            .destroy()
            .map_err(|(handle, error)| handle.kept().1.context().failure(OPERATION, &error))?;
        backing.into_owner().ok_or_else(|| Error::invalid(OPERATION, "its owner has another type"))
    }
}

fn writable(domain: &DomainCore) -> u32 {
    let windows = domain.context().capabilities.has(Features::WINDOWS);
    sys::IBV_ACCESS_LOCAL_WRITE | if windows { sys::IBV_ACCESS_MW_BIND } else { 0 }
}
