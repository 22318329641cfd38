//! Anonymous pages.

use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{self, MapFlags, ProtFlags};

/// Zeroed, writable pages.
///
/// # Invariants
/// `start` and `size` describe a mapping that only this value unmaps.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// The size of the huge pages that are used.
    pub(crate) const HUGE_PAGE: usize = 2 << 20;
    /// The most NUMA nodes that Linux supports.
    pub(crate) const MOST_NODES: usize = 1024;

    pub(crate) fn new(size: usize, huge_pages: bool) -> io::Result<Self> {
        let pages = if huge_pages { MapFlags::HUGETLB | MapFlags::HUGE_2MB } else { MapFlags::empty() };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | pages);
        // SAFETY: the kernel picks the address, so no existing memory changes.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, flags) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?, size })
    }

    /// The first byte, valid while `self` lives.
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Takes the pages from NUMA node `node`, which is below [`MOST_NODES`](Self::MOST_NODES).
    pub(crate) fn bind(&self, node: usize) -> io::Result<()> {
        const BITS: usize = libc::c_ulong::BITS as usize;
        let mut nodes = [0 as libc::c_ulong; Self::MOST_NODES / BITS];
        nodes[node / BITS] = 1 << (node % BITS);
        let (mode, count) = (libc::MPOL_BIND, Self::MOST_NODES + 1);
        // Neither rustix nor the C library wraps `mbind`.
        // SAFETY: the range is our own mapping, and the kernel reads `count - 1` bits of `nodes`.
        let code =
            unsafe { libc::syscall(libc::SYS_mbind, self.start, self.size, mode, nodes.as_ptr(), count, 0) };
        super::result::check(code as i32)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours by the invariant, and no pointer into it is valid after this.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.size) };
    }
}
