use std::{fmt, io};

use super::{Error, ErrorKind};

/// An [`Error`] together with what the call had taken, so that nothing is lost. `?` turns it into
/// an `Error` or an `io::Error` and drops the value. Into `Box<dyn Error>` it goes whole, value and
/// all; put `.map_err(Error::from)` first to let go of a buffer.
pub struct Rejected<T> {
    error: Error,
    value: Option<T>,
}

impl<T> Rejected<T> {
    #[inline]
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self { error, value: Some(value) }
    }

    /// The call cannot give the value back.
    #[inline]
    pub(crate) fn kept(error: Error) -> Self {
        Self { error, value: None }
    }

    pub(crate) fn with_error(self, error: Error) -> Self {
        Self { error, ..self }
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Rejected<U> {
        Rejected { error: self.error, value: self.value.map(change) }
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The error's kind.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// Gives the value back.
    ///
    /// It is `None` only when the adapter may still be using it, which each call's documentation
    /// mentions. The queue then keeps the value until that is over.
    #[inline]
    pub fn into_inner(self) -> Option<T> {
        self.value
    }

    /// The error and the value.
    #[inline]
    pub fn into_parts(self) -> (Error, Option<T>) {
        (self.error, self.value)
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Rejected<T> {}

impl<T> From<Rejected<T>> for Error {
    #[inline]
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> From<Rejected<T>> for io::Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}
