//! The simulation as `sys`'s tables, and as a provider's entry points.
//!
//! # Safety
//! Each function here has the conditions of the C function of its name, and is given only objects that
//! were made here. That is what "the C contract" means in the comments.

mod connections;
mod devices;
mod memory;
mod object;
mod polling;
mod posting;
mod queues;
mod script;

use self::connections::*;
use self::devices::*;
use self::memory::*;
use self::polling::*;
pub(super) use self::queues::write_route;
use self::queues::*;
use crate::sys::{Rdmacm, Verbs};

pub(crate) static VERBS: Verbs = Verbs {
    ibv_get_device_list,
    ibv_free_device_list,
    ibv_get_device_guid,
    ibv_open_device,
    ibv_close_device,
    ibv_query_device_ex,
    ___ibv_query_port,
    ibv_query_gid_ex,
    ibv_query_pkey,
    ibv_get_async_event,
    ibv_ack_async_event,
    ibv_alloc_pd,
    ibv_dealloc_pd,
    ibv_alloc_td: never_made,
    ibv_dealloc_td,
    ibv_alloc_parent_domain: never_made,
    ibv_reg_mr_iova2,
    ibv_reg_dmabuf_mr,
    ibv_dereg_mr,
    ibv_alloc_mw,
    ibv_dealloc_mw,
    ibv_create_comp_channel,
    ibv_destroy_comp_channel,
    ibv_get_cq_event,
    ibv_ack_cq_events,
    ibv_create_cq,
    ibv_create_cq_ex,
    ibv_resize_cq,
    ibv_destroy_cq,
    ibv_create_qp,
    ibv_create_qp_ex,
    ibv_qp_to_qp_ex,
    ibv_modify_qp,
    ibv_query_qp,
    ibv_query_ece: no_ece,
    ibv_set_ece: no_ece,
    ibv_attach_mcast,
    ibv_detach_mcast,
    ibv_destroy_qp,
    ibv_create_srq,
    ibv_modify_srq,
    ibv_destroy_srq,
    ibv_init_ah_from_wc,
    ibv_create_ah,
    ibv_destroy_ah,
};

pub(crate) static RDMACM: Rdmacm = Rdmacm {
    rdma_create_event_channel,
    rdma_destroy_event_channel,
    rdma_get_cm_event,
    rdma_ack_cm_event,
    rdma_create_id,
    rdma_destroy_id,
    rdma_migrate_id,
    rdma_set_option,
    rdma_bind_addr,
    rdma_listen,
    rdma_resolve_addr,
    rdma_resolve_route,
    rdma_init_qp_attr,
    rdma_set_local_ece: no_ece,
    rdma_get_remote_ece: no_ece,
    rdma_connect,
    rdma_accept,
    rdma_reject,
    rdma_establish,
    rdma_disconnect,
    rdma_get_devices,
    rdma_free_devices,
    ibv_get_device_index,
};
