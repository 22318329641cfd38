//! Connecting two reliable queue pairs, in the way that the fabric allows.

use std::cell::RefCell;
use std::thread;

use safe_rdma::cm::CmId;
use safe_rdma::{QueuePair, Reliable, Unconnected};

use super::{Node, PATIENCE, fabric, far, near};

type NewPair = QueuePair<'static, Reliable, Unconnected>;

/// Connects by endpoint, or on iWARP through rdma_cm, from `a` to `b`.
pub fn join_pairs(a: NewPair, b: NewPair) -> (QueuePair<'static>, QueuePair<'static>) {
    if fabric().iwarp {
        return through_cm(a, b);
    }
    let b = b.connect(&a.endpoint().unwrap()).unwrap();
    (a.connect(&b.endpoint().unwrap()).unwrap(), b)
}

fn node_of(qp: &NewPair) -> &'static Node {
    let gid = qp.endpoint().unwrap().gid();
    if near().port().gids().unwrap().iter().any(|entry| entry.gid == gid) { near() } else { far() }
}

fn through_cm(a: NewPair, b: NewPair) -> (QueuePair<'static>, QueuePair<'static>) {
    // A connection ends with its ids, so they stay until the test is over.
    thread_local!(static IDS: RefCell<Vec<CmId>> = const { RefCell::new(Vec::new()) });
    let listener = CmId::listening(node_of(&b).address(0)).unwrap();
    let mut client = CmId::standalone().unwrap();
    client.bind(node_of(&a).address(0)).unwrap();
    client.resolve(listener.local_addr().unwrap(), PATIENCE).unwrap();
    let accepting = thread::spawn(move || {
        let (mut server, b) = listener.next_request(PATIENCE).unwrap().accept(b, b"").unwrap();
        server.wait_established(PATIENCE).unwrap();
        (server, b)
    });
    let (a, _) = client.connect(a, b"", PATIENCE).unwrap();
    let (server, b) = accepting.join().unwrap();
    IDS.with_borrow_mut(|ids| ids.extend([client, server]));
    (a, b)
}
