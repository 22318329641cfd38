//! The bytes that are written, the memory that they are written to, and the comparison of the two.

use safe_rdma::{Exposed, Frozen, MemoryOptions, MemoryRegion, ProtectionDomain, RemoteSlice, WriteOnly};

use crate::common::Result;

/// A prime, so that bytes that land a packet or a page away from their place do not match.
const PERIOD: usize = 65_521;

/// One period of what every write of `size` bytes carries. It has no zero, which new memory is full of.
fn pattern(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(size as u64);
    (0..size.min(PERIOD)).map(|_| random.u8(1..)).collect()
}

pub fn source(domain: &ProtectionDomain, size: usize, options: &MemoryOptions) -> Result<Frozen> {
    let (mut buffer, pattern) =
        (MemoryRegion::with_options(domain, size, options)?.into_buffer(), pattern(size));
    buffer.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
    Ok(buffer.freeze())
}

/// What the peer writes to: one slot for each queue pair.
pub struct Target {
    memory: Exposed<WriteOnly>,
    slot: usize,
    mark: u8,
}

impl Target {
    /// perftest moves small writes about within a `page`, so no slot is smaller than that.
    pub fn new(
        domain: &ProtectionDomain,
        size: usize,
        page: usize,
        slots: usize,
        options: &MemoryOptions,
    ) -> Result<Self> {
        let slot = size.next_multiple_of(page);
        Ok(Self {
            memory: MemoryRegion::with_options(domain, slot * slots, options)?
                .into_buffer()
                .expose(WriteOnly)?,
            slot,
            mark: 0,
        })
    }

    pub fn slot(&self, index: usize) -> Result<RemoteSlice> {
        Ok(self.memory.remote().slice(index * self.slot..(index + 1) * self.slot)?)
    }

    /// Whether a write has landed since the last call. Writes tell their target nothing, so this
    /// leaves a mark in each slot and looks for it the next time. The memory cannot be verified afterwards.
    pub fn was_written(&mut self) -> Result<bool> {
        let (old, mut written) = (self.mark, false);
        // The mark changes, since any one value may be what the peer writes.
        self.mark = old.wrapping_add(1);
        for offset in (0..self.memory.len()).step_by(self.slot) {
            let mut byte = [0];
            self.memory.copy_out(offset, &mut byte)?;
            self.memory.copy_in(offset, &[self.mark])?;
            written |= byte != [old];
        }
        Ok(written)
    }

    /// Whether a write of the pattern has reached every slot.
    pub fn all_written(&self) -> Result<bool> {
        for offset in (0..self.memory.len()).step_by(self.slot) {
            let mut byte = [0];
            self.memory.copy_out(offset, &mut byte)?;
            if byte == [0] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Ends the peer's access, and counts the bytes that are not what writes of `size` bytes leave:
    /// the pattern at the start of each slot, and zeroes behind it.
    pub fn wrong_bytes(self, size: usize) -> Result<u64> {
        let (memory, pattern, zeroes) = (self.memory.revoke()?, pattern(size), vec![0; PERIOD]);
        let differing = |bytes: &[u8], period: &[u8]| -> usize {
            let wrong = bytes.chunks(PERIOD).filter(|chunk| !period.starts_with(chunk));
            wrong.map(|chunk| chunk.iter().zip(period).filter(|(a, b)| a != b).count()).sum()
        };
        let slots = memory.chunks(self.slot).map(|slot| slot.split_at(size.min(slot.len())));
        Ok(
            slots
                .map(|(written, rest)| differing(written, &pattern) + differing(rest, &zeroes))
                .sum::<usize>() as u64,
        )
    }
}
