//! Posting on a ConnectX by writing its rings and its doorbell ourselves, byte for byte as libmlx5 would.
//!
//! A request is a unit that controls it, then one for the remote memory and one for the operands if it has
//! those, and then a unit for each segment or its inline data. It may wrap around the ring's end.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::admit::Limits;
use crate::completion::SlotIds;
use crate::request::{Data, ListedWrite, Operation, WorkRequest};
use crate::sys;
use crate::sys::mlx5::format::{self, BLOCK, UNIT, fields};
use crate::sys::mlx5::{PairMemory, Slots, device_memory};

/// The units ahead of a request's data, at most: those of an atomic operation.
const MOST_HEADERS: usize = 3;
/// The adapter counts blocks and receives in 16 bits, and a request's units in 6.
const MOST_SLOTS: u32 = 1 << 15;
const MOST_UNITS: usize = 63;

fn new_ids(slots: Slots) -> Option<SlotIds> {
    let is_known = slots.count.is_power_of_two() && slots.count <= MOST_SLOTS;
    is_known.then(|| (0..slots.count).map(|_| AtomicU64::new(0)).collect())
}

/// A request that is in the ring, and that the adapter has not been told of.
#[derive(Clone, Copy)]
struct Written {
    /// The count of blocks before it, and its first block.
    position: u16,
    start: *mut u8,
    units: usize,
}

impl Written {
    #[inline(always)]
    fn end(self) -> u16 {
        self.position.wrapping_add(self.units.div_ceil(BLOCK / UNIT) as u16)
    }
}

/// A send queue.
///
/// # Invariants
/// The pointers are those of a queue pair that outlives this value, and nothing else writes its send queue. `ring`
/// has as many blocks as there are `ids`, which is `mask + 1`, and holds as many of the longest requests as can be in
/// flight. If `blue_flame_units` is not 0, no other queue pair has the register.
pub(crate) struct DirectSends {
    /// The count of blocks that have been posted.
    next: u16,
    mask: u16,
    /// The queue pair's number, as a request has it.
    number: u32,
    ring: *mut u8,
    ids: SlotIds,
    record: *mut u32,
    /// The half of the register whose turn it is, and what its address differs by from the other's.
    register: *mut u8,
    other_half: usize,
    /// The longest request that is copied to the register, which saves the adapter from fetching it.
    blue_flame_units: usize,
    /// The last request of the batch that is being written, or one of no units at `next`.
    staged: Written,
}

impl DirectSends {
    /// `None` unless the queue has a form that we know, and room for `depth` requests within `limits`.
    ///
    /// # Safety
    /// `memory` is of the new queue pair `number`, which outlives the result, and nothing else posts its sends. With
    /// `blue_flame`, no other queue pair has its register.
    pub(crate) unsafe fn new(
        memory: &PairMemory,
        number: u32,
        depth: usize,
        limits: &Limits,
        blue_flame: bool,
    ) -> Option<Self> {
        let (slots, other_half) = (memory.sends, memory.blue_flame_size as usize);
        let data = limits.segments.max((size_of::<u32>() + limits.inline).div_ceil(UNIT));
        let units = (MOST_HEADERS + 1).max(2 + data);
        let fits = units <= MOST_UNITS && depth * (units * UNIT).div_ceil(BLOCK) <= slots.count as usize;
        let has_halves = other_half.is_multiple_of(BLOCK) && memory.register.addr() & other_half == 0;
        Some(Self {
            ids: new_ids(slots).filter(|_| fits && has_halves && slots.stride as usize == BLOCK)?,
            next: 0,
            mask: (slots.count - 1) as u16,
            number: number << 8,
            ring: slots.start,
            record: memory.records.wrapping_add(1),
            register: memory.register,
            other_half,
            blue_flame_units: if blue_flame { other_half / UNIT } else { 0 },
            staged: Written { position: 0, start: slots.start, units: 0 },
        })
    }

    pub(crate) fn ids(&self) -> &SlotIds {
        &self.ids
    }

    /// Posts one request.
    ///
    /// # Safety
    /// That of [`write`](Self::write), and all that the request names stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let request = self.write(self.next, id, flags, work, data, len);
            self.ring_doorbell(request, true);
        }
    }

    /// Posts `writes` with the ids from `first` on.
    ///
    /// # Safety
    /// There is at least one, the queue has room for them, and each one's segment stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post_list(&mut self, first: u64, writes: &[ListedWrite]) {
        let (ring, ids, mask, number) = (self.ring, self.ids.as_ptr(), self.mask, self.number);
        let mut last = Written { position: self.next.wrapping_sub(1), start: ring, units: 3 };
        // SAFETY: by the invariant and the caller's promise each write has a free block, and the slot is masked.
        // `WriteList` sets this member of the union.
        unsafe {
            for (id, write) in (first..).zip(writes) {
                last.position = last.end();
                let (slot, remote, segment) =
                    (usize::from(last.position & mask), write.request.wr.rdma, write.segment);
                last.start = ring.add(slot * BLOCK);
                (*ids.add(slot)).store(id, Relaxed);
                let flags = write.request.send_flags & sys::IBV_SEND_SIGNALED;
                put(last.start, control(last, format::WRITE, number, flags, 0));
                put(last.start.add(UNIT), [remote.remote_addr.to_be(), fields(remote.rkey, 0)]);
                put(last.start.add(2 * UNIT), pointer(segment.length, segment.lkey, segment.addr));
            }
            self.ring_doorbell(last, writes.len() == 1);
        }
    }

    /// Starts a batch. What an earlier one wrote and did not post is written over.
    #[inline(always)]
    pub(super) fn start_batch(&mut self) {
        (self.staged.position, self.staged.units) = (self.next, 0);
    }

    /// Adds a request to the batch.
    ///
    /// # Safety
    /// That of [`write`](Self::write). Nothing was posted since the batch was started.
    #[inline(always)]
    pub(super) unsafe fn stage<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) {
        // SAFETY: the caller's promise.
        self.staged = unsafe { self.write(self.staged.end(), id, flags, work, data, len) };
    }

    /// Asks for a completion for the batch's last request.
    ///
    /// # Safety
    /// The batch is not empty, and has not been posted.
    #[inline(always)]
    pub(super) unsafe fn signal_staged(&mut self) {
        // SAFETY: the caller's promise, by which that block is still ours.
        unsafe { *self.staged.start.add(format::FLAGS_OFFSET) |= format::SIGNALED };
    }

    /// # Safety
    /// As for [`signal_staged`](Self::signal_staged), and all that the batch names stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post_staged(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.ring_doorbell(self.staged, self.staged.position == self.next) };
    }

    /// The place of unit `index` of the request at `position`. Its first block cannot wrap.
    #[inline(always)]
    fn unit(&self, position: u16, index: usize) -> *mut u8 {
        let slot = position.wrapping_add((index / (BLOCK / UNIT)) as u16) & self.mask;
        self.ring.wrapping_add(usize::from(slot) * BLOCK + index % (BLOCK / UNIT) * UNIT)
    }

    /// Writes a request with the first `len` bytes of `data`.
    ///
    /// # Safety
    /// It was admitted with length `len`, the queue has room for it, and `position` is behind every request that is in
    /// flight or staged.
    #[inline(always)]
    unsafe fn write<D: Data>(
        &self,
        position: u16,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) -> Written {
        let (operation, word) = match work.opcode {
            sys::IBV_WR_RDMA_WRITE => (format::WRITE, 0),
            sys::IBV_WR_RDMA_WRITE_WITH_IMM => (format::WRITE_WITH_IMMEDIATE, u32::from_be(work.word)),
            sys::IBV_WR_SEND => (format::SEND, 0),
            sys::IBV_WR_SEND_WITH_IMM => (format::SEND_WITH_IMMEDIATE, u32::from_be(work.word)),
            sys::IBV_WR_SEND_WITH_INV => (format::SEND_WITH_INVALIDATE, work.word),
            sys::IBV_WR_RDMA_READ => (format::READ, 0),
            sys::IBV_WR_ATOMIC_CMP_AND_SWP => (format::COMPARE_SWAP, 0),
            // Admission lets a window's requests through only on its own queue pair, and a direct one has none.
            _ => (format::FETCH_ADD, 0),
        };
        let (start, number) = (self.unit(position, 0), self.number);
        let mut request = Written { position, start, units: 1 };
        // SAFETY: by the invariant and the caller's promise, the blocks of so long a request are free. The first has
        // room for all the headers, and the slot is masked.
        unsafe {
            self.ids.get_unchecked(usize::from(position & self.mask)).store(id, Relaxed);
            if !matches!(operation, format::SEND | format::SEND_WITH_IMMEDIATE | format::SEND_WITH_INVALIDATE)
            {
                put(start.add(UNIT), [work.remote.address().to_be(), fields(work.remote.key(), 0)]);
                request.units = 2;
            }
            if work.operation == Operation::Atomic {
                let (operands, [first, second]) = (start.add(2 * UNIT), work.operands.map(u64::to_be));
                match operation {
                    format::COMPARE_SWAP => put(operands, [second, first]),
                    _ => operands.cast::<u64>().write(first),
                }
                request.units = MOST_HEADERS;
            }
            if D::INLINE && len != 0 {
                request.units += self.write_inline(request, data.segment(0).address, len);
            } else {
                each_segment(data, len, work.operation.fills(), |segment| {
                    let is_in_first_block = request.units < BLOCK / UNIT;
                    put(
                        if is_in_first_block {
                            start.add(request.units * UNIT)
                        } else {
                            self.unit(position, request.units)
                        },
                        segment,
                    );
                    request.units += 1;
                });
            }
            put(start, control(request, operation, number, flags, word));
        }
        request
    }

    /// Copies the `len` bytes at `address` behind the units that `request` has so far. Returns how many they take.
    ///
    /// # Safety
    /// That of [`write`](Self::write), and those bytes can be read.
    #[inline(always)]
    unsafe fn write_inline(&self, request: Written, address: u64, len: usize) -> usize {
        let bytes = ptr::with_exposed_provenance::<u8>(address as usize);
        // SAFETY: the caller's promise. The length is within the first block, and the copies within the ring.
        unsafe {
            let header = request.start.add(request.units * UNIT).cast::<u32>();
            header.write((len as u32 | format::INLINE).to_be());
            let place = header.add(1).cast::<u8>();
            let before_end = (usize::from(self.mask) + 1) * BLOCK - place.offset_from_unsigned(self.ring);
            if len <= before_end {
                place.copy_from_nonoverlapping(bytes, len);
            } else {
                place.copy_from_nonoverlapping(bytes, before_end);
                self.ring.copy_from_nonoverlapping(bytes.add(before_end), len - before_end);
            }
        }
        (size_of::<u32>() + len).div_ceil(UNIT)
    }

    /// Hands the adapter every request up to `last`, as libmlx5's `post_send_db` does.
    ///
    /// # Safety
    /// They are written, and all that they name stays valid until they are over.
    #[inline(always)]
    unsafe fn ring_doorbell(&mut self, last: Written, is_alone: bool) {
        let (record, register, by_blue_flame) =
            (self.record, self.register, is_alone && last.units > 1 && last.units <= self.blue_flame_units);
        (self.next, self.register) = (last.end(), register.map_addr(|address| address ^ self.other_half));
        // SAFETY: the pointers are live by the invariant, and a half of the register holds `blue_flame_units`.
        unsafe {
            // The requests and their ids, then the record, then the register.
            device_memory::to_device();
            record.write_volatile(u32::from(last.end()).to_be());
            device_memory::flush_writes();
            if by_blue_flame {
                device_memory::write_block(register, last.start);
                for index in (BLOCK / UNIT..last.units).step_by(BLOCK / UNIT) {
                    device_memory::write_block(register.add(index * UNIT), self.unit(last.position, index));
                }
            } else {
                device_memory::write_register(register, last.start.cast::<u64>().read());
            }
            // Otherwise it could wait in this processor, behind the next doorbell from another.
            device_memory::flush_writes();
        }
    }
}

/// A receive queue.
///
/// # Invariants
/// The pointers are those of a queue pair that outlives this value, and nothing else writes its receive queue. That has
/// as many slots as there are `ids`, one for each receive that can be in flight, and each holds the longest.
pub(crate) struct DirectReceives {
    /// The count of receives that have been posted.
    next: u16,
    slots: Slots,
    ids: SlotIds,
    record: *mut u32,
}

// SAFETY: a queue pair belongs to no thread.
unsafe impl Send for DirectReceives {}
// SAFETY: every method that follows a pointer takes `&mut self`.
unsafe impl Sync for DirectReceives {}

impl DirectReceives {
    /// `None` unless the queue has a form that we know, and room for `depth` receives of so many `segments`.
    ///
    /// # Safety
    /// `memory` is of a new queue pair that outlives the result, and nothing else posts its receives.
    pub(crate) unsafe fn new(memory: &PairMemory, depth: usize, segments: usize) -> Option<Self> {
        let (slots, stride) = (memory.receives, memory.receives.stride as usize);
        let fits = depth <= slots.count as usize && stride.is_multiple_of(UNIT) && segments * UNIT <= stride;
        Some(Self { next: 0, slots, ids: new_ids(slots).filter(|_| fits)?, record: memory.records })
    }

    pub(crate) fn ids(&self) -> &SlotIds {
        &self.ids
    }

    /// Posts receive `id`, into the first `len` bytes of `sink`.
    ///
    /// # Safety
    /// It was admitted with length `len`, the queue has room for it, and its buffers stay valid until it is over.
    #[inline]
    pub(crate) unsafe fn post<S: Data>(&mut self, id: u64, sink: &S, len: usize) {
        let (slot, stride) = (usize::from(self.next) & (self.ids.len() - 1), self.slots.stride as usize);
        self.next = self.next.wrapping_add(1);
        // SAFETY: by the invariant and the caller's promise the slot, which is masked, is free and long enough.
        unsafe {
            let (start, mut offset) = (self.slots.start.add(slot * stride), 0);
            self.ids.get_unchecked(slot).store(id, Relaxed);
            each_segment(sink, len, true, |segment| {
                put(start.add(offset), segment);
                offset += UNIT;
            });
            if offset < stride {
                put(start.add(offset), pointer(0, format::NO_KEY, 0));
            }
            device_memory::to_device();
            self.record.write_volatile(u32::from(self.next).to_be());
        }
    }
}

/// Gives `visit` the units that point at the first `len` bytes of `data`. Empty segments are left out, since a length
/// of 0 means 2 GiB.
#[inline(always)]
fn each_segment<D: Data>(data: &D, len: usize, fills: bool, mut visit: impl FnMut([u64; 2])) {
    let mut left = len;
    for index in 0..data.segments() {
        let segment = data.segment(index);
        let size = if fills { segment.capacity } else { segment.len };
        let size = if data.segments() == 1 { len } else { size.min(left) };
        if size != 0 {
            visit(pointer(size as u32, segment.local_key, segment.address));
        }
        left -= size;
    }
}

#[inline(always)]
fn pointer(len: u32, key: u32, address: u64) -> [u64; 2] {
    [fields(len, key), address.to_be()]
}

/// The first unit of `request`. `flags` are `IBV_SEND_*`, and `word` is immediate data or a key.
#[inline(always)]
fn control(request: Written, operation: u8, number: u32, flags: u32, word: u32) -> [u64; 2] {
    // `theirs` is one bit, so this is a shift, where an `if` would be a test.
    let flag = |theirs: u32, ours: u8| (flags & theirs) / theirs * u32::from(ours);
    let flags = flag(sys::IBV_SEND_SIGNALED, format::SIGNALED)
        | flag(sys::IBV_SEND_FENCE, format::FENCED)
        | flag(sys::IBV_SEND_SOLICITED, format::SOLICITED);
    let first = u32::from(request.position) << 8 | u32::from(operation);
    [fields(first, number | request.units as u32), fields(flags, word)]
}

/// # Safety
/// `place` is a unit of a ring that the adapter is not reading.
#[inline(always)]
unsafe fn put(place: *mut u8, unit: [u64; 2]) {
    // SAFETY: the caller's promise.
    unsafe { place.cast::<[u64; 2]>().write(unit) }
}
