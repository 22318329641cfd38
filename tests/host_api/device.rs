//! Devices and ports.

mod async_event {
    use crate::*;
    fn field_kind(it: AsyncEvent) -> AsyncEventKind { it.kind }
    fn field_subject(it: AsyncEvent) -> Subject { it.subject }
    fn traits(it: AsyncEvent) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod async_event_kind {
    use crate::*;
    const fn code(it: AsyncEventKind) -> u32 { it.code() }
    const _: &[AsyncEventKind] = &[AsyncEventKind::COMPLETION_QUEUE_ERROR, AsyncEventKind::QUEUE_PAIR_FATAL,
        AsyncEventKind::QUEUE_PAIR_REQUEST_ERROR, AsyncEventKind::QUEUE_PAIR_ACCESS_ERROR,
        AsyncEventKind::COMMUNICATION_ESTABLISHED, AsyncEventKind::SEND_QUEUE_DRAINED,
        AsyncEventKind::PATH_MIGRATED, AsyncEventKind::PATH_MIGRATION_ERROR, AsyncEventKind::DEVICE_FATAL,
        AsyncEventKind::PORT_ACTIVE, AsyncEventKind::PORT_ERROR, AsyncEventKind::LID_CHANGE,
        AsyncEventKind::PARTITION_CHANGE, AsyncEventKind::SUBNET_MANAGER_CHANGE,
        AsyncEventKind::SHARED_QUEUE_ERROR, AsyncEventKind::SHARED_QUEUE_LIMIT,
        AsyncEventKind::LAST_RECEIVE_REACHED, AsyncEventKind::CLIENT_REREGISTER, AsyncEventKind::GID_CHANGE];
    fn traits(it: AsyncEventKind)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod async_events {
    use crate::*;
    fn new<'ctx>(context: impl Parent<'ctx, Context>) -> Result<AsyncEvents<'ctx>> {
        AsyncEvents::new(context)
    }
    fn next_event<'ctx>(it: &AsyncEvents<'ctx>, timeout: Duration) -> Result<Option<AsyncEvent>> {
        it.next_event(timeout)
    }
    fn traits<'ctx>(it: AsyncEvents<'ctx>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: AsyncEvents<'_>) -> impl AsFd + Debug { it }
}

mod capabilities {
    use crate::*;
    fn field_firmware(it: Capabilities) -> String { it.firmware }
    fn field_vendor_id(it: Capabilities) -> u32 { it.vendor_id }
    fn field_part_id(it: Capabilities) -> u32 { it.part_id }
    fn field_ports(it: Capabilities) -> u8 { it.ports }
    fn field_features(it: Capabilities) -> Features { it.features }
    fn field_max_region_size(it: Capabilities) -> u64 { it.max_region_size }
    fn field_max_regions(it: Capabilities) -> usize { it.max_regions }
    fn field_max_queue_pairs(it: Capabilities) -> usize { it.max_queue_pairs }
    fn field_max_queue_depth(it: Capabilities) -> usize { it.max_queue_depth }
    fn field_max_segments(it: Capabilities) -> usize { it.max_segments }
    fn field_max_read_segments(it: Capabilities) -> usize { it.max_read_segments }
    fn field_max_completions(it: Capabilities) -> usize { it.max_completions }
    fn field_max_shared_receives(it: Capabilities) -> usize { it.max_shared_receives }
    fn field_max_outgoing_reads(it: Capabilities) -> u8 { it.max_outgoing_reads }
    fn field_max_incoming_reads(it: Capabilities) -> u8 { it.max_incoming_reads }
    fn field_completion_vectors(it: Capabilities) -> usize { it.completion_vectors }
    fn field_clock_khz(it: Capabilities) -> u64 { it.clock_khz }
    fn has(it: &Capabilities, features: Features) -> bool { it.has(features) }
    fn traits(it: Capabilities) -> impl Clone + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod context {
    use crate::*;
    fn open(name: &str) -> Result<Context> { Context::open(name) }
    fn open_default() -> Result<Context> { Context::open_default() }
    fn device(it: &Context) -> &Device { it.device() }
    fn name(it: &Context) -> &str { it.name() }
    fn is_removed(it: &Context) -> bool { it.is_removed() }
    fn capabilities(it: &Context) -> &Capabilities { it.capabilities() }
    fn port(it: &Context, number: u8) -> Result<Port> { it.port(number) }
    fn ports(it: &Context) -> Result<Vec<Port>> { it.ports() }
    fn active_port(it: &Context) -> Result<Port> { it.active_port() }
    fn as_raw(it: &Context) -> *mut sys::ibv_context { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Context) -> *mut rdma_sys::ibv_context { it.as_rdma_sys() }
    #[cfg(feature = "rdma-sys")]
    unsafe fn from_rdma_sys(raw: *mut rdma_sys::ibv_context) -> Result<Context> {
        unsafe { Context::from_rdma_sys(raw) }
    }
    fn traits<'a>(it: Context) -> impl Clone + Debug + Parent<'a, Context> + Send + Sync + Unpin { it }
}

mod device {
    use crate::*;
    fn list() -> Result<Vec<Device>> { Device::list() }
    fn usable() -> Result<Vec<UsablePort>> { Device::usable() }
    fn is_simulated(it: &Device) -> bool { it.is_simulated() }
    fn is_iwarp(it: &Device) -> bool { it.is_iwarp() }
    fn find(name: &str) -> Result<Device> { Device::find(name) }
    fn name(it: &Device) -> &str { it.name() }
    fn guid(it: &Device) -> u64 { it.guid() }
    fn open(it: &Device) -> Result<Context> { it.open() }
    fn as_raw(it: &Device) -> *mut sys::ibv_device { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Device) -> *mut rdma_sys::ibv_device { it.as_rdma_sys() }
    fn traits(it: Device) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod features {
    use crate::*;
    const fn empty() -> Features { Features::empty() }
    const fn all() -> Features { Features::all() }
    const fn bits(it: &Features) -> u64 { it.bits() }
    const fn from_bits(bits: u64) -> Option<Features> { Features::from_bits(bits) }
    const fn from_bits_truncate(bits: u64) -> Features { Features::from_bits_truncate(bits) }
    const fn from_bits_retain(bits: u64) -> Features { Features::from_bits_retain(bits) }
    fn from_name(name: &str) -> Option<Features> { Features::from_name(name) }
    const fn is_empty(it: &Features) -> bool { it.is_empty() }
    const fn is_all(it: &Features) -> bool { it.is_all() }
    const fn intersects(it: &Features, other: Features) -> bool { it.intersects(other) }
    const fn contains(it: &Features, other: Features) -> bool { it.contains(other) }
    fn insert(it: &mut Features, other: Features) { it.insert(other) }
    fn remove(it: &mut Features, other: Features) { it.remove(other) }
    fn toggle(it: &mut Features, other: Features) { it.toggle(other) }
    fn set(it: &mut Features, other: Features, value: bool) { it.set(other, value) }
    const fn intersection(it: Features, other: Features) -> Features { it.intersection(other) }
    const fn union(it: Features, other: Features) -> Features { it.union(other) }
    const fn difference(it: Features, other: Features) -> Features { it.difference(other) }
    const fn symmetric_difference(it: Features, other: Features) -> Features {
        it.symmetric_difference(other)
    }
    const fn complement(it: Features) -> Features { it.complement() }
    const fn iter(it: &Features) -> bitflags::iter::Iter<Features> { it.iter() }
    const fn iter_names(it: &Features) -> bitflags::iter::IterNames<Features> { it.iter_names() }
    const _: &[Features] = &[Features::ATOMICS, Features::WINDOWS, Features::SHARED_RECEIVE_QUEUES,
        Features::MULTICAST, Features::TIMESTAMPS, Features::ON_DEMAND_PAGING];
    fn traits(it: Features)
        -> impl Binary + BitAnd<Output = Features> + BitAndAssign + BitOr<Output = Features> + BitOrAssign +
        BitXor<Output = Features> + BitXorAssign + Clone + Copy + Debug + Eq + Extend<Features> +
        FromIterator<Features> + Hash + IntoIterator<Item = Features, IntoIter =
        bitflags::iter::Iter<Features>> + LowerHex + Not<Output = Features> + Octal + PartialEq + Send +
        Sub<Output = Features> + SubAssign + Sync + Unpin + UpperHex {
        it
    }
}

mod gid {
    use crate::*;
    const fn from_bytes(bytes: [u8; 16]) -> Gid { Gid::from_bytes(bytes) }
    const fn to_bytes(it: Gid) -> [u8; 16] { it.to_bytes() }
    fn to_ip(it: Gid) -> IpAddr { it.to_ip() }
    fn traits(it: Gid)
        -> impl Clone + Copy + Debug + Default + Display + Eq + From<IpAddr> + FromStr<Err = AddrParseError> +
        Hash + Ord + PartialEq + PartialOrd + Send + Sync + Unpin {
        it
    }
}

mod gid_entry {
    use crate::*;
    fn field_index(it: GidEntry) -> u8 { it.index }
    fn field_gid(it: GidEntry) -> Gid { it.gid }
    fn field_gid_type(it: GidEntry) -> GidType { it.gid_type }
    fn field_interface(it: GidEntry) -> u32 { it.interface }
    fn traits(it: GidEntry) -> impl Clone + Copy + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod gid_type {
    use crate::*;
    const fn code(it: GidType) -> u32 { it.code() }
    const _: &[GidType] = &[GidType::INFINIBAND, GidType::ROCE_V1, GidType::ROCE_V2];
    fn traits(it: GidType)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod link_layer {
    use crate::*;
    const fn code(it: LinkLayer) -> u32 { it.code() }
    const _: &[LinkLayer] = &[LinkLayer::INFINIBAND, LinkLayer::ETHERNET];
    const _: LinkLayer = LinkLayer::UNSPECIFIED;
    fn traits(it: LinkLayer)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod mtu {
    use crate::*;
    fn new(bytes: usize) -> Result<Mtu> { Mtu::new(bytes) }
    fn from_code(code: u32) -> Option<Mtu> { Mtu::from_code(code) }
    fn code(it: Mtu) -> u32 { it.code() }
    fn bytes(it: Mtu) -> usize { it.bytes() }
    const _: Mtu = Mtu::MAX;
    fn traits(it: Mtu)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync +
        Unpin {
        it
    }
}

mod port {
    use crate::*;
    fn number(it: &Port) -> u8 { it.number() }
    fn state(it: &Port) -> PortState { it.state() }
    fn is_active(it: &Port) -> bool { it.is_active() }
    fn link_layer(it: &Port) -> LinkLayer { it.link_layer() }
    fn needs_global_route(it: &Port) -> bool { it.needs_global_route() }
    fn mtu(it: &Port) -> Mtu { it.mtu() }
    fn lid(it: &Port) -> u16 { it.lid() }
    fn subnet_manager_lid(it: &Port) -> u16 { it.subnet_manager_lid() }
    fn max_message_size(it: &Port) -> usize { it.max_message_size() }
    fn rate_gbps(it: &Port) -> Option<f64> { it.rate_gbps() }
    fn gids(it: &Port) -> Result<Vec<GidEntry>> { it.gids() }
    fn partition_key(it: &Port, index: u16) -> Result<u16> { it.partition_key(index) }
    fn counters(it: &Port) -> Result<PortCounters> { it.counters() }
    fn as_raw(it: &Port) -> &sys::ibv_port_attr { it.as_raw() }
    fn traits(it: Port) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod port_counters {
    use crate::*;
    fn get(it: &PortCounters, name: &str) -> Option<u64> { it.get(name) }
    fn iter(it: &PortCounters) -> impl Iterator<Item = (&str, u64)> { it.iter() }
    fn since(it: &PortCounters, earlier: &PortCounters) -> PortCounters { it.since(earlier) }
    fn traits(it: PortCounters) -> impl Clone + Debug + Default + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod port_state {
    use crate::*;
    const fn code(it: PortState) -> u32 { it.code() }
    const _: &[PortState] = &[PortState::DOWN, PortState::INIT, PortState::ARMED, PortState::ACTIVE,
        PortState::ACTIVE_DEFER];
    fn traits(it: PortState)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod subject {
    use crate::*;
    fn variants(it: Subject) {
        match it {
            Subject::Device => {}
            Subject::Port(a) => drop::<u8>(a),
            Subject::QueuePair { key, number, .. } => drop::<(u32, u32)>((key, number)),
            Subject::CompletionQueue(a) => drop::<u32>(a),
            Subject::SharedReceiveQueue(a) => drop::<u32>(a),
            _ => {}
        }
    }
    fn traits(it: Subject) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
}

mod parent {
    use crate::*;
    fn traits<'a, T>(it: &'a T) -> impl Parent<'a, T> { it }
    fn traits_2<'a, T: 'static>(it: Arc<T>) -> impl Parent<'a, T> { it }
    fn traits_3<'a, T: 'static>(it: &Arc<T>) -> impl Parent<'a, T> { it }
}

mod usable_port {
    use crate::*;
    fn device(it: &UsablePort) -> &Device { it.device() }
    fn number(it: &UsablePort) -> u8 { it.number() }
    fn address(it: &UsablePort) -> IpAddr { it.address() }
    fn addresses(it: &UsablePort) -> &[IpAddr] { it.addresses() }
    fn rate_gbps(it: &UsablePort) -> Option<f64> { it.rate_gbps() }
    fn numa_node(it: &UsablePort) -> Option<u32> { it.numa_node() }
    fn traits(it: safe_rdma::device::UsablePort) -> impl Clone + Debug + Send + Sync + Unpin { it }
}
