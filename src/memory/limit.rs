//! The locked-memory limit, which all registered memory must fit in.
#![forbid(unsafe_code)]

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::sys;

/// Raises the soft locked-memory limit to the hard one, which needs no privilege. Returns the new
/// limit in bytes, or `None` for unlimited.
///
/// The limit belongs to the whole process and passes to its children, so the library never raises
/// it unasked.
///
/// ```
/// safe_rdma::raise_memlock_limit()?;
/// match safe_rdma::pinnable_memory() {
///     Some(bytes) => println!("{bytes} more bytes can be registered"),
///     None => println!("no limit"),
/// }
/// # Ok::<(), safe_rdma::Error>(())
/// ```
///
/// # Errors
/// If a sandbox forbids the system call.
#[doc(alias = "RLIMIT_MEMLOCK", alias = "setrlimit")]
pub fn raise_memlock_limit() -> Result<Option<u64>> {
    sys::raise_memlock_limit().map_err(|error| Error::os("raise the locked-memory limit", &error))
}

/// How many more bytes the locked-memory limit lets this process register now. `None` if no limit
/// applies, or `/proc` cannot be read.
///
/// Registrations count in whole pages, and exposing a buffer counts it a second time. On hardware,
/// queues count too. This reads several files of `/proc`, so keep it out of loops.
#[doc(alias = "VmPin")]
pub fn pinnable_memory() -> Option<u64> {
    let process = Backend::current().ok()?.host(None).process();
    process.memlock().available().map(|bytes| bytes - bytes % process.page_size())
}
