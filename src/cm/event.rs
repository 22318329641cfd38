//! What happens to an id.
#![forbid(unsafe_code)]

use super::request::ConnectRequest;
use crate::error::Error;

/// Something that happened to an id. It is a copy, already acknowledged, so no drop waits for it.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_cm_event")]
pub struct CmEvent {
    /// The key of the id that it concerns; for a request, the listener's.
    pub key: u32,
    /// What happened.
    pub kind: CmEventKind,
}

/// What a [`CmEvent`] reports, and the step that follows.
///
/// Private data is as the transport delivers it: except on iWARP padded with zeroes, so it should carry its own length.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_cm_event_type")]
pub enum CmEventKind {
    /// The id has a device now. Next: [`start_resolve_route`](super::CmId::start_resolve_route).
    AddressResolved,
    /// Next: make a queue pair, post receives, and [`start_connect`](super::CmId::start_connect).
    RouteResolved,
    /// A peer asks a listener for a connection.
    Request(ConnectRequest),
    /// The listener accepted. Next: [`establish`](super::CmId::establish).
    #[non_exhaustive]
    Accepted {
        /// What it answered.
        private_data: Vec<u8>,
    },
    /// The peer of an accepted request is ready, so this side can send.
    Established,
    /// Either side disconnected. Next: [`disconnect`](super::CmId::disconnect), and stop or close
    /// the queue pair, which does not stop by itself.
    Disconnected,
    /// The last step failed, or the peer refused. The id is of no more use.
    Failed(Error),
    /// The device is being removed, which waits until the id and all that is on the device are dropped.
    DeviceRemoved,
    /// The interface's hardware address changed, as in a bond's failover.
    AddressChanged,
    /// No packet of the ended connection can still be in the network.
    TimeWaitOver,
    /// An event that this release has no name for, by its C number.
    #[non_exhaustive]
    Other {
        /// The `rdma_cm_event_type`.
        code: u32,
    },
}
