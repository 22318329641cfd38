//! Reading a channel's events, and working out what each one means.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::time::Duration;
use std::{io, slice};

use super::channel::EventChannel;
use super::event::{CmEvent, CmEventKind};
use super::explain;
use super::id::{self, CmId};
use super::notes::Notes;
use super::request::ConnectRequest;
use super::unanswered::Unanswered;
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::support::lock;
use crate::sys;

/// The events that end a request on iWARP.
const ANSWERS: [u32; 4] = [
    sys::RDMA_CM_EVENT_ESTABLISHED,
    sys::RDMA_CM_EVENT_REJECTED,
    sys::RDMA_CM_EVENT_UNREACHABLE,
    sys::RDMA_CM_EVENT_CONNECT_ERROR,
];

/// An event, copied out of the C library's memory.
struct RawEvent {
    code: u32,
    status: i32,
    key: u32,
    peer: Option<SocketAddr>,
    data: Vec<u8>,
    /// How many reads the peer would have us serve, and how many it serves.
    reads: (u8, u8),
    new_id: Option<CmId>,
    /// Whether the id asked for the connection.
    active: bool,
    /// On iWARP, the request that this answers.
    answered: Option<Unanswered>,
}

impl EventChannel {
    /// The next event, or `None` if there is none within `timeout`.
    ///
    /// C: [`rdma_get_cm_event`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_get_cm_event.3).
    ///
    /// # Errors
    /// If the channel cannot be read. A step that failed is an event, not an error.
    #[doc(alias = "rdma_get_cm_event", alias = "rdma_ack_cm_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<CmEvent>> {
        let copied = sys::retry_when_readable(self.as_fd(), timeout, || self.read());
        Ok(copied
            .map_err(|error| Error::os("read a connection event", &error))?
            .map(|raw| raw.interpret(self.backend())))
    }

    fn read(&self) -> io::Result<Option<RawEvent>> {
        let _calls = lock(&self.0.calls);
        let mut raw = ptr::null_mut();
        // SAFETY: the lock is held, so the event's id cannot be destroyed or changed meanwhile. The
        // event and its private data are read before the acknowledgement frees them. A request's id
        // is new, and ours to destroy. Every id is a connected one, so `conn` is the member in use.
        unsafe {
            if !sys::check_ready(self.rdmacm().rdma_get_cm_event(self.as_raw(), &mut raw))? {
                return Ok(None);
            }
            let (event, parameters) = (&*raw, &(*raw).param.conn);
            let data = NonNull::new(parameters.private_data.cast_mut());
            let is_request = event.event == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
            let Notes { key, active, .. } = id::with_notes(event.id, |notes| {
                notes.removed |= event.event == sys::RDMA_CM_EVENT_DEVICE_REMOVAL;
                notes.established |= event.event == sys::RDMA_CM_EVENT_ESTABLISHED;
                *notes
            });
            let copied = RawEvent {
                code: event.event,
                status: event.status,
                key,
                active,
                answered: ANSWERS.contains(&event.event).then(|| self.0.unanswered.take(event.id)).flatten(),
                peer: id::peer_addr(event.id),
                data: data.map_or_else(Vec::new, |data| {
                    slice::from_raw_parts(data.as_ptr().cast(), parameters.private_data_len.into()).to_vec()
                }),
                reads: (parameters.responder_resources, parameters.initiator_depth),
                new_id: NonNull::new(event.id)
                    .filter(|_| is_request)
                    .map(|raw| CmId::adopt(raw, self.clone())),
            };
            self.rdmacm().rdma_ack_cm_event(raw);
            Ok(Some(copied))
        }
    }
}

impl RawEvent {
    fn interpret(self, backend: &Backend) -> CmEvent {
        let Self { code, status, key, peer, data, reads, new_id, active, answered } = self;
        trace!(code, status, key, ?peer, "connection event");
        let errno = status.saturating_abs();
        let kind = match (code, new_id) {
            (_, Some(id)) => CmEventKind::Request(ConnectRequest::new(id, data, reads)),
            (sys::RDMA_CM_EVENT_ADDR_RESOLVED, _) => CmEventKind::AddressResolved,
            (sys::RDMA_CM_EVENT_ROUTE_RESOLVED, _) => CmEventKind::RouteResolved,
            (sys::RDMA_CM_EVENT_CONNECT_RESPONSE, _) => CmEventKind::Accepted { private_data: data },
            // iWARP has no response of its own.
            (sys::RDMA_CM_EVENT_ESTABLISHED, _) if active => CmEventKind::Accepted { private_data: data },
            (sys::RDMA_CM_EVENT_ESTABLISHED, _) => CmEventKind::Established,
            (sys::RDMA_CM_EVENT_DISCONNECTED, _) => CmEventKind::Disconnected,
            (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => CmEventKind::DeviceRemoved,
            (sys::RDMA_CM_EVENT_ADDR_CHANGE, _) => CmEventKind::AddressChanged,
            (sys::RDMA_CM_EVENT_TIMEWAIT_EXIT, _) => CmEventKind::TimeWaitOver,
            (sys::RDMA_CM_EVENT_ADDR_ERROR | sys::RDMA_CM_EVENT_ROUTE_ERROR, _) => {
                CmEventKind::Failed(explain::resolve(backend, peer, errno))
            }
            (sys::RDMA_CM_EVENT_REJECTED | sys::RDMA_CM_EVENT_UNREACHABLE, _) if !active => {
                let cause = "the peer went away before the connection was established";
                CmEventKind::Failed(Error::new(ErrorKind::ConnectionLost, "accept a connection", cause))
            }
            (sys::RDMA_CM_EVENT_REJECTED, _) => CmEventKind::Failed(match &answered {
                Some(request) => explain::rejected_on_iwarp(peer, errno == request.refusal_errno, &data),
                None => explain::rejected(peer, status, &data),
            }),
            (sys::RDMA_CM_EVENT_UNREACHABLE, _) => {
                CmEventKind::Failed(explain::silent(peer, ErrorKind::Unreachable, answered.is_some()))
            }
            (sys::RDMA_CM_EVENT_CONNECT_ERROR, _) => {
                let error = io::Error::from_raw_os_error(errno);
                CmEventKind::Failed(match answered {
                    Some(_) => explain::failed_on_iwarp(peer, &error),
                    None => Error::os(explain::connecting_to(peer), &error),
                })
            }
            (code, _) => CmEventKind::Other { code },
        };
        CmEvent { key, kind }
    }
}
