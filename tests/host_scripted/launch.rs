//! Builds the device, and starts this program again under valgrind with the device preloaded.

use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{env, fs};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host_scripted/device");
const LAUNCHED: &str = "SCRIPTED_DEVICE";

/// Runs ahead of `main`, so that valgrind starts once and the test harness still gets its arguments.
#[used]
#[unsafe(link_section = ".init_array")]
static LAUNCH: extern "C" fn() = launch;

extern "C" fn launch() {
    if env::var_os(LAUNCHED).is_none() {
        eprintln!("{}", relaunch());
        process::exit(1);
    }
}

/// Returns only to say what went wrong.
fn relaunch() -> String {
    let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/scripted_device.so");
    let fresh = format!("{library}.{}", process::id());
    let built = Command::new("cc")
        .args(["-g", "-O1", "-Wall", "-Wno-unused-value", "-shared", "-fPIC", "-pthread", "-o", &fresh])
        .args(["control_path.c", "data_path.c", "events.c", "connection_manager.c"])
        .current_dir(FOLDER)
        .status();
    if !built.is_ok_and(|status| status.success()) || fs::rename(&fresh, library).is_err() {
        return "cannot build the scripted device: it needs cc and valgrind, which tools/setup installs"
            .into();
    }
    let error = Command::new("valgrind")
        .args(["--quiet", "--error-exitcode=99", "--num-callers=50", "--leak-check=full"])
        .args(["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"])
        .arg(format!("--suppressions={FOLDER}/promised.supp"))
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .envs([("LD_PRELOAD", library), (LAUNCHED, "1"), ("RUST_TEST_THREADS", "1")])
        .exec();
    format!("cannot run valgrind, which tools/setup installs: {error}")
}
