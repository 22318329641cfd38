//! One receive queue for many connections.

use std::sync::Arc;

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

const DEPTH: usize = 4;
const KEY: u32 = 77;

struct Server {
    path: PostingPath,
    domain: Domain,
    clients: Domain,
    queue: Queue,
    shared: Arc<SharedReceiveQueue<'static>>,
    pool: BufferPool,
}

impl Server {
    fn new(path: PostingPath) -> Self {
        let [domain, clients] = both_domains();
        let shared = Arc::new(SharedReceiveQueue::builder(&domain, DEPTH).key(KEY).build().unwrap());
        let (queue, pool) = (queue(&domain, path, 32), BufferPool::new(&domain, DEPTH, 64).unwrap());
        let server = Self { path, domain, clients, queue, shared, pool };
        server.refill();
        server
    }

    fn refill(&self) {
        while let Some(buffer) = self.pool.try_take() {
            self.shared.post(Receive::new(buffer)).unwrap();
        }
    }

    fn builder(&self) -> Builder {
        builder(&self.domain, self.path).send_depth(1).shared_receive_queue(&self.shared)
    }

    /// The server's end and the client's.
    fn accept(&self) -> (QueuePair<'static>, QueuePair<'static>) {
        reliable(self.builder().completion_queue(&self.queue), builder(&self.clients, self.path))
    }

    fn next(&self) -> Done {
        let [completion] = completions(&self.queue);
        self.shared.complete(completion).unwrap()
    }
}

fn send(domain: &Domain, client: &mut QueuePair<'_>, bytes: &[u8]) {
    client.post(Message::new(holding(domain, bytes))).unwrap();
    client.wait(PATIENCE).unwrap().check().unwrap();
    confirm(client, domain);
}

#[test]
fn connections_share_receives_that_are_handed_in_in_any_order() {
    on_both_paths(|path| {
        let server = Server::new(path);
        let mut pairs = [(); 3].map(|()| server.accept());
        assert_eq!(server.queue.unreserved(), 32 - 3 * 2 - DEPTH);
        for _ in 0..10 {
            for (end, client) in &mut pairs {
                send(&server.clients, client, &end.number().to_be_bytes());
            }
            for completion in completions::<3>(&server.queue).into_iter().rev() {
                assert_eq!((completion.kind(), completion.key()), (QueueKind::SharedReceive, KEY));
                let number = completion.queue_pair_number();
                let completion =
                    refused(pairs[0].0.complete(completion), ErrorKind::WrongQueue, "another queue");
                assert_eq!(
                    server.shared.complete(completion).unwrap().finish().unwrap()[..],
                    number.to_be_bytes()
                );
            }
            assert_eq!(server.shared.room(), 3);
            server.refill();
        }
    });
}

#[test]
fn connections_come_and_go_without_stranding_a_receive() {
    on_both_paths(|path| {
        let server = Server::new(path);
        for round in 0..DEPTH as u8 + 2 {
            let (end, mut client) = server.accept();
            send(&server.clients, &mut client, &[round]);
            match round % 2 {
                0 => drop(end),
                _ => assert!(end.close().unwrap().is_empty()),
            }
            assert_eq!(server.next().finish().unwrap()[..], [round]);
            server.refill();
            assert_eq!((server.shared.in_flight(), server.queue.unreserved()), (DEPTH, 32));
        }
    });
}

#[test]
fn a_connection_that_fails_leaves_the_others_their_receives() {
    on_both_paths(|path| {
        let server = Server::new(path);
        let ((_bad_end, mut bad), (_end, mut good)) = (server.accept(), server.accept());
        bad.post(Message::new(holding(&server.clients, &[1; 65]))).unwrap();
        let done = server.next();
        assert!(
            matches!(done.outcome(), Outcome::Failed(_)) && done.buffer().unwrap().is_empty(),
            "{done:?}"
        );
        for byte in 1..DEPTH as u8 {
            send(&server.clients, &mut good, &[byte]);
            assert_eq!(server.next().finish().unwrap()[..], [byte]);
        }
    });
}

#[test]
fn the_limit_event_comes_once_and_survives_a_close() {
    on_both_paths(|path| {
        let server = Server::new(path);
        let events = AsyncEvents::new(server.domain.context()).unwrap();
        let (end, mut client) = server.accept();
        server.shared.arm(3).unwrap();
        send(&server.clients, &mut client, b"three left");
        assert_eq!(events.next_event(A_MOMENT).unwrap(), None);
        send(&server.clients, &mut client, b"two left");
        send(&server.clients, &mut client, b"one left");
        // Closing reads the device's events while it waits for one of its own.
        end.close().unwrap();
        assert!(is_readable(&events, PATIENCE));
        let limits: Vec<_> = std::iter::from_fn(|| events.next_event(A_MOMENT).unwrap())
            .filter(|event| event.kind == AsyncEventKind::SHARED_QUEUE_LIMIT)
            .map(|event| event.subject)
            .collect();
        assert_eq!(limits, [Subject::SharedReceiveQueue(KEY)]);
        assert!(!is_readable(&events, A_MOMENT));
    });
}

#[test]
fn the_buffers_stay_until_the_last_connection_is_gone() {
    on_both_paths(|path| {
        let server = Server::new(path);
        let (end, mut client) = server.accept();
        fails(
            Arc::into_inner(server.shared).unwrap().close().map_err(Error::from),
            ErrorKind::InUse,
            "still uses it",
        );
        send(&server.clients, &mut client, b"still served");
        assert_eq!(server.pool.available(), 0);
        drop(end);
        assert_eq!(server.pool.available(), DEPTH);
    });
}

#[test]
fn a_completion_of_a_closed_queue_releases_nothing_in_the_next() {
    on_both_paths(|path| {
        let old = Server::new(path);
        let (end, mut client) = old.accept();
        send(&old.clients, &mut client, b"old");
        let [stale] = completions(&old.queue);
        drop(end);
        let receives = Arc::into_inner(old.shared).unwrap().close().unwrap();
        assert_eq!(receives.iter().map(Done::outcome).collect::<Vec<_>>(), [Outcome::Flushed(None); DEPTH]);
        let new = Server::new(path);
        let _ = refused(new.shared.complete(stale), ErrorKind::WrongQueue, "another queue");
        assert_eq!(new.shared.in_flight(), DEPTH);
    });
}

#[test]
fn wrong_uses_are_refused() {
    use ErrorKind::{InvalidInput, LimitExceeded, QueueFull};
    let server = Server::new(PostingPath::Classic);
    let post = |buffer| server.shared.post(Receive::new(buffer));
    assert_eq!(&refused(post(holding(&server.domain, b"kept")), QueueFull, "full")[..], b"kept");
    assert_eq!(
        &refused(post(holding(&server.clients, b"kept")), InvalidInput, "another protection")[..],
        b"kept"
    );
    refused(server.accept().0.post_receive(Receive::new(())), InvalidInput, "shared receive queue");
    fails(server.shared.arm(DEPTH + 1), LimitExceeded, "number of receives");
    fails(SharedReceiveQueue::new(&server.domain, 0), InvalidInput, "depth");
    fails(SharedReceiveQueue::new(&server.domain, usize::MAX), LimitExceeded, "depth");
    fails(server.builder().build(), InvalidInput, "needs a completion queue");
    fails(server.builder().completion_queue(&server.queue).build_connectionless(), InvalidInput, "datagram");
    let foreign = QueuePair::builder(&server.clients).shared_receive_queue(&server.shared);
    fails(foreign.build(), InvalidInput, "another domain");
}
