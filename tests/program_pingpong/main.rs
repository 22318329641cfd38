//! `pingpong`, run as a user runs it: alone, and against `ibv_rc_pingpong`.

#[path = "../program_bandwidth/running.rs"]
mod running;

use std::io::Write;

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
fn either_end_can_be_the_c_program() {
    for flags in ["-g 1", "-g 1 -e", "-g 2 -s 1", "-g 1 -s 20000 -m 512 -e"] {
        let (ours, theirs) =
            (format!("pingpong --json -n 50 {flags}"), format!("ibv_rc_pingpong -n 50 {flags}"));
        let [server, client] = pair(&format!("{ours} -d rxe0"), &format!("{theirs} -d rxe1 node0"));
        check(&server.succeeded().json(), 49);
        assert!(client.succeeded().stdout.contains("50 iters in"));
        let [server, client] = pair(&format!("{theirs} -d rxe0"), &format!("{ours} -d rxe1 node0"));
        assert!(server.succeeded().stdout.contains("50 iters in"));
        check(&client.succeeded().json(), 50);
    }
}

#[test]
fn loopback_runs_in_every_mode() {
    for (flags, size) in [("", 4096), ("-e -s 32", 32), ("-s 33", 33), ("-R -s 64K", 65536), ("-R -e", 4096)]
    {
        let report = run(&format!("pingpong --loopback --json -n 20 {flags}")).succeeded().json();
        assert_eq!(report["bytes"], size);
        check(&report, 20);
    }
}

#[test]
fn the_server_is_found_by_name_and_by_either_family() {
    for (flags, host) in [("", "localhost"), ("", "::1"), ("-R", "node0"), ("-R", "[2001:db8::1]")] {
        for end in pair(&format!("pingpong -n 20 {flags}"), &format!("pingpong -n 20 {flags} {host}")) {
            let text = &end.succeeded().stdout;
            assert!(
                ["minimum", "median", "p99 ", "p99.9", "###"].iter().all(|word| text.contains(word)),
                "{text}"
            );
        }
    }
}

#[test]
fn one_round_trip_is_enough() {
    let [server, client] = pair("pingpong -n 1 --json", "pingpong -n 1 --json node0");
    assert!(server.succeeded().json()["round_trip_us"]["median"].is_null());
    check(&client.succeeded().json(), 1);
}

#[test]
fn bad_flags_get_one_line() {
    for (flags, text) in [
        ("-z", "unexpected argument '-z'"),
        ("-s lots", "expected a size"),
        ("-n 0", "--iters"),
        ("-d mlx5_9", "mlx5_9"),
        ("-g 99", "GID 99"),
        ("node0 -p 9 --timeout 0.1", "start the server first"),
        ("--timeout 0.1", "no client came"),
    ] {
        assert_eq!(run(&format!("pingpong {flags}")).failed_with(text).stdout, "");
    }
    run(&format!("{} pingpong --loopback -R -s 1M", with_memlock(1 << 20))).failed_with("locked");
    run(&format!("pingpong -R {}", address_without_rdma())).failed_with("RDMA device");
}

#[test]
fn a_bad_message_is_quoted() {
    for (bytes, text) in [(&[0x1b; 52][..], r"\x1b\x1b"), (b"0000:", "52 bytes"), (b"", "no sign of life")] {
        let (server, mut stream) = pose_as_client("pingpong --timeout 1");
        stream.write_all(bytes).unwrap();
        server.end().failed_with(text);
    }
}

#[test]
fn ends_that_disagree_both_stop() {
    let [server, client] = pair("pingpong -s 200", "pingpong -s 100 node0");
    server.failed_with("the same -s");
    client.failed_with("");
    let [server, client] = pair("pingpong -n 9", "pingpong -n 3 node0");
    server.failed_with("the peer closed the connection");
    client.succeeded();
    let [server, client] = pair("pingpong -n 9 --timeout 2", "ibv_rc_pingpong -g 1 -n 3 node0");
    server.failed_with("the peer did not answer within 2s");
    client.succeeded();
    let [server, _] = pair("pingpong", "ibv_rc_pingpong node0");
    server.failed_with("the peer gave no GID");
}

#[test]
fn a_peer_that_dies_is_noticed() {
    for (flags, survivor) in [("", 0), ("-e", 1), ("-R", 1), ("-R -e", 0)] {
        let line = format!("pingpong -n 10000000 --timeout 600 {flags}");
        let (server, port) = serve(&line);
        let mut ends = vec![server, start(&format!("{line} -p {port} node0"))];
        let connected = || run("rdma resource show qp").stdout.matches("type RC state RTS").count();
        eventually("a connection", || (connected() == 2).then_some(()));
        let survivor = ends.remove(survivor);
        drop(ends);
        survivor.end().failed_with("");
    }
}
