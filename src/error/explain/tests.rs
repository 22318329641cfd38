//! The reasoning on hosts that Soft-RoCE in a guest cannot be.

use std::os::unix::fs::symlink;
use std::{fs, io};

use tempfile::TempDir;

use super::{devices, resources};
use crate::error::ErrorKind::{self, *};
use crate::error::{Action, Error};
use crate::host::Host;

const MIB: u64 = 1 << 20;
const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";

/// An InfiniBand host, and an ordinary user's process with 1.5 of its 8 MiB pinned.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
            .with(&format!("{PORT}/state"), "4: ACTIVE")
            .with(&format!("{PORT}/link_layer"), "InfiniBand")
            .with("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0")
            .with("dev/infiniband/uverbs0", "")
            .with("rdma-doctor.snapshot", "rdma-doctor snapshot 1\nuverbs0 20666 0 0 0")
            .with("etc/libibverbs.d/mlx5.driver", "driver mlx5")
            .with("proc/self/status", "Uid: 1000 1000 1000 1000\nVmPin: 1536 kB")
            .memlock("8388608")
    }

    fn with(self, path: &str, text: &str) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn without(self, folder: &str) -> Self {
        fs::remove_dir_all(self.0.path().join(folder)).unwrap();
        self
    }

    fn memlock(self, limit: &str) -> Self {
        self.with("proc/self/limits", &format!("Max locked memory {limit} {limit} bytes"))
    }

    fn host(&self) -> Host {
        Host::at(self.0.path()).unwrap()
    }

    fn register(&self, len: u64, errno: i32) -> Error {
        resources::registration(&self.host(), "mlx5_0", 0..len as usize, true, &os(errno))
    }

    fn call(&self, action: Action, errno: i32) -> Error {
        resources::call(&self.host(), "mlx5_0", action, &os(errno))
    }
}

fn os(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

#[track_caller]
fn says(error: &Error, kind: ErrorKind, parts: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

#[test]
fn the_help_for_memlock_fits_where_the_process_runs() {
    for (cgroup, help) in [
        ("/user.slice/session-3.scope", "/etc/security/limits.d"),
        ("/system.slice/osd.service", "the systemd unit osd.service: set LimitMEMLOCK=infinity"),
        ("/system.slice/docker-1f.scope", "docker run --ulimit memlock=-1:-1"),
        ("/kubepods.slice/pod1", "a Kubernetes pod"),
        ("/system.slice/slurmstepd.scope/job_7", "PropagateResourceLimitsExcept=MEMLOCK"),
    ] {
        let error =
            Machine::new().with("proc/self/cgroup", &format!("0::{cgroup}")).register(16 * MIB, libc::ENOMEM);
        says(&error, MemoryLock, &[help]);
        assert_eq!(error.reason(), "the locked-memory limit is 8 MiB, and 1.5 MiB is already pinned");
        assert_eq!(
            [error.asked(), error.limit(), error.in_use()],
            [16 * MIB, 8 * MIB, 3 * MIB / 2].map(Some)
        );
    }
}

#[test]
fn an_innocent_memlock_is_never_blamed() {
    let capable = Machine::new().with("proc/self/status", "CapEff: 4000");
    for (machine, len) in
        [(Machine::new().memlock("unlimited"), 1 << 30), (capable, 1 << 30), (Machine::new(), 13 * MIB / 2)]
    {
        let error = machine.register(len, libc::ENOMEM);
        says(&error, OutOfResources, &["limit is not in the way; probably"]);
        assert_eq!((error.limit(), error.errno()), (None, Some(libc::ENOMEM)));
    }
    assert_eq!(Machine::new().register(13 * MIB / 2 + 1, libc::ENOMEM).kind(), MemoryLock);
    assert_eq!(Machine::new().register(16 * MIB, libc::EPERM).kind(), PermissionDenied);
    assert_eq!(Machine::new().register(16 * MIB, libc::EINVAL).kind(), InvalidInput);
}

#[test]
fn large_pages_are_counted_whole() {
    let machine = Machine::new().memlock("1605632").with("proc/self/smaps", "KernelPageSize: 64 kB");
    says(&machine.register(100, libc::ENOMEM), MemoryLock, &["in whole pages it takes 64 KiB"]);
}

#[test]
fn a_capability_that_is_not_effective_is_mentioned() {
    let machine = Machine::new().with(".dockerenv", "").with("proc/self/status", "CapEff: 0\nCapBnd: 4000");
    says(
        &machine.register(16 * MIB, libc::ENOMEM),
        MemoryLock,
        &["CAP_IPC_LOCK is granted but not effective"],
    );
}

#[test]
fn memlock_is_a_guess_for_queues_and_only_where_they_are_pinned() {
    for action in [
        Action::MakeQueuePair,
        Action::MakeCompletionQueue,
        Action::ResizeCompletionQueue,
        Action::MakeSharedQueue,
    ] {
        let error = Machine::new().call(action, libc::ENOMEM);
        says(&error, MemoryLock, &["probably its memory cannot be pinned", "8 MiB", "help: "]);
        assert_eq!([error.asked(), error.limit(), error.in_use()], [None, Some(8 * MIB), Some(3 * MIB / 2)]);
        says(&Machine::new().memlock("0").call(action, libc::EPERM), MemoryLock, &[": its memory cannot"]);
        assert_eq!(Machine::new().call(action, libc::EPERM).kind(), PermissionDenied);
        for ample in ["unlimited", "1073741824"] {
            assert_eq!(Machine::new().memlock(ample).call(action, libc::ENOMEM).kind(), OutOfResources);
        }
        let software = Machine::new().with("sys/class/infiniband/rxe0/node_guid", "1").host();
        assert_eq!(resources::call(&software, "rxe0", action, &os(libc::ENOMEM)).kind(), OutOfResources);
    }
    for action in [Action::MakeDomain, Action::ConnectQueuePair, Action::MakeChannel] {
        assert_eq!(Machine::new().call(action, libc::ENOMEM).kind(), OutOfResources);
    }
    says(&Machine::new().call(Action::Post, libc::ENOMEM), OutOfResources, &["its queue is full"]);
}

#[test]
fn eagain_names_only_the_limit_that_is_reached() {
    let machine = |objects: u32, mappings: usize| {
        Machine::new()
            .with("proc/self/cgroup", "0::/job")
            .with("sys/fs/cgroup/job/rdma.max", "mlx5_0 hca_handle=1 hca_object=9\nmlx5_1 hca_object=0")
            .with("sys/fs/cgroup/job/rdma.current", &format!("mlx5_0 hca_handle=1 hca_object={objects}"))
            .with("proc/sys/vm/max_map_count", "50")
            .with("proc/self/maps", &"1000-2000 rw-p\n".repeat(mappings))
    };
    says(&machine(9, 5).register(1, libc::EAGAIN), OutOfResources, &["hca_object=9"]);
    says(&machine(8, 50).register(1, libc::EAGAIN), OutOfResources, &["vm.max_map_count is 50"]);
    assert_eq!(machine(8, 5).register(1, libc::EAGAIN).reason(), os(libc::EAGAIN).to_string());
}

#[test]
fn a_writable_mapping_is_not_called_read_only() {
    let machine = Machine::new().with("proc/self/maps", "0-1000 rw-s\n1000-2000 r--p");
    says(&machine.register(4096, libc::EFAULT), InvalidInput, &["probably they are a file's"]);
    says(&machine.register(4097, libc::EFAULT), InvalidInput, &["the mapping is read-only"]);
}

#[test]
fn an_empty_list_is_never_blamed_on_a_port_or_a_limit() {
    let troubled = || Machine::new().with(&format!("{PORT}/state"), "1: DOWN").memlock("0");
    assert_eq!(devices::none(&troubled().host(), None).reason(), "libibverbs lists none");
    let error =
        devices::none(&troubled().without("sys/class/infiniband_verbs").host(), Some(&os(libc::ENOSYS)));
    says(&error, NoDevice, &["ib_uverbs: the module is not loaded", "modprobe -a ib_uverbs"]);
    assert_eq!(error.errno(), Some(libc::ENOSYS));
}

#[test]
fn an_empty_list_names_the_missing_driver_or_soft_roce() {
    let bare = Machine::new().without("sys");
    says(&devices::none(&bare.host(), None), NoDevice, &["device: there is no RDMA device", "rdma link add"]);
    let card = "sys/bus/pci/devices/0000:07:00.0";
    let machine = bare.with(&format!("{card}/vendor"), "0x15b3").with(&format!("{card}/device"), "0x1003");
    symlink("../../drivers/mlx4_core", machine.0.path().join(card).join("driver")).unwrap();
    says(&devices::none(&machine.host(), None), NoDevice, &["0000:07:00.0", "modprobe -a mlx4_ib"]);
}

#[test]
fn a_device_cgroup_is_a_guess() {
    let manifest = format!("rdma-doctor snapshot 1\nuverbs0 20666 0 0 {}", libc::EPERM);
    let machine = Machine::new().with("rdma-doctor.snapshot", &manifest).with(".dockerenv", "");
    let error = devices::open(&machine.host(), "mlx5_0", &os(libc::ENOENT));
    says(&error, PermissionDenied, &["probably the device cgroup", "docker run --device"]);
}

#[test]
fn a_device_that_the_kernel_does_not_know_needs_no_node() {
    let machine = Machine::new().without("dev").with("rdma-doctor.snapshot", "");
    assert!(devices::node(&machine.host(), "null0", &os(libc::ENOENT)).is_none());
    assert!(devices::node(&machine.host(), "mlx5_0", &os(libc::ENOENT)).is_some());
}

#[test]
fn a_port_in_init_needs_a_subnet_manager() {
    let machine = Machine::new().with(&format!("{PORT}/state"), "2: INIT");
    says(
        &devices::port_down(&machine.host(), "mlx5_0", 1, ""),
        PortDown,
        &["no subnet manager", "sudo opensm"],
    );
    assert_eq!(devices::port_down(&machine.host(), "mlx5_0", 2, "down").reason(), "it is down");
}

#[test]
fn eio_means_removed_only_if_the_device_is_gone() {
    says(&Machine::new().register(1, libc::EIO), Other, &["may have been reset"]);
    let gone = Machine::new().without("sys/class/infiniband_verbs/uverbs0");
    says(&gone.register(1, libc::EIO), DeviceGone, &["mlx5_0 has been removed"]);
    assert_eq!(Machine::new().without("sys").register(1, libc::EIO).kind(), Other);
}

#[test]
fn the_advice_on_huge_pages_fits_their_default_size() {
    let advice = |kib: u32, errno| {
        let machine =
            Machine::new().with("proc/meminfo", &format!("MemTotal: 9 kB\nHugepagesize:  {kib} kB"));
        resources::huge_pages(&machine.host(), 5 << 20, 3, &os(errno))
    };
    says(&advice(2048, libc::ENOMEM), OutOfResources, &["reserve 3 more with `sysctl vm.nr_hugepages`"]);
    for kib in [512 << 10, 1 << 20] {
        says(
            &advice(kib, libc::ENOMEM),
            OutOfResources,
            &["3 more in /sys/kernel/mm/hugepages/hugepages-2048kB/"],
        );
    }
    says(&advice(16 << 10, libc::EINVAL), Unsupported, &["no huge pages of 2 MiB"]);
}

#[test]
fn the_module_for_gpu_memory_is_blamed_only_if_it_is_missing() {
    let register = |machine: Machine, errno| {
        resources::peer_memory(&machine.host(), "mlx5_0", 1 << 40, 16 << 20, &os(errno))
    };
    says(&register(Machine::new(), libc::EFAULT), Unsupported, &["modprobe nvidia_peermem"]);
    let loaded = Machine::new().with("sys/module/nvidia_peermem/initstate", "live");
    says(&register(loaded, libc::EFAULT), InvalidInput, &["one allocation of a GPU"]);
    assert_eq!(register(Machine::new(), libc::ENOMEM).kind(), MemoryLock);
}
