//! Memory in several domains, when an adapter refuses to let go of it.

use std::fs::File;
use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

/// Its count tells whether it has been dropped.
#[derive(Debug)]
struct Owner(Vec<u8>, #[allow(dead_code, reason = "it is only counted")] Arc<()>);

impl AsMut<[u8]> for Owner {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn memory_is_freed_only_after_every_domain_has_let_go() {
    for (is_arena, taken_back) in [(false, false), (false, true), (true, false), (true, true)] {
        for refused in 0..=3 {
            let left = with_promised_leaks(|| {
                let count = Arc::new(());
                let (domains, owner) = ([(); 3].map(|()| domain()), Owner(vec![0; 64], Arc::clone(&count)));
                let is_back = if is_arena {
                    let arena = Arena::from_owner_with(&domains[0], owner, &ArenaOptions::new()).unwrap();
                    domains.iter().for_each(|domain| arena.register_with(domain).unwrap());
                    set("destroy_countdown", refused);
                    taken_back && arena.into_owner::<Owner>().is_ok()
                } else {
                    let region = MemoryRegion::from_owner(&domains[0], owner).unwrap();
                    domains.iter().for_each(|domain| region.register_with(domain).unwrap());
                    set("destroy_countdown", refused);
                    taken_back && region.into_buffer().into_owner::<Owner>().is_ok()
                };
                set("destroy_countdown", -1);
                assert_eq!(is_back, taken_back && refused == 3);
                assert_eq!(device().registered_memory().len(), usize::from(refused < 3));
                assert_eq!(Arc::strong_count(&count) > 1, refused < 3);
            });
            assert_eq!(left > 0, refused < 3);
        }
    }
}

#[test]
fn a_dma_buf_is_registered_again_after_its_descriptor_was_closed() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let memory =
            DeviceMemory::exposed(domain(), File::open("/dev/null").unwrap(), 0, 100, ReadOnly).unwrap();
        memory.register_with(&rig.domain).unwrap();
        assert_ne!(memory.remote_in(&rig.domain).unwrap().key(), memory.remote().unwrap().key());
        let (mut qp, adapter) = rig.pair(path);
        for _ in 0..2 {
            qp.post(Read::new(memory.range(..).unwrap(), remote(100))).unwrap();
        }
        drop(memory);
        assert_eq!(adapter.run().len(), 2);
        rig.reap(&mut qp).iter().for_each(|done| done.check().unwrap());
    });
}

#[test]
fn an_arena_is_strict_if_peers_write_it_and_pages_only_for_what_the_adapter_can() {
    scripted(|| {
        let (rig, plain) = (Rig::new(), ArenaOptions::new);
        let relaxed = plain().exposed(ReadWrite).memory(MemoryOptions::new().relaxed_ordering(true));
        for (options, expected) in
            [(plain().exposed(ReadOnly), true), (plain().exposed(WriteOnly), false), (relaxed, true)]
        {
            let arena = Arena::with_options(&rig.domain, 64, &options).unwrap();
            let first = get("last_access") as u32;
            arena.register_with(domain()).unwrap();
            assert_eq!(
                (first & sys::IBV_ACCESS_RELAXED_ORDERING != 0, get("last_access") as u32),
                (expected, first)
            );
        }
        set("unpaged", sys::IBV_ODP_SUPPORT_ATOMIC);
        set("unpaged_datagrams", sys::IBV_ODP_SUPPORT_SEND);
        let (rig, paged) = (Rig::new(), plain().memory(MemoryOptions::new().on_demand(true)));
        let arena = Arena::with_options(&rig.domain, 64, &paged).unwrap();
        assert_refused(Arena::with_options(&rig.domain, 64, &paged.exposed(Atomic)), ErrorKind::Unsupported);
        let mut qp = rig.builder().build_connectionless().unwrap();
        let address = qp.address(&peer()).unwrap();
        assert_refused(qp.post(Datagram::new(arena.range(..).unwrap(), &address)), ErrorKind::Unsupported);
    });
}
