//! Unreliable connections, datagrams, multicast, address families and MTUs.

use std::net::{IpAddr, UdpSocket};

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

const IPV4: u8 = 1;
const IPV6: u8 = 2;

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

/// A datagram queue pair with four receives posted.
fn listening(domain: &Domain, builder: Builder) -> Datagrams {
    let mut qp = builder.build_connectionless().unwrap();
    for _ in 0..4 {
        qp.post_receive(Receive::new(empty(domain, 4096))).unwrap();
    }
    qp
}

#[test]
fn an_unreliable_connection_sends_and_writes() {
    on_both_paths(|path| {
        let domains = ["rxe0", "rxe1"].map(domain);
        let [a, b] = domains.each_ref().map(|domain| builder(domain, path).build_unreliable().unwrap());
        let ((mut a, mut b), bytes) = (connect(a, b), pattern(3, 10_000));
        let exposed = holding(&domains[1], &[0; 10_000]).expose(WriteOnly).unwrap();
        b.post_receive(Receive::new(empty(&domains[1], 10_000))).unwrap();
        b.post_receive(Receive::new(())).unwrap();
        let frozen = holding(&domains[0], &bytes).freeze();
        a.post(Message::new(&frozen).immediate(1).fenced()).unwrap();
        a.post(Write::new(&frozen, exposed.remote()).immediate(2).signaled(false).tag(9)).unwrap();
        let [message, write] = [(); 2].map(|()| received(&mut b));
        assert_eq!(
            (message.immediate(), write.immediate(), write.written()),
            (Some(1), Some(2), Some(10_000))
        );
        assert_eq!(message.finish().unwrap()[..], bytes);
        assert_eq!(exposed.revoke().unwrap()[..], bytes);
        let sent = [(); 2].map(|()| a.wait(PATIENCE).unwrap()).map(|done| (done.tag(), done.outcome()));
        assert_eq!(sent, [(0, Outcome::Done), (9, Outcome::Done)]);
    });
}

#[test]
fn datagrams_of_every_size_name_their_sender_in_both_families() {
    on_both_paths(|path| {
        for (index, source) in [(IPV4, "192.0.2.1"), (IPV6, "2001:db8::1")] {
            let domains = ["rxe0", "rxe1"].map(domain);
            let [mut a, mut b] = domains.each_ref().map(|d| listening(d, builder(d, path).gid_index(index)));
            let address = a.address(&b.endpoint().unwrap()).unwrap();
            for len in [0, 1, 4096] {
                let bytes = pattern(4, 4096);
                let frozen = holding(&domains[0], &bytes).freeze();
                a.post(Datagram::new(frozen.range(..len).unwrap(), &address).immediate(len as u32)).unwrap();
                let done = received(&mut b);
                let sender = *done.sender().unwrap();
                assert_eq!((sender.gid(), sender.number()), (Some(gid(source)), a.number()));
                assert_eq!(done.immediate(), Some(len as u32));
                b.post(Datagram::new(done.finish().unwrap(), &b.address_of(&sender).unwrap())).unwrap();
                assert_eq!(received(&mut a).finish().unwrap()[..], bytes[..len]);
            }
            let long = holding(&domains[0], &[7; 4097]);
            assert_eq!(
                refused(a.post(Datagram::new(long, &address)), ErrorKind::LimitExceeded, "4096").len(),
                4097
            );
        }
    });
}

#[test]
fn one_batch_reaches_several_peers_after_its_addresses_were_dropped() {
    on_both_paths(|path| {
        let [here, there] = ["rxe0", "rxe1"].map(domain);
        let mut a = listening(&here, builder(&here, path));
        let mut peers = [1, 2, 3].map(|key| listening(&there, builder(&there, path).queue_key(key)));
        let addresses = peers.each_ref().map(|peer| a.address(&peer.endpoint().unwrap()).unwrap());
        let mut batch = a.batch(3).unwrap();
        for (byte, address) in (0..).zip(addresses) {
            batch.push(Datagram::new(&[byte], &address)).unwrap();
        }
        batch.submit().unwrap();
        for (byte, peer) in (0..).zip(&mut peers) {
            assert_eq!(received(peer).finish().unwrap()[..], [byte]);
            assert_eq!(a.wait(PATIENCE).unwrap().outcome(), Outcome::Done);
        }
    });
}

#[test]
fn each_datagram_keeps_its_own_sender_while_the_ring_wraps() {
    on_both_paths(|path| {
        let [here, there] = ["rxe0", "rxe1"].map(domain);
        let mut sink = builder(&there, path).receive_depth(3).max_segments(2).build_connectionless().unwrap();
        let mut senders = [(); 3].map(|()| listening(&here, builder(&here, path)));
        let address = senders[0].address(&sink.endpoint().unwrap()).unwrap();
        for _ in 0..4 {
            for sender in &mut senders {
                sink.post_receive(Receive::new([empty(&there, 1), empty(&there, 8)])).unwrap();
                sender.post(Datagram::new(&sender.number().to_be_bytes(), &address)).unwrap();
            }
            for _ in 0..3 {
                let parts = [(); 2].map(|()| received(&mut sink));
                let number = parts[0].sender().unwrap().number();
                assert_eq!(parts.map(|done| done.finish().unwrap().to_vec()).concat(), number.to_be_bytes());
            }
        }
    });
}

#[test]
fn a_datagram_with_the_wrong_queue_key_is_not_delivered() {
    on_both_paths(|path| {
        let [mut a, mut b] = ["rxe0", "rxe1"].map(domain).map(|d| listening(&d, builder(&d, path)));
        let peer = b.endpoint().unwrap();
        a.post(Datagram::new(b"wrong", &a.address(&peer.with_queue_key(5)).unwrap())).unwrap();
        a.post(Datagram::new(b"right", &a.address(&peer).unwrap())).unwrap();
        assert_eq!(&received(&mut b).finish().unwrap()[..], b"right");
        let foreign = b.address(&a.endpoint().unwrap()).unwrap();
        refused(a.post(Datagram::new((), &foreign)), ErrorKind::InvalidInput, "address handle");
    });
}

#[test]
fn multicast_reaches_the_members_of_a_group() {
    on_both_paths(|path| {
        for (index, group) in [(IPV4, gid("239.1.2.3")), (IPV6, gid("ff0e::1234"))] {
            let [here, there] = ["rxe0", "rxe1"].map(domain);
            // Soft-RoCE gets its packets from the IP stack, which must be a member too.
            let socket = UdpSocket::bind(if index == IPV4 { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
            let interface = there.context().active_port().unwrap().gids().unwrap()[0].interface;
            match group.to_ip() {
                IpAddr::V4(group) => socket.join_multicast_v4(&group, &[192, 0, 2, 2].into()).unwrap(),
                IpAddr::V6(group) => socket.join_multicast_v6(&group, interface).unwrap(),
            }
            let mut a = listening(&here, builder(&here, path).gid_index(index));
            let mut members = [(); 2].map(|()| listening(&there, builder(&there, path).gid_index(index)));
            members.iter_mut().for_each(|member| member.join(group, 0).unwrap());
            let address = a.group_address(group, 0).unwrap();
            a.post(Datagram::new(b"to both", &address)).unwrap();
            for member in &mut members {
                let done = received(member);
                assert_eq!(done.sender().unwrap().gid(), Some(a.endpoint().unwrap().gid()));
                assert_eq!(&done.finish().unwrap()[..], b"to both");
            }
            let [mut leaving, mut staying] = members;
            leaving.leave(group, 0).unwrap();
            a.post(Datagram::new(b"to one", &address)).unwrap();
            assert_eq!(&received(&mut staying).finish().unwrap()[..], b"to one");
            assert_eq!(leaving.wait(A_MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
            fails(leaving.leave(group, 0), ErrorKind::InvalidInput, "has not joined");
            fails(leaving.join(gid("192.0.2.9"), 0), ErrorKind::InvalidInput, "not a multicast address");
            // A queue pair that is still in a group cannot be destroyed.
            assert_eq!(staying.close().unwrap().len(), 2);
        }
    });
}

#[test]
fn the_second_end_follows_the_first_to_ipv6() {
    on_both_paths(|path| {
        let [here, there] = ["rxe0", "rxe1"].map(domain);
        let (mut a, b) = reliable(builder(&here, path).gid_index(IPV6), builder(&there, path));
        assert_eq!(b.endpoint().unwrap().gid(), gid("2001:db8::2"));
        let exposed = holding(&there, &pattern(5, 20_000)).expose(ReadOnly).unwrap();
        a.post(Read::new(empty(&here, 20_000), exposed.remote())).unwrap();
        assert_eq!(a.wait(PATIENCE).unwrap().finish().unwrap()[..], exposed[..]);
    });
}

#[test]
fn ends_with_different_mtus_agree_on_the_smaller() {
    fn path_mtu(end: &End) -> usize {
        let (mut attributes, mut created) = Default::default();
        // SAFETY: the queue pair is live, and both structs outlive the call.
        let code = unsafe {
            sys::ibv_query_qp(end.qp.as_raw(), &mut attributes, sys::IBV_QP_PATH_MTU as i32, &mut created)
        };
        assert_eq!(code, 0);
        Mtu::from_code(attributes.path_mtu).unwrap().bytes()
    }
    on_both_paths(|path| {
        for (first, second, agreed) in [(256, 4096, 256), (2048, 512, 512), (4096, 1024, 1024)] {
            let mut sizes = [first, second].into_iter().map(|size| Mtu::new(size).unwrap());
            let (mut a, mut b) = connected_with(path, |builder, _| builder.mtu(sizes.next().unwrap()));
            assert_eq!((path_mtu(&a), path_mtu(&b)), (agreed, agreed));
            let bytes = pattern(6, 9001);
            a.qp.post_receive(Receive::new(a.empty(9001))).unwrap();
            b.qp.post_receive(Receive::new(b.empty(9001))).unwrap();
            a.qp.post(Message::new(a.holding(&bytes))).unwrap();
            let echo = received(&mut b.qp).finish().unwrap();
            b.qp.post(Message::new(echo)).unwrap();
            assert_eq!(received(&mut a.qp).finish().unwrap()[..], bytes);
        }
    });
}

#[test]
fn a_connection_that_cannot_work_gives_its_receives_back() {
    let [here, there] = ["rxe0", "rxe1"].map(domain);
    let peer = QueuePair::builder(&there);
    let cases = [
        (peer.build_unreliable().unwrap().endpoint().unwrap(), "another transport"),
        (peer.gid_index(IPV6).build().unwrap().endpoint().unwrap(), "IPv6"),
        (Endpoint::new(17, 0).unwrap(), "no GID"),
    ];
    for (endpoint, cause) in cases {
        let mut qp = QueuePair::builder(&here).gid_index(IPV4).build().unwrap();
        qp.post_receive(Receive::new(empty(&here, 5)).tag(8)).unwrap();
        let [done] = refused(qp.connect(&endpoint), ErrorKind::Unreachable, cause).try_into().unwrap();
        assert_eq!((done.tag(), done.buffer().unwrap().capacity()), (8, 5));
    }
}
