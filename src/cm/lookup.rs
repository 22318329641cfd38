//! From a host name to an address that works.
#![forbid(unsafe_code)]

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::error::{Error, ErrorKind, Result};

/// Tries `attempt` on each address of `address` in turn, and reports the most telling failure.
pub(crate) fn lookup<T>(
    address: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let addresses = address.to_socket_addrs().map_err(|error| lookup_failure(&error))?;
    let mut failure: Option<Error> = None;
    for address in addresses {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) if error.kind() == ErrorKind::Refused => return Err(error),
            Err(error) => {
                failure = failure.filter(|first| first.kind() != ErrorKind::NoDevice).or(Some(error))
            }
        }
    }
    Err(failure.unwrap_or_else(|| lookup_failure(&io::Error::other("the name has none"))))
}

/// Repeats `attempt` while its port is in use, if `port` is 0. rdma_cm picks a port without looking at TCP's, which
/// iWARP shares.
pub(crate) fn with_free_port<T>(port: u16, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const MORE_TRIES: usize = 32;
    for _ in 0..if port == 0 { MORE_TRIES } else { 0 } {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::AddressInUse => {}
            outcome => return outcome,
        }
    }
    attempt()
}

pub(crate) fn lookup_failure(error: &io::Error) -> Error {
    let wrong_form = error.kind() == io::ErrorKind::InvalidInput;
    let kind = if wrong_form { ErrorKind::InvalidInput } else { ErrorKind::AddressNotAvailable };
    Error::new(kind, "look up the address", error.to_string())
        .with_help("write it as host:port, such as node1:7471, 192.0.2.1:7471 or [2001:db8::1]:7471")
}
