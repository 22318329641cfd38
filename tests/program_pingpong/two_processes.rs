//! Servers and clients in processes of their own, `ibv_rc_pingpong` among them.

use std::io::Write;

use crate::check;
use crate::common::{fabric, far, near};
use crate::running::*;

fn finds_the_server(flags: &str, host: &str) {
    for end in pair(&format!("pingpong -n 20 {flags}"), &format!("pingpong -n 20 {flags} {host}")) {
        let text = &end.succeeded().stdout;
        assert!(
            ["minimum", "median", "p99 ", "p99.9", "###"].iter().all(|word| text.contains(word)),
            "{text}"
        );
    }
}

#[test]
fn the_server_is_found_by_name() {
    // rdma_cm needs an address of the adapter's own.
    finds_the_server("", if is_iwarp() { &near().host } else { "localhost" });
    finds_the_server("-R", &near().host);
}

#[test]
fn the_server_is_found_by_ipv6() {
    let ipv6 = near().ipv6.to_string();
    finds_the_server("", if is_iwarp() { &ipv6 } else { "::1" });
    finds_the_server("-R", &format!("[{ipv6}]"));
}

#[test]
fn one_round_trip_is_enough() {
    let [server, client] = pair("pingpong -n 1 --json", &format!("pingpong -n 1 --json {}", near().host));
    assert!(server.succeeded().json()["round_trip_us"]["median"].is_null());
    check(&client.succeeded().json(), 1);
}

#[test]
fn ends_that_disagree_both_stop() {
    for (server, client) in [("-s 200", "-s 100"), ("-s 100", "-s 200"), ("-R -s 100", "-R -s 200")] {
        for end in pair(&format!("pingpong {server}"), &format!("pingpong {client} {}", near().host)) {
            end.failed_with("has -s 100 -n 1000").failed_with("has -s 200 -n 1000");
        }
    }
    let [server, client] = pair("pingpong -n 9", &format!("pingpong -n 3 {}", near().host));
    server.failed_with("the peer has -s 4096 -n 3");
    client.succeeded();
}

/// The exchange over TCP, which is all that `ibv_rc_pingpong` has.
mod not_iwarp {
    use super::*;

    /// Those of the default GID and of another kind, if the fabric has one.
    fn gid_indexes() -> [u8; 2] {
        let pairs = fabric().gid_pairs();
        [pairs[0][0].index, pairs[pairs.len() - 1][0].index]
    }

    #[test]
    fn either_end_can_be_the_c_program() {
        let [usual, other] = gid_indexes();
        for (gid, flags) in [(usual, ""), (usual, "-e"), (other, "-s 1"), (usual, "-s 20000 -m 512 -e")] {
            let flags = format!("-g {gid} {flags}");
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
        let [gid, _] = gid_indexes();
        let [server, client] =
            pair("pingpong -n 9 --timeout 2", &format!("ibv_rc_pingpong -g {gid} -n 3 {}", near().host));
        server.failed_with("the peer did not answer within 2s");
        client.succeeded();
        let [server, _] = pair("pingpong", &format!("ibv_rc_pingpong {}", near().host));
        if needs_gid() {
            server.failed_with("the peer gave no GID")
        } else {
            server.succeeded()
        };
    }
}
