//! Telling an adapter that was reset or removed from one that refuses a call.

use std::{io, ptr};

use super::bindings::{ibv_context, ibv_device_attr_ex};
use super::result::check;
use super::table::Verbs;

/// Whether a call failed with `error` because the kernel has taken the adapter, with all objects on it, from
/// `context`. `EIO` alone does not prove that: bnxt_re also gives it when its firmware keeps an object. libmlx5
/// says `EBUSY` for the domains of a queue pair that it failed to destroy, without asking the kernel.
///
/// # Safety
/// `context` is live, and came from `verbs`.
#[cold]
pub(crate) unsafe fn was_reset(verbs: &Verbs, context: *mut ibv_context, error: &io::Error) -> bool {
    // SAFETY: the caller's promise.
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EBUSY)) && unsafe { is_cut_off(verbs, context) }
}

/// Whether a fresh query of `context` gives `EIO`.
///
/// # Safety
/// `context` is live, and came from `verbs`.
#[cold]
pub(super) unsafe fn is_cut_off(verbs: &Verbs, context: *mut ibv_context) -> bool {
    let mut attributes = ibv_device_attr_ex::default();
    // So that a provider's -1 is not read with the `EIO` of the call before.
    super::result::set_errno(libc::EINVAL);
    // SAFETY: the caller's promise, and `attributes` outlives the call.
    let answer = check(unsafe { verbs.ibv_query_device_ex(context, ptr::null(), &mut attributes) });
    answer.is_err_and(|error| error.raw_os_error() == Some(libc::EIO))
}
