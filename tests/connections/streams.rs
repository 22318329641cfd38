//! The blocking byte stream.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::thread;

use safe_rdma::net::{Options, Stream};

use crate::support::*;

fn streams(options: &Options) -> (Stream, Stream) {
    let (client, server) = pair(options);
    let streams = (client.into_stream(), server.into_stream());
    for stream in [&streams.0, &streams.1] {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
    }
    streams
}

#[test]
fn an_echo_by_io_copy_returns_every_byte_however_it_is_cut() {
    for depth in [1, 16] {
        let (mut client, server) = streams(&options().receive_depth(depth));
        let (bytes, mut writer) = (pattern(3, 300_000), client.try_clone().unwrap());
        thread::scope(|scope| {
            scope.spawn(move || assert_eq!(io::copy(&mut &server, &mut &server).unwrap(), 300_000));
            scope.spawn(|| {
                let (mut random, mut rest) = (fastrand::Rng::with_seed(1), &bytes[..]);
                while !rest.is_empty() {
                    rest = &rest[writer.write(&rest[..random.usize(..9000).min(rest.len())]).unwrap()..];
                }
                writer.shutdown(Shutdown::Write).unwrap();
                assert_eq!(writer.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
            });
            let (mut random, mut echo, mut piece) =
                (fastrand::Rng::with_seed(2), Vec::<u8>::new(), [0; 6000]);
            while let count @ 1.. = client.read(&mut piece[..random.usize(1..6000)]).unwrap() {
                echo.extend(&piece[..count]);
            }
            assert!(echo == bytes);
        });
    }
}

#[test]
fn both_ends_can_write_before_either_reads() {
    let (client, server) = streams(&options().receive_depth(2));
    thread::scope(|scope| {
        for (mut end, seed) in [(&client, 0), (&server, 1)] {
            scope.spawn(move || {
                end.write_all(&pattern(seed, 200_000)).unwrap();
                end.shutdown(Shutdown::Write).unwrap();
                let mut bytes = Vec::new();
                end.read_to_end(&mut bytes).unwrap();
                assert!(bytes == pattern(1 - seed, 200_000));
            });
        }
    });
}

#[test]
fn timeouts_do_no_harm() {
    let (mut client, server) = streams(&options().receive_depth(1));
    assert_eq!(
        client.set_read_timeout(Some(Default::default())).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    client.set_read_timeout(Some(BRIEF)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
    client.set_write_timeout(Some(BRIEF)).unwrap();
    client.write_all(b"one\n").unwrap();
    assert_eq!(client.write(b"lost\n").unwrap_err().kind(), ErrorKind::TimedOut);
    let mut lines = io::BufReader::new(server).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "one");
    client.set_write_timeout(None).unwrap();
    client.write_all(b"two\n").unwrap();
    drop(client);
    assert_eq!(lines.collect::<Vec<_>>(), ["two"]);
}

#[test]
fn a_shutdown_wakes_the_threads_that_wait() {
    let (client, _server) = streams(&options().receive_depth(1));
    (&client).write_all(b"fills it").unwrap();
    within(PATIENCE / 2, || {
        thread::scope(|scope| {
            let reader = scope.spawn(|| assert_eq!((&client).read(&mut [0]).unwrap(), 0));
            scope.spawn(|| assert_eq!((&client).write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe));
            thread::sleep(BRIEF);
            client.shutdown(Shutdown::Read).unwrap();
            reader.join().unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
    });
}

/// On iWARP a message that finds no receive ends the connection, so a plain stream may fail, but it must say so.
#[test]
fn a_slow_reader_gets_every_byte_or_an_error() {
    for plain in [false, true] {
        let (mut client, mut server) = streams(&options().plain(plain));
        let (sent, mut bytes) = (pattern(5, 160 << 10), Vec::new());
        let (written, read) = thread::scope(|scope| {
            let writer = scope.spawn(|| (client.write_all(&sent), drop(client)).0);
            thread::sleep(7 * BRIEF);
            let read = server.read_to_end(&mut bytes);
            (writer.join().unwrap(), read)
        });
        assert!(sent.starts_with(&bytes));
        if plain && is_iwarp() {
            let error = read.unwrap_err().to_string();
            assert!(error.contains("messages may be missing") && error.contains("receive_depth"), "{error}");
        } else {
            assert_eq!((written.unwrap(), read.unwrap()), ((), sent.len()));
        }
    }
}

#[test]
fn a_plain_stream_that_fills_the_receive_depth_ends_cleanly() {
    let (mut client, mut server) = streams(&options().plain(true));
    client.write_all(&pattern(6, 64 << 10)).unwrap();
    drop(client);
    thread::sleep(BRIEF);
    let mut bytes = Vec::new();
    server.read_to_end(&mut bytes).unwrap();
    assert!(bytes == pattern(6, 64 << 10));
}
