//! Peers that are a bare connection: those of version 1, and those that break the rules.

use super::*;

async fn bare(desk: &Desk, options: &Options) -> Connection {
    Connection::connect_with(desk.address, &from_near(options)).await.unwrap()
}

async fn exchange(peer: &Connection, frame: &[u8]) -> safe_rdma::Result<Vec<u8>> {
    peer.send_bytes(frame).await?;
    Ok(peer.receive().await?.to_vec())
}

/// A client, its server's end, and the listener.
async fn bare_server(options: &Options) -> (safe_rdma::Result<Client>, Connection, Listener) {
    let listener = Listener::bind_with(server_address(), options).await.unwrap();
    let from = from_near(&super::options());
    let (client, server) =
        tokio::join!(Client::connect_with(listener.local_addr(), &from), listener.accept());
    (client, server.unwrap(), listener)
}

#[test]
fn a_client_of_version_1_may_repeat_ids_and_gets_failures_as_bodies() {
    on_one_thread(async {
        let mut desk = Desk::open(Server::new().failure_body(|text| format!("E {text}").into_bytes())).await;
        let peer = bare(&desk, &options()).await;
        assert_eq!(exchange(&peer, b"\x01\xac\x02echo").await.unwrap(), b"\x01\xac\x02echo");
        let loan = peer.lend(filled(peer.allocate(1).unwrap(), b"x"), ReadOnly, b"\x01\x07a").await.unwrap();
        peer.send_bytes(b"\x01\x07b").await.unwrap();
        let (_, first) = desk.next().await;
        desk.echo().await;
        assert_eq!(&peer.receive().await.unwrap()[..], b"\x01\x07b");
        first.send(Err("no".into())).unwrap();
        assert_eq!(&peer.receive().await.unwrap()[..], b"\x01\x07E no");
        peer.reclaim(loan).await.unwrap();

        let mut desk = Desk::open(Server::new()).await;
        assert!(exchange(&bare(&desk, &options()).await, b"\x01\x00panic").await.is_err());
        says(&desk.errors.recv().await.unwrap(), RequestFailed, &["panicked", "failure_body"]);
    });
}

#[test]
fn a_server_of_version_1_gets_no_cancellation_and_its_late_reply_is_dropped() {
    on_one_thread(async {
        let (client, server, _listener) = bare_server(&options()).await;
        let client = client.unwrap();
        let pool = BufferPool::new(client.domain(), 1, 64).unwrap();
        let (dropped, late) =
            (lend(&client, b"a", filled(pool.acquire().await, b"mine")), server.receive().await);
        let late = late.unwrap();
        dropped.abort();
        sleep(BRIEF).await;
        let next = call(&client, b"b");
        assert_eq!((&late[..], &server.receive().await.unwrap()[..]), (&b"\x01\x00a"[..], &b"\x01\x01b"[..]));
        assert_eq!(pool.available(), 0);
        server.write(filled(server.allocate(4).unwrap(), b"late"), late.loan().unwrap()).await.unwrap();
        server.settle(late.loan().unwrap(), b"\x01\x00late").await.unwrap();
        for frame in [&b"\x01\x63unasked"[..], b"\x01\x01first", b"\x01\x01second"] {
            server.send_bytes(frame).await.unwrap();
        }
        assert_eq!(&next.await.unwrap().unwrap()[..], b"first");
        until(|| pool.available() == 1).await;
    });
}

#[test]
fn a_server_that_talks_nonsense_loses_its_connection_and_the_loan() {
    on_one_thread(async {
        for frame in [&b""[..], b"\x09\x00", b"\x02\x00", b"\x01\x80"] {
            let (client, server, _listener) = bare_server(&options()).await;
            let call = client.map(|client| lend(&client, b"", block(&client, b"mine"))).unwrap();
            server.receive().await.unwrap();
            server.send_bytes(frame).await.unwrap();
            assert_eq!(&fails(call.await.unwrap(), Protocol, true, &["malformed"]).unwrap()[..], b"mine");
            server.closed().await;
        }
        let error = bare_server(&options().private_data(b"other\x1b[2J")).await.0.unwrap_err();
        says(&error, Protocol, &["other", "private_data"]);
        assert!(!error.to_string().contains('\x1b'));
    });
}

#[test]
fn malformed_and_random_frames_end_only_their_connection() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let (other, (_, other_ending)) = (call(&client, b""), desk.next().await);
        for frame in [&b""[..], b"\x01", b"\x03\x00", &[[1].as_slice(), &[0xff; 12]].concat()] {
            assert!(exchange(&bare(&desk, &options()).await, frame).await.is_err());
            says(&desk.errors.recv().await.unwrap(), Protocol, &["malformed"]);
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..6 {
            let peer = bare(&desk, &options()).await;
            // Mostly requests and cancellations of a few ids, with or without a loan, until one is malformed.
            for _ in 0..40 {
                let mut frame = vec![random.u8(1..3), random.u8(..4)];
                frame.extend((0..random.usize(..12)).map(|_| random.u8(..)));
                let _ = match random.u8(..30) {
                    0 => peer.send_bytes(&frame[2..]).await.is_ok(),
                    1..4 => {
                        peer.lend(filled(peer.allocate(1).unwrap(), b"x"), ReadOnly, &frame).await.is_ok()
                    }
                    _ => peer.send_bytes(&frame).await.is_ok(),
                };
            }
            peer.abort();
        }
        answer(other_ending, b"unharmed");
        assert_eq!(&other.await.unwrap().unwrap()[..], b"unharmed");
        while let Ok((_, mut ending)) = desk.requests.try_recv() {
            ending.closed().await;
        }
    });
}

#[test]
fn a_greedy_client_is_held_back_and_a_deaf_one_is_dropped() {
    on_one_thread(async {
        let (mut desk, client) =
            Desk::with_client(Server::new().max_requests(2).reply_timeout(5 * BRIEF)).await;
        let greedy = bare(&desk, &options()).await;
        let mut sent = 0;
        while tokio::time::timeout(3 * BRIEF, greedy.send_bytes(&[1, sent])).await.is_ok() {
            sent += 1;
            // Twice the limit and one, and what the connection itself holds.
            assert!(sent <= 5 + 16);
        }
        let [(_, mut first), _second] = [desk.next().await, desk.next().await];
        works(&client).await;
        assert!(desk.requests.is_empty());
        greedy.abort();
        first.closed().await;
        // Whether an abort counts as a bad end depends on the transport.
        sleep(BRIEF).await;
        while desk.errors.try_recv().is_ok() {}

        let deaf = bare(&desk, &options().receive_depth(1)).await;
        while deaf.send_bytes(b"\x01\x00echo").await.is_ok() {}
        says(&desk.errors.recv().await.unwrap(), TimedOut, &["stopped reading"]);
        works(&client).await;
    });
}
