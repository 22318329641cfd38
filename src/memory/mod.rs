//! Registered memory: protection domains (PDs), memory regions (MRs) and the buffers in them.
//!
//! # Who may touch the bytes
//!
//! The adapter reads and writes memory behind the compiler's back, so ownership says whose turn it is.
//!
//! | Type | The program | The adapter |
//! |---|---|---|
//! | [`MemoryRegion`], [`Buffer`] | reads and writes | nothing |
//! | a [`Buffer`] moved into a queue | nothing, until it comes back in a [`Done`](crate::Done) | reads or writes |
//! | [`Frozen`] | reads | reads |
//! | [`Exposed`] for [`ReadOnly`] | reads | peers read |
//! | any other [`Exposed`] | copies in and out | peers write at any time |
//! | a [`Loan`](crate::Loan) | nothing, until it is reclaimed | one peer reads or writes |
//! | [`Arena`] | copies in and out | requests and peers read and write at any time |
//! | [`DeviceMemory`] | nothing | reads and writes |
//!
//! A [`BufferPool`] registers many buffers at once. A [`RemoteSlice`] describes a peer's memory.
//!
//! Memory starts in one domain. [`register_with`](MemoryRegion::register_with) adds others, so that the same bytes serve
//! several adapters.

mod access;
mod arena;
mod backing;
mod buffer;
mod cells;
mod device;
mod device_region;
mod domain;
mod exposed;
mod exposed_frozen;
mod frozen;
mod lent;
mod limit;
mod ordering;
mod paging;
mod per_domain;
mod pool;
mod region;
mod registration;
mod remote;
mod sink;
mod thread_domain;
mod waiters;

pub use access::{Access, Atomic, ReadOnly, ReadWrite, WriteOnly};
pub use arena::{Arena, ArenaOptions, ArenaRange};
pub use backing::MemoryOptions;
pub use buffer::Buffer;
pub use device::{DeviceMemory, DeviceMemoryOptions, DeviceRange};
pub(crate) use device_region::DeviceRegion;
pub(crate) use domain::DomainCore;
pub use domain::ProtectionDomain;
pub use exposed::Exposed;
pub use exposed_frozen::ExposedFrozen;
pub use frozen::{Frozen, FrozenRange};
pub(crate) use lent::{Keeper, Lent};
pub use limit::{pinnable_memory, raise_memlock_limit};
pub(crate) use paging::PagedUse;
pub use pool::BufferPool;
pub use region::MemoryRegion;
pub(crate) use registration::{Registration, keys};
pub use remote::RemoteSlice;
pub(crate) use sink::SinkKey;
pub(crate) use thread_domain::ThreadDomain;

use std::ops::{Bound, Range, RangeBounds};

use crate::error::{Error, Result};

/// `range` as plain bounds, if it lies within `len` bytes.
#[inline]
fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    #[cold]
    fn outside(start: usize, end: usize, len: usize) -> Error {
        Error::invalid("take part of a buffer", format!("{start}..{end} is not within its {len} bytes"))
            .with_numbers(end as u64, len as u64)
    }
    let (start, overflow) = match range.start_bound() {
        Bound::Included(&start) => (start, false),
        Bound::Excluded(&start) => start.overflowing_add(1),
        Bound::Unbounded => (0, false),
    };
    let (end, overflow) = match range.end_bound() {
        Bound::Included(&end) => (end.saturating_add(1), overflow || end == usize::MAX),
        Bound::Excluded(&end) => (end, overflow),
        Bound::Unbounded => (len, overflow),
    };
    if !overflow && start <= end && end <= len { Ok(start..end) } else { Err(outside(start, end, len)) }
}
