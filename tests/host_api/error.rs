//! Errors.

use crate::*;

mod error {
    use crate::*;
    fn kind(it: &Error) -> ErrorKind { it.kind() }
    fn operation(it: &Error) -> &str { it.operation() }
    fn reason(it: &Error) -> &str { it.reason() }
    fn help(it: &Error) -> Option<&str> { it.help() }
    fn errno(it: &Error) -> Option<i32> { it.errno() }
    fn status(it: &Error) -> Option<Status> { it.status() }
    fn asked(it: &Error) -> Option<u64> { it.asked() }
    fn limit(it: &Error) -> Option<u64> { it.limit() }
    fn in_use(it: &Error) -> Option<u64> { it.in_use() }
    fn private_data(it: &Error) -> &[u8] { it.private_data() }
    fn traits(it: Error) -> impl Clone + Debug + Display + Send + Sync + Unpin + std::error::Error { it }
    fn traits_2<T>(it: Error) -> impl From<Rejected<T>> { it }
    fn traits_3(it: io::Error) -> impl From<Error> { it }
    fn traits_4(it: Error) -> impl From<ErrorKind> { it }
}

mod error_kind {
    use crate::*;
    fn variants(it: ErrorKind) {
        match it {
            ErrorKind::NoDevice | ErrorKind::DeviceGone | ErrorKind::PermissionDenied | ErrorKind::PortDown
            | ErrorKind::MemoryLock | ErrorKind::OutOfResources | ErrorKind::LimitExceeded
            | ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::QueueFull
            | ErrorKind::InUse | ErrorKind::WrongQueue | ErrorKind::RequestFailed | ErrorKind::Broken
            | ErrorKind::TimedOut | ErrorKind::AddressNotAvailable | ErrorKind::AddressInUse
            | ErrorKind::Unreachable | ErrorKind::NotListening | ErrorKind::Refused
            | ErrorKind::Closed | ErrorKind::ConnectionLost | ErrorKind::Protocol
            | ErrorKind::Other => {}
            _ => {}
        }
    }
    fn traits(it: ErrorKind) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
}

mod outcome {
    use crate::*;
    fn variants(it: Outcome) {
        match it {
            Outcome::Done | Outcome::NotPosted | Outcome::Skipped => {}
            Outcome::Failed(a) => drop::<Status>(a),
            Outcome::Unknown(a) => drop::<Status>(a),
            Outcome::Flushed(a) => drop::<Option<Status>>(a),
            _ => {}
        }
    }
    fn is_done(it: Outcome) -> bool { it.is_done() }
    fn is_unknown(it: Outcome) -> bool { it.is_unknown() }
    fn check(it: Outcome) -> Result<(), Error> { it.check() }
    fn traits(it: Outcome) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
}

mod rejected {
    use crate::*;
    fn error<T>(it: &Rejected<T>) -> &Error { it.error() }
    fn kind<T>(it: &Rejected<T>) -> ErrorKind { it.kind() }
    fn into_inner<T>(it: Rejected<T>) -> Option<T> { it.into_inner() }
    fn into_parts<T>(it: Rejected<T>) -> (Error, Option<T>) { it.into_parts() }
    fn traits<T: Send>(it: Rejected<T>) -> impl Send { it }
    fn traits_2<T: Sync>(it: Rejected<T>) -> impl Sync { it }
    fn traits_3<T: Unpin>(it: Rejected<T>) -> impl Unpin { it }
    fn traits_4<T>(it: Rejected<T>) -> impl Debug + Display + std::error::Error { it }
    fn traits_5<T>(it: io::Error) -> impl From<Rejected<T>> { it }
}

fn result<T>(it: Result<T>) -> std::result::Result<T, Error> { it }
fn result_2<T, E>(it: Result<T, E>) -> std::result::Result<T, E> { it }

mod status {
    use crate::*;
    const fn code(it: Status) -> u32 { it.code() }
    const _: &[Status] = &[Status::SUCCESS, Status::LOCAL_LENGTH, Status::LOCAL_OPERATION,
        Status::LOCAL_PROTECTION, Status::FLUSHED, Status::WINDOW_BIND, Status::BAD_RESPONSE,
        Status::LOCAL_ACCESS, Status::REMOTE_INVALID_REQUEST, Status::REMOTE_ACCESS, Status::REMOTE_OPERATION,
        Status::RETRY_EXCEEDED, Status::RNR_RETRY_EXCEEDED, Status::REMOTE_ABORT, Status::FATAL,
        Status::RESPONSE_TIMEOUT, Status::GENERAL];
    fn traits(it: Status) -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}
