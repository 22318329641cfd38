//! Listing, opening and querying adapters, and reading their events.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Arc;

use super::object::{Owner, acknowledge, destroy, errno_of, free, objects, or_minus_one, or_null, owner};
use super::{polling, posting, script};
use crate::simulation::faults::Call;
use crate::simulation::network::{Network, State};
use crate::simulation::node::{GIDS, Node};
use crate::simulation::profile::{Protocol, Windows};
use crate::simulation::registry::View;
use crate::sys::{self, *};

// A device's "id" is the index of its node.
objects! {
    ibv_device => ibv_device, ();
    ibv_context => ibv_context, ();
}

/// The clock counts nanoseconds.
const CLOCK_KHZ: u64 = 1_000_000;
/// What every profile says of the limits that nothing here enforces.
const PLENTY: c_int = 1 << 20;

fn write_text(out: &mut [c_char], text: &str) {
    out.iter_mut().zip(text.bytes()).for_each(|(out, byte)| *out = c_char::from_ne_bytes([byte]));
}

/// A new C struct for `node`, which is the `index`th of `network`.
pub(super) fn new_device(network: &Arc<Network>, index: usize, node: &Node) -> *mut ibv_device {
    let mut raw = ibv_device::default();
    (raw.node_type, raw.transport_type) = if node.is_iwarp() {
        (IBV_NODE_RNIC, IBV_TRANSPORT_IWARP)
    } else if node.is_efa() {
        (IBV_NODE_UNSPECIFIED, IBV_TRANSPORT_UNSPECIFIED)
    } else {
        (IBV_NODE_CA, IBV_TRANSPORT_IB)
    };
    write_text(&mut raw.name, &node.name());
    write_text(&mut raw.dev_path[..255], &node.folder);
    Owner { network: Arc::clone(network), id: 0 }.leak(index as u32, raw, ())
}

/// Lists the adapters of the view that this thread has entered.
pub(super) unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    let Some(view) = View::entered() else { return or_null(Err(libc::ENOSYS)) };
    if let Err(errno) = view.network.with(|state| state.count_call(Call::Open)) {
        return or_null(Err(errno));
    }
    let list: Box<[_]> = view.network.with(|state| {
        let devices =
            view.adapters(state).into_iter().map(|node| new_device(&view.network, node, &state.nodes[node]));
        devices.chain([ptr::null_mut()]).collect()
    });
    // SAFETY: the C contract.
    unsafe { count.write(list.len() as c_int - 1) };
    Box::into_raw(list).cast()
}

pub(super) unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    // SAFETY: by the C contract the list is a boxed slice of ours, which ends with its only null.
    unsafe {
        let len = (0..).take_while(|&index| !list.add(index).read().is_null()).count();
        let list = Box::from_raw(ptr::slice_from_raw_parts_mut(list, len + 1));
        list[..len].iter().for_each(|&device| free(device));
    }
}

pub(super) unsafe extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> __be64 {
    // SAFETY: the C contract.
    unsafe { owner(device) }.with(|state, node| state.nodes[node as usize].guid().to_be())
}

pub(super) unsafe extern "C" fn ibv_get_device_index(device: *mut ibv_device) -> c_int {
    // SAFETY: the C contract.
    unsafe { owner(device) }.with(|state, node| state.nodes[node as usize].number as c_int)
}

pub(super) unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    // SAFETY: the C contract.
    unsafe { owner(device) }.create(|state, node| {
        let (id, mut raw) = (state.open_context(node as usize)?, ibv_context::default());
        (raw.device, raw.cmd_fd, raw.async_fd, raw.num_comp_vectors) =
            (device, -1, state.contexts[id].signal.raw(), 8);
        raw.ops.poll_cq = Some(polling::poll_cq);
        raw.ops.req_notify_cq = Some(polling::req_notify_cq);
        raw.ops.post_send = Some(posting::post_send);
        raw.ops.post_recv = Some(posting::post_recv);
        raw.ops.post_srq_recv = Some(posting::post_srq_recv);
        state.scripted(|_| script::wrap_context(&mut raw));
        Ok((id, raw, ()))
    })
}

pub(super) unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(context, State::close_context) }
}

/// Answers a query about the node of `context`, in `out`.
///
/// # Safety
/// The C contract.
unsafe fn query<T>(
    context: *mut ibv_context,
    out: *mut T,
    answer: impl FnOnce(&Node) -> Result<T, c_int>,
) -> Result<(), c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        let value = owner(context)
            .with(|state, id| state.check_present(id).and_then(|()| answer(state.node_of(id))))?;
        out.write(value);
    }
    Ok(())
}

pub(super) unsafe extern "C" fn ibv_query_device_ex(
    context: *mut ibv_context,
    _: *const ibv_query_device_ex_input,
    out: *mut ibv_device_attr_ex,
) -> c_int {
    // SAFETY: the C contract.
    let unpaged = unsafe { owner(context) }.with(|state, _| state.scripted(|script| script.unpaged));
    let [unpaged, unpaged_datagrams] = unpaged.unwrap_or_default();
    let describe = |node: &Node| {
        let (profile, mut all) = (&node.profile, ibv_device_attr_ex::default());
        let basic = &mut all.orig_attr;
        write_text(&mut basic.fw_ver, &format!("simulated {}", profile.name));
        (basic.node_guid, basic.vendor_id, basic.vendor_part_id) =
            (node.guid().to_be(), profile.vendor_id, profile.part_id);
        (basic.max_mr_size, basic.phys_port_cnt) = (u64::MAX, 1);
        (basic.max_qp, basic.max_cq, basic.max_mr, basic.max_pd, basic.max_srq) = [PLENTY; 5].into();
        (basic.max_qp_wr, basic.max_srq_wr) = (profile.most_depth as c_int, profile.most_depth as c_int - 1);
        (basic.max_sge, basic.max_sge_rd) =
            (profile.most_segments as c_int, profile.most_read_segments as c_int);
        (basic.max_qp_rd_atom, basic.max_qp_init_rd_atom) =
            (profile.incoming_reads.into(), profile.outgoing_reads.into());
        basic.max_cqe = profile.most_completions as c_int;
        basic.atomic_cap = if profile.atomics { IBV_ATOMIC_HCA } else { IBV_ATOMIC_NONE };
        basic.max_mcast_grp = if profile.multicast { PLENTY } else { 0 };
        basic.device_cap_flags =
            if profile.windows == Windows::Absent { 0 } else { IBV_DEVICE_MEM_WINDOW_TYPE_2B };
        if profile.on_demand_paging {
            // As the mlx5 driver reports them: every operation of a connection, and sends of datagrams.
            let (paging, every) = (&mut all.odp_caps, IBV_ODP_SUPPORT_SRQ_RECV * 2 - 1);
            paging.general_caps = IBV_ODP_SUPPORT.into();
            paging.per_transport_caps.rc_odp_caps = every & !unpaged;
            paging.per_transport_caps.ud_odp_caps = IBV_ODP_SUPPORT_SEND & !unpaged_datagrams;
        }
        if profile.timestamps {
            (all.completion_timestamp_mask, all.hca_core_clock) = (u64::MAX, CLOCK_KHZ);
        }
        Ok(all)
    };
    // SAFETY: the C contract.
    errno_of(unsafe { query(context, out, describe) })
}

pub(super) unsafe extern "C" fn ___ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    let describe = |node: &Node| {
        let (mut raw, is_infiniband) =
            (ibv_port_attr::default(), node.profile.protocol == Protocol::InfiniBand);
        (raw.state, raw.max_mtu, raw.active_mtu) =
            (IBV_PORT_ACTIVE, IBV_MTU_4096, node.profile.mtu.ilog2() - 7);
        (raw.gid_tbl_len, raw.max_msg_sz) = (GIDS as c_int, node.profile.longest_message);
        raw.pkey_tbl_len = if node.is_iwarp() { 0 } else { node.profile.partition_keys.len() as u16 };
        (raw.lid, raw.sm_lid) = (node.lid, is_infiniband.into());
        raw.link_layer = match node.profile.protocol {
            Protocol::InfiniBand => IBV_LINK_LAYER_INFINIBAND,
            Protocol::Roce | Protocol::Iwarp => IBV_LINK_LAYER_ETHERNET,
            Protocol::Efa => IBV_LINK_LAYER_UNSPECIFIED,
        } as u8;
        // The link is up, with four lanes of 25 Gb/s.
        (raw.phys_state, raw.active_width, raw.active_speed) = (5, 2, 32);
        // `IBV_QPF_GRH_REQUIRED` is 1.
        raw.flags = node.profile.needs_global_route.into();
        if port == 1 { Ok(raw) } else { Err(libc::EINVAL) }
    };
    // SAFETY: the C contract.
    unsafe { owner(context) }.with(|state, _| state.require(port == 1, "a port that is queried exists"));
    // SAFETY: the C contract.
    errno_of(unsafe { query(context, out, describe) })
}

pub(super) unsafe extern "C" fn ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    out: *mut ibv_gid_entry,
    _flags: u32,
) -> c_int {
    let describe = |node: &Node| {
        let (gid, gid_type) = node.gids.get(index as usize).ok_or(libc::EINVAL)?.ok_or(libc::ENODATA)?;
        let ndev_ifindex = if matches!(node.profile.protocol, Protocol::Roce | Protocol::Iwarp) {
            node.number + 2
        } else {
            0
        };
        Ok(ibv_gid_entry {
            gid: ibv_gid { raw: gid.octets() },
            gid_index: index,
            port_num: port,
            gid_type,
            ndev_ifindex,
        })
    };
    // SAFETY: the C contract.
    errno_of(unsafe { query(context, out, describe) })
}

pub(super) unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    _port: u8,
    index: c_int,
    out: *mut __be16,
) -> c_int {
    let key = |node: &Node| {
        node.profile.partition_keys.get(index as usize).map(|key| key.to_be()).ok_or(libc::EINVAL)
    };
    // SAFETY: the C contract.
    or_minus_one(unsafe { query(context, out, key) })
}

pub(super) unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    out: *mut ibv_async_event,
) -> c_int {
    // SAFETY: the C contract.
    or_minus_one(unsafe { owner(context) }.with(State::next_event).map(|(kind, about)| {
        let mut event = ibv_async_event::default();
        // The members of the union that name an object are all pointers.
        (event.event_type, event.element.qp) = (kind, ptr::with_exposed_provenance_mut(about.unwrap_or(0)));
        // SAFETY: the C contract.
        unsafe { out.write(event) };
    }))
}

pub(super) unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: by the C contract the event was read, and its type says which member is set.
    unsafe {
        match (*event).event_type {
            _ if (*event).element.qp.is_null() => {}
            sys::IBV_EVENT_CQ_ERR => acknowledge((*event).element.cq, 1),
            sys::IBV_EVENT_SRQ_LIMIT_REACHED => acknowledge((*event).element.srq, 1),
            _ => acknowledge((*event).element.qp, 1),
        }
    }
}
