//! One `Frozen` on several connections: lent, sent and exposed. Also `try_send`.

use safe_rdma::ErrorKind::*;
use safe_rdma::net::Connection;
use safe_rdma::{BufferPool, Frozen, ReadOnly, RemoteSlice};

use crate::loans::both_ways;
use crate::support::*;

/// A second connection from the domain of `first`.
fn beside(first: &Connection, windows: bool) -> (Connection, Connection) {
    let options = options().windows(windows);
    join(&listener(server_address(), &options), &from_near(&options).domain(first.domain().clone()))
}

fn fetch(connection: &Connection, source: RemoteSlice) -> safe_rdma::Result<Vec<u8>> {
    Ok(connection.read(connection.allocate(source.len())?, source)?.to_vec())
}

fn borrowed(connection: &Connection) -> RemoteSlice {
    connection.receive().unwrap().loan().unwrap()
}

#[track_caller]
fn stays_frozen(frozen: Frozen) -> Frozen {
    let rejected = frozen.thaw().unwrap_err();
    assert_eq!(rejected.kind(), InUse);
    rejected.into_inner().unwrap()
}

#[test]
fn two_peers_have_the_same_bytes_and_each_loan_ends_by_itself() {
    both_ways(options(), |left, left_peer| {
        let ((right, right_peer), bytes) = (beside(&left, true), pattern(1, 9000));
        let frozen = holding(&left, &bytes).freeze();
        let [whole, revoked] =
            [&left, &right].map(|it| it.lend_shared(frozen.range(..).unwrap(), b"").unwrap());
        let part = right.lend_shared(frozen.range(4090..4200).unwrap(), b"part").unwrap();
        let remotes = [&left_peer, &right_peer, &right_peer].map(borrowed);
        assert_eq!(remotes, [&whole, &revoked, &part].map(|loan| loan.remote()));
        assert_eq!(fetch(&right_peer, revoked.remote()).unwrap(), bytes);
        right.revoke_shared(revoked).unwrap();
        assert_eq!(fetch(&left_peer, whole.remote()).unwrap(), bytes);
        left_peer.settle(whole.remote(), b"").unwrap();
        left.reclaim_shared(whole).unwrap();
        let frozen = stays_frozen(frozen);
        assert_eq!(fetch(&right_peer, part.remote()).unwrap(), bytes[4090..4200]);
        right_peer.settle(part.remote(), b"").unwrap();
        right.reclaim_shared(part).unwrap();
        assert_eq!(frozen.thaw().unwrap()[..], bytes);
    });
}

#[test]
fn a_block_comes_in_on_one_adapter_and_is_lent_on_the_other() {
    both_ways(options(), |client, server| {
        // The two ends stand for a primary's two adapters.
        let (pool, bytes) = (BufferPool::new(server.domain(), 2, 9000).unwrap(), pattern(2, 9000));
        pool.register_with(client.domain()).unwrap();
        let loan = client.lend(filled(pool.try_take().unwrap(), &bytes), ReadOnly, b"").unwrap();
        let block = server.read(pool.try_take().unwrap(), borrowed(&server)).unwrap().freeze();
        client.revoke(loan).unwrap();
        for (from, to) in [(&client, &server), (&server, &client)] {
            let loan = from.lend_shared(block.range(1..).unwrap(), b"").unwrap();
            assert_eq!(fetch(to, borrowed(to)).unwrap(), bytes[1..]);
            from.revoke_shared(loan).unwrap();
            from.send_frozen(block.range(..1000).unwrap()).unwrap();
            assert_eq!(to.receive().unwrap()[..], bytes[..1000]);
        }
    });
}

#[test]
fn a_key_allows_only_reading_its_range_while_it_is_open() {
    for misuse in ["before", "behind", "write", "late"] {
        both_ways(options(), |client, server| {
            let frozen = holding(&client, &[5; 512]).freeze();
            let loan = client.lend_shared(frozen.range(128..256).unwrap(), b"").unwrap();
            let lent = borrowed(&server);
            let moved =
                |by| RemoteSlice::new(lent.address().wrapping_add_signed(by), 128, lent.key()).unwrap();
            let outcome = match misuse {
                "before" => fetch(&server, moved(-1)).map(drop),
                "behind" => fetch(&server, moved(1)).map(drop),
                "write" => server.write(holding(&server, b"evil"), lent).map(drop).map_err(Into::into),
                _ => client.revoke_shared(loan).map(|()| fetch(&server, lent).map(drop)).unwrap(),
            };
            was_refused(&outcome.expect_err(misuse));
            assert_eq!(frozen[..], [5; 512]);
        });
    }
}

#[test]
fn a_dropped_loan_keeps_its_bytes_until_it_is_settled_or_the_connection_ends() {
    both_ways(options(), |client, server| {
        let pool = BufferPool::new(client.domain(), 2, 128).unwrap();
        for seed in 0..2 {
            let frozen = filled(pool.try_take().unwrap(), &pattern(seed, 128)).freeze();
            drop(client.lend_shared(frozen.range(28..).unwrap(), b"").unwrap());
        }
        assert_eq!((client.parked_bytes(), pool.available()), (200, 0));
        let first = borrowed(&server);
        assert_eq!(fetch(&server, first).unwrap(), pattern(0, 128)[28..]);
        server.settle(first, b"").unwrap();
        eventually("one is back", || client.try_receive().is_ok() && pool.available() == 1);
        drop(client);
        assert_eq!(pool.available(), 2);
    });
}

#[test]
fn read_only_memory_is_lent_sent_and_exposed() {
    // A constant lies in a mapping that cannot be written.
    static TEXT: &[u8] = include_bytes!("../../LICENSE-APACHE");
    both_ways(options(), |client, server| {
        let frozen = Frozen::from_owner(client.domain(), TEXT).unwrap();
        let loan = client.lend_shared(frozen.range(100..).unwrap(), b"").unwrap();
        assert_eq!(fetch(&server, borrowed(&server)).unwrap(), TEXT[100..]);
        client.revoke_shared(loan).unwrap();
        for range in [0..0, 7..9, 50..4146] {
            client.send_frozen(frozen.range(range.clone()).unwrap()).unwrap();
            assert_eq!(server.receive().unwrap()[..], TEXT[range]);
        }
        assert_eq!(fetch(&server, frozen.expose().unwrap().remote()).unwrap(), TEXT);
        assert_eq!(frozen.into_owner::<&[u8]>().unwrap(), TEXT);
    });
}

#[test]
fn exposed_bytes_are_read_by_every_peer_and_written_by_none() {
    let ((left, left_peer), bytes) = (pair(&options()), pattern(2, 300));
    let (_right, right_peer) = beside(&left, false);
    let frozen = holding(&left, &bytes).freeze();
    let exposed = frozen.expose().unwrap();
    let (frozen, remote) = (stays_frozen(frozen), exposed.remote());
    for peer in [&left_peer, &right_peer, &left_peer] {
        assert_eq!(fetch(peer, remote).unwrap(), exposed[..]);
    }
    was_refused(left_peer.write(holding(&left_peer, b"evil"), remote).unwrap_err().error());
    drop(exposed);
    was_refused(&fetch(&right_peer, remote).unwrap_err());
    assert_eq!(frozen.thaw().unwrap()[..], bytes);
}

#[test]
fn what_cannot_be_shared_is_refused_and_harms_nothing() {
    both_ways(options().message_size(16), |client, server| {
        let [ours, foreign] = [&client, &server].map(|end| holding(end, &[1; 17]).freeze());
        let lend = |frozen: &Frozen, len, message| client.lend_shared(frozen.range(..len).unwrap(), message);
        says(&lend(&ours, 0, b"").unwrap_err(), InvalidInput, &["empty"]);
        contains(&lend(&ours, 1, &[0; 17]).unwrap_err().to_string(), &["16"]);
        contains(&lend(&foreign, 1, b"").unwrap_err().to_string(), &["domain"]);
        contains(&client.send_frozen(ours.range(..).unwrap()).unwrap_err().to_string(), &["16"]);
        contains(&client.send_frozen(foreign.range(..1).unwrap()).unwrap_err().to_string(), &["domain"]);
        says(&holding(&client, b"").freeze().expose().unwrap_err(), InvalidInput, &["expose"]);
        passes(&client, &server);
        assert!(ours.thaw().is_ok() && foreign.thaw().is_ok());
    });
}

#[test]
fn try_send_never_waits_and_hears_of_room_and_of_the_end() {
    let (client, server) = pair(&options().receive_depth(4).message_size(16));
    let sent = (0..100).take_while(|&number| client.try_send(&[number]).is_ok()).count() as u8;
    assert_eq!((sent, client.try_send(b"").unwrap_err().kind()), (4, QueueFull));
    contains(&client.try_send(&[0; 17]).unwrap_err().to_string(), &["16"]);
    (0..sent).for_each(|number| assert_eq!(server.receive().unwrap()[..], [number]));
    eventually("there is room", || client.try_send(b"more").is_ok());
    assert_eq!(&server.receive().unwrap()[..], b"more");
    server.abort();
    eventually("it has heard", || client.try_send(b"").is_err_and(|error| error.kind() != QueueFull));
}

#[cfg(feature = "tokio")]
#[test]
fn tasks_share_bytes_too() {
    on_tokio::on_one_thread(async {
        let ((client, server), bytes) = (on_tokio::pair(&options()).await, pattern(3, 200));
        let frozen = filled(client.allocate(200).unwrap(), &bytes).freeze();
        let lend = async || client.lend_shared(frozen.range(50..).unwrap(), b"").await.unwrap();
        let (reclaimed, _, revoked) = (lend().await, drop(lend().await), lend().await);
        client.revoke_shared(revoked).await.unwrap();
        for _ in 0..2 {
            let lent = server.receive().await.unwrap().loan().unwrap();
            assert_eq!(server.read(server.allocate(150).unwrap(), lent).await.unwrap()[..], bytes[50..]);
            server.settle(lent, b"").await.unwrap();
        }
        client.reclaim_shared(reclaimed).await.unwrap();
        client.send_frozen(frozen.range(..9).unwrap()).await.unwrap();
        client.try_send(b"last").unwrap();
        for expected in [b"", &bytes[..9], b"last"] {
            assert_eq!(&server.receive().await.unwrap()[..], expected);
        }
        on_tokio::until(|| client.stats().loans == 0).await;
        assert!(frozen.thaw().is_ok());
    });
}
