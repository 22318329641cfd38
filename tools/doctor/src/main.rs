//! `rdma-doctor`: why does RDMA not work here, or run slowly?
#![forbid(unsafe_code)]

mod groups;
mod json;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Arg, ArgAction, Command, value_parser};
use safe_rdma::host::{Host, Severity, printable};

fn command() -> Command {
    let folder =
        |name: &'static str| Arg::new(name).long(name).value_name("DIR").value_parser(value_parser!(PathBuf));
    Command::new("rdma-doctor")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Finds out why RDMA does not work here, or runs slowly. Needs no root and changes nothing.")
        .arg(folder("root").help("Examine the file tree in DIR instead of this host"))
        .arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the report as JSON"))
        .arg(folder("snapshot").help("Also save the files that were read in DIR (new or empty), for --root"))
        .after_help("Exit status: 1 if there is an error finding, 2 for a wrong call, else 0.")
}

fn run() -> Result<ExitCode, String> {
    let arguments = command().get_matches();
    let cannot =
        |verb: &str, path: &Path, error: io::Error| format!("cannot {verb} {}: {error}", path.display());
    let host = match arguments.get_one::<PathBuf>("root") {
        Some(root) => Host::at(root).map_err(|error| cannot("read the tree", root, error))?,
        None => Host::current(),
    };
    if let Some(folder) = arguments.get_one::<PathBuf>("snapshot") {
        host.snapshot(folder).map_err(|error| cannot("save a snapshot in", folder, error))?;
    }
    let (adapters, findings) = (host.adapters(), host.findings());
    let report = if arguments.get_flag("json") { json::report } else { text::report }(&adapters, &findings);
    match writeln!(anstream::stdout(), "{report}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the report: {error}"))
        }
        _ => Ok(u8::from(findings.iter().any(|finding| finding.severity == Severity::Error)).into()),
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|message| {
        let _ = writeln!(io::stderr(), "rdma-doctor: {}", printable(&message));
        ExitCode::from(2)
    })
}
