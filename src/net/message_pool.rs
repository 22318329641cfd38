//! The message buffers of one connection.

use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Buffer, BufferPool, ProtectionDomain};

/// Buffers of one size. It grows when all are in use, so holding on to messages never stalls a connection.
pub(super) struct MessagePool {
    pub(super) domain: Arc<ProtectionDomain<'static>>,
    pools: Vec<BufferPool>,
    size: usize,
}

impl MessagePool {
    pub(super) fn new(domain: &Arc<ProtectionDomain<'static>>, count: usize, size: usize) -> Result<Self> {
        Ok(Self { pools: vec![BufferPool::new(domain, count, size)?], domain: Arc::clone(domain), size })
    }

    pub(super) fn take(&mut self) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.pools.iter().find_map(BufferPool::try_take) {
                return Ok(buffer);
            }
            let count = self.pools.iter().map(BufferPool::count).sum::<usize>().div_ceil(2);
            self.pools.push(BufferPool::new(&self.domain, count, self.size)?);
        }
    }

    /// A buffer for at least `capacity` bytes: one of these if they are large enough.
    pub(super) fn allocate(&mut self, capacity: usize) -> Result<Buffer> {
        if capacity <= self.size { self.take() } else { Buffer::with_capacity(&self.domain, capacity) }
    }
}
