//! Noticing a peer's end without sleeping, showing what is stuck, and sleeping on a shared completion queue.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use safe_rdma::ErrorKind::ConnectionLost;
use safe_rdma::{CompletionChannel, CompletionQueue, ProtectionDomain, ReadWrite};

use crate::support::*;

#[test]
fn a_wait_that_only_spins_notices_that_the_peer_has_gone() {
    let (client, server) = pair(&options().spin(Duration::MAX));
    server.abort();
    says(&client.receive().unwrap_err(), ConnectionLost, &["went away"]);
}

#[test]
fn polling_notices_it_without_a_keepalive() {
    let (client, server) = pair(&options());
    assert!(client.try_receive().unwrap().is_none());
    server.abort();
    eventually("it is noticed", || client.try_receive().is_err_and(|error| error.kind() == ConnectionLost));
}

#[test]
fn settling_a_part_settles_the_loan() {
    let (client, server) = pair(&options());
    for part in [0..10, 54..64, 64..64] {
        let loan = client.lend(holding(&client, &[1; 64]), ReadWrite, b"get").unwrap();
        server.settle(server.receive().unwrap().loan().unwrap().slice(part).unwrap(), b"a part").unwrap();
        assert_eq!(client.receive().unwrap().settled(), Some(loan.remote()));
        assert_eq!(client.reclaim(loan).unwrap()[..], [1; 64]);
    }
}

#[test]
fn the_statistics_count_and_the_explanation_names_who_waits() {
    let (client, server) = pair(&options().receive_depth(2));
    drop(client.lend(holding(&client, &[1; 64]), ReadWrite, b"abc").unwrap());
    client.send(holding(&client, b"de")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| client.send_bytes(b"f").unwrap());
        eventually("the sender waits", || client.stats().waiters == 1);
        let stats = client.stats();
        assert_eq!((stats.credits, stats.requests, stats.loans, stats.parked_bytes), (Some(0), 0, 1, 64));
        assert_eq!(
            (stats.messages_sent, stats.bytes_sent, &*stats.device),
            (2, 5, client.domain().context().name())
        );
        assert!(stats.pinned_bytes >= 2 * 4096);
        let (peer, number) = (client.peer_addr().to_string(), format!("queue pair {}", stats.queue_pair));
        contains(&client.explain(), &[&peer, &number, "wait to send: 1, since the peer is not reading"]);

        let loan = server.receive().unwrap().loan().unwrap();
        let bytes = server.read(server.allocate(64).unwrap(), loan).unwrap();
        server.write(holding(&server, &bytes[..8]), loan).unwrap();
        (0..2).for_each(|_| drop(server.receive().unwrap()));
    });
    let stats = server.stats();
    assert_eq!(
        (stats.messages_received, stats.bytes_received, stats.bytes_read, stats.bytes_written),
        (3, 6, 64, 8)
    );
    server.abort();
    contains(&server.explain(), &["it is over: this end has closed"]);
}

/// How often the threads of this process with such a name have gone to sleep.
fn naps(name: &str) -> u64 {
    let status = |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("status")).ok();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(status);
    let count = |status: String| {
        status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok())
    };
    threads.filter(|status| status.starts_with(&format!("Name:\t{name}"))).filter_map(count).sum()
}

#[test]
fn connections_that_share_a_completion_queue_sleep() {
    alone(|| {
        let context = Arc::new(listener(server_address(), &options()).context().unwrap());
        let channel = Arc::new(CompletionChannel::new(&context).unwrap());
        let queue = Arc::new(
            CompletionQueue::builder(&context, 1024).direct(only_direct()).channel(&channel).build().unwrap(),
        );
        let shared =
            options().domain(Arc::new(ProtectionDomain::new(&context).unwrap())).completion_queue(queue);
        let listener = listener(server_address(), &shared);
        let ends = [(); 3].map(|()| join(&listener, &from_near(&options())));
        thread::scope(|scope| {
            for (_, server) in &ends {
                let echo = || server.send_bytes(&server.receive().unwrap()).unwrap();
                thread::Builder::new().name("rdma-waiter".into()).spawn_scoped(scope, echo).unwrap();
            }
            eventually("all wait", || ends.iter().all(|(_, server)| server.stats().waiters == 1));
            thread::sleep(BRIEF);
            let before = naps("rdma-");
            thread::sleep(3 * BRIEF);
            assert!(before > 0 && naps("rdma-") - before < 20, "{} naps", naps("rdma-") - before);
            for (client, _) in &ends {
                client.send_bytes(b"wake up").unwrap();
                assert_eq!(&client.receive().unwrap()[..], b"wake up");
            }
        });
        drop((ends, listener, shared));
        eventually("its thread ends", || naps("rdma-") == 0);
    });
}
