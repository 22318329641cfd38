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

/// Connects to `listener` at `node`. Returns the client's end, and the server's.
fn join(listener: &Listener, node: &Node) -> (Connection, Connection) {
    let address = (node.address(), listener.local_addr().port());
    let connecting = thread::spawn(move || Connection::connect(address));
    let server = listener.accept().unwrap();
    (connecting.join().unwrap().unwrap(), server)
}

#[test]
fn by_default_each_connection_has_its_own_domain() {
    let two = Two::connectx();
    let listener = Listener::bind((two.b.address(), 0)).unwrap();
    let [first, second] = [(); 2].map(|()| join(&listener, &two.b));
    assert_ne!(first.1.domain().as_raw(), second.1.domain().as_raw());
    says(&listener.domain().unwrap_err(), ErrorKind::InvalidInput, &["`Options::share_domain`"]);
}

#[test]
fn a_pool_from_before_the_first_request_serves_every_connection() {
    let two = Two::connectx();
    let listener = Listener::bind_with((two.b.address(), 0), &Options::new().share_domain(true)).unwrap();
    let pool = BufferPool::new(listener.domain().unwrap(), 1, 8).unwrap();
    for _ in 0..2 {
        let (client, server) = join(&listener, &two.b);
        let mut buffer = pool.try_take().unwrap();
        buffer.extend_from_slice(b"pooled").unwrap();
        server.send(buffer).unwrap();
        assert_eq!(&client.receive().unwrap()[..], b"pooled");
        assert!(Arc::ptr_eq(server.domain(), &listener.domain().unwrap()));
    }
}

#[test]
fn a_domain_of_the_programs_own_wins() {
    let two = Two::connectx();
    let own = domain(&two.b);
    let options = Options::new().share_domain(true).domain(Arc::clone(&own));
    let listener = Listener::bind_with((two.b.address(), 0), &options).unwrap();
    assert!(Arc::ptr_eq(&own, &listener.domain().unwrap()));
    assert!(Arc::ptr_eq(&own, join(&listener, &two.b).1.domain()));
}

#[test]
fn a_listener_keeps_no_domain_or_context_alive() {
    let two = Two::connectx();
    let listener = Listener::bind_with((two.b.address(), 0), &Options::new().share_domain(true)).unwrap();
    let objects = two.fabric.objects();
    drop((join(&listener, &two.b), listener.domain().unwrap()));
    assert_eq!(two.fabric.objects(), objects);
}

#[test]
fn a_wildcard_listener_has_a_domain_for_each_device() {
    crate::environment::with_variable("connectx", || {
        let nodes = Fabric::from_environment().unwrap().unwrap().nodes();
        let listener = Listener::bind_with("0.0.0.0:0", &Options::new().share_domain(true)).unwrap();
        says(&listener.domain().unwrap_err(), ErrorKind::NoDevice, &["ask each request"]);
        let ends = [0, 1, 0, 1].map(|node| join(&listener, &nodes[node]));
        let domains = ends.each_ref().map(|(_, server)| server.domain());
        assert!(Arc::ptr_eq(domains[0], domains[2]) && Arc::ptr_eq(domains[1], domains[3]));
        assert_eq!([0, 1].map(|index| domains[index].context().name()), ["sim0", "sim1"]);

        nodes[1].unplug();
        assert_eq!([0, 1].map(|index| domains[index].context().is_removed()), [false, true]);
        ends.iter().for_each(|(client, server)| [client, server].into_iter().for_each(Connection::abort));
    });
}
