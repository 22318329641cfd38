//! The lab's links: connections cross them, and each fails by itself.

use std::net::IpAddr;
use std::time::Duration;

use safe_rdma::net::Connection;

use crate::support::*;

/// A connection to `server`, from wherever the routing table says.
fn by_default(server: IpAddr) -> (Connection, Connection) {
    join(&listener((server, 0), &options()), &options().ack_timeout(Duration::from_secs(1)))
}

#[test]
fn a_connection_without_a_source_crosses_its_link_and_outlives_the_other() {
    with_two_links(|links| {
        let rails = links.rails();
        let [first, second] = [rails[0], rails[1]].map(|(source, server)| {
            let ends = by_default(server);
            assert_eq!(ends.0.local_addr().ip(), source);
            ends
        });
        let silence = links.silence();
        second.0.send_bytes(b"late").unwrap();
        passes(&first.0, &first.1);
        assert!(second.1.try_receive().unwrap().is_none());
        drop(silence);
        assert_eq!(&second.1.receive().unwrap()[..], b"late");

        let down = links.take_down();
        passes(&first.0, &first.1);
        second.0.abort();
        second.1.abort();
        drop(down);
        if is_iwarp() {
            let again = by_default(rails[1].1);
            passes(&again.0, &again.1);
        }
    });
}
