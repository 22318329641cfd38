//! The command line: the flags of `ibv_rc_pingpong`, with its meanings and defaults, and a few more.

use std::time::Duration;

use clap::{Parser, value_parser};
use safe_rdma::Mtu;

use crate::common::cli;

/// Measures the round trip of a message. Either end can be rdma-core's ibv_rc_pingpong.
///
/// Give both ends the same -s, -n, -m and -R.
#[derive(Clone, Parser)]
#[command(name = "pingpong", version, args_override_self = true)]
pub struct Options {
    /// The server's name or address. Without one, this is the server
    #[arg(value_parser = cli::host)]
    pub host: Option<String>,
    /// Run both ends in this process
    #[arg(long, conflicts_with = "host")]
    pub loopback: bool,
    /// The device [default: the first with an active port]
    #[arg(short = 'd', long = "ib-dev")]
    pub device: Option<String>,
    /// The device's port [default: the first active one]
    #[arg(short = 'i', long = "ib-port", value_name = "PORT")]
    pub device_port: Option<u8>,
    /// The GID to use [default: RoCE v2 with a routable address]
    #[arg(short, long = "gid-idx", value_name = "INDEX")]
    pub gid_index: Option<u8>,
    /// The port that the server listens on
    #[arg(short, long, default_value_t = 18515)]
    pub port: u16,
    /// The size of a message, such as 64, 4K or 1MiB
    #[arg(short, long, default_value = "4096", value_parser = cli::size)]
    pub size: usize,
    /// Round trips
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000_000))]
    pub iterations: u32,
    /// The MTU
    #[arg(short, long, default_value = "1024", value_parser = cli::mtu)]
    pub mtu: Mtu,
    /// Sleep until each completion instead of polling
    #[arg(short, long)]
    pub events: bool,
    /// Connect through rdma_cm, which picks the device, the GID and the MTU from the address
    #[arg(short = 'R', long = "rdma_cm", alias = "rdma-cm")]
    pub rdma_cm: bool,
    /// Print one JSON object instead of text
    #[arg(long)]
    pub json: bool,
    /// Give up on a peer that shows no sign of life for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = cli::seconds)]
    pub timeout: Duration,
}
