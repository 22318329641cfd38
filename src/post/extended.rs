//! Posting through `ibv_wr_*`, which costs less where the provider has it.
//!
//! The provider holds a spinlock from `wr_start` to `wr_complete`. No code of the program runs, and
//! nothing can panic, in between.

use std::ptr;

use super::entry::{Entry, describe, segments};
use super::failure::Failure;
use crate::device::Features;
use crate::request::blocks::Piece;
use crate::request::{Data, ListedWrite, WorkRequest};
use crate::sys;

/// A set of kinds of request: a bit for each opcode, and the two below.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Kinds(u32);

impl Kinds {
    const WRITES: Self = Self(1 << sys::IBV_WR_RDMA_WRITE);
    /// Inline data.
    const INLINE: u32 = 1 << 30;
    /// A request without exactly one segment. This path never takes those: see `quirks`.
    pub(super) const NOT_ONE_SEGMENT: Self = Self(1 << 31);

    /// The kinds of a request that is not empty.
    #[inline(always)]
    pub(super) fn of<D: Data>(work: &WorkRequest<'_>, data: &D) -> Self {
        let segments = if data.segments() != 1 { Self::NOT_ONE_SEGMENT.0 } else { 0 };
        Self(1 << work.opcode | segments | if D::INLINE { Self::INLINE } else { 0 })
    }

    /// That of a request with one registered segment.
    #[inline(always)]
    pub(super) fn plain(opcode: u32) -> Self {
        Self(1 << opcode)
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// # Invariants
/// Unless `kinds` is empty, `pair` is a live queue pair that has the entry points for each of them, and for
/// a write if it is connected. If it is empty, `pair` is null.
#[derive(Clone, Copy)]
pub(crate) struct Extended {
    pair: *mut sys::ibv_qp_ex,
    kinds: Kinds,
}

impl Extended {
    /// # Safety
    /// `pair` is null, or outlives the result and its copies.
    pub(super) unsafe fn new(pair: *mut sys::ibv_qp_ex, datagram: bool) -> Self {
        // SAFETY: the queue pair is live, and its entry points never change.
        let kinds = unsafe { pair.as_ref() }.map_or(0, |pair| supported(pair, datagram));
        Self { pair: if kinds == 0 { ptr::null_mut() } else { pair }, kinds: Kinds(kinds) }
    }

    /// Whether the queue pair has this path at all.
    #[inline(always)]
    pub(super) fn exists(&self) -> bool {
        !self.pair.is_null()
    }

    /// Whether it can post every one of `kinds`.
    #[inline(always)]
    pub(super) fn takes(&self, kinds: Kinds) -> bool {
        if kinds == Kinds::WRITES { self.exists() } else { kinds.0 & !self.kinds.0 == 0 }
    }

    /// Posts one request.
    ///
    /// # Safety
    /// It [`takes`](Self::takes) the request, which was admitted with length `len`. All that the request
    /// names stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post<D: Data>(
        self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) -> Result<(), Failure> {
        // SAFETY: by the invariants and the caller's promise. Inline data is copied during the call.
        unsafe {
            // The compiler keeps these two in registers: they only carry the fields to `issue`.
            let mut request = std::mem::zeroed::<sys::ibv_send_wr>();
            describe(&mut request, id, flags, work);
            let first = data.segment(0);
            let lkey = work.sink_key.unwrap_or(first.local_key);
            let segment = sys::ibv_sge { addr: first.address, length: len as u32, lkey };
            self.start();
            issue(self.pair, id, &request, &segment, work.opcode, work.address.is_some(), D::INLINE);
            self.ring_doorbell()
        }
    }

    /// Posts the entries from `entry` up to, but not including, `end`.
    ///
    /// # Safety
    /// They are linked and filled, and it [`takes`](Self::takes) `kinds`, which has the kind of each. All
    /// that they name stays valid until they are over.
    #[inline(always)]
    pub(super) unsafe fn post_chain(
        self,
        mut entry: Entry,
        end: Entry,
        kinds: Kinds,
        datagram: bool,
    ) -> Result<(), Failure> {
        // SAFETY: by the invariants and the caller's promise.
        unsafe {
            self.start();
            if kinds == Kinds::WRITES {
                while entry != end {
                    self.issue_write((*entry).wr_id, &*entry, &*segments(entry));
                    entry = (*entry).next;
                }
            } else {
                issue_any(self.pair, entry, end, datagram);
            }
            self.ring_doorbell()
        }
    }

    /// Posts `writes` with the ids from `first` on.
    ///
    /// # Safety
    /// The path [`exists`](Self::exists), the queue pair is a connected one, and each write's segment stays
    /// valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post_list(self, first: u64, writes: &[ListedWrite]) -> Result<(), Failure> {
        // SAFETY: by the invariants and the caller's promise.
        unsafe {
            self.start();
            for (id, write) in (first..).zip(writes) {
                self.issue_write(id, &write.request, &write.segment);
            }
            self.ring_doorbell()
        }
    }

    /// Posts `pieces` as writes or as reads, with the ids from `first` on. All have the first of `flags` but the last.
    ///
    /// # Safety
    /// It [takes](Self::takes) `opcode`, and the queue has room. The functions for the keys cannot panic. There is at least
    /// one piece, and each is within the limits and has memory that stays valid until it is over.
    #[inline(never)]
    pub(crate) unsafe fn post_run(
        self,
        first: u64,
        opcode: u32,
        flags: [u32; 2],
        pieces: &[Piece],
        mut local_key: impl FnMut(&Piece) -> u32,
        remote_key: impl Fn(u32) -> u32,
    ) -> Result<(), Failure> {
        let pair = self.pair;
        // SAFETY: by the invariants and the caller's promise.
        unsafe {
            let begin =
                if opcode == sys::IBV_WR_RDMA_READ { (*pair).wr_rdma_read } else { (*pair).wr_rdma_write };
            let mut issue = |id, flags, piece: &Piece| {
                ((*pair).wr_id, (*pair).wr_flags) = (id, flags);
                begin.unwrap_unchecked()(pair, remote_key(piece.remote_key), piece.remote);
                (*pair).wr_set_sge.unwrap_unchecked()(pair, local_key(piece), piece.local, piece.len);
            };
            let (last, others) = pieces.split_last().unwrap_unchecked();
            self.start();
            (first..).zip(others).for_each(|(id, piece)| issue(id, flags[0], piece));
            issue(first + others.len() as u64, flags[1], last);
            self.ring_doorbell()
        }
    }

    /// # Safety
    /// The path exists, and [`ring_doorbell`](Self::ring_doorbell) follows.
    #[inline(always)]
    unsafe fn start(self) {
        // SAFETY: the entry point exists by the invariant.
        unsafe { (*self.pair).wr_start.unwrap_unchecked()(self.pair) }
    }

    /// # Safety
    /// As for [`issue`], with a plain write.
    #[inline(always)]
    unsafe fn issue_write(self, id: u64, request: &sys::ibv_send_wr, segment: &sys::ibv_sge) {
        // SAFETY: the caller's promise.
        unsafe { issue(self.pair, id, request, segment, sys::IBV_WR_RDMA_WRITE, false, false) }
    }

    /// # Safety
    /// It follows a [`start`](Self::start).
    #[inline(always)]
    unsafe fn ring_doorbell(self) -> Result<(), Failure> {
        // SAFETY: the entry point exists by the invariant.
        match unsafe { (*self.pair).wr_complete.unwrap_unchecked()(self.pair) } {
            0 => Ok(()),
            // The man page says that nothing was posted, but a failed doorbell leaves the requests queued.
            code => Err(Failure::Uncertain(code)),
        }
    }
}

/// The operations to ask the provider for, as `send_ops_flags`.
pub(crate) fn operations(transport: u32, features: Features, windows: bool) -> u32 {
    let mut wanted = sys::IBV_QP_EX_WITH_SEND | sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
    if transport != sys::IBV_QPT_UD {
        wanted |= sys::IBV_QP_EX_WITH_RDMA_WRITE | sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    if transport == sys::IBV_QPT_RC {
        wanted |= sys::IBV_QP_EX_WITH_RDMA_READ;
        if features.contains(Features::ATOMICS) {
            wanted |= sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
        }
    }
    // `ibv_post_send` posts these, but a provider may size its queue by the flags.
    let for_windows =
        sys::IBV_QP_EX_WITH_BIND_MW | sys::IBV_QP_EX_WITH_LOCAL_INV | sys::IBV_QP_EX_WITH_SEND_WITH_INV;
    if windows { wanted | for_windows } else { wanted }
}

/// The kinds for which `extended` has entry points; 0 unless it has the ones that all need.
fn supported(extended: &sys::ibv_qp_ex, datagram: bool) -> u32 {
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
        (Kinds::INLINE, extended.wr_set_inline_data.is_some()),
    ];
    if common.contains(&false) { 0 } else { each.iter().filter(|(_, has)| *has).map(|(bit, _)| bit).sum() }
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

/// Adds one request to the provider's open batch.
///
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
        // The inline flag too, although `wr_set_inline_data` should imply it.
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
