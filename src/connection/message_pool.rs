//! The message buffers of one connection.

use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Buffer, BufferPool, MemoryOptions, ProtectionDomain};

/// Buffers of one size. It grows when all are in use, so holding on to messages never stalls a connection.
pub(crate) struct MessagePool {
    pub(super) domain: Arc<ProtectionDomain<'static>>,
    pools: Vec<BufferPool>,
    /// Buffers of sent messages, which are used again without a way through their pool and its lock.
    free: Vec<Buffer>,
    pub(super) size: usize,
    pub(super) options: MemoryOptions,
}

impl MessagePool {
    pub(crate) fn new(
        domain: &Arc<ProtectionDomain<'static>>,
        count: usize,
        size: usize,
        options: MemoryOptions,
    ) -> Result<Self> {
        let pools = vec![BufferPool::with_options(domain, count, size, &options)?];
        Ok(Self { pools, free: Vec::with_capacity(count), domain: Arc::clone(domain), size, options })
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Result<Buffer> {
        if let Some(buffer) = self.free.pop() {
            return Ok(buffer);
        }
        for pool in &self.pools {
            if let Some(buffer) = pool.try_take() {
                return Ok(buffer);
            }
        }
        self.grow()
    }

    /// Takes back a buffer from [`allocate`](Self::allocate).
    #[inline]
    pub(super) fn put_back(&mut self, mut buffer: Buffer) {
        if buffer.capacity() == self.size && self.free.len() < self.free.capacity() {
            buffer.clear();
            self.free.push(buffer);
        }
    }

    /// Adds buffers, and takes the first.
    #[cold]
    fn grow(&mut self) -> Result<Buffer> {
        let count = self.count().div_ceil(2);
        self.pools.push(BufferPool::with_options(&self.domain, count, self.size, &self.options)?);
        self.take()
    }

    pub(super) fn count(&self) -> usize {
        self.pools.iter().map(BufferPool::count).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.pools.iter().map(|pool| pool.memory().len()).sum()
    }

    /// A buffer for at least `capacity` bytes: one of these if they are large enough.
    #[inline(always)]
    pub(super) fn allocate(&mut self, capacity: usize) -> Result<Buffer> {
        if capacity <= self.size {
            self.take()
        } else {
            Buffer::with_options(&self.domain, capacity, &self.options)
        }
    }
}
