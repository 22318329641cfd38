//! Where the bytes of a region come from.

use std::any::Any;
use std::ptr::NonNull;

use crate::error::{Action, Error, Result, at_most, explain};
use crate::host::Host;
use crate::sys::{self, Mapping};

/// How to allocate and register a [`MemoryRegion`](super::MemoryRegion), a
/// [`BufferPool`](super::BufferPool) or an [`Arena`](super::Arena).
#[derive(Clone, Debug)]
pub struct MemoryOptions {
    pub(super) alignment: usize,
    huge_pages: bool,
    numa_node: Option<u32>,
    on_demand: bool,
    pub(super) relaxed_ordering: Option<bool>,
}

impl Default for MemoryOptions {
    fn default() -> Self {
        Self { alignment: 64, huge_pages: false, numa_node: None, on_demand: false, relaxed_ordering: None }
    }
}

impl MemoryOptions {
    /// Ordinary pinned pages, and buffers aligned to 64 bytes.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Aligns each buffer to this power of two, at most 2 MiB. `O_DIRECT` is safe with 4096.
        alignment: usize;
        /// Uses 2 MiB huge pages, which the host must have reserved.
        huge_pages: bool;
        /// Takes the pages from this NUMA node only.
        numa_node: u32;
        /// Lets the adapter fault pages in instead of pinning them. Untested on hardware.
        ///
        /// Some adapters cannot do that for atomics, shared receive queues or datagrams, and such a use is
        /// then refused as [`Unsupported`](crate::ErrorKind::Unsupported). No ConnectX receives datagrams so.
        #[doc(alias = "IBV_ACCESS_ON_DEMAND", alias = "odp")]
        on_demand: bool;
        /// Whether the adapter's accesses may overtake each other on PCIe, which some servers need for
        /// full bandwidth. It also holds when a buffer is frozen, exposed or lent. Untested on hardware.
        ///
        /// By default all is relaxed except what peers write. For that, the first [`Loan`](crate::Loan)
        /// that lets a peer write through a window registers the whole region a second time, strictly,
        /// which counts towards the locked-memory limit again. Either choice here saves that.
        ///
        /// With `true`, a peer's writes may land in any order until a completion on this side follows
        /// them. So do not watch [`Exposed`](super::Exposed) memory for a flag, or have the same bytes
        /// written twice in between. An adapter or a kernel that cannot relax stays strict.
        #[doc(alias = "IBV_ACCESS_RELAXED_ORDERING")]
        relaxed_ordering: bool;
    }

    pub(super) fn paging_flag(&self) -> u32 {
        if self.on_demand { sys::IBV_ACCESS_ON_DEMAND } else { 0 }
    }

    /// Refuses the options that choose pages, for memory that the program has allocated.
    pub(super) fn check_for_owner(&self) -> Result<()> {
        if self.huge_pages || self.numa_node.is_some() || self.alignment != Self::new().alignment {
            let cause = "an alignment, huge pages or a NUMA node cannot be chosen for memory that exists";
            return Err(Error::invalid(Action::Register, cause));
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        if !self.alignment.is_power_of_two() {
            return Err(Error::invalid(
                "allocate memory",
                format!("the alignment {} is not a power of two", self.alignment),
            ));
        }
        at_most("allocate memory", "the alignment", self.alignment, Mapping::HUGE_PAGE)?;
        at_most(
            "allocate memory",
            "the NUMA node",
            self.numa_node.unwrap_or(0) as usize,
            Mapping::MOST_NODES - 1,
        )
    }
}

/// The owner of some bytes.
///
/// # Invariants
/// `bytes` are initialised, stay where they are until this is dropped, and are reached only through
/// that pointer. They may be written unless they came from [`Backing::read_only`].
pub(super) struct Backing {
    pub(super) bytes: NonNull<[u8]>,
    /// A leaked `Box`, left untouched so that the borrow behind `bytes` stays valid.
    owner: NonNull<dyn Any + Send>,
}

// SAFETY: the owner is `Send`, and the bytes are plain data.
unsafe impl Send for Backing {}
// SAFETY: nothing reaches the owner through a shared `Backing`.
unsafe impl Sync for Backing {}

impl Backing {
    /// Zeroed pages of our own.
    pub(super) fn allocate(len: usize, options: &MemoryOptions) -> Result<Self> {
        options.check()?;
        let page = if options.huge_pages { Mapping::HUGE_PAGE } else { 4096 };
        let slack = if options.alignment > page { options.alignment } else { 0 };
        let size = len.checked_add(slack).and_then(|size| size.checked_next_multiple_of(page));
        let size = size.filter(|&size| isize::try_from(size).is_ok());
        let size = size
            .ok_or_else(|| Error::too_large("allocate memory", "the size", len as u64, isize::MAX as u64))?;
        let mapping = Mapping::new(size, options.huge_pages).map_err(|error| match options.huge_pages {
            false => explain::allocation(&Host::current(), len, &error),
            true => explain::huge_pages(&Host::current(), len, size / Mapping::HUGE_PAGE, &error),
        })?;
        if let Some(node) = options.numa_node {
            mapping.bind(node as usize).map_err(|error| {
                Error::os(format!("take memory from NUMA node {node}"), &error)
                    .with_help("/sys/devices/system/node/has_memory lists the nodes that have memory")
            })?;
        }
        let start = mapping.start().as_ptr().map_addr(|address| address.next_multiple_of(options.alignment));
        let start = NonNull::new(start).unwrap_or(mapping.start());
        // INVARIANT: anonymous pages are zeroed, and `slack` leaves `len` bytes after `start`.
        Ok(Self {
            bytes: NonNull::slice_from_raw_parts(start, len),
            owner: NonNull::from(Box::leak(Box::new(mapping))),
        })
    }

    pub(super) fn writable<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        Self::borrowing(owner, |owner| NonNull::from(owner.as_mut()))
    }

    pub(super) fn read_only<T: AsRef<[u8]> + Send + 'static>(owner: T) -> Self {
        Self::borrowing(owner, |owner| NonNull::from((*owner).as_ref()))
    }

    fn borrowing<T: Send + 'static>(owner: T, borrow: fn(&mut T) -> NonNull<[u8]>) -> Self {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: the box was just made and has no other user.
        // INVARIANT: the owner is borrowed once and then neither moved nor used, so the borrow lasts.
        Self { bytes: borrow(unsafe { owner.as_mut() }), owner }
    }

    /// Gives the owner back if it is a `T`.
    pub(super) fn into_owner<T: 'static>(self) -> Option<T> {
        let owner = std::mem::ManuallyDrop::new(self).owner;
        // SAFETY: `owner` is a leaked box, and `self`, the last user of its bytes, is gone.
        unsafe { Box::from_raw(owner.as_ptr()) }.downcast().ok().map(|owner| *owner)
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: `owner` is a leaked box, and this is the last use of it and of its bytes.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}
