//! What is wrong, or beyond the device, gets a clear error and loses nothing.

use safe_rdma::ErrorKind::{InUse, InvalidInput, LimitExceeded, QueueFull, Unsupported};
use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn a_bad_request_gives_its_buffers_back_and_the_queue_goes_on() {
    on_every_path(|path| {
        let (End { mut qp, domain }, b) = connected_with(path, |builder, _| builder.max_segments(2));
        let exposed = b.holding(&[0; 16]).expose(Atomic).unwrap();
        let remote = exposed.remote();
        let (own, short) = (|| holding(&domain, b"12345678"), remote.slice(..7).unwrap());
        let foreign = || b.holding(b"12345678");
        let mut odd = holding(&domain, b"_12345678");
        let atomic = |result, cause| match has(Features::ATOMICS) {
            true => refused(result, InvalidInput, cause),
            false => refused(result, Unsupported, "does not support atomic operations"),
        };
        let mut returned = vec![
            refused(qp.post(Write::new(own(), short)), InvalidInput, "do not fit the remote memory"),
            refused(qp.post(Read::new(own(), remote)), InvalidInput, "do not fit its buffer"),
            atomic(qp.post(FetchAdd::new(own(), short, 1)), "do not fit the remote word"),
            atomic(qp.post(FetchAdd::new(own(), remote.slice(4..).unwrap(), 1)), "multiple of 8"),
            atomic(qp.post(CompareSwap::new(odd.split_off(1).unwrap(), remote, 0, 1)), "multiple of 8"),
            refused(qp.post(Message::new(foreign())), InvalidInput, "another protection domain"),
            refused(qp.post_receive(Receive::new(foreign())), InvalidInput, "another protection domain"),
        ];
        returned.extend(refused(qp.post(Message::new([own(), own(), own()])), LimitExceeded, "segments"));
        returned.extend(refused(
            qp.post_receive(Receive::new([own(), own(), own()])),
            LimitExceeded,
            "segments",
        ));
        let (ours, theirs) = (own().freeze(), foreign().freeze());
        refused(qp.post(Message::new((&ours, &theirs))), InvalidInput, "another protection domain");
        returned.extend([ours.thaw().unwrap(), theirs.thaw().unwrap()]);
        refused(qp.post(Message::new(&[0; 33])), LimitExceeded, "inline");
        assert!(returned.iter().all(|buffer| &buffer[..] == b"12345678"));

        assert_eq!((qp.in_flight(), qp.room(), qp.receive_room()), (0, 64, 63));
        qp.post(Write::new(returned.swap_remove(0), remote)).unwrap();
        qp.wait(PATIENCE).unwrap().check().unwrap();
        End { qp, domain }.confirm();
        assert_eq!(&exposed.revoke().unwrap()[..], b"12345678\0\0\0\0\0\0\0\0");
    });
}

#[test]
fn a_bad_request_leaves_its_batch_as_it_was() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        (0..2).for_each(|_| b.qp.post_receive(Receive::new(b.empty(8))).unwrap());
        let (buffer, watch) = watched(&a.domain, b"one");
        let (foreign, two, extra) = (b.holding(b"foreign"), a.frozen(b"two"), a.holding(b"extra"));
        fails(a.qp.batch(65), LimitExceeded, "number of requests");
        let mut batch = a.qp.batch(2).unwrap();
        batch.push(Message::new(&buffer.freeze())).unwrap();
        assert_eq!(
            &refused(batch.push(Message::new(foreign)), InvalidInput, "another protection")[..],
            b"foreign"
        );
        batch.push(Message::new(&two)).unwrap();
        assert_eq!(&refused(batch.push(Message::new(extra)), InvalidInput, "already has")[..], b"extra");
        assert!(!watch.freed());
        batch.submit().unwrap();
        assert_eq!([(); 2].map(|()| b.next().finish().unwrap().to_vec()), [b"one", b"two"]);
    });
}

#[test]
fn a_full_queue_pushes_back() {
    on_every_path(|path| {
        let (mut a, _b) = connected_with(path, |builder, _| builder.send_depth(1).receive_depth(1));
        a.qp.post(Write::new((), RemoteSlice::default())).unwrap();
        a.qp.post_receive(Receive::new(())).unwrap();
        let buffer = refused(a.qp.post(Message::new(a.holding(b"waits"))), QueueFull, "full");
        assert_eq!(&refused(a.qp.post_receive(Receive::new(buffer)), QueueFull, "full")[..], b"waits");
        fails(a.qp.batch(1), QueueFull, "full");
    });
}

#[test]
fn results_that_pile_up_are_not_overwritten() {
    on_every_path(|path| {
        let (mut a, _b, [queue, _]) = polled(path, |builder| builder.send_depth(3));
        let write = |tag| Write::new((), RemoteSlice::default()).tag(tag);
        for tag in 0..4 {
            a.qp.post(write(tag)).unwrap();
            let [completion] = completions(&queue);
            drop(a.qp.complete(completion).unwrap());
        }
        refused(a.qp.post(write(4)), InUse, "take_done");
        assert_eq!(a.qp.take_done().map(|done| done.tag()).collect::<Vec<_>>(), [0, 1, 2, 3]);
        a.qp.post(write(4)).unwrap();
    });
}

#[test]
fn what_the_adapter_lacks_is_named() {
    #[track_caller]
    fn needs<T: std::fmt::Debug>(feature: Features, name: &str, result: Result<T>) {
        if has(feature) {
            result.unwrap();
        } else {
            fails(result, Unsupported, name);
        }
    }
    let domain = near().domain();
    assert_eq!(domain.context().capabilities().features, fabric().features);
    let (paging, on_demand) = (Features::ON_DEMAND_PAGING, MemoryOptions::new().on_demand(true));
    needs(paging, "on-demand paging", MemoryRegion::with_options(&domain, 4096, &on_demand));
    needs(paging, "on-demand paging", BufferPool::with_options(&domain, 1, 4096, &on_demand));
    needs(
        Features::TIMESTAMPS,
        "timestamps",
        CompletionQueue::builder(domain.context(), 8).timestamps(true).build(),
    );
    let builder = QueuePair::builder(&domain);
    if fabric().iwarp {
        fails(builder.build_connectionless(), Unsupported, "does not support datagrams (UD)");
        fails(builder.build_unreliable(), Unsupported, "does not support unreliable connections (UC)");
    } else {
        let mut qp = builder.build_connectionless().unwrap();
        needs(Features::MULTICAST, "multicast", qp.join("ff0e::1234".parse().unwrap(), 0));
    }
    match builder.posting_path(PostingPath::Extended).build() {
        Ok(qp) => assert_eq!(qp.posting_path(), fabric().paths[0]),
        Err(error) => {
            says(&error, Unsupported, &["ibv_wr_*"]);
            assert_eq!(fabric().paths, [PostingPath::Classic]);
        }
    }
}

#[test]
fn the_direct_path_is_refused_on_any_other_adapter() {
    let domain = near().domain();
    let queue =
        CompletionQueue::builder(domain.context(), 8).direct(true).build().map(|queue| queue.is_direct());
    let qp = QueuePair::builder(&domain).posting_path(PostingPath::Direct).build();
    for result in [queue, qp.map(|qp| qp.posting_path() == PostingPath::Direct)] {
        match result {
            Ok(is_direct) => assert!(is_direct && fabric().direct),
            Err(error) => {
                says(&error, Unsupported, &["the direct path needs"]);
                assert!(!fabric().direct);
                let cause = if domain.context().device().is_simulated() { "is simulated" } else { "another" };
                if cfg!(target_arch = "x86_64") {
                    says(&error, Unsupported, &[&near().device, cause, "do without"]);
                }
            }
        }
    }
}

#[test]
fn immediate_data_is_refused_on_iwarp_alone() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let exposed = b.holding(b"....").expose(WriteOnly).unwrap();
        (0..3).for_each(|_| b.qp.post_receive(Receive::new(b.empty(4))).unwrap());
        let posted = [
            a.qp.post(Message::new(a.holding(b"kept")).immediate(1)),
            a.qp.post(Write::new(a.holding(b"kept"), exposed.remote()).immediate(1)),
        ];
        for result in posted {
            if fabric().iwarp {
                assert_eq!(&refused(result, Unsupported, "does not support immediate data")[..], b"kept");
            } else {
                assert_eq!((result.is_ok(), b.next().immediate()), (true, Some(1)));
            }
        }
        a.qp.post(Message::new(a.holding(b"next"))).unwrap();
        assert_eq!(&b.next().finish().unwrap()[..], b"next");
    });
}

#[test]
fn sizes_and_options_out_of_range_are_refused() {
    let domain = near().domain();
    let aligned =
        |alignment| MemoryRegion::with_options(&domain, 1, &MemoryOptions::new().alignment(alignment));
    fails(aligned(0), InvalidInput, "power of two");
    fails(aligned(48), InvalidInput, "power of two");
    fails(aligned(4 << 20), LimitExceeded, "alignment");
    fails(MemoryRegion::new(&domain, 0), InvalidInput, "at least 1");
    fails(MemoryRegion::new(&domain, usize::MAX), LimitExceeded, "size");
    fails(BufferPool::new(&domain, 0, 1), InvalidInput, "number of buffers");
    fails(BufferPool::new(&domain, 1, 0), InvalidInput, "size of a buffer");
    fails(BufferPool::new(&domain, usize::MAX, 2), LimitExceeded, "number of buffers");
    fails(BufferPool::new(&domain, 2, usize::MAX), LimitExceeded, "size of a buffer");
    assert_eq!(
        refused(empty(&domain, 3).expose(ReadOnly), InvalidInput, "call `resize` first").capacity(),
        3
    );
    let owner = refused(MemoryRegion::from_owner(&domain, Vec::with_capacity(9)), InvalidInput, "at least 1");
    assert_eq!(owner.capacity(), 9);
}

#[test]
fn a_driver_without_dma_buf_is_named() {
    let domain = near().domain();
    let file = tempfile::tempfile().unwrap();
    fails(DeviceMemory::new(&domain, &file, 0, 4096), Unsupported, &near().device);
    fails(DeviceMemory::exposed(&domain, &file, 0, 4096, ReadWrite), Unsupported, "dma-buf");
}

mod not_iwarp {
    use super::*;

    #[test]
    fn a_datagram_is_limited_by_the_mtu_that_was_asked_for() {
        let domain = near().domain();
        let mut qp = QueuePair::builder(&domain).mtu(Mtu::new(256).unwrap()).build_connectionless().unwrap();
        let address = qp.address(&qp.endpoint().unwrap()).unwrap();
        let (error, buffer) =
            qp.post(Datagram::new(holding(&domain, &[0; 257]), &address)).unwrap_err().into_parts();
        assert_eq!((error.asked(), error.limit(), buffer.unwrap().len()), (Some(257), Some(256), 257));
    }
}
