//! The command line: the flags of `ibv_rc_pingpong`, with its meanings and defaults, and a few more.

use clap::Parser;
use safe_rdma::Mtu;

use crate::common::advice::Wording;
use crate::common::options::SharedOptions;
use crate::common::values::{self, number};
use crate::common::{cli, cm};

/// Measures the round trip of a message. Either end can be rdma-core's ibv_rc_pingpong.
#[derive(Clone, Parser)]
#[command(
    name = "pingpong",
    version,
    args_override_self = true,
    after_help = "Give both ends the same -s, -n, -m and -R."
)]
pub struct Options {
    /// The GID to use [default: on RoCE, the TCP connection's address]
    #[arg(short, long = "gid-idx", value_name = "INDEX", value_parser = number::<u8>(0..=255))]
    pub gid_index: Option<u8>,
    /// The size of a message, such as 64, 4K or 1MiB
    #[arg(short, long, default_value = "4096", value_parser = values::size)]
    pub size: usize,
    /// Round trips
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 1000)]
    #[arg(value_parser = number::<u32>(1..=100_000_000))]
    pub iterations: u32,
    /// The MTU [default: 1024, or the port's if that is smaller]
    #[arg(short, long, value_parser = values::mtu)]
    pub mtu: Option<Mtu>,
    /// Sleep until each completion instead of polling
    #[arg(short, long)]
    pub events: bool,
    #[command(flatten)]
    pub shared: SharedOptions,
}

impl cli::Program for Options {
    const WORDING: Wording = &[cm::WITHOUT_CM, cm::BOTH_WITH_CM];
}
