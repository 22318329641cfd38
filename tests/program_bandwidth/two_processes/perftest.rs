//! Against the installed `ib_write_bw`, in both roles.

use std::thread;

use crate::common::{fabric, far, near};
use crate::running::*;

/// The start of its command line. Unlike ours, it has to be told to use rdma_cm on iWARP.
fn ib_write_bw() -> &'static str {
    if is_iwarp() { "ib_write_bw -F -R" } else { "ib_write_bw -F" }
}

/// Runs both pairings at once. Both ends must print the same figures for the last size, which is
/// `size`, with `iterations` unless that is 0. Returns the rows of our server and of our client.
fn both_roles(flags: &str, size: u32, iterations: u32) -> [Vec<[f64; 5]>; 2] {
    let (ours, theirs) = (&format!("write_bw {flags}"), &format!("{} {flags}", ib_write_bw()));
    let pairing = |server: &str, client: &str| {
        let ends = pair(
            &format!("{server} -d {}", near().device),
            &format!("{client} -d {} {}", far().device, near().host),
        );
        assert!(ends.iter().all(|end| end.status == Some(0)), "{ends:#?}");
        let [server, client] = ends.each_ref().map(|end| *end.rows().last().unwrap());
        assert_eq!([server[0], client[0]], [f64::from(size); 2], "{ends:#?}");
        assert_eq!(server[1], client[1], "{ends:#?}");
        assert!(server[1] > 0.0 && (iterations == 0 || server[1] == f64::from(iterations)), "{ends:#?}");
        // On a busy machine perftest fails to time its clock and sends zeroes, so the sum has no peak.
        let first = if ends.iter().any(|end| end.stderr.contains("Correlation coefficient")) { 3 } else { 2 };
        assert!((first..5).all(|column| (server[column] - client[column]).abs() < 0.011), "{ends:#?}");
        ends.map(|end| end.rows())
    };
    thread::scope(|scope| {
        let as_server = scope.spawn(|| pairing(ours, theirs));
        let [_, client] = pairing(theirs, ours);
        let [server, _] = as_server.join().unwrap();
        [server, client]
    })
}

#[test]
fn one_size() {
    both_roles("-n 20 --perform_warm_up --use_old_post_send --disable_pcie_relaxed", 65536, 20);
}

#[test]
fn every_size() {
    assert_eq!(both_roles("-a -n 5", 8 << 20, 5).map(|rows| rows.len()), [1, 23]);
}

#[test]
fn every_size_both_ways() {
    assert_eq!(both_roles("-a -b -n 5", 8 << 20, 5).map(|rows| rows.len()), [23, 23]);
}

#[test]
fn inline_lists() {
    both_roles("-l 8 -Q 4 -I 64 -s 64 -n 320 -N", 64, 320);
}

#[test]
fn through_rdma_cm() {
    // Soft-iWARP has neither setting.
    both_roles(if is_iwarp() { "-R -n 20" } else { "-R -n 20 -T 106 -u 16" }, 65536, 20);
    both_roles("-R -b -q 2 -s 100 -n 200", 100, 400);
}

#[test]
fn a_timed_run_outlasts_the_timeout() {
    both_roles("-D 1 -f 0 -s 4096", 4096, 0);
    for end in
        pair("write_bw -D 5 -s 512 --timeout 4", &format!("{} -D 5 -s 512 {}", ib_write_bw(), near().host))
    {
        assert_eq!(end.succeeded().rows().len(), 1);
    }
}

#[test]
fn the_server_names_its_own_unit_whatever_the_clients_is() {
    let [server, client] =
        pair("write_bw -n 20 --json", &format!("write_bw -n 20 --report_gbits --json {}", near().host));
    let [server, client] = [server, client].map(|end| end.succeeded().json());
    assert_eq!([&server["unit"], &client["unit"]], ["MiB/s", "Gb/s"]);
    for figure in ["peak", "average"] {
        let [mebibytes, gigabits] = [&server, &client].map(|end| end["results"][0][figure].as_f64().unwrap());
        assert!((mebibytes * 1_048_576.0 * 8.0 / (gigabits * 1e9) - 1.0).abs() < 1e-9);
    }
}

#[test]
fn what_perftest_cannot_do_is_named() {
    let [_, client] = pair(ib_write_bw(), &format!("write_bw --verify {}", near().host));
    client.failed_with("--verify needs this program on both ends");
}

/// The exchange over TCP.
mod not_iwarp {
    use super::*;

    #[test]
    fn both_ways_on_several_queue_pairs() {
        let gid = fabric().gid_pairs()[0][0].index;
        both_roles(&format!("-b -q 3 -s 5000 -n 30 -t 8 -m 512 -x {gid} --report_gbits"), 5000, 90);
    }

    #[test]
    fn reversed_and_unreliable() {
        thread::scope(|scope| {
            scope.spawn(|| both_roles("-c UC -s 1K -n 20", 1024, 20));
            both_roles("--reversed -n 20 --tclass=0x6a -S 3 -u 18 --retry_count 5 --pkey_index 0", 65536, 20);
        });
    }

    #[test]
    fn an_endless_run_reports_until_its_writer_is_stopped() {
        let flags = "--run_infinitely -D 1 -s 1K -t 8";
        let runs =
            [("ib_write_bw -F", "write_bw"), ("write_bw", "ib_write_bw -F")].map(|(server, client)| {
                let (server, port) = serve(&format!("{server} {flags}"));
                (server, start(&format!("{client} {flags} -p {port} {}", near().host)))
            });
        let [_, ours] = runs.map(|(server, client)| {
            client.wait_for(" 1024 ");
            server
        });
        assert!(ours.end().succeeded().stderr.contains("the peer has ended the test"));
    }

    #[test]
    fn another_size_is_named() {
        thread::scope(|scope| {
            scope.spawn(|| {
                let [server, _] = pair("write_bw -s 1K", &format!("ib_write_bw -F -n 5 {}", near().host));
                server.failed_with("beyond the 1024 bytes").failed_with("the same -s");
            });
            let [_, client] = pair("ib_write_bw -F -s 1K", &format!("write_bw -n 5 {}", near().host));
            client.failed_with("no room for writes of 65536 bytes").failed_with("the same -s");
        });
    }

    #[test]
    fn another_number_of_queue_pairs_is_named() {
        let [_, client] = pair("ib_write_bw -F -q 1", &format!("write_bw -q 2 {}", near().host));
        client.failed_with("another number of queue pairs");
    }
}
