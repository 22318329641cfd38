//! The round trip of a message. Either end can be rdma-core's `ibv_rc_pingpong`. See `docs/programs.md`.
#![forbid(unsafe_code)]

mod cause;
#[path = "../common/mod.rs"]
mod common;
mod exchange;
mod options;
mod report;
mod round_trips;

use std::process::ExitCode;
use std::time::Duration;

use cause::Evidence;
use common::cm::{self, Connector};
use common::path::{self, Local, Stalled};
use common::tcp::Tcp;
use common::{GRACE_PERIOD, PeerGone, Result, both_ends, gid};
use exchange::LastWords;
use options::Options;
use report::Report;
use round_trips::Resources;
use safe_rdma::cm::CmId;
use safe_rdma::{Context, Mtu, Port, QueuePair, QueuePairBuilder};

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
    let (meeting, server_options) = (shared.meeting(), options.clone());
    match (shared.rdma_cm, shared.loopback) {
        (true, true) => {
            let (server, client) = Connector::pair(&context, &port, &meeting)?;
            both_ends(move || over_cm(&server_options, server).map(drop), || over_cm(options, client))
        }
        (true, false) => over_cm(options, Connector::new(&meeting)?),
        (false, true) => {
            let (server, client) = Tcp::pair(shared.timeout)?;
            let (server_context, server_port) = (context.clone(), port.clone());
            both_ends(
                move || over_tcp(&server_options, &server_context, &server_port, || Ok(server)).map(drop),
                || over_tcp(options, &context, &port, || Ok(client)),
            )
        }
        (false, false) => over_tcp(options, &context, &port, || Tcp::new(&meeting)),
    }
}

/// A queue pair is made before `connect_tcp` waits for the peer, so that a bad setting shows at once.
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
    let mtu = options.mtu.unwrap_or(Mtu::new(DEFAULT_MTU)?).min(port.mtu());
    let mut resources = Resources::new(options, context)?;
    let build = |gid_index: Option<u8>| {
        let builder = QueuePair::builder(&resources.domain).port(port.number()).mtu(mtu);
        resources.build_pair(gid_index.into_iter().fold(builder, QueuePairBuilder::gid_index))
    };
    drop(build(options.gid_index)?);
    let tcp = connect_tcp()?;
    let (role, (address, peer)) = (tcp.role, tcp.addresses);
    let needs_gid = port.needs_global_route() || options.gid_index.is_some();
    let build =
        |tcp: &Tcp, clients| build(options.gid_index.or(gid::choose(port, tcp.addresses, clients, false)?));
    let (mut pair, tcp) = exchange::connect(build, tcp, needs_gid, options.shared.timeout)?;
    let local = Local::new(context, Some(port.number()), pair.endpoint()?.gid(), Some(address))?;
    let is_watched = tcp.is_some();
    let (mut words, flags) = (LastWords::new(tcp), cause::flags(options, Some(mtu)));
    let times = resources.run(&mut pair, role, &local, || words.check());
    words.say(&flags);
    let times = times.map_err(|failure| {
        let peer_gone = words.hear() && (failure.is::<Stalled>() || path::is_failed_request(&failure, &pair));
        let (flags, passed) = ((&flags[..], &words.theirs[..]), resources.passed);
        Evidence { options, local, peer, mtu, flags, is_watched, peer_gone, passed }.explain(failure)
    });
    Ok(Report::new(context, times?))
}

fn over_cm(options: &Options, mut connector: Connector) -> Result<Report> {
    let flags = cause::flags(options, None);
    connector.greetings.0 = flags.clone().into();
    let build = |id: &CmId| {
        let resources = Resources::new(options, &id.context()?)?;
        Ok((resources.build_pair(id.queue_pair(&resources.domain))?, resources))
    };
    let (id, mut pair, mut resources) = connector.connect(build, || Ok(()))?;
    cm::note_device(&id, options.shared.device.as_deref());
    let ((local, peer), mtu) = (cm::ends(&id)?, pair.endpoint()?.mtu());
    let times = resources.run(&mut pair, connector.role(), &local, || cm::check(&id, Duration::ZERO));
    let times = times.map_err(|failure| {
        let peer_gone = path::is_failed_request(&failure, &pair)
            && cm::check(&id, GRACE_PERIOD).is_err_and(|ended| ended.is::<PeerGone>());
        let (flags, passed) = ((&flags[..], &connector.greetings.1[..]), resources.passed);
        Evidence { options, local, peer, mtu, flags, is_watched: true, peer_gone, passed }.explain(failure)
    });
    Ok(Report::new(&id.context()?, times?))
}
