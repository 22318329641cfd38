//! One domain for each device, which connections share.

use std::sync::{Arc, Mutex, Weak};

use crate::cm::CmId;
use crate::error::Result;
use crate::memory::{DomainCore, ProtectionDomain};
use crate::support::lock;

/// It keeps none of them alive.
#[derive(Debug, Default)]
pub(crate) struct SharedDomains(Mutex<Vec<SharedDomain>>);

#[derive(Debug)]
struct SharedDomain {
    /// What the program was given last.
    handle: Weak<ProtectionDomain<'static>>,
    /// Pools and buffers keep this alive without the handle.
    core: Weak<DomainCore>,
}

impl SharedDomains {
    /// The domain on the device of `id`.
    pub(super) fn get(&self, id: &CmId) -> Result<Arc<ProtectionDomain<'static>>> {
        // All ids on one device give the same context.
        let (context, mut domains) = (id.context()?, lock(&self.0));
        domains.retain(|known| known.core.strong_count() > 0);
        for known in domains.iter_mut() {
            if let Some(core) = known.core.upgrade().filter(|core| Arc::ptr_eq(core.context(), &context.core))
            {
                let domain =
                    known.handle.upgrade().unwrap_or_else(|| Arc::new(ProtectionDomain::from_core(core)));
                known.handle = Arc::downgrade(&domain);
                return Ok(domain);
            }
        }
        let domain = Arc::new(ProtectionDomain::new(context)?);
        domains.push(SharedDomain { handle: Arc::downgrade(&domain), core: Arc::downgrade(&domain.core) });
        Ok(domain)
    }
}
