//! Memory.

mod atomic {
    use crate::*;
    const _: Atomic = Atomic;
    fn traits(it: Atomic)
        -> impl Access + Clone + Copy + Debug + Default + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod buffer {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Buffer) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn with_capacity<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, capacity: usize)
        -> Result<Buffer> {
        Buffer::with_capacity(domain, capacity)
    }
    fn len(it: &Buffer) -> usize { it.len() }
    fn is_empty(it: &Buffer) -> bool { it.is_empty() }
    fn capacity(it: &Buffer) -> usize { it.capacity() }
    fn clear(it: &mut Buffer) { it.clear() }
    fn truncate(it: &mut Buffer, len: usize) { it.truncate(len) }
    fn set_len(it: &mut Buffer, len: usize) -> Result<()> { it.set_len(len) }
    fn resize(it: &mut Buffer, len: usize, value: u8) -> Result<()> { it.resize(len, value) }
    fn extend_from_slice(it: &mut Buffer, bytes: &[u8]) -> Result<()> { it.extend_from_slice(bytes) }
    fn split_off(it: &mut Buffer, at: usize) -> Result<Buffer> { it.split_off(at) }
    fn split_to(it: &mut Buffer, at: usize) -> Result<Buffer> { it.split_to(at) }
    fn unsplit(it: &mut Buffer, back: Buffer) -> Result<(), Rejected<Buffer>> { it.unsplit(back) }
    fn into_owner<T: 'static>(it: Buffer) -> Result<T, Rejected<Buffer>> { it.into_owner::<T>() }
    fn as_raw(it: &Buffer) -> *mut sys::ibv_mr { it.as_raw() }
    fn expose<A: Access>(it: Buffer, access: A) -> Result<Exposed<A>, Rejected<Buffer>> {
        it.expose::<A>(access)
    }
    fn freeze(it: Buffer) -> Frozen { it.freeze() }
    fn traits(it: Buffer)
        -> impl AsMut<[u8]> + AsRef<[u8]> + Debug + Deref<Target = [u8]> + DerefMut + Registered + Send + Sink
        + Source + Sync + Unpin + bytes::Buf + bytes::BufMut + io::Write {
        it
    }
}

mod buffer_pool {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &BufferPool) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn new<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, count: usize, size: usize)
        -> Result<BufferPool> {
        BufferPool::new(domain, count, size)
    }
    fn with_options<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, count: usize, size: usize,
        options: &MemoryOptions)
        -> Result<BufferPool> {
        BufferPool::with_options(domain, count, size, options)
    }
    fn try_take(it: &BufferPool) -> Option<Buffer> { it.try_take() }
    fn take(it: &BufferPool, timeout: Duration) -> Result<Buffer> { it.take(timeout) }
    fn acquire(it: &BufferPool) -> impl Future<Output = Buffer> + Send { it.acquire() }
    fn count(it: &BufferPool) -> usize { it.count() }
    fn available(it: &BufferPool) -> usize { it.available() }
    fn buffer_size(it: &BufferPool) -> usize { it.buffer_size() }
    fn memory(it: &BufferPool) -> NonNull<[u8]> { it.memory() }
    fn as_raw(it: &BufferPool) -> *mut sys::ibv_mr { it.as_raw() }
    fn traits(it: BufferPool) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod device_memory {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &DeviceMemory) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn new<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, fd: impl AsFd, offset: u64, len:
        usize)
        -> Result<DeviceMemory> {
        DeviceMemory::new(domain, fd, offset, len)
    }
    fn exposed<'pd, 'ctx, A: Access>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, fd: impl AsFd, offset:
        u64, len: usize, access: A)
        -> Result<DeviceMemory> {
        DeviceMemory::exposed::<A>(domain, fd, offset, len, access)
    }
    fn len(it: &DeviceMemory) -> usize { it.len() }
    fn is_empty(it: &DeviceMemory) -> bool { it.is_empty() }
    fn range(it: &DeviceMemory, range: impl RangeBounds<usize>) -> Result<DeviceRange<'_>> { it.range(range) }
    fn remote(it: &DeviceMemory) -> Option<RemoteSlice> { it.remote() }
    fn as_raw(it: &DeviceMemory) -> *mut sys::ibv_mr { it.as_raw() }
    fn traits(it: DeviceMemory) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod device_range {
    use crate::*;
    fn traits<'a>(it: DeviceRange<'a>) -> impl Clone + Copy + Send + Sync + Unpin { it }
    fn traits_2(it: DeviceRange<'_>) -> impl Debug + Registered + Sink + Source { it }
}

mod exposed {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys<A: Access>(it: &Exposed<A>) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn remote<A: Access>(it: &Exposed<A>) -> RemoteSlice { it.remote() }
    fn len<A: Access>(it: &Exposed<A>) -> usize { it.len() }
    fn is_empty<A: Access>(it: &Exposed<A>) -> bool { it.is_empty() }
    fn copy_out<A: Access>(it: &Exposed<A>, offset: usize, out: &mut [u8]) -> Result<()> {
        it.copy_out(offset, out)
    }
    fn copy_in<A: Access>(it: &mut Exposed<A>, offset: usize, bytes: &[u8]) -> Result<()> {
        it.copy_in(offset, bytes)
    }
    fn as_ptr<A: Access>(it: &Exposed<A>) -> NonNull<[u8]> { it.as_ptr() }
    unsafe fn assume_unchanging<A: Access>(it: &Exposed<A>, range: impl RangeBounds<usize>) -> Result<&[u8]> {
        unsafe { it.assume_unchanging(range) }
    }
    fn revoke<A: Access>(it: Exposed<A>) -> Result<Buffer, Rejected<Exposed<A>>> { it.revoke() }
    fn as_raw<A: Access>(it: &Exposed<A>) -> *mut sys::ibv_mr { it.as_raw() }
    fn traits<A: Access>(it: Exposed<A>) -> impl Debug + Send + Sync { it }
    fn traits_2<A: Access + Unpin>(it: Exposed<A>) -> impl Unpin { it }
    fn traits_3(it: Exposed<ReadOnly>) -> impl Deref<Target = [u8]> { it }
}

mod exposed_frozen {
    use crate::*;
    fn remote(it: &ExposedFrozen) -> RemoteSlice { it.remote() }
    fn as_raw(it: &ExposedFrozen) -> *mut sys::ibv_mr { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &ExposedFrozen) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn traits(it: ExposedFrozen) -> impl Debug + Deref<Target = Frozen> + Send + Sync + Unpin { it }
}

mod frozen {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Frozen) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn from_owner<'pd, 'ctx, T: AsRef<[u8]> + Send + 'static>(domain: impl Parent<'pd,
        ProtectionDomain<'ctx>>, owner: T)
        -> Result<Frozen, Rejected<T>> {
        Frozen::from_owner::<T>(domain, owner)
    }
    fn range(it: &Frozen, range: impl RangeBounds<usize>) -> Result<FrozenRange<'_>> { it.range(range) }
    fn expose(it: &Frozen) -> Result<ExposedFrozen> { it.expose() }
    fn thaw(it: Frozen) -> Result<Buffer, Rejected<Frozen>> { it.thaw() }
    fn into_owner<T: 'static>(it: Frozen) -> Result<T, Rejected<Frozen>> { it.into_owner::<T>() }
    fn as_raw(it: &Frozen) -> *mut sys::ibv_mr { it.as_raw() }
    fn traits(it: Frozen) -> impl AsRef<[u8]> + Clone + Debug + Deref<Target = [u8]> + Send + Sync + Unpin {
        it
    }
    fn traits_2(it: &Frozen) -> impl Registered + Source { it }
}

mod frozen_range {
    use crate::*;
    fn traits<'a>(it: FrozenRange<'a>) -> impl Clone + Copy + Send + Sync + Unpin { it }
    fn traits_2(it: FrozenRange<'_>) -> impl Debug + Deref<Target = [u8]> + Registered + Source { it }
}

mod memory_options {
    use crate::*;
    fn new() -> MemoryOptions { MemoryOptions::new() }
    fn alignment(it: MemoryOptions, alignment: usize) -> MemoryOptions { it.alignment(alignment) }
    fn huge_pages(it: MemoryOptions, huge_pages: bool) -> MemoryOptions { it.huge_pages(huge_pages) }
    fn numa_node(it: MemoryOptions, numa_node: u32) -> MemoryOptions { it.numa_node(numa_node) }
    fn on_demand(it: MemoryOptions, on_demand: bool) -> MemoryOptions { it.on_demand(on_demand) }
    fn traits(it: MemoryOptions) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}

mod memory_region {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &MemoryRegion<'_>) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn new<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, len: usize)
        -> Result<MemoryRegion<'pd>> {
        MemoryRegion::new(domain, len)
    }
    fn with_options<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, len: usize, options:
        &MemoryOptions)
        -> Result<MemoryRegion<'pd>> {
        MemoryRegion::with_options(domain, len, options)
    }
    fn from_owner<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd,
        ProtectionDomain<'ctx>>, owner: T)
        -> Result<MemoryRegion<'pd>, Rejected<T>> {
        MemoryRegion::from_owner::<T>(domain, owner)
    }
    fn into_buffer<'pd>(it: MemoryRegion<'pd>) -> Buffer { it.into_buffer() }
    fn as_raw<'pd>(it: &MemoryRegion<'pd>) -> *mut sys::ibv_mr { it.as_raw() }
    fn traits<'pd>(it: MemoryRegion<'pd>) -> impl Debug + Send + Sync + Unpin { it }
    fn traits_2(it: MemoryRegion<'_>) -> impl Deref<Target = [u8]> + DerefMut { it }
}

mod protection_domain {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &ProtectionDomain<'_>) -> *mut rdma_sys::ibv_pd { it.as_rdma_sys() }
    #[cfg(feature = "rdma-sys")]
    unsafe fn from_rdma_sys<'ctx>(context: impl Parent<'ctx, Context>, raw: *mut rdma_sys::ibv_pd)
        -> Result<ProtectionDomain<'ctx>> {
        unsafe { ProtectionDomain::from_rdma_sys(context, raw) }
    }
    fn new<'ctx>(context: impl Parent<'ctx, Context>) -> Result<ProtectionDomain<'ctx>> {
        ProtectionDomain::new(context)
    }
    fn context<'it, 'ctx>(it: &'it ProtectionDomain<'ctx>) -> &'it Context { it.context() }
    fn as_raw<'ctx>(it: &ProtectionDomain<'ctx>) -> *mut sys::ibv_pd { it.as_raw() }
    fn traits<'ctx>(it: ProtectionDomain<'ctx>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: ProtectionDomain<'_>) -> impl Debug { it }
}

mod read_only {
    use crate::*;
    const _: ReadOnly = ReadOnly;
    fn traits(it: ReadOnly)
        -> impl Access + Clone + Copy + Debug + Default + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod read_write {
    use crate::*;
    const _: ReadWrite = ReadWrite;
    fn traits(it: ReadWrite)
        -> impl Access + Clone + Copy + Debug + Default + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod remote_slice {
    use crate::*;
    fn new(address: u64, len: usize, key: u32) -> Result<RemoteSlice> { RemoteSlice::new(address, len, key) }
    fn address(it: &RemoteSlice) -> u64 { it.address() }
    fn len(it: &RemoteSlice) -> usize { it.len() }
    fn is_empty(it: &RemoteSlice) -> bool { it.is_empty() }
    fn key(it: &RemoteSlice) -> u32 { it.key() }
    fn slice(it: &RemoteSlice, range: impl RangeBounds<usize>) -> Result<RemoteSlice> { it.slice(range) }
    fn to_bytes(it: &RemoteSlice) -> [u8; 21] { it.to_bytes() }
    fn from_bytes(bytes: &[u8]) -> Result<RemoteSlice> { RemoteSlice::from_bytes(bytes) }
    const _: usize = RemoteSlice::ENCODED_LEN;
    fn traits(it: RemoteSlice)
        -> impl Clone + Copy + Debug + Default + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
    #[cfg(feature = "serde")]
    fn traits_2(it: RemoteSlice) -> impl serde::Serialize { it }
    #[cfg(feature = "serde")]
    fn traits_3<'de>(it: RemoteSlice) -> impl serde::Deserialize<'de> { it }
}

mod write_only {
    use crate::*;
    const _: WriteOnly = WriteOnly;
    fn traits(it: WriteOnly)
        -> impl Access + Clone + Copy + Debug + Default + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod pinnable_memory {
    fn pinnable_memory() -> Option<u64> { safe_rdma::pinnable_memory() }
}

mod raise_memlock_limit {
    use crate::*;
    fn raise_memlock_limit() -> Result<Option<u64>> { safe_rdma::raise_memlock_limit() }
}

mod access {
    use crate::*;
    fn supertraits(it: impl Access) -> impl Copy + Send + Sync + 'static { it }
}

mod ordering {
    use crate::*;
    fn option(it: MemoryOptions, relaxed: bool) -> MemoryOptions { it.relaxed_ordering(relaxed) }
    fn buffer<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, capacity: usize, options: &MemoryOptions)
        -> Result<Buffer> {
        Buffer::with_options(domain, capacity, options)
    }
    fn region<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, options: &MemoryOptions)
        -> Result<MemoryRegion<'pd>, Rejected<T>> {
        MemoryRegion::from_owner_with(domain, owner, options)
    }
    fn frozen<'pd, 'ctx, T: AsRef<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, options: &MemoryOptions)
        -> Result<Frozen, Rejected<T>> {
        Frozen::from_owner_with(domain, owner, options)
    }
}

mod device_memory_options {
    use crate::*;
    fn new() -> DeviceMemoryOptions { DeviceMemoryOptions::new() }
    fn exposed<A: Access>(it: DeviceMemoryOptions, access: A) -> DeviceMemoryOptions { it.exposed(access) }
    fn relaxed_ordering(it: DeviceMemoryOptions, relaxed: bool) -> DeviceMemoryOptions { it.relaxed_ordering(relaxed) }
    fn with_options<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, fd: impl AsFd, offset: u64,
        len: usize, options: &DeviceMemoryOptions)
        -> Result<DeviceMemory> {
        DeviceMemory::with_options(domain, fd, offset, len, options)
    }
    unsafe fn from_address<'pd, 'ctx, T: Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, address: u64, len: usize, options: &DeviceMemoryOptions)
        -> Result<DeviceMemory, Rejected<T>> {
        unsafe { DeviceMemory::from_address(domain, owner, address, len, options) }
    }
    fn traits(it: DeviceMemoryOptions) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}

mod further_domains {
    use crate::*;
    fn pool<'pd, 'ctx>(it: &BufferPool, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn region<'pd, 'ctx>(it: &MemoryRegion<'_>, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn buffer<'pd, 'ctx>(it: &Buffer, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn frozen<'pd, 'ctx>(it: &Frozen, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn device<'pd, 'ctx>(it: &DeviceMemory, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn arena<'pd, 'ctx>(it: &Arena, domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> Result<()> {
        it.register_with(domain)
    }
    fn remote_in(it: &DeviceMemory, domain: &ProtectionDomain<'_>) -> Result<RemoteSlice> { it.remote_in(domain) }
}

mod owned_pool {
    use crate::*;
    fn from_owner<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, size: usize)
        -> Result<BufferPool, Rejected<T>> {
        BufferPool::from_owner(domain, owner, size)
    }
    fn from_owner_with<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, size: usize, options: &MemoryOptions)
        -> Result<BufferPool, Rejected<T>> {
        BufferPool::from_owner_with(domain, owner, size, options)
    }
}

mod arena {
    use crate::*;
    fn new<'pd, 'ctx, A: Access>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, len: usize, access: A)
        -> Result<Arena> {
        Arena::new(domain, len, access)
    }
    fn with_options<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, len: usize, options: &ArenaOptions)
        -> Result<Arena> {
        Arena::with_options(domain, len, options)
    }
    fn from_owner<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, access: impl Access)
        -> Result<Arena, Rejected<T>> {
        Arena::from_owner(domain, owner, access)
    }
    fn from_owner_with<'pd, 'ctx, T: AsMut<[u8]> + Send + 'static>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
        owner: T, options: &ArenaOptions)
        -> Result<Arena, Rejected<T>> {
        Arena::from_owner_with(domain, owner, options)
    }
    fn into_owner<T: 'static>(it: Arena) -> Result<T, Rejected<Arena>> { it.into_owner::<T>() }
    fn len(it: &Arena) -> usize { it.len() }
    fn is_empty(it: &Arena) -> bool { it.is_empty() }
    fn range(it: &Arena, range: impl RangeBounds<usize>) -> Result<ArenaRange<'_>> { it.range(range) }
    fn remote(it: &Arena) -> Result<RemoteSlice> { it.remote() }
    fn remote_in(it: &Arena, domain: &ProtectionDomain<'_>) -> Result<RemoteSlice> { it.remote_in(domain) }
    fn copy_in(it: &Arena, offset: usize, bytes: &[u8]) -> Result<()> { it.copy_in(offset, bytes) }
    fn copy_out(it: &Arena, offset: usize, out: &mut [u8]) -> Result<()> { it.copy_out(offset, out) }
    fn as_ptr(it: &Arena) -> NonNull<[u8]> { it.as_ptr() }
    fn as_raw(it: &Arena) -> *mut sys::ibv_mr { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Arena) -> *mut rdma_sys::ibv_mr { it.as_rdma_sys() }
    fn traits(it: Arena) -> impl Clone + Debug + Send + Sync + Unpin { it }
    fn range_traits(it: ArenaRange<'_>) -> impl Copy + Debug + Registered + Send + Sink + Source + Sync + Unpin { it }
}

mod arena_options {
    use crate::*;
    fn new() -> ArenaOptions { ArenaOptions::new() }
    fn exposed<A: Access>(it: ArenaOptions, access: A) -> ArenaOptions { it.exposed(access) }
    fn memory(it: ArenaOptions, memory: MemoryOptions) -> ArenaOptions { it.memory(memory) }
    fn traits(it: ArenaOptions) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}
