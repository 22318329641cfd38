//! `write_bw` with no other process.

use std::fs;

use crate::common::{fabric, near};
use crate::running::*;

#[test]
fn a_sweep_is_verified_printed_and_drawn() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("sweep.svg");
    let ended = run(&format!("write_bw --loopback -a -n 2 --verify --plot {}", plot.display()));
    let rows = ended.succeeded().rows();
    assert!(rows.iter().map(|row| row[0]).eq((1..=23).map(|power| f64::from(1 << power))));
    assert!(
        rows.iter().all(|&[_, writes, peak, average, _]| writes == 2.0 && peak >= average && average > 0.0)
    );
    assert!(ended.stdout.contains("BW average[MiB/s]") && ended.stdout.contains("Verified"));
    assert_eq!(ended.stderr, "");
    let plot = fs::read_to_string(plot).unwrap();
    assert_eq!(plot.matches("<circle").count(), 2 * 23);
}

#[test]
fn every_way_of_posting_delivers_the_bytes() {
    let inline = if is_iwarp() { 48 } else { 200 };
    for (flags, size, writes, signal_every) in [
        ("-s 1 -n 1", 1, 1, 1),
        ("-s 2 -n 301", 2, 301, 100),
        ("-s 2 -n 301 -N -Q 7 -t 7", 2, 301, 7),
        ("-s 64k -n 9 -t 4 -N --disable_pcie_relaxed", 65536, 9, 1),
        ("-s 8KiB -n 10 -q 4 -b", 8192, 40, 10),
        (&format!("-s {inline} -I {inline} -n 96 -l 32"), inline, 96, 32),
        (&format!("-s {} -I {inline} -n 96 -l 12 -Q 3 -q 2 -N", inline + 1), inline + 1, 192, 3),
        ("-s 4K -n 20 -R", 4096, 20, 20),
        ("-s 0.5K -n 50 -R -q 2 -b", 512, 100, 50),
        ("-s 0x4000 -n 1e1 -e --perform_warm_up --use_old_post_send", 16384, 10, 10),
    ] {
        let report = run(&format!("write_bw --loopback --verify --json {flags}")).succeeded().json();
        let result = &report["results"][0];
        assert_eq!(
            [&result["bytes"], &result["iterations"], &report["signal_every"]],
            [size, writes, signal_every]
        );
        assert_eq!([&report["verified"], &report["complete"]], [true, true]);
        assert_eq!(report["simulated"], false);
        assert_eq!(result["peak"].is_null(), flags.contains("-N"));
        let [average, rate] = ["average", "messages_per_second"].map(|name| result[name].as_f64().unwrap());
        assert!((average * 1_048_576.0 / (rate * f64::from(size)) - 1.0).abs() < 1e-9);
    }
}

#[test]
fn the_direct_path_delivers_the_bytes_or_is_refused() {
    for flags in
        ["-s 2 -n 301 -Q 7 -t 7", "-s 200 -I 200 -n 96 -l 32", "-s 8K -n 96 -l 12 -q 2 -b", "-s 4K -n 20 -R"]
    {
        let ended = run(&format!("write_bw --loopback --direct --verify --json {flags}"));
        if !fabric().direct {
            return assert_eq!(ended.failed_with("the direct path needs").stdout, "");
        }
        let report = ended.succeeded().json();
        assert_eq!([&report["verified"], &report["complete"]], [true, true]);
    }
}

#[test]
fn a_healthy_run_outlasts_the_timeout() {
    let running = ["", "-R"]
        .map(|way| start(&format!("write_bw --loopback -D 4 -s 1K -Q 16 -t 32 --timeout 2.5 {way}")));
    for running in running {
        assert!(running.end().succeeded().rows()[0][1] > 0.0);
    }
}

#[test]
fn bad_flags_get_one_line() {
    for (flags, text) in [
        ("-I 4000", "inline size"),
        ("-d mlx\x1b[2J", "mlx"),
        (&format!("-d {} -i 2", near().device), "its only port is 1"),
        ("-x 200", "GID 200"),
        (&format!("{} -p 9 --timeout 1 -R", near().host), "listen"),
        ("--timeout 0.1 -R", "no client came within 100ms"),
    ] {
        assert_eq!(run(&format!("write_bw {flags}")).failed_with(text).stdout, "");
    }
}

/// The exchange over TCP, and the writes that iWARP lacks.
mod not_iwarp {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn the_other_kinds_of_writes_deliver_the_bytes() {
        for flags in ["-c UC", "--reversed", "--write_with_imm -n 600 -s 2", "--write_with_imm -b -e -R"] {
            let report =
                run(&format!("write_bw --loopback --verify --json -n 9 -s 1K {flags}")).succeeded().json();
            assert_eq!([&report["verified"], &report["complete"]], [true, true]);
        }
    }

    #[test]
    fn a_gid_is_sent_only_where_it_is_needed_or_asked_for() {
        for (flags, with_gid) in [("", needs_gid()), ("-x 0", true)] {
            let (_client, mut stream) = pose_as_server(&format!("write_bw {flags}"));
            // perftest's version, page size, cache line size and MTU.
            stream.write_all(b"6.06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\x403\0").unwrap();
            stream.read_exact(&mut [0; 26]).unwrap();
            assert_eq!(stream.read(&mut [0; 256]).unwrap(), if with_gid { 108 } else { 59 }, "{flags}");
        }
    }
}
