//! Lending memory, with windows and with a registration for each loan.

use std::thread;

use safe_rdma::ErrorKind::*;
use safe_rdma::net::{Connection, Options};
use safe_rdma::{BufferPool, ReadOnly, ReadWrite, WriteOnly};

use crate::support::*;

pub fn both_ways(options: Options, test: impl Fn(Connection, Connection)) {
    for windows in [true, false] {
        println!("windows: {windows}");
        let (client, server) = pair(&options.clone().windows(windows));
        test(client, server);
    }
}

#[test]
fn the_peer_reads_and_writes_one_loan_after_another() {
    both_ways(options().receive_depth(1).send_depth(1), |client, server| {
        let mut buffer = holding(&client, &[0; 64]);
        for round in 0..20u16 {
            let loan = client.lend(buffer, ReadWrite, &round.to_be_bytes()).unwrap();
            let request = server.receive().unwrap();
            assert_eq!((&request[..], request.loan()), (&round.to_be_bytes()[..], Some(loan.remote())));
            let mut copy = server.read(server.allocate(64).unwrap(), loan.remote()).unwrap();
            copy[0] = copy[0].wrapping_add(1);
            server.write(copy, loan.remote()).unwrap();
            server.settle(loan.remote(), b"done").unwrap();
            let answer = client.receive().unwrap();
            assert_eq!((&answer[..], answer.loan()), (&b"done"[..], None));
            buffer = client.reclaim(loan).unwrap();
            assert_eq!(buffer[0], (round + 1) as u8);
        }
    });
}

#[test]
fn settling_frees_the_window_for_the_next_loan_where_windows_are_the_default() {
    let by_window = fabric().lends_by_window && !only_direct();
    let (client, server) = pair(&options());
    let (mut buffer, mut keys) = (holding(&client, &[0; 2]), Vec::new());
    // More loans than a window has keys.
    for round in 0..if by_window { 300 } else { 10u16 } {
        let loan = client.lend(buffer, WriteOnly, b"").unwrap();
        let target = server.receive().unwrap().loan().unwrap();
        server.write(holding(&server, &round.to_be_bytes()), target).unwrap();
        server.settle(target, b"").unwrap();
        assert_eq!(client.receive().unwrap().settled(), Some(target));
        buffer = client.reclaim(loan).unwrap();
        assert_eq!(buffer[..], round.to_be_bytes());
        keys.push(target.key());
    }
    // A key is the index of a window or a region, and a tag of 8 bits.
    assert_eq!(keys.iter().all(|key| key >> 8 == keys[0] >> 8), by_window, "{keys:x?}");
    assert!(keys.windows(2).all(|pair| pair[0] != pair[1]), "{keys:x?}");
}

#[test]
fn a_loan_that_timed_out_is_parked_and_takes_the_late_write() {
    both_ways(options().max_parked(64), |mut client, server| {
        let pool = BufferPool::new(client.domain(), 2, 64).unwrap();
        let take = || filled(pool.try_take().unwrap(), &[0; 64]);
        let loan = client.lend(take(), WriteOnly, b"").unwrap();
        client.set_timeout(BRIEF);
        let rejected = client.reclaim(loan).unwrap_err();
        says(rejected.error(), TimedOut, &["has not settled"]);
        assert!(rejected.into_inner().is_none());
        assert_eq!((client.parked_bytes(), pool.available()), (64, 1));

        let rejected = client.lend(take(), WriteOnly, b"").unwrap_err();
        says(rejected.error(), TimedOut, &["max_parked"]);
        client.set_timeout(PATIENCE);
        thread::scope(|scope| {
            scope.spawn(|| {
                let target = server.receive().unwrap().loan().unwrap();
                server.write(holding(&server, &[7; 64]), target).unwrap();
                server.settle(target, b"late").unwrap();
            });
            let second = client.lend(rejected.into_inner().unwrap(), WriteOnly, b"").unwrap();
            assert_eq!((client.parked_bytes(), pool.available()), (0, 1));
            drop(second);
        });
        drop(client);
        assert_eq!(pool.available(), 2);
    });
}

#[test]
fn a_loan_that_is_over_opens_nothing() {
    for settled in [true, false] {
        both_ways(options(), |client, server| {
            let loan = client.lend(holding(&client, b"mine"), WriteOnly, b"").unwrap();
            let target = server.receive().unwrap().loan().unwrap();
            let buffer = if settled {
                server.settle(target, b"").unwrap();
                client.reclaim(loan).unwrap()
            } else {
                client.revoke(loan).unwrap()
            };
            was_refused(server.write(holding(&server, b"evil"), target).unwrap_err().error());
            assert_eq!(&buffer[..], b"mine");
        });
    }
}

#[test]
fn a_loan_comes_back_with_the_error_when_the_peer_leaves() {
    both_ways(options(), |client, server| {
        let [settled, open] =
            [b"one", b"two"].map(|bytes| client.lend(holding(&client, bytes), ReadOnly, b"").unwrap());
        server.settle(server.receive().unwrap().loan().unwrap(), b"").unwrap();
        drop(server);
        let rejected = client.reclaim(open).unwrap_err();
        assert_eq!((rejected.kind(), &rejected.into_inner().unwrap()[..]), (Closed, &b"two"[..]));
        assert_eq!(&client.reclaim(settled).unwrap()[..], b"one");
    });
}

#[test]
fn unread_messages_in_the_way_of_a_settlement_are_named() {
    let (mut client, server) = pair(&options().receive_depth(1));
    server.send(holding(&server, b"unread")).unwrap();
    let loan = client.lend(holding(&client, b"x"), ReadOnly, b"").unwrap();
    client.set_timeout(BRIEF);
    says(client.reclaim(loan).unwrap_err().error(), TimedOut, &["until this end receives"]);
}

#[test]
fn a_loan_that_cannot_be_made_returns_its_buffer() {
    let (client, server) = pair(&options().message_size(16));
    assert!(client.lend(holding(&client, b""), ReadOnly, b"").unwrap_err().into_inner().is_some());
    assert!(client.lend(holding(&client, b"x"), ReadOnly, &[0; 17]).unwrap_err().into_inner().is_some());
    let loan = client.lend(holding(&client, b"x"), ReadOnly, &[1; 16]).unwrap();
    assert_eq!(server.receive().unwrap()[..], [1; 16]);
    says(server.reclaim(loan).unwrap_err().error(), InvalidInput, &["another connection"]);
    let (plain, _server) = pair(&options().plain(true));
    let rejected = plain.lend(holding(&plain, b"x"), ReadOnly, b"").unwrap_err();
    assert_eq!((rejected.kind(), rejected.into_inner().unwrap().len()), (Unsupported, 1));
}
