//! Rails over two links, with a fault at every step.

mod races;
mod refusals;

use std::pin::pin;

use futures_util::FutureExt;
use safe_rdma::net::Transferred;
use safe_rdma::rails::{self, Rails, Remote};
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::*;

const BLOCK: usize = 72;
const BLOCKS: usize = 850;
const LEN: usize = BLOCK * BLOCKS;

/// Two hosts with `RAILS` adapters each. Rail `i` is between `clients[i]` and `servers[i]`.
struct Hosts<const RAILS: usize = 2> {
    fabric: Fabric,
    clients: [Node; RAILS],
    servers: [Node; RAILS],
    each: Options,
}

impl Hosts {
    fn of(adapter: Adapter) -> Self {
        Self::with_rails(adapter)
    }
}

impl<const RAILS: usize> Hosts<RAILS> {
    fn with_rails(adapter: Adapter) -> Self {
        let fabric = Fabric::new();
        let [clients, servers] = [(); 2].map(|()| [(); RAILS].map(|()| fabric.add(adapter.clone())));
        // No probe comes to the rescue of a lost wake-up.
        Self { fabric, clients, servers, each: Options::new().keepalive(Duration::from_secs(3600)) }
    }

    async fn listen(&self) -> rails::Listener {
        let addresses = self.servers.each_ref().map(|node| (node.address(), 0));
        rails::Listener::bind_with(addresses, &rails::Options::new().connection(self.each.clone()))
            .await
            .unwrap()
    }

    fn options(&self) -> rails::Options {
        rails::Options::new().connection(self.each.clone()).sources(self.clients.iter().map(Node::address))
    }

    async fn join(&self) -> (Rails, Rails) {
        let listener = self.listen().await;
        (
            Rails::connect_with(listener.local_addrs(), &self.options()).await.unwrap(),
            listener.accept().await.unwrap(),
        )
    }

    fn on(&self, rail: usize, fault: fn(&Fabric, &Node, &Node)) {
        fault(&self.fabric, &self.clients[rail], &self.servers[rail]);
    }

    /// Runs `test`, which must leave nothing behind.
    fn run(&self, test: impl Future<Output = ()>) {
        self.run_on(&runtime(), test);
    }

    fn run_on(&self, runtime: &Runtime, test: impl Future<Output = ()>) {
        runtime.block_on(async {
            let all = async {
                test.await;
                until(|| self.fabric.objects() == 0).await;
            };
            timeout(PATIENCE, all).await.expect("a hang or a leak");
        });
        assert_eq!(self.fabric.violations(), [""; 0]);
    }

    /// Awaits `work`, while whatever is on a dead link fails at once.
    async fn hurried<T>(&self, work: impl Future<Output = T>) -> T {
        let hurry = async {
            loop {
                sleep(Duration::from_millis(1)).await;
                self.fabric.exhaust_retries();
            }
        };
        tokio::select! { value = work => value, () = hurry => unreachable!() }
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(1)).await;
    }
}

fn bytes_of(arena: &Arena) -> Vec<u8> {
    let mut bytes = vec![0; arena.len()];
    arena.copy_out(0, &mut bytes).unwrap();
    bytes
}

/// An arena at each end, and a shuffle of their blocks.
struct Memory {
    own: Arena,
    theirs: Arena,
    remote: Remote,
    order: Vec<usize>,
    bytes: Vec<u8>,
}

impl Memory {
    fn new(client: &Rails, server: &Rails, seed: u64) -> Self {
        Self::with_blocks(client, server, seed, BLOCKS)
    }

    fn with_blocks(client: &Rails, server: &Rails, seed: u64, count: usize) -> Self {
        let [own, theirs] = [client, server].map(|end| end.arena(count * BLOCK, ReadWrite).unwrap());
        let (mut random, mut order, mut bytes) =
            (fastrand::Rng::with_seed(seed), Vec::from_iter(0..count), vec![0; count * BLOCK]);
        random.shuffle(&mut order);
        random.fill(&mut bytes);
        Self { remote: server.remote(&theirs).unwrap(), own, theirs, order, bytes }
    }

    fn blocks(&self) -> impl Iterator<Item = (ArenaRange<'_>, Remote)> {
        let ranges = self.order.iter().map(|block| block * BLOCK..(block + 1) * BLOCK);
        ranges.map(|range| (self.own.range(range.clone()).unwrap(), self.remote.slice(range).unwrap()))
    }

    /// A transfer of all the bytes, and the arena that it fills.
    fn transfer(
        &self,
        client: &Rails,
        reads: bool,
    ) -> (impl Future<Output = Result<Transferred, Rejected<Transferred>>> + use<>, &Arena) {
        let (source, sink) = if reads { (&self.theirs, &self.own) } else { (&self.own, &self.theirs) };
        source.copy_in(0, &self.bytes).unwrap();
        match reads {
            true => (client.read_many(self.blocks()).notify(b"done").left_future(), sink),
            false => (client.write_many(self.blocks()).notify(b"done").right_future(), sink),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Cut,
    /// Its packets are released only after the transfer has succeeded, and its sink has been used again.
    Delay,
    /// It is released three steps later.
    Hold,
    ClientDriver,
    ServerDriver,
}

/// Tells whether the transfer got as far as the step.
async fn round(hosts: &Hosts, seed: u64, fault: Fault, at_step: usize) -> bool {
    const LEN: usize = 83 * BLOCK;
    let (client, server) = hosts.join().await;
    let (memory, rail, fabric) =
        (Memory::with_blocks(&client, &server, seed, LEN / BLOCK), (seed / 2 % 2) as usize, &hosts.fabric);
    let (transfer, sink) = memory.transfer(&client, seed % 2 == 1);
    let (mut transfer, mut step) = (pin!(transfer), 0u8);
    // In each step, the runs that were posted in the one before complete.
    let result = loop {
        fabric.hold();
        let result = transfer.as_mut().now_or_never();
        match (fault, usize::from(step).checked_sub(at_step)) {
            (Fault::Cut, Some(0)) => hosts.on(rail, Fabric::cut),
            (Fault::Delay, Some(0)) => hosts.on(rail, Fabric::delay),
            (Fault::Hold, Some(0)) => hosts.on(rail, Fabric::hold_link),
            (Fault::Hold, Some(3)) => hosts.on(rail, Fabric::release_link),
            (Fault::ClientDriver, Some(0)) => hosts.clients[rail].fail_next(Call::Poll, libc::EIO),
            (Fault::ServerDriver, Some(0)) => hosts.servers[rail].fail_next(Call::PostReceive, libc::EIO),
            _ => {}
        }
        fabric.release();
        server.send_bytes(&[step]).await.unwrap();
        step += 1;
        match result {
            Some(result) => break result,
            None if usize::from(step) > at_step + 3 => break hosts.hurried(transfer).await,
            None => yield_now().await,
        }
    };
    assert!(result.unwrap().outcomes().all(Outcome::is_done));
    assert!(bytes_of(sink) == memory.bytes, "a wrong byte");
    sink.copy_in(0, &[0xee; LEN]).unwrap();
    hosts.on(rail, Fabric::release_link);
    hosts.on(rail, Fabric::mend);

    assert_eq!(&server.receive().await.unwrap()[..], b"done");
    for number in 0..step {
        assert_eq!(client.receive().await.unwrap()[..], [number]);
    }
    let stats = client.stats();
    assert_eq!(stats.iter().map(|rail| rail.bytes_read + rail.bytes_written).sum::<u64>(), LEN as u64);
    assert!(stats[1 - rail].deaths == 0 && (fault != Fault::Hold || stats[rail].deaths == 0), "{stats:?}");
    client.close().await.unwrap();
    assert_eq!(server.receive().await.unwrap_err().kind(), ErrorKind::Closed, "a message came twice");
    assert!(bytes_of(sink) == [0xee; LEN], "a late byte");
    // A rail that is half reconnected would hold up the check for leaks, until its timeout.
    server.abort();
    fabric.exhaust_retries();
    usize::from(step) > at_step
}

#[test]
fn a_fault_on_one_rail_at_any_step_leaves_no_wrong_or_late_byte() {
    let sweep = |adapter: Adapter, seeds: std::ops::Range<u64>| {
        for (seed, fault) in seeds.flat_map(|seed| {
            [Fault::Cut, Fault::Delay, Fault::Hold, Fault::ClientDriver, Fault::ServerDriver]
                .map(|fault| (seed, fault))
        }) {
            let (mut step, mut was_met) = (0, true);
            while was_met {
                println!("{adapter:?}, seed {seed}, {fault:?} at step {step}");
                let mut hosts = Hosts::of(adapter.clone());
                // Runs have 5 requests.
                hosts.each = hosts.each.send_depth(10).receive_depth(4).message_size(64);
                hosts.run(async { was_met = round(&hosts, seed, fault, step).await });
                step += 1;
            }
            assert!(step > 4, "the transfer had only {step} steps");
        }
    };
    // A round mostly sleeps.
    thread::scope(|scope| {
        scope.spawn(|| sweep(Adapter::broadcom(), 4..6));
        scope.spawn(|| sweep(Adapter::iwarp(), 6..8));
        scope.spawn(|| sweep(Adapter::connectx(), 0..2));
        sweep(Adapter::connectx(), 2..4);
    });
}

/// Only the peer's word keeps a write that sits in the network from landing after its copy.
#[test]
fn a_write_is_not_sent_again_until_the_peer_has_destroyed_its_end() {
    for peer_comes_back in [true, false] {
        let mut hosts = Hosts::of(Adapter::connectx());
        hosts.each =
            hosts.each.connect_timeout(if peer_comes_back { PATIENCE } else { Duration::from_millis(500) });
        let (near, far) = (runtime(), runtime());
        let listener = far.block_on(hosts.listen());
        let (client, server) = thread::scope(|scope| {
            let server = scope.spawn(|| far.block_on(listener.accept()).unwrap());
            (
                near.block_on(Rails::connect_with(listener.local_addrs(), &hosts.options())).unwrap(),
                server.join().unwrap(),
            )
        });
        let memory = Memory::new(&client, &server, 1);
        let mut transfer = pin!(memory.transfer(&client, false).0);
        hosts.on(1, Fabric::delay);
        // The far runtime does not run, but its adapters do.
        near.block_on(hosts.hurried(async {
            tokio::select! {
                _ = transfer.as_mut() => panic!("it has ended without the peer's word"),
                () = until(|| client.stats()[1].deaths == 1).then(|()| sleep(Duration::from_millis(20))) => {}
            }
        }));
        let stats = client.stats();
        assert_eq!(stats[0].bytes_written + stats[1].bytes_interrupted, LEN as u64);
        if peer_comes_back {
            far.block_on(until(|| server.stats()[1].deaths == 1));
            near.block_on(transfer).unwrap();
            assert!(bytes_of(&memory.theirs) == memory.bytes);
            memory.theirs.copy_in(0, &[0xee; LEN]).unwrap();
            hosts.on(1, Fabric::release_link);
            assert!(bytes_of(&memory.theirs) == [0xee; LEN]);
        } else {
            let (error, back) = near.block_on(transfer).unwrap_err().into_parts();
            says(&error, ErrorKind::TimedOut, &["rail 1 has died", "not confirmed"]);
            let unknown = back.unwrap().outcomes().filter(|outcome| outcome.is_unknown()).count();
            assert!(
                (unknown * BLOCK) as u64 == stats[1].bytes_interrupted
                    && bytes_of(&memory.theirs) != memory.bytes
            );
            hosts.on(1, Fabric::release_link);
            assert!(bytes_of(&memory.theirs) == memory.bytes, "those writes were still on their way");
        }
        client.abort();
        server.abort();
    }
}

#[test]
fn an_end_that_cannot_be_destroyed_is_never_confirmed() {
    let hosts = Hosts::of(Adapter::connectx());
    runtime().block_on(async {
        let (client, server) = hosts.join().await;
        let memory = Memory::new(&client, &server, 2);
        hosts.servers[0].fail_next(Call::Destroy, libc::EBUSY);
        hosts.on(0, Fabric::delay);
        let failure = hosts.hurried(memory.transfer(&client, false).0).await.unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::ConnectionLost);
        says(&server.closed().await, ErrorKind::ConnectionLost, &["dead rail 0 may still land"]);
        hosts.on(0, Fabric::release_link);
    });
}

#[test]
fn equal_rails_carry_equal_shares_and_a_slow_one_less() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (client, server) = hosts.join().await;
        let (own, theirs) =
            (client.arena(16 << 20, ReadOnly).unwrap(), server.arena(16 << 20, WriteOnly).unwrap());
        let remote = server.remote(&theirs).unwrap();
        let blocks =
            |count: usize, len: usize| (0..count).rev().map(move |index| index * len..(index + 1) * len);
        let write = |count, len| {
            client.write_many(
                blocks(count, len).map(|at| (own.range(at.clone()).unwrap(), remote.slice(at).unwrap())),
            )
        };
        let mut before = [0; 2];
        let mut share_of_rail_0 = || {
            let now = [0, 1].map(|rail| client.stats()[rail].bytes_written);
            let [first, second] = [0, 1].map(|rail| now[rail] - before[rail]);
            before = now;
            100.0 * first as f64 / (first + second) as f64
        };
        for (transfers, count, len) in
            [(1, 4096, 4096), (1, 1, 16 << 20), (1, 1, 3 << 20), (1, 40, 100_000), (50, 1, 512)]
        {
            for _ in 0..transfers {
                write(count, len).await.unwrap();
            }
            let share = share_of_rail_0();
            println!("{transfers} × {count} blocks of {len} bytes: {share:.1}%");
            assert!((45.0..=55.0).contains(&share));
        }

        // Rail 0 moves in every fourth step.
        let mut transfer = write(4096, 4096);
        for step in 0.. {
            hosts.on(0, Fabric::hold_link);
            hosts.on(1, Fabric::hold_link);
            let result = (&mut transfer).now_or_never();
            (usize::from(step % 4 != 0 && result.is_none())..2)
                .for_each(|rail| hosts.on(rail, Fabric::release_link));
            if result.map(Result::unwrap).is_some() {
                break;
            }
        }
        let share = share_of_rail_0();
        assert!((15.0..=25.0).contains(&share), "{share}");
    });
}

#[test]
fn a_dead_rail_comes_back_with_its_keys_and_the_last_one_ends_every_call() {
    let mut hosts = Hosts::of(Adapter::connectx());
    hosts.each = Options::new().keepalive(Duration::from_millis(20)).ack_timeout(Duration::from_millis(2));
    hosts.run(async {
        // The listener has been dropped.
        let (client, server) = hosts.join().await;
        let memory = Memory::new(&client, &server, 3);
        for (deaths, rail) in [(1, 0), (1, 1), (2, 0)] {
            hosts.on(rail, Fabric::cut);
            until(|| [&client, &server].iter().all(|end| !end.stats()[rail].is_up)).await;
            memory.transfer(&client, false).0.await.unwrap();
            // Any later, that could also fail a try to connect that is about to succeed.
            hosts.fabric.exhaust_retries();
            hosts.on(rail, Fabric::mend);
            until(|| [&client, &server].iter().all(|end| end.stats()[rail].is_up)).await;
            let before = client.stats().remove(rail);
            assert!(before.deaths == deaths && before.last_error.is_some(), "{before:?}");
            memory.transfer(&client, true).0.await.unwrap();
            assert!(client.stats()[rail].bytes_read > before.bytes_read);
        }

        let pool = client.pool(BLOCKS, BLOCK).unwrap();
        (0..2).for_each(|rail| hosts.on(rail, Fabric::cut));
        let read = client.read_many(memory.blocks().map(|(_, remote)| (pool.try_take().unwrap(), remote)));
        let (read, received, ended) = tokio::join!(read, client.receive(), server.closed());
        let (error, back) = read.unwrap_err().into_parts();
        for error in [error, received.unwrap_err(), ended, client.send_bytes(b"").await.unwrap_err()] {
            says(&error, ErrorKind::ConnectionLost, &["every rail has died"]);
        }
        assert_eq!(back.unwrap().buffers().iter().filter(|buffer| buffer.is_empty()).count(), BLOCKS);
        (0..2).for_each(|rail| hosts.on(rail, Fabric::mend));
    });
}

#[test]
fn a_refused_key_fails_its_transfer_and_is_not_tried_on_the_other_rail() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (client, server) = hosts.join().await;
        let (memory, closed) = (Memory::new(&client, &server, 4), server.arena(BLOCK, ReadOnly).unwrap());
        let bad = (memory.own.range(..BLOCK).unwrap(), server.remote(&closed).unwrap());
        let (good, _) = memory.transfer(&client, false);
        let (failed, good) = tokio::join!(client.write_many(memory.blocks().take(40)).and([bad]), good);
        says(failed.unwrap_err().error(), ErrorKind::RequestFailed, &["write block 40:", "key"]);
        assert!(good.is_ok() && bytes_of(&memory.theirs) == memory.bytes);
        until(|| client.stats().iter().map(|rail| rail.deaths).sum::<u64>() == 1).await;

        let one_key = Remote::new(&[memory.theirs.remote().unwrap()]).unwrap();
        let refused = client.write_many(memory.blocks().take(2)).and([(bad.0, one_key)]).await.unwrap_err();
        says(refused.error(), ErrorKind::InvalidInput, &["block 2", "keys for 1 rails, and there are 2"]);
    });
}

#[test]
fn cancelling_gives_every_buffer_back_even_from_a_dead_rail() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (client, server) = hosts.join().await;
        let (memory, pool) = (Memory::new(&client, &server, 5), client.pool(BLOCKS, BLOCK).unwrap());
        let read = || {
            client
                .read_many(memory.blocks().map(|(_, remote)| (pool.try_take().unwrap(), remote)))
                .notify(b"never")
        };
        hosts.fabric.hold();
        assert!(read().now_or_never().is_none());
        assert_eq!(pool.available(), 0);
        hosts.fabric.release();
        until(|| pool.available() == BLOCKS).await;

        let mut transfer = read();
        hosts.on(1, Fabric::cut);
        assert!((&mut transfer).now_or_never().is_none());
        let back = hosts.hurried(transfer.cancel()).await;
        assert!(back.outcomes().any(Outcome::is_done) && back.outcomes().any(Outcome::is_unknown));
        assert!(
            back.buffers()
                .iter()
                .map(|buffer| buffer.len() == BLOCK)
                .eq(back.outcomes().map(Outcome::is_done))
        );
        hosts.on(1, Fabric::mend);
        drop(client);
        assert_eq!(server.receive().await.unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn a_slow_reader_slows_the_sender_and_delays_no_failover() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (client, server) = hosts.join().await;
        let longest = |number: u8| vec![number; 4096];
        says(&client.send_bytes(&[0; 4097]).await.unwrap_err(), ErrorKind::LimitExceeded, &["4096"]);
        for number in 0..64 {
            client.send_bytes(&longest(number)).await.unwrap();
        }
        assert!(timeout(Duration::from_millis(20), client.send_bytes(b"no room")).await.is_err());
        let memory = Memory::new(&client, &server, 6);
        hosts.on(0, Fabric::cut);
        hosts.hurried(client.write_many(memory.blocks())).await.unwrap();
        hosts.on(0, Fabric::mend);

        let send = async {
            for number in 64..200 {
                client.send_bytes(&longest(number)).await.unwrap();
            }
            client.close().await.unwrap();
        };
        let receive = async {
            for number in 0..200 {
                assert!(server.receive().await.unwrap()[..] == longest(number));
            }
        };
        tokio::join!(send, receive);
        assert_eq!(server.receive().await.unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn a_notice_arrives_although_its_runtime_stops_at_once() {
    let (hosts, far) = (Hosts::of(Adapter::connectx()), runtime());
    let listener = far.block_on(hosts.listen());
    thread::scope(|scope| {
        scope.spawn(|| {
            runtime().block_on(async {
                let client = Rails::connect_with(listener.local_addrs(), &hosts.options()).await.unwrap();
                client.send_bytes(b"goodbye").await.unwrap();
            })
        });
        far.block_on(async {
            let server = listener.accept().await.unwrap();
            assert_eq!(&server.receive().await.unwrap()[..], b"goodbye");
            assert_eq!(server.receive().await.unwrap_err().kind(), ErrorKind::Closed);
        });
    });
}

#[test]
fn peers_of_one_listener_share_memory_that_each_adapter_pins_once() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (listener, options) = (hosts.listen().await, hosts.options());
        let domains = listener.domains().unwrap();
        let arena = Arena::new(&domains[0], 16 << 20, ReadOnly).unwrap();
        arena.register_with(&domains[1]).unwrap();
        assert_eq!(hosts.servers.each_ref().map(Node::pinned_bytes), [16 << 20; 2]);
        let mut pool = None;
        for _ in 0..2 {
            let client = Rails::connect_with(listener.local_addrs(), &options).await.unwrap();
            let server = listener.accept().await.unwrap();
            let sink = pool.get_or_insert_with(|| client.pool(1, 1 << 20).unwrap()).try_take().unwrap();
            let source = server.remote(&arena).unwrap().slice(..1 << 20).unwrap();
            assert_eq!(client.read_many([(sink, source)]).await.unwrap().buffers()[0].len(), 1 << 20);
        }
    });
}
