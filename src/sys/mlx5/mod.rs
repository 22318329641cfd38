//! What the direct path needs of libmlx5 and of a ConnectX.
//!
//! | File | Holds |
//! |---|---|
//! | this one | the library, which is loaded at run time, and its descriptions of a queue's memory |
//! | `format` | the entries that the adapter reads and writes |
//! | `device_memory` | barriers, and stores to the adapter's registers |

pub(crate) mod device_memory;
pub(crate) mod format;

use std::ffi::c_int;
use std::io;
use std::ptr::{self, NonNull};

use libloading::Library;
use once_cell::sync::OnceCell;

use super::bindings::{ibv_context, ibv_cq, ibv_device, ibv_qp, ibv_qp_init_attr_ex};
use super::result::{check, create};

/// The functions of libmlx5, which has had them since rdma-core 22.
pub(crate) struct Mlx5 {
    is_supported: unsafe extern "C" fn(*mut ibv_device) -> bool,
    create_qp:
        unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut PairOptions) -> *mut ibv_qp,
    init_obj: unsafe extern "C" fn(*mut Objects, u64) -> c_int,
    _library: Library,
}

/// `mlx5dv_qp_init_attr`.
#[repr(C)]
struct PairOptions {
    comp_mask: u64,
    create_flags: u32,
    unused: [u64; 3],
}

const HAS_CREATE_FLAGS: u64 = 1;
const DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;

/// The start of `mlx5dv_obj`. The library reads only the members that it is asked for.
#[repr(C)]
struct Objects {
    pair: *mut ibv_qp,
    pair_memory: *mut PairMemory,
    queue: *mut ibv_cq,
    queue_memory: *mut QueueMemory,
}

const OBJECT_PAIR: u64 = 1;
const OBJECT_QUEUE: u64 = 2;

/// A work queue: `count` slots, which lie `stride` bytes apart.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Slots {
    pub(crate) start: *mut u8,
    pub(crate) count: u32,
    pub(crate) stride: u32,
}

/// The start of `mlx5dv_qp`. The library writes the rest only if `comp_mask` asks for it.
#[repr(C)]
pub(crate) struct PairMemory {
    /// The doorbell records: that of the receives, then that of the sends.
    pub(crate) records: *mut u32,
    pub(crate) sends: Slots,
    pub(crate) receives: Slots,
    /// The doorbell register. If it takes BlueFlame, it has two halves of `blue_flame_size` bytes.
    pub(crate) register: *mut u8,
    pub(crate) blue_flame_size: u32,
    comp_mask: u64,
}

/// `mlx5dv_cq`.
#[repr(C)]
pub(crate) struct QueueMemory {
    pub(crate) start: *mut u8,
    /// The doorbell records: how many entries have been taken, then the last arming.
    pub(crate) records: *mut u32,
    pub(crate) count: u32,
    pub(crate) stride: u32,
    /// The page that has the register for arming.
    pub(crate) registers: *mut u8,
    pub(crate) number: u32,
    comp_mask: u64,
}

impl Mlx5 {
    /// Loads the library for good, or says why not.
    pub(crate) fn load() -> Result<&'static Self, libloading::Error> {
        static LOADED: OnceCell<Mlx5> = OnceCell::new();
        // SAFETY: libibverbs runs the same initialisers when it loads its provider. These are the signatures of
        // the functions' default versions, and the struct keeps the library.
        LOADED.get_or_try_init(|| unsafe {
            let library = Library::new("libmlx5.so.1")?;
            Ok(Self {
                is_supported: *library.get(b"mlx5dv_is_supported\0")?,
                create_qp: *library.get(b"mlx5dv_create_qp\0")?,
                init_obj: *library.get(b"mlx5dv_init_obj\0")?,
                _library: library,
            })
        })
    }

    /// Whether this library is the provider of `context`.
    ///
    /// # Safety
    /// `context` is live, and libibverbs made it.
    pub(crate) unsafe fn provides(&self, context: *mut ibv_context) -> bool {
        // SAFETY: the caller's promise; a context keeps its device.
        unsafe { (self.is_supported)((*context).device) }
    }

    /// `ibv_create_qp_ex` for a queue pair whose completions never carry data.
    ///
    /// # Safety
    /// That of the C function, and the library [provides](Self::provides) `context`.
    pub(crate) unsafe fn create_pair(
        &self,
        context: *mut ibv_context,
        wanted: &mut ibv_qp_init_attr_ex,
    ) -> io::Result<NonNull<ibv_qp>> {
        let mut options =
            PairOptions { comp_mask: HAS_CREATE_FLAGS, create_flags: DISABLE_SCATTER_TO_CQE, unused: [0; 3] };
        // SAFETY: the caller's promise, and both structs outlive the call.
        create(|| unsafe { (self.create_qp)(context, wanted, &mut options) })
    }

    /// Where the rings of `pair` are, for as long as it lives.
    ///
    /// # Safety
    /// `pair` is live, and of a context that the library provides.
    pub(crate) unsafe fn pair_memory(&self, pair: *mut ibv_qp) -> io::Result<PairMemory> {
        // SAFETY: the caller's promise. The struct has only numbers and pointers, and outlives the call.
        unsafe {
            let mut memory = std::mem::zeroed();
            let (queue, queue_memory) = (ptr::null_mut(), ptr::null_mut());
            let mut objects = Objects { pair, pair_memory: &mut memory, queue, queue_memory };
            check((self.init_obj)(&mut objects, OBJECT_PAIR)).map(|()| memory)
        }
    }

    /// The same for a completion queue. From then on, the library leaves its entries alone.
    ///
    /// # Safety
    /// `queue` is live, and of a context that the library provides.
    pub(crate) unsafe fn take_queue(&self, queue: *mut ibv_cq) -> io::Result<QueueMemory> {
        // SAFETY: as in `pair_memory`.
        unsafe {
            let mut memory = std::mem::zeroed();
            let (pair, pair_memory) = (ptr::null_mut(), ptr::null_mut());
            let mut objects = Objects { pair, pair_memory, queue, queue_memory: &mut memory };
            check((self.init_obj)(&mut objects, OBJECT_QUEUE)).map(|()| memory)
        }
    }
}

/// How many of the events of `queue` have been acknowledged.
///
/// # Safety
/// `queue` is live, and libibverbs made it.
pub(crate) unsafe fn acknowledged_events(queue: *mut ibv_cq) -> u32 {
    // SAFETY: the caller's promise. `ibv_ack_cq_events` counts under this lock.
    unsafe {
        let mutex = (&raw mut (*queue).mutex).cast();
        libc::pthread_mutex_lock(mutex);
        let count = (*queue).comp_events_completed;
        libc::pthread_mutex_unlock(mutex);
        count
    }
}
