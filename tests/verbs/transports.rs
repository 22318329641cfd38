//! Unreliable connections, datagrams and MTUs.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn an_unreliable_connection_sends_and_writes() {
    on_both_paths(|path| {
        let domains = both_domains();
        let [a, b] = domains.each_ref().map(|domain| builder(domain, path).build_unreliable().unwrap());
        let mut b = b.connect(&a.endpoint().unwrap()).unwrap();
        let (mut a, bytes) = (a.connect(&b.endpoint().unwrap()).unwrap(), pattern(3, 10_000));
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
fn datagrams_of_every_size_name_their_sender_by_every_kind_of_gid() {
    on_both_paths(|path| {
        for gids in fabric().gid_pairs() {
            let domains = both_domains();
            let [mut a, mut b] = [0, 1]
                .map(|end| listening(&domains[end], builder(&domains[end], path).gid_index(gids[end].index)));
            let address = a.address(&b.endpoint().unwrap()).unwrap();
            for len in [0, 1, 4096] {
                let bytes = pattern(4, 4096);
                let frozen = holding(&domains[0], &bytes).freeze();
                a.post(Datagram::new(frozen.range(..len).unwrap(), &address).immediate(len as u32)).unwrap();
                let done = received(&mut b);
                let sender = *done.sender().unwrap();
                assert_eq!((sender.gid(), sender.number()), (Some(gids[0].gid), a.number()));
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
        let [here, there] = both_domains();
        let mut a = listening(&here, builder(&here, path));
        let mut peers = [1, 2, 3].map(|key| listening(&there, builder(&there, path).queue_key(key)));
        let addresses = peers.each_ref().map(|peer| a.address(&peer.endpoint().unwrap()).unwrap());
        let mut batch = a.batch(3).unwrap();
        for (byte, address) in (0..).zip(addresses) {
            batch.push(Datagram::new(&frozen(&here, &[byte]), &address)).unwrap();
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
        let [here, there] = both_domains();
        let mut sink = builder(&there, path).receive_depth(3).max_segments(2).build_connectionless().unwrap();
        let mut senders = [(); 3].map(|()| listening(&here, builder(&here, path)));
        let address = senders[0].address(&sink.endpoint().unwrap()).unwrap();
        for _ in 0..4 {
            for sender in &mut senders {
                sink.post_receive(Receive::new([empty(&there, 1), empty(&there, 8)])).unwrap();
                sender.post(Datagram::new(&frozen(&here, &sender.number().to_be_bytes()), &address)).unwrap();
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
        let domains = both_domains();
        let [mut a, mut b] = domains.each_ref().map(|domain| listening(domain, builder(domain, path)));
        let peer = b.endpoint().unwrap();
        a.post(Datagram::new(&frozen(&domains[0], b"wrong"), &a.address(&peer.with_queue_key(5)).unwrap()))
            .unwrap();
        a.post(Datagram::new(&frozen(&domains[0], b"right"), &a.address(&peer).unwrap())).unwrap();
        assert_eq!(&received(&mut b).finish().unwrap()[..], b"right");
        let foreign = b.address(&a.endpoint().unwrap()).unwrap();
        refused(a.post(Datagram::new((), &foreign)), ErrorKind::InvalidInput, "address handle");
    });
}

#[test]
fn ends_with_different_mtus_agree_on_the_smaller() {
    fn path_mtu(end: &End) -> usize {
        Mtu::from_code(end.qp.raw_attributes(sys::IBV_QP_PATH_MTU).unwrap().path_mtu).unwrap().bytes()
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
