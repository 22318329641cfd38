//! `write_bw` with the command lines of perftest's users.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;

use crate::{report, run};

#[path = "../../examples/write_bw/unsupported.rs"]
mod unsupported;

fn stdout(flags: &str) -> String {
    let output = run("connectx", &format!("write_bw --loopback {flags}"));
    assert!(output.status.success(), "{flags}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn refusal(flags: &str) -> String {
    let output = run("connectx", &format!("write_bw --loopback {flags}"));
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{flags}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn flags_and_numbers_are_taken_as_typed() {
    for flags in [
        "--size=0x400 --iters 1e3 --qp 0X2 --tx-depth 0x10 --cq-mod 4 -I 0x20",
        "--SI 1k --iter=1E3 -q2 --tx_depth 16 --cq 4e0 --inline_s 32B --report_g --nopeak --cpu-f --report_gbits",
        "-s 1KiB -n 0x3E8 -q +2 -t 1.6e1 -Q 4 --inline-size=32 -m 1K -i 0x1 -p 1k --timeout 1m -c rc",
    ] {
        let report = report("connectx", &format!("write_bw {flags}"));
        let result = &report["results"][0];
        let fields = [
            &result["bytes"],
            &result["iterations"],
            &report["depth"],
            &report["signal_every"],
            &report["inline"],
        ];
        assert_eq!(fields, [1024, 2000, 16, 4, 32], "{flags}");
    }
    assert_eq!(report("connectx", "pingpong --it 0x10 --SIZE 1e2 -m 1k -e")["bytes"], 100);
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_cause() {
    for (flags, text) in [
        ("--fast", "unexpected argument '--fast'"),
        ("-s 0", "expected a size"),
        ("-s 12Q", "expected a size"),
        ("-s 99999999999999999999G", "expected a size"),
        ("-n 0", "--iters"),
        ("-m 1500", "expected 256, 512"),
        ("-D nan", "expected seconds"),
        ("-a -D 1", "cannot be used with"),
        ("-l 3 -n 10", "-n 10 is not a multiple of -l 3"),
        ("-l 200 -n 200", "more than -t 128"),
        ("-l 10 -Q 4", "not a multiple of -Q 4"),
        ("--plot /missing/plot.svg", "cannot write"),
        ("--plot plot.png", "must end in .svg"),
        ("host:18515", "give the port with -p"),
        ("host", "cannot be used with"),
        ("--ver", "--ver is ambiguous: it could be --verify, --version"),
        ("-n 1,000", "a comma could separate thousands or decimals"),
        ("-n 2.5", "a whole number"),
        ("--tclass 0x100", "from 0 to 255"),
        ("-S 16", "from 0 to 15"),
        ("-D 1m -f 30", "-f 30s at each end leaves nothing of -D 60s"),
        ("-D 500ms -f 0x1", "-f 1s at each end leaves nothing of -D 500ms"),
        ("-c ud", "UD is not supported"),
        ("-c UC -R", "rdma_cm makes no unreliable connections"),
        ("-T 106", "add -R on both ends, or use --tclass"),
        ("--output latency", "bandwidth, message_rate"),
        ("--out_json_file /missing/report.json", "cannot write"),
        ("--run_infinitely --json", "cannot be used with"),
        ("--use_cuda=0", "perftest's --use_cuda is not supported"),
        ("--mr_per", "perftest's --mr_per_qp is not supported"),
        ("-Fz", "perftest's -z/--comm_rdma_cm is not supported"),
        ("--hop-limit 4", "perftest's -L/--hop_limit is not supported"),
    ] {
        let error = refusal(flags);
        assert!(error.contains(text) && error.lines().count() == 1, "{flags}: {error}");
    }
}

#[test]
fn every_flag_of_perftest_is_in_the_help_or_refused_by_name() {
    let help = stdout("--help");
    assert!(help.lines().count() < 80 && help.lines().all(|line| line.chars().count() <= 100), "{help}");
    for letter in "wypdimsntuSxcqIoMrQAlDfBTLEJjKkXWaFegzRvhbNVCHUOZP".chars() {
        assert!(
            help.contains(&format!("  -{letter}, "))
                != unsupported::FLAGS.split([' ', '/']).any(|name| name == format!("-{letter}")),
            "{letter}"
        );
    }
    for name in unsupported::FLAGS.split([' ', '/']) {
        let error = refusal(name);
        assert!(error.contains(name) && error.contains("is not supported"), "{name}: {error}");
    }
}

#[test]
fn every_mode_delivers_the_bytes() {
    for profile in ["connectx", "connectx-infiniband"] {
        for flags in [
            "-c UC -b",
            "--reversed --perform_warm_up -l 4",
            "--reversed -R -T 106",
            "-e --use_old_post_send --tclass 106 -S 3 --pkey_index 0 -u 0 --retry_count 0",
            "--write_with_imm",
            "--write_with_imm -b -l 4 -Q 2",
            "--write_with_imm --reversed -e -I 64 -s 64",
            "--odp",
        ] {
            let report = report(profile, &format!("write_bw --verify -s 300 -n 600 -q 2 {flags}"));
            assert_eq!([&report["verified"], &report["complete"]], [true, true], "{profile}: {flags}");
            assert_eq!(report["results"][0]["iterations"], 1200, "{profile}: {flags}");
        }
    }
}

#[test]
fn the_figures_come_in_each_of_perftests_forms() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.json");
    let written = || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
    let to_file = format!("--out_json --out_json_file={}", file.display());
    for (figure, field) in [("bandwidth", "bw_avg"), ("message_rate", "msgRate_avg")] {
        let printed: f64 = stdout(&format!("-n 20 --output={figure} {to_file}")).trim().parse().unwrap();
        assert!(printed > 0.0 && (written()["results"][field].as_f64().unwrap() - printed).abs() < 1e-6);
    }
    let text =
        stdout(&format!("-b --report-both -D 0.2 -f 0.05 --cpu_util -s 8 --use_old_post_send {to_file}"));
    assert!(
        ["Local results", "Remote results", "CPU_Util[%]"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    let (test, results) = (&written()["test_info"], &written()["results"]);
    assert_eq!([&test["test"], &test["ibv_wr_API"]], ["RDMA_Write_Bidirectional_BW_Test", "OFF"]);
    assert!(results["MsgSize"] == 8 && (0.0..=100.0).contains(&results["CPU_util"].as_f64().unwrap()));

    let report = report("connectx", "write_bw -b --report-both -n 20");
    let [sum, local, remote] =
        ["results", "local", "remote"].map(|name| report[name][0]["average"].as_f64().unwrap());
    assert!(((local + remote) / sum - 1.0).abs() < 1e-9, "{report}");
}

#[test]
fn an_endless_run_prints_a_row_for_each_period() {
    let mut child = Command::new(env::current_exe().unwrap().with_file_name("../examples/write_bw"))
        .args("--loopback --run_inf -D 0.05 -s 777".split(' '))
        .env("SAFE_RDMA_SIM", "connectx")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let rows = lines.filter(|line| line.trim_start().starts_with("777 ")).take(3).count();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(rows, 3);
}
