//! What comes back when the adapter is reset, and every destroy answers `EIO`.

use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

/// The provider's structs leak, but no object is left once the context has closed.
fn with_a_reset(test: impl FnOnce()) {
    assert_eq!(with_promised_leaks(test), 0, "the context was never closed");
}

#[test]
fn every_kind_of_object_gives_its_buffers_back_after_a_reset() {
    with_a_reset(|| {
        let rig = Rig::new();
        let shared = Arc::new(SharedReceiveQueue::new(&rig.domain, 1).unwrap());
        shared.post(Receive::new(rig.empty())).unwrap();
        let (sharing, _) = rig.connect(rig.builder().shared_receive_queue(&shared));
        let mut datagrams = rig.builder().build_connectionless().unwrap();
        let address = datagrams.address(&peer()).unwrap();
        datagrams.post(Datagram::new(rig.holding(b"x"), &address)).unwrap();
        let (mut qp, _) = rig.pair(PostingPath::Extended);
        qp.post_receive(Receive::new(rig.empty())).unwrap();
        qp.post(Read::new(rig.empty(), remote(8))).unwrap();
        let window = qp.lend(rig.holding(b"window"), ReadWrite).unwrap();
        qp.post(Bind::new(&window)).unwrap();
        let (mut plain, _) = rig.connect(rig.builder().windows(false));
        let region = plain.lend(rig.holding(b"region"), ReadWrite).unwrap();
        let exposed = rig.holding(b"exposed").expose(ReadWrite).unwrap();
        let owned = MemoryRegion::from_owner(&rig.domain, vec![7u8]).unwrap().into_buffer();

        device().node.unplug();
        assert_eq!(qp.close().unwrap().iter().filter_map(Done::buffer).count(), 2);
        assert_eq!(window.revoke().unwrap()[..], *b"window");
        assert_eq!(region.revoke().unwrap()[..], *b"region");
        assert_eq!(exposed.revoke().unwrap()[..], *b"exposed");
        assert_eq!(owned.into_owner::<Vec<u8>>().unwrap(), [7]);
        drop((sharing, datagrams, address));
        assert_eq!(Arc::into_inner(shared).unwrap().close().unwrap().len(), 1);
        assert_eq!(rig.out(), 0);
    });
}

/// libibverbs refuses to destroy a channel whose queue it could not destroy.
#[test]
fn a_channel_and_its_context_close_after_a_reset() {
    with_a_reset(|| {
        let context = Context::open(device().node.name()).unwrap();
        let channel = CompletionChannel::new(&context).unwrap();
        let _queue = CompletionQueue::builder(&context, 1).channel(&channel).build().unwrap();
        device().node.unplug();
    });
}

/// mlx5 copies a small message into its buffer during the poll, and purges only a queue pair that it destroys.
#[test]
fn no_poll_writes_a_buffer_that_a_reset_gave_back() {
    with_a_reset(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        qp.post_receive(Receive::new(rig.empty())).unwrap();
        adapter.deliver(5, 8);
        device().node.unplug();
        drop(qp);
        let all: Vec<_> = (0..Rig::BUFFERS).map(|_| rig.holding(b"the next")).collect();
        assert!(rig.poll().is_empty());
        assert!(all.iter().all(|buffer| buffer[..] == *b"the next"));
    });
}

/// That is how bnxt_re says that its firmware has kept the object.
#[test]
fn eio_from_an_adapter_that_still_answers_gives_nothing_back() {
    with_promised_leaks(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        qp.post_receive(Receive::new(rig.empty())).unwrap();
        set("slow_flush", 1);
        device().node.fail_next(sim::Call::Destroy, libc::EIO);
        assert_eq!((qp.close().unwrap_err().errno(), rig.out()), (Some(libc::EIO), 1));
    });
}
