//! Faults of one link: holding it, delaying it, and what the connection manager sees of them.

use crate::*;

/// Connected ends whose retries last until a test exhausts them.
fn patient_ends(two: &Two) -> (End, End) {
    two.ends(|builder| builder.ack_timeout(PATIENCE))
}

#[test]
fn a_held_link_uses_up_no_retries_and_leaves_the_others_working() {
    for adapter in [Adapter::connectx(), Adapter::connectx_infiniband(), Adapter::iwarp()] {
        let two = Two::of(adapter.clone());
        let other = Two { fabric: two.fabric.clone(), a: two.a.clone(), b: two.fabric.add(adapter) };
        let (client, server) = two.connections(&Options::new()).unwrap();
        two.fabric.hold_link(&two.b, &two.a);
        client.send_bytes(b"there").unwrap();
        server.send_bytes(b"back").unwrap();
        two.fabric.exhaust_retries();
        let (second, third) = other.connections(&Options::new()).unwrap();
        assert_eq!(lend_and_fill(&second, &third, b"fine").unwrap(), b"fine");
        assert!(server.try_receive().unwrap().is_none() && client.try_receive().unwrap().is_none());

        two.fabric.release_link(&two.a, &two.b);
        assert_eq!(&server.receive().unwrap()[..], b"there");
        assert_eq!(&client.receive().unwrap()[..], b"back");
    }
}

/// Fails over from a delayed link: the writes fail, their queue pair and buffers go, and the target's owner
/// puts newer bytes there. Returns the target's bytes after the release.
fn after_late_writes(destroy_the_target: bool) -> Vec<u8> {
    let two = Two::connectx();
    let (mut near, far) = patient_ends(&two);
    let mut target = far.holding(b"--------").expose(WriteOnly).unwrap();
    two.fabric.delay(&two.a, &two.b);
    near.qp.post(Write::new(near.holding(b"late...."), target.remote())).unwrap();
    near.qp.post(Write::new(&b"LA"[..], target.remote())).unwrap();
    two.fabric.exhaust_retries();
    assert_eq!(near.qp.wait(PATIENCE).unwrap().outcome(), Outcome::Unknown(Status::RETRY_EXCEEDED));
    drop(near);
    let _kept = (!destroy_the_target).then_some(far.qp);
    target.copy_in(0, b"new data").unwrap();
    two.fabric.release_link(&two.a, &two.b);
    target.revoke().unwrap().to_vec()
}

#[test]
fn delayed_writes_corrupt_memory_after_a_failover_unless_their_target_was_destroyed() {
    assert_eq!(after_late_writes(false), b"LAte....");
    assert_eq!(after_late_writes(true), b"new data");
}

#[test]
fn a_delayed_write_of_an_aborted_connection_lands_before_its_disconnect() {
    for adapter in
        [Adapter::connectx(), Adapter::connectx_infiniband(), Adapter::broadcom(), Adapter::iwarp()]
    {
        let two = Two::of(adapter);
        let (client, server) = two.connections(&Options::new()).unwrap();
        let (mut source, mut target) = (client.allocate(4).unwrap(), server.allocate(4).unwrap());
        source.extend_from_slice(b"late").unwrap();
        target.extend_from_slice(b"----").unwrap();
        let target = target.expose(WriteOnly).unwrap();
        two.fabric.delay(&two.a, &two.b);
        let remote = target.remote();
        thread::scope(|scope| {
            let writing = scope.spawn(|| client.write(source, remote).is_err());
            while !writing.is_finished() {
                two.fabric.exhaust_retries();
                thread::yield_now();
            }
            assert!(writing.join().unwrap());
        });
        client.abort();
        two.fabric.release_link(&two.a, &two.b);
        assert_eq!(&target.revoke().unwrap()[..], b"late");
        says(&server.receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
    }
}

#[test]
fn a_delayed_write_changes_nothing_once_its_key_is_revoked_or_its_link_is_cut() {
    for revoke in [true, false] {
        let two = Two::connectx();
        let (mut near, far) = patient_ends(&two);
        let target = far.holding(b"----").expose(WriteOnly).unwrap();
        two.fabric.delay(&two.a, &two.b);
        near.qp.post(Write::new(near.holding(b"late"), target.remote())).unwrap();
        drop(near);
        let kept = if revoke {
            let kept = target.revoke().unwrap();
            two.fabric.release_link(&two.a, &two.b);
            kept
        } else {
            two.fabric.cut(&two.a, &two.b);
            two.fabric.release_link(&two.a, &two.b);
            target.revoke().unwrap()
        };
        assert_eq!(&kept[..], b"----");
    }
}

#[test]
fn a_sender_that_outlasts_a_delay_completes_each_request_once_and_in_order() {
    let two = Two::connectx();
    let (mut near, far) = patient_ends(&two);
    let mut target = far.holding(b"zero").expose(ReadWrite).unwrap();
    for (old, new) in [(b"zero", b"one."), (b"one.", b"two.")] {
        two.fabric.delay(&two.a, &two.b);
        near.qp.post(Read::new(near.holding(b"----"), target.remote())).unwrap();
        near.qp.post(Write::new(near.holding(new), target.remote())).unwrap();
        near.qp.post(Read::new(near.holding(b"----"), target.remote())).unwrap();
        assert!(near.is_quiet());
        two.fabric.release_link(&two.a, &two.b);
        for bytes in [old, new, new] {
            let done = near.qp.wait(Duration::ZERO).unwrap();
            done.check().unwrap();
            assert_eq!(&done.into_buffer().unwrap()[..], bytes);
        }
    }
    target.copy_in(0, b"mine").unwrap();
    drop(near);
    two.fabric.release_link(&two.a, &two.b);
    assert_eq!(&target.revoke().unwrap()[..], b"mine");
}

#[test]
fn a_delayed_answer_lands_only_while_its_reader_awaits_it() {
    for (gives_up, expected) in [(false, &b"then"[..]), (true, b"")] {
        let two = Two::connectx();
        let (mut near, far) = patient_ends(&two);
        let source = far.holding(b"then").expose(ReadOnly).unwrap();
        two.fabric.delay(&two.a, &two.b);
        near.qp.post(Read::new(near.holding(b"----"), source.remote())).unwrap();
        drop((source, far));
        if gives_up {
            two.fabric.exhaust_retries();
        }
        two.fabric.release_link(&two.a, &two.b);
        let done = near.qp.wait(Duration::ZERO).unwrap();
        assert_eq!(done.check().is_err(), gives_up);
        assert_eq!(&done.into_buffer().unwrap()[..], expected);
    }
}

#[test]
fn no_disconnect_and_no_new_connection_gets_through_a_cut_or_a_delay() {
    type Change = fn(&Fabric, &Node, &Node);
    let faults: [(Change, Change); 2] = [(Fabric::cut, Fabric::mend), (Fabric::delay, Fabric::release_link)];
    for (start, end) in faults {
        for adapter in [Adapter::connectx(), Adapter::iwarp()] {
            let two = Two::of(adapter);
            let (client, server) = two.connections(&Options::new()).unwrap();
            start(&two.fabric, &two.a, &two.b);
            client.abort();
            assert!(server.try_receive().unwrap().is_none());
            let listener = Listener::bind((two.b.address(), 0)).unwrap();
            let hurried = Options::new().connect_timeout(Duration::from_millis(20));
            let error = Connection::connect_with(listener.local_addr(), &hurried).unwrap_err();
            says(&error, ErrorKind::Unreachable, &[]);

            end(&two.fabric, &two.a, &two.b);
            says(&server.receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
            let (client, server) = two.connections(&Options::new()).unwrap();
            assert_eq!(lend_and_fill(&client, &server, b"again").unwrap(), b"again");
        }
    }
}
