//! Connections under a locked-memory limit.

use safe_rdma::ErrorKind;
use safe_rdma::net::{Connection, Options};

use crate::support::*;

#[test]
fn the_defaults_pin_what_is_stated_and_work_under_8_mib() {
    assert_guest();
    in_child(&format!("prlimit --memlock=8388608 {AS_USER}"), || {
        let listener = listener(server_address(), &Options::new());
        let ends: Vec<_> = (0..3).map(|_| join(&listener, &Options::new())).collect();
        assert_eq!(pinned_kib(), 6 * if is_iwarp() { 104 } else { 96 });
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
    assert_guest();
    in_child(&format!("prlimit --memlock={} {AS_USER}", if is_iwarp() { 216 } else { 200 } << 10), || {
        let (client, server) = pair(&options());
        (0..16).for_each(|number| client.send_bytes(&[number]).unwrap());
        (0..16).for_each(|number| assert_eq!(server.receive().unwrap()[..], [number]));
    });
}

#[cfg(feature = "tokio")]
#[test]
fn calls_wait_where_no_more_requests_or_replies_may_be_pinned() {
    use safe_rdma::rpc::{self, Client, Request};

    assert_guest();
    in_child(&format!("prlimit --memlock={} {AS_USER}", if is_iwarp() { 216 } else { 200 } << 10), || {
        on_tokio::on_one_thread(async {
            let listener = safe_rdma::tokio::Listener::bind_with(server_address(), &options()).await.unwrap();
            let address = listener.local_addr();
            tokio::spawn(rpc::serve(listener, |request: Request| async move {
                tokio::time::sleep(BRIEF / 10).await;
                Ok(request.to_vec())
            }));
            let client = Client::connect_with(address, &from_near(&options())).await.unwrap();
            let session = client.session().await.unwrap();
            let calls = (0..32).map(|number| {
                let client = session.clone();
                async move {
                    let reply = loop {
                        match client.call(&[number]).send().await {
                            // The replies that are kept below have every buffer.
                            Err(error) if error.kind() == ErrorKind::MemoryLock && !error.may_have_run() => {
                                tokio::time::sleep(BRIEF).await;
                            }
                            outcome => break outcome.unwrap(),
                        }
                    };
                    tokio::time::sleep(BRIEF / 5).await;
                    reply[..] == [number]
                }
            });
            assert_eq!(tokio::task::JoinSet::from_iter(calls).join_all().await, [true; 32]);
        });
    });
}
