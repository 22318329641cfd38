//! Features that Soft-RoCE lacks, and devices that lack what it has.

use std::fs::File;
use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

#[test]
fn a_device_without_extended_verbs_or_windows_does_the_same_work() {
    scripted(|| {
        set("extended", 0);
        set("windows", 0);
        let rig = Rig::new();
        let insisting = rig.builder().posting_path(PostingPath::Extended).build();
        assert_eq!(insisting.unwrap_err().kind(), ErrorKind::Unsupported);
        let stamped = CompletionQueue::builder(rig.domain.context(), 8).timestamps(true).build();
        assert_eq!(stamped.unwrap_err().kind(), ErrorKind::Unsupported);

        let (mut qp, adapter) = rig.connect(rig.builder());
        let loan = qp.lend(rig.holding(b"lent"), ReadOnly).unwrap();
        assert_eq!((qp.posting_path(), loan.is_window()), (PostingPath::Classic, false));
        let mut batch = qp.batch(3).unwrap();
        batch.push(Bind::new(&loan)).unwrap();
        batch.push(Message::new(b"key")).unwrap();
        batch.push(Invalidate::new(&loan)).unwrap();
        batch.submit().unwrap();
        assert_eq!(adapter.run().iter().map(Seen::data).collect::<Vec<_>>(), [&b""[..], b"key", b""]);
        let proof = rig.reap(&mut qp).pop().unwrap();
        assert_eq!(&qp.reclaim(loan, &proof).unwrap()[..], b"lent");
    });
}

#[test]
fn broadcom_adapters_post_the_classic_way() {
    scripted(|| {
        assert_eq!(Rig::new().builder().build().unwrap().posting_path(), PostingPath::Extended);
        set("vendor", 0x14e4);
        assert_eq!(Rig::new().builder().build().unwrap().posting_path(), PostingPath::Classic);
    });
}

#[test]
fn only_soft_roce_is_kept_from_seven_retries() {
    for (vendor, retries) in [(0x02c9, 7), (0xff_ffff, 6)] {
        scripted(|| {
            set("vendor", vendor);
            assert_eq!(attributes(&Rig::new().pair(PostingPath::Classic).0).retry_cnt, retries);
        });
    }
}

#[test]
fn only_soft_roce_needs_to_be_asked_for_windows() {
    for (vendor, by_default) in [(0x02c9, true), (0xff_ffff, false)] {
        scripted(|| {
            set("vendor", vendor);
            let rig = Rig::new();
            let is_window =
                |builder| rig.connect(builder).0.lend(rig.holding(b"x"), ReadOnly).unwrap().is_window();
            assert_eq!([rig.builder(), rig.builder().windows(true)].map(is_window), [by_default, true]);
        });
    }
}

#[test]
fn the_inline_limit_is_found_whether_the_provider_refuses_or_grants_less() {
    on_both_paths(|path| {
        set("most_inline", 48);
        let rig = Rig::new();
        for (clamps, asked) in [(0, 200), (1, 200), (0, usize::MAX), (1, 1 << 32)] {
            set("clamps_inline", clamps);
            let error = rig.builder().posting_path(path).max_inline(asked).build().unwrap_err();
            assert_eq!(
                (error.kind(), error.asked(), error.limit()),
                (ErrorKind::LimitExceeded, Some(asked as u64), Some(48))
            );
            rig.builder().posting_path(path).max_inline(48).build().unwrap();
        }
    });
}

#[test]
fn timestamps_come_with_successful_completions() {
    for hides_lid in [false, true] {
        scripted(|| {
            set("stamps_hide_lid", hides_lid);
            let rig = Rig::with(|builder| builder.timestamps(true));
            let mut qp = rig.builder().build_connectionless().unwrap();
            let adapter = Adapter::of(&qp);
            (0..3).for_each(|_| qp.post_receive(Receive::new(rig.empty())).unwrap());
            adapter.deliver(1, 41);
            adapter.deliver(2, 42);
            qp.stop().unwrap();
            // A small scratch leaves entries waiting in the library.
            let mut scratch = Scratch::new(2);
            let polled: Vec<_> = (0..3).map(|_| rig.cq.poll(&mut scratch).unwrap().next().unwrap()).collect();
            assert_eq!(
                polled.iter().map(Completion::timestamp).collect::<Vec<_>>(),
                [Some(1001), Some(1002), None]
            );
            let done = qp.complete(polled.into_iter().next().unwrap()).unwrap().next().unwrap();
            assert_eq!(done.sender().unwrap().lid(), if hides_lid { 0 } else { 9 });
            assert_eq!(done.finish().unwrap()[..], [1]);
        });
    }
}

#[test]
fn device_memory_is_never_touched_by_the_processor_and_outlives_its_requests() {
    on_both_paths(|path| {
        let (rig, fd) = (Rig::new(), File::open("/dev/null").unwrap());
        let (mut qp, adapter) = rig.pair(path);
        let memory = DeviceMemory::exposed(&rig.domain, &fd, 4096, 200, ReadOnly).unwrap();
        assert_eq!(get("last_access"), (sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_READ).into());
        assert_eq!(memory.remote().map(|remote| (remote.address(), remote.len())), Some((4096, 200)));
        let all = memory.range(..).unwrap();
        assert_eq!(qp.post(Read::new(all, remote(64))).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(qp.post_receive(Receive::new(all)).unwrap_err().kind(), ErrorKind::InvalidInput);
        qp.post(Read::new(all, remote(65))).unwrap();
        qp.post(Write::new(memory.range(..8).unwrap(), remote(8))).unwrap();
        let objects = get("objects");
        drop(memory);
        assert_eq!(adapter.run().iter().map(|seen| seen.data().len()).collect::<Vec<_>>(), [65, 8]);
        assert_eq!(get("objects"), objects);
        assert_eq!((rig.reap(&mut qp).len(), get("objects")), (2, objects - 1));

        set("dma_buf", 0);
        assert_eq!(DeviceMemory::new(&rig.domain, &fd, 0, 8).unwrap_err().kind(), ErrorKind::Unsupported);
    });
}

/// The heap stands in for a GPU.
#[test]
fn the_owner_of_memory_at_an_address_lives_until_the_adapter_lets_go() {
    for refused in [false, true] {
        with_promised_leaks(|| {
            let (rig, bytes) = (Rig::new(), Arc::new([7u8; 100]));
            let (mut qp, adapter) = rig.pair(PostingPath::Classic);
            let (address, options) = (bytes.as_ptr().expose_provenance() as u64, DeviceMemoryOptions::new());
            // SAFETY: the owner keeps the bytes, and the only request reads them.
            let register =
                |owner| unsafe { DeviceMemory::from_address(&rig.domain, owner, address, 100, &options) };
            device().node.fail_next(sim::Call::Register, libc::EFAULT);
            let refusal = register(Arc::clone(&bytes)).unwrap_err();
            assert!(refusal.to_string().contains("nvidia_peermem is not loaded"), "{refusal}");

            let memory = register(refusal.into_inner().unwrap()).unwrap();
            assert!(memory.remote().is_none());
            qp.post(Write::new(memory.range(..8).unwrap(), remote(8)).tag(1)).unwrap();
            drop(memory);
            assert_eq!((adapter.run()[0].data(), Arc::strong_count(&bytes)), (&[7; 8][..], 2));
            set("destroy_countdown", if refused { 0 } else { -1 });
            assert_eq!((rig.reap(&mut qp).len(), Arc::strong_count(&bytes)), (1, 1 + usize::from(refused)));
        });
    }
}

#[test]
fn no_segment_is_empty_or_has_the_top_bit_set() {
    on_both_paths(|path| {
        set("longest", 1u32 << 31);
        let rig = Rig::new();
        let (mut qp, adapter) = rig.connect(rig.builder().posting_path(path).max_segments(3));
        let huge = DeviceMemory::new(&rig.domain, File::open("/dev/null").unwrap(), 0, 1 << 31).unwrap();
        let refusal = qp.post(Message::new(huge.range(..).unwrap())).unwrap_err();
        assert_eq!(refusal.error().limit(), Some((1 << 31) - 1));
        qp.post(Message::new(rig.empty())).unwrap();
        qp.post(Message::new(b"")).unwrap();
        qp.post(Message::new((rig.empty(), rig.holding(b"only"), rig.empty()))).unwrap();
        qp.post(Read::new([rig.empty(), rig.empty()], remote(0))).unwrap();
        qp.post_receive(Receive::new(rig.empty().split_to(0).unwrap())).unwrap();
        assert_eq!(adapter.run().iter().map(Seen::data).collect::<Vec<_>>(), [&b""[..], b"", b"only", b""]);
    });
}

#[test]
fn on_demand_paging_is_asked_for_only_where_it_exists() {
    scripted(|| {
        let options = MemoryOptions::new().on_demand(true);
        let on_demand = || get("last_access") & i64::from(sys::IBV_ACCESS_ON_DEMAND) != 0;
        let _pinned = MemoryRegion::new(domain(), 4096).unwrap();
        assert!(!on_demand());
        let region = MemoryRegion::with_options(domain(), 4096, &options).unwrap();
        assert!(on_demand());
        let _exposed = region.into_buffer().expose(ReadWrite).unwrap();
        assert!(on_demand());
        set("on_demand", 0);
        assert_eq!(
            MemoryRegion::with_options(domain(), 4096, &options).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    });
}
