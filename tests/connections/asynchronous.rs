//! Connections on Tokio.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use safe_rdma::ErrorKind::*;
use safe_rdma::tokio::{Connection, Listener};
use safe_rdma::{BufferPool, CompletionQueue, ReadOnly, net};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::support::on_tokio::{pair, *};
use crate::support::*;

#[test]
fn every_future_is_send() {
    fn polls_elsewhere(future: impl Future + Send) {
        drop(future);
    }
    on_one_thread(async {
        let listener = Listener::bind(server_address()).await.unwrap();
        let (client, server) = pair(&options()).await;
        let buffer = || filled(client.allocate(1).unwrap(), b"x");
        let (loan, frozen) =
            (async || client.lend(buffer(), ReadOnly, b"").await.unwrap(), buffer().freeze());
        let remote = Default::default();
        polls_elsewhere(Listener::bind(server_address()));
        polls_elsewhere(Connection::connect(server_address()));
        polls_elsewhere(listener.accept());
        polls_elsewhere(listener.next_request());
        polls_elsewhere(client.send(buffer()));
        polls_elsewhere(client.send_bytes(b""));
        polls_elsewhere(client.receive());
        polls_elsewhere(client.write(buffer(), remote));
        polls_elsewhere(client.write_frozen(frozen.range(..).unwrap(), remote));
        polls_elsewhere(client.read(buffer(), remote));
        polls_elsewhere(client.lend(buffer(), ReadOnly, b""));
        polls_elsewhere(client.settle(remote, b""));
        polls_elsewhere(client.reclaim(loan().await));
        polls_elsewhere(client.revoke(loan().await));
        polls_elsewhere(client.closed());
        polls_elsewhere(client.close());
        // Futures that were never polled did nothing.
        assert!(server.receive().await.unwrap().loan().is_some());
        assert_eq!(client.parked_bytes(), 2);
    });
}

#[test]
fn many_tasks_share_a_connection() {
    for (depth, spin) in [(1, 0), (16, 200)] {
        on_two_threads(async {
            let options = options().receive_depth(depth).send_depth(depth).spin(Duration::from_micros(spin));
            let (client, server) = pair(&options).await;
            let pool = BufferPool::new(client.domain(), 3, 8).unwrap();
            let mut tasks = JoinSet::new();
            for task in 0..8 {
                let (client, server, pool) = (client.clone(), server.clone(), pool.clone());
                tasks.spawn(async move {
                    let mut got = Vec::new();
                    for number in task * 25..(task + 1) * 25 {
                        let send =
                            async { client.send(filled(pool.acquire().await, &[number])).await.map(drop) };
                        let (sent, message) = tokio::join!(send, server.receive());
                        got.push(sent.map(|()| message.unwrap()[0]).unwrap());
                    }
                    got
                });
            }
            let mut got = tasks.join_all().await.concat();
            got.sort();
            assert!(got.into_iter().eq(0..200));
        });
    }
}

#[test]
fn blocking_and_async_ends_talk_in_both_roles() {
    fn echo(connection: net::Connection) {
        while let Ok(message) = connection.receive() {
            connection.send(message.into_buffer()).unwrap();
        }
    }
    async fn ask(connection: Connection) {
        for seed in 0..40 {
            connection.send_bytes(&pattern(seed, 100)).await.unwrap();
            assert_eq!(connection.receive().await.unwrap()[..], pattern(seed, 100));
        }
        connection.close().await.unwrap();
        assert_eq!(connection.send_bytes(b"").await.unwrap_err().kind(), Closed);
    }
    on_one_thread(async {
        let blocking = listener(server_address(), &options());
        let address = blocking.local_addr();
        let server = thread::spawn(move || echo(blocking.accept().unwrap()));
        ask(Connection::connect(address).await.unwrap()).await;
        server.join().unwrap();

        let listener = Listener::bind(server_address()).await.unwrap();
        let address = listener.local_addr();
        let client = thread::spawn(move || echo(net::Connection::connect(address).unwrap()));
        // On a completion queue of the program's, which cannot be slept on.
        let request = listener.next_request().await.unwrap();
        let queue = Arc::new(
            CompletionQueue::builder(request.context().unwrap(), 256).direct(only_direct()).build().unwrap(),
        );
        let accepted = request.with_options(options().completion_queue(queue)).accept().unwrap();
        ask(Connection::from_blocking(accepted).unwrap()).await;
        client.join().unwrap();
    });
}

#[test]
fn a_drop_delivers_and_leaves_nothing_behind() {
    alone(|| {
        on_one_thread(async {
            crate::resources::warm_up();
            let before = crate::resources::census();
            let (client, server) = pair(&options()).await;
            client.send_bytes(b"last").await.unwrap();
            drop(client);
            says(&server.closed().await, Closed, &["the peer has closed"]);
            assert_eq!(&server.receive().await.unwrap()[..], b"last");
            drop(server);
            until(|| crate::resources::census() == before).await;
        });
    });
}

#[test]
fn an_abort_ends_the_waits_of_both_ends() {
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        let (ours, theirs, ()) = tokio::join!(client.closed(), server.closed(), async { client.abort() });
        assert_eq!([ours.kind(), theirs.kind()], [Closed, ConnectionLost]);
        assert_eq!(Listener::bind(server_address()).await.unwrap().context().unwrap().name(), far().device);
    });
}

#[test]
fn a_runtime_that_ends_delivers_too() {
    let (client, server) = crate::support::pair(&options());
    on_one_thread(async { Connection::from_blocking(client).unwrap().send_bytes(b"last").await.unwrap() });
    assert_eq!(&server.receive().unwrap()[..], b"last");
    assert_eq!(server.receive().unwrap_err().kind(), Closed);
}

#[test]
fn a_stream_carries_both_directions_and_half_closes() {
    on_two_threads(async {
        let (client, server) = pair(&options().receive_depth(2)).await;
        let echo = tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(server.into_stream());
            tokio::io::copy(&mut from, &mut to).await.unwrap()
        });
        let (mut from, mut to) = tokio::io::split(client.into_stream());
        let writer = tokio::spawn(async move {
            to.write_all(&pattern(1, 300_000)).await.unwrap();
            to.shutdown().await.unwrap();
        });
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes).await.unwrap();
        assert!(bytes == pattern(1, 300_000));
        assert_eq!((echo.await.unwrap(), writer.await.unwrap()), (300_000, ()));
    });
}

#[test]
fn hyper_runs_over_the_stream() {
    on_two_threads(async {
        let (client, server) = pair(&options()).await;
        // An async closure here crashes incremental builds with rustc 1.95.
        let reverse =
            hyper::service::service_fn(|request: hyper::Request<hyper::body::Incoming>| async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                Ok::<_, Infallible>(hyper::Response::new(Full::new(Bytes::from_iter(
                    body.iter().copied().rev(),
                ))))
            });
        let builder = hyper::server::conn::http1::Builder::new();
        let server = builder.serve_connection(TokioIo::new(server.into_stream()), reverse);
        let (mut sender, client) =
            hyper::client::conn::http1::handshake(TokioIo::new(client.into_stream())).await.unwrap();
        let requests = async move {
            for len in [0, 1, 4097, 200_000] {
                sender.ready().await.unwrap();
                let request = hyper::Request::post("/").body(Full::new(Bytes::from(pattern(2, len))));
                let response = sender.send_request(request.unwrap()).await.unwrap();
                assert_eq!(response.status(), 200);
                let body = response.into_body().collect().await.unwrap().to_bytes();
                assert!(body.iter().copied().rev().eq(pattern(2, len)));
            }
            Ok(())
        };
        tokio::try_join!(server, client, requests).unwrap();
    });
}
