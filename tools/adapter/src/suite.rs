//! Running one suite, whatever becomes of it.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::adapter::Adapter;

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

pub struct Outcome {
    pub name: String,
    /// One line.
    pub summary: String,
    /// All that the suite printed, if it failed.
    pub failure: Option<String>,
}

pub fn run(program: &Path, adapter: &Adapter) -> Outcome {
    // Cargo calls the file NAME-HASH.
    let file = program.file_name().unwrap_or_default().to_string_lossy();
    let name = file.split('-').next().unwrap_or_default().to_owned();
    let (verdict, failure) = match output(&mut command(program, adapter)) {
        Ok((None, text)) => (format!("ok: {}", counts(&text)), None),
        Ok((Some(end), text)) => (format!("FAILED ({end}): {}", counts(&text)), Some(text)),
        Err(error) => ("FAILED to start".into(), Some(format!("{}: {error}\n", program.display()))),
    };
    Outcome { summary: format!("{name:18} {verdict}"), name, failure }
}

fn command(program: &Path, adapter: &Adapter) -> Command {
    let mut command = Command::new(program);
    // One at a time, so that they need little locked memory, and the last line names a test that hangs.
    command.args(["--test-threads=1", "--color=never"]);
    for (name, _) in adapter.left_out() {
        command.args(["--skip", name]);
    }
    command.envs(adapter.variables()).env("RUST_BACKTRACE", "0");
    // The first would allow the tests to change the system.
    command.env_remove("RDMA_LAB_GUEST").env_remove("SAFE_RDMA_SIM");
    command
}

/// How `command` ended unless it succeeded, and what it printed.
pub fn output(command: &mut Command) -> io::Result<(Option<String>, String)> {
    // Not a pipe, which a process that a test leaves behind would keep open.
    let mut file = tempfile::tempfile()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?).spawn()?;
    let start = Instant::now();
    let end = loop {
        if let Some(status) = child.try_wait()? {
            break (!status.success()).then(|| status.to_string());
        }
        if start.elapsed() > TIME_LIMIT {
            // It is not waited for: a process that hangs in a driver may never end.
            child.kill()?;
            break Some(format!("stopped after {} minutes", TIME_LIMIT.as_secs() / 60));
        }
        thread::sleep(Duration::from_millis(20));
    };
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok((end, String::from_utf8_lossy(&bytes).into_owned()))
}

/// The figures in the suite's last `test result:` line.
fn counts(text: &str) -> &str {
    let result = text.lines().rev().find_map(|line| line.strip_prefix("test result: ")?.split_once(". "));
    result.map_or("it did not come to an end", |(_, counts)| counts)
}
