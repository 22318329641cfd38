//! What an adapter can do with on-demand memory, which differs by transport and by operation.
#![forbid(unsafe_code)]

use crate::device::ContextCore;
use crate::error::{Action, Error, Result};
use crate::sys::{
    IBV_ODP_SUPPORT_ATOMIC, IBV_ODP_SUPPORT_RECV, IBV_ODP_SUPPORT_SEND, IBV_ODP_SUPPORT_SRQ_RECV,
};

/// The uses that [`ON_DEMAND_PAGING`](crate::Features::ON_DEMAND_PAGING) does not vouch for.
#[derive(Clone, Copy)]
pub(crate) enum PagedUse {
    Atomic,
    SharedReceive,
    DatagramSend,
    DatagramReceive,
}

impl PagedUse {
    /// Fails unless `device` can use on-demand memory so. It would otherwise break the queue pair at the
    /// first page that is missing.
    #[cold]
    pub(crate) fn check(self, device: &ContextCore, action: Action) -> Result<()> {
        let (datagram, operation, what) = match self {
            Self::Atomic => (false, IBV_ODP_SUPPORT_ATOMIC, "on-demand paging for atomic operations"),
            Self::SharedReceive => {
                (false, IBV_ODP_SUPPORT_SRQ_RECV, "on-demand paging for shared receive queues")
            }
            Self::DatagramSend => (true, IBV_ODP_SUPPORT_SEND, "on-demand paging for sending datagrams"),
            Self::DatagramReceive => (true, IBV_ODP_SUPPORT_RECV, "on-demand paging for receiving datagrams"),
        };
        if device.capabilities.can_page(datagram, operation) {
            return Ok(());
        }
        Err(Error::unsupported(action, device.name(), what).with_help("use memory without `on_demand` here"))
    }
}
