//! The raw bindings, for vendor extensions that start from an `as_raw()` pointer.
//!
//! This module follows the headers of the machine that builds it, so it is outside the crate's
//! compatibility promise.

mod handle;
mod os;

#[allow(
    warnings,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    missing_docs,
    missing_debug_implementations
)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

#[doc(hidden)]
pub use bindings::*;
pub(crate) use handle::Handle;
pub(crate) use os::*;
