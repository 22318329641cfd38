//! The flags that `write_bw` and `pingpong` have in common.

use std::time::Duration;

use clap::Args;
use safe_rdma::{Context, Mtu, Port, ProtectionDomain, QueuePair};

use super::values::{self, number};
use super::{Meeting, Result};

/// The GID index is not among them: it is `-x` to perftest and `-g` to `ibv_rc_pingpong`.
#[derive(Clone, Args)]
#[command(next_help_heading = "Finding the peer")]
pub struct SharedOptions {
    /// The server's name or address. Without one, this is the server
    #[arg(value_parser = values::host, help_heading = None)]
    pub host: Option<String>,
    /// Run both ends in this process
    #[arg(long, conflicts_with = "host")]
    pub loopback: bool,
    /// The device [default: the first with an active port]
    #[arg(short = 'd', long = "ib-dev")]
    pub device: Option<String>,
    /// The device's port [default: the first active one]
    #[arg(short = 'i', long = "ib-port", value_name = "PORT", value_parser = number::<u8>(0..=255))]
    pub device_port: Option<u8>,
    /// The port that the server listens on
    #[arg(short, long, default_value_t = 18515, value_parser = number::<u16>(0..=65535))]
    pub port: u16,
    /// Connect through rdma_cm: the address picks device, GID and MTU
    #[arg(short = 'R', long = "rdma_cm")]
    pub rdma_cm: bool,
    /// Print one JSON object instead of text
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Give up on a peer that shows no sign of life for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    pub timeout: Duration,
}

impl SharedOptions {
    pub fn meeting(&self) -> Meeting {
        let (host, port, timeout) = (self.host.clone(), self.port, self.timeout);
        Meeting { host, port, timeout, source: None, only_ipv6: false, class: None }
    }

    /// Opens the device and the port that the flags name, or else the first active ones. A device without
    /// reliable connections, and a `size` that the port cannot carry, are refused here, before any wait for a peer.
    pub fn open(&self, size: usize) -> Result<(Context, Port)> {
        let context = self.device.as_deref().map_or_else(Context::open_default, Context::open)?;
        if context.device().is_simulated() && !self.loopback {
            let name = context.name();
            return Err(format!("{name} is simulated, and reaches no other process: add --loopback").into());
        }
        let port = self.device_port.map_or_else(|| context.active_port(), |number| context.port(number))?;
        let domain = ProtectionDomain::new(&context)?;
        QueuePair::builder(&domain).port(port.number()).send_depth(1).receive_depth(0).build()?;
        drop(domain);
        match port.max_message_size() {
            most if size > most => {
                Err(format!("{size} bytes is more than the device's longest message, {most}").into())
            }
            _ => Ok((context, port)),
        }
    }

    /// Turns -R on for an iWARP device, which has no other way to connect. `gid_index` and `mtu` are the
    /// program's flags, which that would leave without effect.
    pub fn use_cm_on_iwarp(
        &mut self,
        context: &Context,
        gid_index: Option<u8>,
        mtu: Option<Mtu>,
    ) -> Result<()> {
        if self.rdma_cm || !context.device().is_iwarp() {
            return Ok(());
        }
        let reason = format!("{} is an iWARP device, which connects only through rdma_cm", context.name());
        let setting = gid_index.map(|index| format!("GID {index}")).or(mtu.map(|mtu| format!("MTU {mtu}")));
        if let Some(setting) = setting {
            return Err(format!("cannot use {setting}: {reason}; leave that flag out").into());
        }
        if !self.loopback {
            eprintln!("note: {reason}: running with -R, which a peer written in C must be given");
        }
        self.rdma_cm = true;
        Ok(())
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
