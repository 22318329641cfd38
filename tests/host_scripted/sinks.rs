//! On iWARP, the key that opens a read's sink to the peer.

use std::fs::File;
use std::mem;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use safe_rdma::cm::CmId;
use safe_rdma::*;

use crate::posting::Bomb;
use crate::script::*;

/// Runs `test` with a connected queue pair of an iWARP adapter, and returns how many objects are left.
fn on_iwarp(path: PostingPath, test: impl FnOnce(&Rig, QueuePair<'static>, Adapter)) -> i64 {
    with_promised_leaks(|| {
        set("iwarp", 1);
        let (rig, timeout) = (Rig::new(), Duration::from_secs(10));
        let mut id = CmId::resolved(address(), timeout).unwrap();
        let pair = rig.builder().max_segments(2).posting_path(path).build().unwrap();
        let (qp, _) = id.connect(pair, b"", timeout).unwrap();
        let adapter = Adapter::of(&qp);
        test(&rig, qp, adapter);
    })
}

fn without_leaks(test: impl Fn(&Rig, QueuePair<'static>, Adapter)) {
    PATHS.into_iter().for_each(|path| assert_eq!(on_iwarp(path, &test), 0));
}

/// The addresses of every region but the pool's, which is the oldest.
fn open_sinks() -> Vec<Range<usize>> {
    device().registered_memory().into_iter().skip(1).map(|(addresses, _)| addresses).collect()
}

/// Ends a read into a buffer of the pool, and returns that if it can. It calls the last argument just before.
type Ending = fn(&Rig, QueuePair<'static>, Adapter, &dyn Fn()) -> Option<Buffer>;

/// A completion, a failure, a later completion, recycling, a dropped batch, a refused post or batch, and a close.
const ENDINGS: [Ending; 8] = {
    fn read(rig: &Rig) -> Read<Buffer> {
        Read::new(rig.empty(), remote(8))
    }
    fn only(results: impl IntoIterator<Item = Done>) -> Option<Buffer> {
        let [done] = <[Done; 1]>::try_from(Vec::from_iter(results)).unwrap();
        assert!(done.buffer().is_some() || done.check().is_err(), "a read without a buffer succeeded");
        done.into_buffer()
    }
    // Until the buffer is looked at, the queue pair must stay: its destruction would end any key.
    fn checked(buffer: Option<Buffer>) -> Option<Buffer> {
        assert_eq!(open_sinks().len(), usize::from(buffer.is_none()));
        buffer
    }
    [
        |rig, mut qp, adapter, before_the_end| {
            qp.post(read(rig)).unwrap();
            adapter.run();
            before_the_end();
            checked(only(rig.reap(&mut qp)))
        },
        |rig, mut qp, adapter, before_the_end| {
            qp.post(read(rig)).unwrap();
            adapter.execute(sys::IBV_WC_REM_ACCESS_ERR, 0).unwrap();
            before_the_end();
            checked(only(rig.reap(&mut qp)))
        },
        |rig, mut qp, adapter, before_the_end| {
            qp.post(read(rig).signaled(false)).unwrap();
            qp.flush().unwrap();
            adapter.run();
            before_the_end();
            checked(only(rig.reap(&mut qp)))
        },
        |rig, mut qp, adapter, before_the_end| {
            qp.post(read(rig).signaled(false)).unwrap();
            qp.flush().unwrap();
            adapter.run();
            before_the_end();
            let mut free = Vec::new();
            let outcome = qp.complete(rig.poll().remove(0)).unwrap().recycle(&mut free);
            assert_eq!(outcome.is_ok(), free.len() == 1);
            checked(free.pop())
        },
        |rig, mut qp, _, before_the_end| {
            let mut batch = qp.batch(1).unwrap();
            batch.push(read(rig)).unwrap();
            before_the_end();
            drop(batch);
            checked(only(qp.take_done()))
        },
        |rig, mut qp, _, before_the_end| {
            fail_post(0, NAMES_IT, libc::ENOMEM);
            before_the_end();
            checked(qp.post(read(rig)).unwrap_err().into_inner())
        },
        |rig, mut qp, _, before_the_end| {
            let mut batch = qp.batch(1).unwrap();
            batch.push(read(rig)).unwrap();
            fail_post(0, NAMES_IT, libc::ENOMEM);
            before_the_end();
            batch.submit().unwrap_err();
            checked(only(qp.take_done()))
        },
        |rig, mut qp, _, before_the_end| {
            qp.post(read(rig)).unwrap();
            before_the_end();
            checked(only(qp.close().unwrap()))
        },
    ]
};

#[test]
fn a_sink_key_covers_exactly_the_bytes_that_are_read() {
    without_leaks(|rig, mut qp, adapter| {
        let sink = rig.empty().split_off(16).unwrap();
        let start = sink.as_ptr().addr();
        qp.post(Read::new(sink, remote(9))).unwrap();
        assert_eq!(open_sinks(), vec![start..start + 9; 1]);
        assert_eq!(device().newest_access(), sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE);
        adapter.run();
        assert_eq!(rig.reap(&mut qp).remove(0).finish().unwrap()[..], [0xaa; 9]);

        // One key for these would reach beyond the first buffer.
        assert!(qp.post(Read::new([rig.empty(), rig.empty()], remote(Rig::SIZE + 1))).is_err());
        assert!(qp.post(Read::new(rig.empty(), remote(Rig::SIZE + 1))).is_err());
        assert_eq!((open_sinks().len(), rig.out()), (0, 0));
    });
}

#[test]
fn a_sink_key_has_ended_when_its_buffer_returns() {
    for ending in ENDINGS {
        // Only this path can prove that a post was refused.
        let left = on_iwarp(PostingPath::Classic, |rig, qp, adapter| {
            assert!(ending(rig, qp, adapter, &|| ()).is_some())
        });
        assert_eq!(left, 0);
    }
}

#[test]
fn a_sink_whose_key_the_adapter_keeps_never_returns() {
    for ending in ENDINGS {
        on_iwarp(PostingPath::Classic, |rig, qp, adapter| {
            let refuse = || device().node.fail_next(sim::Call::Deregister, libc::EIO);
            assert!(ending(rig, qp, adapter, &refuse).is_none());
            assert_eq!(rig.out(), 1);
        });
    }
}

#[test]
fn a_completion_ends_only_the_sink_keys_up_to_its_own() {
    without_leaks(|rig, mut qp, adapter| {
        (1..=3).for_each(|len| qp.post(Read::new(rig.empty(), remote(len))).unwrap());
        adapter.execute(0, 0).unwrap();
        assert_eq!(rig.reap(&mut qp).len(), 1);
        assert_eq!(open_sinks().iter().map(Range::len).collect::<Vec<_>>(), [2, 3]);
        drop(qp);
        assert_eq!((open_sinks().len(), rig.out()), (0, 0));
    });
}

#[test]
fn a_forgotten_batch_leaks_its_sink_and_disturbs_no_later_read() {
    on_iwarp(PostingPath::Classic, |rig, mut qp, adapter| {
        let mut batch = qp.batch(1).unwrap();
        batch.push(Read::new(rig.empty(), remote(1))).unwrap();
        mem::forget(batch);
        qp.post(Read::new(rig.empty(), remote(2))).unwrap();
        adapter.run();
        assert_eq!(rig.reap(&mut qp).remove(0).finish().unwrap().len(), 2);
        assert_eq!((open_sinks().len(), rig.out()), (0, 1));
    });
}

#[test]
fn a_sink_returns_after_a_reset() {
    without_leaks(|rig, mut qp, _| {
        qp.post(Read::new(rig.empty(), remote(8))).unwrap();
        device().node.unplug();
        assert!(qp.close().unwrap()[0].buffer().is_some());
    });
}

#[test]
fn device_memory_is_a_sink_only_if_peers_may_write_it() {
    without_leaks(|rig, mut qp, adapter| {
        let (fd, plain) = (File::open("/dev/null").unwrap(), DeviceMemoryOptions::new);
        let register = |options| DeviceMemory::with_options(&rig.domain, &fd, 0, 100, &options).unwrap();
        for closed in [plain(), plain().exposed(ReadOnly)].map(register) {
            let error = Error::from(qp.post(Read::new(closed.range(..).unwrap(), remote(100))).unwrap_err());
            assert_eq!((error.kind(), get("posted")), (ErrorKind::InvalidInput, 0));
            assert!(error.help().unwrap().contains("exposed(WriteOnly)"), "{error}");
        }
        let open = register(plain().exposed(WriteOnly));
        qp.post(Read::new(open.range(..).unwrap(), remote(100))).unwrap();
        assert_eq!(adapter.run().len(), 1);
        rig.reap(&mut qp).iter().for_each(|done| done.check().unwrap());
    });
}

#[test]
fn an_arena_that_peers_may_not_write_gets_a_sink_key_that_keeps_it() {
    for (access, refused) in [(true, false), (false, false), (false, true)] {
        let left = on_iwarp(PostingPath::Classic, |rig, mut qp, adapter| {
            let options = if access { ArenaOptions::new().exposed(WriteOnly) } else { ArenaOptions::new() };
            let arena = Arena::from_owner_with(&rig.domain, vec![0u8; 200], &options).unwrap();
            qp.post(Read::new(arena.range(10..).unwrap(), remote(100))).unwrap();
            let start = arena.as_ptr().addr().get();
            assert_eq!(open_sinks()[1..], Vec::from_iter((!access).then_some(start + 10..start + 110)));
            adapter.run();
            set("destroy_countdown", if refused { 0 } else { -1 });
            rig.reap(&mut qp);
            match arena.into_owner::<Vec<u8>>() {
                Ok(bytes) => assert_eq!(
                    (refused, &bytes[9..111]),
                    (false, &[&[0][..], &[0xaa; 100], &[0]].concat()[..])
                ),
                Err(rejected) => assert_eq!((refused, rejected.kind()), (true, ErrorKind::InUse)),
            }
        });
        assert_eq!(left > 0, refused);
    }
}

#[test]
fn a_sink_key_ends_even_if_an_owners_destructor_panics() {
    without_leaks(|rig, mut qp, adapter| {
        let source = Frozen::from_owner(&rig.domain, Bomb(*b"bomb")).unwrap();
        qp.post(Write::new(&source, remote(4)).signaled(false)).unwrap();
        drop(source);
        qp.post(Read::new(rig.empty(), remote(8))).unwrap();
        adapter.run();
        panic::catch_unwind(AssertUnwindSafe(|| rig.reap(&mut qp))).unwrap_err();
        let buffer = qp.take_done().next().unwrap().finish().unwrap();
        assert_eq!((buffer.len(), open_sinks().len()), (8, 0));
    });
}
