//! Each fault gives the statuses, events and errors that hardware would.

use crate::*;

#[test]
fn held_requests_happen_on_release_and_use_up_no_retries() {
    let two = Two::connectx();
    let (mut near, far) = two.ends(|builder| builder);
    let target = far.holding(b"----").expose(WriteOnly).unwrap();
    two.fabric.hold();
    near.qp.post(Write::new(near.holding(b"data"), target.remote())).unwrap();
    two.fabric.exhaust_retries();
    assert!(near.is_quiet());

    two.fabric.release();
    assert_eq!(&target.revoke().unwrap()[..], b"data");
    near.qp.wait(Duration::ZERO).unwrap().check().unwrap();
}

#[test]
fn a_write_that_is_held_past_its_revocation_changes_nothing() {
    let two = Two::connectx();
    let (mut near, far) = two.ends(|builder| builder);
    let target = far.holding(b"----").expose(WriteOnly).unwrap();
    two.fabric.hold();
    near.qp.post(Write::new(near.holding(b"late"), target.remote())).unwrap();
    let kept = target.revoke().unwrap();
    two.fabric.release();
    assert_eq!(near.qp.wait(PATIENCE).unwrap().check().unwrap_err().status(), Some(Status::REMOTE_ACCESS));
    assert_eq!(&kept[..], b"----");
}

#[test]
fn on_a_cut_link_the_first_request_runs_out_of_retries_and_the_rest_are_flushed() {
    let two = Two::connectx();
    let (mut near, far) = two.ends(|builder| builder.ack_timeout(Duration::from_millis(1)).retries(1));
    let target = far.holding(b"----").expose(WriteOnly).unwrap();
    two.fabric.hold();
    for bytes in [b"one.", b"two."] {
        near.qp.post(Write::new(near.holding(bytes), target.remote())).unwrap();
    }
    two.fabric.cut(&two.a, &two.b);
    two.fabric.release();
    let status = Status::RETRY_EXCEEDED;
    for (outcome, bytes) in [(Outcome::Unknown(status), b"one."), (Outcome::Flushed(Some(status)), b"two.")] {
        let done = near.qp.wait(PATIENCE).unwrap();
        assert_eq!(done.outcome(), outcome);
        assert_eq!(&done.into_buffer().unwrap()[..], bytes);
    }
    assert_eq!(&target.revoke().unwrap()[..], b"----");
    assert!(two.a.open().unwrap().port(1).unwrap().is_active());
}

#[test]
fn a_link_that_is_mended_in_time_loses_nothing() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new().ack_timeout(PATIENCE)).unwrap();
    two.fabric.cut(&two.b, &two.a);
    client.send_bytes(b"delayed").unwrap();
    assert!(server.try_receive().unwrap().is_none());
    two.fabric.mend(&two.a, &two.b);
    assert_eq!(&server.receive().unwrap()[..], b"delayed");
}

#[test]
fn retries_can_be_exhausted_without_waiting() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new().ack_timeout(PATIENCE)).unwrap();
    two.fabric.cut(&two.a, &two.b);
    client.send_bytes(b"lost").unwrap();
    two.fabric.exhaust_retries();
    says(&client.try_receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
    server.abort();
}

#[test]
fn a_sleeping_connection_finds_a_cut_link_by_its_keepalive() {
    let two = Two::connectx();
    let short = Duration::from_millis(5);
    let (client, _server) = two.connections(&Options::new().keepalive(short).ack_timeout(short)).unwrap();
    two.fabric.cut(&two.a, &two.b);
    says(&client.receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
}

#[test]
fn a_cut_link_leaves_the_others_working() {
    let two = Two::connectx();
    let c = two.fabric.add(Adapter::connectx());
    two.fabric.cut(&two.a, &c);
    let listener = Listener::bind((c.address(), 0)).unwrap();
    let hurried = Options::new().connect_timeout(Duration::from_millis(50));
    says(
        &Connection::connect_with(listener.local_addr(), &hurried).unwrap_err(),
        ErrorKind::Unreachable,
        &[],
    );
    let (client, server) = two.connections(&Options::new()).unwrap();
    assert_eq!(lend_and_fill(&client, &server, b"fine").unwrap(), b"fine");
}

#[test]
fn an_unplugged_adapter_says_so_and_its_peer_hears_nothing() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new().ack_timeout(PATIENCE)).unwrap();
    let context = two.b.open().unwrap();
    let events = AsyncEvents::new(&context).unwrap();
    two.b.unplug();

    assert_eq!(events.next_event(PATIENCE).unwrap().unwrap().kind, AsyncEventKind::DEVICE_FATAL);
    says(&server.receive().unwrap_err(), ErrorKind::DeviceGone, &[]);
    says(&ProtectionDomain::new(&context).unwrap_err(), ErrorKind::DeviceGone, &[two.b.name()]);
    says(&two.b.open().unwrap_err(), ErrorKind::NoDevice, &["simulated"]);

    client.send_bytes(b"anyone?").unwrap();
    assert!(client.try_receive().unwrap().is_none());
    two.fabric.exhaust_retries();
    says(&client.try_receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
}

#[test]
fn a_killed_peer_gives_loans_back_and_a_new_server_takes_its_port() {
    let two = Two::connectx();
    let address = (two.b.address(), 7471);
    let old = Arc::new(Listener::bind(address).unwrap());
    let accept_one = |listener: Arc<Listener>| thread::spawn(move || listener.accept());
    let accepting = accept_one(old.clone());
    let client = Connection::connect(address).unwrap();
    let old_server = accepting.join().unwrap().unwrap();
    let mut buffer = client.allocate(4).unwrap();
    buffer.extend_from_slice(b"mine").unwrap();
    let loan = client.lend(buffer, ReadOnly, b"get").unwrap();
    old_server.receive().unwrap();

    two.b.kill();
    says(&client.receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
    assert_eq!(&client.revoke(loan).unwrap()[..], b"mine");
    says(&old.accept().unwrap_err(), ErrorKind::DeviceGone, &[]);
    assert!(old_server.receive().is_err());
    says(&Connection::connect(address).unwrap_err(), ErrorKind::NotListening, &[]);

    let accepting = accept_one(Arc::new(Listener::bind(address).unwrap()));
    let client = Connection::connect(address).unwrap();
    let server = accepting.join().unwrap().unwrap();
    assert_eq!(lend_and_fill(&client, &server, b"again").unwrap(), b"again");
}

#[test]
fn the_locked_memory_limit_is_the_nodes_own_and_the_error_has_its_numbers() {
    let two = Two::connectx();
    two.a.limit_locked_memory(64 << 10);
    let domain = domain(&two.a);
    let first = MemoryRegion::new(&domain, 32 << 10).unwrap();
    let error = MemoryRegion::new(&domain, 48 << 10).unwrap_err();
    says(&error, ErrorKind::MemoryLock, &["48 KiB", "64 KiB", "32 KiB", "memlock"]);
    assert_eq!(numbers(&error), [48 << 10, 64 << 10, 32 << 10].map(Some));

    MemoryRegion::new(crate::domain(&two.b), 1 << 20).unwrap();
    drop(first);
    MemoryRegion::new(&domain, 48 << 10).unwrap();
    two.a.limit_locked_memory(0);
    says(&MemoryRegion::new(&domain, 1).unwrap_err(), ErrorKind::MemoryLock, &[]);
}

#[test]
fn a_connection_under_a_low_limit_names_it() {
    let two = Two::connectx();
    two.a.limit_locked_memory(16 << 10);
    let listener = Listener::bind((two.b.address(), 0)).unwrap();
    says(&Connection::connect(listener.local_addr()).unwrap_err(), ErrorKind::MemoryLock, &["16 KiB"]);
}

#[test]
fn only_the_next_call_of_that_kind_on_that_node_fails() {
    let two = Two::connectx();
    two.a.fail_next(Call::Register, libc::ENOMEM);
    MemoryRegion::new(domain(&two.b), 64).unwrap();
    let domain = domain(&two.a);
    let error = MemoryRegion::new(&domain, 64).unwrap_err();
    assert_eq!((error.kind(), error.errno()), (ErrorKind::OutOfResources, Some(libc::ENOMEM)));
    MemoryRegion::new(&domain, 64).unwrap();
}

#[test]
fn each_call_on_the_way_to_a_connection_can_fail_and_leaks_nothing() {
    use Call::*;
    let calls = [Open, MakeDomain, Register, MakeChannel, MakeCompletionQueue, MakeQueuePair];
    for call in calls.into_iter().chain([ModifyQueuePair, PostReceive, Connect]) {
        let two = Two::connectx();
        (0..4).for_each(|_| two.a.fail_next(call, libc::ENOSPC));
        let listener = Listener::bind((two.b.address(), 0)).unwrap();
        let error = Connection::connect(listener.local_addr()).unwrap_err();
        assert_eq!(error.errno(), Some(libc::ENOSPC), "{call:?}: {error}");
        drop(listener);
        assert_eq!(two.fabric.objects(), 0, "{call:?}");
    }
}

#[test]
fn a_server_that_cannot_bind_or_accept_says_why() {
    let two = Two::connectx();
    two.b.fail_next(Call::Bind, libc::EACCES);
    says(&Listener::bind((two.b.address(), 80)).unwrap_err(), ErrorKind::PermissionDenied, &[]);

    two.b.fail_next(Call::Accept, libc::ENOSPC);
    let listener = Listener::bind((two.b.address(), 0)).unwrap();
    let address = listener.local_addr();
    let accepting = thread::spawn(move || listener.next_request()?.accept());
    says(&Connection::connect(address).unwrap_err(), ErrorKind::Refused, &[]);
    assert_eq!(accepting.join().unwrap().unwrap_err().errno(), Some(libc::ENOSPC));
}

#[test]
fn a_post_that_fails_gives_its_buffer_back() {
    for path in [PostingPath::Extended, PostingPath::Classic] {
        let two = Two::connectx();
        let (mut near, far) = two.ends(|builder| builder.posting_path(path));
        let target = far.holding(b"----").expose(WriteOnly).unwrap();
        two.a.fail_next(Call::Post, libc::EINVAL);
        let refused = near.qp.post(Write::new(near.holding(b"data"), target.remote())).unwrap_err();
        assert_eq!(refused.error().errno(), Some(libc::EINVAL), "{path:?}");
        // After a failed `ibv_wr_complete` the queue cannot know what was posted, and keeps it until the close.
        let back = refused.into_inner().or_else(|| near.qp.close().unwrap().pop()?.into_buffer());
        assert_eq!(&back.unwrap()[..], b"data");
        assert_eq!(&target.revoke().unwrap()[..], b"----");
    }
}

#[test]
fn a_key_that_cannot_be_revoked_keeps_its_memory() {
    let two = Two::connectx();
    let (_, far) = two.ends(|builder| builder);
    let exposed = far.holding(b"----").expose(WriteOnly).unwrap();
    two.b.fail_next(Call::Deregister, libc::EBUSY);
    let refused = exposed.revoke().unwrap_err();
    assert_eq!(refused.error().errno(), Some(libc::EBUSY));
    assert_eq!(&refused.into_inner().unwrap().revoke().unwrap()[..], b"----");
}

#[test]
fn a_fake_of_the_users_own_can_make_any_kind_of_error() {
    let error = Error::from(ErrorKind::ConnectionLost);
    assert_eq!((error.kind(), error.errno(), error.help()), (ErrorKind::ConnectionLost, None, None));
    assert!(!error.to_string().is_empty());
}

#[test]
fn a_simulated_port_has_no_counters_and_says_when_it_is_gone() {
    let two = Two::connectx();
    let port = two.a.open().unwrap().port(1).unwrap();
    assert_eq!(port.counters().unwrap().iter().count(), 0);
    two.a.unplug();
    says(&port.counters().unwrap_err(), ErrorKind::DeviceGone, &["counters"]);
}
