//! Arenas, pools in the program's memory, and what several adapters pin.

use crate::*;

const MIB: u64 = 1 << 20;

fn pinned(two: &Two) -> [u64; 2] {
    [&two.a, &two.b].map(Node::pinned_bytes)
}

#[test]
fn memory_is_pinned_once_for_each_adapter_however_many_threads_ask() {
    let two = Two::connectx();
    let (a, b) = (domain(&two.a), domain(&two.b));
    let arena = Arena::new(&a, 16 << 20, ReadWrite).unwrap();
    assert_eq!(pinned(&two), [16 * MIB, 0]);
    let pool = BufferPool::new(&a, 16, 1 << 16).unwrap();
    thread::scope(|scope| {
        for domain in [&a, &b].repeat(4) {
            scope.spawn(|| arena.register_with(&**domain).and(pool.register_with(&**domain)).unwrap());
        }
    });
    assert_eq!(pinned(&two), [17 * MIB; 2]);
    drop((a, b, arena));
    assert_eq!(pinned(&two), [MIB; 2]);
    drop(pool);
    assert_eq!((pinned(&two), two.fabric.objects()), ([0; 2], 0));
}

#[test]
fn a_registration_that_fails_changes_nothing_and_can_be_repeated() {
    let two = Two::connectx();
    let (a, b) = (domain(&two.a), domain(&two.b));
    let (arena, region) = (Arena::new(&a, 8192, ReadOnly).unwrap(), MemoryRegion::new(&a, 8192).unwrap());
    two.b.limit_locked_memory(4096);
    for outcome in [arena.register_with(&b), region.register_with(&b)] {
        says(&outcome.unwrap_err(), ErrorKind::MemoryLock, &["8 KiB"]);
    }
    says(&arena.remote_in(&b).unwrap_err(), ErrorKind::InvalidInput, &["register_with"]);
    let rejected = Arena::from_owner_with(&b, vec![7u8; 8192], &ArenaOptions::new()).unwrap_err();
    assert_eq!((rejected.kind(), rejected.into_inner()), (ErrorKind::MemoryLock, Some(vec![7; 8192])));
    two.b.limit_locked_memory(MIB);
    arena.register_with(&b).and(region.register_with(&b)).unwrap();
    assert_eq!((arena.remote_in(&b).unwrap().len(), pinned(&two)), (8192, [16384; 2]));
}

#[test]
fn each_adapter_is_asked_only_for_what_it_has() {
    let (two, paged) = (Two::connectx(), MemoryOptions::new().on_demand(true));
    let (capable, plain) = (domain(&two.a), domain(&two.fabric.add(Adapter::broadcom())));
    let arena = Arena::with_options(&capable, 64, &ArenaOptions::new().memory(paged.clone())).unwrap();
    let buffer = Buffer::with_options(&capable, 64, &paged).unwrap();
    for outcome in [arena.register_with(&plain), buffer.register_with(&plain)] {
        says(&outcome.unwrap_err(), ErrorKind::Unsupported, &["on-demand"]);
    }
    Buffer::with_capacity(&capable, 64).unwrap().register_with(&plain).unwrap();

    // Its first adapter has no windows, and its second has.
    let (mut near, mut far) = two.ends(|builder| builder);
    let buffer = MemoryRegion::new(&plain, 4).unwrap().into_buffer();
    buffer.register_with(&near.domain).unwrap();
    let loan = near.qp.lend(buffer, WriteOnly).unwrap();
    near.qp.post(Bind::new(&loan)).unwrap();
    near.qp.wait(PATIENCE).unwrap().check().unwrap();
    far.qp.post(Write::new(far.holding(b"lent"), loan.remote())).unwrap();
    far.qp.wait(PATIENCE).unwrap().check().unwrap();
    assert_eq!((loan.is_window(), &loan.revoke().unwrap()[..]), (true, &b"lent"[..]));
}

#[test]
fn an_arena_stays_in_one_fabric() {
    let (one, other) = (Two::connectx(), Two::connectx());
    let arena = Arena::new(domain(&one.a), 64, ReadWrite).unwrap();
    says(&arena.register_with(domain(&other.a)).unwrap_err(), ErrorKind::InvalidInput, &["fabrics"]);
}

#[test]
fn an_arena_gives_its_owner_back_when_nothing_else_has_it() {
    let two = Two::connectx();
    let (mut near, far) = two.ends(|builder| builder);
    let arena = Arena::from_owner_with(&far.domain, vec![1u8; 100], &ArenaOptions::new()).unwrap();
    says(&arena.remote().unwrap_err(), ErrorKind::InvalidInput, &["not exposed"]);
    arena.register_with(&near.domain).unwrap();
    let stays = |rejected: Rejected<Arena>, kind| {
        assert_eq!(rejected.kind(), kind);
        rejected.into_inner().unwrap()
    };
    let arena = stays(arena.into_owner::<String>().unwrap_err(), ErrorKind::InvalidInput);
    stays(arena.clone().into_owner::<Vec<u8>>().unwrap_err(), ErrorKind::InUse);
    let source = far.holding(&[2; 100]).expose(ReadOnly).unwrap();
    near.qp.post(Read::new(arena.range(..).unwrap(), source.remote()).tag(1)).unwrap();
    let arena = stays(arena.into_owner::<Vec<u8>>().unwrap_err(), ErrorKind::InUse);
    near.qp.wait(PATIENCE).unwrap().check().unwrap();
    let objects = two.fabric.objects();
    assert_eq!((arena.into_owner::<Vec<u8>>().unwrap(), two.fabric.objects()), (vec![2; 100], objects - 2));
}

/// The bytes of a `Vec` from the first whose address is `skew` above a multiple of 64.
#[derive(Debug)]
struct Skewed {
    bytes: Vec<u8>,
    skew: usize,
}

impl Skewed {
    fn new(skew: usize, len: usize) -> Self {
        Self { bytes: vec![0; 64 + len], skew }
    }
}

impl AsMut<[u8]> for Skewed {
    fn as_mut(&mut self) -> &mut [u8] {
        let (start, len) = (self.skew.wrapping_sub(self.bytes.as_ptr().addr()) % 64, self.bytes.len() - 64);
        &mut self.bytes[start..][..len]
    }
}

#[test]
fn threads_copy_into_neighbouring_bytes_of_an_arena() {
    let two = Two::connectx();
    let arena = Arena::from_owner_with(domain(&two.a), Skewed::new(5, 21), &ArenaOptions::new()).unwrap();
    thread::scope(|scope| {
        for (index, arena) in (0..3).zip([&arena; 3]) {
            scope.spawn(move || arena.copy_in(usize::from(index) * 7, &[index + 1; 7]).unwrap());
        }
    });
    for outcome in
        [arena.copy_in(21, b"x"), arena.copy_out(usize::MAX, &mut [0]), arena.range(..22).map(drop)]
    {
        says(&outcome.unwrap_err(), ErrorKind::InvalidInput, &["21 bytes"]);
    }
    assert_eq!(arena.into_owner::<Skewed>().unwrap().as_mut(), [[1; 7], [2; 7], [3; 7]].concat());
}

#[test]
fn a_pool_has_as_many_aligned_buffers_as_fit_its_owner() {
    let two = Two::connectx();
    let domain = domain(&two.a);
    for (skew, len, alignment, count) in [(0, 100, 64, 1), (1, 290, 64, 1), (1, 291, 64, 2), (1, 300, 1, 3)] {
        let options = MemoryOptions::new().alignment(alignment);
        let pool = BufferPool::from_owner_with(&domain, Skewed::new(skew, len), 100, &options).unwrap();
        let mut starts = Vec::from_iter(std::iter::from_fn(|| pool.try_take()));
        starts.sort_by_key(|buffer| buffer.as_ptr());
        let mut free = pool.memory().addr().get();
        assert_eq!((pool.count(), starts.len()), (count, count));
        for buffer in &starts {
            assert_eq!((buffer.as_ptr().addr(), buffer.capacity()), (free.next_multiple_of(alignment), 100));
            free = buffer.as_ptr().addr() + 100;
        }
        assert!(free <= pool.memory().addr().get() + len);
        says(
            starts.remove(0).into_owner::<Skewed>().unwrap_err().error(),
            ErrorKind::InvalidInput,
            &["pool"],
        );
    }
    for (size, cause) in [(100, "162 bytes hold no buffer of 100"), (0, "the size of a buffer")] {
        let (error, owner) =
            BufferPool::from_owner(&domain, Skewed::new(1, 162), size).unwrap_err().into_parts();
        says(&error, ErrorKind::InvalidInput, &[cause]);
        assert_eq!((owner.unwrap().as_mut().len(), two.a.pinned_bytes()), (162, 0));
    }
}
