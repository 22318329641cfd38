//! Servers and clients in processes of their own, `ibv_rc_pingpong` among them.

use std::io::Write;

use crate::check;
use crate::common::{assert_guest, far, near};
use crate::running::*;

#[test]
fn the_server_is_found_by_name_and_by_either_family() {
    assert_guest();
    // rdma_cm needs an address of the adapter's own.
    let [by_name, by_ipv6] = if is_iwarp() {
        [near().host.clone(), near().ipv6.to_string()]
    } else {
        ["localhost", "::1"].map(String::from)
    };
    for (flags, host) in
        [("", &by_name), ("", &by_ipv6), ("-R", &near().host), ("-R", &format!("[{}]", near().ipv6))]
    {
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
    assert_guest();
    let [server, client] = pair("pingpong -n 1 --json", &format!("pingpong -n 1 --json {}", near().host));
    assert!(server.succeeded().json()["round_trip_us"]["median"].is_null());
    check(&client.succeeded().json(), 1);
}

#[test]
fn ends_that_disagree_both_stop() {
    assert_guest();
    let [server, client] = pair("pingpong -s 200", &format!("pingpong -s 100 {}", near().host));
    server.failed_with("the same -s");
    client.failed_with("");
    let [server, client] = pair("pingpong -n 9", &format!("pingpong -n 3 {}", near().host));
    server.failed_with("the peer closed the connection");
    client.succeeded();
}

#[test]
fn a_peer_that_dies_is_noticed() {
    assert_guest();
    for (flags, survivor) in [("", 0), ("-e", 1), ("-R", 1), ("-R -e", 0)] {
        let line = format!("pingpong -n 10000000 --timeout 600 {flags}");
        let (server, port) = serve(&line);
        let mut ends = vec![server, start(&format!("{line} -p {port} {}", near().host))];
        let connected = || run("rdma resource show qp").stdout.matches("type RC state RTS").count();
        eventually("a connection", || (connected() == 2).then_some(()));
        let survivor = ends.remove(survivor);
        drop(ends);
        survivor.end().failed_with("");
    }
}

#[test]
fn what_stands_in_the_way_gets_one_line() {
    assert_guest();
    let absent = if is_iwarp() { "listen" } else { "start the server first" };
    for (flags, text) in [
        (format!("{} -p 9 --timeout 0.1", near().host).as_str(), absent),
        ("--timeout 0.1", "no client came"),
    ] {
        assert_eq!(run(&format!("pingpong {flags}")).failed_with(text).stdout, "");
    }
    run(&format!("{} pingpong --loopback -R -s 1M", with_memlock(1 << 20))).failed_with("locked");
    run(&format!("pingpong -R {}", address_without_rdma())).failed_with("RDMA device");
}

/// The exchange over TCP, which is all that `ibv_rc_pingpong` has.
mod not_iwarp {
    use super::*;

    #[test]
    fn either_end_can_be_the_c_program() {
        assert_guest();
        for flags in ["-g 1", "-g 1 -e", "-g 2 -s 1", "-g 1 -s 20000 -m 512 -e"] {
            let (ours, theirs) =
                (format!("pingpong --json -n 50 {flags}"), format!("ibv_rc_pingpong -n 50 {flags}"));
            let [server, client] = pair(
                &format!("{ours} -d {}", near().device),
                &format!("{theirs} -d {} {}", far().device, near().host),
            );
            check(&server.succeeded().json(), 49);
            assert!(client.succeeded().stdout.contains("50 iters in"));
            let [server, client] = pair(
                &format!("{theirs} -d {}", near().device),
                &format!("{ours} -d {} {}", far().device, near().host),
            );
            assert!(server.succeeded().stdout.contains("50 iters in"));
            check(&client.succeeded().json(), 50);
        }
    }

    #[test]
    fn a_bad_message_is_quoted() {
        assert_guest();
        for (bytes, text) in
            [(&[0x1b; 52][..], r"\x1b\x1b"), (b"0000:", "52 bytes"), (b"", "no sign of life")]
        {
            let (server, mut stream) = pose_as_client("pingpong --timeout 1");
            stream.write_all(bytes).unwrap();
            server.end().failed_with(text);
        }
    }

    #[test]
    fn a_c_program_that_disagrees_stops_the_server() {
        assert_guest();
        let [server, client] =
            pair("pingpong -n 9 --timeout 2", &format!("ibv_rc_pingpong -g 1 -n 3 {}", near().host));
        server.failed_with("the peer did not answer within 2s");
        client.succeeded();
        let [server, _] = pair("pingpong", &format!("ibv_rc_pingpong {}", near().host));
        server.failed_with("the peer gave no GID");
    }
}
