//! What a listener binds, and what its connections share.

use std::net::SocketAddr;

use safe_rdma::cm::CmId;

use crate::*;

#[test]
fn a_loopback_address_is_refused_in_every_form() {
    let two = Two::connectx();
    let _on_b = two.b.enter();
    let parts = ["open to the whole network", &two.b.address().to_string(), "0.0.0.0", "`peer_addr`"];
    for address in ["127.0.0.1:0", "127.8.9.10:7471", "[::1]:0", "[::ffff:127.0.0.1]:0", "localhost:0"] {
        says(&Listener::bind(address).unwrap_err(), ErrorKind::InvalidInput, &parts);
    }
    assert!(CmId::listening("127.0.0.1:0").unwrap().local_addr().unwrap().ip().is_loopback());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn tokio_refuses_a_loopback_address_too() {
    let two = Two::connectx();
    let _on_b = two.b.enter();
    let error = safe_rdma::tokio::Listener::bind("localhost:0").await.unwrap_err();
    says(&error, ErrorKind::InvalidInput, &["open to the whole network"]);
}

#[test]
fn among_several_addresses_the_loopback_ones_are_passed_over() {
    let two = Two::connectx();
    let addresses: [SocketAddr; 2] = [([127, 0, 1, 1], 7471).into(), (two.b.address(), 7471).into()];
    let listener = Listener::bind(&addresses[..]).unwrap();
    assert_eq!(listener.local_addr(), addresses[1]);
    says(&Listener::bind(&addresses[..]).unwrap_err(), ErrorKind::AddressInUse, &[]);
}
