//! The kernel's counters of a port.

use safe_rdma::Context;

use crate::support::*;

#[test]
fn a_ports_counters_follow_its_traffic() {
    assert_guest();
    let port = Context::open(&far().device).unwrap().active_port().unwrap();
    let (client, server) = pair(&options());
    let before = port.counters().unwrap();
    assert_eq!(before.get("lifespan"), None);
    (0..5).for_each(|_| passes(&client, &server));
    // The kernel caches them for some milliseconds.
    eventually("the packets are counted", || {
        port.counters().unwrap().since(&before).get("rcvd_pkts") >= Some(5)
    });
}
