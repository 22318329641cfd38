//! Asynchronous events of a port. Those of queues are tested with their queues.

use std::process::Command;

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

fn run(script: &str) -> bool {
    Command::new("sh").args(["-ec", script]).status().unwrap().success()
}

/// A device that no other test uses.
struct Spare;

impl Drop for Spare {
    fn drop(&mut self) {
        run("rdma link delete spare; ip link delete spare0");
    }
}

#[test]
fn a_port_reports_its_addresses_and_its_link() {
    assert_guest();
    let _spare = Spare;
    assert!(run("ip link add spare0 up type dummy; rdma link add spare type rxe netdev spare0"));
    let context = Context::open("spare").unwrap();
    let events = AsyncEvents::new(&context).unwrap();
    let causes = |script: &str, kind| {
        assert!(run(script) && is_readable(&events, PATIENCE));
        let mut all = std::iter::repeat_with(|| events.next_event(PATIENCE).unwrap().unwrap());
        assert_eq!(all.find(|event| event.kind == kind).unwrap().subject, Subject::Port(1));
        while events.next_event(A_MOMENT).unwrap().is_some() {}
        context.port(1).unwrap()
    };
    while events.next_event(A_MOMENT).unwrap().is_some() {}
    let port = causes("ip address add 198.51.100.1/24 dev spare0", AsyncEventKind::GID_CHANGE);
    assert!(port.gids().unwrap().iter().any(|entry| entry.gid == "198.51.100.1".parse().unwrap()));
    assert!(!causes("ip link set spare0 down", AsyncEventKind::PORT_ERROR).is_active());
    assert!(causes("ip link set spare0 up", AsyncEventKind::PORT_ACTIVE).is_active());
}
