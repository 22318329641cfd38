//! Stopping on a signal or at the time limit, with nothing left behind.
//!
//! Signals only set a flag. Every wait looks at it each [`TICK`] and returns [`Stopped`], so that
//! children and temporary folders are cleaned up by their destructors.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io, thread};

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGINT, SIGTERM};

pub const TICK: Duration = Duration::from_millis(10);

static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

#[derive(Debug)]
pub enum Stopped {
    Signal(i32),
    TimeLimit(Duration),
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signal(signal) => write!(f, "stopped by signal {signal}"),
            Self::TimeLimit(limit) => {
                write!(f, "stopped at the time limit of {}", humantime::format_duration(limit))
            }
        }
    }
}

impl std::error::Error for Stopped {}

pub fn catch_signals() -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, CAUGHT.clone(), signal as usize)?;
    }
    Ok(())
}

/// Fails once a signal has come.
pub fn check() -> Result<(), Stopped> {
    match CAUGHT.load(Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Stopped::Signal(signal as i32)),
    }
}

/// Ends the process as the signal would have, so that a calling shell stops too.
pub fn die_of(signal: i32) -> u8 {
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    128 + signal as u8
}

/// A status as a shell reports it.
pub fn code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

/// A child that does not outlive this value, nor the spawning thread even after a `SIGKILL`.
#[derive(Debug)]
pub struct Tethered(pub Child);

impl Tethered {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // SAFETY: the hook makes one system call and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        command.spawn().map(Self).with_context(|| format!("cannot run {:?}", command.get_program()))
    }

    /// Waits for the child's end, calling `tick` meanwhile.
    pub fn wait(&mut self, mut tick: impl FnMut() -> Result<()>) -> Result<ExitStatus> {
        loop {
            let status = self.0.try_wait()?;
            check()?;
            if let Some(status) = status {
                return Ok(status);
            }
            tick()?;
            thread::sleep(TICK);
        }
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
