//! Talking to rdma-core's programs.

use std::thread;

use safe_rdma::cm::CmId;
use safe_rdma::net::Connection;
use safe_rdma::{Buffer, ErrorKind, Message, ReadWrite, RemoteSlice};

use super::Running;
use crate::cm::new_pair;
use crate::support::*;

fn until_listening(port: u16) {
    eventually("the server listens", || {
        let ids = sh("rdma resource show cm_id");
        ids.lines().any(|id| id.contains("LISTEN") && id.contains(&format!(":{port} ")))
    });
}

#[test]
fn a_plain_listener_serves_rdma_client() {
    assert_guest();
    let listener = listener(far().address(7401), &options().plain(true));
    let client = thread::spawn(|| sh(&format!("timeout 30 rdma_client -s {} -p 7401", far().ipv4)));
    let connection = listener.accept().unwrap();
    assert_eq!(connection.receive().unwrap().len(), 16);
    connection.send_bytes(&[0; 16]).unwrap();
    assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::Closed);
    drop(connection);
    client.join().unwrap();
}

#[test]
fn an_id_talks_to_rdma_server() {
    assert_guest();
    let server = thread::spawn(|| sh(&format!("timeout 30 rdma_server -s {} -p 7402", far().ipv4)));
    until_listening(7402);
    let mut id = CmId::resolved(far().address(7402), PATIENCE).unwrap();
    let (qp, domain) = new_pair(&id);
    let (mut qp, _) = id.connect(qp, b"", PATIENCE).unwrap();
    qp.post(Message::new(filled(Buffer::with_capacity(&domain, 16).unwrap(), &[0; 16]))).unwrap();
    let mut ended = [(); 2]
        .map(|()| qp.wait(PATIENCE).unwrap())
        .map(|done| (done.is_receive(), done.finish().unwrap().len()));
    ended.sort();
    assert_eq!(ended, [(false, 16), (true, 16)]);
    drop(id);
    server.join().unwrap();
}

/// `rping` describes memory by address, key and length, all big-endian.
fn describe(remote: RemoteSlice) -> Vec<u8> {
    [&remote.address().to_be_bytes()[..], &remote.key().to_be_bytes(), &(remote.len() as u32).to_be_bytes()]
        .concat()
}

fn described(mut bytes: &[u8]) -> RemoteSlice {
    use bytes::Buf;
    let (address, key, len) = (bytes.get_u64(), bytes.get_u32(), bytes.get_u32());
    RemoteSlice::new(address, len as usize, key).unwrap()
}

#[test]
fn a_plain_listener_serves_rping() {
    assert_guest();
    let listener = listener(far().address(7403), &options().plain(true));
    // With -V it fails unless it gets back what it offered.
    let client = thread::spawn(|| sh(&format!("timeout 30 rping -c -a {} -p 7403 -C 3 -V", far().ipv4)));
    let connection = listener.accept().unwrap();
    for round in 0..3 {
        let source = described(&connection.receive().unwrap());
        let text = connection.read(connection.allocate(source.len()).unwrap(), source).unwrap();
        assert!(text.starts_with(format!("rdma-ping-{round}: ").as_bytes()));
        connection.send_bytes(&[0; 16]).unwrap();
        connection.write(text, described(&connection.receive().unwrap())).unwrap();
        connection.send_bytes(&[0; 16]).unwrap();
    }
    assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::Closed);
    client.join().unwrap();
}

#[test]
fn a_plain_connection_is_served_by_rping() {
    assert_guest();
    let _server = Running(shell(&format!("exec rping -s -a {} -p 7404", far().ipv4)).spawn().unwrap());
    until_listening(7404);
    let connection = Connection::connect_with(far().address(7404), &options().plain(true)).unwrap();
    let [_source, sink] = [b"from Rust\0", &[0; 10]].map(|bytes| {
        let exposed = holding(&connection, bytes).expose(ReadWrite).unwrap();
        connection.send_bytes(&describe(exposed.remote())).unwrap();
        assert_eq!(connection.receive().unwrap().len(), 16);
        exposed
    });
    assert_eq!(&sink.revoke().unwrap()[..], b"from Rust\0");
    connection.close().unwrap();
}
