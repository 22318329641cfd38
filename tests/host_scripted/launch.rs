//! Starts this program again under valgrind.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

const SUPPRESSIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host_scripted/promised.supp");
/// Whether this program runs under valgrind: 1 or 0. Set it to 0 for a quick run.
const VALGRIND: &str = "SAFE_RDMA_TEST_VALGRIND";

/// Runs ahead of `main`, so that valgrind starts once and the test harness still gets its arguments.
#[used]
#[unsafe(link_section = ".init_array")]
static LAUNCH: extern "C" fn() = launch;

extern "C" fn launch() {
    if env::var_os(VALGRIND).is_some() {
        return;
    }
    let error = Command::new("valgrind")
        .args([
            "--quiet",
            "--error-exitcode=99",
            "--num-callers=100",
            "--fair-sched=yes",
            "--leak-check=full",
        ])
        .args(["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"])
        .arg(format!("--suppressions={SUPPRESSIONS}"))
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .env(VALGRIND, "1")
        .exec();
    eprintln!("cannot run valgrind, which tools/setup installs: {error}");
    process::exit(1);
}

pub fn under_valgrind() -> bool {
    env::var_os(VALGRIND).is_some_and(|value| value == "1")
}

/// Under valgrind, runs the one test that `filter` matches again, alone in a child without it.
pub fn repeat_without_valgrind(filter: &str) {
    if under_valgrind() {
        let child =
            Command::new(env::current_exe().unwrap()).arg(filter).env(VALGRIND, "0").output().unwrap();
        let report = String::from_utf8_lossy(&child.stdout);
        let tail = &report[report.rfind("\nseed ").unwrap_or(0)..];
        assert!(child.status.success() && report.contains(" 1 passed"), "{}: {tail}", child.status);
    }
}
