//! `make bench`: each cost beside its baseline from the same run. `docs/performance.md` has the method.
//! `make instructions` runs only the counts of our own loops, and compares them with a record.

mod blocks;
mod calls;
mod cases;
mod connections;
mod counting;
mod fabric;
mod host;
mod instructions;
mod loops;
mod meter;
mod raw_pair;
mod round_trips;
mod running;
mod store_get;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
// The store's files look for each other at the root.
use store_get::{common, store, wire};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    part: Option<Part>,
    /// Cargo passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Part {
    /// Only the instruction counts, which need no adapter
    Host,
    /// Only those of connections and the store
    Connections,
    /// Only those of a block in a transfer of many
    Many,
    /// Only the timed transfer, through rdma-lab
    Fabric,
    /// Fails if an instruction count has grown beyond its record
    Instructions {
        /// Replace the record with the present counts
        #[arg(long)]
        record: bool,
    },
    /// Runs one loop on the device that is preloaded
    #[command(hide = true)]
    Loop { work: loops::Work, path: loops::Path, requests: usize, signal_every: usize, list: usize },
    /// Runs round trips on the stand-in
    #[command(hide = true)]
    RoundTrips { layer: round_trips::Layer, trips: usize },
    /// Runs transfers of many blocks on the stand-in
    #[command(hide = true)]
    Blocks { work: blocks::Work, blocks: usize, transfers: usize },
    /// Runs the store's get, or a part of it, on the stand-in
    #[command(hide = true)]
    Store { work: store_get::Work, rounds: usize },
    /// Runs the transfer here, with `write_bw` on the PATH
    #[command(hide = true)]
    Transfer,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn count_all() -> Result<()> {
    host::report().and_then(|()| connections::report()).and_then(|()| blocks::report())
}

fn run(options: Options) -> Result<()> {
    match options.part {
        None => count_all().and_then(|()| fabric::launch()),
        Some(Part::Host) => count_all(),
        Some(Part::Many) => blocks::report(),
        Some(Part::Connections) => connections::report(),
        Some(Part::Fabric) => fabric::launch(),
        Some(Part::Instructions { record: false }) => instructions::check(),
        Some(Part::Instructions { record: true }) => instructions::record(),
        Some(Part::RoundTrips { layer, trips }) => {
            layer.run(trips).map(|allocations| println!("{allocations} allocations"))
        }
        Some(Part::Blocks { work, blocks, transfers }) => {
            work.run(blocks, transfers).map(|allocations| println!("{allocations} allocations"))
        }
        Some(Part::Store { work, rounds }) => {
            work.run(rounds).map(|time| println!("{} µs", time.as_micros()))
        }
        Some(Part::Transfer) => fabric::report(),
        Some(Part::Loop { work, path, requests, signal_every, list }) => {
            Ok(work.run(path, loops::Shape { requests, signal_every, list })?)
        }
    }
}
