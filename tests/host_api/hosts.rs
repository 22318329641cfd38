//! The `host` module.

mod adapter {
    use crate::*;
    fn field_name(it: host::Adapter) -> String { it.name }
    fn field_provider(it: host::Adapter) -> Option<&'static str> { it.provider }
    fn field_guid(it: host::Adapter) -> Option<u64> { it.guid }
    fn field_description(it: host::Adapter) -> Option<String> { it.description }
    fn field_firmware(it: host::Adapter) -> Option<String> { it.firmware }
    fn field_pci(it: host::Adapter) -> Option<host::Pci> { it.pci }
    fn field_ports(it: host::Adapter) -> Vec<host::Port> { it.ports }
    fn is_software(it: &host::Adapter) -> bool { it.is_software() }
    fn is_iwarp(it: &host::Adapter) -> bool { it.is_iwarp() }
    fn is_omni_path(it: &host::Adapter) -> bool { it.is_omni_path() }
    fn traits(it: host::Adapter) -> impl Clone + Debug + PartialEq + Send + Sync + Unpin { it }
}

mod cgroup_limit {
    use crate::*;
    fn field_file(it: host::CgroupLimit) -> PathBuf { it.file }
    fn field_device(it: host::CgroupLimit) -> String { it.device }
    fn field_resource(it: host::CgroupLimit) -> &'static str { it.resource }
    fn field_max(it: host::CgroupLimit) -> u64 { it.max }
    fn field_used(it: host::CgroupLimit) -> u64 { it.used }
    fn is_reached(it: &host::CgroupLimit) -> bool { it.is_reached() }
    fn fix(it: &host::CgroupLimit) -> String { it.fix() }
    fn traits(it: host::CgroupLimit) -> impl Clone + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod code {
    use crate::*;
    fn variants(it: host::Code) {
        match it {
            host::Code::NoAdapter | host::Code::DriverNotLoaded | host::Code::UverbsNotLoaded
            | host::Code::CmNotLoaded | host::Code::UmadNotLoaded | host::Code::DeviceNodeMissing
            | host::Code::DevicePermission | host::Code::ProviderMissing | host::Code::MemlockLow
            | host::Code::CgroupLimit | host::Code::NetnsExclusive | host::Code::PortDown
            | host::Code::NoSubnetManager | host::Code::LimitedPkey | host::Code::ZeroGuid
            | host::Code::NoIpAddress | host::Code::SharedIpSubnet | host::Code::SeparateFabrics
            | host::Code::IpoibDatagramMode | host::Code::DefaultNodeDescription
            | host::Code::PcieLimited | host::Code::LinkDegraded | host::Code::SmallMtu
            | host::Code::NoPeerMemory => {}
            _ => {}
        }
    }
    const _: [host::Code; 3] = [host::Code::ProviderMismatch, host::Code::NoGid, host::Code::LinkErrors];
    const fn as_str(it: host::Code) -> &'static str { it.as_str() }
    const _: &[host::Code] = host::Code::ALL;
    fn traits(it: host::Code)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync +
        Unpin {
        it
    }
}

mod environment {
    use crate::*;
    fn variants(it: host::Environment) {
        match it {
            host::Environment::Shell | host::Environment::Docker | host::Environment::Podman
            | host::Environment::Kubernetes | host::Environment::Slurm => {}
            host::Environment::Systemd { unit, user, .. } => drop::<(String, bool)>((unit, user)),
            _ => {}
        }
    }
    fn is_container(it: &host::Environment) -> bool { it.is_container() }
    fn traits(it: host::Environment) -> impl Clone + Debug + Display + Eq + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod finding {
    use crate::*;
    fn field_code(it: host::Finding) -> host::Code { it.code }
    fn field_severity(it: host::Finding) -> host::Severity { it.severity }
    fn field_subject(it: host::Finding) -> String { it.subject }
    fn field_message(it: host::Finding) -> String { it.message }
    fn field_fix(it: host::Finding) -> String { it.fix }
    fn traits(it: host::Finding) -> impl Clone + Debug + Display + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod gid_entry {
    use crate::*;
    fn field_index(it: host::GidEntry) -> u32 { it.index }
    fn field_gid(it: host::GidEntry) -> Ipv6Addr { it.gid }
    fn field_kind(it: host::GidEntry) -> Option<String> { it.kind }
    fn field_interface(it: host::GidEntry) -> Option<String> { it.interface }
    fn traits(it: host::GidEntry) -> impl Clone + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod host {
    use crate::*;
    fn current() -> host::Host { host::Host::current() }
    fn at(root: impl AsRef<Path>) -> io::Result<host::Host> { host::Host::at(root) }
    fn adapters(it: &host::Host) -> Vec<host::Adapter> { it.adapters() }
    fn findings(it: &host::Host) -> Vec<host::Finding> { it.findings() }
    fn process(it: &host::Host) -> host::Process { it.process() }
    fn device_node(it: &host::Host, device: &str) -> Option<PathBuf> { it.device_node(device) }
    fn rdma_interfaces(it: &host::Host) -> Vec<host::Interface> { it.rdma_interfaces() }
    fn snapshot(it: &host::Host, folder: impl AsRef<Path>) -> io::Result<()> { it.snapshot(folder) }
    fn traits(it: host::Host) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod interface {
    use crate::*;
    fn field_name(it: host::Interface) -> String { it.name }
    fn field_up(it: host::Interface) -> bool { it.up }
    fn field_mtu(it: host::Interface) -> Option<u32> { it.mtu }
    fn field_ipoib(it: host::Interface) -> bool { it.ipoib }
    fn field_has_address(it: host::Interface) -> bool { it.has_address }
    fn field_subnets(it: host::Interface) -> Vec<(Ipv4Addr, u8)> { it.subnets }
    fn traits(it: host::Interface) -> impl Clone + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod ipc_lock {
    use crate::*;
    fn variants(it: host::IpcLock) {
        match it {
            host::IpcLock::Absent | host::IpcLock::Effective | host::IpcLock::NotEffective
            | host::IpcLock::UserNamespace => {}
            _ => {}
        }
    }
    fn traits(it: host::IpcLock) -> impl Clone + Copy + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod link_layer {
    use crate::*;
    fn variants(it: host::LinkLayer) {
        match it {
            host::LinkLayer::InfiniBand | host::LinkLayer::Ethernet | host::LinkLayer::Unspecified => {}
            _ => {}
        }
    }
    fn traits(it: host::LinkLayer)
        -> impl Clone + Copy + Debug + Display + Eq + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod memlock {
    use crate::*;
    fn field_soft(it: host::Memlock) -> Option<u64> { it.soft }
    fn field_hard(it: host::Memlock) -> Option<u64> { it.hard }
    fn field_pinned(it: host::Memlock) -> u64 { it.pinned }
    fn field_ipc_lock(it: host::Memlock) -> host::IpcLock { it.ipc_lock }
    fn limit(it: &host::Memlock) -> Option<u64> { it.limit() }
    fn available(it: &host::Memlock) -> Option<u64> { it.available() }
    fn traits(it: host::Memlock) -> impl Clone + Copy + Debug + Eq + PartialEq + Send + Sync + Unpin { it }
}

mod pci {
    use crate::*;
    fn field_address(it: host::Pci) -> String { it.address }
    fn field_virtual_function(it: host::Pci) -> bool { it.virtual_function }
    fn field_numa_node(it: host::Pci) -> Option<u32> { it.numa_node }
    fn field_link(it: host::Pci) -> Option<host::PcieLink> { it.link }
    fn field_best_link(it: host::Pci) -> Option<host::PcieLink> { it.best_link }
    fn traits(it: host::Pci) -> impl Clone + Debug + PartialEq + Send + Sync + Unpin { it }
}

mod pcie_link {
    use crate::*;
    fn field_gts(it: host::PcieLink) -> f64 { it.gts }
    fn field_lanes(it: host::PcieLink) -> u32 { it.lanes }
    fn gbps(it: &host::PcieLink) -> f64 { it.gbps() }
    fn traits(it: host::PcieLink) -> impl Clone + Copy + Debug + Display + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod port {
    use crate::*;
    fn field_number(it: host::Port) -> u32 { it.number }
    fn field_state(it: host::Port) -> host::PortState { it.state }
    fn field_physical_state(it: host::Port) -> Option<String> { it.physical_state }
    fn field_link_layer(it: host::Port) -> host::LinkLayer { it.link_layer }
    fn field_rate(it: host::Port) -> Option<host::Rate> { it.rate }
    fn field_lid(it: host::Port) -> Option<u32> { it.lid }
    fn field_sm_lid(it: host::Port) -> Option<u32> { it.sm_lid }
    fn field_gids(it: host::Port) -> Vec<host::GidEntry> { it.gids }
    fn field_interfaces(it: host::Port) -> Vec<host::Interface> { it.interfaces }
    fn traits(it: host::Port) -> impl Clone + Debug + PartialEq + Send + Sync + Unpin { it }
}

mod port_state {
    use crate::*;
    fn variants(it: host::PortState) {
        match it {
            host::PortState::Down | host::PortState::Init | host::PortState::Armed | host::PortState::Active
            | host::PortState::Unknown => {}
            _ => {}
        }
    }
    fn traits(it: host::PortState)
        -> impl Clone + Copy + Debug + Display + Eq + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod process {
    use crate::*;
    fn environment(it: &host::Process) -> &host::Environment { it.environment() }
    fn memlock(it: &host::Process) -> host::Memlock { it.memlock() }
    fn cgroup_limits(it: &host::Process) -> Vec<host::CgroupLimit> { it.cgroup_limits() }
    fn max_map_count(it: &host::Process) -> Option<u64> { it.max_map_count() }
    fn traits(it: host::Process) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod rate {
    use crate::*;
    fn field_gbps(it: host::Rate) -> f64 { it.gbps }
    fn field_lanes(it: host::Rate) -> Option<u32> { it.lanes }
    fn field_speed(it: host::Rate) -> Option<String> { it.speed }
    fn traits(it: host::Rate) -> impl Clone + Debug + Display + PartialEq + Send + Sync + Unpin { it }
}

mod severity {
    use crate::*;
    fn variants(it: host::Severity) {
        match it {
            host::Severity::Error | host::Severity::Warning | host::Severity::Note => {}
        }
    }
    fn traits(it: host::Severity)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync +
        Unpin {
        it
    }
}
