//! Clients that meet other programs, or a server that is stopped or watched.

use std::cell::Cell;
use std::time::Duration;

use safe_rdma::{ErrorKind, RemoteSlice, WriteOnly};
use tokio::time::sleep;

use crate::fixture::{Server, content, put};
use crate::peers::Raw;
use crate::testbed::is_iwarp;
use crate::wire::{CHUNK, Request};

#[tokio::test]
async fn a_get_that_races_a_put_and_a_delete_returns_one_whole_version() {
    let server = Server::start(&[]);
    let (client, old) = (server.client().await, content(1, 20 * CHUNK));
    put(&client, "a", &old).await.unwrap();
    std::fs::write(server.path("new"), content(2, 20 * CHUNK)).unwrap();
    let seen = Cell::new(0);
    let sink = |_, offset, chunk: &[u8]| {
        match seen.replace(seen.get() + 1) {
            0 => drop(server.succeeds("put", &["a", "new"])),
            9 => drop(server.succeeds("delete", &["a"])),
            _ => {}
        }
        assert!(*chunk == old[offset as usize..][..CHUNK]);
        Ok(())
    };
    client.get("a", sink).await.unwrap();
    assert_eq!(seen.get(), 20);
}

#[tokio::test]
async fn a_client_reaches_no_memory_of_another() {
    let server = Server::start(&[]);
    let client = server.client().await;
    put(&client, "secret", &[7; 4096]).await.unwrap();
    put(&client, "short", &[1]).await.unwrap();

    // What the server's buffer held before stays there.
    let raw = Raw::connect(&server);
    raw.call(1, Request::Open { name: "short".into() });
    let loan = raw.lend(4096, WriteOnly, Request::Read { handle: 1, index: 0 });
    assert!(raw.0.reclaim(loan).unwrap()[..] == [&[1][..], &[0; 4095]].concat());

    // Even the right key of a loan that is open is no use on another connection.
    server.signal(rustix::process::Signal::STOP);
    let loan = raw.lend(4096, safe_rdma::ReadWrite, Request::Status);
    let remote: RemoteSlice = loan.remote();
    let session = client.rpc.session().await.unwrap();
    let other = session.connection();
    let read = other.read(other.allocate(4096).unwrap(), remote).await;
    // iWARP has no answer to a bad key but to end the connection.
    let refusal = if is_iwarp() { ErrorKind::ConnectionLost } else { ErrorKind::RequestFailed };
    assert_eq!(read.unwrap_err().kind(), refusal);
    server.signal(rustix::process::Signal::CONT);
    raw.0.reclaim(loan).unwrap();
}

#[tokio::test]
async fn an_idle_server_uses_no_processor() {
    let server = Server::start(&[]);
    let client = server.client().await;
    put(&client, "a", b"a").await.unwrap();
    sleep(Duration::from_millis(500)).await;
    let usage = || (server.ticks(), server.status("voluntary_ctxt_switches:", true));
    let before = usage();
    sleep(Duration::from_secs(2)).await;
    let (ticks, wakeups) = (usage().0 - before.0, usage().1.saturating_sub(before.1));
    println!("idle with one client: {ticks} ticks, {wakeups} wake-ups");
    // A keepalive may fall into that time.
    assert!(ticks <= 2 && wakeups <= 10);
}
