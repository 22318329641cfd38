//! The command line: perftest's flags, with its meanings and defaults, and a few more.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use safe_rdma::Mtu;

use crate::common::advice::Wording;
use crate::common::options::SharedOptions;
use crate::common::values::{self, number};
use crate::common::{Result, cli, cm};
use crate::unsupported;

pub const SAME_FLAGS: &str = "give both ends the same -s, -a, -q, -b, -c, --reversed and --write_with_imm";

const AFTER_HELP: &str = "\
Give both ends the same -s, -a, -q, -b, -c, -R, --reversed and --write_with_imm.
Long flags may be abbreviated. A number may be 4096, 0x1000, 4e3 or 4K, where K is 1024.";

/// Measures RDMA write bandwidth. Either end can be perftest's ib_write_bw.
#[derive(Clone, Parser)]
#[command(name = "write_bw", version, args_override_self = true, after_help = AFTER_HELP)]
#[command(next_help_heading = "The test")]
pub struct Options {
    /// The size of a write
    #[arg(short, long, value_name = "BYTES", default_value = "64K", value_parser = values::size)]
    pub size: usize,
    /// Every power of two from 2 B to 8 MiB, in place of -s
    #[arg(short, long)]
    pub all: bool,
    /// Writes for each size and queue pair
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 5000, value_parser = number::<u64>(1..=1 << 40))]
    pub iterations: u64,
    /// Write for this long, in place of -n
    #[arg(short = 'D', long, value_name = "SECONDS", conflicts_with = "all", value_parser = values::seconds)]
    pub duration: Option<Duration>,
    /// With -D, leave this out at each end [default: a quarter]
    #[arg(short = 'f', long, value_name = "SECONDS", value_parser = |text: &str| values::seconds_from(0.0, text))]
    pub margin: Option<Duration>,
    /// Never stop, and print a row every -D seconds [default: 5]
    #[arg(long = "run_infinitely", conflicts_with_all = ["json", "plot", "verify"])]
    pub endless: bool,
    /// Fill the send queues once before measuring
    #[arg(long = "perform_warm_up")]
    pub warm_up: bool,
    /// Both ends write, and the figures are the sums
    #[arg(short, long)]
    pub bidirectional: bool,
    /// The server writes to the client
    #[arg(long)]
    pub reversed: bool,
    /// Each write has immediate data, and takes a receive
    #[arg(long = "write_with_imm")]
    pub immediates: bool,
    /// Compare the bytes that arrived. Both ends must be write_bw
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub posting: Posting,
    #[command(flatten)]
    pub shared: SharedOptions,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Posting")]
pub struct Posting {
    /// Queue pairs
    #[arg(short, long = "qp", value_name = "COUNT", default_value_t = 1, value_parser = number::<u16>(1..=16384))]
    pub queue_pairs: u16,
    /// Writes in flight on each [default: 128, or the device's limit]
    #[arg(short, long, value_name = "COUNT", value_parser = number::<u16>(1..=15000))]
    pub tx_depth: Option<u16>,
    /// Writes for each completion [default: 100; 1 above 8K; -l]
    #[arg(short = 'Q', long, value_name = "COUNT", value_parser = number::<u16>(1..=1024))]
    pub cq_mod: Option<u16>,
    /// Writes under one doorbell
    #[arg(short = 'l', long = "post_list", value_name = "COUNT", default_value_t = 1, value_parser = number::<u16>(1..=65535))]
    pub list: u16,
    /// Copy writes of up to this size into the request
    #[arg(short = 'I', long = "inline_size", value_name = "BYTES", default_value_t = 0, value_parser = number::<usize>(0..=1 << 31))]
    pub inline: usize,
    /// Sleep until a completion instead of polling
    #[arg(short, long)]
    pub events: bool,
    /// Post with ibv_post_send, and not the ibv_wr calls
    #[arg(long = "use_old_post_send", conflicts_with = "direct")]
    pub classic: bool,
    /// Write a ConnectX's rings without libmlx5. Untested on hardware
    #[arg(long)]
    pub direct: bool,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "The network")]
pub struct Network {
    /// The transport: reliable or unreliable connections
    #[arg(short = 'c', long = "connection", value_name = "RC|UC", default_value = "RC", value_parser = is_unreliable, action = clap::ArgAction::Set)]
    pub unreliable: bool,
    /// The GID to use [default: on RoCE, the TCP connection's address]
    #[arg(short = 'x', long, value_name = "INDEX", value_parser = number::<u8>(0..=255))]
    pub gid_index: Option<u8>,
    /// Use an IPv6 GID
    #[arg(long)]
    pub ipv6: bool,
    /// Reach the server at an IPv6 address only
    #[arg(long)]
    pub ipv6_addr: bool,
    /// Connect from this address, or listen only on it
    #[arg(long = "bind_source_ip", alias = "source_ip", value_name = "IP", conflicts_with = "loopback", value_parser = address)]
    pub source: Option<IpAddr>,
    /// The largest MTU to use [default: the port's]
    #[arg(short, long, value_name = "BYTES", value_parser = values::mtu)]
    pub mtu: Option<Mtu>,
    /// The traffic class: on RoCE v2, 4 × DSCP + ECN
    #[arg(long, value_name = "0-255", value_parser = number::<u8>(0..=255))]
    pub tclass: Option<u8>,
    /// The same with -R: rdma_cm's type of service
    #[arg(short = 'T', long, value_name = "0-255", value_parser = number::<u8>(0..=255))]
    pub tos: Option<u8>,
    /// The service level: on RoCE, the VLAN priority
    #[arg(short = 'S', long = "sl", value_name = "0-15", value_parser = number::<u8>(0..=15))]
    pub service_level: Option<u8>,
    /// The slot of the port's partition table [default: 0]
    #[arg(long = "pkey_index", value_name = "INDEX", value_parser = number::<u16>(0..=65535))]
    pub partition: Option<u16>,
    /// Resend after 4.096 µs × 2 to this power [default: 14]
    #[arg(short = 'u', long, value_name = "0-31", value_parser = number::<u8>(0..=31))]
    pub qp_timeout: Option<u8>,
    /// Resend this often [default: 7]
    #[arg(long = "retry_count", value_name = "0-7", value_parser = number::<u8>(0..=7))]
    pub retries: Option<u8>,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Memory")]
pub struct Memory {
    /// Use huge pages, which the host must have reserved
    #[arg(long = "use_hugepages")]
    pub huge_pages: bool,
    /// Let the adapter fault pages in, instead of pinning them
    #[arg(long = "odp")]
    pub on_demand: bool,
    /// Keep the adapter's accesses in strict PCIe order
    #[arg(long = "disable_pcie_relaxed")]
    pub strict_order: bool,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Report Gb/s instead of MiB/s
    #[arg(long = "report_gbits")]
    pub gigabits: bool,
    /// With -b, report each direction too
    #[arg(long)]
    pub report_both: bool,
    /// With -D, report the host's processor use
    #[arg(long = "cpu_util")]
    pub cpu: bool,
    /// Do not measure the peak, which reads the clock for each write
    #[arg(short = 'N', long = "noPeak", alias = "no-peak")]
    pub no_peak: bool,
    /// Print one figure only: bandwidth or message_rate
    #[arg(
        long = "output",
        value_name = "FIGURE",
        ignore_case = true,
        hide_possible_values = true,
        conflicts_with = "json"
    )]
    pub only: Option<Figure>,
    /// Write perftest's JSON report too
    #[arg(long = "out_json")]
    pub out_json: bool,
    /// Where to write that [default: perftest_out.json]
    #[arg(long = "out_json_file", value_name = "FILE")]
    pub out_json_file: Option<PathBuf>,
    /// Draw bandwidth against size
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Ignored: the clock does not follow the processor's frequency
    #[arg(short = 'F', long = "CPU-freq")]
    _any_frequency: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Figure {
    Bandwidth,
    #[value(name = "message_rate", alias = "message-rate")]
    MessageRate,
}

impl cli::Program for Options {
    const WORDING: Wording = &[
        cm::WITHOUT_CM,
        cm::BOTH_WITH_CM,
        ("`service_level`", "-S"),
        ("`traffic_class`", "-T or --tclass"),
        ("`partition_index`", "--pkey_index"),
        ("`ack_timeout`", "-u"),
        ("`retries`", "--retry_count"),
        ("`huge_pages`", "--use_hugepages"),
        ("`on_demand`", "--odp"),
        ("`posting_path`", "--direct"),
        ("where `Device::is_iwarp` is true", "on iWARP"),
    ];
    const MODEL: &str = "perftest";
    const LACKS: &str = unsupported::FLAGS;
}

fn is_unreliable(text: &str) -> Result<bool> {
    match text.trim().to_ascii_uppercase().as_str() {
        "RC" => Ok(false),
        "UC" => Ok(true),
        other @ ("UD" | "XRC" | "DC" | "SRD") => {
            Err(format!("{other} is not supported: use RC or UC").into())
        }
        _ => Err("expected RC or UC".into()),
    }
}

fn address(text: &str) -> Result<IpAddr> {
    Ok(text.trim().trim_matches(['[', ']']).parse::<IpAddr>()?.to_canonical())
}
