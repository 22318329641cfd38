//! What is out of range or foreign is refused before the provider sees it.

use std::fs::File;

use safe_rdma::ErrorKind::{InvalidInput, LimitExceeded, Unsupported};
use safe_rdma::*;

use crate::script::*;

#[test]
fn a_completion_queue_stays_within_the_devices_limits() {
    scripted(|| {
        set("timestamps", 0);
        let rig = Rig::new();
        let builder = |capacity| CompletionQueue::builder(rig.domain.context(), capacity);
        assert_refused(builder(4097).build(), LimitExceeded);
        assert_refused(builder(8).vector(8).build(), LimitExceeded);
        assert_refused(builder(8).timestamps(true).build(), Unsupported);
        assert_refused(rig.cq.resize(4097), LimitExceeded);
        assert_refused(rig.cq.arm(), InvalidInput);
        assert_refused(rig.domain.context().port(2), InvalidInput);
    });
}

#[test]
fn a_queue_pair_stays_within_the_devices_limits() {
    scripted(|| {
        let domain = domain();
        let builder = || QueuePair::builder(&domain);
        // One slot of the send queue is kept for a flush, and one segment of a datagram for its header.
        assert_refused(builder().send_depth(1024).build(), LimitExceeded);
        assert_refused(builder().receive_depth(1025).build(), LimitExceeded);
        assert_refused(builder().max_segments(5).build(), LimitExceeded);
        assert_refused(builder().max_segments(4).build_connectionless(), LimitExceeded);
    });
}

/// A receive's segments are listed in an array of fixed size.
#[test]
fn a_device_with_many_segments_gets_no_more_than_the_library_has_room_for() {
    scripted(|| {
        set("segments", 256);
        let refusal = Rig::new().builder().max_segments(32).build().unwrap_err();
        assert_eq!((refusal.kind(), refusal.limit()), (LimitExceeded, Some(31)));
    });
}

#[test]
fn objects_of_two_contexts_do_not_mix() {
    scripted(|| {
        let (rig, other) = (Rig::new(), Rig::new());
        let channel = CompletionChannel::new(other.domain.context()).unwrap();
        assert_refused(
            CompletionQueue::builder(rig.domain.context(), 8).channel(&channel).build(),
            InvalidInput,
        );
        assert_refused(rig.builder().completion_queue(&other.cq).build(), InvalidInput);
        let memory = DeviceMemory::new(&other.domain, File::open("/dev/null").unwrap(), 0, 8).unwrap();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        assert_refused(qp.post(Message::new(memory.range(..).unwrap())), InvalidInput);
    });
}

#[test]
fn a_request_stays_within_the_devices_limits() {
    on_both_paths(|path| {
        set("read_segments", 1);
        set("atomics", 0);
        set("longest", 2);
        let rig = Rig::new();
        let (mut qp, _) = rig.connect(rig.builder().posting_path(path).max_segments(2));
        assert_refused(qp.post(Read::new([rig.empty(), rig.empty()], remote(2))), LimitExceeded);
        assert_refused(qp.post(FetchAdd::new(rig.empty(), remote(8), 1)), Unsupported);
        assert_refused(qp.post(Message::new(b"abc")), LimitExceeded);
        let mut list = WriteList::new(&rig.holding(b"abc").freeze());
        list.push(.., remote(3)).unwrap();
        assert_refused(qp.post_list(&mut list), LimitExceeded);
        assert_eq!(get("posted"), 0);
    });
}

/// The adapter writes 8 bytes, whatever the buffer's capacity.
#[test]
fn an_atomic_needs_room_for_its_result() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let short = rig.empty().split_to(7).unwrap();
        assert_refused(qp.post(FetchAdd::new(short, remote(8), 1)), InvalidInput);
    });
}

/// The device complains of a segment that is empty or has 2 GiB.
#[test]
fn no_length_is_cut_down_to_32_bits() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let mut huge = MemoryRegion::new(&rig.domain, (1 << 32) + 1).unwrap().into_buffer();
        let mut list = WriteList::new(&huge.split_to(1 << 32).unwrap().freeze());
        assert_refused(list.push(.., remote(1 << 32)), InvalidInput);
        drop((list, huge));
        qp.post_receive(Receive::new(Buffer::with_capacity(&rig.domain, 1 << 31).unwrap())).unwrap();
    });
}

#[test]
fn a_batch_posts_no_empty_segment_and_an_empty_batch_nothing() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        qp.batch(1).unwrap().submit().unwrap();
        assert_eq!((get("batches"), get("chains")), (0, 0));
        let mut batch = qp.batch(1).unwrap();
        batch.push(Message::new(rig.empty())).unwrap();
        batch.submit().unwrap();
        assert_eq!(adapter.run().iter().map(Seen::data).collect::<Vec<_>>(), [b""]);
    });
}

#[test]
fn a_provider_that_lacks_a_call_that_every_request_needs_posts_the_classic_way() {
    scripted(|| {
        set("sets_segments", 0);
        let rig = Rig::new();
        assert_eq!(rig.connect(rig.builder()).0.posting_path(), PostingPath::Classic);
    });
}

#[test]
fn a_group_that_was_not_joined_is_not_left() {
    scripted(|| {
        let mut qp = Rig::new().builder().build_connectionless().unwrap();
        assert_refused(qp.leave("ff12::1".parse().unwrap(), 0xc001), InvalidInput);
    });
}
