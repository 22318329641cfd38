//! RDMA write bandwidth. Either end can be perftest's `ib_write_bw`. See `docs/programs.md`.
#![forbid(unsafe_code)]

mod cause;
#[path = "../common/mod.rs"]
mod common;
mod connect;
mod control;
mod cpu;
mod measure;
mod memory;
mod messages;
mod options;
mod perftest_json;
mod plan;
mod plot;
mod post_loop;
mod queues;
mod rate;
mod report;
mod session;
mod unsupported;
mod wire;

use std::process::ExitCode;

use common::cm::Connector;
use common::tcp::Tcp;
use common::{Result, both_ends};
use options::Options;
use queues::{Queues, Transport};
use report::Report;
use safe_rdma::{Context, Port, Reliable, Unreliable};
use session::Session;

fn main() -> ExitCode {
    common::cli::main(|mut options: Options| {
        options.reconcile()?;
        report::check_files(&options)?;
        let (context, port) = options.shared.open(options.largest())?;
        let run = if options.network.unreliable { run::<Unreliable> } else { run::<Reliable> };
        let was_given_cm = options.shared.rdma_cm;
        options.fit_to(&context)?;
        let mut report = Report::new(&options);
        let outcome = run(&options, (context, port), was_given_cm, &mut report);
        // The sizes that were measured before a failure are still reported.
        let finished = report.finish(outcome.is_ok());
        outcome.and(finished)
    })
}

/// With -R the address may pick another `device`, so the flags are not tried on this one.
fn run<T: Transport>(
    options: &Options,
    device: (Context, Port),
    was_given_cm: bool,
    report: &mut Report,
) -> Result<()> {
    if !was_given_cm {
        Queues::<T>::check_settings(options, &device.0, &device.1)?;
    }
    let (meeting, server_options) = (options.meeting(), options.clone());
    match (options.shared.rdma_cm, options.shared.loopback) {
        (true, true) => {
            let (server, client) = Connector::pair(&device.0, &device.1, &meeting)?;
            both_ends(
                move || Session::over_cm(&server_options, server)?.run(&mut Report::silent(&server_options)),
                || Session::over_cm(options, client)?.run(report),
            )
        }
        (true, false) => Session::over_cm(options, Connector::new(&meeting)?)?.run(report),
        (false, true) => {
            let ((server, client), server_device) = (Tcp::pair(meeting.timeout)?, device.clone());
            both_ends(
                move || {
                    Session::<T>::over_tcp(&server_options, server_device, server)?
                        .run(&mut Report::silent(&server_options))
                },
                || Session::<T>::over_tcp(options, device, client)?.run(report),
            )
        }
        (false, false) => Session::<T>::over_tcp(options, device, Tcp::new(&meeting)?)?.run(report),
    }
}
