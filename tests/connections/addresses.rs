//! The addresses that work, and what is said about those that do not.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use safe_rdma::Error;
use safe_rdma::ErrorKind::*;
use safe_rdma::cm::CmId;
use safe_rdma::net::{Connection, Listener};

use crate::cm::{SOONER_THAN_SIW, on_soft_iwarp};
use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(2);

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
fn ipv4_works_in_both_forms() {
    let (listener, ipv4) = (listener(server_address(), &options()), far().ipv4);
    for host in [ipv4.to_string(), format!("::ffff:{ipv4}")] {
        assert_eq!(reaches(&listener, &host), listener.local_addr());
    }
}

#[test]
fn ipv6_works() {
    let listener = listener((far().ipv6, 0), &options());
    let (client, server) = join(&listener, &options().source((near().ipv6, 0).into()));
    passes(&client, &server);
    assert_eq!(server.peer_addr().ip(), near().ipv6);
}

#[test]
fn a_wildcard_listener_takes_requests_on_every_device() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let listener = listener(wildcard, &options());
        for host in [near().ipv4, far().ipv4] {
            assert_eq!(reaches(&listener, &host.to_string()).ip(), host);
        }
    }
}

#[test]
fn the_usable_ports_are_listed_with_addresses_that_lead_to_them() {
    let usable = safe_rdma::Device::usable().unwrap();
    for node in [near(), far()] {
        let port = usable.iter().find(|port| port.addresses().contains(&node.ipv4));
        let port = port.unwrap_or_else(|| panic!("{} is not in {usable:?}", node.ipv4));
        assert!(port.address().is_ipv4() && (!node.has_ipv6() || port.addresses().contains(&node.ipv6)));
        for &address in port.addresses() {
            let id = CmId::listening((address, 0)).unwrap();
            assert_eq!(id.device_name().as_deref(), Some(port.device().name()));
        }
        assert_eq!(port.rate_gbps(), port.device().open().unwrap().port(port.number()).unwrap().rate_gbps());
    }
}

#[test]
fn a_wildcard_or_loopback_id_has_no_device() {
    for address in ["0.0.0.0:0", "127.0.0.1:0"] {
        let id = match CmId::listening(address) {
            Err(error) if on_soft_iwarp() && address.starts_with("127") => {
                return says(&error, AddressInUse, &["several Soft-iWARP devices", "listen on 0.0.0.0"]);
            }
            outcome => outcome.unwrap(),
        };
        assert_eq!(id.device_name(), None);
        says(&id.context().unwrap_err(), NoDevice, &["no device until", "ask each request"]);
    }
}

#[test]
fn a_foreign_address_lists_the_local_ones() {
    let error = Listener::bind("198.51.100.77:7471").unwrap_err();
    says(&error, AddressNotAvailable, &["198.51.100.77 is not an address of this host", &near().listed()]);
}

#[test]
fn a_port_in_use_says_so() {
    let first = listener(server_address(), &options());
    let wildcard = listener("0.0.0.0:0", &options());
    for port in [first.local_addr().port(), wildcard.local_addr().port()] {
        for ip in [far().ipv4, wildcard.local_addr().ip()] {
            says(&Listener::bind((ip, port)).unwrap_err(), AddressInUse, &["another RDMA listener"]);
        }
    }
}

#[test]
fn nobody_listening_is_not_a_refusal() {
    let address = far().address(7471);
    let ports = if is_iwarp() { "shares TCP's ports" } else { "other ports than TCP" };
    says(&failure(address), NotListening, &[&address.to_string(), "nobody listens", ports]);
}

#[test]
fn a_listener_that_never_accepts_times_out() {
    let mut listener = listener(server_address(), &options());
    let error = within(TIMEOUT + SOONER_THAN_SIW, || failure(listener.local_addr()));
    says(&error, TimedOut, &["does not answer the request"]);
    if is_iwarp() {
        // A request cannot be withdrawn there, so the server finds out by accepting it.
        let outcome = listener.next_request().unwrap().accept().and_then(|server| server.receive());
        assert_eq!(outcome.unwrap_err().kind(), ConnectionLost);
    }
    // The request that was given up is passed over.
    thread::sleep(BRIEF);
    listener.set_timeout(BRIEF);
    says(&listener.accept().unwrap_err(), TimedOut, &["no request came"]);
}

#[cfg(feature = "tokio")]
#[test]
fn tokio_times_out_without_waiting_for_teardown() {
    let (listener, options) = (listener(server_address(), &options()), options().connect_timeout(TIMEOUT));
    within(TIMEOUT + SOONER_THAN_SIW, || {
        on_tokio::on_one_thread(async {
            let outcome = safe_rdma::tokio::Connection::connect_with(listener.local_addr(), &options).await;
            says(&outcome.unwrap_err(), TimedOut, &["does not answer the request"]);
        });
    });
}

#[test]
fn an_address_in_the_wrong_form_shows_the_right_one() {
    let Node { host, ipv4, .. } = far();
    for address in [ipv4.to_string(), String::new(), format!("{host}:port"), format!("{ipv4}:70000")] {
        says(&failure(address), InvalidInput, &["host:port"]);
    }
    says(&failure(far().address(0)), InvalidInput, &["port 0"]);
}

/// The simulated hosts have no names.
mod not_simulated {
    use super::*;

    #[test]
    fn a_host_name_works_in_either_letter_case() {
        let name = &far().host;
        let listener = listener(format!("{name}:0"), &options());
        assert_eq!(listener.local_addr().ip(), far().ipv4);
        for host in [name, &name.to_uppercase()] {
            assert_eq!(reaches(&listener, host), listener.local_addr());
        }
    }

    #[cfg(feature = "tokio")]
    #[test]
    fn tokio_looks_a_host_name_up() {
        use safe_rdma::tokio::{Connection, Listener};

        on_tokio::on_one_thread(async {
            let listener = Listener::bind(server_address()).await.unwrap();
            let name = (far().host.as_str(), listener.local_addr().port());
            let (client, _server) = tokio::try_join!(Connection::connect(name), listener.accept()).unwrap();
            assert_eq!(client.peer_addr(), listener.local_addr());
        });
    }
}

/// These explanations come from the kernel's routing table, and from its list of RDMA interfaces.
mod in_guest {
    use super::*;

    #[track_caller]
    fn says_what_would_work(error: &Error) {
        says(error, NoDevice, &[&near().listed(), &far().listed()]);
        assert_eq!(error.to_string().contains("connect by endpoint"), !is_iwarp(), "{error}");
    }

    #[test]
    fn only_iwarp_shares_its_ports_with_tcp() {
        assert_guest();
        let tcp = std::net::TcpListener::bind(server_address()).unwrap();
        let outcome = Listener::bind(tcp.local_addr().unwrap());
        assert_eq!(outcome.is_err(), is_iwarp());
        if let Err(error) = outcome {
            says(&error, AddressInUse, &["a TCP socket has it"]);
            says(&failure(tcp.local_addr().unwrap()), TimedOut, &["no TCP server may have that one"]);
        }
    }

    #[test]
    fn connecting_to_loopback_says_what_would_work() {
        assert_guest();
        let listener = listener("0.0.0.0:0", &options());
        for host in ["localhost", "0.0.0.0"] {
            let error = failure((host, listener.local_addr().port()));
            says(&error, NoDevice, &["through lo, which has no active RDMA device"]);
            says_what_would_work(&error);
        }
    }

    #[test]
    fn an_interface_without_rdma_is_named_with_those_that_would_work() {
        assert_guest();
        let _dummy = change(
            "ip link add plain0 type dummy; ip address add 203.0.113.1/24 dev plain0; ip link set plain0 up",
            "ip link delete plain0",
        );
        let bound = Listener::bind("203.0.113.1:7471").unwrap_err();
        says(&bound, NoDevice, &["203.0.113.1 is on plain0, which has no active RDMA device"]);
        says_what_would_work(&bound);
        for address in ["203.0.113.1:7471", "203.0.113.9:7471"] {
            let error = failure(address);
            says(&error, NoDevice, &[address, "through plain0, which has no active RDMA device"]);
            says_what_would_work(&error);
        }
    }

    #[test]
    fn no_route_and_no_arp_answer_are_told_apart() {
        assert_guest();
        says(&failure("198.51.100.77:7471"), Unreachable, &["there is no route to 198.51.100.77"]);
        let absent = ABSENT_NEIGHBOUR;
        let parts = [&format!("{absent} does not answer on net")[..], &format!("ping {absent}")];
        says(&failure((absent, 7471)), Unreachable, &parts);
    }
}
