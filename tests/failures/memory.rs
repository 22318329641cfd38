//! The limits on memory.

use std::{ptr, slice};

use safe_rdma::ErrorKind::*;
use safe_rdma::*;

use crate::common::*;

const MIB: u64 = 1 << 20;

fn with_memlock(soft: u64, hard: u64) -> String {
    format!("prlimit --memlock={soft}:{hard} {AS_USER}")
}

fn buffer(domain: &Domain, len: u64) -> Result<Buffer> {
    Buffer::with_capacity(domain, len as usize)
}

#[test]
fn a_low_limit_is_given_with_what_is_pinned() {
    in_child(&with_memlock(8 * MIB, 8 * MIB), || {
        let domain = domain("rxe0");
        let _held = buffer(&domain, 3 * MIB / 2).unwrap();
        let error = buffer(&domain, 16 * MIB).unwrap_err();
        let text = "cannot register 16 MiB of memory: the locked-memory limit is 8 MiB, and 1.5 MiB is already \
                    pinned\nhelp: ";
        says(&error, MemoryLock, &[text, "/etc/security/limits.d"]);
        assert_eq!(numbers(&error), [16 * MIB, 8 * MIB, 3 * MIB / 2].map(Some));
        assert_eq!(error.errno(), Some(libc::ENOMEM));
        assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::OutOfMemory);
    });
}

#[test]
fn pinnable_memory_is_exact() {
    in_child(&with_memlock(MIB + 100, MIB + 100), || {
        let domain = domain("rxe0");
        assert_eq!(pinnable_memory(), Some(MIB));
        let _page = buffer(&domain, 1).unwrap();
        assert_eq!(pinnable_memory(), Some(MIB - 4096));
        says(&buffer(&domain, MIB - 4095).unwrap_err(), MemoryLock, &["in whole pages it takes 1 MiB"]);
        let _rest = buffer(&domain, MIB - 4096).unwrap();
        assert_eq!(pinnable_memory(), Some(0));
    });
}

#[test]
fn exposing_counts_twice_and_gives_the_buffer_back() {
    in_child(&with_memlock(MIB, MIB), || {
        let (bytes, mut buffer) = (pattern(1, 768 << 10), buffer(&domain("rxe0"), 768 << 10).unwrap());
        buffer.extend_from_slice(&bytes).unwrap();
        let (error, buffer) = buffer.expose(ReadOnly).unwrap_err().into_parts();
        says(&error, MemoryLock, &["768 KiB is already pinned", "counts again"]);
        assert!(buffer.unwrap()[..] == bytes);
    });
}

#[test]
fn a_limit_of_zero_is_no_matter_of_permission() {
    in_child(&with_memlock(0, 0), || {
        let error = buffer(&domain("rxe0"), 4096).unwrap_err();
        says(&error, MemoryLock, &["the locked-memory limit is 0 B", "help: "]);
        assert_eq!((numbers(&error), error.errno()), ([4096, 0, 0].map(Some), Some(libc::EPERM)));
    });
}

#[test]
fn a_soft_limit_can_be_raised() {
    in_child(&with_memlock(64 << 10, 4 * MIB), || {
        let domain = domain("rxe0");
        let parts =
            ["limit is 64 KiB", "below the hard one (4 MiB)", "ulimit -S -l 4096", "raise_memlock_limit"];
        says(&buffer(&domain, MIB).unwrap_err(), MemoryLock, &parts);
        let beyond_both = buffer(&domain, 5 * MIB).unwrap_err();
        assert!(!beyond_both.to_string().contains("raise_memlock_limit"), "{beyond_both}");
        assert_eq!([(); 2].map(|()| raise_memlock_limit().unwrap()), [Some(4 * MIB); 2]);
        let _held = buffer(&domain, MIB).unwrap();
        assert_eq!(pinnable_memory(), Some(3 * MIB));
    });
}

#[test]
fn root_has_no_limit() {
    in_child("prlimit --memlock=4096:unlimited", || {
        let _held = buffer(&domain("rxe0"), MIB).unwrap();
        assert_eq!((pinnable_memory(), raise_memlock_limit().unwrap()), (None, None));
    });
}

#[test]
fn root_of_a_user_namespace_is_told_that_its_capability_does_not_count() {
    in_child(&format!("{} unshare -r", with_memlock(MIB, MIB)), || {
        let error = buffer(&domain("rxe0"), 2 * MIB).unwrap_err();
        says(&error, MemoryLock, &["limit is 1 MiB", "CAP_IPC_LOCK does not count inside a user namespace"]);
    });
}

#[test]
fn the_cgroup_limits_objects() {
    let _cgroup = cgroup("rxe0 hca_object=2");
    in_child(&format!("{IN_CGROUP} {AS_USER}"), || {
        let domain = domain("rxe0");
        let _second = buffer(&domain, 1).unwrap();
        for error in [buffer(&domain, 1).unwrap_err(), CompletionQueue::new(domain.context(), 1).unwrap_err()]
        {
            says(&error, OutOfResources, &["RDMA cgroup", "hca_object=2", "job/rdma.max"]);
            assert_eq!((numbers(&error), error.errno()), ([1, 2, 2].map(Some), Some(libc::EAGAIN)));
        }
    });
}

/// A page of zeroes that stays mapped until it is dropped.
struct Page(usize);

impl Page {
    fn new(protection: i32) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), 4096, protection, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self(start.expose_provenance()))
    }
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the page is mapped, and this is called only on readable ones.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.0), 4096) }
    }
}

impl AsMut<[u8]> for Page {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the page is mapped and ours alone. Where it is read-only, nothing writes through this.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.0), 4096) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and no borrow of it outlives `self`.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.0), 4096) };
    }
}

#[test]
fn running_out_of_mappings_names_the_sysctl() {
    let file = "/proc/sys/vm/max_map_count";
    let before = std::fs::read_to_string(file).unwrap();
    let _limit = change(&format!("echo 500 >{file}"), &format!("echo {} >{file}", before.trim()));
    in_child(AS_USER, || {
        let (domain, mut pages) = (domain("rxe0"), Vec::with_capacity(1000));
        // Neighbours with one protection would merge.
        pages.extend([libc::PROT_NONE, libc::PROT_READ].into_iter().cycle().map_while(Page::new));
        let errors =
            [buffer(&domain, 1).unwrap_err(), CompletionQueue::new(domain.context(), 1).unwrap_err()];
        drop(pages);
        for error in errors {
            says(&error, OutOfResources, &["vm.max_map_count is 500", "sysctl vm.max_map_count="]);
            assert!(error.limit() == Some(500) && error.in_use() >= Some(500));
        }
    });
}

#[test]
fn a_read_only_mapping_is_named_and_the_advice_works() {
    let (domain, page) = (domain("rxe0"), Page::new(libc::PROT_READ).unwrap());
    let (error, page) = MemoryRegion::from_owner(&domain, page).unwrap_err().into_parts();
    says(&error, InvalidInput, &["register 4 KiB", "the mapping is read-only", "Frozen::from_owner"]);
    assert_eq!(error.errno(), Some(libc::EFAULT));
    assert_eq!(Frozen::from_owner(&domain, page.unwrap()).unwrap().len(), 4096);
}

#[test]
fn more_than_the_host_has_is_not_blamed_on_the_limit() {
    in_child(&with_memlock(MIB, MIB), || {
        let error = buffer(&domain("rxe0"), 1 << 46).unwrap_err();
        says(&error, OutOfResources, &["allocate 64 TiB", "probably"]);
    });
}
