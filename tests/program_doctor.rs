//! `rdma-doctor` on the guest's real sysfs.

mod common;

use std::process::Command;

use common::{change, contains, far, near};
use serde_json::Value;

/// The exit status and the report, with `rdma-doctor` started behind `prefix`.
fn doctor(prefix: &str) -> (Option<i32>, Value) {
    let output = Command::new("sh").args(["-c", &format!("{prefix} rdma-doctor --json")]).output().unwrap();
    let report = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("no report (run `cargo build -p rdma-doctor` first): {output:?}"));
    (output.status.code(), report)
}

fn codes<'a>(report: &'a Value, severity: &str) -> Vec<&'a str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["severity"] == severity).map(|f| f["code"].as_str().unwrap()).collect()
}

fn as_user(memlock: &str) -> String {
    format!("prlimit --memlock={memlock} setpriv --reuid 1000 --regid 1000 --clear-groups")
}

#[test]
fn the_healthy_guest_has_no_error_and_no_warning() {
    for prefix in [String::new(), as_user("unlimited")] {
        let (status, report) = doctor(&prefix);
        let names: Vec<_> =
            report["devices"].as_array().unwrap().iter().map(|device| &device["name"]).collect();
        assert_eq!(names, [&near().device[..], &far().device[..]]);
        assert_eq!((status, codes(&report, "error"), codes(&report, "warning")), (Some(0), vec![], vec![]));
    }
}

#[test]
fn each_adapter_has_its_interface_and_subnet() {
    let (_, report) = doctor("");
    for (index, node) in [near(), far()].into_iter().enumerate() {
        let device = &report["devices"][index];
        let interface = &device["ports"][0]["interfaces"][0];
        assert_eq!(
            [&interface["name"], &interface["subnets"][0]],
            [&node.interface[..], "192.0.2.0/24"],
            "{device}"
        );
        assert_eq!(device["iwarp"], node.device.starts_with("siw"));
    }
}

#[test]
fn a_user_who_may_pin_nothing_gets_an_error() {
    let (status, report) = doctor(&as_user("0"));
    assert_eq!((status, codes(&report, "error")), (Some(1), vec!["memlock-low"]));
}

/// The fix of the finding with this code.
fn fix<'a>(report: &'a Value, code: &str) -> &'a str {
    let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == code);
    finding.unwrap_or_else(|| panic!("no {code} in {report:#}"))["fix"].as_str().unwrap()
}

#[test]
fn a_pod_without_the_interface_is_told_how_to_get_one() {
    let (_, report) = doctor(
        "unshare -n -m sh -ec 'mount -t sysfs sys /sys; mkdir -p /run; mount -t tmpfs run /run
         mkdir -p /run/secrets/kubernetes.io; ip link add eth0 type dummy; ip link set eth0 up
         ip address add 198.51.100.5/24 dev eth0; exec \"$@\"' sh",
    );
    assert_eq!(codes(&report, "warning"), ["no-ip-address"; 2], "{report:#}");
    contains(fix(&report, "no-ip-address"), &["hostNetwork: true"]);
}

#[test]
fn the_namespace_mode_is_busy_until_what_the_fix_names_has_stopped() {
    // The kernel frees a namespace a little after its last process.
    let set = |mode| {
        format!(
            "for _ in $(seq 100); do rdma system set netns {mode} 2>/dev/null && exit; sleep 0.1; done; false"
        )
    };
    let _mode = change(&set("exclusive"), &set("shared"));
    let (status, report) = doctor(
        "unshare -n -m sh -ec 'mount -t sysfs sys /sys
         nsenter -t 1 -n rdma system set netns shared 2>&1 | grep -q busy; exec \"$@\"' sh",
    );
    assert_eq!((status, codes(&report, "error")), (Some(1), vec!["netns-exclusive"]));
    contains(
        fix(&report, "netns-exclusive"),
        &["first stop every container", "rdma system set netns shared"],
    );
}
