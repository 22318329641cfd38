//! An id: its key and its addresses. `device` finds its device, and `handshake` connects it.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, mem};

use super::channel::EventChannel;
use super::explain;
use super::notes::Notes;
use super::unanswered;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::queue::timeout_code;
use crate::support::lock;
use crate::sys::{self, Rdmacm};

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
    /// For a listener on `[::]`: the id that takes its IPv4 requests, with the same channel and notes.
    pub(super) ipv4_listener: Option<Box<Self>>,
    /// How much private data beyond the usual limits its owner may send, who knows that the transport has room.
    pub(crate) extra_data: usize,
}

// SAFETY: an id belongs to no thread, and its channel's lock orders its uses.
unsafe impl Send for CmId {}
// SAFETY: as above.
unsafe impl Sync for CmId {}

/// Lets `change` read and write an id's notes.
///
/// # Safety
/// `id` is live, and its channel's lock is held.
pub(super) unsafe fn with_notes<T>(id: *mut sys::rdma_cm_id, change: impl FnOnce(&mut Notes) -> T) -> T {
    // SAFETY: the caller's promise; the field is the program's to use.
    unsafe {
        let mut notes = Notes::from_pointer((*id).context);
        let value = change(&mut notes);
        (*id).context = notes.to_pointer();
        value
    }
}

/// # Safety
/// As for [`with_notes`].
pub(super) unsafe fn peer_addr(id: *mut sys::rdma_cm_id) -> Option<SocketAddr> {
    // SAFETY: the caller's promise; the id has room for an address of any family.
    unsafe { sys::read_address((&raw const (*id).route.addr.__bindgen_anon_2).cast()) }
        .filter(|peer| peer.port() != 0)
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
        let (mut raw, context) = (ptr::null_mut(), Notes { key, ..Notes::default() }.to_pointer());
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
        Self { raw, channel, standalone: false, ipv4_listener: None, extra_data: 0 }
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
    pub(super) fn check_fabric(&self, operation: impl FnOnce() -> String, ip: IpAddr) -> Result<()> {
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
        self.notes().key
    }

    /// Changes the number that its events carry.
    pub fn set_key(&mut self, key: u32) {
        self.change_notes(|notes| notes.key = key);
    }

    pub(super) fn notes(&self) -> Notes {
        // SAFETY: `locked` meets the condition.
        self.locked(|id| unsafe { with_notes(id, |notes| *notes) })
    }

    pub(super) fn change_notes(&self, change: impl Fn(&mut Notes)) {
        for own in [self].into_iter().chain(self.ipv4_listener.as_deref()) {
            // SAFETY: `locked` meets the condition.
            own.locked(|id| unsafe { with_notes(id, &change) });
        }
    }

    /// Sends its events, unread ones too, to another channel from now on.
    ///
    /// A listener's unread requests are the exception. Linux leaves their ids behind, so they are refused, and their peers
    /// have to connect again. Move a listener before it [listens](Self::listen).
    ///
    /// C: [`rdma_migrate_id`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_migrate_id.3).
    ///
    /// # Errors
    /// If the kernel refuses; the id then stays where it was.
    #[doc(alias = "rdma_migrate_id")]
    pub fn move_to(&mut self, channel: &EventChannel) -> Result<()> {
        let old = self.channel.clone();
        self.ipv4_listener.iter_mut().try_for_each(|other| other.move_to(channel))?;
        self.move_alone(channel).inspect_err(|_| {
            if let Some(other) = &mut self.ipv4_listener {
                let _ = other.move_to(&old);
            }
        })
    }

    fn move_alone(&mut self, channel: &EventChannel) -> Result<()> {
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
        if moved.is_ok()
            && let Some(request) = self.channel.0.unanswered.take(self.as_raw())
        {
            channel.0.unanswered.add(self.as_raw(), request);
        }
        drop(calls);
        moved.map_err(|error| Error::os(OPERATION, &error))?;
        (self.channel, self.standalone) = (channel.clone(), false);
        Ok(())
    }

    /// Sets an option whose value is a `u8` or a `c_int`.
    pub(super) fn set_option<T: Copy>(&self, name: u32, mut value: T) -> io::Result<()> {
        let (level, value) = (sys::RDMA_OPTION_ID as c_int, (&raw mut value).cast());
        self.locked(|id| {
            // SAFETY: `locked` gives a live id, and the value has that size and outlives the call.
            sys::check(unsafe {
                self.rdmacm().rdma_set_option(id, level, name as c_int, value, size_of::<T>())
            })
        })
    }

    /// Sets the type of service: on RoCE v2 and iWARP, the IP header's DSCP and ECN byte. A listener passes it on to its
    /// requests, which on iWARP it must know before it listens.
    ///
    /// Before the route is resolved, it also chooses the path: on RoCE the VLAN priority, and the class of a peer that sets
    /// none; on InfiniBand it does only that, by asking the subnet manager for a service level.
    ///
    /// # Errors
    /// If the kernel refuses. Soft-iWARP has no classes, and then fails to connect or accept.
    #[doc(alias = "RDMA_OPTION_ID_TOS")]
    pub fn set_traffic_class(&mut self, class: u8) -> Result<()> {
        self.set_option(sys::RDMA_OPTION_ID_TOS, class)
            .map_err(|error| Error::os("set the traffic class", &error))?;
        self.change_notes(|notes| notes.traffic_class = Some(class));
        Ok(())
    }

    /// Sets how long its queue pair waits for an acknowledgement, rounded up to 4.096 µs times a power
    /// of two. The queue pair's own `ack_timeout` goes first, and without either the route decides. On iWARP,
    /// TCP does.
    ///
    /// # Errors
    /// If the kernel refuses.
    #[doc(alias = "RDMA_OPTION_ID_ACK_TIMEOUT")]
    pub fn set_ack_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.set_option(sys::RDMA_OPTION_ID_ACK_TIMEOUT, timeout_code(timeout))
            .map_err(|error| Error::os("set the acknowledgement timeout", &error))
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
        let request = self.channel.0.unanswered.take(self.as_raw());
        // On a channel of its own, the wait for the answer holds up no other id, and nobody hears of it.
        if request.is_some()
            && EventChannel::of_backend(self.backend().clone()).and_then(|own| self.move_to(&own)).is_ok()
        {
            // SAFETY: the invariant passes to the new value, since `self` never uses the id again.
            let id = unsafe { Self::adopt(self.raw, self.channel.clone()) };
            return unanswered::destroy_later(id, request);
        }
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
