//! Domains, regions and windows.

use std::ffi::{c_int, c_uint, c_void};

use super::object::{destroy, objects, or_null, owner};
use crate::simulation::faults::Call;
use crate::simulation::memory::{Grant, Region, key_of};
use crate::simulation::network::State;
use crate::simulation::objects::PAGE;
use crate::sys::*;

objects! {
    ibv_pd => ibv_pd, ();
    ibv_mr => ibv_mr, ();
    ibv_mw => ibv_mw, ();
}

pub(super) unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the C contract.
    unsafe { owner(context) }.create(|state, parent| {
        let handle = state.add_object(Call::MakeDomain, &[parent], 0)?;
        Ok((handle, ibv_pd { context, handle }, ()))
    })
}

pub(super) unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(pd, |state, id| state.destroy_object(id, Call::Destroy)) }
}

/// Registers the bytes at `addr`; if that is null, another device's.
pub(super) unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    // SAFETY: the C contract, which also establishes the invariant of `Region`.
    let (owner, context) = unsafe { (owner(pd), (*pd).context) };
    owner.create(|state, domain| {
        let grant = Grant { start: iova, len: length as u64, access };
        let handle = state.register(Region { domain, grant, memory: addr.expose_provenance() })?;
        // A script has no peer to use the remote key, and tells when that is taken for the local one.
        let (lkey, rkey) = (key_of(handle), key_of(handle) + u32::from(state.script.is_some()));
        state.require(addr.is_null() || iova == addr.addr() as u64, "a region's addresses are the program's");
        Ok((handle, ibv_mr { context, pd, addr, length, handle, lkey, rkey }, ()))
    })
}

/// The descriptor is not looked at.
pub(super) unsafe extern "C" fn ibv_reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    len: usize,
    iova: u64,
    _fd: c_int,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: the C contract.
    let has_it = unsafe { owner(pd) }.with(|state, id| {
        state.require(offset % PAGE == iova % PAGE, "a dma-buf's offset and address agree within a page");
        state.node_of(id).profile.dma_buf
    });
    if !has_it {
        return or_null(Err(libc::EOPNOTSUPP));
    }
    // SAFETY: the C contract.
    unsafe { ibv_reg_mr_iova2(pd, std::ptr::null_mut(), len, iova, access as c_uint) }
}

pub(super) unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(mr, State::deregister) }
}

pub(super) unsafe extern "C" fn ibv_alloc_mw(pd: *mut ibv_pd, type_: ibv_mw_type) -> *mut ibv_mw {
    // SAFETY: the C contract.
    let (owner, context) = unsafe { (owner(pd), (*pd).context) };
    owner.create(|state, domain| {
        let handle = state.make_window(domain)?;
        Ok((handle, ibv_mw { context, pd, rkey: state.windows[handle].key, handle, type_ }, ()))
    })
}

pub(super) unsafe extern "C" fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: the C contract.
    unsafe { destroy(mw, State::destroy_window) }
}

/// No simulated adapter has thread domains, or their parent domains.
pub(super) unsafe extern "C" fn never_made<A, T>(_: *mut ibv_context, _: *mut A) -> *mut T {
    crate::sys::set_errno(libc::EOPNOTSUPP);
    std::ptr::null_mut()
}

pub(super) unsafe extern "C" fn ibv_dealloc_td(_: *mut ibv_td) -> c_int {
    libc::EOPNOTSUPP
}
