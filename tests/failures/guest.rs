//! Breaking the guest, mending it, and running a test as someone else.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use safe_rdma::{Error, ErrorKind};

use crate::common::PATIENCE;

const CHILD: &str = "FAILURES_CHILD";
/// A command prefix that gives up root.
pub const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

/// A shell that runs `script`, which may change the system.
pub fn shell(script: &str) -> Command {
    assert!(env::var_os("RDMA_LAB_GUEST").is_some(), "this test changes the system: run it in the guest");
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

/// Runs `script`, which must succeed, and returns what it printed.
pub fn sh(script: &str) -> String {
    let output = shell(script).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// A change to the system that is undone when this is dropped. In a child, the parent has made it.
pub struct Change(Option<String>);

pub fn change(make: &str, undo: &str) -> Change {
    let change = Change((!is_child()).then(|| undo.into()));
    if change.0.is_some() {
        sh(make);
    }
    change
}

impl Drop for Change {
    fn drop(&mut self) {
        let Some(undo) = &self.0 else { return };
        let undone = shell(undo).status().is_ok_and(|status| status.success());
        assert!(undone || thread::panicking(), "{undo} failed");
    }
}

/// The command that runs the calling test again, after `prefix`.
pub fn this_test(prefix: &str) -> Command {
    let mut command = shell(&format!("{prefix} \"$0\" --exact \"$1\" --nocapture"));
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap()).env(CHILD, "1");
    command
}

/// Runs `body` in a new process, started behind the command `prefix`. One call to a test.
pub fn in_child(prefix: &str, body: impl FnOnce()) {
    if is_child() {
        return body();
    }
    let output = this_test(prefix).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{text}");
    assert!(output.status.success() && text.contains(" 1 passed"), "the child failed");
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "still waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Checks an error's kind, and that its text has each of `parts`.
#[track_caller]
pub fn says(error: &Error, kind: ErrorKind, parts: &[&str]) {
    println!("{error}");
    assert_eq!(error.kind(), kind, "{error}");
    contains(&error.to_string(), parts);
}

/// What was asked, the limit, and what is in use.
pub fn numbers(error: &Error) -> [Option<u64>; 3] {
    [error.asked(), error.limit(), error.in_use()]
}

/// Limits a new cgroup with this line of `rdma.max`. A child enters it behind [`IN_CGROUP`].
pub fn cgroup(line: &str) -> Change {
    change(
        &format!(
            "cd /sys/fs; mount -t cgroup2 none cgroup; cd cgroup; echo +rdma >cgroup.subtree_control
             mkdir job; echo {line} >job/rdma.max"
        ),
        "rmdir /sys/fs/cgroup/job; umount /sys/fs/cgroup",
    )
}

pub const IN_CGROUP: &str = "echo 0 >/sys/fs/cgroup/job/cgroup.procs; exec";
