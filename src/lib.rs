//! Safe RDMA over libibverbs and librdmacm.
#![allow(clippy::field_reassign_with_default, reason = "C structs grow, so they start zeroed")]

pub mod host;

/// Applies `#[cfg(feature = "verbs")]` to each item.
macro_rules! with_verbs {
    ($($item:item)*) => { $(#[cfg(feature = "verbs")] $item)* };
}

#[cfg(feature = "verbs")]
#[macro_use]
mod support;
#[cfg(feature = "verbs")]
pub mod cm;
#[cfg(feature = "verbs")]
mod completion;
#[cfg(feature = "verbs")]
mod device;
#[cfg(feature = "verbs")]
mod error;
#[cfg(feature = "verbs")]
mod interop;
#[cfg(feature = "verbs")]
mod memory;
#[cfg(feature = "verbs")]
pub mod net;
#[cfg(feature = "verbs")]
mod parent;
#[cfg(feature = "verbs")]
mod queue;
#[cfg(feature = "verbs")]
pub mod sys;
#[cfg(feature = "tokio")]
pub mod tokio;

with_verbs! {
    pub use completion::*;
    pub use device::*;
    pub use error::{Error, ErrorKind, Outcome, Rejected, Result, Status};
    pub use memory::*;
    pub use parent::Parent;
    pub use queue::*;
}
