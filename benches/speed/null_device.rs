//! Running a write loop with `null_device.c` preloaded, and counting its instructions.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::Result;
use crate::table::{number_before, output};

/// Instructions are the difference between runs of these two lengths, so that start-up drops out.
const FEW: usize = 160_000;
const MANY: usize = 320_000;

/// How often a write is signalled, and how many share a doorbell.
pub type Shape = (usize, usize);

#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// One of `loops::Name`.
    Ours(&'a str),
    /// `write_baseline.c`, built at `path`, with `ibv_wr_*` or with `ibv_post_send`.
    C { path: &'a Path, extended: bool },
}

pub struct NullDevice {
    library: PathBuf,
    folder: TempDir,
}

impl NullDevice {
    pub fn build() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let library = folder.path().join("null_device.so");
        compile("null_device.c", &library, &["-shared", "-fPIC"])?;
        Ok(Self { library, folder })
    }

    /// Compiles the C loops. The program is deleted with `self`.
    pub fn build_baseline(&self) -> Result<PathBuf> {
        let program = self.folder.path().join("write_baseline");
        compile("write_baseline.c", &program, &["-libverbs"])?;
        Ok(program)
    }

    /// A command that sees this device.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", &self.library);
        command
    }

    /// Runs `program` under `wrapper`, and checks that the device saw every request.
    pub fn run(
        &self,
        wrapper: &[&str],
        program: Program,
        requests: usize,
        (every, list): Shape,
    ) -> Result<String> {
        let mut command = self.command("env");
        command.args(wrapper);
        let numbers = [requests, every, list].map(|number| number.to_string());
        match program {
            Program::Ours(name) => command.arg(std::env::current_exe()?).args(["loop", name]).args(numbers),
            Program::C { path, extended } => command.arg(path).args(numbers).args(extended.then_some("wr")),
        };
        let text = output(&mut command)?;
        if number_before(&text, " requests,")? < requests as f64 {
            return Err(format!("{command:?} posted fewer than {requests} requests").into());
        }
        Ok(text)
    }

    /// The instructions that one request takes, the device's included.
    pub fn instructions(&self, program: Program, shape: Shape) -> Result<f64> {
        let count = |requests| -> Result<f64> {
            let callgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"];
            let text = self.run(&callgrind, program, requests, shape)?;
            let count = text.split_once("Collected : ").and_then(|(_, rest)| rest.split_whitespace().next());
            Ok(count.ok_or("callgrind gave no count")?.parse()?)
        };
        thread::scope(|scope| {
            let few = scope.spawn(|| count(FEW));
            let (many, few) = (count(MANY)?, few.join().map_err(|_| "counting panicked")??);
            Ok((many - few) / (MANY - FEW) as f64)
        })
    }
}

fn compile(source: &str, to: &Path, flags: &[&str]) -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/speed").join(source);
    output(Command::new("cc").arg("-O2").arg(source).arg("-o").arg(to).args(flags)).map(drop)
}
