//! Which fabric and which node a call means, and that fabrics never meet.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Barrier;

use safe_rdma::cm::{CmId, EventChannel};

use crate::*;

#[test]
fn fabrics_use_the_same_port_side_by_side() {
    let all_listen = Barrier::new(16);
    thread::scope(|scope| {
        for number in 0..16 {
            let all_listen = &all_listen;
            scope.spawn(move || {
                let two = Two::connectx();
                let listener = Listener::bind((two.b.address(), 7471));
                all_listen.wait();
                let accepting = thread::spawn(move || listener?.accept());
                let client = Connection::connect((two.b.address(), 7471)).unwrap();
                let server = accepting.join().unwrap().unwrap();
                assert_eq!(lend_and_fill(&client, &server, &[number; 100]).unwrap(), [number; 100]);
            });
        }
    });
}

#[test]
fn nothing_is_left_once_the_program_has_dropped_it_all() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new()).unwrap();
    lend_and_fill(&client, &server, b"bytes").unwrap();
    assert!(two.fabric.objects() > 0 && two.a.pinned_bytes() > 0);
    drop((client, server));
    assert_eq!((two.fabric.objects(), two.a.pinned_bytes(), two.b.pinned_bytes()), (0, 0, 0));
}

#[test]
fn objects_outlive_their_fabric() {
    let (client, server) = Two::connectx().connections(&Options::new()).unwrap();
    assert_eq!(lend_and_fill(&client, &server, b"still here").unwrap(), b"still here");
}

#[test]
fn a_node_is_found_by_its_name_and_by_both_addresses() {
    let two = Two::connectx();
    let context = Context::open(two.b.name()).unwrap();
    assert!(context.device().is_simulated());
    assert_eq!(context.name(), two.b.name());
    for address in [two.b.address(), two.b.ipv6_address()] {
        assert_eq!(Listener::bind((address, 0)).unwrap().context().unwrap().name(), two.b.name());
    }
    let names: Vec<_> = two.fabric.nodes().iter().map(|node| node.name().to_owned()).collect();
    assert_eq!(names, [two.a.name(), two.b.name()]);
}

#[test]
fn an_entered_thread_sees_only_its_node_until_it_leaves() {
    let two = Two::connectx();
    let seen = || Device::list().unwrap().iter().map(|device| device.name().to_owned()).collect::<Vec<_>>();
    let _on_a = two.a.enter();
    {
        let _on_b = two.b.enter();
        assert_eq!(seen(), [two.b.name()]);
        assert_eq!(Context::open_default().unwrap().name(), two.b.name());
    }
    assert_eq!(seen(), [two.a.name()]);
    says(&Listener::bind((two.b.address(), 0)).unwrap_err(), ErrorKind::AddressNotAvailable, &[]);
}

#[test]
fn a_wildcard_listener_stays_on_its_node_and_a_connection_leaves_from_the_chosen_one() {
    let two = Two::connectx();
    let c = two.fabric.add(Adapter::connectx());
    let listener = {
        let _on_b = two.b.enter();
        Listener::bind((Ipv4Addr::UNSPECIFIED, 7471)).unwrap()
    };
    let accepting = thread::spawn(move || [(); 3].map(|()| listener.accept().unwrap()));
    says(&Connection::connect((c.address(), 7471)).unwrap_err(), ErrorKind::NotListening, &[]);

    let server = SocketAddr::from((two.b.address(), 7471));
    let _first = Connection::connect(server).unwrap();
    let _named = Connection::connect_with(server, &Options::new().source((c.address(), 0).into())).unwrap();
    let _on_c = c.enter();
    let _entered = Connection::connect(server).unwrap();
    let peers = accepting.join().unwrap().map(|accepted| accepted.peer_addr().ip());
    assert_eq!(peers, [two.a.address(), c.address(), c.address()]);
}

#[test]
fn another_fabric_and_another_kind_of_link_are_out_of_reach() {
    let (ours, theirs) = (Two::connectx(), Two::connectx());
    let infiniband = ours.fabric.add(Adapter::connectx_infiniband());
    let options =
        Options::new().source((ours.a.address(), 0).into()).connect_timeout(Duration::from_millis(50));
    for (node, kind) in [(&theirs.b, ErrorKind::InvalidInput), (&infiniband, ErrorKind::Unreachable)] {
        let listener = Listener::bind((node.address(), 0)).unwrap();
        let error = Connection::connect_with(listener.local_addr(), &options).unwrap_err();
        says(&error, kind, &["240.0."]);
    }
}

#[test]
fn objects_of_two_fabrics_do_not_mix() {
    let (ours, theirs) = (Two::connectx(), Two::connectx());
    let (mut near, far) = ours.ends(|builder| builder);
    let (stranger, _) = theirs.ends(|builder| builder);
    let target = far.holding(b"----").expose(WriteOnly).unwrap();
    let refused = near.qp.post(Write::new(stranger.holding(b"data"), target.remote())).unwrap_err();
    says(&refused.into(), ErrorKind::InvalidInput, &["domain"]);

    let queue = Arc::new(CompletionQueue::new(Arc::new(theirs.a.open().unwrap()), 256).unwrap());
    let built = QueuePair::builder(&near.domain).completion_queue(&queue).build();
    says(&built.unwrap_err(), ErrorKind::InvalidInput, &[]);

    let options = Options::new().domain(stranger.domain.clone());
    let listener = Listener::bind((ours.b.address(), 0)).unwrap();
    says(
        &Connection::connect_with(listener.local_addr(), &options).unwrap_err(),
        ErrorKind::InvalidInput,
        &[],
    );

    let _on_theirs = theirs.a.enter();
    let mut id = CmId::new(&EventChannel::new().unwrap(), 0).unwrap();
    says(&id.bind((ours.b.address(), 0).into()).unwrap_err(), ErrorKind::InvalidInput, &["Node::enter"]);
}

#[tokio::test]
async fn async_connections_work_on_a_runtime_with_one_thread() {
    use safe_rdma::tokio::{Connection, Listener};

    let two = Two::connectx();
    let listener = Listener::bind((two.b.address(), 0)).await.unwrap();
    let (client, server) = tokio::join!(Connection::connect(listener.local_addr()), listener.accept());
    let (client, server) = (client.unwrap(), server.unwrap());
    client.send_bytes(b"ping").await.unwrap();
    assert_eq!(&server.receive().await.unwrap()[..], b"ping");
    two.b.kill();
    says(&client.closed().await, ErrorKind::ConnectionLost, &[]);
}

#[test]
fn nodes_can_be_left_in_any_order() {
    let two = Two::connectx();
    let (on_a, on_b) = (two.a.enter(), two.b.enter());
    drop(on_a);
    assert_eq!(Context::open_default().unwrap().name(), two.b.name());
    let _on_a = two.a.enter();
    drop(on_b);
    assert_eq!(Context::open_default().unwrap().name(), two.a.name());
}

#[test]
fn a_node_can_be_entered_while_its_thread_ends() {
    struct OpensWhenDropped(Node, std::sync::mpsc::Sender<Result<Context>>);
    impl Drop for OpensWhenDropped {
        fn drop(&mut self) {
            let _on_it = self.0.enter();
            self.1.send(Context::open_default()).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<OpensWhenDropped>> = const { std::cell::Cell::new(None) });
    let (two, (sender, opened)) = (Two::connectx(), std::sync::mpsc::channel());
    let node = two.b.clone();
    thread::spawn(move || {
        LAST.set(Some(OpensWhenDropped(node.clone(), sender)));
        node.open().unwrap();
    });
    assert_eq!(opened.recv().unwrap().unwrap().name(), two.b.name());
}

#[tokio::test]
async fn an_async_connection_leaves_from_the_entered_node() {
    use safe_rdma::tokio::{Connection, Listener};

    let two = Two::connectx();
    let listener = Listener::bind((two.a.address(), 0)).await.unwrap();
    let _on_b = two.b.enter();
    let (client, _server) =
        tokio::try_join!(Connection::connect(listener.local_addr()), listener.accept()).unwrap();
    assert_eq!(client.local_addr().ip(), two.b.address());
}

#[test]
fn the_names_of_a_dropped_fabric_do_not_lead_to_the_real_host() {
    let node = Fabric::new().add(Adapter::connectx());
    let (name, addresses) = (node.name().to_owned(), [node.address(), node.ipv6_address()]);
    drop(node);
    says(&Context::open(&name).unwrap_err(), ErrorKind::NoDevice, &["has been dropped"]);
    for address in addresses {
        says(&Listener::bind((address, 0)).unwrap_err(), ErrorKind::NoDevice, &["has been dropped"]);
    }
}

#[test]
#[should_panic = "is in another fabric"]
fn a_link_to_another_fabric_cannot_be_cut() {
    let (ours, theirs) = (Two::connectx(), Two::connectx());
    ours.fabric.cut(&ours.a, &theirs.b);
}

#[test]
fn a_host_lists_its_usable_port_or_says_why_it_has_none() {
    let fabric = Fabric::new();
    let usable_on = |node: &Node| {
        let _entered = node.enter();
        Device::usable()
    };
    for adapter in
        [Adapter::connectx(), Adapter::connectx_infiniband(), Adapter::iwarp(), Adapter::omni_path()]
    {
        let node = fabric.add(adapter);
        let [port] = &usable_on(&node).unwrap()[..] else { panic!("{node:?} has one port") };
        assert_eq!((port.device().name(), port.number(), port.numa_node()), (node.name(), 1, None));
        assert_eq!(port.addresses(), [node.address(), node.ipv6_address()]);
        node.fail_next(Call::Open, libc::EACCES);
        assert_eq!(usable_on(&node).unwrap_err().errno(), Some(libc::EACCES));
        node.unplug();
        says(&usable_on(&node).unwrap_err(), ErrorKind::NoDevice, &[]);
    }
    says(&usable_on(&fabric.add(Adapter::efa())).unwrap_err(), ErrorKind::Unsupported, &["EFA", "use TCP"]);
    assert_eq!(fabric.objects(), 0);
}
