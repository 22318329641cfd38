//! `hello`, `replicate`, `move_blocks`, `write_bw` and `pingpong` on every simulated adapter. The store has `program_store` for that.

mod advice;
mod flags;

use std::env;
use std::process::{Command, Output};

use serde_json::Value;

/// Those that have reliable connections.
const PROFILES: [&str; 6] =
    ["connectx", "connectx-infiniband", "connectx-infiniband-vf", "broadcom", "iwarp", "omni-path"];

/// Runs a command line whose first word is an example.
fn run(profile: &str, line: &str) -> Output {
    let mut words = line.split_whitespace();
    let program = env::current_exe().unwrap().with_file_name("../examples").join(words.next().unwrap());
    let output = Command::new(program).args(words).env("SAFE_RDMA_SIM", profile).output();
    output.unwrap_or_else(|error| panic!("{line}: {error}; `make test-programs` builds it"))
}

/// The JSON of a `--loopback` run, which must use rdma_cm if it is told to or has no other way.
fn report(profile: &str, line: &str) -> Value {
    let output = run(profile, &format!("{line} --loopback --json"));
    assert!(output.status.success() && output.stderr.is_empty(), "{profile}: {line}: {output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["simulated"], true);
    assert_eq!(report["rdma_cm"], line.contains("-R") || profile == "iwarp", "{profile}: {line}");
    report
}

#[test]
fn hello_greets() {
    for profile in PROFILES {
        let output = run(profile, "hello");
        assert!(output.status.success() && output.stdout == b"hello, world\n", "{profile}: {output:?}");
    }
}

#[test]
fn replicate_carries_on_after_cancellations_and_a_restart() {
    for profile in PROFILES {
        let output = run(profile, "replicate");
        let text = String::from_utf8_lossy(&output.stdout);
        let has_cancelled = text.ends_with(" were cancelled\n") && !text.contains("and 0 were");
        assert!(
            output.status.success() && text.starts_with("restarting") && has_cancelled,
            "{profile}: {output:?}"
        );
    }
}

#[test]
fn move_blocks_uses_both_adapters() {
    for profile in PROFILES {
        let output = run(profile, "move_blocks");
        let text = String::from_utf8_lossy(&output.stdout);
        let has_all = ["sim0", "sim1", "4096 blocks are right"].iter().all(|part| text.contains(part));
        assert!(output.status.success() && has_all && !text.contains(" 0%"), "{profile}: {output:?}");
    }
}

#[test]
fn write_bw_delivers_the_bytes() {
    for profile in PROFILES {
        for (flags, writes) in [("", 20), ("-s 2 -b -q 2", 40), ("-s 100 -l 4 -R", 20)] {
            let report = report(profile, &format!("write_bw --verify -n 20 {flags}"));
            assert_eq!([&report["verified"], &report["complete"]], [true, true], "{profile}: {flags}");
            assert_eq!(report["results"][0]["iterations"], writes, "{profile}: {flags}");
        }
    }
}

#[test]
fn pingpong_makes_every_round_trip() {
    for profile in PROFILES {
        for flags in ["-e", "-e -s 8", "-s 8 -R"] {
            let report = report(profile, &format!("pingpong -n 5 {flags}"));
            let bins = report["histogram"].as_array().unwrap();
            assert_eq!(
                bins.iter().map(|bin| bin["count"].as_u64().unwrap()).sum::<u64>(),
                5,
                "{profile}: {flags}"
            );
        }
    }
}

#[test]
fn a_flag_that_the_adapter_cannot_meet_is_refused() {
    for (profile, line, text) in [
        ("omni-path", "write_bw -I 16", "inline size"),
        ("broadcom", "write_bw -I 97", "inline size"),
        ("iwarp", "write_bw -I 49", "inline size"),
        ("iwarp", "write_bw -m 512", "cannot use MTU 512: sim0 is an iWARP device"),
        ("iwarp", "write_bw -c UC", "cannot use -c UC: sim0 is an iWARP device"),
        ("iwarp", "write_bw --write_with_imm", "has no immediate data"),
        ("iwarp", "write_bw --reversed", "cannot use --reversed"),
        ("iwarp", "write_bw -u 14", "-u cannot hold on iWARP"),
        ("iwarp", "write_bw --retry_count 3", "help: leave --retry_count out on iWARP"),
        ("iwarp", "write_bw -S 3", "-S cannot hold on iWARP"),
        ("broadcom", "write_bw --odp", "on-demand paging"),
        ("connectx", "write_bw -R -S 9", "-S is 9, and on RoCE it is a VLAN priority"),
        ("connectx-infiniband", "write_bw --pkey_index 999", "999"),
        ("iwarp", "pingpong -g 0", "cannot use GID 0: sim0 is an iWARP device"),
    ] {
        let output = run(profile, &format!("{line} --loopback"));
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(text), "{profile}: {line}: {output:?}");
        assert!(!error.contains('`'), "{profile}: {line}: {error}");
    }
}

#[test]
fn on_efa_each_program_says_what_that_lacks() {
    let data = tempfile::tempdir().unwrap();
    let serve = format!("object_store serve {} --listen 192.0.2.1:7000", data.path().display());
    let serve_all = serve.replace("192.0.2.1", "0.0.0.0");
    let list = "object_store list 192.0.2.2:7000";
    for line in [
        "hello",
        "replicate",
        "write_bw --loopback",
        "write_bw --loopback -R",
        "pingpong --loopback",
        &serve,
        &serve_all,
        list,
    ] {
        let output = run("efa", line);
        let error = String::from_utf8_lossy(&output.stderr);
        let is_clear = error.contains("EFA") && error.contains("reliable connections");
        // The others teach the library, to programmers.
        assert!(matches!(line, "hello" | "replicate") || !error.contains('`'), "{line}: {error}");
        assert!(output.status.code() == Some(1) && is_clear, "{line}: {output:?}");
    }
}

#[test]
fn the_text_says_that_the_figures_are_no_networks() {
    for program in ["write_bw", "write_bw -R", "pingpong", "pingpong -R"] {
        let output = run("connectx", &format!("{program} --loopback -n 10"));
        let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && text.contains("SIMULATED") && text.contains("no network's"),
            "{text}"
        );
    }
}

#[test]
fn no_other_process_is_looked_for() {
    for line in ["write_bw", "write_bw -R", "write_bw 127.0.0.1", "pingpong", "pingpong -R 127.0.0.1"] {
        let output = run("connectx", &format!("{line} --timeout 1"));
        let refusal = b"error: sim0 is simulated, and reaches no other process: add --loopback\n";
        assert!(!output.status.success() && output.stderr == refusal, "{line}: {output:?}");
    }
}
