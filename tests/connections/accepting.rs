//! Looking at requests, refusing them, and the caller's own domains and queues.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use safe_rdma::ErrorKind::*;
use safe_rdma::net::{Connection, Incoming, Listener, Options};
use safe_rdma::{BufferPool, CompletionQueue, Error, ProtectionDomain};

use crate::support::*;

fn refusal(server: &Options, client: &Options, refuse: impl FnOnce(Incoming)) -> Error {
    let listener = listener(server_address(), server);
    thread::scope(|scope| {
        let client = scope.spawn(|| Connection::connect_with(listener.local_addr(), client).unwrap_err());
        refuse(listener.next_request().unwrap());
        client.join().unwrap()
    })
}

#[test]
fn a_refusal_carries_its_data_and_shows_it_as_text() {
    let error = refusal(&options(), &options().private_data(b"guest\0"), |request| {
        assert_eq!(request.private_data(), b"guest\0");
        request.reject(b"full\x1b[2J\0").unwrap();
    });
    says(&error, Refused, &["the listener refused: \"full\\u{1b}[2J\""]);
    assert_eq!(error.private_data(), b"full\x1b[2J\0");
    says(&refusal(&options(), &options(), drop), Refused, &["the listener refused"]);
}

#[test]
fn private_data_passes_up_to_its_limit_and_no_further() {
    let listener = listener(server_address(), &options().private_data(&pattern(1, 184)));
    let (client, server) = join(&listener, &options().private_data(&pattern(2, 44)));
    assert_eq!((client.private_data(), server.private_data()), (&pattern(1, 184)[..], &pattern(2, 44)[..]));
    let limit = |error: Error| (error.kind(), error.limit());
    let error = Connection::connect_with(listener.local_addr(), &options().private_data(&[1; 45]));
    assert_eq!(limit(error.unwrap_err()), (LimitExceeded, Some(44)));
    let error = Listener::bind_with(server_address(), &options().private_data(&[1; 185]));
    assert_eq!(limit(error.unwrap_err()), (LimitExceeded, Some(184)));
    let error = Listener::bind_with(server_address(), &options().plain(true).private_data(&[1; 197]));
    assert_eq!(limit(error.unwrap_err()), (LimitExceeded, Some(196)));
    let error = refusal(&options(), &options(), |request| {
        assert_eq!(limit(request.reject(&[1; 137]).unwrap_err()), (LimitExceeded, Some(136)));
    });
    assert_eq!((error.kind(), Incoming::MAX_REJECT_DATA), (Refused, 136));
}

#[test]
fn options_out_of_range_are_refused_at_once() {
    let wrong = [
        options().message_size(0),
        options().message_size(usize::MAX),
        options().receive_depth(0),
        options().receive_depth(16_385),
        options().send_depth(usize::MAX),
        options().retries(8),
        options().keepalive(Duration::ZERO),
    ];
    for options in wrong {
        let errors = [
            Listener::bind_with(server_address(), &options).err(),
            Connection::connect_with(far().address(9), &options).err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error.as_ref().unwrap().kind(), InvalidInput | LimitExceeded))
        );
    }
}

#[test]
fn the_longest_times_work() {
    let most = Duration::MAX;
    let (client, server) = pair(&options().timeout(most).connect_timeout(most).keepalive(most).spin(most));
    passes(&client, &server);
    client.close().unwrap();
}

#[test]
fn another_thread_accepts_on_its_own_domain_and_completion_queue() {
    let listener = listener(server_address(), &options());
    let address = listener.local_addr();
    let clients = thread::spawn(move || {
        let clients = [(); 2].map(|()| Connection::connect_with(address, &from_near(&options())).unwrap());
        clients
            .iter()
            .for_each(|client| client.send_bytes(&client.local_addr().port().to_be_bytes()).unwrap());
        clients.iter().for_each(|client| assert_eq!(&client.receive().unwrap()[..], b"from the pool"));
    });
    let (requests, taken) = std::sync::mpsc::channel::<Incoming>();
    let worker = thread::spawn(move || {
        let first = taken.recv().unwrap();
        let context = Arc::new(first.context().unwrap());
        let domain = Arc::new(ProtectionDomain::new(&context).unwrap());
        let queue = Arc::new(CompletionQueue::builder(&context, 512).direct(only_direct()).build().unwrap());
        let (pool, free) = (BufferPool::new(&domain, 1, 64).unwrap(), queue.unreserved());
        let own = first.options().clone().domain(domain).completion_queue(Arc::clone(&queue));
        let first = first.with_options(own.clone()).accept().unwrap();
        let second = taken.recv().unwrap().with_options(own).accept().unwrap();
        // On iWARP each request may have a read behind it.
        let sends = (64 + 5) * if is_iwarp() { 2 } else { 1 };
        assert!(free - queue.unreserved() <= 2 * (sends + 16 + 4) && queue.unreserved() < free);
        for server in [second, first] {
            assert_eq!(server.receive().unwrap()[..], server.peer_addr().port().to_be_bytes());
            server.send(filled(pool.try_take().unwrap(), b"from the pool")).unwrap();
        }
        assert_eq!(queue.unreserved(), free);
    });
    (0..2).for_each(|_| requests.send(listener.next_request().unwrap()).unwrap());
    worker.join().unwrap();
    clients.join().unwrap();
}

#[test]
fn a_pool_outlives_a_reconnect() {
    let listener = listener(server_address(), &options());
    let (client, server) = join(&listener, &from_near(&options()));
    let pool = BufferPool::new(client.domain(), 1, 64).unwrap();
    let again = from_near(&options()).domain(Arc::clone(client.domain()));
    let rejected = server.send(filled(pool.try_take().unwrap(), b"again")).unwrap_err();
    says(rejected.error(), InvalidInput, &["domain"]);
    drop((client, server));
    let (client, server) = join(&listener, &again);
    client.send(rejected.into_inner().unwrap()).unwrap();
    assert_eq!(&server.receive().unwrap()[..], b"again");
    assert_eq!(pool.available(), 1);
}

#[test]
fn a_listener_on_one_address_knows_its_device() {
    assert_eq!(listener(server_address(), &options()).context().unwrap().name(), far().device);
    assert_eq!(listener("0.0.0.0:0", &options()).context().unwrap_err().kind(), NoDevice);
}

#[test]
fn two_threads_share_a_listener() {
    let listener = listener(server_address(), &options());
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..4).for_each(|_| listener.accept().unwrap().send_bytes(b"welcome").unwrap()));
        }
        for _ in 0..8 {
            scope.spawn(|| {
                let client = Connection::connect_with(listener.local_addr(), &options()).unwrap();
                assert_eq!(&client.receive().unwrap()[..], b"welcome");
            });
        }
    });
}
