//! What many connections take, and leave behind.

use std::thread;

use safe_rdma::ErrorKind;
use safe_rdma::net::Connection;

use crate::support::*;

/// Descriptors, and the adapters' objects.
pub fn census() -> (usize, String) {
    (descriptors(), (fabric().objects)())
}

/// Makes what is kept for good: librdmacm's context for each device, and the descriptor of a thread that has slept.
pub fn warm_up() {
    let (mut client, _server) = pair(&options().spin(Default::default()));
    client.set_timeout(BRIEF);
    assert_eq!(client.receive().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_thousand_connections_leave_nothing_behind() {
    alone(|| {
        let options = options().receive_depth(1).send_depth(1).message_size(16).spin(Default::default());
        let listener = listener(server_address(), &options);
        let (client, address) = (from_near(&options), listener.local_addr());
        warm_up();
        let (before, each) = (census(), scaled(125, 25));
        // An open connection keeps the devices open, as in a busy program.
        let open = join(&listener, &client);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..each)
                        .for_each(|_| Connection::connect_with(address, &client).unwrap().close().unwrap())
                });
                scope.spawn(|| {
                    for _ in 0..each {
                        assert_eq!(
                            listener.accept().unwrap().receive().unwrap_err().kind(),
                            ErrorKind::Closed
                        );
                    }
                });
            }
        });
        drop(open);
        // A thread's descriptor is closed a moment after its scope has ended.
        eventually(&format!("only {before:?} is left"), || census() == before);
    });
}

#[test]
fn two_hundred_connections_work_at_once() {
    let options = options().receive_depth(2).send_depth(2).message_size(64).spin(Default::default());
    // Soft-iWARP's provider fails the 49th of these on one context.
    let on = |node: &Node| if is_iwarp() { options.clone().domain(node.domain()) } else { options.clone() };
    let mut ends = Vec::new();
    for _ in 0..5 {
        let (listener, client) = (listener(server_address(), &on(far())), from_near(&on(near())));
        ends.extend((0..40).map(|_| join(&listener, &client)));
    }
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
