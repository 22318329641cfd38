//! Clients that cancel, race, stall and talk nonsense.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use safe_rdma::net::Connection;
use safe_rdma::{ErrorKind, ReadOnly, WriteOnly};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::fixture::{Server, content, eventually, get, put, settles};
use crate::wire::{self, CHUNK, MOST_OPEN, Reply, Request};

fn frame(id: u64, request: Request) -> Vec<u8> {
    wire::encode(&(1u8, id, request)).unwrap()
}

/// A client that can say anything. Like that of 0.1.0, it announces no version of the frames.
pub struct Raw(pub Connection);

impl Raw {
    pub fn connect(server: &Server) -> Self {
        Self(Connection::connect_with(&server.address, &wire::options()).unwrap())
    }

    fn reply(&self) -> Reply {
        let (1, _, reply) = wire::decode::<(u8, u64, Reply)>(&self.0.receive().unwrap()).unwrap() else {
            panic!("the frame is not of version 1")
        };
        reply
    }

    pub fn call(&self, id: u64, request: Request) -> Reply {
        self.0.send_bytes(&frame(id, request)).unwrap();
        self.reply()
    }

    fn buffer(&self, len: usize) -> safe_rdma::Buffer {
        let mut buffer = self.0.allocate(len).unwrap();
        buffer.set_len(len).unwrap();
        buffer
    }

    pub fn lend(&self, len: usize, access: impl safe_rdma::Access, request: Request) -> safe_rdma::net::Loan {
        self.0.lend(self.buffer(len), access, &frame(0, request)).unwrap()
    }

    #[track_caller]
    fn is_dropped(&self) {
        let error = std::iter::repeat_with(|| self.0.receive()).find_map(Result::err).unwrap();
        assert!(matches!(error.kind(), ErrorKind::Closed | ErrorKind::ConnectionLost), "{error}");
    }
}

#[track_caller]
fn assert_refused(reply: Reply, cause: &str) {
    assert!(matches!(&reply, Reply::Failed(reason) if reason.contains(cause)), "{reply:?}");
}

#[tokio::test]
async fn of_64_gets_on_one_connection_half_are_cancelled_and_the_rest_are_right() {
    let server = Server::start(&[]);
    let (client, mut random) = (server.client().await, fastrand::Rng::with_seed(64));
    let objects: Vec<_> = (0..4).map(|seed| (seed.to_string(), content(seed, CHUNK + 70_000))).collect();
    for (name, data) in &objects {
        put(&client, name, data).await.unwrap();
    }
    let session = client.rpc.session().await.unwrap();
    // The first round finds out how long they take, so that the moments fall while they run.
    let (mut span, cancelled, parked) = (Duration::from_millis(50), Cell::new(0), Cell::new(0));
    for _ in 0..3 {
        let moments: Vec<_> =
            (0..64).map(|index| span.mul_f64(random.f64() * (index + 1) as f64 / 64.0)).collect();
        let start = Instant::now();
        join_all(moments.into_iter().enumerate().map(async |(index, moment)| {
            let (name, data) = &objects[index / 2 % 4];
            if index % 2 == 0 {
                return assert!(get(&client, name).await.unwrap() == *data);
            }
            // Its first chunk cancels it at the latest. Some wait for that, so that loans are open.
            let moment = if index % 8 == 1 { Duration::MAX } else { moment };
            let (last, left) = (Notify::new(), Cell::new(2));
            let sink = |_, offset, chunk: &[u8]| {
                assert!(*chunk == data[offset as usize..][..chunk.len()]);
                left.set(left.get() - 1);
                last.notify_one();
                Ok(())
            };
            tokio::select! {
                biased;
                _ = timeout(moment, last.notified()) => cancelled.set(cancelled.get() + 1),
                outcome = client.get(name, sink) => assert_eq!((outcome.unwrap(), left.get()), (data.len() as u64, 0)),
            }
            parked.set(parked.get().max(session.connection().parked_bytes()));
        }))
        .await;
        span = start.elapsed();
        settles(&client, &session).await;

        // A fast adapter may have ended each of those loans in time. This get is dropped as it lends.
        let mut getting = Box::pin(get(&client, "0"));
        poll_fn(|context| {
            assert!(getting.as_mut().poll(context).is_pending());
            if client.pool.available() < client.pool.count() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        drop(getting);
        parked.set(parked.get().max(session.connection().parked_bytes()));
        settles(&client, &session).await;
    }
    println!("{} of 96 were cancelled; up to {} bytes were parked", cancelled.get(), parked.get());
    assert!(cancelled.get() >= 32 && parked.get() > 0);
    assert!(!session.has_ended(), "it had to reconnect");
}

#[tokio::test]
async fn stalled_clients_hold_no_buffer_and_block_nobody() {
    let server = Server::start(&[]);
    let (client, data) = (server.client().await, content(1, 4 * CHUNK));
    put(&client, "a", &data).await.unwrap();
    put(&client, "small", &data[..4096]).await.unwrap();
    // Together they ask for more than the pool has, and never take a reply.
    let stalled = [(); 4].map(|()| {
        let mut raw = Raw::connect(&server);
        raw.call(1, Request::Open { name: "small".into() });
        raw.0.set_timeout(Duration::from_millis(500));
        let request = frame(2, Request::Read { handle: 1, index: 0 });
        let loans: Vec<_> =
            std::iter::from_fn(|| raw.0.lend(raw.buffer(4096), WriteOnly, &request).ok()).collect();
        assert!(loans.len() >= 16);
        (raw, loans)
    });
    settles(&client, &client.rpc.session().await.unwrap()).await;
    assert!(get(&client, "a").await.unwrap() == data);
    drop(stalled);
}

#[test]
fn a_silent_client_loses_its_place_and_its_unfinished_put() {
    let server = Server::start(&["--timeout", "1"]);
    let raw = Raw::connect(&server);
    assert_eq!(raw.call(1, Request::Create { name: "a".into(), size: 1 }), Reply::Done);
    assert_eq!(server.unfinished(), 1);
    raw.is_dropped();
    eventually(|| server.files("data/objects").is_empty());
}

#[tokio::test]
async fn nonsense_harms_only_its_sender() {
    let server = Server::start(&[]);
    let (client, data) = (server.client().await, content(1, 5000));
    put(&client, "a", &data).await.unwrap();
    let session = client.rpc.session().await.unwrap();

    let stranger = Connection::connect(&server.address).unwrap_err();
    assert!(stranger.to_string().contains("speaks only object_store 1"), "{stranger}");
    for bytes in [&[][..], &[3, 0, 8], &[5, 0, 8], &[1, 0, 99], &[1, 0, 8, 0], &[0xff; 512]] {
        let raw = Raw::connect(&server);
        raw.0.send_bytes(bytes).unwrap();
        raw.is_dropped();
    }

    let raw = Raw::connect(&server);
    let lent = |len, request| {
        let _loan = raw.lend(len, safe_rdma::ReadWrite, request);
        raw.reply()
    };
    assert_refused(raw.call(1, Request::Open { name: "n".repeat(400) }), "1 to 127 bytes");
    assert_refused(raw.call(1, Request::Create { name: "b".into(), size: u64::MAX }), "at most 64 GiB");
    assert_eq!(raw.call(1, Request::Open { name: "a".into() }), Reply::Opened { size: 5000 });
    assert_refused(raw.call(0, Request::Read { handle: 1, index: 0 }), "has lent nothing");
    assert_refused(lent(10, Request::Read { handle: 1, index: 0 }), "5000 bytes do not fit");
    assert_refused(lent(10, Request::Read { handle: 1, index: u32::MAX }), "has no chunk");
    assert_refused(lent(10, Request::Write { handle: 1, index: 0, checksum: 0 }), "not open for writing");
    assert_refused(Raw::connect(&server).call(0, Request::Read { handle: 1, index: 0 }), "not open");
    assert_eq!(raw.call(2, Request::Create { name: "a".into(), size: 10 }), Reply::Done);
    let write = || Request::Write { handle: 2, index: 0, checksum: 1 };
    assert_refused(lent(10, write()), "wrong length or checksum");
    assert_refused(lent(CHUNK + 1, write()), &(CHUNK + 1).to_string());
    assert_refused(raw.call(0, Request::Commit { handle: 2 }), "chunk 0 was never written");
    let open = |id| raw.call(id as u64, Request::Open { name: "a".into() });
    (0..MOST_OPEN).for_each(|id| assert_eq!(open(id), Reply::Opened { size: 5000 }));
    assert_refused(open(MOST_OPEN), "at most 64 objects open");
    // The server's write to memory that was lent for reading fails.
    let _loan = raw.lend(5000, ReadOnly, Request::Read { handle: 1, index: 0 });
    raw.is_dropped();

    settles(&client, &session).await;
    assert!(get(&client, "a").await.unwrap() == data);
    assert_eq!(server.files("data/objects"), ["61"]);
}
