//! `test-adapter DEVICE ADDRESS REPORT SUITE…` runs the built test suites on one adapter of this host,
//! without the tests that would change the host, and writes one report. `make test-adapter` calls it.
#![forbid(unsafe_code)]

mod adapter;
mod report;
mod suite;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use adapter::Adapter;
use report::Report;

fn main() -> ExitCode {
    match run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("test-adapter: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Whether every suite that ran has passed.
fn run() -> Result<bool> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [device, address, path, suites @ ..] = &arguments[..] else {
        bail!("usage: test-adapter DEVICE ADDRESS REPORT SUITE…");
    };
    if suites.is_empty() {
        bail!("there is no suite to run");
    }
    let adapter = Adapter::find(&device.to_string_lossy(), &address.to_string_lossy())?;
    let mut report = Report::begin(path.as_ref(), &adapter)?;
    let mut passed = true;
    for program in suites {
        let outcome = suite::run(program.as_ref(), &adapter);
        println!("{}", outcome.summary);
        passed &= outcome.failure.is_none();
        report.add(outcome)?;
    }
    report.finish()?;
    println!("The report is {}. Please send it to us, whatever it says.", Path::new(path).display());
    Ok(passed)
}
