//! Which regions reach the adapter with relaxed ordering.

use std::fs::File;

use safe_rdma::*;

use crate::script::*;

const CHOICES: [Option<bool>; 3] = [None, Some(true), Some(false)];

fn options(choice: Option<bool>) -> MemoryOptions {
    choice.into_iter().fold(MemoryOptions::new(), MemoryOptions::relaxed_ordering)
}

fn is_relaxed(access: u32) -> bool {
    access & sys::IBV_ACCESS_RELAXED_ORDERING != 0
}

/// Whether the newest region, which `_memory` keeps, is relaxed.
fn newest<T>(_memory: T) -> bool {
    is_relaxed(device().newest_access())
}

fn filled(pool: &BufferPool) -> Buffer {
    let mut buffer = pool.try_take().unwrap();
    buffer.resize(8, 0).unwrap();
    buffer
}

/// Whether the region is relaxed that a peer reaches through a loan.
fn lend(rig: &Rig, windows: bool, buffer: Buffer, access: impl Access) -> bool {
    let (mut qp, adapter) = rig.connect(rig.builder().windows(windows));
    let loan = qp.lend(buffer, access).unwrap();
    qp.post(Bind::new(&loan)).unwrap();
    let bound_over = adapter.run()[0].bound_over;
    assert_eq!(bound_over.is_some(), windows);
    is_relaxed(bound_over.unwrap_or_else(|| device().newest_access()))
}

#[test]
fn memory_that_no_peer_writes_is_relaxed_unless_the_program_says_no() {
    scripted(|| {
        let domain = domain();
        for choice in CHOICES {
            let options = options(choice);
            let relaxed = [
                newest(Buffer::with_options(&domain, 8, &options).unwrap()),
                newest(BufferPool::with_options(&domain, 2, 8, &options).unwrap()),
                newest(MemoryRegion::from_owner_with(&domain, vec![0; 8], &options).unwrap()),
                newest(Frozen::from_owner_with(&domain, "constant", &options).unwrap()),
            ];
            assert_eq!(relaxed, [choice != Some(false); 4]);
        }
    });
}

#[test]
fn what_peers_write_is_strict_unless_the_program_asks() {
    // Soft-RoCE's windows get a region each.
    for (vendor, windows) in [(0x02c9, true), (0x02c9, false), (0xff_ffff, true)] {
        scripted(|| {
            set("vendor", vendor);
            let rig = Rig::new();
            for choice in CHOICES {
                let pool = BufferPool::with_options(&rig.domain, 2, 8, &options(choice)).unwrap();
                let written = [
                    newest(filled(&pool).expose(WriteOnly).unwrap()),
                    newest(filled(&pool).expose(Atomic).unwrap()),
                    lend(&rig, windows, filled(&pool), WriteOnly),
                    lend(&rig, windows, filled(&pool), ReadWrite),
                    lend(&rig, windows, filled(&pool), Atomic),
                ];
                assert_eq!(written, [choice == Some(true); 5]);
                let read = [
                    newest(filled(&pool).expose(ReadOnly).unwrap()),
                    lend(&rig, windows, filled(&pool), ReadOnly),
                ];
                assert_eq!(read, [choice != Some(false); 2]);
            }
        });
    }
}

#[test]
fn a_pool_is_registered_again_for_windows_at_most_once() {
    for (choice, regions) in CHOICES.into_iter().zip([1, 0, 0]) {
        scripted(|| {
            let rig = Rig::new();
            let pool = BufferPool::with_options(&rig.domain, 2, 8, &options(choice)).unwrap();
            let before = get("objects");
            (0..3).for_each(|_| _ = lend(&rig, true, filled(&pool), ReadWrite));
            assert_eq!(get("objects") - before, regions);
        });
    }
}

#[test]
fn a_loan_is_strict_even_if_its_pool_cannot_be_pinned_again() {
    scripted(|| {
        let rig = Rig::new();
        device().node.fail_next(sim::Call::Register, libc::ENOMEM);
        assert_eq!([(); 2].map(|()| lend(&rig, true, filled(&rig.pool), ReadWrite)), [false; 2]);
    });
}

#[test]
fn an_owner_comes_back_only_when_both_of_its_regions_are_gone() {
    for refused in [None, Some(0), Some(1)] {
        with_promised_leaks(|| {
            let rig = Rig::new();
            let buffer = MemoryRegion::from_owner(&rig.domain, vec![7u8; 8]).unwrap().into_buffer();
            let buffer = rig.pair(PostingPath::Classic).0.lend(buffer, ReadWrite).unwrap().revoke().unwrap();
            set("destroy_countdown", refused.unwrap_or(-1));
            assert_eq!(buffer.into_owner::<Vec<u8>>().ok(), refused.is_none().then(|| vec![7; 8]));
        });
    }
}

#[test]
fn a_driver_that_refuses_the_flag_gets_a_strict_region() {
    scripted(|| {
        let domain = domain();
        for errno in [libc::EINVAL, libc::EOPNOTSUPP] {
            device().node.fail_next(sim::Call::Register, errno);
            assert!(!newest(Buffer::with_capacity(&domain, 8).unwrap()));
        }
    });
}

#[test]
fn device_memory_is_strict_unless_the_program_asks() {
    scripted(|| {
        let (domain, fd) = (domain(), File::open("/dev/null").unwrap());
        assert!(!newest(DeviceMemory::new(&domain, &fd, 0, 8).unwrap()));
        let options = DeviceMemoryOptions::new().relaxed_ordering(true).exposed(ReadWrite);
        assert!(newest(DeviceMemory::with_options(&domain, &fd, 0, 8, &options).unwrap()));
    });
}

#[test]
fn a_connection_passes_its_choice_to_all_that_it_allocates() {
    scripted(|| {
        for choice in CHOICES {
            let options = choice.into_iter().fold(net::Options::new(), net::Options::relaxed_ordering);
            let connection = net::Connection::connect_with(address(), &options).unwrap();
            assert_eq!(newest(()), choice != Some(false));
            let mut large = connection.allocate(8192).unwrap();
            assert_eq!(newest(()), choice != Some(false));
            large.resize(8, 0).unwrap();
            assert_eq!(newest(large.expose(ReadWrite).unwrap()), choice == Some(true));
            connection.abort();
        }
    });
}

#[test]
fn pages_cannot_be_chosen_for_memory_that_exists() {
    scripted(|| {
        let plain = MemoryOptions::new;
        for options in [plain().huge_pages(true), plain().numa_node(0), plain().alignment(4096)] {
            let refusal = MemoryRegion::from_owner_with(domain(), vec![1u8], &options).unwrap_err();
            assert_eq!((refusal.kind(), refusal.into_inner()), (ErrorKind::InvalidInput, Some(vec![1])));
        }
    });
}
