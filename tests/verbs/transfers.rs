//! Every operation of a reliable queue pair, on every posting path.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn messages_arrive_from_every_kind_of_source() {
    on_every_path(|path| {
        let (mut a, mut b) = connected_with(path, |builder, _| builder.max_segments(3));
        let frozen = a.holding(b"0123456789").freeze();
        for tag in 0..5 {
            b.qp.post_receive(Receive::new(b.empty(64)).tag(tag)).unwrap();
        }
        a.qp.post(Message::new(a.holding(b"owned"))).unwrap();
        a.qp.post(Message::new(&frozen)).unwrap();
        a.qp.post(Message::new(frozen.range(2..5).unwrap())).unwrap();
        a.qp.post(Message::new(())).unwrap();
        a.qp.post(Message::new((a.holding(b"<"), frozen.range(..3).unwrap(), a.holding(b"/end>")))).unwrap();
        let expected: [&[u8]; 5] = [b"owned", b"0123456789", b"234", b"", b"<012/end>"];
        for (tag, expected) in (0..).zip(expected) {
            let done = b.next();
            assert_eq!((done.tag(), done.immediate()), (tag, None));
            assert_eq!(&done.finish().unwrap()[..], expected);
        }
        let returned: Vec<_> =
            (0..6).filter_map(|_| a.next().into_buffer()).map(|buffer| buffer.to_vec()).collect();
        assert_eq!(returned, [&b"owned"[..], b"<", b"/end>"]);
        assert_eq!(&frozen.thaw().unwrap()[..], b"0123456789");
    });
}

#[test]
fn a_write_and_a_read_move_many_packets() {
    on_every_path(|path| {
        let (mut a, b) = connected(path);
        let bytes = pattern(1, 100_001);
        let exposed = b.holding(&vec![0; 100_003]).expose(ReadWrite).unwrap();
        let target = exposed.remote().slice(1..100_002).unwrap();
        a.qp.post(Write::new(a.holding(&bytes), target).signaled(false)).unwrap();
        a.qp.post(Read::new(a.empty(200_000), target)).unwrap();
        assert_eq!(a.next().finish().unwrap()[..], bytes);
        assert_eq!(a.next().finish().unwrap()[..], bytes);
        let mut copy = vec![0; bytes.len()];
        exposed.copy_out(1, &mut copy).unwrap();
        assert_eq!(copy, bytes);
        assert_eq!(exposed.revoke().unwrap()[..], [&[0], &bytes[..], &[0]].concat());
    });
}

#[test]
fn reads_and_receives_scatter() {
    on_every_path(|path| {
        let (mut a, mut b) = connected_with(path, |builder, _| builder.max_segments(3));
        let parts = |end: &mut End| {
            [(); 3].map(|()| end.next()).map(|done| (done.is_last(), done.finish().unwrap().to_vec()))
        };
        let expected = [(false, b"ab".to_vec()), (false, b"cde".to_vec()), (true, Vec::new())];
        let exposed = b.holding(b"abcde").expose(ReadOnly).unwrap();
        let posted = a.qp.post(Read::new([a.empty(2), a.empty(8), a.empty(8)], exposed.remote()));
        if fabric().iwarp {
            assert_eq!(refused(posted, ErrorKind::LimitExceeded, "the limit is 1").len(), 3);
        } else {
            posted.unwrap();
            assert_eq!(parts(&mut a), expected);
        }
        b.qp.post_receive(Receive::new(vec![b.empty(2), b.empty(8), b.empty(8)])).unwrap();
        a.qp.post(Message::new(&a.frozen(b"abcde"))).unwrap();
        assert_eq!(parts(&mut b), expected);
    });
}

#[test]
fn a_batch_mixes_operations_and_signals_its_last() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let exposed = b.holding(b"old bytes").expose(ReadWrite).unwrap();
        b.qp.post_receive(Receive::new(b.empty(8))).unwrap();
        let (sink, new, end) = (a.empty(16), a.frozen(b"new"), a.frozen(b"end"));
        let mut batch = a.qp.batch(3).unwrap();
        batch.push(Read::new(sink, exposed.remote()).tag(1)).unwrap();
        batch.push(Write::new(&new, exposed.remote()).fenced().tag(2)).unwrap();
        batch.push(Message::new(&end).tag(3)).unwrap();
        batch.submit().unwrap();
        assert_eq!(&a.next().finish().unwrap()[..], b"old bytes");
        assert_eq!(
            [a.next(), a.next()].map(|done| (done.tag(), done.outcome())),
            [(2, Outcome::Done), (3, Outcome::Done)]
        );
        assert_eq!(&b.next().finish().unwrap()[..], b"end");
        assert_eq!(&exposed.revoke().unwrap()[..], b"new bytes");
    });
}

#[test]
fn unsignalled_requests_never_fill_the_queue_for_good() {
    on_every_path(|path| {
        let mut queues = Vec::new();
        let (mut a, b) = connected_with(path, |builder, domain| {
            queues.push(queue(domain, path, 9));
            builder.send_depth(8).receive_depth(0).key(41).completion_queue(queues.last().unwrap())
        });
        let (bytes, mut scratch) = (pattern(2, 100), Scratch::new(4));
        let (frozen, exposed) = (a.holding(&bytes).freeze(), b.holding(&[0; 100]).expose(WriteOnly).unwrap());
        for index in 0..100 {
            let write =
                || Write::new(frozen.range(index..=index).unwrap(), exposed.remote().slice(index..).unwrap());
            while let Err(rejected) = a.qp.post(write().signaled(false)) {
                assert_eq!(rejected.kind(), ErrorKind::QueueFull);
                for completion in queues[0].wait(&mut scratch, PATIENCE).unwrap() {
                    assert_eq!((completion.kind(), completion.key()), (QueueKind::Send, 41));
                    a.qp.complete(completion).unwrap().for_each(|done| done.check().unwrap());
                }
            }
        }
        assert_eq!(a.qp.in_flight(), 4);
        a.qp.flush().unwrap();
        let completion = queues[0].wait(&mut scratch, PATIENCE).unwrap().next().unwrap();
        assert_eq!(a.qp.complete(completion).unwrap().count(), 0);
        a.confirm();
        assert_eq!(frozen.thaw().unwrap()[..], exposed.revoke().unwrap()[..]);
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn a_write_with_immediate_data_uses_up_a_receive() {
        on_every_path(|path| {
            let (mut a, mut b) = connected(path);
            let exposed = b.holding(b".....").expose(WriteOnly).unwrap();
            b.qp.post_receive(Receive::new(())).unwrap();
            a.qp.post(Write::new(&a.frozen(b"abc"), exposed.remote()).immediate(0x0102_0304)).unwrap();
            let done = b.next();
            assert_eq!(
                (done.outcome(), done.immediate(), done.written()),
                (Outcome::Done, Some(0x0102_0304), Some(3))
            );
            assert_eq!(&exposed.revoke().unwrap()[..], b"abc..");
        });
    }

    #[test]
    fn atomics_return_the_old_value() {
        on_every_path(|path| {
            let (mut a, b) = connected(path);
            let exposed = b.holding(&40u64.to_ne_bytes()).expose(Atomic).unwrap();
            a.qp.post(FetchAdd::new(a.empty(8), exposed.remote(), 2)).unwrap();
            a.qp.post(CompareSwap::new(a.empty(8), exposed.remote(), 41, 0)).unwrap();
            a.qp.post(CompareSwap::new(a.empty(8), exposed.remote(), 42, 7)).unwrap();
            assert_eq!([(); 3].map(|()| a.next().previous()), [Some(40), Some(42), Some(42)]);
            assert_eq!(exposed.revoke().unwrap()[..], 7u64.to_ne_bytes());
        });
    }

    #[test]
    fn closing_gives_every_buffer_back() {
        on_every_path(|path| {
            let (mut a, _b) = connected(path);
            let pool = BufferPool::new(&a.domain, 3, 64).unwrap();
            a.qp.post_receive(Receive::new(pool.try_take().unwrap()).tag(1)).unwrap();
            // The peer has no receive, so this stays in flight.
            a.qp.post(Message::new(pool.try_take().unwrap()).tag(2)).unwrap();
            a.qp.batch(1).unwrap().push(Message::new(pool.try_take().unwrap()).tag(3)).unwrap();
            let mut results = a.qp.close().unwrap();
            results.sort_by_key(Done::tag);
            let outcomes: Vec<_> = results.iter().map(Done::outcome).collect();
            assert_eq!(outcomes, [Outcome::Flushed(None), Outcome::Flushed(None), Outcome::NotPosted]);
            assert_eq!(pool.available(), 0);
            drop(results);
            assert_eq!(pool.available(), 3);
        });
    }

    #[test]
    fn a_datagram_can_be_answered() {
        on_both_paths(|path| {
            let [(mut a, a_domain), (mut b, b_domain)] = both_domains().map(|domain| {
                (QueuePair::builder(&domain).posting_path(path).build_connectionless().unwrap(), domain)
            });
            a.post_receive(Receive::new(Buffer::with_capacity(&a_domain, 4).unwrap())).unwrap();
            b.post_receive(Receive::new(Buffer::with_capacity(&b_domain, 4).unwrap())).unwrap();
            a.post(Datagram::new(&frozen(&a_domain, b"ping"), &a.address(&b.endpoint().unwrap()).unwrap()))
                .unwrap();
            let done = b.wait(PATIENCE).unwrap();
            let sender = *done.sender().unwrap();
            // On InfiniBand it has no global route header, and the LID names the port.
            let gid = (fabric().link_layer == LinkLayer::ETHERNET).then(|| a.endpoint().unwrap().gid());
            assert_eq!((sender.number(), sender.gid(), sender.lid()), (a.number(), gid, near().port().lid()));
            assert_eq!(&done.finish().unwrap()[..], b"ping");
            b.post(Datagram::new(&frozen(&b_domain, b"pong"), &b.address_of(&sender).unwrap())).unwrap();
            let answer = std::iter::repeat_with(|| a.wait(PATIENCE).unwrap()).find(Done::is_receive).unwrap();
            assert_eq!(&answer.finish().unwrap()[..], b"pong");
        });
    }
}

mod with_windows {
    use super::*;

    #[test]
    fn one_window_serves_many_loans() {
        on_both_paths(|path| {
            let (mut a, mut b) = windowed(path);
            let (mut buffer, mut keys) = (a.holding(b"...."), Vec::new());
            for round in 0..4 {
                a.qp.post_receive(Receive::new(())).unwrap();
                let loan = a.qp.lend(buffer, WriteOnly).unwrap();
                assert!(loan.is_window());
                keys.push(loan.remote().key());
                a.qp.post(Bind::new(&loan)).unwrap();
                a.next().check().unwrap();
                b.qp.post(Write::new(
                    &b.frozen(&[b'0' + round]),
                    loan.remote().slice(usize::from(round)..).unwrap(),
                ))
                .unwrap();
                let message = Message::new(());
                b.qp.post(if round % 2 == 0 { message.invalidating(loan.remote()) } else { message })
                    .unwrap();
                let mut proof = a.next();
                if round % 2 == 1 {
                    a.qp.post(Invalidate::new(&loan)).unwrap();
                    proof = a.next();
                }
                buffer = a.qp.reclaim(loan, &proof).unwrap();
            }
            assert_eq!(&buffer[..], b"0123");
            assert!(
                keys.windows(2).all(|pair| pair[0] != pair[1] && pair[0] >> 8 == pair[1] >> 8),
                "{keys:x?}"
            );
        });
    }
}
