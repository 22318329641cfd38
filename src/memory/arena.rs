use std::any::{TypeId, type_name};
use std::fmt;
use std::ops::RangeBounds;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering, fence};

use super::backing::{Backing, MemoryOptions};
use super::cells::Cells;
use super::device_region::{Allocation, DeviceRegion};
use super::ordering::ordering_flag;
use super::registration::check_size;
use super::{Access, DeviceRange, DomainCore, ProtectionDomain, RemoteSlice, within};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::parent::Parent;
use crate::sys;

/// How to allocate and register an [`Arena`].
#[derive(Clone, Debug, Default)]
pub struct ArenaOptions {
    remote: u32,
    memory: MemoryOptions,
}

impl ArenaOptions {
    /// Ordinary pinned pages, for this program's requests only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets every peer of its domains reach all of it through [`Arena::remote`], for as long as it is registered.
    #[must_use]
    pub fn exposed<A: Access>(self, _access: A) -> Self {
        Self { remote: A::REMOTE, ..self }
    }

    /// Chooses pages and ordering. Without a choice, an arena that peers may write is in strict order.
    #[must_use]
    pub fn memory(self, memory: MemoryOptions) -> Self {
        Self { memory, ..self }
    }

    fn flags(&self) -> u32 {
        let ordering = ordering_flag(self.memory.relaxed_ordering, self.remote);
        self.remote | sys::IBV_ACCESS_LOCAL_WRITE | self.memory.paging_flag() | ordering
    }
}

/// Host memory whose ranges are at once sources, sinks and peers' targets, such as a cache of pages.
///
/// It is one memory region (MR) for each domain, with its remote access included, so each pins it once. Since requests and
/// peers may change the bytes at any time, no reference to them exists: the program copies in and out, and orders
/// that against requests by their completions and against peers by messages.
///
/// Clones share the bytes. They stay registered until the last clone is dropped and the last request has completed.
///
/// ```
/// # use safe_rdma::prelude::*;
/// # let context = Context::open_default()?;
/// # let domain = ProtectionDomain::new(&context)?;
/// # let qp = QueuePair::builder(&domain).build()?;
/// # let endpoint = qp.endpoint()?;
/// # let mut qp = qp.connect(&endpoint)?;
/// let arena = Arena::new(&domain, 8192, ReadWrite)?;
/// arena.copy_in(0, b"page")?;
/// // This queue pair is its own peer.
/// qp.post(Write::new(arena.range(..4096)?, arena.remote()?.slice(4096..)?).tag(1))?;
/// qp.wait(std::time::Duration::from_secs(5))?.check()?;
/// let mut copy = [0; 4];
/// arena.copy_out(4096, &mut copy)?;
/// assert_eq!(&copy, b"page");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Arena {
    /// Invariant: it is host memory, which safe code reaches only through `with_cells`.
    region: Arc<DeviceRegion>,
    /// The type of the program's own owner of the bytes.
    owner: Option<TypeId>,
}

/// Part of an [`Arena`]: the source of a send or a write, or the place that a read fills. Making one touches no
/// reference count.
///
/// A read into it must be longer than 64 bytes, and a receive cannot use it, because mlx5 delivers short data with
/// the processor. On iWARP, each read into an arena that peers may not write registers its range again.
#[derive(Clone, Copy)]
pub struct ArenaRange<'a>(pub(crate) DeviceRange<'a>);

impl Arena {
    /// Allocates and registers `len` zeroed bytes, aligned to a page, and gives peers `access` to them.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::new`](super::MemoryRegion::new).
    pub fn new<'pd, 'ctx, A: Access>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        len: usize,
        access: A,
    ) -> Result<Self> {
        Self::with_options(domain, len, &ArenaOptions::new().exposed(access))
    }

    /// As [`new`](Self::new), with a choice of access, or none, and of pages and ordering.
    ///
    /// # Errors
    /// Those of `new`, and if the host or the adapter cannot meet an option.
    pub fn with_options<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        len: usize,
        options: &ArenaOptions,
    ) -> Result<Self> {
        let domain = &domain.parent().core;
        check_size(domain, len)?;
        Self::register(domain, Backing::allocate(len, &options.memory)?, options, None)
            .map_err(|(error, _)| error)
    }

    /// Registers the program's own memory, such as a `Vec` or a writable mapping, and gives peers `access` to it.
    /// [`into_owner`](Self::into_owner) gives it back.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::from_owner`](super::MemoryRegion::from_owner), with the owner.
    pub fn from_owner<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        access: impl Access,
    ) -> Result<Self, Rejected<T>> {
        Self::from_owner_with(domain, owner, &ArenaOptions::new().exposed(access))
    }

    /// As [`from_owner`](Self::from_owner), with a choice of access, or none, and of ordering.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::from_owner_with`](super::MemoryRegion::from_owner_with), with the owner.
    pub fn from_owner_with<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        options: &ArenaOptions,
    ) -> Result<Self, Rejected<T>> {
        if let Err(error) = options.memory.check_for_owner() {
            return Err(Rejected::new(error, owner));
        }
        Self::register(&domain.parent().core, Backing::writable(owner), options, Some(TypeId::of::<T>()))
            .map_err(|(error, allocation)| allocation.reject(error))
    }

    /// `backing` must be writable.
    fn register(
        domain: &Arc<DomainCore>,
        backing: Backing,
        options: &ArenaOptions,
        owner: Option<TypeId>,
    ) -> Result<Self, (Error, Allocation)> {
        let (address, len) = (backing.bytes.as_ptr().expose_provenance() as u64, backing.bytes.len());
        // SAFETY: these are the backing's bytes. They are writable, and by the invariant no reference to them is made.
        let region =
            unsafe { DeviceRegion::new(domain, Allocation::Host(backing), address, len, options.flags()) }?;
        Ok(Self { region: Arc::new(region), owner })
    }

    /// Registers the arena with one more domain, which may be on another adapter, with the same access. Every clone's
    /// ranges can then be posted there, and [`remote_in`](Self::remote_in) gives that domain's key.
    ///
    /// The pages count towards the locked-memory limit once for each domain, and the arena keeps each domain alive.
    /// Naming a domain again does nothing.
    ///
    /// # Errors
    /// Those of [`with_options`](Self::with_options) on that adapter; also if the adapters are not all real or all of one
    /// simulated fabric. The arena stays as it was.
    pub fn register_with<'pd, 'ctx>(&self, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        self.region.register_with(&domain.parent().core)
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.region.len
    }

    /// Always `false`: nothing empty can be registered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Part of the arena, for a request on any of its domains.
    ///
    /// # Errors
    /// If `range` is not within it.
    #[inline]
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<ArenaRange<'_>> {
        DeviceRange::new(&self.region, range).map(ArenaRange)
    }

    /// What a peer of the first domain needs to reach the arena.
    ///
    /// # Errors
    /// If it is not [exposed](ArenaOptions::exposed).
    pub fn remote(&self) -> Result<RemoteSlice> {
        self.region.remote_in(self.region.domain_id())
    }

    /// What a peer of `domain` needs to reach the arena. Each domain has a key of its own.
    ///
    /// # Errors
    /// If it is not exposed, or not [registered with](Self::register_with) `domain`.
    pub fn remote_in(&self, domain: &ProtectionDomain<'_>) -> Result<RemoteSlice> {
        self.region.remote_in(domain.core.id())
    }

    /// Copies the bytes at `offset` into `out`.
    ///
    /// Aligned 8-byte words are read whole. Beyond that, a copy made while a peer, a read or another thread writes may
    /// mix old and new bytes.
    ///
    /// # Errors
    /// If the range is not within the arena.
    pub fn copy_out(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.with_cells(offset, out.len(), |cells| cells.load(offset, out))?;
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies `bytes` in at `offset`. Whoever reads them meanwhile may see old and new bytes mixed. Other bytes are not
    /// affected, so threads can fill different ranges at once.
    ///
    /// # Errors
    /// If the range is not within the arena.
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        fence(Ordering::Release);
        self.with_cells(offset, bytes.len(), |cells| cells.store(offset, bytes))
    }

    /// Runs `copy` if the `len` bytes at `offset` are within the arena.
    fn with_cells(&self, offset: usize, len: usize, copy: impl FnOnce(Cells<'_>)) -> Result<()> {
        within(offset..offset.saturating_add(len), self.len())?;
        // SAFETY: the bytes are initialised and writable, and atomics have the layout of integers. The whole arena is
        // cut, so every thread sees the same cells. By the region's invariant the pause stops every simulated adapter.
        let (head, words, tail) = unsafe { (*(self.as_ptr().as_ptr() as *const [AtomicU8])).align_to() };
        self.region.domain().context().backend().pause(|| copy(Cells { head, words, tail }));
        Ok(())
    }

    /// The bytes, for a program whose own protocol says when nothing else uses them. They never move, and are valid
    /// while `self` lives. A copy in or out uses all of each aligned 8-byte word that it touches.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(self.region.address as usize));
        NonNull::slice_from_raw_parts(start.expect("it came from a `NonNull`"), self.len())
    }

    /// Deregisters memory from [`from_owner`](Self::from_owner) in every domain, which ends the peers' access, and gives
    /// its owner back.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) while a clone lives or a request has not completed; also if the owner is not a `T`.
    /// The arena comes back. If an adapter refuses to let go of the memory, nothing does.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_owner<T: 'static>(self) -> Result<T, Rejected<Self>> {
        const OPERATION: &str = "take memory back";
        let other_type =
            || Error::invalid(OPERATION, format!("it was not registered from a `{}`", type_name::<T>()));
        if self.owner != Some(TypeId::of::<T>()) {
            return Err(Rejected::new(other_type(), self));
        }
        let region = Arc::try_unwrap(self.region).map_err(|region| {
            let cause = "a clone or an unfinished request still shares it";
            Rejected::new(Error::new(ErrorKind::InUse, OPERATION, cause), Self { region, ..self })
        })?;
        region.into_allocation().and_then(|it| it.into_owner().ok_or_else(other_type)).map_err(Rejected::kept)
    }

    /// The C region in the first domain, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.region.raw()
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ArenaRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArenaRange").field("len", &self.0.len).finish_non_exhaustive()
    }
}
