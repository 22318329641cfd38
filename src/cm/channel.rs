use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io, slice};

use super::{CmEvent, CmEventKind, CmId, ConnectRequest, explain, id};
use crate::error::{Error, ErrorKind, Result};
use crate::support::lock;
use crate::sys;

/// Where the events of any number of ids arrive. Its descriptor is readable while there is one.
///
/// Clones are the same channel, and it lives as long as one of its ids does.
#[derive(Clone)]
#[doc(alias = "rdma_event_channel")]
pub struct EventChannel(pub(super) Arc<ChannelCore>);

pub(super) struct ChannelCore {
    raw: NonNull<sys::rdma_event_channel>,
    /// Invariant: held for every C call on the channel or one of its ids, and for every access to
    /// an id's fields, because reading an event changes them. It is never held while waiting, and
    /// no event is unacknowledged when it is released.
    pub(super) calls: Mutex<()>,
    /// Held from reading a request until it has moved to a channel of its own.
    pub(super) turn: Mutex<()>,
}

// SAFETY: a channel belongs to no thread, and `calls` orders its uses.
unsafe impl Send for ChannelCore {}
// SAFETY: as above.
unsafe impl Sync for ChannelCore {}

impl Drop for ChannelCore {
    fn drop(&mut self) {
        // SAFETY: every id holds its channel, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}

/// An event, out of the C library's memory.
struct Copied {
    code: u32,
    status: i32,
    key: u32,
    peer: Option<SocketAddr>,
    data: Vec<u8>,
    reads: (u8, u8),
    new_id: Option<CmId>,
    /// Whether the id asked for the connection.
    active: bool,
}

impl EventChannel {
    /// Opens a channel.
    ///
    /// C: [`rdma_create_event_channel`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_create_event_channel.3).
    ///
    /// # Errors
    /// If there is no RDMA device, or `/dev/infiniband/rdma_cm` is missing or closed to the process.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn new() -> Result<Self> {
        // SAFETY: the call takes nothing.
        let raw = sys::create(|| unsafe { sys::rdma_create_event_channel() })
            .map_err(|error| explain::unavailable(&error))?;
        let channel = Self(Arc::new(ChannelCore { raw, calls: Mutex::default(), turn: Mutex::default() }));
        sys::set_nonblocking(channel.as_fd()).map_err(|error| explain::unavailable(&error))?;
        Ok(channel)
    }

    /// The next event, or `None` if there is none within `timeout`.
    ///
    /// C: [`rdma_get_cm_event`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_get_cm_event.3).
    ///
    /// # Errors
    /// If the channel cannot be read. A step that failed is an event, not an error.
    #[doc(alias = "rdma_get_cm_event", alias = "rdma_ack_cm_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<CmEvent>> {
        let copied = sys::retry_when_readable(self.as_fd(), timeout, || self.read());
        Ok(copied.map_err(|error| Error::os("read a connection event", &error))?.map(Copied::interpret))
    }

    fn read(&self) -> io::Result<Option<Copied>> {
        let _calls = lock(&self.0.calls);
        let mut raw = ptr::null_mut();
        // SAFETY: the lock is held, so the event's id cannot be destroyed or changed meanwhile. The
        // event and its private data are read before the acknowledgement frees them. A request's id
        // is new, and ours to destroy. Every id is a connected one, so `conn` is the member in use.
        unsafe {
            if !sys::check_ready(sys::rdma_get_cm_event(self.as_raw(), &mut raw))? {
                return Ok(None);
            }
            let (event, terms) = (&*raw, &(*raw).param.conn);
            let data = NonNull::new(terms.private_data.cast_mut());
            let is_request = event.event == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
            let (key, active) = id::label(event.id);
            if event.event == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
                id::note_removal(event.id);
            }
            let copied = Copied {
                code: event.event,
                status: event.status,
                key,
                active,
                peer: id::peer_addr(event.id),
                data: data.map_or_else(Vec::new, |data| {
                    slice::from_raw_parts(data.as_ptr().cast(), terms.private_data_len.into()).to_vec()
                }),
                reads: (terms.responder_resources, terms.initiator_depth),
                new_id: NonNull::new(event.id)
                    .filter(|_| is_request)
                    .map(|raw| CmId::adopt(raw, self.clone())),
            };
            sys::rdma_ack_cm_event(raw);
            Ok(Some(copied))
        }
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::rdma_event_channel {
        self.0.raw.as_ptr()
    }
}

impl Copied {
    fn interpret(self) -> CmEvent {
        let Self { code, status, key, peer, data, reads, new_id, active } = self;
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
                CmEventKind::Failed(explain::resolve(peer, errno))
            }
            (sys::RDMA_CM_EVENT_REJECTED | sys::RDMA_CM_EVENT_UNREACHABLE, _) if !active => {
                let cause = "the peer went away before the connection was established";
                CmEventKind::Failed(Error::new(ErrorKind::ConnectionLost, "accept a connection", cause))
            }
            (sys::RDMA_CM_EVENT_REJECTED, _) => CmEventKind::Failed(explain::rejected(peer, status, &data)),
            (sys::RDMA_CM_EVENT_UNREACHABLE, _) => {
                CmEventKind::Failed(explain::silent(peer, ErrorKind::Unreachable))
            }
            (sys::RDMA_CM_EVENT_CONNECT_ERROR, _) => CmEventKind::Failed(Error::os(
                explain::connecting_to(peer),
                &io::Error::from_raw_os_error(errno),
            )),
            (code, _) => CmEventKind::Other { code },
        };
        CmEvent { key, kind }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is set when the channel is made, and closed only with it.
        unsafe { BorrowedFd::borrow_raw((*self.as_raw()).fd) }
    }
}

impl fmt::Debug for EventChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventChannel").field(&self.as_fd()).finish()
    }
}
