//! `pingpong`, run as a user runs it.

#[path = "../common/mod.rs"]
mod common;
mod in_guest;
#[path = "../program_bandwidth/running.rs"]
mod running;
mod two_processes;

use running::*;
use serde_json::Value;

/// Asserts that `report` describes `count` round trips, and that its figures are in order.
fn check(report: &Value, count: u64) {
    let time = |name: &str| report["round_trip_us"][name].as_f64().unwrap();
    let times = ["minimum", "median", "p99", "p99_9", "maximum"].map(time);
    assert!(times[0] > 0.0 && times.is_sorted() && (times[0]..=times[4]).contains(&time("mean")), "{report}");
    let bins = report["histogram"].as_array().unwrap();
    assert_eq!(bins.iter().map(|bin| bin["count"].as_u64().unwrap()).sum::<u64>(), count, "{report}");
}

#[test]
fn loopback_runs_in_every_mode() {
    for (flags, size) in [("", 4096), ("-e -s 32", 32), ("-s 33", 33), ("-R -s 64K", 65536), ("-R -e", 4096)]
    {
        let report = run(&format!("pingpong --loopback --json -n 20 {flags}")).succeeded().json();
        assert_eq!(report["bytes"], size);
        assert_eq!(report["simulated"], false);
        check(&report, 20);
    }
}

#[test]
fn bad_flags_get_one_line() {
    for (flags, text) in [
        ("-z", "unexpected argument '-z'"),
        ("-s lots", "expected a size"),
        ("-n 0", "--iters"),
        ("-d mlx5_9", "mlx5_9"),
        ("-g 99", "GID 99"),
    ] {
        assert_eq!(run(&format!("pingpong {flags}")).failed_with(text).stdout, "");
    }
}

/// The exchange over TCP.
mod not_iwarp {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_gid_is_sent_only_where_it_is_needed_or_asked_for() {
        for (flags, with_gid) in [("", needs_gid()), ("-g 0", true)] {
            let (_client, mut stream) = pose_as_server(&format!("pingpong {flags}"));
            let mut address = [0; 52];
            stream.read_exact(&mut address).unwrap();
            assert_eq!(address[19..51] != [b'0'; 32], with_gid, "{flags}: {}", address.escape_ascii());
        }
    }
}
