//! Links that fall silent.

use std::thread;
use std::time::Duration;

use safe_rdma::ErrorKind::*;
use safe_rdma::ReadOnly;
use safe_rdma::net::Options;

use crate::support::*;

/// On iWARP, silence is noticed only at a keepalive.
fn impatient(ack_timeout: Duration) -> Options {
    let options = options().ack_timeout(ack_timeout);
    if is_iwarp() { options.keepalive(3 * BRIEF) } else { options }
}

#[test]
fn a_silent_link_ends_an_idle_wait_within_the_stated_time() {
    alone(|| {
        // The servers send no keepalives. One that noticed first would disconnect, which not every silence holds back.
        let listener = listener(server_address(), &options());
        let [(waiter, _far), (poller, _other)] = [(); 2].map(|()| {
            let (client, server) = join(&listener, &from_near(&Options::new()));
            passes(&client, &server);
            (client, server)
        });
        let _silence = fabric().silence();
        // The stated time, and slack for a busy machine.
        within(Duration::from_secs(if is_iwarp() { 10 } else { 7 } + 5), || {
            thread::scope(|scope| {
                scope.spawn(|| says(&waiter.receive().unwrap_err(), ConnectionLost, &["cannot be reached"]));
                // A program that never waits notices too.
                eventually("the other notices", || {
                    poller.try_receive().is_err_and(|error| error.kind() == ConnectionLost)
                });
            });
        });
    });
}

#[test]
fn a_request_to_a_dead_peer_returns_its_buffer() {
    alone(|| {
        let (client, _server) = pair(&impatient(Duration::from_millis(8)));
        let _silence = fabric().silence();
        let rejected = client.send(holding(&client, b"mine")).unwrap_err();
        assert_eq!((rejected.kind(), &rejected.into_inner().unwrap()[..]), (ConnectionLost, &b"mine"[..]));
    });
}

#[test]
fn a_close_that_cannot_deliver_says_so() {
    alone(|| {
        let (client, _server) = pair(&impatient(Duration::from_millis(8)));
        let _silence = fabric().silence();
        client.send_bytes(b"never").unwrap();
        assert_eq!(client.close().unwrap_err().kind(), ConnectionLost);
    });
}

#[test]
fn an_abort_frees_the_buffer_of_a_request_that_timed_out() {
    alone(|| {
        let (mut client, server) = pair(&options());
        let (pool, silence) =
            (safe_rdma::BufferPool::new(client.domain(), 1, 8).unwrap(), fabric().silence());
        client.set_timeout(BRIEF);
        assert_eq!(client.send(pool.try_take().unwrap()).unwrap_err().kind(), TimedOut);
        assert_eq!(pool.available(), 0);
        client.abort();
        assert_eq!(pool.available(), 1);
        drop(silence);
        server.abort();
    });
}

#[test]
fn a_bind_that_fails_ends_no_other_request() {
    alone(|| {
        // Linux 6.1's Soft-RoCE stalls for good if it resends past a bind.
        crate::loans::both_ways(impatient(BRIEF).retries(0), |client, _server| {
            let _silence = fabric().silence();
            let loans =
                [b"one", b"two"].map(|bytes| (client.lend(holding(&client, bytes), ReadOnly, b""), bytes));
            for (loan, bytes) in loans {
                let rejected = loan.and_then(|loan| client.reclaim(loan)).unwrap_err();
                assert_eq!(
                    (rejected.kind(), &rejected.into_inner().unwrap()[..]),
                    (ConnectionLost, &bytes[..])
                );
            }
        });
    });
}

#[cfg(feature = "tokio")]
#[test]
fn idle_async_connections_use_no_processor_and_notice_a_silent_link() {
    alone(|| {
        on_tokio::on_two_threads(async {
            let options =
                options().keepalive(4 * BRIEF).ack_timeout(BRIEF).retries(2).connect_timeout(3 * PATIENCE);
            let (client, server) = on_tokio::pair(&options).await;
            let waiting = tokio::spawn(async move { server.receive().await.unwrap_err() });
            is_idle();
            assert!(!waiting.is_finished());
            let _silence = fabric().silence();
            let both =
                tokio::time::timeout(PATIENCE / 2, async { [client.closed().await, waiting.await.unwrap()] });
            assert_eq!(both.await.unwrap().map(|error| error.kind()), [ConnectionLost; 2]);
        });
    });
}
