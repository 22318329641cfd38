//! Absent peers and bad peers: one line, a status, and no hang.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::common::near;
use crate::running::*;

#[test]
fn a_peer_that_is_not_there_gets_one_line() {
    let absent = if is_iwarp() { "listen" } else { "start the server first" };
    for (flags, text) in [
        (format!("{} -p 9 --timeout 0.1", near().host).as_str(), absent),
        ("--timeout 0.1", "no client came within 100ms"),
    ] {
        assert_eq!(run(&format!("write_bw {flags}")).failed_with(text).stdout, "");
    }
}

#[test]
fn a_port_in_use_is_named() {
    for line in ["write_bw", "write_bw -R"] {
        let (_server, port) = serve(line);
        run(&format!("{line} -p {port}")).failed_with(&port.to_string());
    }
}

#[test]
fn ends_that_disagree_both_say_how() {
    for end in pair("write_bw -s 1K", &format!("write_bw -s 2K -b {}", near().host)) {
        end.failed_with("-s 1024 -q 1").failed_with("-s 2048 -q 1 -b");
    }
}

/// A server and a client in the middle of a run that would take ten minutes.
fn mid_run(flags: &str) -> [Running; 2] {
    let line = format!("write_bw -s 1K -D 600 {flags}");
    let (server, port) = serve(&line);
    let client = start(&format!("{line} -p {port} {}", near().host));
    client.wait_for("#bytes");
    thread::sleep(std::time::Duration::from_millis(200));
    [server, client]
}

#[test]
fn a_peer_that_dies_is_noticed() {
    for way in ["", "-R"] {
        let [server, client] = mid_run(&format!("--timeout 600 {way}"));
        drop(client);
        server.end().failed_with("the peer closed the connection");
        let [server, client] = mid_run(&format!("--timeout 600 {way}"));
        drop(server);
        client.end().failed_with("the peer closed the connection");
    }
}

#[test]
fn a_client_that_freezes_is_given_up() {
    let [server, client] = mid_run("--timeout 3");
    client.signal("STOP");
    server.end().failed_with("no sign of life within 3s");
}

/// The exchange over TCP.
mod not_iwarp {
    use super::*;

    #[test]
    fn ends_in_other_modes_both_say_which() {
        for end in pair("write_bw --reversed", &format!("write_bw -c UC --write_with_imm {}", near().host)) {
            end.failed_with("-q 1 --reversed").failed_with("-q 1 -c UC --write_with_imm");
        }
    }

    #[test]
    fn a_bad_message_is_quoted() {
        let hello = b"6.06\0\0\0\0\0\0\0\0\0\0\0\0";
        let opening = [&hello[..], b"\0\0\x10\0\0\0\0\x40", b"3\0"].concat();
        for (bytes, text) in [
            (b"GET /\x1b[2J HTTP/1.1\r\n".to_vec(), r"GET /\x1b[2J"),
            (b"6.0".to_vec(), "a message of 16 bytes"),
            (Vec::new(), "no sign of life within 1s"),
            ([&hello[..], &[0xff; 4]].concat(), "a page size"),
            ([&opening[..24], b"9\0"].concat(), "an MTU"),
            ([&opening[..], &[b'z'; 108]].concat(), "a queue pair's address"),
        ] {
            let (server, mut stream) = pose_as_client("write_bw --timeout 1");
            stream.write_all(&bytes).unwrap();
            server.end().failed_with(text);
        }
    }

    #[test]
    fn verification_notices_bytes_in_the_wrong_place() {
        let (server, upstream) = pose_as_client("write_bw -s 100");
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = start(&format!(
            "write_bw -s 100 -n 5 --verify 127.0.0.1 -p {}",
            relay.local_addr().unwrap().port()
        ));
        let downstream = relay.accept().unwrap().0;
        let forward = |mut from: &TcpStream, mut to: &TcpStream| {
            let mut bytes = [0; 256];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                // The last digit of a key's address: the writes land 8 bytes further on.
                if count == 108 {
                    bytes[48] = b'8';
                }
                let _ = to.write_all(&bytes[..count]);
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| forward(&upstream, &downstream));
            scope.spawn(|| forward(&downstream, &upstream));
            server.end().failed_with("--verify failed").failed_with("wrong here, 0 on the peer");
            client.end().failed_with("--verify failed").failed_with(" 0 bytes are wrong here");
        });
    }
}
