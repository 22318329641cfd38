//! Errors that say what was tried, why it failed and what to do.
#![forbid(unsafe_code)]

mod action;
pub(crate) mod explain;
mod kind;
mod rejected;
mod status;

use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use action::Action;
pub use kind::ErrorKind;
pub use rejected::Rejected;
pub use status::{Outcome, Status};

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type Text = Cow<'static, str>;

/// Any failure of this crate.
///
/// It prints as `cannot <operation>: <cause>`, followed by a `help:` line where a fix is known.
/// `Debug` prints the same, so that `main` can return it. The wording may change between releases:
/// programs match on [`kind`](Self::kind) and read the numbers.
///
/// ```
/// use safe_rdma::{Context, ErrorKind};
///
/// let error = Context::open("no-such-device").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NoDevice);
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{}", self.detail())]
// One pointer, so that a `Result<()>` is a register that is tested for zero.
pub struct Error(Arc<Detail>);

#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    operation: Text,
    cause: Text,
    help: Option<Text>,
    errno: Option<i32>,
    status: Option<Status>,
    asked: Option<u64>,
    limit: Option<u64>,
    in_use: Option<u64>,
    private_data: Vec<u8>,
}

impl Detail {
    fn new(kind: ErrorKind, operation: Text, cause: Text) -> Self {
        let (asked, limit, in_use) = (None, None, None);
        Self {
            kind,
            operation,
            cause,
            help: None,
            errno: None,
            status: None,
            asked,
            limit,
            in_use,
            private_data: Vec::new(),
        }
    }
}

impl Error {
    /// The class of failure.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.detail().kind
    }

    /// What was tried, such as `register 16 MiB of memory`.
    pub fn operation(&self) -> &str {
        &self.detail().operation
    }

    /// Why it failed.
    pub fn reason(&self) -> &str {
        &self.detail().cause
    }

    /// What to do about it, where that is known.
    pub fn help(&self) -> Option<&str> {
        self.detail().help.as_deref()
    }

    /// The C library's error number, if a C call failed.
    pub fn errno(&self) -> Option<i32> {
        self.detail().errno
    }

    /// The completion status behind the failure, if there is one.
    pub fn status(&self) -> Option<Status> {
        self.detail().status
    }

    /// The amount that was asked for, if a limit was in the way.
    pub fn asked(&self) -> Option<u64> {
        self.detail().asked
    }

    /// The limit that was in the way.
    pub fn limit(&self) -> Option<u64> {
        self.detail().limit
    }

    /// How much of that limit was already used.
    pub fn in_use(&self) -> Option<u64> {
        self.detail().in_use
    }

    /// What the peer sent with its refusal of a connection; otherwise empty.
    pub fn private_data(&self) -> &[u8] {
        &self.detail().private_data
    }

    #[inline]
    fn detail(&self) -> &Detail {
        &self.0
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, operation: impl Into<Text>, cause: impl Into<Text>) -> Self {
        Self(Arc::new(Detail::new(kind, operation.into(), cause.into())))
    }

    /// Back-pressure is part of normal running, so each queue makes this once and clones it.
    pub(crate) fn full() -> Self {
        Self::new(ErrorKind::QueueFull, Action::Post, "the queue is full")
    }

    #[cold]
    pub(crate) fn invalid(operation: impl Into<Text>, cause: impl Into<Text>) -> Self {
        Self::new(ErrorKind::InvalidInput, operation, cause)
    }

    #[cold]
    pub(crate) fn unsupported(operation: impl Into<Text>, device: &str, feature: &str) -> Self {
        Self::new(ErrorKind::Unsupported, operation, format!("{device} does not support {feature}"))
    }

    /// A failed C call about which nothing more is known.
    #[cold]
    pub(crate) fn os(operation: impl Into<Text>, error: &io::Error) -> Self {
        let errno = error.raw_os_error();
        Self::new(errno.map_or(ErrorKind::Other, ErrorKind::of_errno), operation, error.to_string())
            .with_errno(errno)
    }

    /// A number past its limit; `what` names the number.
    #[cold]
    pub(crate) fn too_large(operation: impl Into<Text>, what: &str, asked: u64, limit: u64) -> Self {
        Self::new(ErrorKind::LimitExceeded, operation, format!("{what} is {asked}, and the limit is {limit}"))
            .with_numbers(asked, limit)
    }

    fn edit(mut self, change: impl FnOnce(&mut Detail)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_help(self, help: impl Into<Text>) -> Self {
        self.edit(|detail| detail.help = Some(help.into()))
    }

    pub(crate) fn with_operation(self, operation: impl Into<Text>) -> Self {
        self.edit(|detail| detail.operation = operation.into())
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|detail| detail.kind = kind)
    }

    pub(crate) fn with_errno(self, errno: Option<i32>) -> Self {
        self.edit(|detail| detail.errno = errno)
    }

    pub(crate) fn with_status(self, status: Status) -> Self {
        self.edit(|detail| detail.status = Some(status))
    }

    pub(crate) fn with_numbers(self, asked: u64, limit: u64) -> Self {
        self.edit(|detail| (detail.asked, detail.limit) = (Some(asked), Some(limit)))
    }

    pub(crate) fn with_in_use(self, in_use: u64) -> Self {
        self.edit(|detail| detail.in_use = Some(in_use))
    }

    pub(crate) fn with_private_data(self, data: &[u8]) -> Self {
        self.edit(|detail| detail.private_data = data.to_vec())
    }
}

/// Refuses `asked` if it is above `limit`; `what` names the number.
#[inline]
pub(crate) fn at_most(operation: impl Into<Text>, what: &str, asked: usize, limit: usize) -> Result<()> {
    if asked > limit { Err(Error::too_large(operation, what, asked as u64, limit as u64)) } else { Ok(()) }
}

/// As [`at_most`], and refuses zero too.
pub(crate) fn one_to(operation: impl Into<Text>, what: &str, asked: usize, limit: usize) -> Result<()> {
    if asked == 0 {
        return Err(Error::invalid(operation, format!("{what} is 0, and must be at least 1")));
    }
    at_most(operation, what, asked, limit)
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.operation, self.cause)?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An error of that kind and nothing more, for a program's own fakes.
///
/// ```
/// use safe_rdma::{Error, ErrorKind};
///
/// assert_eq!(Error::from(ErrorKind::ConnectionLost).kind(), ErrorKind::ConnectionLost);
/// ```
impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, "complete the operation", format!("it failed with the kind {kind:?}"))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind().to_io(), error)
    }
}

/// What follows the version in a byte form of `len` bytes that starts with one.
pub(crate) fn versioned<'a>(
    operation: &'static str,
    bytes: &'a [u8],
    version: u8,
    len: usize,
) -> Result<&'a [u8]> {
    let cause = match bytes {
        [first, ..] if *first != version => {
            format!("its format is version {first}, and this release reads {version}")
        }
        [_, rest @ ..] if bytes.len() == len => return Ok(rest),
        _ => format!("it has {} bytes instead of {len}", bytes.len()),
    };
    Err(Error::new(ErrorKind::Protocol, operation, cause))
}
