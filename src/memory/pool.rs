use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;
use std::{fmt, future, thread};

use super::buffer::{Owner, Piece};
use super::line::Line;
use super::{Buffer, MemoryOptions, ProtectionDomain, Registration};
use crate::error::{Error, ErrorKind, Result, one_to};
use crate::parent::Parent;
use crate::support::lock;
use crate::sys::{self, Deadline};

/// Threads take from and return to a shelf of their own, so that they share no cache line.
const SHELVES: usize = 8;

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
pub struct BufferPool(Arc<Open>);

/// Shelved pieces keep the core alive, so the last handle empties the shelves.
struct Open(Arc<PoolCore>);

pub(super) struct PoolCore {
    shelves: [Arc<Shelf>; SHELVES],
    pub(super) region: Registration,
    count: usize,
    size: usize,
    line: Line,
}

/// Free buffers; `None` once the pool has no handle.
#[repr(align(128))]
#[allow(clippy::vec_box, reason = "the box is what a `Buffer` is")]
struct Shelf(Mutex<Option<Vec<Box<Piece>>>>);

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

    /// As [`new`](Self::new), with a choice of alignment and pages.
    ///
    /// # Errors
    /// Those of `new`, and if the host or the adapter cannot meet an option.
    pub fn with_options<'pd, 'ctx>(
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        count: usize,
        size: usize,
        options: &MemoryOptions,
    ) -> Result<Self> {
        const OPERATION: &str = "make a buffer pool";
        options.check()?;
        one_to(OPERATION, "the size of a buffer", size, isize::MAX as usize)?;
        let stride = size.next_multiple_of(options.alignment);
        one_to(OPERATION, "the number of buffers", count, (isize::MAX as usize / stride).min(1 << 24))?;
        let core = Arc::new(PoolCore {
            region: Registration::allocate(&domain.parent().core, count * stride, options)?,
            shelves: [(); SHELVES].map(|()| Arc::new(Shelf(Mutex::new(Some(Vec::with_capacity(count)))))),
            count,
            size,
            line: Line::default(),
        });
        for index in (0..count).rev() {
            let owner = Owner::Pool(Arc::clone(&core), index * SHELVES / count);
            // SAFETY: the region holds `count` strides, and each goes to one piece.
            PoolCore::put_back(unsafe { Piece::new(&core.region, index * stride, size, owner) });
        }
        Ok(Self(Arc::new(Open(core))))
    }

    /// An empty buffer, or `None` if all are in use.
    pub fn try_take(&self) -> Option<Buffer> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHELF: usize = THREADS.fetch_add(3, Relaxed) % SHELVES);
        let own = SHELF.with(|shelf| *shelf);
        let shelves = &self.0.0.shelves;
        let found = (own..own + SHELVES).find_map(|index| lock(&shelves[index % SHELVES].0).as_mut()?.pop());
        let mut piece = found.or_else(|| {
            // Buffers may have moved behind that search. Only a look at all shelves at once proves them empty.
            let mut all = shelves.each_ref().map(|shelf| lock(&shelf.0));
            all.iter_mut().find_map(|free| free.as_mut()?.pop())
        })?;
        if let Owner::Pool(_, shelf) = &mut piece.owner {
            *shelf = own;
        }
        Some(Buffer::from_piece(piece))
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
        let (deadline, mut place) = (Deadline::after(timeout), self.0.0.line.place());
        loop {
            match WAKER.with(|waker| place.poll(waker, || self.try_take())) {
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
        let mut place = self.0.0.line.place();
        future::poll_fn(|context| {
            place.poll(context.waker(), || self.try_take()).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// How many buffers the pool has in all.
    pub fn count(&self) -> usize {
        self.0.0.count
    }

    /// How many buffers are free now.
    pub fn available(&self) -> usize {
        self.0.0.shelves.iter().map(|shelf| lock(&shelf.0).as_ref().map_or(0, Vec::len)).sum()
    }

    /// The capacity of each buffer.
    pub fn buffer_size(&self) -> usize {
        self.0.0.size
    }

    /// The one range that holds every buffer, for registering with io_uring. It never moves.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.0.0.region.bytes()
    }

    /// The C region, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.0.0.region.raw()
    }
}

impl PoolCore {
    /// Shelves a pool's piece, and frees any other.
    pub(super) fn put_back(piece: Box<Piece>) {
        let Owner::Pool(core, shelf) = &piece.owner else { return };
        // Once the piece is shelved another thread may free the pool, so the lock needs its own count.
        let shelf = Arc::clone(&core.shelves[*shelf]);
        let mut guard = lock(&shelf.0);
        let Some(free) = guard.as_mut() else { return drop(guard) };
        // The shelf's lock orders this look against a waiter's: one of the two sees the other.
        let awaited = core.line.is_occupied().then(|| Arc::clone(core));
        free.push(piece);
        drop(guard);
        if let Some(core) = awaited {
            core.line.wake_first();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        for shelf in &self.0.shelves {
            let free = lock(&shelf.0).take();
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
