//! The command line: the flags of `ibv_rc_pingpong`, with its meanings and defaults, and a few more.

use clap::{Parser, value_parser};
use safe_rdma::Mtu;

use crate::common::cli;
use crate::common::options::SharedOptions;

/// Measures the round trip of a message. Either end can be rdma-core's ibv_rc_pingpong.
///
/// Give both ends the same -s, -n, -m and -R.
#[derive(Clone, Parser)]
#[command(name = "pingpong", version, args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    pub shared: SharedOptions,
    /// The GID to use [default: RoCE v2 with a routable address; on InfiniBand none, unless the port needs one]
    #[arg(short, long = "gid-idx", value_name = "INDEX")]
    pub gid_index: Option<u8>,
    /// The size of a message, such as 64, 4K or 1MiB
    #[arg(short, long, default_value = "4096", value_parser = cli::size)]
    pub size: usize,
    /// Round trips
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000_000))]
    pub iterations: u32,
    /// The MTU [default: 1024, or the port's if that is smaller]
    #[arg(short, long, value_parser = cli::mtu)]
    pub mtu: Option<Mtu>,
    /// Sleep until each completion instead of polling
    #[arg(short, long)]
    pub events: bool,
}
