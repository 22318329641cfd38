//! What looks at the whole system, or changes it.

use crate::common::{assert_guest, near};
use crate::running::*;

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
        survivor.end().failed_with("the peer closed the connection");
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

/// GIDs and frames.
mod not_iwarp {
    use super::*;
    use crate::common::sh;

    #[test]
    fn a_path_that_drops_large_frames_is_named() {
        let _switch = drop_large_frames();
        let [_, client] = pair("pingpong -d rxe1 -m 4096", "pingpong -d rxe0 -m 4096 192.0.2.2");
        assert!(client.failed_with("drops the large frames").stderr.contains("-m 1024"), "{client:#?}");
    }

    #[test]
    fn the_address_of_the_tcp_connection_is_used_and_missed() {
        let (address, _spare) = spare_address();
        let (server, port) = serve("pingpong -d rxe1 -n 1e7 -e");
        let _client = start(&format!("pingpong -d rxe0 -n 1e7 -e -p {port} {address}"));
        let connected = || run("rdma resource show qp").stdout.matches("type RC state RTS").count();
        eventually("a connection", || (connected() == 2).then_some(()));
        std::thread::sleep(std::time::Duration::from_millis(300));
        sh(&format!("ip address delete {address}/24 dev net1"));
        server.end().failed_with(&format!("this end's address {address} went away"));
    }
}
