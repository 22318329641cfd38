//! Ownership of one C object, and of everything that must outlive it.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::bindings;
use super::reset::{is_cut_off, was_reset};
use super::result::check;
use super::table::Verbs;

/// A C object with a call that destroys it.
pub(crate) trait Destroy {
    /// Succeeds if the object is gone: it was destroyed now, or by a reset of its adapter. In the second case
    /// the provider's struct for it leaks.
    ///
    /// # Safety
    /// `raw` and its context are live and came from `verbs`. `raw` is not used again if this succeeds.
    unsafe fn destroy(verbs: &Verbs, raw: *mut Self) -> io::Result<()>;
}

macro_rules! destroyed_by {
    ($($object:ident: $call:ident,)*) => {$(
        impl Destroy for bindings::$object {
            unsafe fn destroy(verbs: &Verbs, raw: *mut Self) -> io::Result<()> {
                // SAFETY: the caller's promise is the C function's condition.
                match check(unsafe { verbs.$call(raw) }) {
                    // SAFETY: a destroy that fails leaves the struct as it was.
                    Err(error) if unsafe { was_reset(verbs, (*raw).context, &error) } => Ok(()),
                    outcome => outcome,
                }
            }
        }
    )*};
}

destroyed_by! {
    ibv_pd: ibv_dealloc_pd,
    ibv_td: ibv_dealloc_td,
    ibv_mr: ibv_dereg_mr,
    ibv_mw: ibv_dealloc_mw,
    ibv_cq: ibv_destroy_cq,
    ibv_qp: ibv_destroy_qp,
    ibv_srq: ibv_destroy_srq,
    ibv_ah: ibv_destroy_ah,
}

impl Destroy for bindings::ibv_context {
    unsafe fn destroy(verbs: &Verbs, raw: *mut Self) -> io::Result<()> {
        // SAFETY: the caller's promise is the C function's condition. Closing needs no adapter.
        check(unsafe { verbs.ibv_close_device(raw) })
    }
}

impl Destroy for bindings::ibv_comp_channel {
    unsafe fn destroy(verbs: &Verbs, raw: *mut Self) -> io::Result<()> {
        // SAFETY: the caller's promise, by which nothing else uses the channel. Each completion queue keeps
        // its channel, so any that libibverbs still counts went with the reset, and is never used again.
        unsafe {
            if (*raw).refcnt != 0 && is_cut_off(verbs, (*raw).context) {
                (*raw).refcnt = 0;
            }
            check(verbs.ibv_destroy_comp_channel(raw))
        }
    }
}

/// A C object together with `K`, what it keeps alive: its parents, and any memory that the
/// adapter can reach through it.
///
/// # Invariants
/// `raw` came from `verbs`. It and its context are live for as long as the handle is.
/// `kept` is dropped or given out only after [`Destroy::destroy`] has succeeded; if that fails, it leaks.
pub(crate) struct Handle<T: Destroy, K> {
    raw: NonNull<T>,
    verbs: &'static Verbs,
    kept: ManuallyDrop<K>,
}

// SAFETY: libibverbs and librdmacm objects belong to no thread.
unsafe impl<T: Destroy, K: Send> Send for Handle<T, K> {}
// SAFETY: a shared handle gives only a raw pointer and `&K`; each use of the pointer argues for itself.
unsafe impl<T: Destroy, K: Sync> Sync for Handle<T, K> {}

impl<T: Destroy, K> Handle<T, K> {
    /// # Safety
    /// `raw` is live, came from `verbs`, and nothing else will destroy it. Its context outlives the handle.
    pub(crate) unsafe fn new(verbs: &'static Verbs, raw: NonNull<T>, kept: K) -> Self {
        Self { raw, verbs, kept: ManuallyDrop::new(kept) }
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// The table for calls on this object, and on what is made from it.
    pub(crate) fn verbs(&self) -> &'static Verbs {
        self.verbs
    }

    #[inline]
    pub(crate) fn kept(&self) -> &K {
        &self.kept
    }

    /// # Safety
    /// The adapter can no longer reach, through this object, anything that the caller takes out.
    pub(crate) unsafe fn kept_mut(&mut self) -> &mut K {
        &mut self.kept
    }

    /// Destroys the object and releases what it kept, or changes nothing.
    pub(crate) fn destroy(self) -> Result<K, (Self, io::Error)> {
        // SAFETY: `raw` is live by the invariant, and on success `self` is not dropped.
        match unsafe { T::destroy(self.verbs, self.raw()) } {
            // SAFETY: `self` is never used again, so `kept` is taken once.
            Ok(()) => Ok(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).kept) }),
            Err(error) => Err((self, error)),
        }
    }
}

impl<T: Destroy, K> Drop for Handle<T, K> {
    fn drop(&mut self) {
        // SAFETY: `raw` is live by the invariant, and this is its last use.
        match unsafe { T::destroy(self.verbs, self.raw()) } {
            // SAFETY: this is the last use of `kept`.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.kept) },
            Err(_error) => {
                trace!(error = %_error, object = std::any::type_name::<T>(), "destroy failed; leaking");
            }
        }
    }
}
