//! The inline functions of `verbs.h` and `rdma_cma.h`, which no library exports.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use libc::{EINVAL, ENOSYS, EOPNOTSUPP, EPERM};

use super::super::provider;
use super::*;

/// Declares functions that are one expression.
macro_rules! inline {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: as in C, the caller passes live objects that have the entry points which are used.
            unsafe { $body }
        }
    )*};
}

/// Declares functions that pass their arguments to an entry point in an object.
macro_rules! forwarded {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $entry:expr;)*) => {
        inline! { $(fn $name($($argument: $type),*) $(-> $result)? = $entry.unwrap_unchecked()($($argument),*);)* }
    };
}

/// An entry point in the `verbs_context` that surrounds `$context`, if its library has one.
/// That struct grows at its front, and `sz` says how much of it there is.
macro_rules! extension {
    ($context:expr, $entry:ident) => {{
        let context: *mut ibv_context = $context;
        let all = context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, $entry);
        let is_extended = (*context).abi_compat.addr() == usize::MAX;
        if is_extended && (*all).sz >= needed { (*all).$entry } else { None }
    }};
}

/// Declares functions that pass their arguments to an extension, and fail without it.
macro_rules! extended {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $entry:ident in $context:expr;)*) => {
        inline! {$(
            fn $name($($argument: $type),*) -> $result =
                extension!($context, $entry).map_or_else(Failure::unsupported, |call| call($($argument),*));
        )*}
    };
}

/// What an inline function returns when the provider lacks the call.
trait Failure {
    fn unsupported() -> Self;
}

impl Failure for c_int {
    fn unsupported() -> Self {
        EOPNOTSUPP
    }
}

impl<T> Failure for *mut T {
    fn unsupported() -> Self {
        unsupported(null_mut())
    }
}

forwarded! {
    fn ibv_wr_start(qp: *mut ibv_qp_ex) = (*qp).wr_start;
    fn ibv_wr_complete(qp: *mut ibv_qp_ex) -> c_int = (*qp).wr_complete;
    fn ibv_wr_abort(qp: *mut ibv_qp_ex) = (*qp).wr_abort;
    fn ibv_wr_atomic_cmp_swp(qp: *mut ibv_qp_ex, rkey: u32, address: u64, compare: u64, swap: u64) = (*qp).wr_atomic_cmp_swp;
    fn ibv_wr_atomic_fetch_add(qp: *mut ibv_qp_ex, rkey: u32, address: u64, add: u64) = (*qp).wr_atomic_fetch_add;
    fn ibv_wr_atomic_write(qp: *mut ibv_qp_ex, rkey: u32, address: u64, value: *const c_void) = (*qp).wr_atomic_write;
    fn ibv_wr_bind_mw(qp: *mut ibv_qp_ex, mw: *mut ibv_mw, rkey: u32, bind: *const ibv_mw_bind_info) = (*qp).wr_bind_mw;
    fn ibv_wr_local_inv(qp: *mut ibv_qp_ex, rkey: u32) = (*qp).wr_local_inv;
    fn ibv_wr_rdma_read(qp: *mut ibv_qp_ex, rkey: u32, address: u64) = (*qp).wr_rdma_read;
    fn ibv_wr_rdma_write(qp: *mut ibv_qp_ex, rkey: u32, address: u64) = (*qp).wr_rdma_write;
    fn ibv_wr_rdma_write_imm(qp: *mut ibv_qp_ex, rkey: u32, address: u64, immediate: __be32) = (*qp).wr_rdma_write_imm;
    fn ibv_wr_send(qp: *mut ibv_qp_ex) = (*qp).wr_send;
    fn ibv_wr_send_imm(qp: *mut ibv_qp_ex, immediate: __be32) = (*qp).wr_send_imm;
    fn ibv_wr_send_inv(qp: *mut ibv_qp_ex, rkey: u32) = (*qp).wr_send_inv;
    fn ibv_wr_send_tso(qp: *mut ibv_qp_ex, header: *mut c_void, len: u16, mss: u16) = (*qp).wr_send_tso;
    fn ibv_wr_set_ud_addr(qp: *mut ibv_qp_ex, ah: *mut ibv_ah, number: u32, key: u32) = (*qp).wr_set_ud_addr;
    fn ibv_wr_set_xrc_srqn(qp: *mut ibv_qp_ex, number: u32) = (*qp).wr_set_xrc_srqn;
    fn ibv_wr_set_inline_data(qp: *mut ibv_qp_ex, start: *mut c_void, len: usize) = (*qp).wr_set_inline_data;
    fn ibv_wr_set_inline_data_list(qp: *mut ibv_qp_ex, count: usize, list: *const ibv_data_buf) = (*qp).wr_set_inline_data_list;
    fn ibv_wr_set_sge(qp: *mut ibv_qp_ex, lkey: u32, address: u64, len: u32) = (*qp).wr_set_sge;
    fn ibv_wr_set_sge_list(qp: *mut ibv_qp_ex, count: usize, list: *const ibv_sge) = (*qp).wr_set_sge_list;

    fn ibv_start_poll(cq: *mut ibv_cq_ex, attributes: *mut ibv_poll_cq_attr) -> c_int = (*cq).start_poll;
    fn ibv_next_poll(cq: *mut ibv_cq_ex) -> c_int = (*cq).next_poll;
    fn ibv_end_poll(cq: *mut ibv_cq_ex) = (*cq).end_poll;
    fn ibv_wc_read_opcode(cq: *mut ibv_cq_ex) -> ibv_wc_opcode = (*cq).read_opcode;
    fn ibv_wc_read_vendor_err(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_vendor_err;
    fn ibv_wc_read_byte_len(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_byte_len;
    fn ibv_wc_read_imm_data(cq: *mut ibv_cq_ex) -> __be32 = (*cq).read_imm_data;
    fn ibv_wc_read_invalidated_rkey(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_imm_data;
    fn ibv_wc_read_qp_num(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_qp_num;
    fn ibv_wc_read_src_qp(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_src_qp;
    fn ibv_wc_read_wc_flags(cq: *mut ibv_cq_ex) -> c_uint = (*cq).read_wc_flags;
    fn ibv_wc_read_slid(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_slid;
    fn ibv_wc_read_sl(cq: *mut ibv_cq_ex) -> u8 = (*cq).read_sl;
    fn ibv_wc_read_dlid_path_bits(cq: *mut ibv_cq_ex) -> u8 = (*cq).read_dlid_path_bits;
    fn ibv_wc_read_completion_ts(cq: *mut ibv_cq_ex) -> u64 = (*cq).read_completion_ts;
    fn ibv_wc_read_completion_wallclock_ns(cq: *mut ibv_cq_ex) -> u64 = (*cq).read_completion_wallclock_ns;
    fn ibv_wc_read_cvlan(cq: *mut ibv_cq_ex) -> u16 = (*cq).read_cvlan;
    fn ibv_wc_read_flow_tag(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_flow_tag;
    fn ibv_wc_read_tm_info(cq: *mut ibv_cq_ex, out: *mut ibv_wc_tm_info) = (*cq).read_tm_info;

    fn ibv_poll_cq(cq: *mut ibv_cq, count: c_int, out: *mut ibv_wc) -> c_int = (*(*cq).context).ops.poll_cq;
    fn ibv_post_send(qp: *mut ibv_qp, request: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int = (*(*qp).context).ops.post_send;
    fn ibv_post_wq_recv(wq: *mut ibv_wq, request: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int = (*wq).post_recv;
    fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int = (*(*mw).context).ops.dealloc_mw;
    fn ibv_memcpy_to_dm(dm: *mut ibv_dm, offset: u64, from: *const c_void, len: usize) -> c_int = (*dm).memcpy_to_dm;
    fn ibv_memcpy_from_dm(to: *mut c_void, dm: *mut ibv_dm, offset: u64, len: usize) -> c_int = (*dm).memcpy_from_dm;
}

extended! {
    fn ibv_query_rt_values_ex(context: *mut ibv_context, out: *mut ibv_values_ex) -> c_int = query_rt_values in context;
    fn ibv_alloc_td(context: *mut ibv_context, wanted: *mut ibv_td_init_attr) -> *mut ibv_td = alloc_td in context;
    fn ibv_dealloc_td(td: *mut ibv_td) -> c_int = dealloc_td in (*td).context;
    fn ibv_alloc_parent_domain(context: *mut ibv_context, wanted: *mut ibv_parent_domain_init_attr) -> *mut ibv_pd = alloc_parent_domain in context;
    fn ibv_open_xrcd(context: *mut ibv_context, wanted: *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd = open_xrcd in context;
    fn ibv_close_xrcd(xrcd: *mut ibv_xrcd) -> c_int = close_xrcd in (*xrcd).context;

    fn ibv_advise_mr(pd: *mut ibv_pd, advice: ib_uverbs_advise_mr_advice, flags: u32, list: *mut ibv_sge, count: u32) -> c_int = advise_mr in (*pd).context;
    fn ibv_alloc_null_mr(pd: *mut ibv_pd) -> *mut ibv_mr = alloc_null_mr in (*pd).context;
    fn ibv_alloc_dm(context: *mut ibv_context, wanted: *mut ibv_alloc_dm_attr) -> *mut ibv_dm = alloc_dm in context;
    fn ibv_free_dm(dm: *mut ibv_dm) -> c_int = free_dm in (*dm).context;
    fn ibv_reg_dm_mr(pd: *mut ibv_pd, dm: *mut ibv_dm, offset: u64, len: usize, access: c_uint) -> *mut ibv_mr = reg_dm_mr in (*pd).context;

    fn ibv_create_cq_ex(context: *mut ibv_context, wanted: *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex = create_cq_ex in context;
    fn ibv_modify_cq(cq: *mut ibv_cq, attributes: *mut ibv_modify_cq_attr) -> c_int = modify_cq in (*cq).context;
    fn ibv_get_srq_num(srq: *mut ibv_srq, out: *mut u32) -> c_int = get_srq_num in (*srq).context;
    fn ibv_open_qp(context: *mut ibv_context, wanted: *mut ibv_qp_open_attr) -> *mut ibv_qp = open_qp in context;
    fn ibv_modify_qp_rate_limit(qp: *mut ibv_qp, limit: *mut ibv_qp_rate_limit_attr) -> c_int = modify_qp_rate_limit in (*qp).context;
    fn ibv_modify_wq(wq: *mut ibv_wq, attributes: *mut ibv_wq_attr) -> c_int = modify_wq in (*wq).context;
    fn ibv_destroy_wq(wq: *mut ibv_wq) -> c_int = destroy_wq in (*wq).context;
    fn ibv_create_rwq_ind_table(context: *mut ibv_context, wanted: *mut ibv_rwq_ind_table_init_attr) -> *mut ibv_rwq_ind_table = create_rwq_ind_table in context;
    fn ibv_destroy_rwq_ind_table(table: *mut ibv_rwq_ind_table) -> c_int = destroy_rwq_ind_table in (*table).context;

    fn ibv_create_flow(qp: *mut ibv_qp, wanted: *mut ibv_flow_attr) -> *mut ibv_flow = ibv_create_flow in (*qp).context;
    fn ibv_destroy_flow(flow: *mut ibv_flow) -> c_int = ibv_destroy_flow in (*flow).context;
    fn ibv_create_flow_action_esp(context: *mut ibv_context, esp: *mut ibv_flow_action_esp_attr) -> *mut ibv_flow_action = create_flow_action_esp in context;
    fn ibv_modify_flow_action_esp(action: *mut ibv_flow_action, esp: *mut ibv_flow_action_esp_attr) -> c_int = modify_flow_action_esp in (*action).context;
    fn ibv_destroy_flow_action(action: *mut ibv_flow_action) -> c_int = destroy_flow_action in (*action).context;
    fn ibv_create_counters(context: *mut ibv_context, wanted: *mut ibv_counters_init_attr) -> *mut ibv_counters = create_counters in context;
    fn ibv_destroy_counters(counters: *mut ibv_counters) -> c_int = destroy_counters in (*counters).context;
    fn ibv_attach_counters_point_flow(counters: *mut ibv_counters, point: *mut ibv_counter_attach_attr, flow: *mut ibv_flow) -> c_int = attach_counters_point_flow in (*counters).context;
    fn ibv_read_counters(counters: *mut ibv_counters, out: *mut u64, count: u32, flags: u32) -> c_int = read_counters in (*counters).context;
}

inline! {
    fn ibv_post_recv(qp: *mut ibv_qp, request: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int =
        provider::post_recv(qp, request, bad);
    fn ibv_post_srq_recv(srq: *mut ibv_srq, request: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int =
        provider::post_srq_recv(srq, request, bad);
    fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int =
        provider::req_notify_cq(cq, solicited_only != 0);

    fn ibv_cq_ex_to_cq(cq: *mut ibv_cq_ex) -> *mut ibv_cq = cq.cast();
    fn rdma_get_local_addr(id: *mut rdma_cm_id) -> *mut sockaddr = &raw mut (*id).route.addr.__bindgen_anon_1.src_addr;
    fn rdma_get_peer_addr(id: *mut rdma_cm_id) -> *mut sockaddr = &raw mut (*id).route.addr.__bindgen_anon_2.dst_addr;
    fn ibv_is_qpt_supported(supported: u32, kind: ibv_qp_type) -> c_int = (supported.wrapping_shr(kind) & 1) as c_int;
    // Only a key's lowest byte is the program's to change.
    fn ibv_inc_rkey(rkey: u32) -> u32 = (rkey & !0xff) | (rkey.wrapping_add(1) & 0xff);
    // The label's 20 bits are folded into 14, among the ports that RoCE v2 may use.
    fn ibv_flow_label_to_udp_sport(label: u32) -> u16 = 0xc000 | ((label & 0x3fff) ^ ((label >> 14) & 0x3f)) as u16;

    fn ibv_query_gid_ex(context: *mut ibv_context, port: u32, index: u32, out: *mut ibv_gid_entry, flags: u32) -> c_int =
        _ibv_query_gid_ex(context, port, index, out, flags, size_of::<ibv_gid_entry>());
    fn ibv_query_gid_table(context: *mut ibv_context, out: *mut ibv_gid_entry, room: usize, flags: u32) -> isize =
        _ibv_query_gid_table(context, out, room, flags, size_of::<ibv_gid_entry>());

    fn ___ibv_query_port(context: *mut ibv_context, port: u8, out: *mut ibv_port_attr) -> c_int =
        match extension!(context, query_port) {
            Some(query) => query(context, port, out, size_of::<ibv_port_attr>()),
            None => {
                out.write_bytes(0, 1);
                ibv_query_port(context, port, out.cast())
            }
        };

    fn ibv_query_device_ex(context: *mut ibv_context, input: *const ibv_query_device_ex_input, out: *mut ibv_device_attr_ex) -> c_int = {
        if input.as_ref().is_some_and(|input| input.comp_mask != 0) {
            return EINVAL;
        }
        match extension!(context, query_device_ex).map(|query| query(context, input, out, size_of::<ibv_device_attr_ex>())) {
            None | Some(EOPNOTSUPP | ENOSYS) => {
                out.write_bytes(0, 1);
                ibv_query_device(context, &raw mut (*out).orig_attr)
            }
            Some(code) => code,
        }
    };

    fn ibv_alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw =
        (*(*pd).context).ops.alloc_mw.map_or_else(Failure::unsupported, |allocate| allocate(pd, kind));

    fn ibv_bind_mw(qp: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind) -> c_int = {
        let ibv_mw_bind_info { mr, addr, length, .. } = (*bind).bind_info;
        if (*mw).type_ != IBV_MW_TYPE_1 || (mr.is_null() && (addr, length) != (0, 0)) {
            EINVAL
        } else if !mr.is_null() && (*mr).pd != (*mw).pd {
            EPERM
        } else {
            (*(*mw).context).ops.bind_mw.unwrap_unchecked()(qp, mw, bind)
        }
    };

    fn ibv_create_qp_ex(context: *mut ibv_context, wanted: *mut ibv_qp_init_attr_ex) -> *mut ibv_qp =
        if (*wanted).comp_mask == IBV_QP_INIT_ATTR_PD {
            ibv_create_qp((*wanted).pd, wanted.cast())
        } else {
            extension!(context, create_qp_ex).map_or_else(Failure::unsupported, |create| create(context, wanted))
        };

    fn ibv_create_srq_ex(context: *mut ibv_context, wanted: *mut ibv_srq_init_attr_ex) -> *mut ibv_srq = {
        let mask = (*wanted).comp_mask;
        let is_basic = mask & IBV_SRQ_INIT_ATTR_TYPE == 0 || (*wanted).srq_type == IBV_SRQT_BASIC;
        if is_basic && mask & !IBV_SRQ_INIT_ATTR_TYPE == IBV_SRQ_INIT_ATTR_PD {
            ibv_create_srq((*wanted).pd, wanted.cast())
        } else {
            extension!(context, create_srq_ex).map_or_else(Failure::unsupported, |create| create(context, wanted))
        }
    };

    fn ibv_post_srq_ops(srq: *mut ibv_srq, request: *mut ibv_ops_wr, bad: *mut *mut ibv_ops_wr) -> c_int =
        match extension!((*srq).context, post_srq_ops) {
            Some(post) => post(srq, request, bad),
            None => {
                *bad = request;
                EOPNOTSUPP
            }
        };

    fn ibv_create_wq(context: *mut ibv_context, wanted: *mut ibv_wq_init_attr) -> *mut ibv_wq = {
        let wq = extension!(context, create_wq).map_or_else(Failure::unsupported, |create| create(context, wanted));
        if !wq.is_null() {
            ((*wq).wq_context, (*wq).events_completed) = ((*wanted).wq_context, 0);
            (*wq).mutex = pthread_mutex_t(libc::PTHREAD_MUTEX_INITIALIZER);
            (*wq).cond = pthread_cond_t(libc::PTHREAD_COND_INITIALIZER);
        }
        wq
    };
}
