//! What many connections take, and leave behind.

use std::thread;

use safe_rdma::ErrorKind;
use safe_rdma::net::Connection;

use crate::support::*;

/// Descriptors, and the adapters' objects.
pub fn census() -> (usize, String) {
    (descriptors(), (fabric().objects)())
}

#[test]
fn a_thousand_connections_leave_nothing_behind() {
    alone(|| {
        let options = options().receive_depth(1).send_depth(1).message_size(16).spin(Default::default());
        let listener = listener(server_address(), &options);
        let (client, address) = (from_near(&options), listener.local_addr());
        // librdmacm keeps a context for each device that it has used.
        drop(join(&listener, &client));
        let before = census();
        // An open connection keeps the devices open, as in a busy program.
        let open = join(&listener, &client);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..125)
                        .for_each(|_| Connection::connect_with(address, &client).unwrap().close().unwrap())
                });
                scope.spawn(|| {
                    for _ in 0..125 {
                        assert_eq!(
                            listener.accept().unwrap().receive().unwrap_err().kind(),
                            ErrorKind::Closed
                        );
                    }
                });
            }
        });
        drop(open);
        assert_eq!(census(), before);
    });
}

#[test]
fn two_hundred_connections_work_at_once() {
    let options = options().receive_depth(2).send_depth(2).message_size(64).spin(Default::default());
    let listener = listener(server_address(), &options);
    let mut ends: Vec<_> = (0..200).map(|_| join(&listener, &from_near(&options))).collect();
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
