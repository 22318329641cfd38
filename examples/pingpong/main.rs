//! The round trip of a message. Either end can be rdma-core's `ibv_rc_pingpong`. See `docs/programs.md`.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod exchange;
mod options;
mod report;
mod round_trips;

use std::process::ExitCode;
use std::time::Duration;

use common::cm::{self, Connector};
use common::tcp::Tcp;
use common::{Result, both_ends};
use options::Options;
use report::Report;
use round_trips::Resources;
use safe_rdma::cm::CmId;
use safe_rdma::{Context, Port, QueuePair};

fn main() -> ExitCode {
    common::cli::main(|options: Options| Ok(run(&options)?.print(&options)?))
}

fn run(options: &Options) -> Result<Report> {
    let shared = &options.shared;
    let (context, port) = shared.open(options.size)?;
    let (host, timeout, server_options) = (shared.host.as_deref(), shared.timeout, options.clone());
    match (shared.rdma_cm, shared.loopback) {
        (true, true) => {
            let (server, client) = Connector::pair(&context, &port)?;
            both_ends(move || over_cm(&server_options, server).map(drop), || over_cm(options, client))
        }
        (true, false) => over_cm(options, Connector::new(host, shared.port)?),
        (false, true) => {
            let (server, client) = Tcp::pair(timeout)?;
            let (server_context, server_port) = (context.clone(), port.clone());
            both_ends(
                move || over_tcp(&server_options, &server_context, &server_port, || Ok(server)).map(drop),
                || over_tcp(options, &context, &port, || Ok(client)),
            )
        }
        (false, false) => over_tcp(options, &context, &port, || Tcp::new(host, shared.port, timeout)),
    }
}

/// The queue pair is made before `connect_tcp` waits for the peer, so that a bad setting shows at once.
fn over_tcp(
    options: &Options,
    context: &Context,
    port: &Port,
    connect_tcp: impl FnOnce() -> Result<Tcp>,
) -> Result<Report> {
    let resources = Resources::new(options, context)?;
    let mut builder = QueuePair::builder(&resources.domain).port(port.number()).mtu(options.mtu);
    if let Some(index) = options.gid_index {
        builder = builder.gid_index(index);
    }
    let (pair, tcp) = (resources.build_pair(builder)?, connect_tcp()?);
    let role = tcp.role;
    let (pair, mut tcp) = exchange::connect(pair, tcp, options.shared.timeout)?;
    let check_peer = || tcp.as_mut().map_or(Ok(()), |tcp| tcp.receive(&mut Vec::new(), Duration::ZERO));
    Ok(Report::new(context, resources.run(pair, role, check_peer)?))
}

fn over_cm(options: &Options, mut connector: Connector) -> Result<Report> {
    let build = |id: &CmId| {
        let resources = Resources::new(options, &id.context()?)?;
        Ok((resources.build_pair(id.queue_pair(&resources.domain))?, resources))
    };
    let (id, pair, resources) = connector.connect(options.shared.timeout, build, || Ok(()))?;
    cm::note_device(&id, options.shared.device.as_deref());
    Ok(Report::new(&id.context()?, resources.run(pair, connector.role(), || cm::check(&id))?))
}
