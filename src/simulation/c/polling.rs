//! Completion channels and queues.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Mutex;

use super::object::{acknowledge, destroy, errno_of, extra, objects, or_minus_one, or_null, owner};
use super::script;
use crate::simulation::completion::Arming;
use crate::simulation::faults::Call;
use crate::simulation::network::State;
use crate::support::lock;
use crate::sys::*;

/// The entry that an extended poll has started on, and its timestamp.
type Current = Mutex<(ibv_wc, u64)>;

objects! {
    ibv_comp_channel => ibv_comp_channel, ();
    ibv_cq => ibv_cq_ex, Current;
    ibv_cq_ex => ibv_cq_ex, Current;
}

/// What mlx5 returns for a poll that fails. It is no errno.
const POLL_FAILED: c_int = -2;

pub(super) unsafe extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    // SAFETY: the C contract.
    unsafe { owner(context) }.create(|state, parent| {
        let id = state.make_channel(parent)?;
        Ok((id, ibv_comp_channel { context, fd: state.channels[id].signal.raw(), refcnt: 0 }, ()))
    })
}

pub(super) unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        // libibverbs goes on counting a queue whose destroy a reset has failed.
        if (*channel).refcnt != 0 && owner(channel).with(|state, id| state.node_of(id).unplugged) {
            return libc::EBUSY;
        }
        destroy(channel, State::destroy_channel)
    }
}

/// Changes the number of queues that use `channel`.
///
/// # Safety
/// `channel` is live, or null.
unsafe fn count_queues(channel: *mut ibv_comp_channel, change: c_int) {
    if !channel.is_null() {
        // SAFETY: the caller's promise. The fabric is locked meanwhile.
        unsafe { owner(channel).with(|_, _| (*channel).refcnt += change) };
    }
}

pub(super) unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    key: *mut *mut c_void,
) -> c_int {
    // SAFETY: the C contract. The queue lives until its event is acknowledged.
    or_minus_one(unsafe {
        owner(channel).with(State::next_fired).map(|address| {
            let fired = ptr::with_exposed_provenance_mut::<ibv_cq>(address);
            (*cq, *key) = (fired, (*fired).cq_context);
        })
    })
}

pub(super) unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint) {
    // SAFETY: the C contract.
    unsafe { acknowledge(cq, count) }
}

pub(super) unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    size: c_int,
    key: *mut c_void,
    channel: *mut ibv_comp_channel,
    _vector: c_int,
) -> *mut ibv_cq {
    let mut wanted = ibv_cq_init_attr_ex::default();
    (wanted.cqe, wanted.cq_context, wanted.channel) = (size as u32, key, channel);
    // SAFETY: the C contract.
    unsafe { ibv_create_cq_ex(context, &mut wanted) }.cast()
}

pub(super) unsafe extern "C" fn ibv_create_cq_ex(
    context: *mut ibv_context,
    wanted: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the C contract.
    let (parent, wanted) = unsafe { (owner(context), *wanted) };
    // SAFETY: the C contract.
    let channel = (!wanted.channel.is_null()).then(|| unsafe { owner(wanted.channel) }.id);
    let has = |field: u32| wanted.wc_flags & u64::from(field) != 0;
    let timestamps = has(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
    let can_stamp = |state: &mut State, id| {
        let profile = &state.node_of(id).profile;
        profile.timestamps && !(profile.timestamps_hide_lid && has(IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL))
    };
    if timestamps && !parent.with(can_stamp) {
        return or_null(Err(libc::EOPNOTSUPP));
    }
    let mut raw = ibv_cq_ex::default();
    (raw.context, raw.channel, raw.cq_context, raw.cqe) =
        (context, wanted.channel, wanted.cq_context, wanted.cqe as c_int);
    raw.start_poll = Some(start_poll);
    raw.end_poll = Some(end_poll);
    // A field that was not asked for has no reader.
    macro_rules! readers {
        ($($name:ident if $wanted:expr => $type:ty, |$entry:pat_param| $value:expr;)*) => {$(
            unsafe extern "C" fn $name(cq: *mut ibv_cq_ex) -> $type {
                // SAFETY: the C contract.
                let $entry = *lock(unsafe { extra(cq) });
                $value
            }
            raw.$name = if $wanted { Some($name) } else { None };
        )*};
    }
    readers! {
        read_opcode if true => u32, |(entry, _)| entry.opcode;
        read_vendor_err if true => u32, |(entry, _)| entry.vendor_err;
        read_wc_flags if true => c_uint, |(entry, _)| entry.wc_flags;
        read_byte_len if has(IBV_WC_EX_WITH_BYTE_LEN) => u32, |(entry, _)| entry.byte_len;
        read_imm_data if has(IBV_WC_EX_WITH_IMM) => u32, |(entry, _)| immediate(&entry);
        read_qp_num if has(IBV_WC_EX_WITH_QP_NUM) => u32, |(entry, _)| entry.qp_num;
        read_src_qp if has(IBV_WC_EX_WITH_SRC_QP) => u32, |(entry, _)| entry.src_qp;
        read_slid if has(IBV_WC_EX_WITH_SLID) => u32, |(entry, _)| entry.slid.into();
        read_sl if has(IBV_WC_EX_WITH_SL) => u8, |(entry, _)| entry.sl;
        read_dlid_path_bits if has(IBV_WC_EX_WITH_DLID_PATH_BITS) => u8, |(entry, _)| entry.dlid_path_bits;
        read_completion_ts if timestamps => u64, |(_, time)| time;
    }
    let made: *mut ibv_cq_ex = parent.create(|state, context| {
        state.scripted(|_| script::wrap_queue(&mut raw));
        Ok((state.make_completion_queue(context, wanted.cqe, channel, timestamps)?, raw, Current::default()))
    });
    // SAFETY: the C contract.
    unsafe { count_queues(wanted.channel, (!made.is_null()).into()) };
    made
}

fn immediate(entry: &ibv_wc) -> u32 {
    // SAFETY: both members of the union are plain integers.
    unsafe { entry.__bindgen_anon_1.imm_data }
}

pub(super) unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, size: c_int) -> c_int {
    // SAFETY: the C contract.
    errno_of(unsafe { owner(cq) }.with(|state, id| state.resize_completion_queue(id, size as u32)))
}

pub(super) unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        let channel = (*cq).channel;
        let errno = destroy(cq, State::destroy_completion_queue);
        count_queues(channel, -c_int::from(errno == 0));
        errno
    }
}

pub(super) unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let arming = if solicited_only == 0 { Arming::Any } else { Arming::Solicited };
    // SAFETY: the C contract.
    errno_of(unsafe { owner(cq) }.with(|state, id| state.arm(id, arming)))
}

pub(super) unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the C contract.
    unsafe { owner(cq) }.with(|state, id| {
        if state.begin(state.objects[id].node, Call::Poll).is_err() {
            return POLL_FAILED;
        }
        let mut count = 0;
        while count < room
            && let Some((entry, _)) = state.poll(id)
        {
            // SAFETY: by the C contract `out` has room for that many.
            unsafe { out.add(count as usize).write(entry) };
            count += 1;
        }
        count
    })
}

pub(super) unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: the C contract.
    let (owner, current) = unsafe { (owner(cq), extra(cq)) };
    let polled = owner.with(|state, id| {
        state.begin(state.objects[id].node, Call::Poll).or(Err(POLL_FAILED))?;
        state.poll(id).ok_or(libc::ENOENT)
    });
    errno_of(polled.map(|(entry, time)| {
        *lock(current) = (entry, time.map_or(0, |time| (time - owner.network.started).as_nanos() as u64));
        // SAFETY: by the C contract no other thread has a poll of this queue open.
        unsafe { ((*cq).wr_id, (*cq).status) = (entry.wr_id, entry.status) };
    }))
}

unsafe extern "C" fn end_poll(_: *mut ibv_cq_ex) {}
