//! What many connections take, and leave behind.

use std::{fs, thread};

use safe_rdma::ErrorKind;
use safe_rdma::net::{Connection, Options};

use crate::support::*;

fn pinned_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmPin")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Descriptors, pinned memory and the kernel's objects.
pub fn census() -> (usize, usize, String) {
    (fs::read_dir("/proc/self/fd").unwrap().count(), pinned_kib(), sh("rdma resource"))
}

#[test]
fn a_thousand_connections_leave_nothing_behind() {
    let options = options().receive_depth(1).send_depth(1).message_size(16).spin(Default::default());
    let listener = listener(SERVER, &options);
    let (client, address) = (from_rxe0(&options), listener.local_addr());
    // librdmacm keeps a context for each device that it has used.
    drop(join(&listener, &client));
    let before = census();
    // An open connection keeps the devices open, as in a busy program.
    let open = join(&listener, &client);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..125).for_each(|_| Connection::connect_with(address, &client).unwrap().close().unwrap())
            });
            scope.spawn(|| {
                for _ in 0..125 {
                    assert_eq!(listener.accept().unwrap().receive().unwrap_err().kind(), ErrorKind::Closed);
                }
            });
        }
    });
    drop(open);
    assert_eq!(census(), before);
}

#[test]
fn two_hundred_connections_work_at_once() {
    let options = options().receive_depth(2).send_depth(2).message_size(64).spin(Default::default());
    let listener = listener(SERVER, &options);
    let mut ends: Vec<_> = (0..200).map(|_| join(&listener, &from_rxe0(&options))).collect();
    for (number, (client, _)) in (0..).zip(&ends) {
        client.send_bytes(&[number]).unwrap();
    }
    for (_, server) in &ends {
        server.send(server.receive().unwrap().into_buffer()).unwrap();
    }
    for (number, (client, _)) in (0..).zip(&ends) {
        assert_eq!(client.receive().unwrap()[..], [number]);
    }
    // Closing mostly waits for the kernel.
    thread::scope(|scope| {
        for _ in 0..8 {
            let some = ends.split_off(ends.len() - 25);
            scope.spawn(|| some.into_iter().for_each(|(client, _)| client.close().unwrap()));
        }
    });
}

#[test]
fn the_defaults_pin_what_is_stated_and_work_under_8_mib() {
    in_child(&format!("prlimit --memlock=8388608 {AS_USER}"), || {
        let listener = listener(SERVER, &Options::new());
        let ends: Vec<_> = (0..3).map(|_| join(&listener, &Options::new())).collect();
        assert_eq!(pinned_kib(), 6 * 96);
        ends.iter().for_each(|(client, server)| passes(client, server));
        let greedy = Options::new().message_size(1 << 20);
        assert_eq!(
            Connection::connect_with(listener.local_addr(), &greedy).unwrap_err().kind(),
            ErrorKind::MemoryLock
        );
    });
}

#[test]
fn a_sender_that_may_pin_no_more_waits_for_its_buffers() {
    in_child(&format!("prlimit --memlock={} {AS_USER}", 200 << 10), || {
        let (client, server) = pair(&options());
        (0..16).for_each(|number| client.send_bytes(&[number]).unwrap());
        (0..16).for_each(|number| assert_eq!(server.receive().unwrap()[..], [number]));
    });
}
