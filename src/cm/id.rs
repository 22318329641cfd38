//! An id: its key and its addresses. `device` finds its device, and `handshake` connects it.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, mem};

use super::channel::EventChannel;
use super::explain;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::queue::timeout_code;
use crate::support::lock;
use crate::sys::{self, Rdmacm};

// An id's context pointer holds its key in the low 32 bits, and these flags above.
/// It asked for the connection.
const ACTIVE: usize = 1 << 32;
/// An event has said that its device is being removed.
const REMOVED: usize = 1 << 33;

/// A listener, or one end of a connection: the RDMA counterpart of a socket.
///
/// It never owns the queue pair that it connects, so the two can be dropped in any order. Dropping
/// it disconnects.
#[doc(alias = "rdma_cm_id")]
pub struct CmId {
    /// Invariant: live, ours to destroy, without a queue pair, and on `channel`.
    raw: NonNull<sys::rdma_cm_id>,
    channel: EventChannel,
    /// Whether the channel was made for this id alone.
    pub(super) standalone: bool,
}

// SAFETY: an id belongs to no thread, and its channel's lock orders its uses.
unsafe impl Send for CmId {}
// SAFETY: as above.
unsafe impl Sync for CmId {}

/// An id's key, and whether it asked for its connection.
///
/// # Safety
/// `id` is live, and its channel's lock is held.
pub(super) unsafe fn key_and_role(id: *mut sys::rdma_cm_id) -> (u32, bool) {
    // SAFETY: the caller's promise.
    let context = unsafe { (*id).context.addr() };
    (context as u32, context & ACTIVE != 0)
}

/// # Safety
/// As for [`key_and_role`].
pub(super) unsafe fn peer_addr(id: *mut sys::rdma_cm_id) -> Option<SocketAddr> {
    // SAFETY: the caller's promise; the id has room for an address of any family.
    unsafe { sys::read_address((&raw const (*id).route.addr.__bindgen_anon_2).cast()) }
        .filter(|peer| peer.port() != 0)
}

/// # Safety
/// As for [`key_and_role`].
pub(super) unsafe fn note_removal(id: *mut sys::rdma_cm_id) {
    // SAFETY: the caller's promise; the field is the program's to use.
    unsafe { (*id).context = (*id).context.map_addr(|context| context | REMOVED) }
}

fn milliseconds(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}

impl CmId {
    /// Makes an id whose events arrive on `channel`, carrying `key`.
    ///
    /// C: [`rdma_create_id`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_create_id.3).
    ///
    /// # Errors
    /// If the kernel has no memory for it.
    #[doc(alias = "rdma_create_id")]
    pub fn new(channel: &EventChannel, key: u32) -> Result<Self> {
        let (mut raw, context) = (ptr::null_mut(), ptr::without_provenance_mut(key as usize));
        let _calls = lock(&channel.0.calls);
        // SAFETY: the channel is live and locked. On success the id is new, and has no queue pair.
        unsafe {
            let made = sys::check(channel.rdmacm().rdma_create_id(
                channel.as_raw(),
                &mut raw,
                context,
                sys::RDMA_PS_TCP,
            ));
            let raw = made
                .and_then(|()| sys::create(|| raw))
                .map_err(|error| Error::os("make a connection id", &error))?;
            Ok(Self::adopt(raw, channel.clone()))
        }
    }

    /// # Safety
    /// The invariant of `raw` holds.
    pub(super) unsafe fn adopt(raw: NonNull<sys::rdma_cm_id>, channel: EventChannel) -> Self {
        Self { raw, channel, standalone: false }
    }

    /// Gives `call` the id, which is live and which nothing else uses until it returns.
    pub(super) fn locked<T>(&self, call: impl FnOnce(*mut sys::rdma_cm_id) -> T) -> T {
        let _calls = lock(&self.channel.0.calls);
        call(self.as_raw())
    }

    pub(super) fn backend(&self) -> &Backend {
        self.channel.backend()
    }

    /// Refuses an address of a simulated fabric that the id is not in.
    fn check_fabric(&self, operation: impl FnOnce() -> String, ip: IpAddr) -> Result<()> {
        if !self.backend().is_foreign(ip)? {
            return Ok(());
        }
        Err(Error::invalid(operation(), "the address is simulated, and this end is not in that fabric")
            .with_help(
                "use the addresses of one `sim::Fabric`, and make what listens or connects inside `Node::enter`",
            ))
    }

    /// The table for calls on it.
    pub(super) fn rdmacm(&self) -> &'static Rdmacm {
        self.channel.rdmacm()
    }

    /// The channel that its events arrive on.
    pub fn channel(&self) -> &EventChannel {
        &self.channel
    }

    /// The number that its events carry. The id of a request starts with its listener's.
    pub fn key(&self) -> u32 {
        // SAFETY: `locked` meets the condition.
        self.locked(|id| unsafe { key_and_role(id) }).0
    }

    /// Changes the number that its events carry.
    pub fn set_key(&mut self, key: u32) {
        self.change_context(|context| context & (ACTIVE | REMOVED) | key as usize);
    }

    /// Notes that it asks for the connection.
    pub(super) fn mark_active(&self) {
        self.change_context(|context| context | ACTIVE);
    }

    fn change_context(&self, change: impl FnOnce(usize) -> usize) {
        // SAFETY: `locked` gives a live id, and the field is the program's to use.
        self.locked(|id| unsafe {
            (*id).context = ptr::without_provenance_mut(change((*id).context.addr()))
        });
    }

    /// Sends its events, unread ones too, to another channel from now on.
    ///
    /// C: [`rdma_migrate_id`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_migrate_id.3).
    ///
    /// # Errors
    /// If the kernel refuses; the id then stays where it was.
    #[doc(alias = "rdma_migrate_id")]
    pub fn move_to(&mut self, channel: &EventChannel) -> Result<()> {
        const OPERATION: &str = "move an id to another channel";
        let mut both = [&self.channel.0, &channel.0];
        if Arc::ptr_eq(both[0], both[1]) {
            return Ok(());
        }
        if !self.backend().is_same(channel.backend()) {
            return Err(Error::invalid(OPERATION, "that channel is in another fabric"));
        }
        both.sort_by_key(|core| Arc::as_ptr(core));
        let calls = both.map(|core| lock(&core.calls));
        // SAFETY: both channels are live, of one backend, and locked, so no event is unacknowledged and the call does not wait.
        let moved = sys::check(unsafe { self.rdmacm().rdma_migrate_id(self.as_raw(), channel.as_raw()) });
        drop(calls);
        moved.map_err(|error| Error::os(OPERATION, &error))?;
        (self.channel, self.standalone) = (channel.clone(), false);
        Ok(())
    }

    fn set_option(&self, name: u32, mut value: u8, operation: &'static str) -> Result<()> {
        let (level, value) = (sys::RDMA_OPTION_ID as c_int, (&raw mut value).cast());
        self.locked(|id| {
            // SAFETY: `locked` gives a live id, and the one byte outlives the call.
            sys::check(unsafe { self.rdmacm().rdma_set_option(id, level, name as c_int, value, 1) })
        })
        .map_err(|error| Error::os(operation, &error))
    }

    /// Sets the type of service: on RoCE v2, the IP header's DSCP and ECN byte. Do so before the
    /// route is resolved; a listener passes it on to its requests.
    ///
    /// # Errors
    /// If the kernel refuses.
    #[doc(alias = "RDMA_OPTION_ID_TOS")]
    pub fn set_traffic_class(&mut self, class: u8) -> Result<()> {
        self.set_option(sys::RDMA_OPTION_ID_TOS, class, "set the traffic class")
    }

    /// Sets how long its queue pair waits for an acknowledgement, rounded up to 4.096 µs times a power
    /// of two. Without this the route decides, not the queue pair's builder.
    ///
    /// # Errors
    /// If the kernel refuses.
    #[doc(alias = "RDMA_OPTION_ID_ACK_TIMEOUT")]
    pub fn set_ack_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.set_option(
            sys::RDMA_OPTION_ID_ACK_TIMEOUT,
            timeout_code(timeout),
            "set the acknowledgement timeout",
        )
    }

    /// Takes a local address: to listen on, or to connect from. With an unspecified or a loopback
    /// address the id has no device; each request brings its own.
    ///
    /// **Unlike a socket, an id on a loopback address is not private to the host.** Linux treats that
    /// address as `0.0.0.0`, so any peer on the network can connect. [`net::Listener`](crate::net::Listener)
    /// refuses it for that reason.
    ///
    /// C: [`rdma_bind_addr`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_bind_addr.3).
    ///
    /// # Errors
    /// If the address is in use, is not this host's, or has no RDMA device behind it.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(&mut self, address: SocketAddr) -> Result<()> {
        self.check_fabric(|| format!("bind to {address}"), address.ip())?;
        self.try_bind(address).map_err(|error| {
            // Linux also says "not available" for a port in use, if either address is a wildcard.
            let unclear = error.raw_os_error() == Some(libc::EADDRNOTAVAIL) && address.port() != 0;
            let mut any_port = address;
            any_port.set_port(0);
            if unclear && Self::new(&self.channel, 0).is_ok_and(|other| other.try_bind(any_port).is_ok()) {
                return explain::port_in_use(address, &error);
            }
            explain::bind(self.backend(), address, &error)
        })
    }

    fn try_bind(&self, address: SocketAddr) -> io::Result<()> {
        let raw = sys::socket_address(address);
        self.locked(|id| {
            // SAFETY: `locked` gives a live id, and the address outlives the call.
            sys::check(unsafe { self.rdmacm().rdma_bind_addr(id, raw.as_ptr().cast_mut().cast()) })
        })
    }

    /// Takes requests from now on, with up to `backlog` of them waiting to be read.
    ///
    /// C: [`rdma_listen`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_listen.3).
    ///
    /// # Errors
    /// If the id is not bound, or another listens there.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&mut self, backlog: usize) -> Result<()> {
        let address = self.local_addr().ok_or_else(|| Error::invalid("listen", "the id is not bound"))?;
        self.locked(|id| {
            // SAFETY: `locked` gives a live id.
            sys::check(unsafe { self.rdmacm().rdma_listen(id, backlog.try_into().unwrap_or(c_int::MAX)) })
        })
        .map_err(|error| explain::bind(self.backend(), address, &error))
    }

    /// Starts to find the device that reaches `peer`.
    ///
    /// C: [`rdma_resolve_addr`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_resolve_addr.3).
    ///
    /// # Errors
    /// If it is plain at once that there is none.
    #[doc(alias = "rdma_resolve_addr")]
    pub fn start_resolve_address(&mut self, peer: SocketAddr, timeout: Duration) -> Result<()> {
        if peer.port() == 0 {
            return Err(Error::invalid(explain::connecting_to(Some(peer)), "nobody can listen on port 0"));
        }
        self.check_fabric(|| explain::connecting_to(Some(peer)), peer.ip())?;
        let raw = sys::socket_address(peer);
        self.locked(|id| {
            // SAFETY: `locked` gives a live id, and the address outlives the call.
            sys::check(unsafe {
                self.rdmacm().rdma_resolve_addr(
                    id,
                    ptr::null_mut(),
                    raw.as_ptr().cast_mut().cast(),
                    milliseconds(timeout),
                )
            })
        })
        .map_err(|error| explain::resolve(self.backend(), Some(peer), error.raw_os_error().unwrap_or(0)))
    }

    /// Starts to find the path to the peer.
    ///
    /// C: [`rdma_resolve_route`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_resolve_route.3).
    ///
    /// # Errors
    /// If the address has not been resolved.
    #[doc(alias = "rdma_resolve_route")]
    pub fn start_resolve_route(&mut self, timeout: Duration) -> Result<()> {
        self.device("resolve a route")?;
        // SAFETY: `locked` gives a live id, which has a device.
        self.locked(|id| sys::check(unsafe { self.rdmacm().rdma_resolve_route(id, milliseconds(timeout)) }))
            .map_err(|error| {
                explain::resolve(self.backend(), self.peer_addr(), error.raw_os_error().unwrap_or(0))
            })
    }

    /// Whether an event has said that its device is being removed.
    pub(super) fn heard_of_removal(&self) -> bool {
        // SAFETY: `locked` gives a live id.
        self.locked(|id| unsafe { (*id).context.addr() }) & REMOVED != 0
    }

    /// The local address, once it has one.
    ///
    /// C: [`rdma_get_local_addr`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_get_local_addr.3).
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_addr(&self) -> Option<SocketAddr> {
        // SAFETY: `locked` gives a live id, which has room for an address of any family.
        self.locked(|id| unsafe { sys::read_address((&raw const (*id).route.addr.__bindgen_anon_1).cast()) })
    }

    /// The peer's address, once it has one.
    ///
    /// C: [`rdma_get_peer_addr`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_get_peer_addr.3).
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        // SAFETY: `locked` meets the condition.
        self.locked(|id| unsafe { peer_addr(id) })
    }

    /// The C object, valid while `self` lives. Never give it a queue pair.
    pub fn as_raw(&self) -> *mut sys::rdma_cm_id {
        self.raw.as_ptr()
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        let removed = self.device_is_gone();
        // SAFETY: the id is ours to destroy. Under the lock no event is unacknowledged, so the call does not wait for one.
        if self.locked(|id| unsafe { self.rdmacm().rdma_destroy_id(id) }) != 0 {
            mem::forget(self.channel.clone());
        }
        if removed {
            self.channel.release_removed_devices();
        }
    }
}

impl fmt::Debug for CmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CmId")
            .field("key", &self.key())
            .field("local", &self.local_addr())
            .field("peer", &self.peer_addr())
            .finish()
    }
}
