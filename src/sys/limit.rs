//! The locked-memory limit.

use std::io;

use rustix::process::{Resource, Rlimit, setrlimit};

use super::result::check;

/// Raises the soft limit to the hard one, and returns that; `None` for unlimited.
pub(crate) fn raise_memlock_limit() -> io::Result<Option<u64>> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // rustix takes it that this call cannot fail, but a sandbox can forbid it.
    // SAFETY: `limit` outlives the call.
    check(unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) })?;
    let maximum = Some(limit.rlim_max).filter(|&bytes| bytes != libc::RLIM_INFINITY);
    if limit.rlim_cur != limit.rlim_max {
        setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum })?;
    }
    Ok(maximum)
}
