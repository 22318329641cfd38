//! Bytes that get a second key, or a window: a buffer's, or part of a `Frozen`'s.

use std::ptr::NonNull;
use std::sync::Arc;

use super::access::registration_flags;
use super::registration::{LocalRegion, register};
use super::{Buffer, Frozen, FrozenRange, PagedUse};
use crate::error::{Action, Error, Rejected, Result};
use crate::sys::{self, Handle};

/// A value that keeps registered bytes alive.
///
/// # Safety
/// `bytes` lie in `buffer`, and stay valid while the value lives. It gives no `&mut` to them unless one is had to it.
pub(crate) unsafe trait Keeper: Sized {
    fn buffer(&self) -> &Buffer;

    fn bytes(&self) -> NonNull<[u8]> {
        self.buffer().bytes()
    }

    /// The buffer's region in the domain that the bytes are to be opened in.
    fn region(&self) -> &LocalRegion {
        self.buffer().registration().first()
    }

    /// Fails unless peers can have `access` to the bytes: there are some, and the adapter can page for that.
    fn check_opening(&self, access: u32, operation: &'static str) -> Result<()> {
        let buffer = self.buffer();
        buffer.check_filled(operation)?;
        if self.bytes().is_empty() {
            return Err(Error::invalid(operation, "its range is empty"));
        }
        if access & sys::IBV_ACCESS_REMOTE_ATOMIC == 0 || !buffer.is_on_demand() {
            return Ok(());
        }
        let paged = PagedUse::Atomic.check(self.region().domain().context(), Action::Register);
        paged.map_err(|error| error.with_operation(operation))
    }

    /// Registers the bytes again, with a key that gives peers `access`.
    ///
    /// # Safety
    /// If that lets them write, the bytes are writable, and no reference to them is made while the key lives.
    unsafe fn open(self, access: u32) -> Result<Handle<sys::ibv_mr, Self>, Rejected<Self>> {
        let paging = self.region().flags & sys::IBV_ACCESS_ON_DEMAND;
        // SAFETY: the caller's promise.
        unsafe { register_again(self, registration_flags(access) | paging, access) }
    }
}

/// Registers the bytes of `keeper` with `flags`, in the order that suits `access`.
///
/// # Safety
/// The adapter may use the bytes as `flags` allows.
unsafe fn register_again<K: Keeper>(
    keeper: K,
    flags: u32,
    access: u32,
) -> Result<Handle<sys::ibv_mr, K>, Rejected<K>> {
    let region = keeper.region();
    // SAFETY: the caller's promise, and the handle keeps the bytes until the new region is gone.
    unsafe {
        match register(region.domain(), keeper.bytes(), flags | region.ordering_for(access)) {
            Ok(raw) => Ok(Handle::new(region.domain().verbs(), raw, keeper)),
            Err(error) => Err(Rejected::new(error, keeper)),
        }
    }
}

// SAFETY: a buffer owns its bytes.
unsafe impl Keeper for Buffer {
    fn buffer(&self) -> &Buffer {
        self
    }
}

// SAFETY: it has a count of its buffer, which cannot thaw while there is another.
unsafe impl Keeper for Frozen {
    fn buffer(&self) -> &Buffer {
        self.whole().buffer
    }
}

/// What a loan opens, and how.
///
/// Invariant: `access` is for reading only, unless the bytes are `Owned`. They are registered with `domain`.
pub(crate) struct Lent {
    bytes: LentBytes,
    /// The id of the domain that it is lent in.
    domain: usize,
    access: u32,
}

enum LentBytes {
    Owned(Buffer),
    /// The `len` bytes of `whole` from `offset` on.
    Frozen {
        whole: Arc<Buffer>,
        offset: usize,
        len: usize,
    },
}

// SAFETY: as for `Buffer` and `Frozen`, and a `FrozenRange` lies within its buffer.
unsafe impl Keeper for Lent {
    fn buffer(&self) -> &Buffer {
        match &self.bytes {
            LentBytes::Owned(buffer) => buffer,
            LentBytes::Frozen { whole, .. } => whole,
        }
    }

    fn region(&self) -> &LocalRegion {
        self.buffer().registration().region_in(self.domain).expect("the invariant")
    }

    fn bytes(&self) -> NonNull<[u8]> {
        let all = self.buffer().bytes();
        let LentBytes::Frozen { offset, len, .. } = self.bytes else { return all };
        // SAFETY: the range is within the buffer.
        NonNull::slice_from_raw_parts(unsafe { all.cast::<u8>().add(offset) }, len)
    }
}

impl Lent {
    pub(crate) fn owned<A: super::Access>(buffer: Buffer, _access: A) -> Self {
        Self { domain: buffer.domain(), bytes: LentBytes::Owned(buffer), access: A::REMOTE }
    }

    pub(crate) fn shared(range: FrozenRange<'_>) -> Self {
        let (whole, offset) = (Arc::clone(range.buffer), (range.address - range.buffer.address()) as usize);
        Self {
            bytes: LentBytes::Frozen { whole, offset, len: range.len },
            domain: range.buffer.domain(),
            access: sys::IBV_ACCESS_REMOTE_READ,
        }
    }

    /// Has it lent in the domain with this id, if its bytes are registered there.
    pub(crate) fn choose_domain(&mut self, domain: usize) -> bool {
        let is_registered = domain == self.domain || self.buffer().registration().region_in(domain).is_some();
        if is_registered {
            self.domain = domain;
        }
        is_registered
    }

    /// The buffer that was given to [`owned`](Self::owned). It must not be called for one that is shared.
    pub(crate) fn into_buffer(self) -> Buffer {
        match self.bytes {
            LentBytes::Owned(buffer) => buffer,
            LentBytes::Frozen { .. } => {
                unreachable!("a shared loan has a type of its own, which gives no buffer")
            }
        }
    }

    pub(crate) fn access(&self) -> u32 {
        self.access
    }

    pub(crate) fn address(&self) -> u64 {
        self.bytes().as_ptr().expose_provenance() as u64
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes().len()
    }

    /// Whether its region has other bytes too.
    pub(crate) fn has_neighbours(&self) -> bool {
        self.len() != self.buffer().registration().bytes().len()
    }

    /// Whether a window can lie over it. Linux wants such a region writable, which a read-only mapping is not.
    pub(crate) fn takes_windows(&self) -> bool {
        self.buffer().registration().is_writable()
    }

    /// Registers its bytes with a key that peers can use.
    pub(crate) fn register(self) -> Result<Handle<sys::ibv_mr, Self>, Rejected<Self>> {
        let access = self.access;
        // SAFETY: by the invariant peers write only an owned buffer, which is writable, and this gives no reference.
        unsafe { self.open(access) }
    }

    /// Registers its bytes as a local-only region of their own, for a window.
    pub(crate) fn enclose(self) -> Result<Handle<sys::ibv_mr, Self>, Rejected<Self>> {
        let (flags, access) = (self.region().flags, self.access);
        // SAFETY: the bytes are registered with these flags already.
        unsafe { register_again(self, flags, access) }
    }
}
