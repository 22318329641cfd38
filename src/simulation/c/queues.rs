//! Queue pairs, shared receive queues and address handles.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::ptr;
use std::sync::Mutex;

use super::object::{destroy, errno_of, objects, or_minus_one, or_null, owner};
use super::posting::{self, Staged};
use super::script;
use crate::simulation::network::State;
use crate::simulation::queue_pair::{GlobalRoute, QueuePair, Route};
use crate::simulation::work::{Capacity, WorkQueue};
use crate::sys::*;

objects! {
    ibv_qp => ibv_qp_ex, Staged;
    ibv_qp_ex => ibv_qp_ex, Staged;
    ibv_srq => ibv_srq, Mutex<WorkQueue>;
    ibv_ah => ibv_ah, ();
}

fn read_gid(gid: ibv_gid) -> Ipv6Addr {
    // SAFETY: every member of the union is 16 plain bytes.
    unsafe { gid.raw }.into()
}

fn read_route(raw: &ibv_ah_attr) -> Route {
    let ibv_global_route { dgid, sgid_index: source_index, hop_limit, traffic_class, .. } = raw.grh;
    let global = (raw.is_global != 0).then(|| GlobalRoute {
        gid: read_gid(dgid),
        source_index,
        traffic_class,
        hop_limit,
    });
    Route { port: raw.port_num, lid: raw.dlid, service_level: raw.sl, global }
}

pub(in crate::simulation) fn write_route(route: Route) -> ibv_ah_attr {
    let mut raw = ibv_ah_attr::default();
    (raw.port_num, raw.dlid, raw.sl) = (route.port, route.lid, route.service_level);
    if let Some(GlobalRoute { gid, source_index, traffic_class, hop_limit }) = route.global {
        (raw.is_global, raw.grh.dgid, raw.grh.sgid_index) = (1, ibv_gid { raw: gid.octets() }, source_index);
        (raw.grh.traffic_class, raw.grh.hop_limit) = (traffic_class, hop_limit);
    }
    raw
}

/// Makes a queue pair, with the entry points of `ibv_wr_*` for `operations` if that is given.
///
/// # Safety
/// The C contract.
unsafe fn create_pair(
    pd: *mut ibv_pd,
    wanted: &mut ibv_qp_init_attr,
    operations: Option<u64>,
) -> *mut ibv_qp {
    // SAFETY: the caller's promise.
    let profile = unsafe { owner(pd) }.with(|state, id| state.node_of(id).profile.clone());
    if profile.clamps_inline {
        wanted.cap.max_inline_data = wanted.cap.max_inline_data.min(profile.most_inline);
    }
    let (cap, mut raw) = (wanted.cap, ibv_qp_ex::default());
    let capacity = |depth: u32, segments: u32, inline: u32| Capacity {
        depth: depth as usize,
        segments: segments as usize,
        inline: inline as usize,
    };
    let sizes = [
        capacity(cap.max_send_wr, cap.max_send_sge, cap.max_inline_data),
        capacity(cap.max_recv_wr, cap.max_recv_sge, 0),
    ];
    // SAFETY: the caller's promise.
    let (parent, context, queues, shared) = unsafe {
        let shared = (!wanted.srq.is_null()).then(|| owner(wanted.srq).id);
        (owner(pd), (*pd).context, [owner(wanted.send_cq).id, owner(wanted.recv_cq).id], shared)
    };
    let base = &mut raw.qp_base;
    (base.context, base.pd, base.qp_context, base.qp_type) = (context, pd, wanted.qp_context, wanted.qp_type);
    (base.send_cq, base.recv_cq, base.srq) = (wanted.send_cq, wanted.recv_cq, wanted.srq);
    operations.into_iter().for_each(|operations| posting::offer_extended(&mut raw, operations, &profile));
    parent.create(|state, domain| {
        if let Some(operations) = operations.filter(|_| state.script.is_some()) {
            script::wrap_pair(state, domain, &mut raw, operations);
        }
        state.check_pair(domain, wanted.qp_type, sizes)?;
        raw.qp_base.qp_num =
            state.make_pair(QueuePair::new(wanted.qp_type, domain, queues, shared, sizes))?;
        Ok((raw.qp_base.qp_num, raw, Staged::new(sizes)))
    })
}

pub(super) unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: the C contract.
    unsafe { create_pair(pd, &mut *wanted, None) }
}

pub(super) unsafe extern "C" fn ibv_create_qp_ex(
    context: *mut ibv_context,
    wanted: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the C contract. The extended attributes start with the plain ones.
    unsafe {
        if !owner(context).with(|state, id| state.node_of(id).profile.extended_posting) {
            return or_null(Err(libc::EOPNOTSUPP));
        }
        let (pd, operations) = ((*wanted).pd, (*wanted).send_ops_flags);
        create_pair(pd, &mut *wanted.cast(), Some(operations))
    }
}

pub(super) unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    let extended = qp.cast::<ibv_qp_ex>();
    // SAFETY: by the C contract it is ours, and every one of ours starts an extended struct.
    if unsafe { (*extended).wr_start }.is_some() { extended } else { ptr::null_mut() }
}

pub(super) unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    wanted: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: the C contract.
    let (owner, wanted) = unsafe { (owner(qp), &*wanted) };
    errno_of(owner.with(|state, id| state.modify_pair(id, wanted, read_route(&wanted.ah_attr), mask as u32)))
}

pub(super) unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    out: *mut ibv_qp_attr,
    _mask: c_int,
    _created: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the C contract.
    errno_of(unsafe {
        owner(qp).with(|state, id| state.check_present(id).map(|()| out.write(state.pairs[id].attributes)))
    })
}

pub(super) unsafe extern "C" fn ibv_attach_mcast(qp: *mut ibv_qp, group: *const ibv_gid, _lid: u16) -> c_int {
    // SAFETY: the C contract.
    errno_of(unsafe { owner(qp).with(|state, id| state.set_member(id, read_gid(*group), true)) })
}

pub(super) unsafe extern "C" fn ibv_detach_mcast(qp: *mut ibv_qp, group: *const ibv_gid, _lid: u16) -> c_int {
    // SAFETY: the C contract.
    errno_of(unsafe { owner(qp).with(|state, id| state.set_member(id, read_gid(*group), false)) })
}

pub(super) unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        super::connections::await_answer(owner(qp));
        destroy(qp, State::destroy_pair)
    }
}

pub(super) unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: the C contract.
    let (parent, context, wanted) = unsafe { (owner(pd), (*pd).context, *wanted) };
    let (depth, segments) = (wanted.attr.max_wr as usize, wanted.attr.max_sge as usize);
    let mut raw = ibv_srq::default();
    (raw.context, raw.pd, raw.srq_context) = (context, pd, wanted.srq_context);
    parent.create(|state, domain| {
        let id = state.make_shared_queue(domain, Capacity { depth, segments, inline: 0 })?;
        Ok((id, raw, Mutex::new(WorkQueue::new(Capacity { depth: 1, segments, inline: 0 }))))
    })
}

/// Sets the limit, which is all that this crate changes.
pub(super) unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    wanted: *mut ibv_srq_attr,
    _mask: c_int,
) -> c_int {
    // SAFETY: the C contract.
    let (owner, limit) = unsafe { (owner(srq), (*wanted).srq_limit as usize) };
    errno_of(owner.with(|state, id| state.check_present(id).map(|()| state.shared_queues[id].limit = limit)))
}

pub(super) unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(srq, State::destroy_shared_queue) }
}

pub(super) unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    _port: u8,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    out: *mut ibv_ah_attr,
) -> c_int {
    // SAFETY: the C contract. A global route header is 40 plain bytes.
    or_minus_one(unsafe {
        let route = owner(context).with(|state, id| state.route_back(id, &*wc, &*grh.cast()));
        route.map(|route| out.write(write_route(route))).ok_or(libc::EINVAL)
    })
}

pub(super) unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah {
    // SAFETY: the C contract.
    let (parent, context, route) = unsafe { (owner(pd), (*pd).context, read_route(&*route)) };
    parent.create(|state, domain| {
        let handle = state.make_route(domain, route)?;
        Ok((handle, ibv_ah { context, pd, handle }, ()))
    })
}

pub(super) unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(ah, State::destroy_route) }
}
