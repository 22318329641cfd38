//! A tight limit on locked memory, and an interface without a device.

use crate::common::{assert_guest, near};
use crate::running::*;

#[test]
fn a_sweep_gets_as_far_as_locked_memory_allows() {
    assert_guest();
    let ended = run(&format!("{} write_bw --loopback -a -n 2 --json", with_memlock(8 << 20)));
    let report = ended.failed_with("locked").json();
    assert_eq!(report["results"].as_array().unwrap().last().unwrap()["bytes"], 2 << 20);
    assert_eq!(report["complete"], false);
}

#[test]
fn rdma_cm_explains_an_address_without_a_device() {
    assert_guest();
    let ended = run(&format!("write_bw -R {}", address_without_rdma()));
    assert!(ended.failed_with("RDMA device").stderr.contains(&near().listed()), "{ended:#?}");
}
