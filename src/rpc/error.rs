use std::{fmt, io};

use crate::error::{Error, ErrorKind};
use crate::memory::Buffer;

/// What a handler fails with. The caller gets its text as the [`reason`](Error::reason) of its error, on one line and cut to
/// fit a message. So put what a caller must tell apart, such as a missing key, in the body of a reply.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Why a call has no reply, whether it may have run, and the buffer that it lent. `?` turns it into an [`Error`] or an
/// `io::Error`, which drops the other two.
pub struct CallError {
    pub(super) error: Error,
    pub(super) may_have_run: bool,
    pub(super) buffer: Option<Buffer>,
}

impl CallError {
    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The kind of that. It is [`RequestFailed`](ErrorKind::RequestFailed) if the handler failed.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// `false` if no handler has seen the call, and none will: it is then safe to repeat, whatever it does. One that
    /// was on its way when the connection ended counts as `true`.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// The buffer that was lent. `None` if the server may still use it, as after a timeout: it is then dropped, and so
    /// returns to its pool, once the server has settled it or the connection has ended.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffer
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.may_have_run { "may have run" } else { "did not run" };
        write!(f, "{}\nnote: the call {note}", self.error)
    }
}

impl fmt::Debug for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CallError {}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        error.error
    }
}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        error.error.into()
    }
}
