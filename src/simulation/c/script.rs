//! The entry points of a fabric with a script. Each wraps the plain one.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use super::object::{Object, extra, owner};
use super::{polling, posting};
use crate::simulation::network::State;
use crate::simulation::objects::Id;
use crate::simulation::profile::Windows;
use crate::simulation::script::{HOLDS_LOCK, Manner, Moment, reach};
use crate::support::lock;
use crate::sys::*;

pub(super) fn wrap_context(raw: &mut ibv_context) {
    raw.ops.poll_cq = Some(poll_cq);
    raw.ops.post_send = Some(post_send);
    raw.ops.post_recv = Some(post_recv);
    raw.ops.post_srq_recv = Some(post_srq_recv);
}

pub(super) fn wrap_queue(raw: &mut ibv_cq_ex) {
    raw.start_poll = Some(start_poll);
    raw.end_poll = Some(end_poll);
    raw.read_opcode = Some(read_opcode);
}

/// For a queue pair of `domain` that has asked for these extended `operations`.
pub(super) fn wrap_pair(state: &mut State, domain: Id, raw: &mut ibv_qp_ex, operations: u64) {
    let sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let allowed = match raw.qp_base.qp_type {
        IBV_QPT_UD => sends,
        IBV_QPT_UC => sends | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        _ if state.node_of(domain).profile.windows == Windows::Absent => !IBV_QP_EX_WITH_BIND_MW,
        _ => !0,
    };
    state.require(
        operations & !u64::from(allowed) == 0,
        "a queue pair asks only for operations that it can have",
    );
    raw.wr_start = Some(wr_start);
    raw.wr_complete = Some(wr_complete);
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    reach(Moment::BeforePoll);
    // SAFETY: the C contract.
    let count = unsafe { polling::poll_cq(cq, room, out) };
    reach(Moment::AfterPoll);
    count
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attributes: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: the C contract.
    let code = unsafe { polling::start_poll(cq, attributes) };
    HOLDS_LOCK.set(code == 0);
    code
}

unsafe extern "C" fn end_poll(_: *mut ibv_cq_ex) {
    HOLDS_LOCK.set(false);
}

unsafe extern "C" fn read_opcode(cq: *mut ibv_cq_ex) -> u32 {
    // SAFETY: the C contract.
    let (owner, (entry, _)) = unsafe { (owner(cq), *lock(extra(cq))) };
    if entry.status != IBV_WC_SUCCESS {
        owner.with(|state, _| state.violation(0, "the opcode of a failed completion is not read"));
    }
    entry.opcode
}

/// Hands the requests of a chain to `post` one by one, and fails as the script says.
///
/// # Safety
/// The C contract of `post`. `link` gives the place of a request's pointer to the next.
unsafe fn post_chain<Queue: Object, Request>(
    queue: *mut Queue,
    mut request: *mut Request,
    bad: *mut *mut Request,
    link: impl Fn(*mut Request) -> *mut *mut Request,
    post: unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int,
) -> c_int {
    let mut code = 0;
    // SAFETY: the caller's promise. Each link is put back before the chain is the caller's again.
    unsafe {
        while !request.is_null() {
            if let Some(failure) = owner(queue).with(|state, _| state.script.as_mut()?.fails_post(1)) {
                code = failure.code;
                match failure.manner {
                    Manner::NamesIt => {
                        bad.write(request);
                        break;
                    }
                    Manner::SaysNothing => break,
                    Manner::PostsAll => {}
                    Manner::NamesAStranger => bad.write(NonNull::dangling().as_ptr()),
                }
            }
            let next = link(request).replace(ptr::null_mut());
            let refusal = post(queue, request, bad);
            link(request).write(next);
            if refusal != 0 {
                return refusal;
            }
            request = next;
        }
    }
    code
}

unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        owner(qp).with(|state, _| state.scripted(|script| script.chains += 1));
        post_chain(qp, first, bad, |request| &raw mut (*request).next, posting::post_send)
    }
}

unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { post_chain(qp, first, bad, |request| &raw mut (*request).next, posting::post_recv) }
}

unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the C contract.
    unsafe { post_chain(srq, first, bad, |request| &raw mut (*request).next, posting::post_srq_recv) }
}

unsafe extern "C" fn wr_start(qp: *mut ibv_qp_ex) {
    // SAFETY: the C contract.
    unsafe { owner(qp) }.with(|state, _| state.scripted(|script| script.batches += 1));
    HOLDS_LOCK.set(true);
}

unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    HOLDS_LOCK.set(false);
    // SAFETY: the C contract.
    let (owner, staged) = unsafe { (owner(qp), &extra(qp).sends) };
    let count = lock(staged).len();
    let failure = owner.with(|state, _| state.script.as_mut()?.fails_post(count));
    if failure.is_some_and(|failure| failure.manner != Manner::PostsAll) {
        lock(staged).clear();
    }
    // SAFETY: the C contract.
    let code = unsafe { posting::wr_complete(qp) };
    failure.map_or(code, |failure| if failure.code == 0 { libc::EINVAL } else { failure.code })
}
