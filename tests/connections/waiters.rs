//! Many calls on one connection: their order, their cost, and what they may do when they are woken or dropped.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use safe_rdma::tokio::Connection;
use safe_rdma::{BufferPool, ErrorKind, Frozen, MemoryRegion, ReadOnly, ReadWrite, net};
use tokio::task::JoinSet;

use crate::support::on_tokio::{on_one_thread, pair, until};
use crate::support::{self, *};

/// How often `call` is polled.
async fn polls<T>(call: impl Future<Output = T>) -> (usize, T) {
    let (mut call, mut count) = (pin!(call), 0);
    let output = poll_fn(|context| {
        count += 1;
        call.as_mut().poll(context)
    });
    let output = output.await;
    (count, output)
}

/// Polls `call` once from this task, and finds that it waits.
async fn begin<F: Future>(mut call: Pin<&mut F>) {
    assert!(poll_fn(|context| call.as_mut().poll(context).is_pending().into()).await);
}

#[test]
fn senders_and_receivers_go_in_order_and_are_polled_at_most_four_times() {
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        let mut calls = JoinSet::new();
        for number in 0..500u16 {
            let (client, server) = (client.clone(), server.clone());
            calls.spawn(async move {
                let (count, message) = polls(server.receive()).await;
                assert_eq!(message.unwrap()[..], number.to_be_bytes());
                count
            });
            calls.spawn(async move {
                polls(async { client.send_bytes(&number.to_be_bytes()).await.unwrap() }).await.0
            });
        }
        let most = calls.join_all().await.into_iter().max();
        assert!(most <= Some(4), "{most:?}");
    });
}

#[test]
fn reads_writes_and_loans_share_a_short_queue_at_the_same_cost() {
    on_one_thread(async {
        let (client, server) = pair(&options().send_depth(2)).await;
        let _loan = server.lend(filled(server.allocate(8).unwrap(), &[7; 8]), ReadWrite, b"").await.unwrap();
        let remote = client.receive().await.unwrap().loan().unwrap();
        tokio::spawn(async move {
            while let Ok(message) = server.receive().await {
                server.settle(message.loan().unwrap(), b"").await.unwrap();
            }
        });
        let (pool, mut calls) = (BufferPool::new(client.domain(), 90, 8).unwrap(), JoinSet::new());
        for number in 0..90 {
            let (client, buffer) = (client.clone(), filled(pool.try_take().unwrap(), &[7; 8]));
            calls.spawn(async move {
                match number % 3 {
                    0 => polls(async { drop(client.write(buffer, remote).await.unwrap()) }).await.0,
                    1 => {
                        polls(async { assert_eq!(client.read(buffer, remote).await.unwrap()[..], [7; 8]) })
                            .await
                            .0
                    }
                    _ => {
                        let (count, loan) = polls(client.lend(buffer, ReadOnly, b"")).await;
                        client.receive().await.unwrap();
                        count.max(polls(async { client.reclaim(loan.unwrap()).await.unwrap() }).await.0)
                    }
                }
            });
        }
        let most = calls.join_all().await.into_iter().max();
        assert!(most <= Some(4), "{most:?}");
    });
}

#[test]
fn a_receiver_that_is_woken_and_then_dropped_passes_its_turn_on() {
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        let mut first = Box::pin(server.receive());
        begin(first.as_mut()).await;
        let clone = server.clone();
        let second = tokio::spawn(async move { clone.receive().await.unwrap() });
        until(|| server.stats().waiters == 2).await;
        client.send_bytes(b"one").await.unwrap();
        until(|| server.stats().unread_messages == 1).await;
        drop(first);
        assert_eq!(&second.await.unwrap()[..], b"one");
    });
}

#[test]
fn a_future_that_is_kept_and_not_polled_does_not_hold_the_line_for_good() {
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        let mut kept: Vec<_> = (0..1000).map(|_| Box::pin(server.receive())).collect();
        for call in &mut kept {
            assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        for message in [b"one", b"two"] {
            client.send_bytes(message).await.unwrap();
            assert_eq!(&server.receive().await.unwrap()[..], message);
        }
        client.send_bytes(b"three").await.unwrap();
        assert_eq!(&kept.swap_remove(0).await.unwrap()[..], b"three");
    });
}

#[test]
fn requests_of_different_kinds_are_posted_in_the_order_of_their_calls() {
    on_one_thread(async {
        let (client, server) = pair(&options().send_depth(2)).await;
        let loan = server.lend(filled(server.allocate(1).unwrap(), &[0]), ReadWrite, b"").await.unwrap();
        let (client, remote) = (&client, client.receive().await.unwrap().loan().unwrap());
        let calls = (1..=20).map(|step: u8| async move {
            let buffer = client.allocate(1).unwrap();
            match step {
                20 => client.settle(remote, b"").await.unwrap(),
                _ if step % 2 == 1 => assert_eq!(client.read(buffer, remote).await.unwrap()[..], [step - 1]),
                _ => drop(client.write(filled(buffer, &[step]), remote).await.unwrap()),
            }
        });
        futures_util::future::join_all(calls).await;
        assert_eq!(server.reclaim(loan).await.unwrap()[..], [18]);
    });
}

#[test]
fn a_waker_may_use_its_connection() {
    struct Curious(Connection, AtomicUsize);
    impl Wake for Curious {
        fn wake(self: Arc<Self>) {
            self.1.store(self.0.stats().unread_messages, SeqCst);
        }
    }
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        let (curious, mut call) = (Arc::new(Curious(server.clone(), 0.into())), pin!(server.receive()));
        assert!(call.as_mut().poll(&mut Context::from_waker(&Waker::from(curious.clone()))).is_pending());
        client.send_bytes(b"one").await.unwrap();
        until(|| curious.1.load(SeqCst) == 1).await;
    });
}

/// Memory whose destructor sends a message.
struct Talkative(Vec<u8>, Arc<net::Connection>);

impl AsMut<[u8]> for Talkative {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Talkative {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Talkative {
    fn drop(&mut self) {
        self.1.send_bytes(b"released").unwrap();
    }
}

/// Runs `test` on another thread, so that a deadlock fails instead of hanging.
fn without_hanging(test: impl FnOnce() + Send + 'static) {
    let (done, waiting) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    waiting.recv_timeout(PATIENCE).expect("it neither hangs nor fails");
}

#[test]
fn the_owner_of_a_parked_loan_may_use_its_connection() {
    without_hanging(|| {
        let (client, server) = support::pair(&options());
        let client = Arc::new(client);
        let region =
            MemoryRegion::from_owner(client.domain(), Talkative(vec![0; 8], client.clone())).ok().unwrap();
        drop(client.lend(region.into_buffer(), ReadOnly, b"").unwrap());
        server.settle(server.receive().unwrap().loan().unwrap(), b"").unwrap();
        eventually("the loan ends", || client.try_receive().is_ok() && client.parked_bytes() == 0);
        assert_eq!(&server.receive().unwrap()[..], b"released");
    });
}

/// There a message does not wait for a receive.
mod not_iwarp {
    use super::*;

    #[test]
    fn the_owners_of_requests_that_timed_out_may_use_their_connection() {
        without_hanging(|| {
            let (mut client, server) = support::pair(&options().plain(true).receive_depth(1));
            let target = holding(&server, &[0; 8]).expose(ReadWrite).unwrap();
            client.set_timeout(BRIEF);
            let client = Arc::new(client);
            let owner = || Talkative(vec![1; 8], client.clone());
            client.send_bytes(b"fills the one receive").unwrap();
            let region = MemoryRegion::from_owner(client.domain(), owner()).ok().unwrap();
            assert_eq!(client.send(region.into_buffer()).unwrap_err().kind(), ErrorKind::TimedOut);
            let frozen = Frozen::from_owner(client.domain(), owner()).ok().unwrap();
            assert!(client.write_frozen(frozen.range(..).unwrap(), target.remote()).is_err());
            drop(frozen);

            let mut heard = Vec::new();
            eventually("both are released", || {
                client.try_receive().unwrap();
                heard.extend(server.try_receive().unwrap().map(|message| message.to_vec()));
                heard.len() == 4
            });
            assert_eq!(heard[2..], [b"released"; 2]);
        });
    }
}

#[test]
fn a_lost_connection_is_not_reported_as_our_own_close() {
    on_one_thread(async {
        let (client, server) = pair(&options()).await;
        server.abort();
        client.closed().await;
        // The connection's task has ended by now.
        tokio::time::sleep(BRIEF).await;
        assert_eq!(client.send_bytes(b"x").await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    });
}
