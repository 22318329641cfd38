//! `rdma-lab PROGRAM ARGS…` runs a program where RDMA works: on the host if it has an active
//! device, else in a throw-away QEMU guest with the kernel's Soft-RoCE or Soft-iWARP driver.
//!
//! The same executable is process 1 of the guest (see [`agent`]), so both ends of [`link`] and of
//! [`job`] are always the same version.

mod agent;
mod apt;
mod guest;
mod host;
mod image;
mod initramfs;
mod job;
mod kernel;
mod link;
mod options;
mod programs;
mod siw;
mod stop;

use std::process::ExitCode;

use options::Options;
use stop::Stopped;

/// The statuses of `timeout` and `env`.
const TIMED_OUT: u8 = 124;
const FAILED: u8 = 125;
const NOT_FOUND: u8 = 127;

fn main() -> ExitCode {
    let outcome = if agent::is_me() { agent::run() } else { run() };
    ExitCode::from(outcome.unwrap_or_else(|error| match error.downcast_ref() {
        Some(&Stopped::Signal(signal)) => stop::die_of(signal),
        stopped => {
            eprintln!("rdma-lab: {error:#}");
            match stopped {
                Some(_) => TIMED_OUT,
                None if error.is::<programs::NotFound>() => NOT_FOUND,
                None => FAILED,
            }
        }
    }))
}

fn run() -> anyhow::Result<u8> {
    let options = Options::from_command_line()?;
    stop::catch_signals()?;
    if options.needs_guest() || !host::has_active_device("/".as_ref()) {
        guest::run(&options)
    } else {
        host::run(&options)
    }
}
