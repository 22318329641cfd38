//! Rails over two real links, one of which goes down.

use std::time::Duration;

use futures_util::FutureExt;
use safe_rdma::rails::Transfer;
use safe_rdma::{ReadWrite, net::Writes};

use crate::blocks::{bytes_of, rails::joined};
use crate::support::on_tokio::*;
use crate::support::*;

#[test]
fn a_link_that_is_taken_down_in_mid_transfer_loses_nothing() {
    const LEN: usize = 1 << 20;
    const BLOCK: usize = 2048;
    with_two_links(|links| {
        on_one_thread(async {
            let soon =
                options().ack_timeout(Duration::from_millis(134)).keepalive(Duration::from_millis(200));
            let (client, server) = joined(&links.rails(), soon.connect_timeout(PATIENCE).send_depth(2)).await;
            let (own, theirs) =
                (client.arena(LEN, ReadWrite).unwrap(), server.arena(LEN, ReadWrite).unwrap());
            own.copy_in(0, &pattern(5, LEN)).unwrap();
            let remote = server.remote(&theirs).unwrap();
            // From the end, so that no two are joined.
            let blocks = (0..LEN)
                .step_by(BLOCK)
                .rev()
                .map(|at| (own.range(at..at + BLOCK).unwrap(), remote.slice(at..).unwrap()));
            let mut transfer: Transfer<Writes> = client.write_many(blocks).notify(b"whole");

            let mut step = async || {
                assert!((&mut transfer).now_or_never().is_none(), "it has ended before the fault");
                tokio::task::yield_now().await;
            };
            while client.stats()[1].bytes_written == 0 {
                step().await;
            }
            // Otherwise the runs in flight would complete while `ip` starts.
            let _lossy = links.silence();
            step().await;
            let _down = links.take_down();
            transfer.await.unwrap();
            assert_eq!(&server.receive().await.unwrap()[..], b"whole");
            assert!(bytes_of(&theirs) == pattern(5, LEN));
            let stats = client.stats();
            assert!(stats[0].deaths == 0 && !stats[1].is_up && stats[1].bytes_interrupted > 0, "{stats:?}");
            client.abort();
            server.abort();
        });
    });
}
