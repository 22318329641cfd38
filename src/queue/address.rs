//! Where datagrams go, and where they came from.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::{Connectionless, Endpoint, QueuePair};
use crate::device::{Features, Gid};
use crate::error::{Error, Result};
use crate::memory::DomainCore;
use crate::support::lock;
use crate::sys::{self, Handle};

/// The length of the global route header that the adapter puts ahead of every received datagram.
pub(super) const HEADER: usize = 40;
const MULTICAST_NUMBER: u32 = 0xff_ffff;
const CREATE: &str = "make an address handle";

/// The destination of [`Datagram`](super::Datagram)s: a queue pair, or a multicast group.
///
/// It works with every datagram queue pair of the same domain and port.
#[derive(Clone)]
#[doc(alias = "ibv_ah")]
pub struct AddressHandle {
    pub(super) core: Arc<Handle<sys::ibv_ah, Arc<DomainCore>>>,
    number: u32,
    queue_key: u32,
}

impl AddressHandle {
    /// The C handle, the queue pair's number and its key.
    #[inline]
    pub(super) fn target(&self) -> (*mut sys::ibv_ah, u32, u32) {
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

/// Who sent a datagram. [`QueuePair::address_of`] turns it into the address to answer to.
#[derive(Clone, Copy)]
#[doc(alias = "ibv_grh")]
pub struct Sender {
    header: Option<[u8; HEADER]>,
    number: u32,
    lid: u16,
    service_level: u8,
    path_bits: u8,
}

impl Sender {
    pub(super) fn new(raw: &sys::ibv_wc, header: [u8; HEADER]) -> Self {
        let header = (raw.wc_flags & sys::IBV_WC_GRH != 0).then_some(header);
        Self {
            header,
            number: raw.src_qp,
            lid: raw.slid,
            service_level: raw.sl,
            path_bits: raw.dlid_path_bits,
        }
    }

    /// The number of the sender's queue pair.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sender's LID; 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// The sender's GID, if the datagram had a global route header, as all do on RoCE.
    pub fn gid(&self) -> Option<Gid> {
        let header = self.header.as_ref()?;
        // With RoCE v2 over IPv4 the second half is the IP header and the first half is undefined.
        let sum: u32 =
            header[20..].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
        if header[20] == 0x45 && (header[0] >> 4 != 6 || sum.is_multiple_of(0xffff)) {
            return Some(Gid::from(std::net::IpAddr::from(Ipv4Addr::from(
                *header[32..].first_chunk::<4>()?,
            ))));
        }
        header[8..].first_chunk().copied().map(Gid::from_bytes)
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("number", &self.number)
            .field("lid", &self.lid)
            .field("gid", &self.gid())
            .finish()
    }
}

impl QueuePair<'_, Connectionless> {
    /// The address of `peer`. Making one takes a system call, so keep it.
    ///
    /// C: [`ibv_create_ah`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_ah.3).
    ///
    /// # Errors
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if the two cannot talk, with the reason.
    #[doc(alias = "ibv_create_ah")]
    pub fn address(&self, peer: &Endpoint) -> Result<AddressHandle> {
        let (_, route) = self.core().route(peer, sys::IBV_QPT_UD, CREATE)?;
        self.make_address(route, peer.gid, peer.number, peer.queue_key)
    }

    /// The address that answers a received datagram. The sender is taken to have our queue key.
    ///
    /// C: [`ibv_create_ah_from_wc`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_ah_from_wc.3).
    ///
    /// # Errors
    /// If the datagram's header names no GID of this port, or the sender cannot be reached.
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn address_of(&self, sender: &Sender) -> Result<AddressHandle> {
        let core = self.core();
        let (mut raw, mut header, mut route) =
            (sys::ibv_wc::default(), sys::ibv_grh::default(), sys::ibv_ah_attr::default());
        (raw.slid, raw.sl, raw.dlid_path_bits) = (sender.lid, sender.service_level, sender.path_bits);
        if let Some(bytes) = sender.header {
            raw.wc_flags = sys::IBV_WC_GRH;
            // SAFETY: the struct is plain integers, and `transmute` checks its size.
            header = unsafe { std::mem::transmute::<[u8; HEADER], sys::ibv_grh>(bytes) };
        }
        // SAFETY: the context is live, and the three structs outlive the call.
        let code = unsafe {
            sys::ibv_init_ah_from_wc(
                core.context().raw(),
                core.port.number(),
                &mut raw,
                &mut header,
                &mut route,
            )
        };
        if code != 0 {
            return Err(Error::invalid(
                CREATE,
                "the datagram was not addressed to a GID of this port, as with multicast",
            )
            .with_help("use `address` with an `Endpoint` made from the sender's GID, LID and number"));
        }
        self.make_address(route, sender.gid().unwrap_or_default(), sender.number, core.settings.queue_key)
    }

    /// The address of a multicast group, whose members must have our queue key. On RoCE `group` is
    /// a multicast IP address and `lid` is 0.
    ///
    /// # Errors
    /// If `group` is not a multicast address.
    pub fn group_address(&self, group: Gid, lid: u16) -> Result<AddressHandle> {
        self.check_group(group, CREATE)?;
        let key = self.core().settings.queue_key;
        self.address(&Endpoint::new(MULTICAST_NUMBER, 0)?.with_gid(group).with_lid(lid).with_queue_key(key))
    }

    /// Receives the datagrams of a multicast group from now on.
    ///
    /// This tells the adapter only. On InfiniBand the port must also have joined the group at the
    /// subnet manager, and on Ethernet a snooping switch must have seen an IGMP or MLD report.
    ///
    /// C: [`ibv_attach_mcast`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_attach_mcast.3.md).
    ///
    /// # Errors
    /// If the adapter has no multicast, or `group` is not a multicast address.
    #[doc(alias = "ibv_attach_mcast")]
    pub fn join(&mut self, group: Gid, lid: u16) -> Result<()> {
        self.set_member(group, lid, true, "join a multicast group")
    }

    /// Stops receiving the datagrams of a multicast group.
    ///
    /// # Errors
    /// If it had not joined the group.
    #[doc(alias = "ibv_detach_mcast")]
    pub fn leave(&mut self, group: Gid, lid: u16) -> Result<()> {
        self.set_member(group, lid, false, "leave a multicast group")
    }

    fn set_member(&self, group: Gid, lid: u16, member: bool, operation: &'static str) -> Result<()> {
        self.check_group(group, operation)?;
        let core = self.core();
        let mut groups = lock(&core.ties.groups);
        if !member && !groups.contains(&(group, lid)) {
            return Err(Error::invalid(operation, format!("the queue pair has not joined {group}")));
        }
        core.ties
            .set_member(group, lid, member)
            .map_err(|error| core.context().failure(operation, &error))?;
        groups.retain(|&joined| joined != (group, lid));
        groups.extend(member.then_some((group, lid)));
        Ok(())
    }

    fn check_group(&self, group: Gid, operation: &'static str) -> Result<()> {
        let context = self.core().context();
        if !context.capabilities.has(Features::MULTICAST) {
            return Err(Error::unsupported(operation, context.name(), "multicast"));
        }
        if !group.to_ip().is_multicast() {
            return Err(Error::invalid(operation, format!("{group} is not a multicast address")));
        }
        Ok(())
    }

    fn make_address(
        &self,
        mut route: sys::ibv_ah_attr,
        peer: Gid,
        number: u32,
        queue_key: u32,
    ) -> Result<AddressHandle> {
        let (core, domain) = (self.core(), self.core().domain());
        // SAFETY: the domain is live, and the handle keeps it so.
        let handle = unsafe {
            let raw = sys::create(|| sys::ibv_create_ah(domain.raw(), &mut route));
            Handle::new(raw.map_err(|error| core.route_failure(peer, CREATE, &error))?, Arc::clone(domain))
        };
        Ok(AddressHandle { core: Arc::new(handle), number, queue_key })
    }
}
