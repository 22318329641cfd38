//! What C calls return, as Rust values.

use std::ffi::{c_char, c_int};
use std::io;
use std::ptr::NonNull;

/// Reads a return code. Providers use a positive errno, a negative one, or -1 with `errno` set.
pub(crate) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(last_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// Runs a call that reports failure as a null pointer.
pub(crate) fn create<T>(call: impl FnOnce() -> *mut T) -> io::Result<NonNull<T>> {
    // So that an old value is not blamed.
    set_errno(0);
    NonNull::new(call()).ok_or_else(last_error)
}

pub(crate) fn set_errno(errno: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

fn last_error() -> io::Error {
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(0) { io::Error::from_raw_os_error(libc::EIO) } else { error }
}

/// The text in a fixed C array, with control characters escaped.
pub(crate) fn text(array: &[c_char]) -> String {
    let bytes: Vec<u8> = array.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&c| c != 0).collect();
    String::from_utf8_lossy(&bytes).escape_debug().to_string()
}

/// Reads the return code of a call on a non-blocking descriptor: `false` if nothing was there.
pub(crate) fn check_ready(code: c_int) -> io::Result<bool> {
    match check(code) {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}
