//! The server is killed, or stops answering.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::fixture::{Server, any_port, content, get, put, settles};
use crate::wire::CHUNK;

#[tokio::test]
async fn twenty_kills_during_puts_lose_nothing_acknowledged_and_show_nothing_partial() {
    let (mut server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(6));
    let version = |number: u64| content(number, CHUNK + 1000 * (number as usize % 100));
    // Each writer overwrites its own name. These are the last versions acknowledged and begun.
    let writers = ["a", "b", "c"].map(|name| (name, Cell::new(0), Cell::new(0)));
    let mut leftovers = 0;
    for (name, ..) in &writers {
        put(&server.client().await, name, &version(0)).await.unwrap();
    }
    for round in 0..20 {
        let client = server.client().await;
        let first = format!("round {round}");
        put(&client, &first, &content(round, 5000)).await.unwrap();
        let writing = join_all(writers.iter().map(async |(name, acknowledged, begun)| {
            loop {
                begun.set(begun.get() + 1);
                put(&client, name, &version(begun.get())).await.unwrap();
                acknowledged.set(begun.get());
            }
        }));
        timeout(Duration::from_millis(random.u64(20..400)), async {
            writing.await;
        })
        .await
        .unwrap_err();
        // Nothing has run since the puts were dropped, so the server has not heard of that.
        server.kill();
        leftovers += server.unfinished();
        server.restart(&any_port());
        assert_eq!(server.unfinished(), 0);

        let client = server.client().await;
        let listed = client.list("").await.unwrap();
        assert_eq!(listed.iter().filter(|(_, size)| size.is_some()).count(), 4 + round as usize);
        assert_eq!(listed.len(), 4 + round as usize);
        assert!(get(&client, &first).await.unwrap() == content(round, 5000));
        for (name, acknowledged, begun) in &writers {
            let found = get(&client, name).await.unwrap();
            let number =
                [acknowledged.get(), begun.get()].into_iter().find(|&number| found == version(number));
            acknowledged.set(number.expect("the acknowledged version, or all of the next"));
        }
    }
    println!("{leftovers} puts were cut short; versions reached: {writers:?}");
    assert!(leftovers > 0 && writers.iter().any(|(_, acknowledged, _)| acknowledged.get() > 0));
}

#[tokio::test]
async fn a_client_carries_on_across_a_restart() {
    let server = Server::start(&[]);
    let (client, address, data) = (server.client().await, server.address.clone(), content(1, 12 * CHUNK));
    let (server, restarts) = (std::cell::RefCell::new(server), Cell::new(0));
    let restart_at = |count, offset| {
        if offset == 9 * CHUNK as u64 && restarts.replace(count) < count {
            server.borrow_mut().restart(&address);
        }
    };
    let source = |offset, chunk: &mut [u8]| {
        restart_at(1, offset);
        chunk.copy_from_slice(&data[offset as usize..][..chunk.len()]);
        Ok(())
    };
    client.put("a", data.len() as u64, source).await.unwrap();
    let sink = |_, offset, chunk: &[u8]| {
        restart_at(2, offset + 9 * CHUNK as u64);
        assert!(*chunk == data[offset as usize..][..CHUNK]);
        Ok(())
    };
    assert_eq!((client.get("a", sink).await.unwrap(), restarts.get()), (data.len() as u64, 2));

    // This time it has to wait.
    server.borrow_mut().kill();
    let (found, ()) = tokio::join!(get(&client, "a"), async {
        sleep(Duration::from_millis(500)).await;
        server.borrow_mut().restart(&address);
    });
    assert!(found.unwrap() == data);
}

#[tokio::test]
async fn a_late_reply_harms_nothing_and_a_server_that_stays_away_is_reported() {
    let mut server = Server::start(&[]);
    put(&server.client().await, "a", b"late").await.unwrap();
    let client = Client::connect(&server.address, Duration::from_secs(2)).await.unwrap();
    server.signal(Signal::STOP);
    assert!(client.list("").await.unwrap_err().to_string().contains("did not answer within 2s"));
    let session = client.rpc.session().await.unwrap();
    assert_eq!(session.connection().parked_bytes(), CHUNK);
    server.signal(Signal::CONT);
    settles(&client, &session).await;
    assert_eq!(get(&client, "a").await.unwrap(), b"late");

    server.kill();
    assert!(get(&client, "a").await.unwrap_err().to_string().contains("has not come back"));
}
