//! The round trip of a message. Either end can be rdma-core's `ibv_rc_pingpong`. See `docs/programs.md`.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod exchange;
mod options;
mod rally;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use common::cm::{self, Origin};
use common::tcp::Tcp;
use common::{Result, both_ends};
use options::Options;
use rally::Court;
use report::Report;
use safe_rdma::cm::CmId;
use safe_rdma::{Context, Port, QueuePair};

fn main() -> ExitCode {
    common::cli::main(|options: Options| Ok(run(&options)?.print(&options)?))
}

fn run(options: &Options) -> Result<Report> {
    let (context, port) = common::open(options.device.as_deref(), options.device_port, options.size)?;
    let (host, timeout, copy) = (options.host.as_deref(), options.timeout, options.clone());
    match (options.rdma_cm, options.loopback) {
        (true, true) => {
            let (server, client) = Origin::pair(&port)?;
            both_ends(move || over_cm(&copy, server).map(drop), || over_cm(options, client))
        }
        (true, false) => over_cm(options, Origin::new(host, options.port)?),
        (false, true) => {
            let ((server, client), place) = (Tcp::pair(timeout)?, (context.clone(), port.clone()));
            both_ends(
                move || over_tcp(&copy, &place.0, &place.1, || Ok(server)).map(drop),
                || over_tcp(options, &context, &port, || Ok(client)),
            )
        }
        (false, false) => over_tcp(options, &context, &port, || Tcp::new(host, options.port, timeout)),
    }
}

/// The queue pair is made before `meet` waits for the peer, so that a bad setting shows at once.
fn over_tcp(
    options: &Options,
    context: &Context,
    port: &Port,
    meet: impl FnOnce() -> Result<Tcp>,
) -> Result<Report> {
    let court = Court::new(options, context)?;
    let mut builder = QueuePair::builder(&court.domain).port(port.number()).mtu(options.mtu);
    if let Some(index) = options.gid_index {
        builder = builder.gid_index(index);
    }
    let (pair, tcp) = (court.pair(builder)?, meet()?);
    let role = tcp.role;
    let (pair, mut tcp) = exchange::connect(pair, tcp, options.timeout)?;
    let look = || tcp.as_mut().map_or(Ok(()), |tcp| tcp.receive(&mut Vec::new(), Duration::ZERO));
    Ok(Report::new(context.name(), court.play(pair, role, look)?))
}

fn over_cm(options: &Options, mut origin: Origin) -> Result<Report> {
    let build = |id: &CmId| {
        let court = Court::new(options, &id.context()?)?;
        Ok((court.pair(id.queue_pair(&court.domain))?, court))
    };
    let (id, pair, court) = origin.connect(options.timeout, build, || Ok(()))?;
    cm::note_device(&id, options.device.as_deref());
    Ok(Report::new(id.context()?.name(), court.play(pair, origin.role(), || cm::check(&id))?))
}
