//! `rdma-doctor` on the guest's real sysfs.

mod common;

use std::process::Command;

use common::{far, near};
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
