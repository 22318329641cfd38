//! Many blocks on one connection, where the network can be held: what is in flight, and what a fault leaves.

use std::panic::{AssertUnwindSafe, catch_unwind};

use safe_rdma::net::{Transfer, Writes};

use crate::*;

const MIB: usize = 1 << 20;
/// The requests of a run, with the default options, except on iWARP.
const RUN: usize = 51;

/// Connected ends, with an arena on the second.
struct Site {
    client: Connection,
    server: Connection,
    theirs: Arena,
    two: Two,
}

impl Site {
    fn new(adapter: Adapter, len: usize) -> Self {
        let two = Two::of(adapter);
        let (client, server) = two.connections(&Options::new().timeout(PATIENCE)).unwrap();
        Self { theirs: Arena::new(server.domain(), len, ReadWrite).unwrap(), client, server, two }
    }

    /// Writes every buffer of `pool`, full of its number, to places that are not neighbours.
    fn write_all(&self, pool: &BufferPool) -> Transfer<'_, Writes> {
        self.client.write_many((0..pool.count()).map(|index| {
            let mut buffer = pool.try_take().unwrap();
            buffer.resize(100, index as u8 | 1).unwrap();
            (buffer, self.theirs.remote().unwrap().slice(128 * index..).unwrap())
        }))
    }

    /// Checks that a block which is done has arrived, and that one which was not posted has not.
    fn check(&self, outcomes: impl Iterator<Item = Outcome>) {
        for (index, outcome) in outcomes.enumerate().filter(|(_, outcome)| !outcome.is_unknown()) {
            let mut block = [0; 100];
            self.theirs.copy_out(128 * index, &mut block).unwrap();
            assert_eq!(
                block,
                [if outcome.is_done() { index as u8 | 1 } else { 0 }; 100],
                "block {index}: {outcome:?}"
            );
        }
    }
}

fn count(back: &safe_rdma::net::Transferred, wanted: impl Fn(Outcome) -> bool) -> usize {
    back.outcomes().filter(|&outcome| wanted(outcome)).count()
}

#[test]
fn neighbours_are_joined_and_long_blocks_cut() {
    let Site { client, theirs, two, .. } = &Site::new(Adapter::connectx(), 9 * MIB);
    let bytes: Vec<u8> = (0..9 * MIB).map(|index| (index / 251) as u8).collect();
    let (source, remote) =
        (Frozen::from_owner(client.domain(), bytes.clone()).unwrap(), theirs.remote().unwrap());
    let in_flight = |mut transfer: Transfer<'_, Writes>| {
        two.fabric.hold();
        assert!(!transfer.wait_for(Duration::ZERO));
        let requests = client.stats().requests;
        two.fabric.release();
        transfer.wait().unwrap();
        requests
    };
    let pages = |step| {
        (0..MIB).step_by(step).map(|at| (source.range(at..at + 4096).unwrap(), remote.slice(at..).unwrap()))
    };
    assert_eq!(in_flight(client.write_many(pages(4096))), 1);
    assert_eq!(in_flight(client.write_many(pages(8192))), 2 * RUN);
    // Two runs of 2 MiB.
    assert_eq!(in_flight(client.write_many([(&source, remote)])), 4);

    let sink = Arena::with_options(client.domain(), 9 * MIB, &ArenaOptions::new()).unwrap();
    // A part of 64 bytes or fewer would be copied by the processor.
    for len in [MIB + 1, 2 * MIB + 64, 9 * MIB] {
        client.read_many([(sink.range(..).unwrap(), remote.slice(..len).unwrap())]).wait().unwrap();
        let mut read = vec![0; len];
        sink.copy_out(0, &mut read).unwrap();
        assert!(read == bytes[..len]);
    }
}

#[test]
fn a_message_waits_for_no_more_than_the_runs_in_flight() {
    let site = Site::new(Adapter::connectx(), MIB);
    let pool = BufferPool::new(site.client.domain(), 250, 100).unwrap();
    site.two.fabric.hold();
    let mut transfer = site.write_all(&pool).notify(b"notice");
    assert!(!transfer.wait_for(Duration::ZERO));
    site.client.try_send(b"urgent").unwrap();
    site.two.fabric.release();
    assert_eq!(&site.server.receive().unwrap()[..], b"urgent");
    assert_eq!(site.client.stats().bytes_written, 2 * RUN as u64 * 100);
    site.check(transfer.wait().unwrap().outcomes());
    assert_eq!(&site.server.receive().unwrap()[..], b"notice");
}

#[test]
fn an_async_transfer_lets_other_tasks_run_although_it_never_waits() {
    let Site { client, server, theirs, two: _two } = Site::new(Adapter::connectx(), MIB);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = safe_rdma::tokio::Connection::from_blocking(client).unwrap();
        let (source, remote) =
            (Frozen::from_owner(client.domain(), [1; 8]).unwrap(), theirs.remote().unwrap());
        let transfer =
            tokio::spawn(client.write_many((0..20_000).map(|_| (&source, remote))).notify(b"notice"));
        let message = tokio::spawn(async move { client.send_bytes(b"urgent").await });
        assert_eq!(transfer.await.unwrap().unwrap().len(), 20_000);
        message.await.unwrap().unwrap();
    });
    assert_eq!([&server.receive().unwrap()[..], &server.receive().unwrap()[..]], [b"urgent", b"notice"]);
}

#[test]
fn cancelling_gives_every_buffer_back_and_dropping_returns_them_to_their_pool() {
    for (adapter, run) in [(Adapter::connectx(), RUN), (Adapter::iwarp(), 32)] {
        let mut site = Site::new(adapter, MIB);
        let pool = BufferPool::new(site.client.domain(), 200, 100).unwrap();
        site.client.send_bytes(b"first").and(site.server.receive()).unwrap();

        site.two.fabric.hold();
        let mut transfer = site.write_all(&pool).notify(b"never");
        assert!(!transfer.wait_for(Duration::ZERO));
        site.two.fabric.release();
        let back = transfer.cancel();
        assert!(
            (run..=2 * run).contains(&count(&back, Outcome::is_done))
                && count(&back, Outcome::is_unknown) == 0
        );
        site.check(back.outcomes());
        assert_eq!(back.into_buffers().len(), 200);

        site.two.fabric.hold();
        site.client.set_timeout(Duration::from_millis(5));
        let (error, back) = site.write_all(&pool).wait().unwrap_err().into_parts();
        says(&error, ErrorKind::TimedOut, &["write blocks"]);
        let back = back.unwrap();
        assert_eq!(
            (count(&back, Outcome::is_unknown), back.buffers().len(), pool.available()),
            (2 * run, 0, 0)
        );
        site.two.fabric.release();
        assert!(site.client.try_receive().unwrap().is_none() && site.server.try_receive().unwrap().is_none());
        assert_eq!(pool.available(), 200);

        site.two.fabric.hold();
        let mut transfer = site.write_all(&pool);
        assert!(!transfer.wait_for(Duration::ZERO));
        site.client.abort();
        let back = transfer.cancel();
        assert_eq!((count(&back, Outcome::is_unknown), back.buffers().len()), (2 * run, 200));
        site.two.fabric.release();
    }
}

#[test]
fn a_fault_at_any_step_gives_every_buffer_back_with_what_is_known() {
    let faults: [fn(&Two); 4] = [
        |two| two.a.fail_next(Call::Post, libc::EINVAL),
        |two| two.a.fail_next(Call::Poll, libc::EIO),
        |two| two.b.kill(),
        |two| two.fabric.cut(&two.a, &two.b),
    ];
    for adapter in [Adapter::connectx(), Adapter::broadcom(), Adapter::iwarp()] {
        for (fault, step) in faults.iter().flat_map(|fault| (0..3).map(move |step| (fault, step))) {
            let site = Site::new(adapter.clone(), MIB);
            let (fabric, pool) = (&site.two.fabric, BufferPool::new(site.client.domain(), 400, 100).unwrap());
            let mut transfer = site.write_all(&pool);
            for _ in 0..step {
                fabric.hold();
                assert!(!transfer.wait_for(Duration::ZERO));
                fabric.release();
            }
            fault(&site.two);
            while !transfer.wait_for(Duration::from_millis(1)) {
                fabric.exhaust_retries();
            }
            let back = transfer.wait().unwrap_err().into_inner().unwrap();
            assert_eq!((back.len(), back.buffers().len()), (400, 400), "{adapter:?}, step {step}");
            site.check(back.outcomes());
            site.client.abort();
            site.server.abort();
        }
    }
}

#[test]
fn reads_on_iwarp_keep_within_the_locked_memory_limit() {
    let Site { client, theirs, two, .. } = &Site::new(Adapter::iwarp(), MIB);
    theirs.copy_in(0, &vec![3; MIB]).unwrap();
    let pool = BufferPool::new(client.domain(), 100, 4096).unwrap();
    let read = || {
        let remote = theirs.remote().unwrap();
        client
            .read_many((0..100).map(|page| {
                (pool.try_take().unwrap(), remote.slice(8192 * page..8192 * page + 4096).unwrap())
            }))
            .wait()
    };
    let pinned = two.a.pinned_bytes();
    two.a.limit_locked_memory(pinned + 5 * 4096);
    assert!(read().unwrap().buffers().iter().all(|buffer| buffer[..] == [3; 4096]));
    two.a.limit_locked_memory(pinned);
    let refused = read().unwrap_err();
    assert_eq!((refused.kind(), refused.into_inner().unwrap().buffers().len()), (ErrorKind::MemoryLock, 100));
    assert_eq!(two.a.pinned_bytes(), pinned);
}

#[test]
fn no_buffer_returns_while_the_adapter_keeps_the_key_of_one_sink() {
    let Site { client, theirs, two, .. } = &Site::new(Adapter::iwarp(), 100);
    let pool = BufferPool::new(client.domain(), 2, 100).unwrap();
    two.a.fail_next(Call::Deregister, libc::EBUSY);
    let read = client.read_many([(); 2].map(|()| (pool.try_take().unwrap(), theirs.remote().unwrap())));
    let back = read.wait().unwrap_err().into_inner().unwrap();
    assert_eq!((count(&back, Outcome::is_done), back.buffers().len(), pool.available()), (0, 0, 0));
}

#[test]
fn a_transfer_that_is_unwound_forgotten_or_left_alone_holds_up_no_other() {
    let site = Site::new(Adapter::connectx(), MIB);
    let pools = [(); 3].map(|()| BufferPool::new(site.client.domain(), 300, 100).unwrap());
    // The iterator panics when the pool runs dry.
    let blocks = (0..=300).map(|_| (pools[0].try_take().unwrap(), site.theirs.remote().unwrap()));
    assert!(catch_unwind(AssertUnwindSafe(|| site.client.write_many(blocks))).is_err());
    assert_eq!(pools[0].available(), 300);

    // The first fills the queue, and the second waits in line.
    site.two.fabric.hold();
    let [mut kept, mut forgotten] = [&pools[1], &pools[2]].map(|pool| site.write_all(pool));
    assert!(!kept.wait_for(Duration::ZERO) && !forgotten.wait_for(Duration::ZERO));
    std::mem::forget(forgotten);
    site.two.fabric.release();
    site.check(site.write_all(&pools[0]).wait().unwrap().outcomes());
    assert_eq!((kept.wait().unwrap().buffers().len(), pools[2].available()), (300, 0));
    site.client.abort();
}
