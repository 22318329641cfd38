//! Thread domains, each of which has a doorbell register, and spares its queue pairs the provider's locks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::DomainCore;
use crate::device::ContextCore;
use crate::support::lock;
use crate::sys::{self, Handle};

/// The most queue pairs of one process that get their own. Each takes half a page of the adapter's registers, which all
/// processes share.
const MOST: usize = 128;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// One of [`MOST`].
struct Permit;

impl Drop for Permit {
    fn drop(&mut self) {
        IN_USE.fetch_sub(1, Relaxed);
    }
}

/// The C thread domain. It has a permit unless it is shared.
type Register = Handle<sys::ibv_td, (Arc<ContextCore>, Option<Permit>)>;

/// `None` where it would not help, or the kernel has none.
fn new_register(context: &Arc<ContextCore>, permit: Option<Permit>) -> Option<Arc<Register>> {
    let verbs = context.quirks.is_mellanox.then(|| context.verbs())?;
    // SAFETY: the context is live, the handle keeps it so, and the struct outlives the call.
    unsafe {
        let raw = sys::create(|| verbs.ibv_alloc_td(context.raw(), &mut Default::default())).ok()?;
        Some(Arc::new(Handle::new(verbs, raw, (Arc::clone(context), permit))))
    }
}

/// A parent domain that stands for a protection domain, and adds a thread domain. One queue pair is made on it.
pub(crate) struct ThreadDomain(Handle<sys::ibv_pd, (Arc<Register>, Arc<DomainCore>)>);

impl ThreadDomain {
    /// One that no other queue pair has, if any is left.
    ///
    /// libmlx5 then locks neither queue of the queue pair, which `&mut` does instead. The two share nothing in that
    /// provider, so its halves may still be on different threads.
    pub(crate) fn own(domain: &Arc<DomainCore>) -> Option<Self> {
        let (before, permit) = (IN_USE.fetch_add(1, Relaxed), Permit);
        Self::new(domain, (before < MOST).then(|| new_register(domain.context(), Some(permit)))??)
    }

    /// The one that a context's other direct queue pairs share. They write only doorbells, which need no lock as long
    /// as nobody copies a request into their register. On one of libmlx5's own, its queue pairs would.
    pub(crate) fn for_doorbells(domain: &Arc<DomainCore>) -> Option<Self> {
        static SHARED: Mutex<Vec<Weak<Register>>> = Mutex::new(Vec::new());
        let (context, mut shared) = (domain.context(), lock(&SHARED));
        shared.retain(|register| register.strong_count() > 0);
        let known = shared.iter().filter_map(Weak::upgrade).find(|it| it.kept().0.raw() == context.raw());
        let new = || new_register(context, None).inspect(|register| shared.push(Arc::downgrade(register)));
        Self::new(domain, known.or_else(new)?)
    }

    fn new(domain: &Arc<DomainCore>, register: Arc<Register>) -> Option<Self> {
        let (verbs, mut wanted) = (domain.verbs(), sys::ibv_parent_domain_init_attr::default());
        (wanted.pd, wanted.td) = (domain.raw(), register.raw());
        // SAFETY: both domains are live and of this context, the handle keeps them so, and `wanted` outlives the call.
        unsafe {
            let raw =
                sys::create(|| verbs.ibv_alloc_parent_domain(domain.context().raw(), &mut wanted)).ok()?;
            Some(Self(Handle::new(verbs, raw, (register, Arc::clone(domain)))))
        }
    }

    pub(crate) fn is_own(&self) -> bool {
        self.0.kept().0.kept().1.is_some()
    }

    /// What to make the queue pair on.
    pub(crate) fn raw(&self) -> *mut sys::ibv_pd {
        self.0.raw()
    }
}
