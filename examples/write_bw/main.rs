//! RDMA write bandwidth. Either end can be perftest's `ib_write_bw`. See `docs/programs.md`.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod control;
mod measure;
mod memory;
mod messages;
mod options;
mod plot;
mod post_loop;
mod rate;
mod report;
mod session;
mod wire;

use std::process::ExitCode;

use common::cm::Connector;
use common::tcp::Tcp;
use common::{Result, both_ends};
use options::Options;
use report::Report;
use safe_rdma::{Context, Port};
use session::Session;

fn main() -> ExitCode {
    common::cli::main(|mut options: Options| {
        options.check()?;
        report::check_plot(&options)?;
        let (context, port) = options.shared.open(options.largest())?;
        if !options.shared.rdma_cm {
            session::check_settings(&options, &context, &port)?;
        }
        options.fit_to(&context)?;
        let mut report = Report::new(&options);
        let outcome = run(&options, context, port, &mut report);
        // The sizes that were measured before a failure are still reported.
        let finished = report.finish(outcome.is_ok());
        outcome.and(finished)
    })
}

fn run(options: &Options, context: Context, port: Port, report: &mut Report) -> Result<()> {
    let shared = &options.shared;
    let (host, timeout, server_options) = (shared.host.as_deref(), shared.timeout, options.clone());
    match (shared.rdma_cm, shared.loopback) {
        (true, true) => {
            let (server, client) = Connector::pair(&context, &port)?;
            both_ends(
                move || Session::over_cm(&server_options, server)?.run(&mut Report::silent(&server_options)),
                || Session::over_cm(options, client)?.run(report),
            )
        }
        (true, false) => Session::over_cm(options, Connector::new(host, shared.port)?)?.run(report),
        (false, true) => {
            let (server, client) = Tcp::pair(timeout)?;
            let server_device = (context.clone(), port.clone());
            both_ends(
                move || {
                    Session::over_tcp(&server_options, server_device, server)?
                        .run(&mut Report::silent(&server_options))
                },
                || Session::over_tcp(options, (context, port), client)?.run(report),
            )
        }
        (false, false) => {
            Session::over_tcp(options, (context, port), Tcp::new(host, shared.port, timeout)?)?.run(report)
        }
    }
}
