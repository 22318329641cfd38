//! librdmacm. By its contract, no two calls on a channel or its ids overlap.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::time::Duration;
use std::{ptr, slice, thread};

use super::devices::new_device;
use super::object::{Owner, free, objects, or_minus_one, or_null, owner};
use super::queues::write_route;
use crate::simulation::Answer;
use crate::simulation::cm::{Event, Offer};
use crate::simulation::faults::Call;
use crate::simulation::network::State;
use crate::simulation::objects::Id;
use crate::simulation::registry::View;
use crate::simulation::script::{Moment, reach};
use crate::sys::{self, *};

objects! {
    rdma_event_channel => rdma_event_channel, ();
    rdma_cm_id => rdma_cm_id, ();
    // It points at its private data.
    rdma_cm_event => rdma_cm_event, Vec<u8>;
}

/// Makes a channel in the view that this thread has entered.
pub(super) unsafe extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    reach(Moment::BeforeEventChannel);
    let Some(View { network, home }) = View::entered() else { return or_null(Err(libc::ENODEV)) };
    let fabric = Owner { network, id: 0 };
    or_null(fabric.with(|state, _| {
        let id = state.make_event_channel(home)?;
        Ok(fabric.leak(id, rdma_event_channel { fd: state.cm.channels[id].signal.raw() }, ()))
    }))
}

pub(super) unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    // SAFETY: the C contract.
    unsafe {
        owner(channel).with(State::destroy_event_channel);
        free(channel);
    }
}

/// Gives `id` its C struct.
fn new_id(
    state: &mut State,
    fabric: &Owner,
    id: Id,
    channel: *mut rdma_event_channel,
    key: *mut c_void,
) -> *mut rdma_cm_id {
    let mut raw = rdma_cm_id::default();
    (raw.channel, raw.context, raw.ps, raw.qp_type) = (channel, key, RDMA_PS_TCP, IBV_QPT_RC);
    let raw = fabric.leak::<rdma_cm_id>(id, raw, ());
    state.cm.ids[id].raw = raw.expose_provenance();
    raw
}

/// Brings an id's C struct up to date: its addresses, and a context that only names its device.
///
/// # Safety
/// The C contract.
unsafe fn refresh(state: &State, raw: *mut rdma_cm_id) {
    // SAFETY: the caller's promise. Both fields have room for an address of any family.
    unsafe {
        let (owner, addresses) = (owner(raw), &raw mut (*raw).route.addr);
        let own = &state.cm.ids[owner.id];
        let places = [
            (&raw mut (*addresses).__bindgen_anon_1).cast::<u8>(),
            (&raw mut (*addresses).__bindgen_anon_2).cast(),
        ];
        for (address, place) in [own.local, own.remote].into_iter().zip(places) {
            if let Some(address) = address.map(sys::socket_address) {
                place.copy_from_nonoverlapping(address.as_ptr().cast(), address.len() as usize);
            }
        }
        if let Some(node) = own.node.filter(|_| (*raw).verbs.is_null()) {
            let mut context = Box::<ibv_context>::default();
            context.device = new_device(&owner.network, node, &state.nodes[node]);
            ((*raw).verbs, (*raw).port_num) = (Box::into_raw(context), 1);
        }
    }
}

/// Runs one step of an id.
///
/// # Safety
/// The C contract.
unsafe fn step(raw: *mut rdma_cm_id, call: impl FnOnce(&mut State, Id) -> Answer) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(unsafe { owner(raw).with(|state, id| call(state, id).inspect(|()| refresh(state, raw))) })
}

pub(super) unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_id,
    key: *mut c_void,
    _: rdma_port_space,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        let fabric = owner(channel);
        out.write(fabric.with(|state, own| {
            let id = state.make_id(own);
            new_id(state, fabric, id, channel, key)
        }));
    }
    0
}

/// Sleeps, as Linux does, while an id or a queue pair is part of a request on iWARP that has no answer.
pub(super) fn await_answer(object: &Owner) {
    while object.network.with(|state| state.is_in_unanswered_request(object.id)) {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Stands for each call of enhanced connection establishment, which no simulated adapter has.
pub(super) unsafe extern "C" fn no_ece<T>(_: *mut T, _: *mut ibv_ece) -> c_int {
    libc::EOPNOTSUPP
}

pub(super) unsafe extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the C contract. Its context, if it has one, is the box that `refresh` made.
    unsafe {
        await_answer(owner(id));
        let destroyed = owner(id).with(|state, id| {
            state.watch_id(id);
            state.count_call(Call::Destroy).map(|()| state.destroy_id(id))
        });
        if destroyed.is_err() {
            return or_minus_one(destroyed);
        }
        if !(*id).verbs.is_null() {
            free(Box::from_raw((*id).verbs).device);
        }
        free(id);
    }
    0
}

pub(super) unsafe extern "C" fn rdma_migrate_id(
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    // SAFETY: the C contract, by which both are of one fabric.
    unsafe {
        owner(id).with(|state, id| {
            state.watch_id(id);
            state.migrate_id(id, owner(channel).id);
        });
        (*id).channel = channel;
    }
    0
}

pub(super) unsafe extern "C" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: the C contract.
    let fabric = unsafe { owner(channel) };
    let read = fabric.with(|state, own| {
        let Event { id, listener, kind, status, offer } = state.next_connection_event(own)?;
        let c_struct = |id: Id| ptr::with_exposed_provenance_mut::<rdma_cm_id>(state.cm.ids[id].raw);
        let mut raw = rdma_cm_event::default();
        (raw.id, raw.listen_id, raw.event, raw.status) =
            (c_struct(id), listener.map_or(ptr::null_mut(), c_struct), kind, status);
        let mut parameters = rdma_conn_param::default();
        (parameters.responder_resources, parameters.initiator_depth) =
            (offer.incoming_reads, offer.outgoing_reads);
        if !offer.data.is_empty() {
            (parameters.private_data, parameters.private_data_len) =
                (offer.data.as_ptr().cast(), offer.data.len() as u8);
        }
        raw.param.conn = parameters;
        // SAFETY: the C contract. An id and its listener are live while an event about them is unread.
        unsafe {
            if listener.is_some() {
                raw.id = new_id(state, fabric, id, channel, (*raw.listen_id).context);
            }
            refresh(state, raw.id);
            out.write(fabric.leak(id, raw, offer.data));
        }
        state.scripted(|script| script.unacknowledged.push(id));
        Ok(())
    });
    or_minus_one(read.inspect(|()| reach(Moment::AfterConnectionEvent)))
}

pub(super) unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        owner(event)
            .with(|state, id| state.scripted(|script| script.unacknowledged.retain(|&other| other != id)));
        free(event);
    }
    0
}

/// Sets one of the options that this crate uses.
pub(super) unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    _level: c_int,
    name: c_int,
    value: *mut c_void,
    _len: usize,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        step(id, |state, id| {
            match name as u32 {
                RDMA_OPTION_ID_TOS => state.cm.ids[id].traffic_class = value.cast::<u8>().read(),
                RDMA_OPTION_ID_ACK_TIMEOUT => state.cm.ids[id].ack_timeout = Some(value.cast::<u8>().read()),
                RDMA_OPTION_ID_AFONLY => state.set_one_family(id, value.cast::<c_int>().read() != 0)?,
                _ => return Err(libc::ENOSYS),
            }
            Ok(())
        })
    }
}

/// # Safety
/// `raw` points at a whole socket address.
unsafe fn read_address(raw: *mut sockaddr) -> Answer<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe { sys::read_address(raw.cast_const().cast()) }.ok_or(libc::EAFNOSUPPORT)
}

pub(super) unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.bind(id, read_address(address)?)) }
}

pub(super) unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.listen(id, backlog.try_into().unwrap_or(0))) }
}

/// This crate passes no source, but binds first.
pub(super) unsafe extern "C" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    _source: *mut sockaddr,
    peer: *mut sockaddr,
    milliseconds: c_int,
) -> c_int {
    let timeout = Duration::from_millis(milliseconds.try_into().unwrap_or(0));
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.resolve_address(id, read_address(peer)?, timeout)) }
}

pub(super) unsafe extern "C" fn rdma_resolve_route(id: *mut rdma_cm_id, _milliseconds: c_int) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, State::resolve_route) }
}

pub(super) unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    out: *mut ibv_qp_attr,
    mask: *mut c_int,
) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        step(id, |state, id| {
            let (attributes, route, given) = state.attributes_for(id, (*out).qp_state)?;
            (*out, *mask) = (ibv_qp_attr { ah_attr: write_route(route), ..attributes }, given as c_int);
            Ok(())
        })
    }
}

/// # Safety
/// `data` points at `len` bytes.
unsafe fn read_data(data: *const c_void, len: u8) -> Vec<u8> {
    // SAFETY: the caller's promise.
    if len == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(data.cast(), len.into()) }.to_vec() }
}

/// # Safety
/// The C contract.
unsafe fn read_offer(raw: *mut rdma_conn_param) -> Offer {
    // SAFETY: the caller's promise.
    let (raw, data) = unsafe { (&*raw, read_data((*raw).private_data, (*raw).private_data_len)) };
    Offer {
        pair: raw.qp_num,
        sequence_number: 0,
        incoming_reads: raw.responder_resources,
        outgoing_reads: raw.initiator_depth,
        retries: raw.retry_count,
        receiver_retries: raw.rnr_retry_count,
        data,
    }
}

pub(super) unsafe extern "C" fn rdma_connect(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.connect(id, read_offer(parameters))) }
}

pub(super) unsafe extern "C" fn rdma_accept(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.accept(id, read_offer(parameters))) }
}

pub(super) unsafe extern "C" fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, |state, id| state.reject(id, read_data(data, len))) }
}

pub(super) unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the C contract.
    unsafe { step(id, State::establish) }
}

pub(super) unsafe extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the C contract.
    unsafe {
        await_answer(owner(id));
        step(id, State::disconnect)
    }
}

/// This crate calls it only to make librdmacm let go of a removed device, and nothing here holds one.
pub(super) unsafe extern "C" fn rdma_get_devices(_count: *mut c_int) -> *mut *mut ibv_context {
    if let Some(view) = View::entered() {
        view.network.with(|state| state.scripted(|script| script.device_lists += 1));
    }
    or_null(Err(libc::ENODEV))
}

pub(super) unsafe extern "C" fn rdma_free_devices(_list: *mut *mut ibv_context) {}
