use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::device::{Context, ContextCore};
use crate::error::{Action, Result};
use crate::parent::{Borrowed, Parent};
use crate::sys::{self, Handle, Verbs};

/// A set of memory and queue pairs that may be used together.
///
/// A peer can reach exposed memory only through a queue pair of the same domain, so peers that
/// must not reach each other's memory get a domain each, or [loans](crate::Loan).
#[doc(alias = "ibv_pd")]
pub struct ProtectionDomain<'ctx> {
    pub(crate) core: Arc<DomainCore>,
    context: Context,
    _context: Borrowed<'ctx>,
}

pub(crate) struct DomainCore(Handle<sys::ibv_pd, Arc<ContextCore>>);

impl<'ctx> ProtectionDomain<'ctx> {
    /// Makes an empty domain.
    ///
    /// C: [`ibv_alloc_pd`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_alloc_pd.3).
    ///
    /// # Errors
    /// If the adapter or the RDMA cgroup allows no more.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn new(context: impl Parent<'ctx, Context>) -> Result<Self> {
        let context = context.parent();
        // SAFETY: the context is live.
        let raw = sys::create(|| unsafe { context.core.verbs().ibv_alloc_pd(context.as_raw()) });
        let raw = raw.map_err(|error| context.core.failure(Action::MakeDomain, &error))?;
        // SAFETY: the domain was just made on this context.
        Ok(unsafe { Self::owning(context, raw) })
    }

    /// # Safety
    /// `raw` is a live domain of `context`, and nothing else will free it.
    pub(crate) unsafe fn owning(context: &Context, raw: NonNull<sys::ibv_pd>) -> Self {
        // SAFETY: the caller's promise.
        Self::from_core(Arc::new(DomainCore(unsafe {
            Handle::new(context.core.verbs(), raw, Arc::clone(&context.core))
        })))
    }

    pub(crate) fn from_core(core: Arc<DomainCore>) -> Self {
        Self { context: Context { core: Arc::clone(core.context()) }, core, _context: Borrowed::default() }
    }

    /// The open adapter that the domain is on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_pd {
        self.core.raw()
    }
}

impl DomainCore {
    pub(crate) fn raw(&self) -> *mut sys::ibv_pd {
        self.0.raw()
    }

    /// The table for calls on this domain.
    pub(crate) fn verbs(&self) -> &'static Verbs {
        self.0.verbs()
    }

    pub(crate) fn context(&self) -> &Arc<ContextCore> {
        self.0.kept()
    }

    /// A number that no other live domain has.
    pub(crate) fn id(&self) -> usize {
        self.raw().addr()
    }
}

impl fmt::Debug for ProtectionDomain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProtectionDomain").field(&self.context.name()).finish()
    }
}
