//! RDMA write bandwidth. Either end can be perftest's `ib_write_bw`. See `docs/programs.md`.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod control;
mod measure;
mod memory;
mod options;
mod plot;
mod pump;
mod report;
mod session;
mod wire;

use std::process::ExitCode;

use common::tcp::Tcp;
use common::{Result, Role};
use control::{Control, Link};
use options::Options;
use report::Report;
use session::Session;

fn main() -> ExitCode {
    common::cli::main(|options: Options| {
        options.check()?;
        let mut report = Report::new(&options)?;
        let outcome = over_tcp(&options, &mut report);
        // The sizes that were measured before a failure are still reported.
        let finished = report.finish(outcome.is_ok());
        outcome.and(finished)
    })
}

fn over_tcp(options: &Options, report: &mut Report) -> Result<()> {
    let (context, port) = common::open(options.device.as_deref(), options.device_port)?;
    common::check_size(options.largest(), &port)?;
    let run = |tcp, role, report: &mut Report| {
        let control = Control::new(Link::Tcp(tcp), role, options.timeout);
        Session::connect(options, &context, &port, control)?.run(report)
    };
    match &options.host {
        _ if options.loopback => {
            let (server, client) = Tcp::pair(options.timeout)?;
            common::both_ends(
                || run(server, Role::Server, &mut Report::silent(options)),
                || run(client, Role::Client, report),
            )
        }
        Some(host) => run(Tcp::connect(host, options.port, options.timeout)?, Role::Client, report),
        None => run(Tcp::accept(options.port, options.timeout)?, Role::Server, report),
    }
}
