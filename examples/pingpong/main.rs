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
use safe_rdma::{Context, Mtu, Port, QueuePair};

/// That of `ibv_rc_pingpong`.
const DEFAULT_MTU: usize = 1024;

fn main() -> ExitCode {
    common::cli::main(|mut options: Options| {
        let (context, port) = options.shared.open(options.size)?;
        options.shared.use_cm_on_iwarp(&context, options.gid_index, options.mtu)?;
        Ok(run(&options, context, port)?.print(&options)?)
    })
}

fn run(options: &Options, context: Context, port: Port) -> Result<Report> {
    let shared = &options.shared;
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
    // The exchange does not carry the MTU, so a peer would not know that it had been lowered.
    if let Some(mtu) = options.mtu.filter(|&mtu| mtu > port.mtu()) {
        return Err(format!("-m {mtu} is more than the port's MTU, {}", port.mtu()).into());
    }
    let mtu = options.mtu.unwrap_or(Mtu::new(DEFAULT_MTU)?);
    let resources = Resources::new(options, context)?;
    let mut builder = QueuePair::builder(&resources.domain).port(port.number()).mtu(mtu);
    if let Some(index) = options.gid_index {
        builder = builder.gid_index(index);
    }
    let (pair, tcp) = (resources.build_pair(builder)?, connect_tcp()?);
    let role = tcp.role;
    let needs_gid = port.needs_global_route() || options.gid_index.is_some();
    let (pair, mut tcp) = exchange::connect(pair, tcp, needs_gid, options.shared.timeout)?;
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
    let times = resources.run(pair, connector.role(), || cm::check(&id));
    Ok(Report::new(&id.context()?, times.map_err(|failure| cm::cause_of(failure, &id))?))
}
