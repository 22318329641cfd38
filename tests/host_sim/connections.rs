//! What a connection says and does when the fabric or the adapter fails it.

use std::io::{self, Write as _};

use crate::*;

#[test]
fn a_flush_waits_for_delivery_and_fails_without_it() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new()).unwrap();
    let mut stream = client.into_stream();
    stream.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    two.fabric.hold();
    stream.write_all(&[1; 8000]).unwrap();
    assert_eq!(stream.flush().unwrap_err().kind(), io::ErrorKind::TimedOut);
    two.fabric.release();
    stream.flush().unwrap();

    two.fabric.cut(&two.a, &two.b);
    stream.write_all(b"lost").unwrap();
    two.fabric.exhaust_retries();
    assert_eq!(
        stream.flush().unwrap_err().kind(),
        io::Error::from(Error::from(ErrorKind::ConnectionLost)).kind()
    );
    server.abort();
}

#[tokio::test]
async fn an_async_flush_waits_too() {
    use tokio::io::AsyncWriteExt;

    let two = Two::connectx();
    let (client, _server) = two.connections(&Options::new()).unwrap();
    let mut stream = safe_rdma::tokio::Connection::from_blocking(client).unwrap().into_stream();
    two.fabric.hold();
    stream.write_all(b"bytes").await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(20), stream.flush()).await.is_err());
    two.fabric.release();
    stream.flush().await.unwrap();
}

#[test]
fn a_close_is_no_success_if_the_adapter_keeps_the_results() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new().plain(true).receive_depth(1)).unwrap();
    two.fabric.hold();
    client.send_bytes(b"never arrives").unwrap();
    two.a.unplug();
    says(&client.close().unwrap_err(), ErrorKind::DeviceGone, &[]);
    server.abort();
}

#[test]
fn a_slow_close_makes_the_adapters_other_connections_probe() {
    let two = Two::connectx();
    let patient = Options::new().ack_timeout(PATIENCE).keepalive(10 * PATIENCE);
    let [(first, first_peer), (second, second_peer)] = [(); 2].map(|()| two.connections(&patient).unwrap());
    two.fabric.cut(&two.a, &two.b);
    thread::scope(|scope| {
        scope.spawn(|| first.close());
        eventually("the second one probes", || second.stats().requests == 1);
        two.fabric.exhaust_retries();
    });
    // Its retries ran out together with the first one's, so its own close has nothing to wait for.
    says(&second.try_receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
    for peer in [first_peer, second_peer] {
        assert_eq!(peer.stats().requests, 0);
        peer.abort();
    }
}

#[test]
fn under_a_tight_limit_a_receive_waits_for_the_memory_that_sends_hold() {
    let two = Two::connectx();
    let (mut client, server) = two.connections(&Options::new()).unwrap();
    server.send_bytes(b"kept").unwrap();
    two.a.limit_locked_memory(two.a.pinned_bytes());
    client.set_timeout(Duration::from_millis(20));
    two.fabric.hold();
    let stopped = std::iter::repeat_with(|| client.send_bytes(b"x")).find_map(Result::err).unwrap();
    says(&stopped, ErrorKind::TimedOut, &["all the memory that may be pinned"]);
    says(&client.receive().unwrap_err(), ErrorKind::TimedOut, &["all the memory that may be pinned"]);
    two.fabric.release();
    assert_eq!(&client.receive().unwrap()[..], b"kept");
}

#[cfg(feature = "tracing")]
#[test]
fn a_lost_connection_is_a_warning_that_names_the_peer_and_the_cause() {
    use tracing::span::{Attributes, Id, Record};
    use tracing::{Event, Level, Metadata, Subscriber};

    struct Warnings(std::sync::mpsc::Sender<String>);
    impl Subscriber for Warnings {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            *metadata.level() <= Level::WARN
        }
        fn event(&self, event: &Event<'_>) {
            let mut text = String::new();
            event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                text += &format!("{field}={value:?} ");
            });
            self.0.send(text).unwrap();
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    // For the whole process, since `tracing` caches for all threads whether anyone listens.
    let (sender, warnings) = std::sync::mpsc::channel();
    tracing::subscriber::set_global_default(Warnings(sender)).unwrap();
    // The subscriber outlives this test, and must still be able to send.
    let warnings = Box::leak(Box::new(warnings));
    let two = Two::connectx();
    drop(two.connections(&Options::new()).unwrap());
    let (client, server) = two.connections(&Options::new()).unwrap();
    server.abort();
    client.receive().unwrap_err();
    let ours: Vec<_> =
        warnings.try_iter().filter(|text| text.contains(&format!("={}:", two.b.address()))).collect();
    assert_eq!(ours.len(), 1, "{ours:?}");
    contains(&ours[0], &["connection lost", &format!("peer={}", client.peer_addr()), "went away"]);
}

#[test]
fn results_that_had_come_survive_a_destroy_that_fails() {
    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new()).unwrap();
    server.send_bytes(b"not polled yet").unwrap();
    two.a.fail_next(Call::Destroy, libc::EIO);
    client.abort();
    assert_eq!(&client.receive().unwrap()[..], b"not polled yet");
}

#[tokio::test]
async fn bytes_that_a_stream_took_in_do_not_keep_waking_a_receiver() {
    use tokio::io::AsyncWriteExt;

    let two = Two::connectx();
    let (client, server) = two.connections(&Options::new().receive_depth(1)).unwrap();
    let client = safe_rdma::tokio::Connection::from_blocking(client).unwrap();
    let (mut stream, brief) = (client.clone().into_stream(), Duration::from_millis(20));
    stream.write_all(b"the only credit").await.unwrap();
    server.send_bytes(b"taken in").unwrap();
    assert!(tokio::time::timeout(brief, stream.write_all(b"waits")).await.is_err());

    let (mut receive, mut polls) = (std::pin::pin!(client.receive()), 0);
    let counted = std::future::poll_fn(|context| {
        polls += 1;
        receive.as_mut().poll(context)
    });
    assert!(tokio::time::timeout(brief, counted).await.is_err());
    assert!(polls <= 4, "{polls} polls");
}
