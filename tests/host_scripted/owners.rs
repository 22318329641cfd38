//! Safe types of the program that misbehave as owners of registered memory.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, thread};

use fastrand::Rng;
use safe_rdma::*;

use crate::script::*;

/// Frees its bytes and makes new ones each time that it is asked for them.
#[derive(Debug, Default)]
struct Moving {
    bytes: Vec<u8>,
    borrows: u32,
}

impl AsMut<[u8]> for Moving {
    fn as_mut(&mut self) -> &mut [u8] {
        self.borrows += 1;
        self.bytes = vec![0; 16 << self.borrows];
        &mut self.bytes
    }
}

/// Panics when it is dropped.
struct Bomb(Vec<u8>);

impl AsRef<[u8]> for Bomb {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        if !thread::panicking() {
            panic::resume_unwind(Box::new(()));
        }
    }
}

fn ignoring_panics(step: impl FnOnce()) {
    let _ = panic::catch_unwind(AssertUnwindSafe(step));
}

/// A second borrow could free the bytes that are registered.
#[test]
fn an_owner_is_asked_for_its_bytes_only_once() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(path);
        let buffer = MemoryRegion::from_owner(&rig.domain, Moving::default()).unwrap().into_buffer();
        qp.post(Read::new(buffer, remote(32))).unwrap();
        adapter.run();
        let buffer = rig.reap(&mut qp).pop().unwrap().finish().unwrap();
        let owner = buffer.into_owner::<Moving>().unwrap();
        assert_eq!((owner.borrows, owner.bytes), (1, vec![0xaa; 32]));
    });
}

/// Fills a batch with writes from bombs, and forgets it, drops it, has it refused or submits it.
fn batch_of_bombs(rig: &Rig, send: &mut SendQueue<'_>, path: PostingPath, random: &mut Rng) {
    let Ok(mut batch) = send.batch(3) else { return };
    for _ in 0..3 {
        // A target of 7 bytes is too short, so some pushes are refused.
        let target = remote(random.usize(7..12));
        ignoring_panics(|| {
            let source = Frozen::from_owner(&rig.domain, Bomb(vec![7; 8])).unwrap();
            drop(batch.push(Write::new(&source, target)));
        });
    }
    match random.u8(..4) {
        0 => mem::forget(batch),
        1 => drop(batch),
        2 if path == PostingPath::Classic => {
            fail_post(random.usize(..3), NAMES_IT, libc::EINVAL);
            drop(batch.submit());
        }
        _ => drop(batch.submit()),
    }
}

/// Wherever the library lets go of a source, a panic may unwind through it. The device and valgrind
/// complain if a source is then freed while a request still names it.
#[test]
fn sources_that_panic_when_dropped_are_never_freed_early() {
    for path in PATHS {
        with_promised_leaks(|| {
            let rig = Rig::new();
            let ((first, first_adapter), (second, second_adapter)) = (rig.pair(path), rig.pair(path));
            let ((mut send, receive), (mut other_send, other_receive)) = (first.split(), second.split());
            let mut random = Rng::with_seed(1);
            for _ in 0..600 {
                match random.u8(..8) {
                    0..3 => ignoring_panics(|| batch_of_bombs(&rig, &mut send, path, &mut random)),
                    3 => mem::swap(&mut send, &mut other_send),
                    4 | 5 => {
                        for seen in first_adapter.run().into_iter().chain(second_adapter.run()) {
                            assert!(seen.data().iter().all(|&byte| byte == 7));
                        }
                    }
                    _ => {
                        for completion in rig.poll() {
                            ignoring_panics(|| {
                                if let Err(foreign) = send.complete(completion).map(mem::forget) {
                                    let completion = foreign.into_inner().unwrap();
                                    drop(other_send.complete(completion).map(Finished::check));
                                }
                            });
                        }
                    }
                }
                fail_no_post();
                touch_regions();
            }
            assert!(get("posted") > 50);
            let halves: [Box<dyn Any>; 4] =
                [Box::new(send), Box::new(other_send), Box::new(receive), Box::new(other_receive)];
            for half in halves {
                ignoring_panics(|| drop(half));
            }
        });
    }
}
