//! No two buffers share a byte, and none reaches outside its memory.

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
        assert_eq!((refusal.kind(), front.capacity(), pool.available()), (ErrorKind::InvalidInput, 64, 0));
    });
}
