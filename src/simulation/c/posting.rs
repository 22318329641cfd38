//! Posting, by `ibv_post_*` and by `ibv_wr_*`.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::{ptr, slice};

use super::object::{Owner, errno_of, extra, owner};
use crate::simulation::Answer;
use crate::simulation::memory::{Binding, Grant};
use crate::simulation::network::State;
use crate::simulation::objects::Id;
use crate::simulation::profile::Profile;
use crate::simulation::work::{Capacity, Destination, Work, WorkQueue};
use crate::support::lock;
use crate::sys::*;

/// Where a queue pair's requests are put together, out of C's memory, before they are posted.
pub(super) struct Staged {
    pub(super) sends: Mutex<WorkQueue>,
    receive: Mutex<WorkQueue>,
}

impl Staged {
    pub(super) fn new([sends, receives]: [Capacity; 2]) -> Self {
        let receive = Mutex::new(WorkQueue::new(Capacity { depth: 1, ..receives }));
        Self { sends: Mutex::new(WorkQueue::new(sends)), receive }
    }
}

type Post = fn(&mut State, Id, &mut WorkQueue) -> Answer;

/// Posts what is staged, or discards it.
fn submit(owner: &Owner, staged: &mut WorkQueue, post: Post) -> Answer {
    owner.with(|state, id| post(state, id, staged)).inspect_err(|_| staged.clear())
}

/// # Safety
/// `list` has `count` segments.
unsafe fn segments<'a>(list: *mut ibv_sge, count: c_int) -> &'a [ibv_sge] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { slice::from_raw_parts(list, count as usize) } } else { &[] }
}

/// A request of queue pair `pair`, without its data.
///
/// # Safety
/// The C contract, by which the opcode and the transport say which members of the unions are set.
unsafe fn read_request(request: *const ibv_send_wr, pair: Id, datagram: bool) -> Work {
    // SAFETY: the caller's promise.
    unsafe {
        let request = &*request;
        let mut work =
            Work { id: request.wr_id, opcode: request.opcode, flags: request.send_flags, ..Work::default() };
        if work.has_immediate() || matches!(work.opcode, IBV_WR_SEND_WITH_INV | IBV_WR_LOCAL_INV) {
            work.word = request.__bindgen_anon_1.imm_data;
        }
        if datagram {
            let to = request.wr.ud;
            work.destination = Some(Destination {
                route: owner(to.ah).id,
                number: to.remote_qpn,
                queue_key: to.remote_qkey,
            });
        } else if work.is_atomic() {
            let atomic = request.wr.atomic;
            (work.remote_address, work.remote_key, work.operands) =
                (atomic.remote_addr, atomic.rkey, [atomic.compare_add, atomic.swap]);
        } else if work.remote_access() != 0 {
            (work.remote_address, work.remote_key) = (request.wr.rdma.remote_addr, request.wr.rdma.rkey);
        } else if work.opcode == IBV_WR_BIND_MW {
            let (bind, info) = (request.__bindgen_anon_2.bind_mw, request.__bindgen_anon_2.bind_mw.bind_info);
            let grant = Grant { start: info.addr, len: info.length, access: info.mw_access_flags };
            (work.word, work.bind) =
                (bind.rkey, Some((owner(bind.mw).id, Binding { grant, region: owner(info.mr).id, pair })));
        }
        work
    }
}

pub(super) unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut request: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the C contract. By that, the segments of an inline request are readable memory.
    unsafe {
        let (owner, mut staged) = (owner(qp), lock(&extra(qp).sends));
        while !request.is_null() {
            let work = read_request(request, owner.id, (*qp).qp_type == IBV_QPT_UD);
            staged.push(work);
            for &segment in segments((*request).sg_list, (*request).num_sge) {
                if work.has_flag(IBV_SEND_INLINE) {
                    let bytes = ptr::with_exposed_provenance(segment.addr as usize);
                    staged.add_inline(slice::from_raw_parts(bytes, segment.length as usize));
                } else {
                    staged.add_segment(segment);
                }
            }
            if let Err(errno) = submit(owner, &mut staged, State::post_sends) {
                bad.write(request);
                return errno;
            }
            request = (*request).next;
        }
    }
    0
}

/// # Safety
/// The C contract of `ibv_post_recv`, for `request` and `bad`.
unsafe fn post_receives(
    owner: &Owner,
    staged: &Mutex<WorkQueue>,
    mut request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
    post: Post,
) -> c_int {
    let mut staged = lock(staged);
    // SAFETY: the caller's promise.
    unsafe {
        while !request.is_null() {
            staged.push(Work { id: (*request).wr_id, ..Work::default() });
            segments((*request).sg_list, (*request).num_sge)
                .iter()
                .for_each(|&segment| staged.add_segment(segment));
            if let Err(errno) = submit(owner, &mut staged, post) {
                bad.write(request);
                return errno;
            }
            request = (*request).next;
        }
    }
    0
}

pub(super) unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { post_receives(owner(qp), &extra(qp).receive, request, bad, State::post_receives) }
}

pub(super) unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { post_receives(owner(srq), extra(srq), request, bad, State::post_shared_receives) }
}

/// Fills in the entry points of `ibv_wr_*`. An operation that was not asked for has none.
pub(super) fn offer_extended(raw: &mut ibv_qp_ex, operations: u64, profile: &Profile) {
    let operations = operations & !u64::from(profile.missing_operations);
    raw.wr_start = Some(wr_start);
    raw.wr_complete = Some(wr_complete);
    raw.wr_set_sge = if profile.sets_segments { Some(wr_set_sge) } else { None };
    raw.wr_set_inline_data = Some(wr_set_inline_data);
    raw.wr_set_ud_addr = Some(wr_set_ud_addr);
    // Each declares a function that starts a request with the fields given.
    macro_rules! builders {
        ($($flag:ident: $name:ident($($argument:ident: $type:ty),*) { $($fields:tt)* })*) => {$(
            unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                // SAFETY: the C contract.
                let (staged, id, flags) = unsafe { (&extra(qp).sends, (*qp).wr_id, (*qp).wr_flags) };
                lock(staged).push(Work { id, flags, $($fields)*, ..Work::default() });
            }
            raw.$name = if operations & u64::from($flag) != 0 { Some($name) } else { None };
        )*};
    }
    builders! {
        IBV_QP_EX_WITH_SEND: wr_send() { opcode: IBV_WR_SEND }
        IBV_QP_EX_WITH_SEND_WITH_IMM: wr_send_imm(word: u32) { opcode: IBV_WR_SEND_WITH_IMM, word }
        IBV_QP_EX_WITH_SEND_WITH_INV: wr_send_inv(word: u32) { opcode: IBV_WR_SEND_WITH_INV, word }
        IBV_QP_EX_WITH_RDMA_WRITE: wr_rdma_write(remote_key: u32, remote_address: u64) {
            opcode: IBV_WR_RDMA_WRITE, remote_key, remote_address
        }
        IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM: wr_rdma_write_imm(remote_key: u32, remote_address: u64, word: u32) {
            opcode: IBV_WR_RDMA_WRITE_WITH_IMM, remote_key, remote_address, word
        }
        IBV_QP_EX_WITH_RDMA_READ: wr_rdma_read(remote_key: u32, remote_address: u64) {
            opcode: IBV_WR_RDMA_READ, remote_key, remote_address
        }
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP: wr_atomic_cmp_swp(remote_key: u32, remote_address: u64, old: u64, new: u64) {
            opcode: IBV_WR_ATOMIC_CMP_AND_SWP, remote_key, remote_address, operands: [old, new]
        }
        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD: wr_atomic_fetch_add(remote_key: u32, remote_address: u64, add: u64) {
            opcode: IBV_WR_ATOMIC_FETCH_AND_ADD, remote_key, remote_address, operands: [add, 0]
        }
    }
}

unsafe extern "C" fn wr_start(_: *mut ibv_qp_ex) {}

unsafe extern "C" fn wr_set_sge(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: the C contract.
    lock(unsafe { &extra(qp).sends }).add_segment(ibv_sge { addr, length, lkey });
}

unsafe extern "C" fn wr_set_inline_data(qp: *mut ibv_qp_ex, bytes: *mut c_void, len: usize) {
    // SAFETY: the C contract.
    unsafe { lock(&extra(qp).sends).add_inline(slice::from_raw_parts(bytes.cast(), len)) };
}

unsafe extern "C" fn wr_set_ud_addr(qp: *mut ibv_qp_ex, ah: *mut ibv_ah, number: u32, queue_key: u32) {
    // SAFETY: the C contract.
    let (staged, route) = unsafe { (&extra(qp).sends, owner(ah).id) };
    if let Some(work) = lock(staged).back_mut() {
        work.destination = Some(Destination { route, number, queue_key });
    }
}

pub(super) unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the C contract.
    let (owner, staged) = unsafe { (owner(qp), &extra(qp).sends) };
    errno_of(submit(owner, &mut lock(staged), State::post_sends))
}
