//! Ordering our accesses against the adapter's. Each function is rdma-core's of the name that it cites, as
//! `util/udma_barrier.h` and `util/mmio.h` have it for x86-64. The direct path is refused on other processors.

pub(crate) const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// Runs a fence instruction, or none. The compiler moves no access to memory across it.
macro_rules! barrier {
    ($instruction:literal) => {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it changes no register and no memory.
        unsafe {
            std::arch::asm!($instruction, options(nostack, preserves_flags));
        }
    };
}

/// `udma_to_device_barrier`: the adapter sees earlier stores to ordinary memory before later ones.
#[inline(always)]
pub(crate) fn to_device() {
    barrier!("");
}

/// `udma_from_device_barrier`: later loads see all that the adapter wrote before what has been loaded.
#[inline(always)]
pub(crate) fn from_device() {
    barrier!("lfence");
}

/// `mmio_wc_start` and `mmio_flush_writes`: every earlier store, to a register too, leaves the processor
/// before any later one.
#[inline(always)]
pub(crate) fn flush_writes() {
    barrier!("sfence");
}

/// `mmio_write64_be`: one store of 8 bytes, which are in the adapter's order already.
///
/// # Safety
/// `register` is mapped and aligned.
#[inline(always)]
pub(crate) unsafe fn write_register(register: *mut u8, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe { register.cast::<u64>().write_volatile(bytes) }
}

/// `mmio_memcpy_x64` for one block: 64 bytes in rising order, which the processor combines into one write.
///
/// # Safety
/// Both have 64 bytes, and are aligned to 16.
#[inline(always)]
pub(crate) unsafe fn write_block(register: *mut u8, block: *const u8) {
    #[cfg(target_arch = "x86_64")]
    type Part = std::arch::x86_64::__m128i;
    #[cfg(not(target_arch = "x86_64"))]
    type Part = u128;
    for index in 0..4 {
        // SAFETY: the caller's promise.
        unsafe { register.cast::<Part>().add(index).write_volatile(block.cast::<Part>().add(index).read()) };
    }
}
