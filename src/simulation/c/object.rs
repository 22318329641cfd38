//! C structs that know their object, and C's ways of reporting failure.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use crate::simulation::Answer;
use crate::simulation::network::{Network, State};
use crate::simulation::objects::Id;
use crate::sys;

/// A C struct, with what the simulation keeps behind it. A pointer to one is a pointer to the other.
#[repr(C)]
pub(super) struct Boxed<T, Extra = ()> {
    pub(super) raw: T,
    pub(super) owner: Owner,
    pub(super) extra: Extra,
}

/// The object that a C struct stands for.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) network: Arc<Network>,
    pub(super) id: Id,
}

/// A C struct that starts a [`Boxed`].
pub(super) trait Object {
    /// The struct that is really there, which may be an extended form.
    type Raw;
    type Extra;
}

/// Declares what each C struct starts.
macro_rules! objects {
    ($($name:ident => $raw:ident, $extra:ty;)*) => {$(
        impl $crate::simulation::c::object::Object for $crate::sys::$name {
            type Raw = $crate::sys::$raw;
            type Extra = $extra;
        }
    )*};
}
pub(super) use objects;

impl Owner {
    /// Runs `call` on the state, with this object's id.
    pub(super) fn with<R>(&self, call: impl FnOnce(&mut State, Id) -> R) -> R {
        self.network.with(|state| call(state, self.id))
    }

    /// Puts a new C struct on the heap, for the object `id` of the same fabric.
    pub(super) fn leak<T: Object>(&self, id: Id, raw: T::Raw, extra: T::Extra) -> *mut T {
        let owner = Self { network: Arc::clone(&self.network), id };
        Box::into_raw(Box::new(Boxed { raw, owner, extra })).cast()
    }

    /// Makes a verbs object from this one. `make` gives its id and its C struct. Null, with `errno`, on failure.
    pub(super) fn create<T: Object>(
        &self,
        make: impl FnOnce(&mut State, Id) -> Answer<(Id, T::Raw, T::Extra)>,
    ) -> *mut T {
        or_null(self.with(|state, parent| {
            let (id, raw, extra) = make(state, parent)?;
            let pointer = self.leak::<T>(id, raw, extra);
            state.objects[id].raw = pointer.expose_provenance();
            Ok(pointer)
        }))
    }
}

/// The object behind `raw`. No reference to the C struct is made, since the caller may be changing it.
///
/// # Safety
/// `raw` came from [`Owner::leak`], and is not freed while the result lives.
pub(super) unsafe fn owner<'a, T: Object>(raw: *mut T) -> &'a Owner {
    // SAFETY: the caller's promise. The field never changes.
    unsafe { &(*raw.cast::<Boxed<T::Raw, T::Extra>>()).owner }
}

/// # Safety
/// As for [`owner`].
pub(super) unsafe fn extra<'a, T: Object>(raw: *mut T) -> &'a T::Extra {
    // SAFETY: the caller's promise. Only shared references to the field are ever made.
    unsafe { &(*raw.cast::<Boxed<T::Raw, T::Extra>>()).extra }
}

/// # Safety
/// `raw` came from [`Owner::leak`], and is not used again.
pub(super) unsafe fn free<T: Object>(raw: *mut T) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(raw.cast::<Boxed<T::Raw, T::Extra>>()) });
}

/// Destroys a verbs object once its events are acknowledged, and frees its C struct. Returns the errno.
///
/// # Safety
/// `raw` came from [`Owner::create`], and is not used again if this succeeds.
pub(super) unsafe fn destroy<T: Object>(raw: *mut T, remove: fn(&mut State, Id) -> Answer) -> c_int {
    // SAFETY: the caller's promise. The clone keeps the fabric alive while the struct is freed.
    unsafe {
        let Owner { network, id } = owner(raw).clone();
        errno_of(network.with_acknowledged(Some(id), |state| remove(state, id)).map(|()| free(raw)))
    }
}

/// Acknowledges `count` events about the object behind `raw`.
///
/// # Safety
/// `raw` came from [`Owner::create`], and that many events about it were read.
pub(super) unsafe fn acknowledge<T: Object>(raw: *mut T, count: u32) {
    // SAFETY: it cannot be destroyed until now. The clone keeps the fabric alive after that.
    let owner = unsafe { owner(raw) }.clone();
    owner.with(|state, id| state.objects[id].unacknowledged -= count);
    owner.network.acknowledged.notify_all();
}

pub(super) fn errno_of(answer: Answer) -> c_int {
    answer.err().unwrap_or(0)
}

pub(super) fn or_minus_one(answer: Answer) -> c_int {
    answer.map_err(sys::set_errno).map_or(-1, |()| 0)
}

pub(super) fn or_null<T>(answer: Answer<*mut T>) -> *mut T {
    answer.map_err(sys::set_errno).unwrap_or(ptr::null_mut())
}
