//! Our ends against rdma-core's `ibv_uc_pingpong` and `ibv_ud_pingpong`.
//!
//! Those programs send from the memory that they receive into, so each of their messages after the
//! first echoes ours, and both directions are compared.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

const ROUNDS: u8 = 5;
/// What their buffer starts out with.
const FILL: u8 = 0x7b;

/// One of the programs, as the client, on the far adapter.
struct Client {
    child: Child,
    stream: Option<TcpStream>,
}

impl Client {
    /// Starts the program and reads its endpoint.
    fn start(program: &str, size: usize) -> (Self, Endpoint) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (device, index) = (&far().device, far().gid_of(far().ipv4).index);
        let arguments = format!("-d {device} -g {index} -r 8 -n {ROUNDS} -s {size} -p {port} 127.0.0.1");
        let child = Command::new(program).args(arguments.split(' ')).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Self { child, stream: None };
        assert!(is_readable(&listener, PATIENCE), "{program} did not connect");
        let stream = client.stream.insert(listener.accept().unwrap().0);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut line = [0; 52];
        stream.read_exact(&mut line).unwrap();
        let fields = str::from_utf8(&line[..51]).unwrap().split(':');
        let fields: Vec<_> = fields.map(|field| u128::from_str_radix(field, 16).unwrap()).collect();
        let endpoint = Endpoint::new(fields[1] as u32, fields[2] as u32).unwrap();
        (client, endpoint.with_gid(Gid::from_bytes(fields[3].to_be_bytes())))
    }

    fn answer(&mut self, ours: &Endpoint) {
        let gid = u128::from_be_bytes(ours.gid().to_bytes());
        let line = format!("0000:{:06x}:{:06x}:{gid:032x}\0", ours.number(), ours.sequence_number());
        self.stream.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// Plays the server's part, with `send` posting one answer, and checks how the program ends.
    fn play<T: Transport>(
        mut self,
        qp: &mut QueuePair<'static, T>,
        size: usize,
        send: impl Fn(&mut QueuePair<'static, T>, Buffer),
    ) {
        self.answer(&qp.endpoint().unwrap());
        let mut expected = vec![FILL; size];
        for round in 0..ROUNDS {
            let mut buffer = received(qp).finish().unwrap();
            assert_eq!(buffer[..], expected, "round {round}");
            expected = pattern(round, size);
            buffer.copy_from_slice(&expected);
            send(qp, buffer);
        }
        let (mut stdout, mut output) = (self.child.stdout.take().unwrap(), String::new());
        assert!(is_readable(&stdout, PATIENCE), "the program did not end");
        stdout.read_to_string(&mut output).unwrap();
        assert!(
            self.child.wait().unwrap().success() && output.contains(&format!("{ROUNDS} iters")),
            "{output}"
        );
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn an_unreliable_end_talks_to_ibv_uc_pingpong() {
    assert_guest();
    on_both_paths(|path| {
        let (domain, size) = (near().domain(), 3000);
        let (client, peer) = Client::start("ibv_uc_pingpong", size);
        let qp = builder(&domain, path).build_unreliable().unwrap();
        let mut qp = qp.connect(&peer.with_mtu(Mtu::new(1024).unwrap())).unwrap();
        (0..ROUNDS).for_each(|_| qp.post_receive(Receive::new(empty(&domain, size))).unwrap());
        client.play(&mut qp, size, |qp, buffer| qp.post(Message::new(buffer)).unwrap());
    });
}

#[test]
fn a_datagram_end_talks_to_ibv_ud_pingpong() {
    assert_guest();
    on_both_paths(|path| {
        let (domain, size) = (near().domain(), 1000);
        let (client, peer) = Client::start("ibv_ud_pingpong", size);
        let mut qp = builder(&domain, path).build_connectionless().unwrap();
        let address = qp.address(&peer).unwrap();
        (0..ROUNDS).for_each(|_| qp.post_receive(Receive::new(empty(&domain, size))).unwrap());
        client.play(&mut qp, size, |qp, buffer| qp.post(Datagram::new(buffer, &address)).unwrap());
    });
}
