//! The message buffers of one connection.

use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Buffer, BufferPool, ProtectionDomain};

/// Buffers of one size. It grows when all are in use, so holding on to messages never stalls a connection.
pub(crate) struct MessagePool {
    pub(super) domain: Arc<ProtectionDomain<'static>>,
    pools: Vec<BufferPool>,
    pub(super) size: usize,
}

impl MessagePool {
    pub(crate) fn new(domain: &Arc<ProtectionDomain<'static>>, count: usize, size: usize) -> Result<Self> {
        Ok(Self { pools: vec![BufferPool::new(domain, count, size)?], domain: Arc::clone(domain), size })
    }

    pub(crate) fn take(&mut self) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.pools.iter().find_map(BufferPool::try_take) {
                return Ok(buffer);
            }
            self.pools.push(BufferPool::new(&self.domain, self.count().div_ceil(2), self.size)?);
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
        if capacity <= self.size { self.take() } else { Buffer::with_capacity(&self.domain, capacity) }
    }
}
