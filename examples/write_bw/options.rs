//! The command line: perftest's flags, with its meanings and defaults, and a few more.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, value_parser};
use safe_rdma::{Context, MemoryOptions, Mtu};

use crate::common::options::SharedOptions;
use crate::common::{Result, cli};

/// Writes in flight without -t, as in perftest.
const DEFAULT_DEPTH: u16 = 128;

/// Measures RDMA write bandwidth. Either end can be perftest's ib_write_bw.
///
/// Give both ends the same -s, -a, -q, -b and -R.
#[derive(Clone, Parser)]
#[command(name = "write_bw", version, args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    pub shared: SharedOptions,
    /// The GID to use [default: RoCE v2 with a routable address; on InfiniBand none, unless the port needs one]
    #[arg(short = 'x', long, value_name = "INDEX")]
    pub gid_index: Option<u8>,
    /// Measure every power of two from 2 B to 8 MiB, in place of -s
    #[arg(short, long)]
    pub all: bool,
    /// The size of a write, such as 4096, 64K or 1MiB
    #[arg(short, long, default_value = "64K", value_parser = cli::size)]
    size: usize,
    /// Writes for each size and queue pair
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 5000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub iterations: u64,
    /// Write for this long, in place of -n
    #[arg(short = 'D', long, value_name = "SECONDS", conflicts_with = "all", value_parser = cli::seconds)]
    pub duration: Option<Duration>,
    /// Writes in flight on each queue pair [default: 128, or the device's limit]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=15000))]
    tx_depth: Option<u16>,
    /// Ask for a completion every so many writes [default: 100; 1 if -s is above 8K; with -l, the list]
    #[arg(short = 'Q', long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=1024))]
    cq_mod: Option<u16>,
    /// Writes under one doorbell
    #[arg(short = 'l', long = "post_list", alias = "post-list", value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub list: u16,
    /// Queue pairs
    #[arg(short, long = "qp", value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..=16384))]
    pub queue_pairs: u16,
    /// The largest MTU to use [default: the port's]
    #[arg(short, long, value_parser = cli::mtu)]
    pub mtu: Option<Mtu>,
    /// Copy writes of up to this many bytes into the request
    #[arg(
        short = 'I',
        long = "inline_size",
        alias = "inline-size",
        value_name = "BYTES",
        default_value_t = 0
    )]
    pub inline: usize,
    /// Both ends write, and the figures are the sums
    #[arg(short, long)]
    pub bidirectional: bool,
    /// Do not measure the peak, which takes a clock reading for each write
    #[arg(short = 'N', long = "noPeak", alias = "no-peak")]
    no_peak: bool,
    /// Accepted and ignored: the clock used here does not depend on the processor's frequency
    #[arg(short = 'F', long = "CPU-freq")]
    _any_frequency: bool,
    /// Keep the adapter's accesses to memory in strict PCIe order
    #[arg(long = "disable_pcie_relaxed", alias = "disable-pcie-relaxed")]
    strict_order: bool,
    /// Write a ConnectX's rings without libmlx5, at this end. No hardware has run this
    #[arg(long)]
    pub direct: bool,
    /// Report Gb/s instead of MiB/s
    #[arg(long = "report_gbits", alias = "report-gbits")]
    pub gigabits: bool,
    /// Compare the bytes that arrived with those that were written. Both ends must be this program
    #[arg(long)]
    pub verify: bool,
    /// Draw bandwidth against size
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
}

impl Options {
    /// Refuses flags that do not fit together.
    pub fn check(&self) -> Result<()> {
        let (list, every) = (usize::from(self.list), self.signal_every());
        let problem = if self.duration.is_none() && !self.iterations.is_multiple_of(self.list.into()) {
            format!("-n {} is not a multiple of -l {list}", self.iterations)
        } else if self.list > self.tx_depth() {
            format!("-l {list} is more than -t {}, so a list would never fit", self.tx_depth())
        } else if list > 1 && !list.is_multiple_of(every) {
            format!("-l {list} is not a multiple of -Q {every}")
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    /// Changes the defaults that the device cannot meet. What a flag asks for stays.
    pub fn fit_to(&mut self, context: &Context) -> Result<()> {
        self.shared.use_cm_on_iwarp(context, self.gid_index, self.mtu)?;
        // A queue pair keeps one slot of its send queue for itself.
        let most = context.capabilities().max_queue_depth.saturating_sub(1);
        self.tx_depth.get_or_insert(most.clamp(1, DEFAULT_DEPTH.into()) as u16);
        self.check()
    }

    fn tx_depth(&self) -> u16 {
        self.tx_depth.unwrap_or(DEFAULT_DEPTH)
    }

    /// As in perftest, even what the peer writes is relaxed. All writes of one size carry the same bytes.
    pub fn memory(&self) -> MemoryOptions {
        MemoryOptions::new().relaxed_ordering(!self.strict_order)
    }

    pub fn sizes(&self) -> Vec<usize> {
        if self.all { (1..=23).map(|power| 1 << power).collect() } else { vec![self.size] }
    }

    pub fn largest(&self) -> usize {
        self.sizes().into_iter().fold(0, usize::max)
    }

    pub fn depth(&self) -> usize {
        let writes = if self.duration.is_some() { u64::MAX } else { self.iterations };
        writes.min(self.tx_depth().into()) as usize
    }

    pub fn signal_every(&self) -> usize {
        let default = match self.list {
            1 if self.size > 8192 && !self.all => 1,
            1 => 100,
            list => list,
        };
        usize::from(self.cq_mod.unwrap_or(default)).min(self.depth())
    }

    /// The first limit is perftest's. The second bounds the memory that the clock readings take.
    pub fn wants_peak(&self) -> bool {
        let few = self.iterations <= 20_000 && self.iterations * u64::from(self.queue_pairs) <= 1 << 22;
        few && !self.no_peak && self.duration.is_none()
    }

    /// The unit of bandwidth: its name, and the bytes per second in one.
    pub fn unit(&self) -> (&'static str, f64) {
        if self.gigabits { ("Gb/s", 125e6) } else { ("MiB/s", 1_048_576.0) }
    }
}
