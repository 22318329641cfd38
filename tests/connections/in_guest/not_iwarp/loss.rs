//! Packets that are lost on the link, which Soft-RoCE has to send again.

use std::env;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use safe_rdma::tokio::Connection;
use safe_rdma::{ReadWrite, Result};
use tokio::task::JoinSet;

use crate::support::on_tokio::{on_one_thread, pair};
use crate::support::*;

const LEN: usize = 16 << 10;

/// Bytes that differ from seed to seed, and cost nothing to make.
fn bytes_of(seed: u8) -> &'static [u8] {
    static ALL: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(0, LEN + 256));
    &ALL[seed.into()..][..LEN]
}

fn netem(ends: &str, rule: &str) -> Change {
    change(
        &format!("for end in {ends}; do tc qdisc add dev $end root netem {rule}; done"),
        &format!("for end in {ends}; do tc qdisc delete dev $end root; done"),
    )
}

/// Soft-RoCE never sends a fenced request again if a read is behind it.
#[test]
fn a_message_between_two_reads_arrives_after_a_loss() {
    assert_guest();
    on_one_thread(async {
        let (client, server) = pair(&options().ack_timeout(Duration::from_secs(1))).await;
        let _loan = client.lend(filled(client.allocate(8).unwrap(), &[7; 8]), ReadWrite, b"").await.unwrap();
        let lent = server.receive().await.unwrap().loan().unwrap();
        // The first read's answer is slow, and what the server sends on getting it is lost.
        let _slow = netem("net0", "delay 500ms");
        let read = || server.read(server.allocate(8).unwrap(), lent);
        let lose = async {
            let _lossy = netem("net1", "loss 100%");
            tokio::time::sleep(Duration::from_millis(700)).await;
        };
        let (first, sent, second, ()) = tokio::join!(read(), server.send_bytes(b"x"), read(), lose);
        assert_eq!(
            (&first.unwrap()[..], sent.unwrap(), &second.unwrap()[..]),
            (&[7; 8][..], (), &[7; 8][..])
        );
        assert_eq!(&client.receive().await.unwrap()[..], b"x");
    });
}

/// Reads each loan, checks it, and writes the next pattern in its place.
async fn turn_over(server: Connection) -> Result<()> {
    loop {
        let request = server.receive().await?;
        let (loan, seed) = (request.loan().unwrap(), request[0]);
        let mut bytes = server.read(server.allocate(LEN)?, loan).await?;
        assert!(bytes[..] == *bytes_of(seed), "a read gave wrong bytes");
        bytes.copy_from_slice(bytes_of(!seed));
        server.write(bytes, loan).await?;
        server.settle(loan, b"").await?;
    }
}

/// Lends one buffer again and again, and returns how often.
async fn lend_until(client: Connection, mut seed: u8, end: Instant) -> usize {
    let (mut buffer, mut rounds) = (client.allocate(LEN).unwrap(), 0);
    while rounds == 0 || Instant::now() < end {
        (seed, rounds) = (seed.wrapping_add(8), rounds + 1);
        buffer.clear();
        let loan = client.lend(filled(buffer, bytes_of(seed)), ReadWrite, &[seed]).await.unwrap();
        client.receive().await.unwrap();
        buffer = client.reclaim(loan).await.unwrap();
        assert!(buffer[..] == *bytes_of(!seed), "a write gave wrong bytes");
    }
    rounds
}

/// `SAFE_RDMA_TEST_SECONDS=60` makes it a long run.
#[test]
fn twelve_connections_with_eight_loans_each_lose_nothing() {
    assert_guest();
    let time =
        Duration::from_secs(env::var("SAFE_RDMA_TEST_SECONDS").map_or(1, |text| text.parse().unwrap()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut clients = Vec::new();
        for _ in 0..12 {
            let (client, server) = pair(&options().message_size(LEN)).await;
            (0..8).for_each(|_| drop(tokio::spawn(turn_over(server.clone()))));
            clients.push(client);
        }
        for rule in ["loss 1%", "loss 3%"] {
            let (_lossy, end, mut lenders) =
                (netem("net0 net1", rule), Instant::now() + time, JoinSet::new());
            for (client, seed) in clients.iter().flat_map(|client| (0..8).map(move |seed| (client, seed))) {
                lenders.spawn(lend_until(client.clone(), seed, end));
            }
            let Ok(rounds) = tokio::time::timeout(time + 3 * PATIENCE, lenders.join_all()).await else {
                panic!(
                    "with {rule} it hangs: {:#?}",
                    clients.iter().map(Connection::explain).collect::<Vec<_>>()
                );
            };
            println!("{rule}: {} loans", rounds.iter().sum::<usize>());
        }
    });
}
