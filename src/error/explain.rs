//! Works out why a call failed, from the state of the host. It runs only after the failure.

use std::io;

use super::{Error, ErrorKind};
use crate::host::{Bytes, Host, Severity};

/// The device list is empty, or could not be had.
pub(crate) fn no_devices(error: Option<&io::Error>) -> Error {
    let errno = error.and_then(io::Error::raw_os_error);
    let error = |cause| Error::new(ErrorKind::NoDevice, "find an RDMA device", cause).with_errno(errno);
    match Host::current().findings().into_iter().find(|finding| finding.severity == Severity::Error) {
        Some(finding) => error(finding.message).with_help(finding.fix),
        None => error("libibverbs lists none".into()),
    }
}

pub(crate) fn no_such_device(name: &str, present: &[&str]) -> Error {
    Error::new(
        ErrorKind::NoDevice,
        format!("find the RDMA device {name:?}"),
        format!("this host has {}", present.join(", ")),
    )
}

pub(crate) fn open(device: &str, error: &io::Error) -> Error {
    Error::os(format!("open {device}"), error)
}

pub(crate) fn port_down(device: &str, port: u8, state: &str) -> Error {
    Error::new(ErrorKind::PortDown, format!("use {device} port {port}"), format!("it is {state}"))
}

/// Mapping `len` anonymous bytes failed.
pub(crate) fn allocation(len: usize, error: &io::Error) -> Error {
    Error::os(format!("allocate {} of memory", Bytes(len as u64)), error)
}

pub(crate) fn registration(
    _device: &str,
    _address: usize,
    len: usize,
    _writable: bool,
    error: &io::Error,
) -> Error {
    Error::os(format!("register {} of memory", Bytes(len as u64)), error)
}

/// A call that makes or changes any other object failed.
pub(crate) fn call(_device: &str, operation: &'static str, error: &io::Error) -> Error {
    Error::os(operation, error)
}
