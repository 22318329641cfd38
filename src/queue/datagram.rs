//! What only a datagram queue pair does: making addresses, and joining multicast groups.

use std::sync::Arc;

use super::endpoint::Endpoint;
use super::pair::QueuePair;
use crate::device::{Features, Gid};
use crate::error::{Action, Error, Result};
use crate::inflight::Sender;
use crate::request::AddressHandle;
use crate::request::transport::Connectionless;
use crate::sys::{self, Handle};

/// The queue pair number that multicast datagrams are sent to.
const MULTICAST_NUMBER: u32 = 0xff_ffff;
const CREATE: Action = Action::MakeAddressHandle;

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
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on EFA, which does not tell who sent a datagram.
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn address_of(&self, sender: &Sender) -> Result<AddressHandle> {
        let core = self.core();
        if core.port.needs_global_route() && sender.gid().is_none() {
            return Err(Error::unsupported(
                CREATE,
                core.context().name(),
                "answering a datagram by its header",
            )
            .with_help("have the sender put its `Endpoint` in the datagram, and use `address`"));
        }
        let ((mut raw, mut header), mut route) = (sender.to_raw(), sys::ibv_ah_attr::default());
        // SAFETY: the context is live, and the three structs outlive the call.
        let code = unsafe {
            core.context().verbs().ibv_init_ah_from_wc(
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
        self.make_address(route, sender.gid().unwrap_or_default(), sender.number(), core.settings.queue_key)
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
        self.check_group(group, Action::JoinGroup)?;
        let core = self.core();
        core.teardown.join(group, lid).map_err(|error| core.context().failure(Action::JoinGroup, &error))
    }

    /// Stops receiving the datagrams of a multicast group.
    ///
    /// # Errors
    /// If it had not joined the group.
    #[doc(alias = "ibv_detach_mcast")]
    pub fn leave(&mut self, group: Gid, lid: u16) -> Result<()> {
        self.check_group(group, Action::LeaveGroup)?;
        let core = self.core();
        if !core.teardown.has_joined(group, lid) {
            return Err(Error::invalid(Action::LeaveGroup, format!("the queue pair has not joined {group}")));
        }
        core.teardown.leave(group, lid).map_err(|error| core.context().failure(Action::LeaveGroup, &error))
    }

    fn check_group(&self, group: Gid, action: Action) -> Result<()> {
        let context = self.core().context();
        if !context.capabilities.has(Features::MULTICAST) {
            return Err(Error::unsupported(action, context.name(), "multicast"));
        }
        if !group.to_ip().is_multicast() {
            return Err(Error::invalid(action, format!("{group} is not a multicast address")));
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
            let raw = sys::create(|| domain.verbs().ibv_create_ah(domain.raw(), &mut route));
            Handle::new(
                domain.verbs(),
                raw.map_err(|error| core.route_failure(peer, CREATE, &error))?,
                Arc::clone(domain),
            )
        };
        Ok(AddressHandle::new(handle, number, queue_key))
    }
}
