//! The flags that `write_bw` and `pingpong` have in common.

use std::time::Duration;

use clap::Args;
use safe_rdma::{Context, Port};

use super::{Result, cli};

/// The GID index is not among them: it is `-x` to perftest and `-g` to `ibv_rc_pingpong`.
#[derive(Clone, Args)]
pub struct SharedOptions {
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
    /// The port that the server listens on
    #[arg(short, long, default_value_t = 18515)]
    pub port: u16,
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

impl SharedOptions {
    /// Opens the device and the port that the flags name, or else the first active ones. A `size` that
    /// the port cannot carry is refused here, before any memory is taken for it.
    pub fn open(&self, size: usize) -> Result<(Context, Port)> {
        let context = self.device.as_deref().map_or_else(Context::open_default, Context::open)?;
        if context.device().is_simulated() && !self.loopback {
            let name = context.name();
            return Err(format!("{name} is simulated, and reaches no other process: add --loopback").into());
        }
        let port = self.device_port.map_or_else(|| context.active_port(), |number| context.port(number))?;
        match port.max_message_size() {
            most if size > most => {
                Err(format!("{size} bytes is more than the device's longest message, {most}").into())
            }
            _ => Ok((context, port)),
        }
    }

    /// What the reports call this process.
    pub fn role_name(&self) -> &'static str {
        match self.host {
            _ if self.loopback => "loopback",
            Some(_) => "client",
            None => "server",
        }
    }
}
