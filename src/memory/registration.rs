//! Bytes that the adapter knows about.

use std::any::TypeId;
use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::backing::{Backing, MemoryOptions};
use super::ordering::{ordering_flag, strict_if_refused};
use super::per_domain::PerDomain;
use super::{DomainCore, PagedUse};
use crate::device::Features;
use crate::error::{Action, Error, Rejected, Result, explain, one_to};
use crate::sys::{self, Handle};

/// Bytes with a local-only memory region in each of their domains. They outlive every region.
pub(crate) struct Registration {
    regions: PerDomain<LocalRegion>,
    /// The type of the program's own owner of the bytes.
    owner: Option<TypeId>,
}

/// What a [`Registration`] has in one domain.
pub(crate) struct LocalRegion {
    handle: Region<Backing>,
    /// The same bytes in strict order, for windows that peers write through. `None` if that was refused.
    strict: OnceCell<Option<Region<Backing>>>,
    /// Without the flag for ordering.
    pub(super) flags: u32,
    /// What the program chose.
    relaxed_ordering: Option<bool>,
}

/// A region with its domain and a count of `B`, which keeps its bytes.
pub(super) type Region<B> = Handle<sys::ibv_mr, (Arc<B>, Arc<DomainCore>)>;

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
    let region = unsafe { register_address(domain, start, len, flags) };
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

/// As [`register`], without its checks and explanations.
///
/// # Safety
/// That of `register`.
pub(super) unsafe fn register_address(
    domain: &DomainCore,
    start: *mut c_void,
    len: usize,
    flags: u32,
) -> io::Result<NonNull<sys::ibv_mr>> {
    strict_if_refused(flags, |flags| {
        // SAFETY: the domain is live, and the caller answers for the bytes.
        sys::create(|| unsafe {
            domain.verbs().ibv_reg_mr_iova2(domain.raw(), start, len, start.addr() as u64, flags)
        })
    })
}

pub(super) fn check_size(domain: &DomainCore, len: usize) -> Result<()> {
    let most = usize::try_from(domain.context().capabilities.max_region_size).unwrap_or(usize::MAX);
    one_to(OPERATION, "the size in bytes", len, most)
}

/// The local and the remote key of a region.
pub(crate) fn keys<K>(region: &Handle<sys::ibv_mr, K>) -> (u32, u32) {
    // SAFETY: the handle keeps the region live, and nothing changes its keys.
    unsafe { ((*region.raw()).lkey, (*region.raw()).rkey) }
}

/// Deregisters every region of some bytes, and gives what keeps them. If an adapter refuses, that leaks.
pub(super) fn deregister<B>(last: Region<B>, others: impl Iterator<Item = Region<B>>) -> Result<B> {
    const OPERATION: Action = Action::Deregister;
    let destroy = |region: Region<B>| {
        region.destroy().map_err(|(region, error)| region.kept().1.context().failure(OPERATION, &error))
    };
    for region in others {
        destroy(region)?;
    }
    Arc::into_inner(destroy(last)?.0).ok_or_else(|| Error::invalid(OPERATION, "it is still registered"))
}

impl Registration {
    /// Registers fresh zeroed pages.
    pub(super) fn allocate(domain: &Arc<DomainCore>, len: usize, options: &MemoryOptions) -> Result<Self> {
        let flags = sys::IBV_ACCESS_LOCAL_WRITE | options.paging_flag();
        check_paging(domain, flags)?;
        check_size(domain, len)?;
        Self::new(domain, Backing::allocate(len, options)?, flags, options, None).map_err(|(error, _)| error)
    }

    /// Registers the bytes of `owner` for reading and writing, if they pass `check`.
    pub(super) fn writable<T: AsMut<[u8]> + Send + 'static>(
        domain: &Arc<DomainCore>,
        owner: T,
        options: &MemoryOptions,
        check: impl FnOnce(NonNull<[u8]>) -> Result<()>,
    ) -> Result<Self, Rejected<T>> {
        Self::adopt(domain, Backing::writable(owner), sys::IBV_ACCESS_LOCAL_WRITE, options, check)
    }

    /// Registers the bytes of `owner` for reading.
    pub(super) fn read_only<T: AsRef<[u8]> + Send + 'static>(
        domain: &Arc<DomainCore>,
        owner: T,
        options: &MemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        Self::adopt(domain, Backing::read_only(owner), 0, options, |_| Ok(()))
    }

    /// `flags` has `IBV_ACCESS_LOCAL_WRITE` only if `backing` is writable.
    fn adopt<T: 'static>(
        domain: &Arc<DomainCore>,
        backing: Backing,
        flags: u32,
        options: &MemoryOptions,
        check: impl FnOnce(NonNull<[u8]>) -> Result<()>,
    ) -> Result<Self, Rejected<T>> {
        let flags = flags | options.paging_flag();
        let checked = options.check_for_owner().and_then(|()| check_paging(domain, flags));
        let registered = match checked.and_then(|()| check(backing.bytes)) {
            Ok(()) => Self::new(domain, backing, flags, options, Some(TypeId::of::<T>())),
            Err(error) => Err((error, backing)),
        };
        registered.map_err(|(error, backing)| match backing.into_owner() {
            Some(owner) => Rejected::new(error, owner),
            None => Rejected::kept(error),
        })
    }

    fn new(
        domain: &Arc<DomainCore>,
        backing: Backing,
        flags: u32,
        options: &MemoryOptions,
        owner: Option<TypeId>,
    ) -> Result<Self, (Error, Backing)> {
        let (flags, relaxed) = (flags_in(domain, flags), options.relaxed_ordering);
        // SAFETY: the handle keeps the backing until the region is gone, and `flags` lets the
        // adapter write only to backings that are writable.
        let handle = unsafe {
            match register(domain, backing.bytes, flags | ordering_flag(relaxed, flags)) {
                Ok(raw) => Handle::new(domain.verbs(), raw, (Arc::new(backing), Arc::clone(domain))),
                Err(error) => return Err((error, backing)),
            }
        };
        Ok(Self { regions: PerDomain::new(domain.id(), LocalRegion::new(handle, flags, relaxed)), owner })
    }

    /// Registers the bytes in `domain` too, unless they are.
    pub(super) fn register_with(&self, domain: &Arc<DomainCore>) -> Result<()> {
        let (first, backing) = (self.first(), &self.first().handle.kept().0);
        let (flags, relaxed) = (flags_in(domain, first.flags), first.relaxed_ordering);
        self.regions.add(domain.id(), || {
            check_paging(domain, flags)?;
            // SAFETY: as in `new`; this handle keeps the backing too.
            let handle = unsafe {
                let raw = register(domain, backing.bytes, flags | ordering_flag(relaxed, flags))?;
                Handle::new(domain.verbs(), raw, (Arc::clone(backing), Arc::clone(domain)))
            };
            Ok(LocalRegion::new(handle, flags, relaxed))
        })
    }

    /// The region in the domain that the bytes were first registered with.
    pub(super) fn first(&self) -> &LocalRegion {
        self.regions.first()
    }

    pub(super) fn region_in(&self, domain_id: usize) -> Option<&LocalRegion> {
        self.regions.get(domain_id)
    }

    #[inline]
    pub(crate) fn local_key_in(&self, domain_id: usize) -> Option<u32> {
        self.regions.get(domain_id).map(LocalRegion::local_key)
    }

    pub(super) fn bytes(&self) -> NonNull<[u8]> {
        self.first().handle.kept().0.bytes
    }

    pub(super) fn is_writable(&self) -> bool {
        self.first().flags & sys::IBV_ACCESS_LOCAL_WRITE != 0
    }

    pub(super) fn is_owned_by<T: 'static>(&self) -> bool {
        self.owner == Some(TypeId::of::<T>())
    }

    /// Deregisters the bytes everywhere and gives their owner back. If that fails they leak.
    pub(super) fn into_owner<T: 'static>(self) -> Result<T> {
        let (first, further) = self.regions.into_values();
        let further = further.flat_map(|region| [region.strict.into_inner().flatten(), Some(region.handle)]);
        let backing = deregister(first.handle, further.chain(first.strict.into_inner()).flatten())?;
        backing.into_owner().ok_or_else(|| Error::invalid(Action::Deregister, "its owner has another type"))
    }
}

impl LocalRegion {
    fn new(handle: Region<Backing>, flags: u32, relaxed_ordering: Option<bool>) -> Self {
        Self { handle, strict: OnceCell::new(), flags, relaxed_ordering }
    }

    /// The flag for ordering of a key to these bytes that allows `access`.
    pub(super) fn ordering_for(&self, access: u32) -> u32 {
        ordering_flag(self.relaxed_ordering, access)
    }

    /// The region to bind a window over that allows `access`, valid while `self` lives. A window has no
    /// ordering of its own, so this may register the bytes again, once. `None` if that cannot be done.
    pub(crate) fn region_for_window(&self, access: u32) -> Option<*mut sys::ibv_mr> {
        if self.ordering_for(access) == self.ordering_for(self.flags) {
            return Some(self.raw());
        }
        let (domain, bytes) = (self.domain(), self.handle.kept().0.bytes);
        // SAFETY: as in `Registration::new`; both handles keep the backing.
        let strict = self.strict.get_or_init(|| unsafe {
            let raw = register_address(domain, bytes.cast().as_ptr(), bytes.len(), self.flags).ok()?;
            Some(Handle::new(domain.verbs(), raw, self.handle.kept().clone()))
        });
        strict.as_ref().map(Handle::raw)
    }

    pub(super) fn domain(&self) -> &Arc<DomainCore> {
        &self.handle.kept().1
    }

    #[inline]
    pub(super) fn local_key(&self) -> u32 {
        keys(&self.handle).0
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_mr {
        self.handle.raw()
    }
}

/// `flags` for the adapter of `domain`: writable memory takes windows wherever there are any.
fn flags_in(domain: &DomainCore, flags: u32) -> u32 {
    let writable = flags & sys::IBV_ACCESS_LOCAL_WRITE != 0;
    let windows = writable && domain.context().capabilities.has(Features::WINDOWS);
    flags & !sys::IBV_ACCESS_MW_BIND | if windows { sys::IBV_ACCESS_MW_BIND } else { 0 }
}

/// Fails if `flags` asks for on-demand paging that the adapter of `domain` lacks.
pub(super) fn check_paging(domain: &DomainCore, flags: u32) -> Result<()> {
    let context = domain.context();
    if flags & sys::IBV_ACCESS_ON_DEMAND == 0 {
        return Ok(());
    }
    if !context.capabilities.has(Features::ON_DEMAND_PAGING) {
        return Err(Error::unsupported(OPERATION, context.name(), "on-demand paging"));
    }
    if flags & sys::IBV_ACCESS_REMOTE_ATOMIC == 0 {
        Ok(())
    } else {
        PagedUse::Atomic.check(context, OPERATION)
    }
}
