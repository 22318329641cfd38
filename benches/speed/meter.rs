//! Running a program on a device that is not hardware, and counting its instructions with callgrind.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::Result;
use crate::running::{in_repository, output};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    /// `null_device.c` in place of libibverbs' provider. Its instructions are counted too.
    Null,
    /// The real libmlx5 over the stand-in, whose instructions are left out.
    Libmlx5,
    /// The same, for a program that reads and writes the adapter's rings itself.
    Rings,
}

pub struct Meter {
    folder: TempDir,
    null_device: PathBuf,
}

impl Meter {
    pub fn new() -> Result<Self> {
        let mut meter = Self { folder: tempfile::tempdir()?, null_device: PathBuf::new() };
        meter.null_device = meter.compile("null_device", &["-shared", "-fPIC"])?;
        Ok(meter)
    }

    /// Compiles `benches/speed/{name}.c`. The result is deleted with `self`.
    pub fn compile(&self, name: &str, flags: &[&str]) -> Result<PathBuf> {
        let (source, result) =
            (in_repository(&format!("benches/speed/{name}.c")), self.folder.path().join(name));
        output(Command::new("cc").arg("-O2").arg(source).arg("-o").arg(&result).args(flags))?;
        Ok(result)
    }

    /// A command that sees only `device`.
    pub fn command(&self, device: Device, program: impl AsRef<OsStr>) -> Command {
        if device == Device::Null {
            let mut command = Command::new(program);
            command.env("LD_PRELOAD", &self.null_device);
            return command;
        }
        let mut command = Command::new(in_repository("tools/connectx"));
        command.env("CONNECTX_COUNT", if device == Device::Rings { "direct" } else { "1" });
        command.arg("--infiniband").arg(program);
        command
    }

    /// As [`command`](Self::command), under callgrind.
    pub fn counted(&self, device: Device, program: &Path) -> Command {
        let mut command = self.command(device, "valgrind");
        command.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]);
        if device == Device::Rings {
            // The stand-in lets the program go on after a page fault.
            command.args(["--px-default=allregs-at-each-insn", "--px-file-backed=allregs-at-each-insn"]);
        }
        command.arg(program);
        command
    }
}

/// The instructions for each unit of work. `run` gives the output of a [counted](Meter::counted) program that does
/// so many units. The result is the difference between `units` and twice as many, so that start-up drops out.
pub fn instructions_for_each(units: usize, run: impl Fn(usize) -> Result<String> + Sync) -> Result<f64> {
    let count = |units| -> Result<f64> {
        let text = run(units)?;
        let count = text.split_once("Collected : ").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(count.ok_or_else(|| format!("callgrind gave no count: {text}"))?.parse()?)
    };
    thread::scope(|scope| {
        let short = scope.spawn(|| count(units));
        let (long, short) = (count(2 * units)?, short.join().map_err(|_| "counting panicked")??);
        Ok((long - short) / units as f64)
    })
}
