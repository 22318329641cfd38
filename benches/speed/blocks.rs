//! What one block of a transfer costs the host, on libmlx5 over the stand-in: from making its range to its completion.

use std::env::current_exe;
use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;

use safe_rdma::net::Options;
use safe_rdma::rails::{self, Rails};
use safe_rdma::{Arena, Buffer, BufferPool, Frozen, ReadWrite};

use crate::Result;
use crate::counting::allocations;
use crate::meter::{Device, Meter, instructions_for_each};
use crate::round_trips::{HOST, net_pair};
use crate::running::{number_before, output};

/// Each row's first cell in the manual, and its [`Work`]. `make instructions` guards the first.
pub const ROWS: [(&str, &str); 5] = [
    ("`write_many` from a `Frozen`", "frozen"),
    ("The same in `tokio`", "tokio"),
    ("The same over two rails", "rails"),
    ("`write_many` from buffers", "buffers"),
    ("`read_many` into an arena", "arena"),
];
/// The blocks of one transfer, in each column.
pub const COUNTS: [usize; 2] = [1_000, 10_000];
/// The blocks of the shorter run.
const TOTAL: usize = 40_000;
/// A block's length. They lie twice as far apart, so that none is joined.
const LEN: usize = 128;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    Frozen,
    Tokio,
    Rails,
    Buffers,
    Arena,
}

/// Callgrind is so slow that a wait would otherwise go to sleep.
fn spinning() -> Options {
    Options::new().spin(Duration::from_secs(10)).keepalive(Duration::from_secs(3600))
}

impl Work {
    /// Gives the allocations of the transfers.
    pub fn run(self, blocks: usize, transfers: usize) -> Result<usize> {
        // The compiler cannot see that the ranges are in bounds, or know them in advance.
        let places: Vec<_> =
            black_box((0..blocks).map(|block| 2 * LEN * block..2 * LEN * block + LEN).collect());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        if let Self::Rails = self {
            return runtime.block_on(over_rails(&places, transfers));
        }
        let [client, server] = net_pair(&spinning())?;
        let (len, domain) = (2 * LEN * blocks, client.domain().clone());
        let (frozen, own) =
            (Frozen::from_owner(&domain, vec![0; len])?, Arena::new(&domain, len, ReadWrite)?);
        let (pool, theirs) =
            (BufferPool::new(&domain, blocks, LEN)?, Arena::new(server.domain(), len, ReadWrite)?);
        let mut buffers: Vec<Buffer> = std::iter::from_fn(|| pool.try_take()).collect();
        buffers.iter_mut().try_for_each(|buffer| buffer.set_len(LEN))?;
        let remote = theirs.remote()?;
        let there = |place: &Range<usize>| remote.slice(place.clone()).unwrap();
        let from_frozen = || places.iter().map(|place| (frozen.range(place.clone()).unwrap(), there(place)));

        if let Self::Tokio = self {
            return runtime.block_on(async {
                let (client, before) = (safe_rdma::tokio::Connection::from_blocking(client)?, allocations());
                for _ in 0..transfers {
                    client.write_many(from_frozen()).await?;
                }
                let made = allocations() - before;
                client.abort();
                server.abort();
                Ok(made)
            });
        }
        let before = allocations();
        for _ in 0..transfers {
            match self {
                Self::Buffers => {
                    buffers = client
                        .write_many(buffers.into_iter().zip(places.iter().map(there)))
                        .wait()?
                        .into_buffers();
                }
                Self::Arena => drop(
                    client
                        .read_many(
                            places.iter().map(|place| (own.range(place.clone()).unwrap(), there(place))),
                        )
                        .wait()?,
                ),
                _ => drop(client.write_many(from_frozen()).wait()?),
            }
        }
        let made = allocations() - before;
        client.abort();
        server.abort();
        Ok(made)
    }
}

async fn over_rails(places: &[Range<usize>], transfers: usize) -> Result<usize> {
    // Only the transfer polls, so that the idle ends' spinning is not counted.
    let (options, len) =
        (rails::Options::new().connection(spinning().spin(Duration::ZERO)), 2 * LEN * places.len());
    let listener = rails::Listener::bind_with([(HOST, 0); 2], &options).await?;
    let (client, server) =
        (Rails::connect_with(listener.local_addrs(), &options).await?, listener.accept().await?);
    let (frozen, theirs) =
        (Frozen::from_owner(&client.domains()[0], vec![0; len])?, server.arena(len, ReadWrite)?);
    frozen.register_with(&client.domains()[1])?;
    let (remote, before) = (server.remote(&theirs)?, allocations());
    for _ in 0..transfers {
        let block = |place: &Range<usize>| {
            (frozen.range(place.clone()).unwrap(), remote.slice(place.clone()).unwrap())
        };
        client.write_many(places.iter().map(block)).await?;
    }
    let made = allocations() - before;
    client.abort();
    server.abort();
    Ok(made)
}

/// The instructions for each of the `blocks` of a transfer.
pub fn count(meter: &Meter, work: &str, blocks: usize) -> Result<f64> {
    instructions_for_each(TOTAL, |total| {
        let mut command = meter.counted(Device::Libmlx5, &current_exe()?);
        output(command.args(["blocks", work]).args([blocks, total / blocks].map(|count| count.to_string())))
    })
}

/// Prints the table of the manual, in its form.
pub fn report() -> Result<()> {
    let meter = Meter::new()?;
    println!("\n| {:<38} | Of 1,000 | Of 10,000 | Allocations for a transfer |", "One block of 128 bytes");
    for (name, work) in ROWS {
        let [few, many] = COUNTS.map(|blocks| count(&meter, work, blocks));
        let [for_few, for_many] = COUNTS.map(|blocks| {
            let mut command = meter.command(Device::Libmlx5, current_exe()?);
            number_before(
                &output(command.args(["blocks", work, &blocks.to_string(), "100"]))?,
                " allocations",
            )
        });
        println!(
            "| {name:<38} | {:>8.0} | {:>9.0} | {:.0} and {:.0} |",
            few?,
            many?,
            for_few? / 100.0,
            for_many? / 100.0
        );
    }
    Ok(())
}
