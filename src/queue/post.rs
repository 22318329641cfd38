//! Handing requests to the provider, through `ibv_wr_*` or `ibv_post_send`.
//!
//! No code of the program runs, and nothing can panic, between `wr_start` and `wr_complete`.

use std::alloc::{self, Layout};
use std::ffi::c_int;
use std::ptr::{self, NonNull};

use super::data::Data;
use super::done::Operation;
use super::request::Work;
use crate::support::unlikely;
use crate::sys;

/// A C request, followed in memory by its segments and then by room for inline data.
pub(super) type Entry = *mut sys::ibv_send_wr;

/// In a set of opcodes: inline data.
pub(super) const INLINE: u32 = 1 << 30;
/// In a set of opcodes: a request without exactly one segment. Such requests go through
/// `ibv_post_send`, because Soft-RoCE's `ibv_wr_set_sge_list` adds lengths up wrongly before v64.
pub(super) const IRREGULAR: u32 = 1 << 31;

/// A write of a list, with its one segment.
#[derive(Default)]
#[repr(C)]
pub(super) struct Listed {
    pub(super) request: sys::ibv_send_wr,
    pub(super) segment: sys::ibv_sge,
}

// SAFETY: its pointers are set and followed only within one call of `post_list`.
unsafe impl Send for Listed {}
// SAFETY: as above.
unsafe impl Sync for Listed {}

/// What became of a post that failed.
pub(super) enum Failure {
    /// The provider took this many requests and provably none of the rest.
    Refused(usize, c_int),
    /// Any of them may be in flight.
    Uncertain(c_int),
}

/// # Invariants
/// - `pair`, and `extended` unless it is null, point at one queue pair that outlives this value, and
///   nothing else posts to its send queue.
/// - `extended` has the entry points for every opcode in `opcodes`, and for a write if it is connected.
/// - `entries` holds one entry for single requests, whose `next` is null, and then one for each request
///   of a batch, each linked to the one behind it. They lie `stride` apart, and each one's `sg_list`
///   points at its own segments.
pub(super) struct Poster {
    extended: *mut sys::ibv_qp_ex,
    pair: *mut sys::ibv_qp,
    post: unsafe extern "C" fn(*mut sys::ibv_qp, Entry, *mut Entry) -> c_int,
    entries: NonNull<sys::ibv_send_wr>,
    pub(super) stride: usize,
    inline_at: usize,
    opcodes: u32,
    layout: Layout,
}

// SAFETY: the entries are this value's own, and a queue pair belongs to no thread.
unsafe impl Send for Poster {}
// SAFETY: every method that uses a pointer takes `&mut self`.
unsafe impl Sync for Poster {}

#[inline(always)]
fn segments(entry: Entry) -> *mut sys::ibv_sge {
    entry.wrapping_add(1).cast()
}

/// The opcodes for which `extended` has entry points; 0 unless it has the ones that all need.
fn opcodes(extended: &sys::ibv_qp_ex, datagram: bool) -> u32 {
    let common = [
        extended.wr_start.is_some(),
        extended.wr_complete.is_some(),
        extended.wr_set_sge.is_some(),
        if datagram { extended.wr_set_ud_addr.is_some() } else { extended.wr_rdma_write.is_some() },
    ];
    let each = [
        (1 << sys::IBV_WR_RDMA_WRITE, !datagram),
        (1 << sys::IBV_WR_RDMA_WRITE_WITH_IMM, extended.wr_rdma_write_imm.is_some()),
        (1 << sys::IBV_WR_SEND, extended.wr_send.is_some()),
        (1 << sys::IBV_WR_SEND_WITH_IMM, extended.wr_send_imm.is_some()),
        (1 << sys::IBV_WR_SEND_WITH_INV, extended.wr_send_inv.is_some()),
        (1 << sys::IBV_WR_RDMA_READ, extended.wr_rdma_read.is_some()),
        (1 << sys::IBV_WR_ATOMIC_CMP_AND_SWP, extended.wr_atomic_cmp_swp.is_some()),
        (1 << sys::IBV_WR_ATOMIC_FETCH_AND_ADD, extended.wr_atomic_fetch_add.is_some()),
        (INLINE, extended.wr_set_inline_data.is_some()),
    ];
    if common.contains(&false) { 0 } else { each.iter().filter(|(_, has)| *has).map(|(bit, _)| bit).sum() }
}

impl Poster {
    /// `None` if the provider cannot post at all.
    ///
    /// # Safety
    /// The first invariant holds for `pair` and `extended`.
    pub(super) unsafe fn new(
        pair: *mut sys::ibv_qp,
        extended: *mut sys::ibv_qp_ex,
        datagram: bool,
        depth: usize,
        most_segments: usize,
        most_inline: usize,
    ) -> Option<Self> {
        // SAFETY: the queue pair and its context are live, and their entry points never change.
        let (post, opcodes) = unsafe {
            ((*(*pair).context).ops.post_send?, extended.as_ref().map_or(0, |ex| opcodes(ex, datagram)))
        };
        let inline_at = size_of::<sys::ibv_send_wr>() + most_segments * size_of::<sys::ibv_sge>();
        let stride = (inline_at + most_inline).next_multiple_of(16);
        let layout = Layout::from_size_align(stride.checked_mul(depth + 1)?, 64).ok()?;
        // SAFETY: the size is not 0. Zeroed entries are valid, and each link stays within the
        // allocation or points just behind it, where no chain reaches.
        let entries = unsafe {
            let entries = NonNull::new(alloc::alloc_zeroed(layout))?.cast::<sys::ibv_send_wr>();
            for index in 0..=depth {
                let entry = entries.as_ptr().byte_add(index * stride);
                (*entry).sg_list = segments(entry);
                (*entry).next = if index == 0 { ptr::null_mut() } else { entry.byte_add(stride) };
            }
            entries
        };
        let extended = if opcodes == 0 { ptr::null_mut() } else { extended };
        Some(Self { extended, pair, post, entries, stride, inline_at, opcodes, layout })
    }

    pub(super) fn is_extended(&self) -> bool {
        !self.extended.is_null()
    }

    /// The first entry of a batch.
    #[inline(always)]
    pub(super) fn batch_start(&mut self) -> Entry {
        self.entries.as_ptr().wrapping_byte_add(self.stride)
    }

    /// The set of opcodes that a request with some bytes adds to.
    #[inline(always)]
    fn kind<D: Data>(work: &Work<'_>, data: &D) -> u32 {
        let irregular = if data.segments() != 1 { IRREGULAR } else { 0 };
        1 << work.opcode | irregular | if D::INLINE { INLINE } else { 0 }
    }

    /// Whether `ibv_wr_*` can post every one of `kinds`.
    #[inline(always)]
    fn extended_takes(&self, kinds: u32) -> bool {
        if kinds == 1 << sys::IBV_WR_RDMA_WRITE {
            !self.extended.is_null()
        } else {
            kinds & !self.opcodes == 0
        }
    }

    /// Posts one request.
    ///
    /// # Safety
    /// The request was admitted with length `len`, and all that it names stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &Work<'_>,
        data: &D,
        len: usize,
    ) -> Result<(), Failure> {
        // SAFETY: by the invariants and the caller's promise. Inline data is copied during the call.
        unsafe {
            let entry = self.entries.as_ptr();
            // An empty request has a branch of its own, so that the others store constants.
            if len == 0 {
                unlikely();
                fill(entry, id, flags, work, &(), 0);
                return self.post_chain(entry);
            }
            if !self.extended_takes(Self::kind(work, data)) {
                fill(entry, id, flags, work, data, len);
                return self.post_chain(entry);
            }
            // These two never reach memory: they only carry the fields to `issue`.
            let mut request = std::mem::zeroed::<sys::ibv_send_wr>();
            describe(&mut request, id, flags, work);
            let first = data.segment(0);
            let segment = sys::ibv_sge { addr: first.address, length: len as u32, lkey: first.local_key };
            let extended = self.extended;
            (*extended).wr_start.unwrap_unchecked()(extended);
            issue(extended, id, &request, &segment, work.opcode, work.address.is_some(), D::INLINE);
            Self::ring_doorbell(extended)
        }
    }

    /// Writes a request of a batch into `entry`, copying inline data, and returns its kind.
    ///
    /// # Safety
    /// `entry` is one of this poster's, and the request was admitted with length `len`.
    #[inline(always)]
    pub(super) unsafe fn stage<D: Data>(
        &mut self,
        entry: Entry,
        id: u64,
        flags: u32,
        work: &Work<'_>,
        data: &D,
        len: usize,
    ) -> u32 {
        // SAFETY: admission keeps the segments and the inline data within the entry's room.
        unsafe {
            if len == 0 {
                unlikely();
                fill(entry, id, flags, work, &(), 0);
                return IRREGULAR;
            }
            fill(entry, id, flags, work, data, len);
            if D::INLINE {
                let copy = entry.cast::<u8>().add(self.inline_at);
                copy.copy_from_nonoverlapping(
                    ptr::with_exposed_provenance(data.segment(0).address as usize),
                    len,
                );
                (*segments(entry)).addr = copy.expose_provenance() as u64;
            }
        }
        Self::kind(work, data)
    }

    /// Posts the staged entries up to and including `last`, under one doorbell.
    ///
    /// # Safety
    /// Those entries were staged, `kinds` is the union of their kinds, and all that they name stays
    /// valid until they are over.
    #[inline(always)]
    pub(super) unsafe fn submit(&mut self, last: Entry, kinds: u32, datagram: bool) -> Result<(), Failure> {
        let (mut entry, extended) = (self.batch_start(), self.extended);
        // SAFETY: by the invariants and the caller's promise. The chain is mended before returning.
        unsafe {
            if !self.extended_takes(kinds) {
                let behind = ptr::replace(&raw mut (*last).next, ptr::null_mut());
                let outcome = self.post_chain(entry);
                (*last).next = behind;
                return outcome;
            }
            let end = (*last).next;
            (*extended).wr_start.unwrap_unchecked()(extended);
            if kinds == 1 << sys::IBV_WR_RDMA_WRITE {
                while entry != end {
                    issue(
                        extended,
                        (*entry).wr_id,
                        &*entry,
                        &*segments(entry),
                        sys::IBV_WR_RDMA_WRITE,
                        false,
                        false,
                    );
                    entry = (*entry).next;
                }
            } else {
                issue_any(extended, entry, end, datagram);
            }
            Self::ring_doorbell(extended)
        }
    }

    /// Posts `writes` with the ids from `first` on, under one doorbell.
    ///
    /// # Safety
    /// There is at least one, and each is a write of one segment that stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post_list(&mut self, first: u64, writes: &mut [Listed]) -> Result<(), Failure> {
        let extended = self.extended;
        // SAFETY: by the invariants and the caller's promise. The links lead to the writes themselves.
        unsafe {
            if !extended.is_null() {
                (*extended).wr_start.unwrap_unchecked()(extended);
                for (id, write) in (first..).zip(writes) {
                    issue(extended, id, &write.request, &write.segment, sys::IBV_WR_RDMA_WRITE, false, false);
                }
                return Self::ring_doorbell(extended);
            }
            let (start, count) = (writes.as_mut_ptr(), writes.len());
            for index in 0..count {
                let write = start.add(index);
                (*write).request.wr_id = first + index as u64;
                (*write).request.sg_list = &raw mut (*write).segment;
                (*write).request.next = write.add(1).cast();
            }
            (*start.add(count - 1)).request.next = ptr::null_mut();
            self.post_chain(start.cast())
        }
    }

    /// # Safety
    /// A batch is open on `extended`.
    #[inline(always)]
    unsafe fn ring_doorbell(extended: *mut sys::ibv_qp_ex) -> Result<(), Failure> {
        // SAFETY: the entry point exists by the invariant.
        match unsafe { (*extended).wr_complete.unwrap_unchecked()(extended) } {
            0 => Ok(()),
            // Soft-RoCE reports a failed doorbell this way too, with the requests queued.
            code => Err(Failure::Uncertain(code)),
        }
    }

    /// # Safety
    /// `first` starts a chain of filled entries that ends with a null link.
    #[inline(always)]
    unsafe fn post_chain(&mut self, first: Entry) -> Result<(), Failure> {
        let mut bad = ptr::null_mut();
        // SAFETY: by the invariants and the caller's promise.
        let code = unsafe { (self.post)(self.pair, first, &mut bad) };
        // siw can name a bad request and still return 0.
        if code as u32 as usize | bad.addr() == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let accepted = unsafe { position(first, bad) };
        Err(accepted.map_or(Failure::Uncertain(code), |count| Failure::Refused(count, code)))
    }
}

/// How many entries of a chain lie ahead of `wanted`, if that is one of them.
///
/// # Safety
/// `entry` starts a chain that ends with a null link.
#[cold]
#[inline(never)]
unsafe fn position(entry: Entry, wanted: Entry) -> Option<usize> {
    // SAFETY: the caller's promise.
    let next = |entry: &NonNull<sys::ibv_send_wr>| NonNull::new(unsafe { entry.as_ref() }.next);
    std::iter::successors(NonNull::new(entry), next).position(|entry| entry.as_ptr() == wanted)
}

impl Drop for Poster {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the entries with this layout, and providers keep no pointer to them.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), self.layout) }
    }
}

/// Sets every field that the request's opcode reads, but for its segments.
#[inline(always)]
fn describe(request: &mut sys::ibv_send_wr, id: u64, flags: u32, work: &Work<'_>) {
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
        loan.describe(request);
    }
}

/// # Safety
/// `entry` is a poster's, with room for the segments of `data`.
#[inline(always)]
unsafe fn fill<D: Data>(entry: Entry, id: u64, flags: u32, work: &Work<'_>, data: &D, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        describe(&mut *entry, id, flags, work);
        (*entry).num_sge = list_segments(segments(entry), data, len, work.operation.fills());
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

/// # Safety
/// As for [`issue`], for each entry from `entry` up to `end`.
#[inline(never)]
unsafe fn issue_any(extended: *mut sys::ibv_qp_ex, mut entry: Entry, end: Entry, datagram: bool) {
    while entry != end {
        // SAFETY: the caller's promise.
        unsafe {
            let inline = (*entry).send_flags & sys::IBV_SEND_INLINE != 0;
            issue(extended, (*entry).wr_id, &*entry, &*segments(entry), (*entry).opcode, datagram, inline);
            entry = (*entry).next;
        }
    }
}

/// # Safety
/// A batch is open on `extended`, which has the entry points for `opcode` and for inline data if
/// `inline`. [`describe`] filled `request` for `opcode`.
#[inline(always)]
unsafe fn issue(
    extended: *mut sys::ibv_qp_ex,
    id: u64,
    request: &sys::ibv_send_wr,
    segment: &sys::ibv_sge,
    opcode: u32,
    datagram: bool,
    inline: bool,
) {
    macro_rules! call {
        ($name:ident $(, $argument:expr)*) => { (*extended).$name.unwrap_unchecked()(extended $(, $argument)*) };
    }
    // SAFETY: the caller's promise; each arm reads only the union members that `describe` set for it.
    unsafe {
        (*extended).wr_id = id;
        // Soft-RoCE needs the inline flag here too, although `wr_set_inline_data` implies it.
        (*extended).wr_flags = request.send_flags;
        let (rdma, atomic, word) = (&request.wr.rdma, &request.wr.atomic, &request.__bindgen_anon_1.imm_data);
        match opcode {
            sys::IBV_WR_RDMA_WRITE => call!(wr_rdma_write, rdma.rkey, rdma.remote_addr),
            sys::IBV_WR_RDMA_WRITE_WITH_IMM => call!(wr_rdma_write_imm, rdma.rkey, rdma.remote_addr, *word),
            sys::IBV_WR_SEND => call!(wr_send),
            sys::IBV_WR_SEND_WITH_IMM => call!(wr_send_imm, *word),
            sys::IBV_WR_SEND_WITH_INV => call!(wr_send_inv, *word),
            sys::IBV_WR_RDMA_READ => call!(wr_rdma_read, rdma.rkey, rdma.remote_addr),
            sys::IBV_WR_ATOMIC_CMP_AND_SWP => {
                call!(wr_atomic_cmp_swp, atomic.rkey, atomic.remote_addr, atomic.compare_add, atomic.swap);
            }
            _ => call!(wr_atomic_fetch_add, atomic.rkey, atomic.remote_addr, atomic.compare_add),
        }
        if datagram {
            call!(wr_set_ud_addr, request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
        }
        if inline {
            call!(
                wr_set_inline_data,
                ptr::with_exposed_provenance_mut(segment.addr as usize),
                segment.length as usize
            );
        } else {
            call!(wr_set_sge, segment.lkey, segment.addr, segment.length);
        }
    }
}
