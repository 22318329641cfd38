//! Where datagrams go.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use crate::memory::DomainCore;
use crate::sys::{self, Handle};

/// The destination of [`Datagram`](super::Datagram)s: a queue pair, or a multicast group.
///
/// It works with every datagram queue pair of the same domain and port.
#[derive(Clone)]
#[doc(alias = "ibv_ah")]
pub struct AddressHandle {
    pub(crate) core: Arc<Handle<sys::ibv_ah, Arc<DomainCore>>>,
    number: u32,
    queue_key: u32,
}

impl AddressHandle {
    pub(crate) fn new(handle: Handle<sys::ibv_ah, Arc<DomainCore>>, number: u32, queue_key: u32) -> Self {
        Self { core: Arc::new(handle), number, queue_key }
    }

    /// The C handle, the queue pair's number and its key.
    #[inline]
    pub(crate) fn target(&self) -> (*mut sys::ibv_ah, u32, u32) {
        (self.as_raw(), self.number, self.queue_key)
    }

    /// The C object, valid while `self` lives.
    #[inline]
    pub fn as_raw(&self) -> *mut sys::ibv_ah {
        self.core.raw()
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddressHandle").field("number", &self.number).finish_non_exhaustive()
    }
}
