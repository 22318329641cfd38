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
mod pump;
mod rate;
mod report;
mod session;
mod wire;

use std::process::ExitCode;

use common::cm::Origin;
use common::tcp::Tcp;
use common::{Result, both_ends};
use options::Options;
use report::Report;
use session::Session;

fn main() -> ExitCode {
    common::cli::main(|options: Options| {
        options.check()?;
        let mut report = Report::new(&options)?;
        let outcome = run(&options, &mut report);
        // The sizes that were measured before a failure are still reported.
        let finished = report.finish(outcome.is_ok());
        outcome.and(finished)
    })
}

fn run(options: &Options, report: &mut Report) -> Result<()> {
    let place = common::open(options.device.as_deref(), options.device_port, options.largest())?;
    let (host, timeout, copy) = (options.host.as_deref(), options.timeout, options.clone());
    match (options.rdma_cm, options.loopback) {
        (true, true) => {
            let (server, client) = Origin::pair(&place.1)?;
            both_ends(
                move || Session::over_cm(&copy, server)?.run(&mut Report::silent(&copy)),
                || Session::over_cm(options, client)?.run(report),
            )
        }
        (true, false) => Session::over_cm(options, Origin::new(host, options.port)?)?.run(report),
        (false, true) => {
            let ((server, client), same_place) = (Tcp::pair(timeout)?, place.clone());
            both_ends(
                move || Session::over_tcp(&copy, same_place, server)?.run(&mut Report::silent(&copy)),
                || Session::over_tcp(options, place, client)?.run(report),
            )
        }
        (false, false) => {
            session::try_settings(options, &place)?;
            Session::over_tcp(options, place, Tcp::new(host, options.port, timeout)?)?.run(report)
        }
    }
}
