//! Every function of libibverbs and librdmacm that the crate calls, as a table of pointers.
//!
//! A device or an event channel knows the table that it came from, and so does all that is made from
//! it. Each library has its own half, so that a program without connections does not link librdmacm.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;

use super::bindings::{self, *};
use super::system;
use crate::error::{Error, ErrorKind, Result};

/// Declares a table, with a method for each function and the instance for the system's library, which
/// `$load` makes ready.
macro_rules! table {
    ($(#[$meta:meta])* $table:ident, $load:path {
        $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*
    }) => {
        $(#[$meta])*
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl $table {
            /// The functions of the system's library, which is linked, or loaded by the first call of this.
            pub(crate) fn system() -> Result<&'static Self> {
                $load().map(|()| Self::unloaded_system())
            }

            fn unloaded_system() -> &'static Self {
                static SYSTEM: $table = $table { $($name: bindings::$name,)* };
                &SYSTEM
            }

            $(
                /// # Safety
                /// That of the C function. Every object passed to it came from this table.
                pub(crate) unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
                    // SAFETY: the caller's promise.
                    unsafe { (self.$name)($($argument),*) }
                }
            )*
        }
    };
}

table! {
    /// The functions of libibverbs.
    Verbs, system::load_verbs {
        fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
        fn ibv_free_device_list(list: *mut *mut ibv_device);
        fn ibv_get_device_guid(device: *mut ibv_device) -> __be64;
        fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
        fn ibv_close_device(context: *mut ibv_context) -> c_int;
        fn ibv_query_device_ex(context: *mut ibv_context, input: *const ibv_query_device_ex_input, out: *mut ibv_device_attr_ex) -> c_int;
        fn ___ibv_query_port(context: *mut ibv_context, port: u8, out: *mut ibv_port_attr) -> c_int;
        fn ibv_query_gid_ex(context: *mut ibv_context, port: u32, index: u32, out: *mut ibv_gid_entry, flags: u32) -> c_int;
        fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, out: *mut __be16) -> c_int;
        fn ibv_get_async_event(context: *mut ibv_context, out: *mut ibv_async_event) -> c_int;
        fn ibv_ack_async_event(event: *mut ibv_async_event);

        fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
        fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
        fn ibv_alloc_td(context: *mut ibv_context, wanted: *mut ibv_td_init_attr) -> *mut ibv_td;
        fn ibv_dealloc_td(td: *mut ibv_td) -> c_int;
        fn ibv_alloc_parent_domain(context: *mut ibv_context, wanted: *mut ibv_parent_domain_init_attr) -> *mut ibv_pd;
        fn ibv_reg_mr_iova2(pd: *mut ibv_pd, start: *mut c_void, len: usize, iova: u64, access: c_uint) -> *mut ibv_mr;
        fn ibv_reg_dmabuf_mr(pd: *mut ibv_pd, offset: u64, len: usize, iova: u64, fd: c_int, access: c_int) -> *mut ibv_mr;
        fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
        fn ibv_alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw;
        fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int;

        fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
        fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
        fn ibv_get_cq_event(channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, key: *mut *mut c_void) -> c_int;
        fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint);
        fn ibv_create_cq(context: *mut ibv_context, size: c_int, key: *mut c_void, channel: *mut ibv_comp_channel, vector: c_int) -> *mut ibv_cq;
        fn ibv_create_cq_ex(context: *mut ibv_context, wanted: *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex;
        fn ibv_resize_cq(cq: *mut ibv_cq, size: c_int) -> c_int;
        fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;

        fn ibv_create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp;
        fn ibv_create_qp_ex(context: *mut ibv_context, wanted: *mut ibv_qp_init_attr_ex) -> *mut ibv_qp;
        fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex;
        fn ibv_modify_qp(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int;
        fn ibv_query_qp(qp: *mut ibv_qp, out: *mut ibv_qp_attr, mask: c_int, created: *mut ibv_qp_init_attr) -> c_int;
        fn ibv_query_ece(qp: *mut ibv_qp, out: *mut ibv_ece) -> c_int;
        fn ibv_set_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
        fn ibv_attach_mcast(qp: *mut ibv_qp, group: *const ibv_gid, lid: u16) -> c_int;
        fn ibv_detach_mcast(qp: *mut ibv_qp, group: *const ibv_gid, lid: u16) -> c_int;
        fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
        fn ibv_create_srq(pd: *mut ibv_pd, wanted: *mut ibv_srq_init_attr) -> *mut ibv_srq;
        fn ibv_modify_srq(srq: *mut ibv_srq, attributes: *mut ibv_srq_attr, mask: c_int) -> c_int;
        fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
        fn ibv_init_ah_from_wc(context: *mut ibv_context, port: u8, wc: *mut ibv_wc, grh: *mut ibv_grh, out: *mut ibv_ah_attr) -> c_int;
        fn ibv_create_ah(pd: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah;
        fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
    }
}

table! {
    /// The functions of librdmacm, and the one of libibverbs that is called on its devices.
    Rdmacm, system::load_rdmacm {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(channel: *mut rdma_event_channel);
        fn rdma_get_cm_event(channel: *mut rdma_event_channel, out: *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;

        fn rdma_create_id(channel: *mut rdma_event_channel, out: *mut *mut rdma_cm_id, key: *mut c_void, space: rdma_port_space) -> c_int;
        fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
        fn rdma_migrate_id(id: *mut rdma_cm_id, channel: *mut rdma_event_channel) -> c_int;
        fn rdma_set_option(id: *mut rdma_cm_id, level: c_int, name: c_int, value: *mut c_void, len: usize) -> c_int;
        fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> c_int;
        fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int;
        fn rdma_resolve_addr(id: *mut rdma_cm_id, source: *mut sockaddr, peer: *mut sockaddr, milliseconds: c_int) -> c_int;
        fn rdma_resolve_route(id: *mut rdma_cm_id, milliseconds: c_int) -> c_int;
        fn rdma_init_qp_attr(id: *mut rdma_cm_id, attributes: *mut ibv_qp_attr, mask: *mut c_int) -> c_int;
        fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int;
        fn rdma_get_remote_ece(id: *mut rdma_cm_id, out: *mut ibv_ece) -> c_int;
        fn rdma_connect(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
        fn rdma_accept(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
        fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int;
        fn rdma_establish(id: *mut rdma_cm_id) -> c_int;
        fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int;

        fn rdma_get_devices(count: *mut c_int) -> *mut *mut ibv_context;
        fn rdma_free_devices(list: *mut *mut ibv_context);
        fn ibv_get_device_index(device: *mut ibv_device) -> c_int;
    }
}

impl Verbs {
    /// `error` from a call of `function`, reworded if the cause is that the system's library lacks it.
    pub(crate) fn blame_if_lacking(&self, function: &CStr, error: Error) -> Error {
        let is_lacking = error.kind() == ErrorKind::Unsupported
            && ptr::eq(self, Self::unloaded_system())
            && system::verbs_lack(function);
        if !is_lacking {
            return error;
        }
        let cause = format!("this host's libibverbs is too old to have {}", function.to_string_lossy());
        Error::new(ErrorKind::Unsupported, error.operation().to_owned(), cause)
            .with_errno(error.errno())
            .with_help("install a newer rdma-core; release 44 has all that this program calls")
    }
}
