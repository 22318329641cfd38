//! `test-adapter` on the stand-in, with scripts in the place of the suites.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

/// The exit status, standard error and the report.
fn run(arguments: &str, suites: &[(&str, &str)]) -> (Option<i32>, String, Option<String>) {
    // A script cannot be run while another thread's child still has it open for writing.
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, folder) = (TURN.lock(), tempfile::tempdir().unwrap());
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../connectx"));
    command.args(["--roce", env!("CARGO_BIN_EXE_test-adapter")]).args(arguments.split(' '));
    for (name, body) in suites {
        let path = folder.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        command.arg(path);
    }
    let output = command.current_dir(&folder).env("RDMA_LAB_GUEST", "1").output().unwrap();
    let report = fs::read_to_string(folder.path().join("report")).ok();
    (output.status.code(), String::from_utf8(output.stderr).unwrap(), report)
}

const PASSES: (&str, &str) = ("good-12ab", "echo unremarkable; echo 'test result: ok. 7 passed; 0 failed'");

#[test]
fn it_goes_on_after_a_failure_and_reports_only_the_failures_output() {
    let fails = r#"echo "$* guest=$RDMA_LAB_GUEST $SAFE_RDMA_TEST_INTERFACE $SAFE_RDMA_TEST_IPV6" >&2
        echo 'test result: FAILED. 1 passed; 2 failed'; exit 101"#;
    let (status, _, report) =
        run("mlx5_1 192.0.2.2 report", &[("bad-12ab", fails), ("dies-12ab", "kill -KILL $$"), PASSES]);
    let report = report.unwrap();
    for part in [
        "bad                FAILED (exit status: 101): 1 passed; 2 failed\n",
        "dies               FAILED (signal: 9 (SIGKILL)): it did not come to an end\n",
        "good               ok: 7 passed; 0 failed\n",
        "--skip in_guest --skip silence::",
        " guest= net1 2001:db8::2\n",
        "mlx5_1 port 1, Ethernet, net1, 192.0.2.2",
        "/libibverbs.so.1.",
        "== rdma-doctor --json ==",
    ] {
        assert!(report.contains(part), "{part:?} is not in: {report}");
    }
    assert!(!report.contains("unremarkable") && !report.contains("UNFINISHED"), "{report}");
    assert_eq!(status, Some(1));
    assert_eq!(run("mlx5_1 192.0.2.2 report", &[PASSES]).0, Some(0));
}

#[test]
fn a_run_that_is_cut_short_leaves_a_report_that_says_so() {
    let report = run("mlx5_0 192.0.2.1 report", &[PASSES, ("last", "kill -KILL $PPID")]).2.unwrap();
    assert!(report.contains("7 passed; 0 failed\nUNFINISHED"), "{report}");
}

#[test]
fn bad_input_is_refused_before_any_suite_runs() {
    for (arguments, cause) in [
        ("mlx5_0", "usage"),
        ("mlx5_0 192.0.2.1", "no suite"),
        ("mlx5_9 192.0.2.1 report", "mlx5_9"),
        ("mlx5_0 node0 report", "give the IPv4 address"),
        ("mlx5_0 192.0.2.1:7000 report", "without a port"),
        ("mlx5_0 192.0.2.2 report", "an address of mlx5_1, not of mlx5_0"),
        ("mlx5_0 192.0.2.77 report", "not an address of this host"),
        ("mlx5_0 127.0.0.1 report", "not an address of mlx5_0"),
        ("mlx5_0 0.0.0.0 report", "not an address of mlx5_0"),
        ("mlx5_0 192.0.2.1 absent/report", "cannot write the report"),
    ] {
        let (status, message, report) = run(arguments, &[PASSES]);
        assert!(message.starts_with("test-adapter: ") && message.contains(cause), "{arguments}: {message}");
        assert_eq!((status, report), (Some(2), None), "{arguments}");
    }
}
