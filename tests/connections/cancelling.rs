//! Futures that are dropped at random points.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use safe_rdma::tokio::{Connection, Listener};
use safe_rdma::{BufferPool, ErrorKind, ReadWrite, WriteOnly};
use tokio::task::{JoinSet, yield_now};

use crate::support::on_tokio::{pair, *};
use crate::support::*;

/// Polls `future` up to `polls` times, letting other tasks run in between, then drops it.
async fn cut<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..polls {
        if let Poll::Ready(value) = poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await {
            return Some(value);
        }
        yield_now().await;
    }
    None
}

#[test]
fn no_message_is_lost_doubled_or_damaged() {
    on_two_threads(async {
        let (client, server) = pair(&options().receive_depth(2).send_depth(2)).await;
        let pool = BufferPool::new(client.domain(), 4, 2000).unwrap();
        let receiver = tokio::spawn(async move {
            let (mut random, mut got) = (fastrand::Rng::with_seed(1), Vec::new());
            loop {
                match cut(random.usize(..4), server.receive()).await {
                    Some(Ok(message)) if message[..] == pattern(message[0], 2000) => got.push(message[0]),
                    Some(outcome) => return (got, outcome.unwrap_err().kind()),
                    None => yield_now().await,
                }
            }
        });
        let (mut random, mut sure, mut never) = (fastrand::Rng::with_seed(2), Vec::new(), Vec::new());
        for number in 0..=255 {
            let (bytes, polls) = (pattern(number, 2000), [0, 1, 2, 5, 1000][random.usize(..5)]);
            if random.bool() {
                let sent = cut(polls, client.send(filled(pool.acquire().await, &bytes))).await;
                sure.extend(sent.map(|sent| sent.map(|_| number).unwrap()));
            } else if cut(polls, client.send_bytes(&bytes)).await.transpose().unwrap().is_some() {
                sure.push(number);
            } else {
                never.push(number);
            }
        }
        client.close().await.unwrap();
        let (got, end) = receiver.await.unwrap();
        assert!(end == ErrorKind::Closed && got.is_sorted_by(|a, b| a < b));
        assert!(sure.len() > 20 && sure.iter().all(|number| got.contains(number)));
        assert!(never.len() > 20 && !never.iter().any(|number| got.contains(number)));
        // The other thread drops what it has taken from the connection only after it has unlocked that.
        until(|| pool.available() == 4).await;
    });
}

#[test]
fn dropped_writes_and_reads_return_their_buffers_to_the_pool() {
    on_one_thread(async {
        let (client, server) = pair(&options().send_depth(2)).await;
        let bytes = pattern(3, 20_000);
        let exposed = filled(server.allocate(20_000).unwrap(), &bytes).expose(ReadWrite).unwrap();
        let frozen = filled(client.allocate(20_000).unwrap(), &bytes).freeze();
        let (pool, remote) = (BufferPool::new(client.domain(), 4, 20_000).unwrap(), exposed.remote());
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..150 {
            let (buffer, polls) = (pool.acquire().await, random.usize(..6));
            match random.u8(..3) {
                0 => {
                    drop(cut(polls, client.write(filled(buffer, &bytes), remote)).await.transpose().unwrap())
                }
                1 => drop(
                    cut(polls, client.write_frozen(frozen.range(..).unwrap(), remote))
                        .await
                        .transpose()
                        .unwrap(),
                ),
                _ => assert!(
                    cut(polls, client.read(buffer, remote))
                        .await
                        .is_none_or(|read| read.unwrap()[..] == bytes)
                ),
            }
        }
        assert!(client.read(pool.acquire().await, remote).await.unwrap()[..] == bytes);
        assert_eq!(pool.available(), 4);
        assert!(frozen.thaw().is_ok());
    });
}

#[test]
fn cancelled_loans_are_parked_and_harm_no_other() {
    for windows in [true, false] {
        on_two_threads(async {
            let (client, server) = pair(&options().windows(windows).max_parked(8192)).await;
            let pool = BufferPool::new(client.domain(), 16, 4096).unwrap();
            tokio::spawn(async move {
                let mut random = fastrand::Rng::with_seed(4);
                while let Ok(request) = server.receive().await {
                    let (target, bytes) = (request.loan().unwrap(), pattern(request[0], 4096));
                    server.write(filled(server.allocate(4096).unwrap(), &bytes), target).await.unwrap();
                    while cut(random.usize(..3), server.settle(target, b"")).await.is_none() {}
                }
            });
            let answers = client.clone();
            tokio::spawn(async move { while answers.receive().await.is_ok() {} });
            let mut tasks = JoinSet::new();
            for seed in 0..64 {
                let (client, pool) = (client.clone(), pool.clone());
                tasks.spawn(async move {
                    let buffer = filled(pool.acquire().await, &[0; 4096]);
                    let get = async {
                        let loan = client.lend(buffer, WriteOnly, &[seed]).await.unwrap();
                        assert!(client.reclaim(loan).await.unwrap()[..] == pattern(seed, 4096));
                    };
                    match seed % 2 {
                        0 => get.await,
                        _ => drop(cut(fastrand::Rng::with_seed(seed.into()).usize(..12), get).await),
                    }
                });
            }
            tasks.join_all().await;
            until(|| pool.available() == 16).await;
            assert_eq!(client.parked_bytes(), 0);
            client.close().await.unwrap();
        });
    }
}

#[test]
fn a_dropped_revoke_still_ends_the_loan() {
    on_one_thread(async {
        let (client, _server) = pair(&options()).await;
        let pool = BufferPool::new(client.domain(), 1, 8).unwrap();
        for _ in 0..10 {
            let loan = client.lend(filled(pool.acquire().await, b"x"), WriteOnly, b"").await.unwrap();
            cut(1, client.revoke(loan)).await;
        }
        drop(pool.acquire().await);
        assert_eq!(client.parked_bytes(), 0);
    });
}

#[test]
fn dropped_accepts_connects_and_closes_lose_nothing() {
    on_two_threads(async {
        let listener = Listener::bind_with(server_address(), &options()).await.unwrap();
        let address = listener.local_addr();
        // The connection is made all the same, and closed.
        assert!(cut(1, Connection::connect(address)).await.is_none());
        assert_eq!(listener.accept().await.unwrap().closed().await.kind(), ErrorKind::Closed);
        let client = tokio::spawn(async move {
            let client = Connection::connect(address).await.unwrap();
            client.send_bytes(b"last").await.unwrap();
            cut(1, client.close()).await;
        });
        let server = loop {
            if let Some(server) = cut(2, listener.accept()).await {
                break server.unwrap();
            }
        };
        assert_eq!(&server.receive().await.unwrap()[..], b"last");
        assert_eq!(server.receive().await.unwrap_err().kind(), ErrorKind::Closed);
        client.await.unwrap();
    });
}
