//! Work requests in C's form, and the memory that they are written in.

use std::alloc::{self, Layout};
use std::ffi::c_int;
use std::ptr::{self, NonNull};

use crate::request::transport::sealed::Code;
use crate::request::{Data, Operation, WorkRequest};
use crate::sys;

/// A C work request, followed in memory by its segments and then by room for inline data.
pub(super) type Entry = *mut sys::ibv_send_wr;

/// The entries of one send queue.
///
/// # Invariants
/// There is one entry for single requests, whose `next` is null, and then one for each request of a
/// batch, each linked to the one behind it. They lie `stride` apart, and each one's `sg_list` points at
/// its own segments.
pub(super) struct Entries {
    first: NonNull<sys::ibv_send_wr>,
    stride: usize,
    /// Where an entry's inline data starts.
    inline_offset: usize,
    layout: Layout,
}

impl Entries {
    /// Room for a batch of `depth` requests; `None` if there is no memory for it.
    pub(super) fn new(depth: usize, most_segments: usize, most_inline: usize) -> Option<Self> {
        let inline_offset = size_of::<sys::ibv_send_wr>() + most_segments * size_of::<sys::ibv_sge>();
        let stride = (inline_offset + most_inline).next_multiple_of(16);
        let layout = Layout::from_size_align(stride.checked_mul(depth + 1)?, 64).ok()?;
        // SAFETY: the size is not 0. Zeroed entries are valid, and each link stays within the
        // allocation or points just behind it, where no chain reaches.
        unsafe {
            let first = NonNull::new(alloc::alloc_zeroed(layout))?.cast::<sys::ibv_send_wr>();
            for index in 0..=depth {
                let entry = first.as_ptr().byte_add(index * stride);
                (*entry).sg_list = segments(entry);
                (*entry).next = if index == 0 { ptr::null_mut() } else { entry.byte_add(stride) };
            }
            Some(Self { first, stride, inline_offset, layout })
        }
    }

    /// The entry for a single request.
    #[inline(always)]
    pub(super) fn single(&self) -> Entry {
        self.first.as_ptr()
    }

    /// The first entry of a batch.
    #[inline(always)]
    pub(super) fn batch(&self) -> Entry {
        self.first.as_ptr().wrapping_byte_add(self.stride)
    }

    /// The entry ahead of `entry`.
    #[inline(always)]
    pub(super) fn before(&self, entry: Entry) -> Entry {
        entry.wrapping_byte_sub(self.stride)
    }

    /// Copies the `len` bytes of the first segment of `entry` into the entry, and points the segment there.
    ///
    /// # Safety
    /// `entry` is one of these, and was filled with inline data of at most the length that they have room for.
    #[inline(always)]
    pub(super) unsafe fn copy_inline(&self, entry: Entry, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let (segment, copy) = (segments(entry), entry.cast::<u8>().add(self.inline_offset));
            copy.copy_from_nonoverlapping(ptr::with_exposed_provenance((*segment).addr as usize), len);
            (*segment).addr = copy.expose_provenance() as u64;
        }
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        // SAFETY: `new` allocated them with this layout, and providers keep no pointer to them.
        unsafe { alloc::dealloc(self.first.as_ptr().cast(), self.layout) }
    }
}

#[inline(always)]
pub(super) fn segments(entry: Entry) -> *mut sys::ibv_sge {
    entry.wrapping_add(1).cast()
}

/// The flags of a request on transport `T`. Only a reliable queue pair knows the fence.
#[inline(always)]
pub(crate) fn send_flags<T: Code, D: Data>(work: &WorkRequest<'_>, signaled: bool) -> u32 {
    let valid = if T::CODE == sys::IBV_QPT_RC { work.flags } else { work.flags & !sys::IBV_SEND_FENCE };
    valid
        | if D::INLINE { sys::IBV_SEND_INLINE } else { 0 }
        | if signaled { sys::IBV_SEND_SIGNALED } else { 0 }
}

/// Sets every field that the request's opcode reads, but for its segments.
#[inline(always)]
pub(super) fn describe(request: &mut sys::ibv_send_wr, id: u64, flags: u32, work: &WorkRequest<'_>) {
    (request.wr_id, request.opcode, request.send_flags) = (id, work.opcode, flags);
    if work.opcode != sys::IBV_WR_RDMA_WRITE && work.opcode != sys::IBV_WR_RDMA_READ {
        request.__bindgen_anon_1.imm_data = work.word;
    }
    if work.operation == Operation::Atomic {
        let atomic = &mut request.wr;
        (atomic.atomic.remote_addr, atomic.atomic.rkey) = (work.remote.address(), work.remote.key());
        [atomic.atomic.compare_add, atomic.atomic.swap] = work.operands;
    } else if let Some(address) = work.address {
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = address.target();
    } else if work.operation != Operation::Send {
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (work.remote.address(), work.remote.key());
    }
    if let Some(loan) = work.loan.filter(|_| work.opcode == sys::IBV_WR_BIND_MW) {
        loan.describe_bind(request);
    }
}

/// Writes a whole request, with the first `len` bytes of `data`.
///
/// # Safety
/// `entry` is one of an [`Entries`], with room for the segments of `data`.
#[inline(always)]
pub(super) unsafe fn fill<D: Data>(
    entry: Entry,
    id: u64,
    flags: u32,
    work: &WorkRequest<'_>,
    data: &D,
    len: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        describe(&mut *entry, id, flags, work);
        (*entry).num_sge = list_segments(segments(entry), data, len, work.operation.fills());
        if let Some(key) = work.sink_key {
            (*segments(entry)).lkey = key;
        }
    }
}

/// Lists the first `len` bytes of `data`, and returns the count. Empty segments are left out,
/// because some adapters read a length of 0 as 2 GiB.
///
/// # Safety
/// `list` has room for the segments of `data`, which has at least `len` bytes.
#[inline(always)]
pub(super) unsafe fn list_segments<D: Data>(
    list: *mut sys::ibv_sge,
    data: &D,
    len: usize,
    fills: bool,
) -> c_int {
    let (mut count, mut left) = (0, len);
    for index in 0..data.segments() {
        let segment = data.segment(index);
        let size = if fills { segment.capacity } else { segment.len };
        let size = if data.segments() == 1 { len } else { size.min(left) };
        // SAFETY: `count <= index`, and the caller promises that much room.
        unsafe {
            list.add(count).write(sys::ibv_sge {
                addr: segment.address,
                length: size as u32,
                lkey: segment.local_key,
            })
        };
        (count, left) = (count + usize::from(size != 0), left - size);
    }
    count as c_int
}
