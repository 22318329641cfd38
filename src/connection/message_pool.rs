//! The message buffers of one connection.

use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Buffer, BufferPool, MemoryOptions, ProtectionDomain};

/// Buffers of one size. It grows when all are in use, so holding on to messages never stalls a connection.
pub(crate) struct MessagePool {
    pub(super) domain: Arc<ProtectionDomain<'static>>,
    pools: Vec<BufferPool>,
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
        Ok(Self { pools, domain: Arc::clone(domain), size, options })
    }

    pub(crate) fn take(&mut self) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.pools.iter().find_map(BufferPool::try_take) {
                return Ok(buffer);
            }
            let count = self.count().div_ceil(2);
            self.pools.push(BufferPool::with_options(&self.domain, count, self.size, &self.options)?);
        }
    }

    pub(super) fn count(&self) -> usize {
        self.pools.iter().map(BufferPool::count).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.pools.iter().map(|pool| pool.memory().len()).sum()
    }

    /// A buffer for at least `capacity` bytes: one of these if they are large enough.
    pub(super) fn allocate(&mut self, capacity: usize) -> Result<Buffer> {
        if capacity <= self.size {
            self.take()
        } else {
            Buffer::with_options(&self.domain, capacity, &self.options)
        }
    }
}
