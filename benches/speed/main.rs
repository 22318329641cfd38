//! `make bench`: each cost beside its baseline from the same run. `docs/performance.md` has the method.
//! `make instructions` runs only the counts of our own loops, and compares them with a record.

mod cases;
mod counting;
mod fabric;
mod host;
mod instructions;
mod loops;
mod null_device;
mod plot;
mod round_trips;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    part: Option<Part>,
    /// How many interleaved runs each median is taken from
    #[arg(long, global = true, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Cargo passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Part {
    /// Only the host's cost of a request, on the null device
    Host,
    /// Only the transfers, through rdma-lab
    Fabric,
    /// Fails if an instruction count has grown beyond its record
    Instructions {
        /// Replace the record with the present counts
        #[arg(long)]
        record: bool,
    },
    /// Runs one loop on the device that is preloaded
    #[command(hide = true)]
    Loop { name: loops::Name, requests: usize, signal_every: usize, list: usize },
    /// Runs the transfers here, with the examples on the PATH
    #[command(hide = true)]
    Transfers { plot: PathBuf },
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

fn run(options: Options) -> Result<()> {
    let runs = options.runs.into();
    match options.part {
        None => host::report(runs).and_then(|()| fabric::launch(runs)),
        Some(Part::Host) => host::report(runs),
        Some(Part::Fabric) => fabric::launch(runs),
        Some(Part::Instructions { record: false }) => instructions::check(),
        Some(Part::Instructions { record: true }) => instructions::record(),
        Some(Part::Transfers { plot }) => fabric::report(runs, &plot),
        Some(Part::Loop { name, requests, signal_every, list }) => {
            let time = name.run(loops::Shape { requests, signal_every, list })?;
            println!("{:.2} ns per request", time.as_secs_f64() * 1e9 / requests as f64);
            Ok(())
        }
    }
}
