//! What the adapter says about a request, and what that proves.

use super::{Error, ErrorKind};

open_enum! {
    /// The status of a completion.
    #[doc(alias = "ibv_wc_status")]
    Status(u16) {
        SUCCESS = 0, "success";
        LOCAL_LENGTH = 1, "local length error";
        LOCAL_OPERATION = 2, "local queue pair operation error";
        LOCAL_PROTECTION = 4, "local protection error";
        FLUSHED = 5, "flushed";
        WINDOW_BIND = 6, "memory window bind error";
        BAD_RESPONSE = 7, "bad response";
        LOCAL_ACCESS = 8, "local access error";
        REMOTE_INVALID_REQUEST = 9, "remote invalid request";
        REMOTE_ACCESS = 10, "remote access error";
        REMOTE_OPERATION = 11, "remote operation error";
        RETRY_EXCEEDED = 12, "retries exceeded";
        RNR_RETRY_EXCEEDED = 13, "receiver-not-ready retries exceeded";
        REMOTE_ABORT = 16, "remote abort";
        FATAL = 19, "fatal error";
        RESPONSE_TIMEOUT = 20, "response timeout";
        GENERAL = 21, "general error";
    }
}

/// These texts reach programs with queue pairs of their own and programs with connections, so each must
/// serve both.
const LARGER_RECEIVES: &str = "post receive buffers as large as the largest message that the peer sends; \
                               a connection's are as large as its `Options::message_size`";

impl Status {
    #[inline]
    pub(crate) fn from_code(code: u32) -> Self {
        Self(u16::try_from(code).unwrap_or(u16::MAX))
    }

    /// Whether this status shows that the request itself did not succeed.
    fn proves_failure(self) -> bool {
        matches!(self.0, 1 | 2 | 4 | 6 | 8..=11 | 13)
    }

    /// The cause, and what to do about it.
    fn explanation(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::LOCAL_LENGTH => {
                ("the message is longer than the buffer posted for it", Some(LARGER_RECEIVES))
            }
            Self::LOCAL_OPERATION => (
                "the adapter could not carry it out; on Soft-RoCE, a receive says this when its buffer is too short",
                Some(LARGER_RECEIVES),
            ),
            Self::LOCAL_PROTECTION => ("the adapter may not use the local memory", None),
            Self::FLUSHED => (
                "the queue pair had stopped, with no failed request on this side",
                Some(
                    "it was disconnected, its link went down, or the peer broke it with a bad key or request: \
                     see the peer's errors, and `explain` on the connection or the queue pair",
                ),
            ),
            Self::WINDOW_BIND => ("the memory window could not be bound", None),
            Self::BAD_RESPONSE => ("the peer's answer does not fit the request", None),
            Self::LOCAL_ACCESS => ("the peer wrote to memory that is not exposed to it", None),
            Self::REMOTE_INVALID_REQUEST => (
                "the peer refused it: either its queue pair does not allow this operation, or the message does \
                 not fit its path MTU or its receive buffer",
                Some(
                    "check that the message is no longer than the peer takes, that both ends use one MTU, and that a \
                     peer which sets up its own queue pair enables remote access on it",
                ),
            ),
            Self::REMOTE_ACCESS => (
                "the peer refused the remote key: it is wrong or revoked, does not cover the range, or does not \
                 allow this access",
                Some(
                    "the peer must keep the memory exposed or lent, with the access needed, until the request has completed",
                ),
            ),
            Self::REMOTE_OPERATION => (
                "the peer could not carry it out; probably its receive buffer is too short",
                Some(
                    "the peer must post receive buffers as large as the largest message; if it is a connection, raise its `Options::message_size`",
                ),
            ),
            Self::RETRY_EXCEEDED | Self::RESPONSE_TIMEOUT => (
                "the peer did not answer: it has died, closed its queue pair or cannot be reached",
                Some(
                    "if nothing ever got through, run rdma-doctor on both hosts and compare GIDs and partitions",
                ),
            ),
            Self::RNR_RETRY_EXCEEDED => (
                "the peer has no receive posted",
                Some("the peer must post receives ahead of the messages; `net` connections see to that"),
            ),
            _ => ("the adapter reported a failure", Some("the kernel's log (dmesg) may say more")),
        }
    }

    /// The error for `operation`, which ended with this status or was stopped by it.
    pub(crate) fn error(self, operation: impl Into<super::Text>, prefix: &str) -> Error {
        let (cause, help) = self.explanation();
        let cause = format!("{prefix}{cause} (status {}, {self})", self.0);
        let error = Error::new(ErrorKind::RequestFailed, operation, cause).with_status(self);
        help.into_iter().fold(error, Error::with_help)
    }
}

/// What is known about a finished request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded: its own completion, or a later successful one, says so.
    Done,
    /// It failed. Part of its data may have been placed.
    Failed(Status),
    /// It never reached the adapter.
    NotPosted,
    /// It may or may not have taken effect: its retries ran out. Holds its own status.
    Unknown(Status),
    /// It may or may not have taken effect: the queue pair stopped before it was confirmed. Holds
    /// the queue pair's first failure, if there was one.
    Flushed(Option<Status>),
    /// A receive whose completion was passed over for a later one, so what it holds is not known.
    Skipped,
}

impl Outcome {
    /// The outcome of a request that completed with `status`, on a queue pair that first failed with `first`.
    pub(crate) fn of(status: Status, first: Option<Status>) -> Self {
        match status {
            Status::SUCCESS => Self::Done,
            Status::FLUSHED => Self::Flushed(first),
            _ if status.proves_failure() => Self::Failed(status),
            _ => Self::Unknown(status),
        }
    }

    /// Whether the request is known to have succeeded.
    #[inline]
    pub fn is_done(self) -> bool {
        matches!(self, Self::Done)
    }

    /// Whether nothing proves either success or failure.
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Flushed(_) | Self::Skipped)
    }

    /// `Ok` if the request is known to have succeeded.
    ///
    /// # Errors
    /// [`ErrorKind::RequestFailed`], explaining the status or the first failure behind it.
    #[inline]
    pub fn check(self) -> Result<(), Error> {
        if self.is_done() { Ok(()) } else { Err(self.error("complete a request".into())) }
    }

    #[cold]
    pub(crate) fn error(self, operation: super::Text) -> Error {
        match self {
            Self::Failed(status) | Self::Unknown(status) => status.error(operation, ""),
            Self::Flushed(Some(first)) => {
                first.error(operation, "it was flushed after another request failed: ")
            }
            Self::Flushed(None) => Status::FLUSHED.error(operation, ""),
            Self::Skipped => {
                Error::new(ErrorKind::RequestFailed, operation, "a later completion was handed in first")
                    .with_help("hand in the completions of one queue in the order in which they were polled")
            }
            Self::NotPosted | Self::Done => {
                Error::new(ErrorKind::RequestFailed, operation, "it was never posted")
            }
        }
    }
}
