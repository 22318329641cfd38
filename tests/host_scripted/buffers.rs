//! No two buffers share a byte, and none reaches outside its memory.

use std::fs::File;
use std::ops::Bound;
use std::panic::{self, AssertUnwindSafe};

use bytes::BufMut;
use safe_rdma::ErrorKind::{InvalidInput, LimitExceeded};
use safe_rdma::*;

use crate::script::*;

/// Each goes back to the pool by itself, so joined they would overlap the next that is taken.
#[test]
fn neighbours_of_one_pool_do_not_join() {
    scripted(|| {
        let pool = BufferPool::new(domain(), 2, 64).unwrap();
        let mut both = [pool.try_take().unwrap(), pool.try_take().unwrap()];
        both.sort_by_key(|buffer| buffer.as_ptr());
        let [mut front, back] = both;
        assert_eq!(front.as_ptr().wrapping_add(64), back.as_ptr());
        let refusal = front.unsplit(back).unwrap_err();
        assert_eq!((refusal.kind(), front.capacity(), pool.available()), (InvalidInput, 64, 0));
    });
}

#[test]
fn parts_of_neighbours_of_one_pool_do_not_join() {
    scripted(|| {
        let pool = BufferPool::new(domain(), 2, 64).unwrap();
        let mut both = [pool.try_take().unwrap(), pool.try_take().unwrap()];
        both.sort_by_key(|buffer| buffer.as_ptr());
        let [mut front, back] = both.map(|mut whole| whole.split_off(0).unwrap());
        assert_eq!(front.as_ptr().wrapping_add(64), back.as_ptr());
        assert_refused(front.unsplit(back), InvalidInput);
    });
}

/// Joined, the second would be reached after its registration and its owner are gone.
#[test]
fn regions_that_touch_do_not_join() {
    with_promised_leaks(|| {
        let domain = domain();
        let halves: [&mut [u8]; 2] = vec![0; 128].leak().split_at_mut(64).into();
        let [mut front, back] =
            halves.map(|half| MemoryRegion::from_owner(&domain, half).unwrap().into_buffer());
        assert_refused(front.unsplit(back), InvalidInput);
    });
}

#[test]
fn no_call_lengthens_a_buffer_past_its_capacity() {
    scripted(|| {
        let mut buffer = Rig::new().holding(b"four");
        buffer.truncate(Rig::SIZE + 1);
        assert_eq!((buffer.len(), buffer.chunk_mut().len()), (4, Rig::SIZE - 4));
        // SAFETY: `BufMut` lets an implementation panic for a count that is too large, and ours must.
        panic::catch_unwind(AssertUnwindSafe(|| unsafe { buffer.advance_mut(Rig::SIZE - 3) })).unwrap_err();
        assert_eq!(buffer.len(), 4);
    });
}

#[test]
fn a_range_that_is_backwards_or_overflows_is_refused() {
    let all = RemoteSlice::new(0, usize::MAX, 1).unwrap();
    for range in [
        (Bound::Included(5), Bound::Excluded(3)),
        (Bound::Excluded(usize::MAX), Bound::Unbounded),
        (Bound::Unbounded, Bound::Included(usize::MAX)),
    ] {
        assert_refused(all.slice(range), InvalidInput);
    }
}

#[test]
fn exposed_memory_gives_no_reference_past_its_end() {
    scripted(|| {
        let exposed = Rig::new().holding(b"four").expose(ReadWrite).unwrap();
        // SAFETY: no peer writes.
        let [whole, more] = [4, 5].map(|len| unsafe { exposed.assume_unchanging(..len) });
        assert_eq!(whole.unwrap(), b"four");
        assert_refused(more, InvalidInput);
    });
}

/// The program holds references to such bytes.
#[test]
fn memory_exposed_for_reading_cannot_be_written_by_the_adapter() {
    scripted(|| {
        let _exposed = Rig::new().holding(b"four").expose(ReadOnly).unwrap();
        assert_eq!(
            get("last_access"),
            (sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_RELAXED_ORDERING).into()
        );
    });
}

/// Rounding the start up must not leave the mapping.
#[test]
fn regions_aligned_beyond_a_page_are_apart() {
    scripted(|| {
        let (domain, options) = (domain(), MemoryOptions::new().alignment(2 << 20));
        let mut regions = [(); 4].map(|()| MemoryRegion::with_options(&domain, 4096, &options).unwrap());
        (1..).zip(&mut regions).for_each(|(byte, region)| region.fill(byte));
        for (byte, region) in (1..).zip(&regions) {
            assert_eq!((region.as_ptr().addr() % (2 << 20), &region[..]), (0, &[byte; 4096][..]));
        }
    });
}

#[test]
fn sizes_that_overflow_or_cannot_be_mapped_are_refused() {
    scripted(|| {
        let (domain, aligned) = (domain(), |alignment| MemoryOptions::new().alignment(alignment));
        for len in [1 << 63, usize::MAX - 4095] {
            assert_refused(MemoryRegion::with_options(&domain, len, &aligned(8192)), LimitExceeded);
        }
        assert!(MemoryRegion::new(&domain, 1 << 60).unwrap_err().errno().is_some());
        assert_refused(BufferPool::new(&domain, 5, 1 << 62), LimitExceeded);
        assert_refused(BufferPool::with_options(&domain, 1, 1, &aligned(0)), InvalidInput);
    });
}

#[test]
fn device_memory_has_a_real_range_and_no_key_unless_it_is_exposed() {
    scripted(|| {
        let (domain, fd) = (domain(), File::open("/dev/null").unwrap());
        assert_refused(DeviceMemory::new(&domain, &fd, 0, 0), InvalidInput);
        assert_refused(DeviceMemory::new(&domain, &fd, u64::MAX - 4095, 8192), InvalidInput);
        assert_eq!(DeviceMemory::new(&domain, &fd, 0, 8).unwrap().remote(), None);
    });
}
