//! Tests that need a process to themselves.

use std::process::Command;
use std::{env, fs, thread};

use super::is_guest;

const ALONE: &str = "SAFE_RDMA_TEST_ALONE";

/// Whether no other test runs in this process now. The guest runs one at a time.
pub fn is_alone() -> bool {
    is_guest() || env::var_os(ALONE).is_some()
}

/// Runs `body` with no other test beside it, in a new process if need be. One call to a test.
pub fn alone(body: impl FnOnce()) {
    if is_alone() {
        return body();
    }
    assert_passes(&mut this_test_alone());
}

/// As [`alone`], in a process that has the variable `name` from its start.
pub fn alone_with(name: &str, value: &str, body: impl FnOnce()) {
    if env::var_os(name).is_some_and(|own| own == value) {
        return body();
    }
    assert_passes(this_test_alone().env(name, value));
}

fn this_test_alone() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(ALONE, "1");
    command
}

/// Runs a command that runs one test.
pub fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{text}");
    assert!(output.status.success() && text.contains(" 1 passed"), "the child failed");
}

/// How many descriptors this process has open.
pub fn descriptors() -> usize {
    assert!(is_alone(), "other tests open descriptors too: use `alone`");
    fs::read_dir("/proc/self/fd").unwrap().count()
}
