//! Connections to a peer that the test plays, one completion at a time.

use std::io::Write as _;
use std::net::Shutdown;
use std::ops::Deref;
use std::time::{Duration, Instant};

use safe_rdma::ErrorKind::{Broken, ConnectionLost, InvalidInput, LimitExceeded, Protocol, TimedOut};
use safe_rdma::net::{Connection, Listener, Loan, Options};
use safe_rdma::*;

use crate::script::*;

/// The kinds of message, as they stand in the immediate data. Its low 24 bits return credits.
const MESSAGE: u32 = 1 << 24;
const LENDING: u32 = 2 << 24;
const SETTLING: u32 = 3 << 24;
const CREDITS: u32 = 4 << 24;
const END: u32 = 5 << 24;

const PATIENCE: Duration = Duration::from_secs(30);

/// No call waits, and no probe is sent.
fn options() -> Options {
    Options::new().timeout(Duration::ZERO).keepalive(Duration::from_secs(3600))
}

/// A connection that does not wait for its peer when it is dropped.
struct End(Connection);

impl Deref for End {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.abort();
    }
}

/// The adapter must not be used once the connection has ended.
fn connect(options: &Options) -> (End, Adapter) {
    (End(Connection::connect_with(address(), options).unwrap()), Adapter::newest())
}

impl End {
    fn byte(&self) -> Buffer {
        let mut buffer = self.allocate(1).unwrap();
        buffer.resize(1, 7).unwrap();
        buffer
    }

    /// Carries out all that is posted, and lets the connection see that. No message may be waiting.
    fn catch_up(&self, adapter: Adapter) -> Vec<Seen> {
        let seen = adapter.run();
        assert!(self.try_receive().unwrap().is_none());
        seen
    }

    fn bound_loan(&self, adapter: Adapter) -> Loan {
        let loan = self.lend(self.byte(), ReadWrite, b"").unwrap();
        self.catch_up(adapter);
        loan
    }
}

/// Otherwise a write, or what the peer does about a message, could change bytes that the read has yet to fetch.
#[test]
fn writes_and_messages_are_fenced_while_a_read_is_in_flight() {
    scripted(|| {
        let (client, adapter) = connect(&options());
        let fences = || {
            assert_refused(client.write(client.byte(), remote(1)), TimedOut);
            client.send_bytes(b"x").unwrap();
            let seen = client.catch_up(adapter);
            seen.iter().map(|seen| seen.flags & sys::IBV_SEND_FENCE != 0).collect::<Vec<_>>()
        };
        assert_refused(client.read(client.byte(), remote(1)), TimedOut);
        assert_eq!(fences(), [false, true, true]);
        assert_eq!(fences(), [false, false]);
    });
}

#[test]
fn a_post_that_may_be_in_flight_ends_the_connection() {
    let posts: [fn(&End) -> Result<()>; 2] =
        [|client| client.send_bytes(b"x"), |client| Ok(client.write(client.byte(), remote(1)).map(drop)?)];
    for (errno, kind) in [(libc::EIO, Broken), (libc::ENOTCONN, ConnectionLost)] {
        for post in posts {
            scripted(|| {
                set("slow_flush", 1);
                let (client, _) = connect(&options());
                fail_post(0, POSTS_ALL, errno);
                assert_refused(post(&client), kind);
                assert_refused(client.try_receive(), kind);
            });
        }
    }
}

#[test]
fn a_close_reports_the_failure_of_a_request_that_nobody_waited_for() {
    let requests: [fn(&End); 2] = [
        |client| client.send_bytes(b"x").unwrap(),
        |client| assert_refused(client.write(client.byte(), remote(1)), TimedOut),
    ];
    for request in requests {
        scripted(|| {
            let (client, adapter) = connect(&options());
            request(&client);
            adapter.execute(sys::IBV_WC_RETRY_EXC_ERR, 0).unwrap();
            assert_refused(client.try_receive(), ConnectionLost);
            assert_refused(client.close(), ConnectionLost);
        });
    }
}

#[test]
fn a_write_with_immediate_data_is_not_a_message() {
    scripted(|| {
        let (client, adapter) = connect(&options());
        set("receive_opcode", sys::IBV_WC_RECV_RDMA_WITH_IMM);
        adapter.deliver_immediate(MESSAGE, b"");
        assert_refused(client.receive(), Protocol);
    });
}

#[test]
fn nothing_is_delivered_after_a_breach_of_the_protocol() {
    scripted(|| {
        let (client, adapter) = connect(&options());
        adapter.deliver_immediate(0, b"breach");
        adapter.deliver_immediate(MESSAGE, b"later");
        assert_refused(client.receive(), Protocol);
    });
}

#[test]
fn only_a_settlement_that_lies_within_a_loan_ends_it() {
    scripted(|| {
        let (client, adapter) = connect(&options());
        let loan = client.bound_loan(adapter);
        let exact = loan.remote();
        let invalidations_after = |kind, named: RemoteSlice| {
            adapter.deliver_immediate(kind, &named.to_bytes());
            client.receive().unwrap();
            adapter.run().iter().filter(|seen| seen.opcode == sys::IBV_WR_LOCAL_INV).count()
        };
        assert_eq!(invalidations_after(LENDING, exact), 0);
        let (address, len, key) = (exact.address(), exact.len(), exact.key());
        for (address, len, key) in [(address - 1, len, key), (address, len + 1, key), (address, len, key ^ 1)]
        {
            assert_eq!(invalidations_after(SETTLING, RemoteSlice::new(address, len, key).unwrap()), 0);
        }
        // Two in a row end it once.
        adapter.deliver_immediate(SETTLING, &exact.to_bytes());
        assert_eq!(invalidations_after(SETTLING, exact), 1);
        assert_eq!(client.reclaim(loan).unwrap()[..], [7]);
        client.send_bytes(b"still open").unwrap();
    });
}

#[test]
fn a_loan_is_not_taken_back_on_another_connection() {
    scripted(|| {
        let [(client, adapter), (other, other_adapter)] = [(); 2].map(|()| connect(&options()));
        let _theirs = other.bound_loan(other_adapter);
        assert_refused(other.revoke(client.bound_loan(adapter)), InvalidInput);
        assert!(other.catch_up(other_adapter).is_empty());
    });
}

#[test]
fn more_settlements_than_the_send_queue_holds_wait_their_turn() {
    scripted(|| {
        let (client, adapter) = connect(&options().send_depth(1));
        let loans = [(); 7].map(|()| client.bound_loan(adapter));
        loans.iter().for_each(|loan| adapter.deliver_immediate(SETTLING, &loan.remote().to_bytes()));
        loans.iter().for_each(|_| drop(client.receive().unwrap()));
        while !client.catch_up(adapter).is_empty() {}
        loans.into_iter().for_each(|loan| drop(client.reclaim(loan).unwrap()));
        client.send_bytes(b"still open").unwrap();
    });
}

#[test]
fn a_full_send_queue_holds_messages_and_credits_back() {
    scripted(|| {
        let (client, adapter) = connect(&options().send_depth(1).receive_depth(1));
        // The queue has 6 slots, and 4 are kept for credits and the like.
        (0..2).for_each(|_| client.send_bytes(b"x").unwrap());
        assert_refused(client.send_bytes(b"x"), TimedOut);
        for _ in 0..5 {
            adapter.deliver_immediate(MESSAGE, b"y");
            client.receive().unwrap();
        }
        assert_eq!(client.catch_up(adapter).len(), 6);
        assert_eq!(adapter.run().iter().map(|seen| seen.word).collect::<Vec<_>>(), [CREDITS | 1]);
    });
}

/// A write that waits for credits takes in the peer's messages, so that both ends can write first.
#[test]
fn a_stream_that_only_writes_stops_taking_the_peers_bytes() {
    const SIZE: u32 = 1 << 16;
    scripted(|| {
        set("peer_depth", 1);
        let options = options().receive_depth(1).message_size(SIZE as usize);
        let mut stream = Connection::connect_with(address(), &options).unwrap().into_stream();
        let adapter = Adapter::newest();
        stream.set_write_timeout(Some(Duration::from_nanos(1))).unwrap();
        stream.write_all(b"the only credit").unwrap();
        set("receive_flags", sys::IBV_WC_WITH_IMM);
        set("receive_word", MESSAGE.to_be());
        let taken = (0..32).take_while(|_| {
            adapter.deliver_as(0, 0, 0, SIZE).unwrap();
            stream.write(b"x").unwrap_err();
            adapter.run().iter().any(|seen| seen.word == CREDITS | 1)
        });
        assert_eq!(taken.count() as u32 * SIZE, 1 << 20);
        // The drop then has nobody to wait for.
        connection_event(sys::RDMA_CM_EVENT_DISCONNECTED);
    });
}

#[test]
fn a_disconnection_ends_the_wait_for_a_request_that_is_never_answered() {
    scripted(|| {
        let (client, _) = connect(&options().timeout(PATIENCE));
        connection_event(sys::RDMA_CM_EVENT_DISCONNECTED);
        let start = Instant::now();
        assert_refused(client.write(client.byte(), remote(1)), ConnectionLost);
        assert!(start.elapsed() < PATIENCE);
    });
}

#[test]
fn a_rejection_after_the_acceptance_is_a_lost_connection() {
    scripted(|| {
        let (client, _) = connect(&options().timeout(PATIENCE));
        connection_event(sys::RDMA_CM_EVENT_REJECTED);
        assert_refused(client.write(client.byte(), remote(1)), ConnectionLost);
    });
}

#[test]
fn a_program_that_never_sleeps_notices_a_removal_and_probes_its_peer() {
    const KEEPALIVE: Duration = Duration::from_millis(1);
    scripted(|| {
        let folder = tempfile::tempdir().unwrap();
        set_folder(folder.path());
        let (client, adapter) = connect(&options().keepalive(KEEPALIVE));
        std::thread::sleep(KEEPALIVE);
        assert_refused(client.receive(), TimedOut);
        assert_eq!(adapter.run().len(), 1);
        folder.close().unwrap();
        std::thread::sleep(KEEPALIVE);
        assert_refused(client.try_receive(), ErrorKind::DeviceGone);
    });
}

#[test]
fn a_stream_sends_nothing_after_its_last() {
    scripted(|| {
        let mut stream = Connection::connect_with(address(), &options()).unwrap().into_stream();
        stream.shutdown(Shutdown::Write).unwrap();
        let late = stream.write(b"late");
        assert_eq!(Adapter::newest().run().iter().map(|seen| seen.word).collect::<Vec<_>>(), [END]);
        late.unwrap_err();
    });
}

/// The peer would take the loan's description for part of the message.
#[test]
fn a_plain_connection_settles_no_loan() {
    scripted(|| {
        let (client, _) = connect(&options().plain(true));
        assert_refused(client.settle(remote(1), b""), ErrorKind::Unsupported);
    });
}

/// A listener that a peer has asked for a connection.
fn asked(options: &Options) -> Listener {
    let listener = Listener::bind_with(address(), options).unwrap();
    connection_event(sys::RDMA_CM_EVENT_CONNECT_REQUEST);
    listener
}

#[test]
fn other_options_for_a_request_are_checked_before_it_is_accepted() {
    scripted(|| {
        let accept =
            |listener: Listener, options| listener.next_request().unwrap().with_options(options).accept();
        assert_refused(accept(asked(&options()), options().message_size(usize::MAX)), LimitExceeded);
        set("peer_depth", 0);
        assert_refused(accept(asked(&options().plain(true)), options()), Protocol);
        assert_eq!(get("accepted"), 0);
    });
}

#[test]
fn an_accepted_connection_sends_nothing_until_the_peer_is_ready() {
    scripted(|| {
        let server = End(asked(&options()).accept().unwrap());
        assert_refused(server.send_bytes(b"early"), TimedOut);
        connection_event(sys::RDMA_CM_EVENT_ESTABLISHED);
        server.send_bytes(b"on time").unwrap();
        assert_eq!(get("posted"), 1);
    });
}

#[cfg(feature = "tokio")]
#[test]
fn a_close_reports_a_failure_whose_future_was_dropped_before_it_looked() {
    use futures_util::FutureExt;
    scripted(|| {
        let runtime = ::tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let options = options().timeout(PATIENCE);
            let client = safe_rdma::tokio::Connection::connect_with(address(), &options).await.unwrap();
            let mut write = Box::pin(client.write(client.allocate(0).unwrap(), remote(0)));
            assert!((&mut write).now_or_never().is_none());
            Adapter::newest().execute(sys::IBV_WC_REM_ACCESS_ERR, 0).unwrap();
            assert_refused(client.receive().await, ConnectionLost);
            drop(write);
            assert_refused(client.close().await, ConnectionLost);
        });
    });
}
