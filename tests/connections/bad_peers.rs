//! A peer, made of a bare id and queue pair, that does not keep to the protocol.

use std::thread;

use bytes::Buf;
use safe_rdma::ErrorKind::*;
use safe_rdma::cm::{CmEventKind, CmId};
use safe_rdma::net::{Connection, Listener};
use safe_rdma::{Buffer, Error, Message, QueuePair, Read, RemoteSlice, Result};

use crate::cm::new_pair;
use crate::support::*;

const MESSAGE: u32 = 1 << 24;
const LENDING: u32 = 2 << 24;
const SETTLING: u32 = 3 << 24;
const CREDITS: u32 = 4 << 24;
const END: u32 = 5 << 24;

fn version() -> u8 {
    if is_iwarp() { 2 } else { 1 }
}

/// Room for 2 messages of 16 bytes, and no data. Version 2 goes on with a byte to read, which is not there.
fn greeting() -> Vec<u8> {
    [&b"sRD"[..], &[version()], b"\0\0\0\x10\0\x02\0\0", if is_iwarp() { &[0; 12] } else { &[] }].concat()
}

/// A header, and the payload.
type Send = (Option<u32>, Vec<u8>);

fn dial(listener: &Listener, greeting: &[u8]) -> Result<(CmId, QueuePair<'static>, Domain, Vec<u8>)> {
    let mut id = CmId::resolved(listener.local_addr(), PATIENCE)?;
    let (qp, domain) = new_pair(&id);
    let (qp, answer) = id.connect(qp, greeting, PATIENCE)?;
    Ok((id, qp, domain, answer))
}

fn small_listener() -> Listener {
    listener(server_address(), &options().receive_depth(2).message_size(32))
}

/// Sends up to 5 things before the server looks, and leaves. Returns what the server makes of them.
fn outcome(listener: &Listener, sends: &[Send]) -> (Vec<Vec<u8>>, Error) {
    let (server, (id, mut qp, domain, answer)) = thread::scope(|scope| {
        let peer = scope.spawn(|| dial(listener, &greeting()).unwrap());
        (listener.accept().unwrap(), peer.join().unwrap())
    });
    for (header, bytes) in sends {
        let buffer = filled(Buffer::with_capacity(&domain, 256).unwrap(), bytes);
        let message = match header {
            Some(header) if is_iwarp() => Message::new(filled(buffer, &header.to_be_bytes())),
            Some(header) => Message::new(buffer).immediate(*header),
            None => Message::new(buffer),
        };
        if qp.post(message).is_err() || qp.wait(PATIENCE).unwrap().check().is_err() {
            break;
        }
    }
    // On iWARP a send completes before it has arrived, and a read behind it does not.
    if is_iwarp() {
        let mut scratch = &answer[12..];
        let scratch = RemoteSlice::new(scratch.get_u64(), 1, scratch.get_u32()).unwrap();
        if qp.post(Read::new(Buffer::with_capacity(&domain, 1).unwrap(), scratch)).is_ok() {
            // It fails if the server has ended the connection by then.
            let _ = qp.wait(PATIENCE).unwrap();
        }
    }
    drop((id, qp));
    let messages = std::iter::from_fn(|| server.receive().ok()).map(|message| message.to_vec()).collect();
    // An end of the messages comes before the error that ended the connection; a write meets that.
    (messages, server.write(server.allocate(0).unwrap(), RemoteSlice::default()).unwrap_err().into())
}

#[test]
fn each_breach_is_named_and_earlier_messages_stay() {
    let listener = small_listener();
    let send = |header, len| (Some(header), vec![9; len]);
    let cases = [
        (vec![(None, vec![1])], "not a message"),
        (vec![send(0, 1)], "not a message"),
        (vec![send(6 << 24, 1)], "not a message"),
        (vec![send(MESSAGE | 1, 1)], "more credits than it was owed"),
        (vec![send(CREDITS | 0xff_ffff, 0)], "more credits than it was owed"),
        (vec![send(CREDITS, 0)], "without credits"),
        (vec![send(MESSAGE, 33)], "too long"),
        (vec![send(LENDING, 3)], "described a loan wrongly"),
        (vec![send(SETTLING, 32)], "described a loan wrongly"),
        (vec![send(END, 0), send(MESSAGE, 1)], "after its last"),
        (vec![send(END, 0), send(END, 0)], "twice"),
    ];
    for (sends, cause) in cases {
        let (messages, error) = outcome(&listener, &[vec![send(MESSAGE, 2)], sends].concat());
        says(&error, Protocol, &["the peer broke the protocol", cause]);
        assert_eq!(messages, [[9, 9]]);
    }
    let (messages, error) = outcome(&listener, &vec![send(MESSAGE, 1); 3]);
    says(&error, Protocol, &["without a credit"]);
    assert_eq!(messages.len(), 2);
    assert_eq!(outcome(&listener, &[send(MESSAGE, 200)]).1.kind(), ConnectionLost);
}

#[test]
fn random_sends_end_in_an_error_and_within_the_limits() {
    let (listener, mut random) = (small_listener(), fastrand::Rng::with_seed(4));
    let mut delivered = 0;
    for _ in 0..40 {
        let sends = (0..random.usize(1..=5)).map(|_| {
            let header = match random.u8(..8) {
                0 => random.u32(..),
                1 => random.u32(..7) << 24 | random.u32(..3),
                _ => random.u32(1..4) << 24,
            };
            let mut bytes = pattern(random.u8(..), random.usize(..36));
            if random.bool() {
                bytes.extend(RemoteSlice::new(random.u64(..1 << 63), 64, random.u32(..)).unwrap().to_bytes());
                let place = random.usize(..2 * bytes.len());
                bytes.get_mut(place).into_iter().for_each(|byte| *byte = random.u8(..));
            }
            (Some(header), bytes)
        });
        let sends: Vec<_> = sends.collect();
        let (messages, error) = outcome(&listener, &sends);
        assert!(matches!(error.kind(), Protocol | ConnectionLost | Closed), "{error} after {sends:?}");
        assert!(messages.len() <= 2);
        for (message, (_, sent)) in messages.iter().zip(&sends) {
            assert!(message.len() <= 32 && sent.starts_with(message), "{sends:?}");
            delivered += 1;
        }
    }
    assert!(delivered > 5);
}

fn wrong_greetings() -> Vec<(Vec<u8>, &'static str)> {
    let with = |place: usize, byte| {
        let mut greeting = greeting();
        greeting[place] = byte;
        greeting
    };
    vec![
        (Vec::new(), "Options::plain"),
        (pattern(1, 56), "Options::plain"),
        (with(3, 3 - version()), if is_iwarp() { "version 1" } else { "version 2" }),
        (with(4, 0xff), "impossible"),
        (with(7, 0), "impossible"),
        (with(8, 0xff), "impossible"),
        (with(9, 0), "impossible"),
        (with(11, 0xff), "impossible"),
    ]
}

#[test]
fn a_listener_refuses_wrong_handshakes_and_goes_on() {
    let listener = small_listener();
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept().unwrap());
        for (greeting, _) in wrong_greetings() {
            says(
                &dial(&listener, &greeting).unwrap_err(),
                Refused,
                &[&format!("only version {}", version())],
            );
        }
        let client = Connection::connect(listener.local_addr()).unwrap();
        passes(&client, &server.join().unwrap());
    });
}

#[test]
fn a_client_names_what_is_wrong_with_an_answer() {
    let listener = CmId::listening(server_address()).unwrap();
    let address = listener.local_addr().unwrap();
    for (greeting, cause) in wrong_greetings() {
        let client = thread::spawn(move || Connection::connect(address).unwrap_err());
        let request = listener.next_request(PATIENCE).unwrap();
        let qp = new_pair(request.id()).0;
        let _server = request.accept(qp, &greeting).unwrap();
        says(&client.join().unwrap(), Protocol, &[cause]);
    }
}

#[test]
fn a_peer_that_never_finishes_connecting_is_given_up() {
    let listener = listener(server_address(), &options().connect_timeout(3 * BRIEF));
    let mut id = CmId::resolved(listener.local_addr(), PATIENCE).unwrap();
    let (qp, _) = new_pair(&id);
    id.start_connect(&qp, &greeting()).unwrap();
    let server = listener.accept().unwrap();
    // On iWARP the connection manager has finished, and what is missing is the first message.
    let event = id.channel().next_event(PATIENCE).unwrap().unwrap().kind;
    assert!(matches!(event, CmEventKind::Accepted { .. } | CmEventKind::Established), "{event:?}");
    says(&server.receive().unwrap_err(), ConnectionLost, &["never finished connecting"]);
}
