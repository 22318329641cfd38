//! Each call that makes or destroys an object fails in turn, and objects go in any order.

use std::any::Any;
use std::fs::File;
use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

/// One object of every sort, with requests in flight.
fn everything() -> Result<Vec<Box<dyn Any>>> {
    let context = Arc::new(Context::open(device().node.name())?);
    let domain = Arc::new(ProtectionDomain::new(&context)?);
    let channel = Arc::new(CompletionChannel::new(&context)?);
    let cq = Arc::new(CompletionQueue::builder(&context, 16).channel(&channel).timestamps(true).build()?);
    let pool = BufferPool::new(&domain, 8, 64)?;
    let take = || {
        let mut buffer = pool.try_take().unwrap();
        buffer.resize(64, 1).map(|()| buffer)
    };
    let frozen = Frozen::from_owner(&domain, vec![1; 64])?;
    let device = DeviceMemory::new(&domain, File::open("/dev/null").unwrap(), 0, 64)?;
    let exposed = MemoryRegion::from_owner(&domain, vec![2; 64])?.into_buffer().expose(ReadWrite)?;
    let shared = Arc::new(SharedReceiveQueue::new(&domain, 2)?);
    shared.post(Receive::new(take()?))?;

    let builder = || QueuePair::builder(&domain).send_depth(4).receive_depth(2);
    let mut qp = builder().completion_queue(&cq).shared_receive_queue(&shared).build()?.connect(&peer())?;
    let loan = qp.lend(take()?, WriteOnly)?;
    qp.post(Bind::new(&loan))?;
    qp.post(Message::new(&frozen))?;
    qp.post(Message::new(device.range(..)?))?;
    qp.post(Read::new(MemoryRegion::from_owner(&domain, vec![3; 64])?.into_buffer(), remote(8)))?;
    let (send, receive) = qp.split();

    let mut datagrams = builder().posting_path(PostingPath::Classic).build_connectionless()?;
    datagrams.join("ff12::1".parse().unwrap(), 0xc001)?;
    let address = datagrams.address(&peer())?;
    datagrams.post(Datagram::new(take()?, &address))?;
    datagrams.post_receive(Receive::new(take()?))?;
    macro_rules! boxed {
        ($($object:ident)*) => { vec![$(Box::new($object)),*] };
    }
    Ok(
        boxed!(context domain channel cq pool frozen device exposed shared loan send receive datagrams address),
    )
}

/// Whether the countdown has struck.
fn struck(countdown: &str) -> bool {
    get(countdown) < 0
}

#[test]
fn a_failed_creation_is_an_error_that_leaves_nothing_behind() {
    let mut failures = 0;
    for call in 0.. {
        let mut reached = false;
        scripted(|| {
            set("create_countdown", call);
            let outcome = everything();
            reached = struck("create_countdown");
            if let Err(error) = outcome {
                assert_eq!(error.errno(), Some(libc::ENOSPC), "call {call}: {error}");
                failures += 1;
            }
        });
        if !reached {
            // Only the extended queue pair and the loan's strict region have another way.
            assert_eq!((failures, call > 20), (call - 2, true));
            break;
        }
    }
}

#[test]
fn a_failed_destruction_leaks_what_it_protects() {
    for call in 0.. {
        let mut reached = false;
        let left = with_promised_leaks(|| {
            let objects = everything().unwrap();
            set("destroy_countdown", call);
            drop(objects);
            reached = struck("destroy_countdown");
        });
        assert_eq!(left > 0, reached, "call {call}");
        if !reached {
            assert!(call > 15);
            break;
        }
    }
}

#[test]
fn objects_can_go_in_any_order() {
    for seed in 0..30 {
        scripted(|| {
            set("slow_flush", seed % 2);
            let mut objects = everything().unwrap();
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut objects);
            for object in objects {
                drop(object);
                touch_regions();
            }
        });
    }
}

#[test]
fn any_object_can_be_forgotten() {
    for index in 0..14 {
        let left = with_promised_leaks(|| std::mem::forget(everything().unwrap().swap_remove(index)));
        assert!(left > 0);
    }
}

#[test]
fn a_refused_close_or_revoke_gives_no_memory_back() {
    with_promised_leaks(|| {
        set("slow_flush", 1);
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Extended);
        let frozen = rig.holding(b"shared").freeze();
        qp.post(Message::new(&frozen)).unwrap();
        qp.post_receive(Receive::new(rig.empty())).unwrap();
        set("destroy_countdown", 0);
        assert_eq!(qp.close().unwrap_err().errno(), Some(libc::EIO));
        assert_eq!(frozen.thaw().unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!((adapter.run()[0].data(), rig.out(), rig.cq.unreserved()), (&b"shared"[..], 2, 64 - 17));

        let shared = SharedReceiveQueue::new(&rig.domain, 1).unwrap();
        shared.post(Receive::new(rig.empty())).unwrap();
        set("destroy_countdown", 0);
        shared.close().unwrap_err();
        let exposed = rig.holding(b"open").expose(ReadWrite).unwrap();
        set("destroy_countdown", 0);
        exposed.revoke().unwrap_err();
        assert_eq!(rig.out(), 4);
    });
}
