use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;
use std::{fmt, future, thread};

use super::buffer::{BufferInner, Owner};
use super::waiters::WaitList;
use super::{Buffer, MemoryOptions, ProtectionDomain, Registration};
use crate::error::{Error, ErrorKind, Rejected, Result, one_to};
use crate::parent::Parent;
use crate::support::{Deadline, lock};
use crate::sys;

/// Threads take from and return to a free list of their own, so that they share no cache line.
const FREE_LISTS: usize = 8;
const MOST_BUFFERS: usize = 1 << 24;
const MAKE: &str = "make a buffer pool";

/// Equal buffers in one registration. Taking one allocates nothing, and dropping it puts it back.
///
/// Clones share the buffers. The memory lives until the last clone and the last buffer are gone.
///
/// ```
/// use safe_rdma::{BufferPool, Context, ProtectionDomain};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let pool = BufferPool::new(&domain, 1, 4096)?;
/// let buffer = pool.try_take();
/// assert!(buffer.is_some() && pool.try_take().is_none());
/// drop(buffer);
/// assert_eq!(pool.available(), 1);
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone)]
pub struct BufferPool(Arc<PoolHandle>);

/// Free buffers keep the core alive, so the last `BufferPool` empties the free lists.
struct PoolHandle(Arc<PoolCore>);

pub(super) struct PoolCore {
    free_lists: [Arc<FreeList>; FREE_LISTS],
    pub(super) region: Registration,
    count: usize,
    size: usize,
    waiters: WaitList,
}

/// Free buffers; `None` once the pool has no handle.
#[repr(align(128))]
#[allow(clippy::vec_box, reason = "the box is what a `Buffer` is")]
struct FreeList(Mutex<Option<Vec<Box<BufferInner>>>>);

impl BufferPool {
    /// Registers `count` zeroed buffers with a capacity of `size` bytes each.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::new`](super::MemoryRegion::new).
    pub fn new<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        count: usize,
        size: usize,
    ) -> Result<Self> {
        Self::with_options(domain, count, size, &MemoryOptions::new())
    }

    /// As [`new`](Self::new), with a choice of alignment, pages and ordering.
    ///
    /// # Errors
    /// Those of `new`, and if the host or the adapter cannot meet an option.
    pub fn with_options<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        count: usize,
        size: usize,
        options: &MemoryOptions,
    ) -> Result<Self> {
        let stride = stride(size, options)?;
        one_to(MAKE, "the number of buffers", count, (isize::MAX as usize / stride).min(MOST_BUFFERS))?;
        let region = Registration::allocate(&domain.parent().core, count * stride, options)?;
        // SAFETY: the region holds `count` strides.
        Ok(unsafe { Self::cut(region, 0, count, size, stride) })
    }

    /// Registers the program's own memory, and cuts it into as many buffers of `size` bytes as fit, up to 2²⁴. Each is
    /// aligned to 64 bytes. The owner is dropped once the last clone and the last buffer are gone.
    ///
    /// # Errors
    /// If not one buffer fits, and those of [`MemoryRegion::new`](super::MemoryRegion::new). The owner comes back.
    pub fn from_owner<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        size: usize,
    ) -> Result<Self, Rejected<T>> {
        Self::from_owner_with(domain, owner, size, &MemoryOptions::new())
    }

    /// As [`from_owner`](Self::from_owner), with a choice of alignment, ordering and on-demand paging.
    ///
    /// # Errors
    /// Those of `from_owner`, and if an option chooses pages or the adapter cannot meet one.
    pub fn from_owner_with<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T,
        size: usize,
        options: &MemoryOptions,
    ) -> Result<Self, Rejected<T>> {
        let stride = match stride(size, options) {
            Ok(stride) => stride,
            Err(error) => return Err(Rejected::new(error, owner)),
        };
        let (alignment, mut first, mut count) = (options.alignment, 0, 0);
        // The alignment is that of the buffers here, and chooses no pages.
        let options = options.clone().alignment(MemoryOptions::new().alignment);
        let region = Registration::writable(&domain.parent().core, owner, &options, |bytes| {
            let len = bytes.len();
            first = bytes.addr().get().wrapping_neg() % alignment;
            let spare = len.checked_sub(first + size).ok_or_else(|| {
                Error::invalid(
                    MAKE,
                    format!("its {len} bytes hold no buffer of {size} that is aligned to {alignment}"),
                )
                .with_numbers((first + size) as u64, len as u64)
                .with_help("give it more memory, or choose a smaller size or alignment")
            })?;
            count = (spare / stride + 1).min(MOST_BUFFERS);
            Ok(())
        })?;
        // SAFETY: the first buffer fits the region's bytes, and each further stride fits what is spare behind it.
        Ok(unsafe { Self::cut(region, first, count, size, stride) })
    }

    /// # Safety
    /// `count` buffers of `size` bytes, `stride` apart from the offset `first` on, lie in `region` without overlap.
    unsafe fn cut(region: Registration, first: usize, count: usize, size: usize, stride: usize) -> Self {
        let core = Arc::new(PoolCore {
            region,
            free_lists: [(); FREE_LISTS]
                .map(|()| Arc::new(FreeList(Mutex::new(Some(Vec::with_capacity(count)))))),
            count,
            size,
            waiters: WaitList::default(),
        });
        for index in (0..count).rev() {
            let owner = Owner::Pool(Arc::clone(&core), index * FREE_LISTS / count);
            // SAFETY: the caller's promise, and the region came by value, so it has no other buffer.
            PoolCore::put_back(unsafe {
                BufferInner::new(&core.region, first + index * stride, size, owner)
            });
        }
        Self(Arc::new(PoolHandle(core)))
    }

    /// Registers every buffer, in use or not, with one more domain, as
    /// [`MemoryRegion::register_with`](super::MemoryRegion::register_with) does.
    ///
    /// # Errors
    /// Those of that function.
    pub fn register_with<'pd, 'ctx>(&self, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        self.0.0.region.register_with(&domain.parent().core)
    }

    /// An empty buffer, or `None` if all are in use.
    #[inline(always)]
    pub fn try_take(&self) -> Option<Buffer> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN_LIST: usize = THREADS.fetch_add(3, Relaxed) % FREE_LISTS);
        let own = OWN_LIST.with(|list| *list);
        let found = lock(&self.0.0.free_lists[own].0).as_mut().and_then(Vec::pop);
        let mut inner = found.or_else(|| self.0.0.search(own))?;
        if let Owner::Pool(_, list) = &mut inner.owner {
            *list = own;
        }
        Some(Buffer::from_inner(inner))
    }

    /// An empty buffer, waiting up to `timeout` for another thread to drop one.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut).
    pub fn take(&self, timeout: Duration) -> Result<Buffer> {
        struct Unpark(thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let (deadline, mut waiter) = (Deadline::after(timeout), self.0.0.waiters.new_waiter());
        loop {
            match WAKER.with(|waker| waiter.poll(waker, || self.try_take())) {
                Some(buffer) => return Ok(buffer),
                None if deadline.passed() => {
                    let cause = format!("all {} stayed in use for {timeout:?}", self.count());
                    return Err(Error::new(ErrorKind::TimedOut, "take a buffer from a pool", cause));
                }
                None => thread::park_timeout(deadline.left()),
            }
        }
    }

    /// An empty buffer, as soon as there is one. It works on any executor, and dropping the future
    /// loses nothing.
    ///
    /// Callers of this and of [`take`](Self::take) are served in order; only `try_take` overtakes. So a
    /// future that has started to wait holds up the others until it is polled again or dropped.
    pub async fn acquire(&self) -> Buffer {
        let mut waiter = self.0.0.waiters.new_waiter();
        future::poll_fn(|context| {
            waiter.poll(context.waker(), || self.try_take()).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// How many buffers the pool has in all.
    pub fn count(&self) -> usize {
        self.0.0.count
    }

    /// How many buffers are free now.
    pub fn available(&self) -> usize {
        self.0.0.free_lists.iter().map(|list| lock(&list.0).as_ref().map_or(0, Vec::len)).sum()
    }

    /// The capacity of each buffer.
    pub fn buffer_size(&self) -> usize {
        self.0.0.size
    }

    /// The one range that holds every buffer, for registering with io_uring. It never moves.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.0.0.region.bytes()
    }

    /// The C region in the first domain, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.0.0.region.first().raw()
    }
}

/// How far apart buffers of `size` bytes lie.
fn stride(size: usize, options: &MemoryOptions) -> Result<usize> {
    options.check()?;
    one_to(MAKE, "the size of a buffer", size, isize::MAX as usize)?;
    Ok(size.next_multiple_of(options.alignment))
}

impl PoolCore {
    /// A free buffer of any list, beginning behind the thread's `own`.
    #[inline(never)]
    fn search(&self, own: usize) -> Option<Box<BufferInner>> {
        let lists = &self.free_lists;
        let found =
            (own + 1..own + FREE_LISTS).find_map(|index| lock(&lists[index % FREE_LISTS].0).as_mut()?.pop());
        found.or_else(|| {
            // Buffers may have moved behind that search. Only a look at all lists at once proves them empty.
            let mut all = lists.each_ref().map(|list| lock(&list.0));
            all.iter_mut().find_map(|free| free.as_mut()?.pop())
        })
    }

    /// Returns a pool's buffer to its free list, and frees any other.
    pub(super) fn put_back(inner: Box<BufferInner>) {
        let Owner::Pool(core, list) = &inner.owner else { return };
        // Once the buffer is listed another thread may free the pool, so the lock needs its own count.
        let list = Arc::clone(&core.free_lists[*list]);
        let mut guard = lock(&list.0);
        let Some(free) = guard.as_mut() else { return drop(guard) };
        // A waiter registers and then searches under this lock, so it finds the buffer or we find it.
        let awaited = core.waiters.has_waiters().then(|| Arc::clone(core));
        free.push(inner);
        drop(guard);
        if let Some(core) = awaited {
            core.waiters.wake_first();
        }
    }
}

impl Drop for PoolHandle {
    fn drop(&mut self) {
        for list in &self.0.free_lists {
            let free = lock(&list.0).take();
            drop(free);
        }
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool")
            .field("count", &self.count())
            .field("buffer_size", &self.buffer_size())
            .field("available", &self.available())
            .finish()
    }
}
