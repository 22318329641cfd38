//! What changes the system: its limits, its addresses and its link.

use crate::common::{assert_guest, near};
use crate::running::*;

#[test]
fn a_sweep_gets_as_far_as_locked_memory_allows() {
    assert_guest();
    let ended = run(&format!("{} write_bw --loopback -a -n 2 --json", with_memlock(8 << 20)));
    let report = ended.failed_with("locked").json();
    assert_eq!(report["results"].as_array().unwrap().last().unwrap()["bytes"], 2 << 20);
    assert_eq!(report["complete"], false);
}

#[test]
fn rdma_cm_explains_an_address_without_a_device() {
    assert_guest();
    let ended = run(&format!("write_bw -R {}", address_without_rdma()));
    assert!(ended.failed_with("RDMA device").stderr.contains(&near().listed()), "{ended:#?}");
}

/// GIDs and frames.
mod not_iwarp {
    use std::fs;

    use super::*;
    use crate::common::{change, sh};

    #[test]
    fn a_path_that_drops_large_frames_is_named() {
        let _switch = drop_large_frames();
        let clients = ["-a", "", "-R", "-m 1024"].map(|flags| {
            let (server, port) = serve(&format!("write_bw -d rxe1 -n 4 {flags}"));
            (server, start(&format!("write_bw -d rxe0 -n 4 {flags} -p {port} 192.0.2.2")))
        });
        let [sweep, one_size, through_cm, advised] = clients.map(|(_server, client)| client.end());
        for end in [&sweep, &one_size] {
            assert!(end.failed_with("the path drops large frames").stderr.contains("-m 1024"), "{end:#?}");
        }
        assert!(
            !through_cm.failed_with("the path drops large frames").stderr.contains("-m "),
            "{through_cm:#?}"
        );
        advised.succeeded();
    }

    #[test]
    fn the_flags_decide_how_often_and_how_soon_a_write_is_sent_again() {
        let _switch = drop_large_frames();
        let resent = || {
            let counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err";
            fs::read_to_string(counter).unwrap().trim().parse::<u64>().unwrap()
        };
        // -u 28 is 18 minutes.
        for (flags, count) in [("--retry_count 3", 3), ("--retry_count 3 -u 28 --timeout 4", 0)] {
            let (before, line) = (resent(), "write_bw -n 1 -s 4K");
            let [_, client] = pair(&format!("{line} -d rxe1"), &format!("{line} -d rxe0 {flags} 192.0.2.2"));
            client.failed_with("the path drops large frames");
            assert_eq!(resent() - before, count, "{flags}");
        }
    }

    #[test]
    fn a_port_that_went_down_and_a_device_that_was_removed_are_named() {
        let _cable = change(
            "ip link add own0 type veth peer name own1; ip address add 198.51.100.129/25 dev own0
             ip link set own1 up; ip link set own0 up; rdma link add rxe2 type rxe netdev own0",
            "ip link delete own0",
        );
        for (fault, cause) in [
            ("ip link set own1 down", "rxe2 port 1 went down"),
            ("rdma link delete rxe2", "rxe2 was removed"),
        ] {
            sh("ip link set own1 up");
            eventually("the port is up", || sh("rdma link show rxe2/1").contains("ACTIVE").then_some(()));
            let line = "write_bw -d rxe2 -s 1K -t 4 -e --run_infinitely -D 0.1";
            let (server, port) = serve(line);
            let client = start(&format!("{line} -p {port} 198.51.100.129"));
            client.wait_for(" 1024 ");
            // An end looks at its port once its peer has fallen silent.
            client.signal("STOP");
            let fault = start(fault);
            server.end().failed_with(cause);
            drop(client);
            fault.end().succeeded();
        }
    }

    #[test]
    fn the_gid_is_the_address_of_the_tcp_connection() {
        // The new address is an IPv4 one like the first, so nothing but the connection tells them apart.
        let (address, _spare) = spare_address();
        let _first_is_cut_off = change(
            "ip rule add priority 9 to 192.0.2.2 unreachable",
            "ip rule delete priority 9 to 192.0.2.2 unreachable",
        );
        for (server, client, gids) in [
            ("rxe1", format!("rxe0 --bind_source_ip 192.0.2.1 {address}"), [address, "192.0.2.1"]),
            (
                "rxe0 --bind_source_ip 192.0.2.1",
                format!("rxe1 --bind_source_ip {address} 192.0.2.1"),
                ["192.0.2.1", address],
            ),
            ("rxe1", "rxe0 --ipv6-addr 2001:db8::2".into(), ["2001:db8::2", "2001:db8::1"]),
            // Only this flag sets the GID apart from the connection.
            (
                "rxe1",
                format!("rxe0 --ipv6 --bind_source_ip 192.0.2.1 {address}"),
                ["2001:db8::2", "2001:db8::1"],
            ),
        ] {
            let ends = pair(
                &format!("write_bw -n 5 --json -d {server}"),
                &format!("write_bw -n 5 --json -d {client}"),
            );
            assert_eq!(ends.map(|end| end.succeeded().json()["gid"].clone()), gids);
        }
    }

    #[test]
    fn an_address_that_went_away_is_named_by_both_ends() {
        let (address, _spare) = spare_address();
        let runs = ["", "-R"].map(|way| {
            let line = format!("write_bw -s 1K -D 600 -e --timeout 4 {way}");
            let (server, port) = serve(&format!("{line} -d rxe1"));
            let client = start(&format!(
                "{line} -d rxe0 -t 4 --run_infinitely -D 0.1 --bind_source_ip 192.0.2.1 -p {port} {address}"
            ));
            client.wait_for(" 1024 ");
            [server, client]
        });
        sh(&format!("ip address delete {address}/24 dev net1"));
        for [server, client] in runs {
            server.end().failed_with(&format!("this end's address {address} went away"));
            client.end().failed_with(&format!("the peer at {address} stopped answering"));
        }
    }

    #[test]
    fn the_class_is_in_the_packets() {
        // The low bits of 106 are the ECN code point ECT(0), which the kernel counts.
        let marked = || {
            let table = fs::read_to_string("/proc/net/netstat").unwrap();
            let mut rows = table.lines().filter(|row| row.starts_with("IpExt")).map(|row| row.split(' '));
            let mut counters = rows.next().unwrap().zip(rows.next().unwrap());
            counters.find(|&(name, _)| name == "InECT0Pkts").unwrap().1.parse::<u64>().unwrap()
        };
        for (flags, is_marked) in [("--tclass 104", false), ("--tclass 106", true), ("-R -T 106", true)] {
            let (before, line) = (marked(), format!("write_bw -s 64 -n 50 {flags}"));
            pair(&format!("{line} -d rxe1"), &format!("{line} -d rxe0 192.0.2.2"))[1].succeeded();
            assert_eq!(marked() - before >= 50, is_marked, "{flags}");
        }
    }

    #[test]
    fn huge_pages_are_used_once_they_are_reserved() {
        run("write_bw --loopback --use_hugepages").failed_with("pages of 2 MiB are free");
        let _pages = change("echo 4 >/proc/sys/vm/nr_hugepages", "echo 0 >/proc/sys/vm/nr_hugepages");
        run("write_bw --loopback -n 5 --use_hugepages --verify").succeeded();
    }
}
