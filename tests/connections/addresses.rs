//! The addresses that work, and what is said about those that do not.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use safe_rdma::Error;
use safe_rdma::ErrorKind::*;
use safe_rdma::cm::CmId;
use safe_rdma::net::{Connection, Listener};

use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(2);
const WOULD_WORK: [&str; 3] = ["192.0.2.1 (net0)", "192.0.2.2 (net1)", "connect by endpoint"];

#[track_caller]
fn failure(address: impl std::net::ToSocketAddrs) -> Error {
    let options = options().connect_timeout(TIMEOUT);
    // Working out the cause reads sysfs, which takes seconds in a busy emulator.
    within(TIMEOUT + PATIENCE / 2, || Connection::connect_with(address, &options).unwrap_err())
}

/// Connects to `host` on the listener's port, and returns the address that the server sees.
fn reaches(listener: &Listener, host: &str) -> SocketAddr {
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept().unwrap());
        let client = Connection::connect_with((host, listener.local_addr().port()), &options()).unwrap();
        let server = server.join().unwrap();
        passes(&client, &server);
        passes(&server, &client);
        assert_eq!((client.local_addr(), client.peer_addr()), (server.peer_addr(), server.local_addr()));
        server.local_addr()
    })
}

#[test]
fn ipv4_and_host_names_work() {
    let listener = listener("node1:0", &options());
    for host in ["192.0.2.2", "::ffff:192.0.2.2"] {
        assert_eq!(reaches(&listener, host), listener.local_addr());
    }
    for host in ["node1", "NODE1"] {
        assert_eq!(reaches(&listener, host), listener.local_addr());
    }
}

#[test]
fn ipv6_works() {
    let listener = listener("[2001:db8::2]:0", &options());
    let (client, server) = join(&listener, &options().source("[2001:db8::1]:0".parse().unwrap()));
    passes(&client, &server);
    assert_eq!(server.peer_addr().ip().to_string(), "2001:db8::1");
}

#[test]
fn a_wildcard_listener_takes_requests_on_every_device() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let listener = listener(wildcard, &options());
        for host in ["192.0.2.1", "192.0.2.2"] {
            assert_eq!(reaches(&listener, host).ip().to_string(), host);
        }
    }
}

#[test]
fn a_wildcard_or_loopback_id_has_no_device() {
    for address in ["0.0.0.0:0", "127.0.0.1:0"] {
        let id = CmId::listening(address).unwrap();
        assert_eq!(id.device_name(), None);
        says(&id.context().unwrap_err(), NoDevice, &["no device until", "ask each request"]);
    }
}

#[test]
fn connecting_to_loopback_says_what_would_work() {
    let listener = listener("0.0.0.0:0", &options());
    for host in ["localhost", "0.0.0.0"] {
        let error = failure((host, listener.local_addr().port()));
        says(&error, NoDevice, &["through lo, which has no active RDMA device"]);
        says(&error, NoDevice, &WOULD_WORK);
    }
}

#[test]
fn an_interface_without_rdma_is_named_with_those_that_would_work() {
    let _dummy = change(
        "ip link add plain0 type dummy; ip address add 203.0.113.1/24 dev plain0; ip link set plain0 up",
        "ip link delete plain0",
    );
    let bound = Listener::bind("203.0.113.1:7471").unwrap_err();
    says(&bound, NoDevice, &["203.0.113.1 is on plain0, which has no active RDMA device"]);
    says(&bound, NoDevice, &WOULD_WORK);
    for address in ["203.0.113.1:7471", "203.0.113.9:7471"] {
        let error = failure(address);
        says(&error, NoDevice, &[address, "through plain0, which has no active RDMA device"]);
        says(&error, NoDevice, &WOULD_WORK);
    }
}

#[test]
fn a_foreign_address_lists_the_local_ones() {
    let error = Listener::bind("192.0.2.77:7471").unwrap_err();
    says(&error, AddressNotAvailable, &["192.0.2.77 is not an address of this host", "192.0.2.1 (net0)"]);
}

#[test]
fn a_port_in_use_says_so() {
    let first = listener(SERVER, &options());
    says(&Listener::bind(first.local_addr()).unwrap_err(), AddressInUse, &["another RDMA listener"]);
}

#[test]
fn no_route_and_no_arp_answer_are_told_apart() {
    says(&failure("198.51.100.77:7471"), Unreachable, &["there is no route to 198.51.100.77"]);
    says(&failure("192.0.2.77:7471"), Unreachable, &["192.0.2.77 does not answer on net", "ping 192.0.2.77"]);
}

#[test]
fn nobody_listening_is_not_a_refusal() {
    says(&failure("192.0.2.2:7471"), NotListening, &["192.0.2.2:7471", "nobody listens"]);
}

#[test]
fn a_listener_that_never_accepts_times_out() {
    let mut listener = listener(SERVER, &options());
    says(&failure(listener.local_addr()), TimedOut, &["does not answer the request"]);
    // The request that was given up is passed over.
    thread::sleep(BRIEF);
    listener.set_timeout(BRIEF);
    says(&listener.accept().unwrap_err(), TimedOut, &["no request came"]);
}

#[test]
fn an_address_in_the_wrong_form_shows_the_right_one() {
    for address in ["192.0.2.2", "", "node1:port", "192.0.2.2:70000"] {
        says(&failure(address), InvalidInput, &["host:port"]);
    }
    says(&failure("192.0.2.2:0"), InvalidInput, &["port 0"]);
}
