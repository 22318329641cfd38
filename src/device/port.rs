use std::fmt;
use std::sync::Arc;

use super::context::{Context, ContextCore};
use super::counters::PortCounters;
use super::gid::{Gid, GidEntry, GidType};
use crate::error::{Action, Error, ErrorKind, Result, explain};
use crate::sys;

/// `IBV_QPF_GRH_REQUIRED`, a macro that bindgen cannot follow.
const GRH_REQUIRED: u8 = 1;

open_enum! {
    /// The logical state of a port.
    #[doc(alias = "ibv_port_state")]
    PortState(u32) {
        DOWN = 1, "down";
        INIT = 2, "waiting for a subnet manager";
        ARMED = 3, "armed";
        ACTIVE = 4, "active";
        ACTIVE_DEFER = 5, "active, recovering";
    }
}

open_enum! {
    /// What a port is cabled to.
    LinkLayer(u8) {
        INFINIBAND = 1, "InfiniBand";
        ETHERNET = 2, "Ethernet";
        UNSPECIFIED = 0, "unspecified";
    }
}

/// The most payload in one packet: 256, 512, 1024, 2048 or 4096 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ibv_mtu")]
pub struct Mtu(u16);

impl Mtu {
    /// The largest MTU.
    pub const MAX: Self = Self(4096);

    /// The MTU of this many bytes.
    ///
    /// # Errors
    /// If it is not one of the five.
    pub fn new(bytes: usize) -> Result<Self> {
        match bytes {
            256 | 512 | 1024 | 2048 | 4096 => Ok(Self(bytes as u16)),
            _ => Err(Error::invalid("set the MTU", format!("{bytes} is not 256, 512, 1024, 2048 or 4096"))),
        }
    }

    /// The MTU that C numbers `code`, from 1 for 256 bytes to 5 for 4096.
    pub fn from_code(code: u32) -> Option<Self> {
        (1..=5).contains(&code).then(|| Self(128 << code))
    }

    /// The number that C uses.
    pub fn code(self) -> u32 {
        self.0.ilog2() - 7
    }

    /// The size in bytes.
    pub fn bytes(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One port of an adapter, as it was when it was asked for.
#[derive(Clone)]
#[doc(alias = "ibv_port_attr")]
pub struct Port {
    context: Arc<ContextCore>,
    number: u8,
    raw: sys::ibv_port_attr,
}

impl Context {
    /// The present state of one port. Ports count from 1.
    ///
    /// C: [`ibv_query_port`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_port.3).
    ///
    /// # Errors
    /// If the adapter has no such port, or is gone.
    #[doc(alias = "ibv_query_port")]
    pub fn port(&self, number: u8) -> Result<Port> {
        Port::query(&self.core, number)
    }

    /// The present state of every port.
    ///
    /// # Errors
    /// If the adapter is gone.
    pub fn ports(&self) -> Result<Vec<Port>> {
        (1..=self.capabilities().ports).map(|number| self.port(number)).collect()
    }

    /// The first active port.
    ///
    /// # Errors
    /// [`PortDown`](crate::ErrorKind::PortDown), with what would bring one up.
    pub fn active_port(&self) -> Result<Port> {
        Port::usable(&self.core, None)
    }
}

impl Port {
    pub(crate) fn query(context: &Arc<ContextCore>, number: u8) -> Result<Self> {
        let (name, count) = (context.name(), context.capabilities.ports);
        if !(1..=count).contains(&number) {
            let ports =
                if count == 1 { "its only port is 1".into() } else { format!("its ports are 1 to {count}") };
            return Err(Error::invalid(format!("use port {number} of {name}"), ports));
        }
        let mut raw = sys::ibv_port_attr::default();
        // SAFETY: the context is live, and `raw` outlives the call.
        sys::check(unsafe { context.verbs().___ibv_query_port(context.raw(), number, &mut raw) })
            .map_err(|error| context.failure(Action::QueryPort, &error))?;
        Ok(Self { context: Arc::clone(context), number, raw })
    }

    /// The port asked for, or the first active one; an error unless it is active.
    pub(crate) fn usable(context: &Arc<ContextCore>, number: Option<u8>) -> Result<Self> {
        let mut best = Self::query(context, number.unwrap_or(1))?;
        for other in (2..=context.capabilities.ports).filter(|_| number.is_none()) {
            let other = Self::query(context, other)?;
            if !best.is_active() && other.raw.state > best.raw.state {
                best = other;
            }
        }
        if best.is_active() {
            return Ok(best);
        }
        context.check_present("use a port")?;
        Err(explain::port_down(&context.host(), context.name(), best.number, &best.state().to_string()))
    }

    /// The same port as it is now.
    pub(crate) fn again(&self) -> Result<Self> {
        Self::query(&self.context, self.number)
    }

    /// The port's number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The logical state.
    pub fn state(&self) -> PortState {
        PortState(self.raw.state)
    }

    /// Whether the port can carry traffic.
    pub fn is_active(&self) -> bool {
        matches!(self.state(), PortState::ACTIVE | PortState::ACTIVE_DEFER)
    }

    /// InfiniBand, which Omni-Path reports too, or Ethernet. EFA leaves it unspecified, and addresses by GID.
    pub fn link_layer(&self) -> LinkLayer {
        LinkLayer(self.raw.link_layer)
    }

    /// The MTU in use.
    pub fn mtu(&self) -> Mtu {
        Mtu::from_code(self.raw.active_mtu).unwrap_or(Mtu(256))
    }

    /// The address that the subnet manager gave the port; 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.raw.lid
    }

    /// The subnet manager's address; 0 on Ethernet.
    pub fn subnet_manager_lid(&self) -> u16 {
        self.raw.sm_lid
    }

    /// The longest message, in bytes.
    pub fn max_message_size(&self) -> usize {
        self.raw.max_msg_sz as usize
    }

    /// The link's nominal rate in Gb/s, if its width and speed are known ones.
    pub fn rate_gbps(&self) -> Option<f64> {
        let pick = |bit: u8, values: &[f64]| values.get(bit.checked_ilog2()? as usize).copied();
        let lanes = pick(self.raw.active_width, &[1.0, 4.0, 8.0, 12.0, 2.0])?;
        Some(lanes * pick(self.raw.active_speed, &[2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0])?)
    }

    /// The used slots of the GID table, among the 256 that a queue pair can name.
    ///
    /// C: [`ibv_query_gid`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_gid.3.md).
    ///
    /// # Errors
    /// If the adapter is gone.
    #[doc(alias = "ibv_query_gid", alias = "ibv_query_gid_ex")]
    pub fn gids(&self) -> Result<Vec<GidEntry>> {
        let slots = (0..=u8::MAX).take(usize::try_from(self.raw.gid_tbl_len).unwrap_or(0));
        slots.filter_map(|index| self.gid(index).transpose()).collect()
    }

    /// One slot of the GID table; `None` for a hole, or beyond its end.
    pub(crate) fn gid(&self, index: u8) -> Result<Option<GidEntry>> {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the context is live, and `entry` outlives the call.
        let code = unsafe {
            self.context.verbs().ibv_query_gid_ex(
                self.context.raw(),
                self.number.into(),
                index.into(),
                &mut entry,
                0,
            )
        };
        match sys::check(code) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENODATA | libc::EINVAL)) => Ok(None),
            Err(error) => {
                let failure = self.context.failure(Action::ReadGids, &error);
                Err(self.context.verbs().blame_if_lacking(c"_ibv_query_gid_ex", failure))
            }
            Ok(()) => {
                // SAFETY: every member of the union is 16 plain bytes.
                let gid = Gid::from_bytes(unsafe { entry.gid.raw });
                let gid_type = GidType(u8::try_from(entry.gid_type).unwrap_or(u8::MAX));
                Ok((!gid.is_zero()).then_some(GidEntry {
                    index,
                    gid,
                    gid_type,
                    interface: entry.ndev_ifindex,
                }))
            }
        }
    }

    /// The GID asked for, or the one most likely to reach a peer.
    pub(crate) fn usable_gid(&self, index: Option<u8>) -> Result<GidEntry> {
        let first = index.or((self.link_layer() == LinkLayer::INFINIBAND).then_some(0));
        if let Some(entry) = first.map(|index| self.gid(index)).transpose()?.flatten() {
            return Ok(entry);
        }
        let entries = self.gids()?;
        let place = format!("{} port {}", self.context.name(), self.number);
        match (index, GidEntry::best(&entries)) {
            (None, Some(best)) => Ok(best),
            (Some(index), Some(_)) => {
                let used: Vec<_> =
                    entries.iter().map(|e| format!("{} ({}, {})", e.index, e.gid, e.gid_type)).collect();
                Err(Error::invalid(format!("use GID {index} of {place}"), "that slot of the table is empty")
                    .with_help(format!("the slots in use are {}", used.join(", "))))
            }
            (_, None) => Err(Error::new(ErrorKind::PortDown, format!("use {place}"), "it has no GID")
                .with_help("bring its network interface up and give it an IP address")),
        }
    }

    /// The partition key in one slot of the port's table. The top bit marks a full member.
    ///
    /// C: [`ibv_query_pkey`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_pkey.3.md).
    ///
    /// # Errors
    /// If the table has no such slot.
    #[doc(alias = "ibv_query_pkey")]
    pub fn partition_key(&self, index: u16) -> Result<u16> {
        const OPERATION: Action = Action::ReadPartitionKey;
        crate::error::at_most(
            OPERATION,
            "the index",
            index.into(),
            self.raw.pkey_tbl_len.saturating_sub(1).into(),
        )?;
        if self.raw.pkey_tbl_len == 0 {
            return Ok(0xffff); // iWARP has no partitions.
        }
        let mut key = 0;
        // SAFETY: the context is live, and `key` outlives the call.
        sys::check(unsafe {
            self.context.verbs().ibv_query_pkey(self.context.raw(), self.number, index.into(), &mut key)
        })
        .map_err(|error| self.context.failure(OPERATION, &error))?;
        Ok(u16::from_be(key))
    }

    /// The port's counters as they are now. It reads a file for each, so it is not for a hot path. A simulated
    /// port has none.
    ///
    /// # Errors
    /// If the adapter is gone, or sysfs does not show the port.
    #[doc(alias = "hw_counters")]
    pub fn counters(&self) -> Result<PortCounters> {
        let device = self.context.device();
        let counters = match device.is_simulated() {
            true => Ok(PortCounters::default()),
            false => PortCounters::read(&device.folder().join(format!("ports/{}", self.number))),
        };
        // Checked afterwards, so that these are not the counters of a device that has taken its place.
        self.context.check_present(Action::ReadCounters)?;
        counters.map_err(|error| self.context.failure(Action::ReadCounters, &error))
    }

    /// Whether every packet from this port needs a global route header (GRH), and so the peer's GID: on RoCE,
    /// on EFA, and on some InfiniBand ports, such as those of virtual functions.
    #[doc(alias = "IBV_QPF_GRH_REQUIRED")]
    pub fn needs_global_route(&self) -> bool {
        self.link_layer() != LinkLayer::INFINIBAND || self.raw.flags & GRH_REQUIRED != 0
    }

    /// The C struct.
    pub fn as_raw(&self) -> &sys::ibv_port_attr {
        &self.raw
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port")
            .field("device", &self.context.name())
            .field("number", &self.number)
            .field("state", &self.state())
            .field("link_layer", &self.link_layer())
            .field("mtu", &self.mtu())
            .field("lid", &self.lid())
            .finish_non_exhaustive()
    }
}
