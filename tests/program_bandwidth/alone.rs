//! With `write_bw` on both ends.

use std::fs;

use crate::running::*;

#[test]
fn a_sweep_is_verified_printed_and_drawn() {
    let ended = run("write_bw --loopback -a -n 2 --verify --plot /tmp/sweep.svg");
    let rows = ended.succeeded().rows();
    assert!(rows.iter().map(|row| row[0]).eq((1..=23).map(|power| f64::from(1 << power))));
    assert!(
        rows.iter().all(|&[_, writes, peak, average, _]| writes == 2.0 && peak >= average && average > 0.0)
    );
    assert!(ended.stdout.contains("BW average[MiB/s]") && ended.stdout.contains("Verified"));
    assert_eq!(ended.stderr, "");
    let plot = fs::read_to_string("/tmp/sweep.svg").unwrap();
    assert_eq!(plot.matches("<circle").count(), 2 * 23);
}

#[test]
fn every_way_of_posting_delivers_the_bytes() {
    for (flags, size, writes, signal_every) in [
        ("-s 1 -n 1", 1, 1, 1),
        ("-s 2 -n 301", 2, 301, 100),
        ("-s 2 -n 301 -N -Q 7 -t 7", 2, 301, 7),
        ("-s 64k -n 9 -t 4 -N", 65536, 9, 1),
        ("-s 8KiB -n 10 -q 4 -b", 8192, 40, 10),
        ("-s 200 -I 200 -n 96 -l 32", 200, 96, 32),
        ("-s 201 -I 200 -n 96 -l 12 -Q 3 -q 2 -N", 201, 192, 3),
        ("-s 0.5K -n 50 -R -q 2 -b", 512, 100, 50),
    ] {
        let report = run(&format!("write_bw --loopback --verify --json {flags}")).succeeded().json();
        let result = &report["results"][0];
        assert_eq!(
            [&result["bytes"], &result["iterations"], &report["signal_every"]],
            [size, writes, signal_every]
        );
        assert_eq!([&report["verified"], &report["complete"]], [true, true]);
        assert_eq!(result["peak"].is_null(), flags.contains("-N"));
        let [average, rate] = ["average", "messages_per_second"].map(|name| result[name].as_f64().unwrap());
        assert!((average * 1_048_576.0 / (rate * f64::from(size)) - 1.0).abs() < 1e-9);
    }
}

#[test]
fn the_server_is_found_by_name_and_by_either_family() {
    for (flags, host) in
        [("", "localhost"), ("", "[::1]"), ("", "2001:DB8::1"), ("-R", "node0"), ("-R", "2001:db8::1")]
    {
        let line = format!("write_bw -s 1K -n 5 --verify {flags}");
        let [server, client] = pair(&line, &format!("{line} {host}")).map(|end| end.succeeded().rows());
        assert_eq!((server.len(), server[0][1]), (1, client[0][1]));
    }
}

#[test]
fn the_server_takes_a_gid_of_the_clients_family() {
    for end in pair("write_bw -d rxe0 -n 5", "write_bw -d rxe1 -x 2 -n 5 --verify node0") {
        assert!(end.succeeded().stdout.contains("Verified"));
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
