use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io, slice};

use super::pool::PoolCore;
use super::{MemoryOptions, ProtectionDomain, Registration};
use crate::error::{Error, ErrorKind, Rejected, Result, at_most};
use crate::parent::Parent;
use crate::sys;

/// An exclusive piece of registered memory, with a length and a fixed capacity.
///
/// It is a slice of its `len` bytes. Sends and writes take those; receives and reads fill it from
/// the start and set the length. Posting moves it into the queue, which gives it back when the
/// adapter is done. It is one pointer wide, and a dropped one returns to its pool from any thread.
///
/// Reading through [`bytes::Buf`] moves the start forward, and so uses up capacity:
/// [`clear`](Self::clear) it before posting it as a receive again.
///
/// ```
/// use safe_rdma::{Buffer, Context, ProtectionDomain};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let mut buffer = Buffer::with_capacity(&domain, 4096)?;
/// buffer.extend_from_slice(b"header, body")?;
/// let body = buffer.split_off(8)?;
/// assert_eq!((&buffer[..], &body[..]), (&b"header, "[..], &b"body"[..]));
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[repr(transparent)] // So an `Option<Buffer>` is one pointer too.
pub struct Buffer(ManuallyDrop<Box<BufferInner>>);

/// What a [`Buffer`] points at.
///
/// # Invariants
/// `skipped` bytes before `start` and `capacity` bytes from it are initialised, lie in the region
/// that `owner` keeps alive, and belong to no other buffer in use. `len <= capacity`. A buffer of a
/// read-only region stays inside a `Frozen`. `local_key` is the region's in `domain`, which is the one that the
/// buffer was last posted in.
pub(super) struct BufferInner {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    domain: usize,
    local_key: u32,
    on_demand: bool,
    skipped: usize,
    pub(super) owner: Owner,
}

#[derive(Clone)]
pub(super) enum Owner {
    Region(Arc<Registration>),
    /// A whole buffer of a pool, and the free list that it goes back to.
    Pool(Arc<PoolCore>, usize),
    /// Part of a pool's buffer, which is out of use and goes back with its last part.
    Part(Arc<Buffer>),
}

// SAFETY: a buffer is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for BufferInner {}
// SAFETY: a shared buffer only reads.
unsafe impl Sync for BufferInner {}

impl BufferInner {
    /// # Safety
    /// The `capacity` bytes at `offset` lie in `region`, which `owner` keeps, and in no other buffer.
    pub(super) unsafe fn new(
        region: &Registration,
        offset: usize,
        capacity: usize,
        owner: Owner,
    ) -> Box<Self> {
        // SAFETY: the offset is within the region by the caller's promise.
        let start = unsafe { region.bytes().cast::<u8>().add(offset) };
        let (domain, local_key) = (region.first().domain().id(), region.first().local_key());
        let on_demand = region.first().flags & sys::IBV_ACCESS_ON_DEMAND != 0;
        Box::new(Self { start, len: 0, capacity, domain, local_key, on_demand, skipped: 0, owner })
    }

    fn registration(&self) -> &Registration {
        match &self.owner {
            Owner::Region(region) => region,
            Owner::Pool(pool, _) => &pool.region,
            Owner::Part(whole) => whole.registration(),
        }
    }

    /// `extern "C"` tells a loop that posts that this does not unwind, which saves it registers.
    #[cold]
    #[inline(never)]
    extern "C" fn use_key_of(&mut self, domain: usize) -> bool {
        let Some(local_key) = self.registration().local_key_in(domain) else { return false };
        (self.domain, self.local_key) = (domain, local_key);
        true
    }

    #[inline]
    fn clear(&mut self) {
        // SAFETY: the skipped bytes are this buffer's by the invariant.
        self.start = unsafe { self.start.sub(self.skipped) };
        self.capacity += mem::take(&mut self.skipped);
        self.len = 0;
    }
}

impl Buffer {
    /// Registers an empty buffer of its own. That takes system calls: a busy program uses a
    /// [`BufferPool`](super::BufferPool), or keeps its buffers.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::new`](super::MemoryRegion::new).
    pub fn with_capacity<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        capacity: usize,
    ) -> Result<Self> {
        Self::with_options(domain, capacity, &MemoryOptions::new())
    }

    /// As [`with_capacity`](Self::with_capacity), with a choice of pages and of ordering.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::with_options`](super::MemoryRegion::with_options).
    pub fn with_options<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        capacity: usize,
        options: &MemoryOptions,
    ) -> Result<Self> {
        let mut buffer = Self::whole(Registration::allocate(&domain.parent().core, capacity, options)?);
        buffer.clear();
        Ok(buffer)
    }

    pub(super) fn whole(region: Registration) -> Self {
        let (len, region) = (region.bytes().len(), Arc::new(region));
        // SAFETY: the region came by value, so this is its only buffer.
        let mut inner = unsafe { BufferInner::new(&region, 0, len, Owner::Region(Arc::clone(&region))) };
        inner.len = len;
        Self::from_inner(inner)
    }

    #[inline]
    pub(super) fn from_inner(inner: Box<BufferInner>) -> Self {
        Self(ManuallyDrop::new(inner))
    }

    /// How many bytes it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it holds no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// How many bytes it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Empties it, and takes back the room that [`bytes::Buf::advance`] passed over.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Shortens it to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.len = self.0.len.min(len);
    }

    /// Sets the length without writing. New bytes are whatever the memory last held: zeroes or the
    /// owner's bytes at first, and in a pool's buffer an earlier user's data.
    ///
    /// # Errors
    /// If `len` is above the capacity.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        at_most("fill a buffer", "the length", len, self.capacity())?;
        self.0.len = len;
        Ok(())
    }

    /// Sets the length, filling new bytes with `value`.
    ///
    /// # Errors
    /// If `len` is above the capacity.
    pub fn resize(&mut self, len: usize, value: u8) -> Result<()> {
        let kept = self.len().min(len);
        self.set_len(len)?;
        self[kept..].fill(value);
        Ok(())
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    /// If they do not fit; nothing is appended then.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let old = self.len();
        self.set_len(old + bytes.len())?;
        self[old..].copy_from_slice(bytes);
        Ok(())
    }

    /// Splits off the capacity from `at` on, with the bytes that are there. It allocates a small
    /// header and copies nothing. A pool gets its buffer back when every part has been dropped.
    ///
    /// # Errors
    /// If `at` is above the capacity.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        at_most("split a buffer", "the position", at, self.capacity())?;
        if let Owner::Pool(..) = self.0.owner {
            let whole = Self::from_inner(Box::new(BufferInner { owner: self.0.owner.clone(), ..**self.0 }));
            // INVARIANT: `whole` is never read or written; it only finds its way back to the pool.
            self.0.owner = Owner::Part(Arc::new(whole));
        }
        let front = &mut **self.0;
        // SAFETY: `at` is within this buffer. INVARIANT: the two buffers divide its bytes.
        let start = unsafe { front.start.add(at) };
        let (len, capacity) = (front.len.saturating_sub(at), front.capacity - at);
        let back = BufferInner { start, len, capacity, skipped: 0, owner: front.owner.clone(), ..*front };
        (front.len, front.capacity) = (front.len.min(at), at);
        Ok(Self::from_inner(Box::new(back)))
    }

    /// Splits off the first `at` bytes of capacity, and keeps the rest.
    ///
    /// # Errors
    /// If `at` is above the capacity.
    pub fn split_to(&mut self, at: usize) -> Result<Self> {
        let back = self.split_off(at)?;
        Ok(mem::replace(self, back))
    }

    /// Joins the part that was split off right behind this one. Its bytes follow this buffer's.
    ///
    /// # Errors
    /// If `back` is not that part; it comes back.
    pub fn unsplit(&mut self, mut back: Self) -> Result<(), Rejected<Self>> {
        let related = match (&self.0.owner, &back.0.owner) {
            (Owner::Region(ours), Owner::Region(theirs)) => Arc::ptr_eq(ours, theirs),
            (Owner::Part(ours), Owner::Part(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        };
        if !related || self.address() + self.capacity() as u64 != back.address() - back.0.skipped as u64 {
            return Err(Rejected::new(Error::invalid("join two buffers", "they are not neighbours"), back));
        }
        let (kept, from, count) = (self.len(), self.capacity() + back.0.skipped, back.len());
        back.clear();
        // INVARIANT: the bytes of `back`, which is dropped, pass to this buffer.
        self.0.capacity += back.capacity();
        self.0.len = from + count;
        if from != kept {
            self.copy_within(from.., kept);
        }
        self.0.len = kept + count;
        Ok(())
    }

    /// Deregisters memory from [`MemoryRegion::from_owner`](super::MemoryRegion::from_owner) in every domain, and
    /// gives its owner back.
    ///
    /// # Errors
    /// If the owner is not a `T`, the buffer is a pool's, or another part of the region is still alive: the
    /// buffer comes back. If an adapter refuses to let go of the memory, nothing does.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_owner<T: 'static>(mut self) -> Result<T, Rejected<Self>> {
        const OPERATION: &str = "take memory back";
        if !self.registration().is_owned_by::<T>() {
            let cause = format!("it was not registered from a `{}`", std::any::type_name::<T>());
            return Err(Rejected::new(Error::invalid(OPERATION, cause), self));
        }
        let in_use = || Error::new(ErrorKind::InUse, OPERATION, "another part of its region is still alive");
        let region = match &mut self.0.owner {
            Owner::Region(region) => Arc::get_mut(region).is_some().then(|| Arc::clone(region)),
            _ => return Err(Rejected::new(Error::invalid(OPERATION, "it belongs to a pool"), self)),
        };
        let Some(region) = region else { return Err(Rejected::new(in_use(), self)) };
        drop(self);
        Arc::into_inner(region).ok_or_else(in_use).and_then(Registration::into_owner).map_err(Rejected::kept)
    }

    /// Registers the whole region or pool that the buffer lies in with one more domain, as
    /// [`MemoryRegion::register_with`](super::MemoryRegion::register_with) does.
    ///
    /// # Errors
    /// Those of that function.
    pub fn register_with<'pd, 'ctx>(&self, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        self.registration().register_with(&domain.parent().core)
    }

    /// The C region that the buffer lies in, in its first domain. It is valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.registration().first().raw()
    }

    pub(crate) fn registration(&self) -> &Registration {
        self.0.registration()
    }

    /// Its key in the domain with this id, if its region is registered there. Inlined, it would slow loops that post.
    #[inline(never)]
    pub(crate) fn local_key_in(&self, domain: usize) -> Option<u32> {
        if domain == self.0.domain {
            Some(self.0.local_key)
        } else {
            self.registration().local_key_in(domain)
        }
    }

    /// Takes the key of the domain with this id, if it has one there.
    #[inline(always)]
    pub(crate) fn use_key_of(&mut self, domain: usize) -> bool {
        self.0.use_key_of(domain)
    }

    /// Refuses to open a buffer without bytes to a peer.
    pub(crate) fn check_filled(&self, operation: &'static str) -> Result<()> {
        if !self.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(operation, format!("its length is 0, of a capacity of {}", self.capacity()))
            .with_help("a peer reaches only the `len` bytes: call `resize` first"))
    }

    /// The `len` bytes, without making a reference to them.
    #[inline]
    pub(crate) fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.start, self.0.len)
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.0.start.as_ptr().expose_provenance() as u64
    }

    #[inline]
    pub(crate) fn local_key(&self) -> u32 {
        self.0.local_key
    }

    #[inline]
    pub(crate) fn domain(&self) -> usize {
        self.0.domain
    }

    #[inline]
    pub(crate) fn is_on_demand(&self) -> bool {
        self.0.on_demand
    }

    /// Sets the length to as much of `len` as fits, and returns that.
    #[inline]
    pub(crate) fn fill_to(&mut self, len: usize) -> usize {
        self.0.len = len.min(self.0.capacity);
        self.0.len
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(mut inner: Box<BufferInner>) {
            inner.clear();
            PoolCore::put_back(inner);
        }
        // SAFETY: this is the last use of the field.
        release(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone by the invariant. Whatever lets
        // the adapter write them owns the buffer, and makes no reference.
        unsafe { self.bytes().as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`; and a buffer outside a `Frozen` is writable by the invariant.
        unsafe { self.bytes().as_mut() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.capacity() - self.len());
        self.extend_from_slice(&bytes[..count])?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl bytes::Buf for Buffer {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn chunk(&self) -> &[u8] {
        self
    }

    fn advance(&mut self, count: usize) {
        let inner = &mut **self.0;
        assert!(count <= inner.len, "cannot advance by {count} in a buffer of {} bytes", inner.len);
        // SAFETY: `count` is within this buffer. INVARIANT: the bytes passed over become skipped ones.
        inner.start = unsafe { inner.start.add(count) };
        inner.len -= count;
        inner.capacity -= count;
        inner.skipped += count;
    }
}

// SAFETY: `chunk_mut` is exactly the spare capacity, which `remaining_mut` counts.
unsafe impl bytes::BufMut for Buffer {
    fn remaining_mut(&self) -> usize {
        self.capacity() - self.len()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        assert!(count <= self.remaining_mut(), "cannot advance by {count} past a buffer's capacity");
        self.0.len += count;
    }

    fn chunk_mut(&mut self) -> &mut bytes::buf::UninitSlice {
        // SAFETY: the spare capacity is initialised and this buffer's alone by the invariant.
        unsafe { slice::from_raw_parts_mut(self.0.start.add(self.0.len).as_ptr(), self.remaining_mut()) }
            .into()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}
