//! Calls that go straight to the provider, through the pointers in its own objects, as the inline
//! functions of `verbs.h` do. libibverbs fills every one of a context's pointers, with a function that
//! fails where the provider has none.

use std::ffi::c_int;

use super::bindings::*;

/// `ibv_poll_cq`.
pub(crate) type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
/// `ibv_post_send`.
pub(crate) type PostSend =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

/// `ibv_post_recv`.
///
/// # Safety
/// That of the C function.
#[inline]
pub(crate) unsafe fn post_recv(
    qp: *mut ibv_qp,
    request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller's promise; a live queue pair keeps its context alive.
    unsafe { (*(*qp).context).ops.post_recv.unwrap_unchecked()(qp, request, bad) }
}

/// `ibv_post_srq_recv`.
///
/// # Safety
/// That of the C function.
#[inline]
pub(crate) unsafe fn post_srq_recv(
    srq: *mut ibv_srq,
    request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller's promise; a live queue keeps its context alive.
    unsafe { (*(*srq).context).ops.post_srq_recv.unwrap_unchecked()(srq, request, bad) }
}

/// `ibv_req_notify_cq`.
///
/// # Safety
/// `cq` is live.
pub(crate) unsafe fn req_notify_cq(cq: *mut ibv_cq, solicited_only: bool) -> c_int {
    // SAFETY: the caller's promise; a live queue keeps its context alive.
    unsafe { (*(*cq).context).ops.req_notify_cq.unwrap_unchecked()(cq, solicited_only.into()) }
}

/// Takes one entry, with its timestamp, from an extended completion queue. The error is `ibv_start_poll`'s:
/// `ENOENT` if the queue is empty.
///
/// Each entry has a start and an end of its own, so the provider's lock is never held on return.
///
/// # Safety
/// `cq` is live, and was made with the timestamp and the standard fields. It may lack the sender's LID
/// and service level, unless `with_senders`.
pub(crate) unsafe fn poll_with_timestamp(
    cq: *mut ibv_cq_ex,
    with_senders: bool,
) -> Result<(ibv_wc, u64), c_int> {
    macro_rules! call {
        ($name:ident $(, $argument:expr)*) => { (*cq).$name.unwrap_unchecked()(cq $(, $argument)*) };
    }
    let (mut entry, mut timestamp) = (ibv_wc::default(), 0);
    // SAFETY: by the caller's promise the queue has these entry points, and the reads lie between a
    // successful start and its end.
    unsafe {
        match call!(start_poll, &mut ibv_poll_cq_attr::default()) {
            0 => {}
            code => return Err(code),
        }
        (entry.wr_id, entry.status) = ((*cq).wr_id, (*cq).status);
        (entry.qp_num, entry.vendor_err) = (call!(read_qp_num), call!(read_vendor_err));
        if entry.status == IBV_WC_SUCCESS {
            (entry.opcode, entry.wc_flags) = (call!(read_opcode), call!(read_wc_flags));
            (entry.byte_len, entry.src_qp) = (call!(read_byte_len), call!(read_src_qp));
            if with_senders {
                (entry.slid, entry.sl) = (call!(read_slid) as u16, call!(read_sl));
            }
            entry.dlid_path_bits = call!(read_dlid_path_bits);
            entry.__bindgen_anon_1.imm_data = call!(read_imm_data);
            timestamp = call!(read_completion_ts);
        }
        call!(end_poll);
    }
    Ok((entry, timestamp))
}
