//! Which keys let the adapter's accesses overtake each other on PCIe. `docs/safety.md` has the argument.
#![forbid(unsafe_code)]

use std::io;

use crate::sys;

/// The flag for a key with these `access` flags, given the program's choice. Without a choice, all is
/// relaxed but what peers write.
pub(super) fn ordering_flag(relaxed: Option<bool>, access: u32) -> u32 {
    let peers_write = access & (sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC) != 0;
    if relaxed.unwrap_or(!peers_write) { sys::IBV_ACCESS_RELAXED_ORDERING } else { 0 }
}

/// Calls `register` with `flags`, and once more without relaxed ordering if a driver may have refused that.
/// The flag only permits, so a strict region does as well.
pub(super) fn strict_if_refused<T>(flags: u32, register: impl Fn(u32) -> io::Result<T>) -> io::Result<T> {
    let strict = flags & !sys::IBV_ACCESS_RELAXED_ORDERING;
    register(flags).or_else(|error| match error.raw_os_error() {
        Some(libc::EINVAL | libc::EOPNOTSUPP) if strict != flags => register(strict),
        _ => Err(error),
    })
}
