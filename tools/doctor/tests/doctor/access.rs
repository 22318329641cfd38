//! Device nodes and limits, wherever the process runs.

use std::os::unix::fs::MetadataExt;

use safe_rdma::host::Code;

use crate::machine::{Machine, NODE};

#[test]
fn device_node_missing() {
    let host = Machine::roce();
    host.remove(NODE).gets("error device-node-missing", &["mknod -m 666 /dev/infiniband/uverbs0 c 231 192"]);
    assert_eq!(host.host().device_node("hca0"), Some("/dev/infiniband/uverbs0".into()));
    assert_eq!(host.host().device_node_finding("hca0").unwrap().code, Code::DeviceNodeMissing);
    host.put("proc/self/cgroup", "0::/system.slice/osd.service")
        .gets("error device-node-missing", &["PrivateDevices"]);
    host.put(".dockerenv", "").remove("dev");
    host.gets("error device-node-missing, warning device-node-missing", &["--device"]);
}

#[test]
fn a_container_may_be_given_one_adapter_of_two() {
    let host = Machine::roce();
    host.fill("sys/class", "infiniband/mlx5_1/node_type=1: CA;infiniband_verbs/uverbs1/ibdev=mlx5_1");
    host.put(".dockerenv", "").gets("note device-node-missing", &["uverbs1"]);
}

#[test]
fn device_permission() {
    let host = Machine::roce();
    host.node(NODE, 0o664).gets("error device-permission", &["0664", "udev"]);
    let node = host.path(NODE).metadata().unwrap();
    host.status(&format!("Groups:\t7 {}", node.gid())).gets("", &[]);
    host.node(NODE, 0o600).gets("error device-permission", &["0600"]);
    host.status(&format!("Uid:\t1\t1\t1\t{}", node.uid())).gets("", &[]);
    host.status("CapEff:\t0000000000000002").gets("", &[]);
    assert_eq!(host.host().device_node_finding("hca0"), None);
}

#[test]
fn a_snapshot_keeps_owners_and_what_opening_gave() {
    let host = Machine::roce();
    let saved = |line| host.put("rdma-doctor.snapshot", &format!("rdma-doctor snapshot 1\nuverbs0 {line}"));
    saved("20660 0 777 13").gets("error device-permission", &["usermod -aG 777"]);
    saved("20666 0 0 1").gets("error device-permission", &["device cgroup"]);
    // An access list let the process in.
    saved("20660 0 777 0").gets("", &[]);
}

#[test]
fn memlock_low_names_the_fix_for_the_place() {
    for (cgroup, fix) in [
        ("0::/user.slice/user-1.slice/user@1.service/app.slice/vte-spawn-1.scope", "limits.d"),
        ("0::/system.slice/ssh.service", "limits.d"),
        ("0::/system.slice/docker.service", "systemctl edit docker.service"),
        ("4:rdma:/\n1:name=systemd:/system.slice/osd@1.service", "systemctl edit osd@1.service"),
        ("0::/user.slice/user-1.slice/user@1.service/app.slice/a.service", "systemctl --user edit a.service"),
        ("0::/system.slice/docker-1f.scope", "docker run --ulimit"),
        ("0::/machine.slice/libpod-1f.scope", "podman run --ulimit"),
        ("0::/kubepods.slice/kubepods-pod1.slice/docker-1f.scope", "securityContext"),
        ("0::/system.slice/slurmstepd.scope/job_7/step_0", "PropagateResourceLimitsExcept"),
        ("3:cpuset:/slurm/uid_1/job_7", "PropagateResourceLimitsExcept"),
    ] {
        let host = Machine::roce();
        host.memlock("8388608", "8388608")
            .put("proc/self/cgroup", cgroup)
            .gets("warning memlock-low", &["8 MiB", fix]);
    }
}

#[test]
fn memlock_low_weighs_both_limits_and_the_capability() {
    let host = Machine::roce();
    host.memlock("8589934592", "8589934592").gets("", &[]);
    host.memlock("65536", "unlimited").gets("error memlock-low", &["64 KiB", "ulimit -S -l unlimited"]);
    host.status("VmPin:\t  16 kB");
    assert_eq!(host.host().process().memlock().available(), Some(48 << 10));
    host.memlock("0", "65536").gets("error memlock-low", &["0 B", "log in again"]);
    assert!(host.host().process().memlock_fix(4096).contains("ulimit -S -l 64"));
    host.status("CapEff:\t0000000000004000").gets("", &[]);
    host.put("proc/self/uid_map", "0 100000 65536").gets("error memlock-low", &["user namespace"]);
    host.status("CapBnd:\t00000000a80465fb")
        .put(".dockerenv", "")
        .gets("error memlock-low", &["not effective"]);
}

#[test]
fn in_a_user_namespace_the_limit_is_lifted_from_outside() {
    let host = Machine::roce();
    host.memlock("65536", "65536").put("proc/self/uid_map", "0 100000 65536");
    for (cgroup, fix) in [
        ("0::/", "outside it"),
        ("0::/system.slice/osd.service", "on the host"),
        ("0::/docker/1f", "rootless daemon"),
        ("0::/kubepods/pod1", "LimitMEMLOCK"),
    ] {
        host.put("proc/self/cgroup", cgroup).gets("error memlock-low", &[fix]).is_not_told("IPC_LOCK");
    }
}

#[test]
fn an_adapter_that_ib_uverbs_does_not_offer() {
    let host = Machine::roce();
    host.remove("sys/class/infiniband_verbs/uverbs0").put("sys/class/infiniband_verbs/abi_version", "6");
    host.gets("error device-node-missing", &["hca0", "made no device"]);
}

#[test]
fn cgroup_limit() {
    let host = Machine::roce();
    host.put("sys/fs/cgroup/user.slice/rdma.max", "hca0 hca_handle=max hca_object=max\ngone hca_handle=0")
        .gets("", &[]);
    host.put("sys/fs/cgroup/user.slice/rdma.max", "hca0 hca_handle=2 hca_object=max")
        .gets("note cgroup-limit", &[]);
    host.put("sys/fs/cgroup/user.slice/rdma.current", "hca0 hca_handle=2 hca_object=9");
    host.gets("error cgroup-limit", &["hca_handle=2", "tee /sys/fs/cgroup/user.slice/rdma.max"]);
    host.put("proc/self/cgroup", "5:rdma:/jobs\n0::/")
        .put("sys/fs/cgroup/rdma/jobs/rdma.max", "hca0 hca_object=10");
    host.gets("warning cgroup-limit", &["hca_object=10"]);
}
