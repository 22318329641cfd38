//! A thread domain, which gives one queue pair a doorbell of its own and spares it the provider's locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::DomainCore;
use crate::sys::{self, Handle};

/// The most in one process. Each takes half a page of the adapter's registers, which all processes share.
const MOST: usize = 128;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// One of [`MOST`].
struct Permit;

impl Drop for Permit {
    fn drop(&mut self) {
        IN_USE.fetch_sub(1, Relaxed);
    }
}

/// A parent domain that stands for a protection domain, and adds a thread domain.
///
/// Only one queue pair is made on it. libmlx5 then locks neither of its queues, which `&mut` does instead. The two
/// share nothing in that provider, so its halves may still be on different threads.
pub(crate) struct ThreadDomain(Handle<sys::ibv_pd, Handle<sys::ibv_td, (Arc<DomainCore>, Permit)>>);

impl ThreadDomain {
    /// `None` where it would not help, or there is none left.
    pub(crate) fn new(domain: &Arc<DomainCore>) -> Option<Self> {
        let (context, verbs) = (domain.context(), domain.verbs());
        if !context.quirks.is_mellanox {
            return None;
        }
        let (before, permit) = (IN_USE.fetch_add(1, Relaxed), Permit);
        if before >= MOST {
            return None;
        }
        // SAFETY: the domain and its context are live, the handles keep them so, and the structs outlive the calls.
        unsafe {
            let raw = sys::create(|| verbs.ibv_alloc_td(context.raw(), &mut Default::default())).ok()?;
            let thread = Handle::new(verbs, raw, (Arc::clone(domain), permit));
            let mut wanted = sys::ibv_parent_domain_init_attr::default();
            (wanted.pd, wanted.td) = (domain.raw(), thread.raw());
            let raw = sys::create(|| verbs.ibv_alloc_parent_domain(context.raw(), &mut wanted)).ok()?;
            Some(Self(Handle::new(verbs, raw, thread)))
        }
    }

    /// What to make the queue pair on.
    pub(crate) fn raw(&self) -> *mut sys::ibv_pd {
        self.0.raw()
    }
}
