//! Messages, flow control, transfers and closing.

use std::thread;
use std::time::Duration;

use safe_rdma::ErrorKind::*;
use safe_rdma::net::Connection;
use safe_rdma::{ReadWrite, RemoteSlice};

use crate::support::*;

#[test]
fn every_length_up_to_the_peers_limit_arrives() {
    let listener = listener(server_address(), &options().message_size(9000));
    let (client, server) = join(&listener, &from_near(&options().message_size(8)));
    assert_eq!((client.max_message_size(), server.max_message_size()), (9000, 8));
    for len in [0, 1, 8, 4096, 4097, 9000] {
        let bytes = pattern(1, len);
        client.send_bytes(&bytes).unwrap();
        assert_eq!(client.send(holding(&client, &bytes)).unwrap()[..], bytes);
        (0..2).for_each(|_| assert_eq!(server.receive().unwrap()[..], bytes));
    }
    let rejected = server.send(holding(&server, b"nine long")).unwrap_err();
    says(rejected.error(), LimitExceeded, &["9", "8", "message_size"]);
    assert_eq!(&rejected.into_inner().unwrap()[..], b"nine long");
    passes(&client, &server);
}

#[test]
fn a_slow_receiver_slows_the_sender_and_breaks_nothing() {
    let (mut client, mut server) = pair(&options().receive_depth(4));
    (0..4).for_each(|number| client.send_bytes(&[number]).unwrap());
    client.set_timeout(BRIEF);
    let rejected = client.send(holding(&client, &[4])).unwrap_err();
    says(rejected.error(), TimedOut, &["the peer is not reading its messages"]);
    client.set_timeout(PATIENCE);
    thread::scope(|scope| {
        scope.spawn(|| {
            client.send(rejected.into_inner().unwrap()).unwrap();
            (5..40).for_each(|number| client.send_bytes(&[number]).unwrap());
        });
        // Messages that are kept stall nothing.
        let kept: Vec<_> =
            (0..40).map(|_| server.receive().unwrap()).inspect(|_| thread::sleep(BRIEF / 20)).collect();
        assert!(kept.iter().map(|message| message[0]).eq(0..40));
    });
    assert!(server.try_receive().unwrap().is_none());
    server.set_timeout(BRIEF);
    says(&server.receive().unwrap_err(), TimedOut, &["has sent nothing"]);
}

#[test]
fn both_ends_send_at_once_at_every_depth() {
    for (receives, sends, spin) in [(1, 1, 0), (2, 64, 200), (3, 1, 200), (16, 64, 0)] {
        let spin = Duration::from_micros(spin);
        let (client, server) = pair(&options().receive_depth(receives).send_depth(sends).spin(spin));
        thread::scope(|scope| {
            for end in [&client, &server] {
                scope.spawn(|| (0..100).for_each(|number| end.send_bytes(&[0, number]).unwrap()));
                scope.spawn(|| {
                    (0..100).for_each(|number| drop(end.send(holding(end, &[1, number])).unwrap()))
                });
                scope.spawn(|| {
                    let mut next = [0, 0];
                    for _ in 0..200 {
                        let message = end.receive().unwrap();
                        assert_eq!(message[1], next[usize::from(message[0])]);
                        next[usize::from(message[0])] += 1;
                    }
                });
            }
        });
    }
}

#[test]
fn a_sender_wakes_when_another_thread_sees_the_connection_established() {
    let listener = listener(server_address(), &options().spin(Duration::ZERO).connect_timeout(PATIENCE));
    let address = listener.local_addr();
    for _ in 0..10 {
        let client = thread::spawn(move || Connection::connect(address).unwrap().receive().unwrap().to_vec());
        let server = listener.accept().unwrap();
        within(PATIENCE / 2, || {
            thread::scope(|scope| {
                let sender = scope.spawn(|| server.send_bytes(b"first").unwrap());
                while !sender.is_finished() && server.try_receive().is_ok() {}
            });
        });
        assert_eq!(client.join().unwrap(), b"first");
    }
}

#[test]
fn closing_and_dropping_deliver_what_was_sent() {
    for close in [|end: Connection| end.close().unwrap(), drop] {
        for server_closes in [false, true] {
            let (client, server) = pair(&options());
            let (leaving, staying) = if server_closes { (server, client) } else { (client, server) };
            (0..16).for_each(|seed| leaving.send_bytes(&pattern(seed, 4096)).unwrap());
            close(leaving);
            (0..16).for_each(|seed| assert_eq!(staying.receive().unwrap()[..], pattern(seed, 4096)));
            says(&staying.receive().unwrap_err(), Closed, &["the peer has closed"]);
            let rejected = staying.send(holding(&staying, b"late")).unwrap_err();
            assert_eq!((rejected.kind(), &rejected.into_inner().unwrap()[..]), (Closed, &b"late"[..]));
            staying.close().unwrap();
        }
    }
}

#[test]
fn writes_and_reads_move_a_megabyte() {
    let (client, server) = pair(&options());
    let (first, second) = (pattern(1, 1 << 20), pattern(2, 1 << 20));
    let exposed = holding(&server, &first).expose(ReadWrite).unwrap();
    let remote = exposed.remote();
    assert!(client.read(client.allocate(1 << 20).unwrap(), remote).unwrap()[..] == first);
    client.write(holding(&client, &second), remote).unwrap();
    let frozen = holding(&client, b"shared").freeze();
    client.write_frozen(frozen.range(..).unwrap(), remote).unwrap();
    let rejected = client.write(holding(&client, b"long"), remote.slice(..3).unwrap()).unwrap_err();
    assert_eq!(&rejected.into_inner().unwrap()[..], b"long");
    assert!(exposed.revoke().unwrap()[..] == [b"shared", &second[6..]].concat());
    passes(&client, &server);
}

#[test]
fn a_wrong_key_ends_the_connection_and_returns_the_buffer() {
    let (client, server) = pair(&options());
    let rejected =
        client.write(holding(&client, b"x"), RemoteSlice::new(4096, 1, 0x12_3456).unwrap()).unwrap_err();
    was_refused(rejected.error());
    assert_eq!(&rejected.into_inner().unwrap()[..], b"x");
    assert_eq!([client, server].map(|end| end.receive().unwrap_err().kind()), [ConnectionLost; 2]);
}

#[test]
fn an_idle_connection_uses_no_processor_and_survives_its_probes() {
    alone(|| {
        let (client, server) = pair(&options().keepalive(Duration::from_millis(400)));
        thread::scope(|scope| {
            for end in [&client, &server, &server] {
                scope.spawn(|| assert_eq!(&end.receive().unwrap()[..], b"wake"));
            }
            is_idle();
            [&client, &client, &server].iter().for_each(|end| end.send_bytes(b"wake").unwrap());
        });
    });
}

#[test]
fn an_answer_names_the_loan_that_it_settles() {
    let (client, server) = pair(&options());
    let loans = [b"a", b"b"].map(|name| client.lend(holding(&client, name), ReadWrite, name).unwrap());
    let requests = [(); 2].map(|()| server.receive().unwrap());
    requests.iter().rev().for_each(|request| server.settle(request.loan().unwrap(), request).unwrap());
    for (loan, name) in loans.iter().zip([b"a", b"b"]).rev() {
        let answer = client.receive().unwrap();
        assert_eq!((answer.settled(), answer.loan(), &answer[..]), (Some(loan.remote()), None, &name[..]));
    }
}

#[test]
fn aborting_wakes_a_thread_that_is_receiving() {
    // It cannot count on the flush of the receives: libmlx5 discards that when the queue pair goes first.
    for _ in 0..5 {
        let (client, _server) = pair(&options());
        thread::scope(|scope| {
            let receiver = scope.spawn(|| client.receive().unwrap_err().kind());
            thread::sleep(BRIEF);
            client.abort();
            assert_eq!(within(PATIENCE / 2, || receiver.join().unwrap()), Closed);
        });
    }
}

/// On iWARP the peer may be gone before its adapter has confirmed the answer. Soft-RoCE can lose the acknowledgement
/// for good, and version 1 of the wire has nothing to stand in for it.
#[test]
fn an_answer_that_was_taken_is_sent_even_if_the_peer_closes_at_once() {
    let listener = listener(server_address(), &options());
    for round in 0..100 {
        let (client, server) = join(&listener, &from_near(&options()));
        thread::scope(|scope| {
            scope.spawn(move || match server.send(holding(&server, b"answer")) {
                Err(rejected) if near().device.starts_with("rxe") => assert_eq!(rejected.kind(), Closed),
                sent => sent.map(drop).map(|()| server.close().unwrap()).unwrap(),
            });
            if round % 2 == 0 {
                drop(client.receive().unwrap());
                return client.close().unwrap();
            }
            let mut stream = client.into_stream();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            std::io::Read::read_exact(&mut stream, &mut [0; 6]).unwrap();
        });
    }
}
