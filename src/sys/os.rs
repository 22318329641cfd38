//! C's ways of reporting failure as `io::Result`, and waiting on descriptors.

use std::ffi::{c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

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
    // SAFETY: the location is this thread's own. Clearing it keeps an old value from being blamed.
    unsafe { *libc::__errno_location() = 0 };
    NonNull::new(call()).ok_or_else(last_error)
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

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the descriptor is borrowed, so open, and neither call takes a pointer.
    check(unsafe {
        let flags = libc::fcntl(fd.as_raw_fd(), libc::F_GETFL);
        if flags < 0 { flags } else { libc::fcntl(fd.as_raw_fd(), libc::F_SETFL, flags | libc::O_NONBLOCK) }
    })
}

/// The end of a wait. A timeout too long for the clock never ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub(crate) fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn passed(self) -> bool {
        self.left().is_zero()
    }
}

/// Sleeps until a descriptor is readable, a signal arrives or the time is up; tells which are readable.
pub(crate) fn wait_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Duration,
) -> io::Result<[bool; N]> {
    let mut fds = fds.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    let milliseconds = c_int::try_from(timeout.as_nanos().div_ceil(1_000_000)).unwrap_or(c_int::MAX);
    // SAFETY: the pointer and the count describe one live array.
    if unsafe { libc::poll(fds.as_mut_ptr(), N as libc::nfds_t, milliseconds) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(fds.map(|fd| fd.revents != 0))
}

/// Calls `attempt` until it gives a value, sleeping on `fd` in between. `None` when the time is up.
pub(crate) fn retry_when_readable<T>(
    fd: BorrowedFd<'_>,
    timeout: Duration,
    mut attempt: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let deadline = Deadline::after(timeout);
    loop {
        match attempt()? {
            None if !deadline.passed() => drop(wait_readable([fd], deadline.left())?),
            outcome => return Ok(outcome),
        }
    }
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

fn own(fd: c_int) -> io::Result<OwnedFd> {
    check(fd.min(0))?;
    // SAFETY: both callers pass a descriptor that the kernel has just made.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A non-blocking eventfd.
pub(crate) fn event_counter() -> io::Result<std::fs::File> {
    // SAFETY: the call takes no pointer.
    own(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }).map(Into::into)
}

/// A descriptor that is readable whenever one of `fds` is.
pub(crate) fn any_of(fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let set = own(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })?;
    for fd in fds {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: both descriptors are open and `event` outlives the call.
        check(unsafe { libc::epoll_ctl(set.as_raw_fd(), libc::EPOLL_CTL_ADD, fd.as_raw_fd(), &mut event) })?;
    }
    Ok(set)
}
