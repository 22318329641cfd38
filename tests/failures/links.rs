//! Ports, addresses and devices that come and go. Each test that harms a link has its own.

use std::thread;
use std::time::Instant;

use safe_rdma::ErrorKind::*;
use safe_rdma::*;

use crate::common::*;
use crate::requests::{failed, impatient};

/// Brings both ends up. Taking one down forgets the neighbours.
const UP: &str = "ip -batch - <<END
link set own0 up
link set own1 up
neighbour replace 198.51.100.2 dev own0 lladdr 02:00:00:00:01:02
neighbour replace 198.51.100.1 dev own1 lladdr 02:00:00:00:01:01
END";

/// The devices `rxe2` and `rxe3`, on the two ends of a cable of their own.
fn cable() -> Change {
    let make = format!(
        "ip -batch - <<END
link add own0 address 02:00:00:00:01:01 type veth peer name own1 address 02:00:00:00:01:02
address add 198.51.100.1/24 dev own0
address add 198.51.100.2/24 dev own1
END
{UP}
rdma link add rxe2 type rxe netdev own0; rdma link add rxe3 type rxe netdev own1; chmod 666 /dev/infiniband/*"
    );
    change(
        &make,
        "for name in rxe2 rxe3; do rdma link delete $name 2>/dev/null || :; done; ip link delete own0",
    )
}

fn ends(tune: fn(QueuePairBuilder<'static>) -> QueuePairBuilder<'static>) -> (End, End) {
    let domains = ["rxe2", "rxe3"].map(domain);
    for domain in &domains {
        let has_address = |port: Port| port.gids().unwrap().iter().any(|entry| entry.gid.to_ip().is_ipv4());
        eventually("the port is ready", || domain.context().active_port().is_ok_and(has_address));
    }
    let [a, b] = domains.each_ref().map(|domain| tune(QueuePair::builder(domain)).build().unwrap());
    let b = b.connect(&a.endpoint().unwrap()).unwrap();
    let a = a.connect(&b.endpoint().unwrap()).unwrap();
    let [a_domain, b_domain] = domains;
    (End { qp: a, domain: a_domain }, End { qp: b, domain: b_domain })
}

#[test]
fn a_port_that_is_down_names_its_interface() {
    let _cable = cable();
    let _down = change("ip link set own0 down", ":");
    in_child(AS_USER, || {
        let (near, far) = (domain("rxe2"), domain("rxe3"));
        let parts =
            ["cannot use rxe2 port 1", "its interface own0 is", "help: run `sudo ip link set own0 up`"];
        says(&QueuePair::builder(&near).build().unwrap_err(), PortDown, &parts);
        eventually("the far end notices", || far.context().active_port().is_err());
        says(
            &far.context().active_port().unwrap_err(),
            PortDown,
            &["own1 has no carrier", "check the cable"],
        );
    });
}

#[test]
fn a_link_that_goes_down_ends_the_connection_and_a_new_one_works() {
    let _cable = cable();
    let (mut a, _b) = ends(impatient);
    sh("ip link set own1 down");
    eventually("the near end notices", || a.qp.explain().contains("its port 1 is down"));
    a.qp.post(Message::new(a.holding(b"again"))).unwrap();
    let done = a.next();
    // Soft-RoCE may stop the queue pair at once, where an adapter retries first.
    match done.outcome() {
        Outcome::Flushed(None) => failed(&done, Status::FLUSHED, &["its link went down"]),
        _ => failed(&done, Status::RETRY_EXCEEDED, &["cannot be reached"]),
    }
    contains(&a.qp.explain(), &["is stopped; its port 1 is down"]);
    sh(UP);
    let (mut a, mut b) = ends(|builder| builder);
    b.qp.post_receive(Receive::new(b.empty(8))).unwrap();
    a.qp.post(Message::new(&done.buffer().unwrap()[..])).unwrap();
    assert_eq!(&b.next().finish().unwrap()[..], b"again");
}

#[test]
fn a_removed_device_ends_waits_and_lets_drops_finish() {
    let _cable = cable();
    let (mut a, b) = ends(|builder| builder);
    let stale = a.domain.context().device().clone();
    a.qp.post_receive(Receive::new(a.empty(8))).unwrap();
    // Soft-RoCE's removal waits until the device's last user has let go.
    let removal = thread::spawn(|| sh("rdma link delete rxe2"));
    let start = Instant::now();
    says(&a.qp.wait(PATIENCE).unwrap_err(), DeviceGone, &["rxe2 has been removed", "help: drop everything"]);
    assert!(start.elapsed() < PATIENCE);
    contains(&a.qp.explain(), &["rxe2 has been removed"]);
    drop((a, b));
    removal.join().unwrap();
    says(&stale.open().unwrap_err(), DeviceGone, &["cannot open rxe2: rxe2 has been removed"]);
}

#[test]
fn an_address_that_nobody_has_is_unreachable() {
    let domain = domain("rxe0");
    let mut qp = QueuePair::builder(&domain).build().unwrap();
    qp.post_receive(Receive::new(Buffer::with_capacity(&domain, 8).unwrap())).unwrap();
    let nobody = Endpoint::new(17, 0).unwrap().with_gid("192.0.2.77".parse().unwrap());
    let (error, receives) = qp.connect(&nobody).unwrap_err().into_parts();
    let parts = ["192.0.2.77 is unreachable from 192.0.2.1 on rxe0", "ping -I 192.0.2.1 192.0.2.77"];
    says(&error, Unreachable, &parts);
    assert_eq!(receives.unwrap().len(), 1);
}

#[test]
fn a_hole_in_the_gid_table_lists_the_slots_in_use() {
    let error = QueuePair::builder(domain("rxe0")).gid_index(9).build().unwrap_err();
    says(&error, InvalidInput, &["GID 9 of rxe0 port 1", "empty", "192.0.2.1"]);
}
