//! With `write_bw` as the server and as the client.

use crate::common::{assert_guest, far, near};
use crate::running::*;

#[test]
fn the_server_is_found_by_name_and_by_either_family() {
    assert_guest();
    let (name, ipv6) = (&near().host, &near().ipv6.to_string());
    // rdma_cm needs an address of the adapter's own.
    let [by_name, by_ipv6] = if is_iwarp() {
        [name.clone(), format!("[{ipv6}]")]
    } else {
        ["localhost", "[::1]"].map(String::from)
    };
    for (flags, host) in
        [("", &by_name), ("", &by_ipv6), ("", &ipv6.to_uppercase()), ("-R", name), ("-R", ipv6)]
    {
        let line = format!("write_bw -s 1K -n 5 --verify {flags}");
        let [server, client] = pair(&line, &format!("{line} {host}")).map(|end| end.succeeded().rows());
        assert_eq!((server.len(), server[0][1]), (1, client[0][1]));
    }
}

/// Choosing a GID.
mod not_iwarp {
    use super::*;

    #[test]
    fn the_server_takes_a_gid_of_the_clients_family() {
        assert_guest();
        for end in pair(
            &format!("write_bw -d {} -n 5", near().device),
            &format!("write_bw -d {} -x 2 -n 5 --verify {}", far().device, near().host),
        ) {
            assert!(end.succeeded().stdout.contains("Verified"));
        }
    }
}
