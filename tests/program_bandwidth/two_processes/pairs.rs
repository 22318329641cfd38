//! With `write_bw` as the server and as the client.

use crate::common::{fabric, far, near};
use crate::running::*;

fn finds_the_server(flags: &str, host: &str) {
    let line = format!("write_bw -s 1K -n 5 --verify {flags}");
    let [server, client] = pair(&line, &format!("{line} {host}")).map(|end| end.succeeded().rows());
    assert_eq!((server.len(), server[0][1]), (1, client[0][1]));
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
    finds_the_server("", &format!("[{}]", if is_iwarp() { &ipv6 } else { "::1" }));
    finds_the_server("", &ipv6.to_uppercase());
    finds_the_server("-R", &ipv6);
}

/// Choosing a GID.
mod not_iwarp {
    use super::*;

    #[test]
    fn the_server_takes_a_gid_of_the_clients_family() {
        let [_, gid] = fabric().gid_pairs().last().unwrap().map(|entry| entry.index);
        for end in pair(
            &format!("write_bw -d {} -n 5", near().device),
            &format!("write_bw -d {} -x {gid} -n 5 --verify {}", far().device, near().host),
        ) {
            assert!(end.succeeded().stdout.contains("Verified"));
        }
    }
}
