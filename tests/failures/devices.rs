//! Finding and opening a device.

use std::fs::File;
use std::time::{Duration, Instant};

use safe_rdma::ErrorKind::*;
use safe_rdma::{CompletionChannel, Context, Device};

use crate::common::*;

#[test]
fn an_unreadable_node_is_named_at_once() {
    // With /dev/char there, libibverbs waits 5 s for udev to make another node.
    let _nodes = change(
        "mkdir /dev/char; chmod 600 /dev/infiniband/uverbs0",
        "rmdir /dev/char; chmod 666 /dev/infiniband/uverbs0",
    );
    in_child(AS_USER, || {
        let device = Device::find("rxe0").unwrap();
        let start = Instant::now();
        let error = device.open().unwrap_err();
        println!("answered in {:?}", start.elapsed());
        assert!(start.elapsed() < Duration::from_secs(1));
        let parts =
            ["cannot open rxe0: /dev/infiniband/uverbs0", "mode 0600, owner 0", "uid 1000", "udev rule"];
        says(&error, PermissionDenied, &parts);
        assert_eq!(error.errno(), Some(libc::EACCES));
        assert_eq!(Context::open_default().unwrap().name(), "rxe1");
    });
}

#[test]
fn a_closed_folder_of_nodes_is_named() {
    let _folder = change("chmod 700 /dev/infiniband", "chmod 755 /dev/infiniband");
    in_child(AS_USER, || {
        says(&Device::list().unwrap_err(), PermissionDenied, &["mode 0700", "chmod 755 /dev/infiniband"]);
    });
}

#[test]
fn missing_nodes_explain_an_empty_list() {
    let _nodes = change(
        "mv /dev/infiniband /dev/away; touch /.dockerenv",
        "mv /dev/away /dev/infiniband; rm /.dockerenv",
    );
    in_child(AS_USER, || {
        let parts =
            ["the kernel has rxe0", "node is missing", "help: ", "docker run --device /dev/infiniband"];
        says(&Context::open_default().unwrap_err(), NoDevice, &parts);
    });
}

#[test]
fn one_missing_node_explains_one_missing_device() {
    let _node = change("mv /dev/infiniband/uverbs1 /dev/away", "mv /dev/away /dev/infiniband/uverbs1");
    in_child(AS_USER, || {
        says(&Context::open("rxe1").unwrap_err(), NoDevice, &["uverbs1", "node is missing", "mknod"]);
        says(&Context::open("mlx5_0").unwrap_err(), NoDevice, &["\"mlx5_0\": this host has rxe0"]);
        says(&Context::open("net0").unwrap_err(), NoDevice, &["its RDMA device is rxe0"]);
    });
}

#[test]
fn a_missing_provider_is_blamed_and_an_unreadable_node_is_not() {
    let _provider = change(
        "mv /etc/libibverbs.d /etc/away; chmod 600 /dev/infiniband/uverbs*",
        "mv /etc/away /etc/libibverbs.d; chmod 666 /dev/infiniband/uverbs*",
    );
    in_child(AS_USER, || {
        says(&Device::list().unwrap_err(), NoDevice, &["no rxe provider", "apt install ibverbs-providers"]);
    });
}

#[test]
fn exclusive_namespaces_explain_an_empty_list() {
    // The mode changes only once the child's namespace is gone.
    let _mode = change(
        "rdma system set netns exclusive",
        "for _ in $(seq 100); do rdma system set netns shared 2>/dev/null && exit; sleep 0.1; done; false",
    );
    in_child("unshare -n -m", || {
        let parts = ["exclusive mode", "rdma system set netns shared"];
        let guess = Device::list().unwrap_err();
        says(&guess, NoDevice, &parts);
        contains(guess.reason(), &["probably"]);
        sh("mount -t sysfs sys /sys");
        let error = Device::list().unwrap_err();
        says(&error, NoDevice, &parts);
        contains(error.reason(), &["this one has none"]);
    });
}

#[test]
fn the_cgroup_limits_contexts() {
    let _cgroup = cgroup("rxe0 hca_handle=1");
    in_child(&format!("{IN_CGROUP} {AS_USER}"), || {
        let _first = Context::open("rxe0").unwrap();
        let error = Context::open("rxe0").unwrap_err();
        says(&error, OutOfResources, &["hca_handle=1", "sudo tee /sys/fs/cgroup/job/rdma.max"]);
        assert_eq!(numbers(&error), [Some(1); 3]);
    });
}

#[test]
fn a_process_without_descriptors_is_not_told_that_there_is_no_adapter() {
    in_child("prlimit --nofile=32", || {
        let context = Context::open("rxe0").unwrap();
        let files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let errors = [
            Device::list().unwrap_err(),
            context.device().open().unwrap_err(),
            CompletionChannel::new(&context).unwrap_err(),
        ];
        drop(files);
        for error in errors {
            says(&error, OutOfResources, &["out of file descriptors", "ulimit -n"]);
        }
    });
}
