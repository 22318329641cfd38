//! Many blocks in one call, on one connection and over rails.

use std::ops::Range;
use std::sync::Arc;

use safe_rdma::{
    Arena, ArenaOptions, BufferPool, CompletionChannel, CompletionQueue, ErrorKind, Frozen, Outcome,
    ProtectionDomain, ReadWrite, RemoteSlice, Status,
};

use crate::support::*;

pub fn bytes_of(arena: &Arena) -> Vec<u8> {
    let mut bytes = vec![0; arena.len()];
    arena.copy_out(0, &mut bytes).unwrap();
    bytes
}

/// Blocks of 65 to 300 bytes that cover `len`, as here and there. About half have a neighbour on both sides.
fn scattered(seed: u64, len: usize) -> Vec<(Range<usize>, Range<usize>)> {
    let (mut random, mut ranges, mut start) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
    while start < len {
        let end = if len - start <= 300 { len } else { start + random.usize(65..=235) };
        ranges.push(start..end);
        start = end;
    }
    let mut pairs: Vec<_> = ranges.chunks(2).collect();
    random.shuffle(&mut pairs);
    let mut there = 0;
    let place = |here: &Range<usize>| {
        there += here.len();
        (here.clone(), there - here.len()..there)
    };
    pairs.into_iter().flatten().map(place).collect()
}

#[test]
fn scattered_blocks_of_every_kind_arrive_ahead_of_their_notice() {
    const LEN: usize = 24_000;
    for (seed, depth) in [(1, 64), (2, 1), (3, 7)] {
        let (client, server) = pair(&options().send_depth(depth));
        let (bytes, blocks) = (pattern(seed, LEN), scattered(seed.into(), LEN));
        let frozen = Frozen::from_owner(client.domain(), bytes.clone()).unwrap();
        let own = Arena::from_owner_with(client.domain(), bytes.clone(), &ArenaOptions::new()).unwrap();
        let (pool, theirs) = (
            BufferPool::new(client.domain(), 64, 300).unwrap(),
            Arena::new(server.domain(), LEN, ReadWrite).unwrap(),
        );
        let at = |there: &Range<usize>| theirs.remote().unwrap().slice(there.clone()).unwrap();
        let (owned, rest) = blocks.split_at(40);
        let (shared, rest) = rest.split_at(rest.len() / 2);

        let written = client
            .write_many(
                owned
                    .iter()
                    .map(|(here, there)| (filled(pool.try_take().unwrap(), &bytes[here.clone()]), at(there))),
            )
            .and(shared.iter().map(|(here, there)| (frozen.range(here.clone()).unwrap(), at(there))))
            .and(rest.iter().map(|(here, there)| (own.range(here.clone()).unwrap(), at(there))))
            .notify(b"all there");
        let written = written.wait().unwrap();
        assert_eq!(&server.receive().unwrap()[..], b"all there");
        let expected: Vec<u8> = blocks.iter().flat_map(|(here, _)| bytes[here.clone()].to_vec()).collect();
        assert!(bytes_of(&theirs) == expected);
        assert!(written.len() == blocks.len() && written.outcomes().all(Outcome::is_done));
        assert_eq!((written.into_buffers().len(), client.stats().bytes_written), (40, LEN as u64));
        frozen.into_owner::<Vec<u8>>().unwrap();

        own.copy_in(0, &[0; LEN]).unwrap();
        let read = client
            .read_many(blocks[40..].iter().map(|(here, there)| (own.range(here.clone()).unwrap(), at(there))))
            .and(owned.iter().map(|(_, there)| (pool.try_take().unwrap(), at(there))));
        for (buffer, (here, _)) in read.wait().unwrap().buffers().iter().zip(owned) {
            own.copy_in(here.start, buffer).unwrap();
            assert_eq!(buffer.len(), here.len());
        }
        assert!(own.into_owner::<Vec<u8>>().unwrap() == bytes);
        assert_eq!(pool.available(), 64);
    }
}

#[test]
fn reads_and_writes_of_both_ends_share_a_connection() {
    const LEN: usize = 12_000;
    let context = Arc::new(listener(server_address(), &options()).context().unwrap());
    let channel = Arc::new(CompletionChannel::new(&context).unwrap());
    let queue =
        CompletionQueue::builder(&context, 512).direct(only_direct()).channel(&channel).build().unwrap();
    let plain = options().plain(!is_iwarp());
    let shared = plain
        .clone()
        .domain(Arc::new(ProtectionDomain::new(&context).unwrap()))
        .completion_queue(Arc::new(queue));
    for (ours, theirs) in [(options(), options().send_depth(1)), (plain, shared)] {
        let (client, server) = join(&listener(server_address(), &theirs), &from_near(&ours));
        std::thread::scope(|scope| {
            for (near, far, reads) in [(&client, &server), (&server, &client)]
                .into_iter()
                .flat_map(|(a, b)| [(a, b, false), (a, b, true)])
            {
                scope.spawn(move || {
                    let [own, other] =
                        [near, far].map(|end| Arena::new(end.domain(), LEN, ReadWrite).unwrap());
                    let (source, sink) = if reads { (&other, &own) } else { (&own, &other) };
                    let (bytes, remote) = (pattern(4, LEN), other.remote().unwrap());
                    source.copy_in(0, &bytes).unwrap();
                    let ranges = (0..LEN).step_by(100).rev().map(|at| at..at + 100);
                    let blocks = ranges.map(|at| (own.range(at.clone()).unwrap(), remote.slice(at).unwrap()));
                    if reads { near.read_many(blocks).wait() } else { near.write_many(blocks).wait() }
                        .unwrap();
                    assert!(bytes_of(sink) == bytes);
                });
            }
        });
    }
}

#[test]
fn a_bad_block_is_named_and_nothing_is_sent() {
    let (client, server) = pair(&options());
    let (pool, theirs) = (
        BufferPool::new(client.domain(), 8, 128).unwrap(),
        Arena::new(server.domain(), 1024, ReadWrite).unwrap(),
    );
    let (own, remote) = (Arena::new(client.domain(), 1024, ReadWrite).unwrap(), theirs.remote().unwrap());
    let good = || {
        (0..4)
            .map(|index| (filled(pool.try_take().unwrap(), &[7; 128]), remote.slice(128 * index..).unwrap()))
    };
    let exact = |(buffer, remote): (_, RemoteSlice)| (buffer, remote.slice(..128).unwrap());

    let refusals = [
        (
            client.write_many(good()).and([(own.range(..).unwrap(), remote.slice(1..).unwrap())]).wait(),
            "write block 4: its 1024 bytes do not fit the remote memory, which has 1023",
        ),
        (
            client.write_many([(theirs.range(..8).unwrap(), remote)]).and(good()).wait(),
            "write block 0: its memory is not registered",
        ),
    ];
    let check = |refusals: [(Result<_, safe_rdma::Rejected<safe_rdma::net::Transferred>>, &str); 2]| {
        for (result, text) in refusals {
            let (error, back) = result.unwrap_err().into_parts();
            says(&error, ErrorKind::InvalidInput, &[text]);
            let back = back.unwrap();
            assert_eq!((back.outcomes().collect(), back.buffers().len()), (vec![Outcome::NotPosted; 5], 4));
        }
    };
    check(refusals);
    check([
        (
            client.read_many(good().map(exact)).and([(own.range(..100).unwrap(), remote)]).wait(),
            "read block 4: its 1024 bytes do not fit its sink",
        ),
        (
            client
                .read_many(good().map(exact))
                .and([(own.range(..).unwrap(), remote.slice(..64).unwrap())])
                .wait(),
            "read block 4: it has 64 bytes",
        ),
    ]);
    let long_notice = client.write_many(good()).notify(&[0; 4097]).wait().unwrap_err();
    says(long_notice.error(), ErrorKind::LimitExceeded, &["4097"]);
    let endless = client.write_many(std::iter::repeat((own.range(..1).unwrap(), remote))).wait().unwrap_err();
    says(endless.error(), ErrorKind::LimitExceeded, &["number of blocks", "16777216"]);

    assert_eq!((client.stats().bytes_written, client.stats().bytes_read), (0, 0));
    assert!(client.write_many([(own.range(..0).unwrap(), remote)]).notify(b"only this").wait().is_ok());
    assert_eq!(&server.receive().unwrap()[..], b"only this");
    assert!(bytes_of(&theirs) == [0; 1024]);
}

#[test]
fn a_refused_key_names_its_block_and_gives_every_buffer_back() {
    for bad in [0, 9, 50, 60] {
        let (client, server) = pair(&options());
        let (pool, theirs) = (
            BufferPool::new(client.domain(), 200, 100).unwrap(),
            Arena::new(server.domain(), 20_000, ReadWrite).unwrap(),
        );
        theirs.copy_in(0, &[9; 20_000]).unwrap();
        let remote = theirs.remote().unwrap();
        let source = |index: usize| {
            RemoteSlice::new(
                remote.address() + 100 * index as u64,
                100,
                remote.key() ^ u32::from(index == bad) << 20,
            )
            .unwrap()
        };
        let read = client
            .read_many((0..200).map(|index| (pool.try_take().unwrap(), source(index))))
            .notify(b"never");
        let (error, back) = read.wait().unwrap_err().into_parts();
        was_refused(&error);
        let back = back.unwrap();
        let outcomes: Vec<_> = back.outcomes().collect();
        if !is_iwarp() {
            contains(&error.to_string(), &[&format!("read block {bad}:")]);
            assert_eq!(outcomes[bad], Outcome::Failed(Status::REMOTE_ACCESS));
            assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Failed(_))).count(), 1);
            assert!(outcomes[..bad / 51 * 51].iter().all(|outcome| outcome.is_done()), "{outcomes:?}");
        }
        assert!(!outcomes[bad].is_done() && outcomes[199] == Outcome::NotPosted, "{outcomes:?}");
        assert_eq!(back.buffers().len(), 200);
        for (buffer, outcome) in back.buffers().iter().zip(outcomes) {
            assert_eq!(buffer[..], [9; 100][..if outcome.is_done() { 100 } else { 0 }]);
        }
        assert_eq!(server.receive().unwrap_err().kind(), ErrorKind::ConnectionLost);
    }
}

#[cfg(feature = "tokio")]
pub mod rails {
    use std::net::IpAddr;

    use safe_rdma::rails::{Listener, Options, Rails, Remote};

    use super::*;
    use crate::support::on_tokio::*;

    /// The client and the server, with a rail for each source and address.
    pub async fn joined(ends: &[(IpAddr, IpAddr)], each: safe_rdma::net::Options) -> (Rails, Rails) {
        let options = || Options::new().connection(each.clone());
        let listener =
            Listener::bind_with(ends.iter().map(|&(_, server)| (server, 0)), &options()).await.unwrap();
        let options = options().sources(ends.iter().map(|&(source, _)| source));
        (
            Rails::connect_with(listener.local_addrs(), &options).await.unwrap(),
            listener.accept().await.unwrap(),
        )
    }

    #[test]
    fn two_rails_share_a_transfer_and_close_in_order() {
        const LEN: usize = 60_000;
        on_two_threads(async {
            let (client, server) = joined(&rails(), options()).await;
            let (bytes, blocks, theirs) =
                (pattern(4, LEN), scattered(4, LEN), server.arena(LEN, ReadWrite).unwrap());
            server.send_bytes(&server.remote(&theirs).unwrap().to_bytes()).await.unwrap();
            let remote = Remote::from_bytes(&client.receive().await.unwrap()).unwrap();
            let at = |there: &Range<usize>| remote.slice(there.clone()).unwrap();
            let frozen = Frozen::from_owner(&client.domains()[0], bytes.clone()).unwrap();
            let write = || {
                client.write_many(
                    blocks.iter().map(|(here, there)| (frozen.range(here.clone()).unwrap(), at(there))),
                )
            };

            if rails()[0].0 != rails()[1].0 {
                says(
                    write().await.unwrap_err().error(),
                    ErrorKind::InvalidInput,
                    &["block 0", "register_with"],
                );
            }
            frozen.register_with(&client.domains()[1]).unwrap();
            write().notify(b"written").await.unwrap();
            assert_eq!(&server.receive().await.unwrap()[..], b"written");
            let pool = client.pool(blocks.len(), 300).unwrap();
            let read = client
                .read_many(blocks.iter().map(|(_, there)| (pool.try_take().unwrap(), at(there))))
                .await
                .unwrap();
            assert!(
                read.buffers()
                    .iter()
                    .map(|it| &it[..])
                    .eq(blocks.iter().map(|(here, _)| &bytes[here.clone()]))
            );
            let stats = client.stats();
            assert!(
                stats.iter().all(|rail| rail.is_up && rail.bytes_written > 0 && rail.bytes_read > 0),
                "{stats:?}"
            );
            assert_eq!(
                stats.iter().map(|rail| rail.bytes_written + rail.bytes_read).sum::<u64>(),
                2 * LEN as u64
            );

            client.send_bytes(b"last").await.unwrap();
            client.close().await.unwrap();
            assert_eq!(&server.receive().await.unwrap()[..], b"last");
            says(&server.receive().await.unwrap_err(), ErrorKind::Closed, &["the peer"]);
            server.close().await.unwrap();
        });
    }
}
