//! The raw bindings, for vendor extensions that start from an `as_raw()` pointer.
//!
//! This module follows the headers of the machine that builds it, so it is outside the crate's
//! compatibility promise. With the feature `runtime-loading` it has the items of rdma-core 44 instead,
//! and a function whose library is missing, or too old, fails with `EOPNOTSUPP`.

// The rest of the crate takes only types and constants from the bindings. It calls the two libraries
// through `table`, and an open device's own entry points through `provider`.
mod address;
mod descriptor;
mod handle;
mod limit;
mod mapping;
pub(crate) mod mlx5;
pub(crate) mod provider;
mod reset;
mod result;
mod system;
mod table;

#[cfg(linked)]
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
#[cfg(not(linked))]
mod loaded;
#[cfg(not(linked))]
use loaded as bindings;

pub(crate) use address::{local_addresses, read_address, socket_address};
#[doc(hidden)]
pub use bindings::*;
pub(crate) use descriptor::{any_of, event_counter, retry_when_readable, set_nonblocking, wait_readable};
pub(crate) use handle::Handle;
pub(crate) use limit::raise_memlock_limit;
pub(crate) use mapping::Mapping;
pub(crate) use reset::was_reset;
#[cfg(feature = "sim")]
pub(crate) use result::set_errno;
pub(crate) use result::{check, check_ready, create, text};
pub(crate) use table::{Rdmacm, Verbs};
