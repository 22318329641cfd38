//! Rails where things happen at once, or an end loses what it runs on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

/// The first request of `rail`, for a peer that speaks the protocol by hand.
fn hello(rails: u8, rail: u8) -> Options {
    Options::new().private_data(&[&b"sRL\x01"[..], &[7; 16], &[rails, rail, 0, 0, 0, 1]].concat())
}

#[test]
fn rails_that_finish_joining_after_their_listener_was_dropped_are_ended() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let listener = hosts.listen().await;
        let addresses = listener.local_addrs();
        let dial = async |rail: u8| {
            let address = addresses[usize::from(rail)];
            safe_rdma::tokio::Connection::connect_with(address, &hello(2, rail)).await
        };
        let first = dial(0).await.unwrap();
        drop(listener);
        // It may be ended before it has heard of its acceptance.
        let _second = dial(1).await;
        while first.receive().await.is_ok() {}
    });
}

#[test]
fn calls_fail_once_the_runtime_of_their_rails_has_shut_down() {
    let (hosts, own) = (Hosts::of(Adapter::connectx()), runtime());
    let ends: [Rails; 2] = own.block_on(hosts.join()).into();
    let memory = Memory::new(&ends[0], &ends[1], 1);
    drop(own);
    hosts.run(async move {
        assert!(memory.transfer(&ends[0], false).0.await.is_err());
        for end in ends {
            assert!(end.receive().await.is_err() && end.send_bytes(b"lost").await.is_err());
        }
        drop(memory);
    });
}

#[test]
fn a_transfer_goes_on_when_an_adapter_is_removed_or_fails_a_post() {
    let faults: [fn(&Hosts); 3] = [
        |hosts| hosts.clients[0].unplug(),
        |hosts| hosts.servers[0].unplug(),
        |hosts| hosts.clients[0].fail_next(Call::Post, libc::EIO),
    ];
    for adapter in [Adapter::connectx(), Adapter::broadcom(), Adapter::iwarp()] {
        for (index, (fault, reads)) in faults.iter().flat_map(|it| [(it, false), (it, true)]).enumerate() {
            println!("{adapter:?}, case {index}");
            let hosts = Hosts::of(adapter.clone());
            hosts.run(async {
                let (client, server) = hosts.join().await;
                let memory = Memory::new(&client, &server, 1);
                memory.transfer(&client, false).0.await.unwrap();
                memory.theirs.copy_in(0, &[0; LEN]).and(memory.own.copy_in(0, &[0; LEN])).unwrap();
                let (transfer, sink) = memory.transfer(&client, reads);
                fault(&hosts);
                hosts.hurried(transfer).await.unwrap();
                assert!(bytes_of(sink) == memory.bytes);
                // Neither a close nor a try to connect is left to wait for its timeout.
                [client, server].iter().for_each(Rails::abort);
                drop(memory);
                hosts.hurried(until(|| hosts.fabric.objects() == 0)).await;
            });
        }
    }
}

/// Moves other bytes in each round, so that a late one is a wrong one.
async fn move_blocks(near: Rails, far: Rails, reads: bool, seed: u64, stop: Arc<AtomicBool>) {
    let (mut memory, mut random) =
        (Memory::with_blocks(&near, &far, seed, 200), fastrand::Rng::with_seed(seed));
    let sink = if reads { memory.own.clone() } else { memory.theirs.clone() };
    while !stop.load(Relaxed) {
        random.fill(&mut memory.bytes);
        if reads {
            memory.theirs.copy_in(0, &memory.bytes).unwrap();
            near.read_many(memory.blocks()).await.unwrap();
        } else {
            memory.own.copy_in(0, &memory.bytes).unwrap();
            near.write_many(memory.blocks()).await.unwrap();
        }
        sleep(Duration::from_millis(random.u64(..3))).await;
        assert!(bytes_of(&sink) == memory.bytes, "a wrong or late byte");
    }
}

async fn count_aloud(near: Rails, far: Rails, stop: Arc<AtomicBool>) {
    let send = async {
        for number in (0u64..).take_while(|_| !stop.load(Relaxed)) {
            near.send_bytes(&number.to_be_bytes()).await.unwrap();
        }
        near.send_bytes(b"").await.unwrap();
    };
    let receive = async {
        for number in 0u64.. {
            match &far.receive().await.unwrap()[..] {
                [] => break,
                message => assert_eq!(message, number.to_be_bytes()),
            }
        }
    };
    tokio::join!(send, receive);
}

/// Both ends read, write and send at once, while up to two of three rails fail and come back. Then both close.
async fn storm(hosts: &Hosts<3>, seed: u64, rounds: usize) {
    let ((client, server), stop) = (hosts.join().await, Arc::new(AtomicBool::new(false)));
    let (mut tasks, mut random) = (tokio::task::JoinSet::new(), fastrand::Rng::with_seed(seed));
    for (near, far) in [(&client, &server), (&server, &client)] {
        for reads in [false, true] {
            tasks.spawn(move_blocks(near.clone(), far.clone(), reads, random.u64(..), Arc::clone(&stop)));
        }
        tasks.spawn(count_aloud(near.clone(), far.clone(), Arc::clone(&stop)));
    }
    let deaths = |end: &Rails, rail: usize| end.stats()[rail].deaths;
    let faults = async {
        for _ in 0..rounds {
            let spared = random.usize(..3);
            let hit = Vec::from_iter((0..3).filter(|&rail| rail != spared).take(random.usize(1..=2)));
            let before = [0, 1, 2].map(|rail| deaths(&client, rail) + deaths(&server, rail));
            for &rail in &hit {
                hosts.on(rail, [Fabric::cut, Fabric::delay][random.usize(..2)]);
                sleep(Duration::from_millis(random.u64(..3))).await;
            }
            for &rail in &hit {
                hosts.hurried(until(|| deaths(&client, rail) + deaths(&server, rail) > before[rail])).await;
            }
            sleep(Duration::from_millis(random.u64(..10))).await;
            // A try to connect that began on the dead link would wait for seconds.
            hosts.fabric.exhaust_retries();
            for &rail in &hit {
                hosts.on(rail, Fabric::release_link);
                hosts.on(rail, Fabric::mend);
            }
            // Both ends know of each death, and have the rail again.
            let is_back = |rail: usize| {
                let [ours, theirs] = [&client, &server].map(|end| end.stats().remove(rail));
                ours.is_up
                    && theirs.is_up
                    && ours.local_addr == theirs.peer_addr
                    && ours.deaths + theirs.deaths >= before[rail] + 2
            };
            until(|| hit.iter().all(|&rail| is_back(rail))).await;
        }
        stop.store(true, Relaxed);
    };
    tokio::join!(faults, tasks.join_all());
    let closing = [client, server].map(|end| tokio::spawn(async move { end.close().await }));
    for closed in closing {
        closed.await.unwrap().unwrap();
    }
}

#[test]
fn three_rails_under_faults_carry_everything_both_ways_on_several_threads() {
    let threads = Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    for (adapter, seed, depth) in [(Adapter::connectx(), 1, 64), (Adapter::iwarp(), 2, 1)] {
        let mut hosts = Hosts::with_rails(adapter);
        hosts.each = hosts.each.send_depth(depth);
        hosts.run_on(&threads, storm(&hosts, seed, 3));
    }
}
