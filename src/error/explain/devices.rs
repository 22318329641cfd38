//! Why a device cannot be found, opened or used.

use std::io;

use super::resources;
use crate::error::{Error, ErrorKind, Text};
use crate::host::{Code, Finding, Host};

pub(super) const FIND: &str = "find an RDMA device";
const DOCTOR: &str = "run rdma-doctor here, as the same user";

fn from_finding(operation: impl Into<Text>, finding: Finding) -> Error {
    let Finding { code, subject, message, fix, .. } = finding;
    let kind = match code {
        Code::DevicePermission => ErrorKind::PermissionDenied,
        Code::PortDown | Code::NoSubnetManager => ErrorKind::PortDown,
        _ => ErrorKind::NoDevice,
    };
    let cause = match code {
        Code::NoAdapter | Code::NetnsExclusive | Code::PortDown | Code::NoSubnetManager => message,
        _ => format!("{subject}: {message}"),
    };
    Error::new(kind, operation, cause).with_help(fix)
}

pub(super) fn none(host: &Host, error: Option<&io::Error>) -> Error {
    let unexplained = || {
        let cause = error.map_or("libibverbs lists none".into(), |error| format!("libibverbs says: {error}"));
        Error::new(ErrorKind::NoDevice, FIND, cause).with_help(
            "set IBV_SHOW_WARNINGS=1, and libibverbs names the adapters that it has no provider for",
        )
    };
    (host.listing_finding(None).map_or_else(unexplained, |finding| from_finding(FIND, finding)))
        .with_errno(error.and_then(io::Error::raw_os_error))
}

/// libibverbs lists the devices `present`, and `name` is not among them.
pub(crate) fn unlisted(host: &Host, name: &str, present: &[&str]) -> Error {
    let operation = format!("find the RDMA device {name:?}");
    let adapters = host.adapters();
    let adapter = adapters.iter().find(|adapter| adapter.name.eq_ignore_ascii_case(name));
    if let Some(finding) = adapter.and_then(|adapter| host.listing_finding(Some(&adapter.name))) {
        return from_finding(operation, finding);
    }
    let error = Error::new(ErrorKind::NoDevice, operation, format!("this host has {}", present.join(", ")));
    let behind = adapters.iter().find(|adapter| {
        present.contains(&&*adapter.name)
            && adapter.ports.iter().flat_map(|port| &port.interfaces).any(|interface| interface.name == name)
    });
    match behind {
        Some(adapter) => {
            error.with_help(format!("that is a network interface; its RDMA device is {}", adapter.name))
        }
        None => error,
    }
}

/// What is wrong with the node of `device`, which did not open. `None` if the kernel has no such device.
pub(crate) fn node(host: &Host, device: &str, error: &io::Error) -> Option<Error> {
    let finding = host.device_node_finding(device)?;
    Some(from_finding(format!("open {device}"), finding).with_errno(error.raw_os_error()))
}

pub(crate) fn open(host: &Host, device: &str, error: &io::Error) -> Error {
    let (operation, errno) = (format!("open {device}"), error.raw_os_error());
    let known = match errno {
        Some(libc::EAGAIN) => resources::cgroup(&host.process(), device, "hca_handle", &operation),
        Some(libc::EMFILE | libc::ENFILE) => resources::descriptors(&operation, error),
        Some(libc::ENOENT | libc::ENXIO | libc::ENODEV | libc::EIO) if is_gone(host, device) => {
            Some(removed(operation.clone(), device))
        }
        // libibverbs turns every failure to open the node into ENOENT.
        Some(libc::ENOENT | libc::EACCES | libc::EPERM) => node(host, device, error),
        _ => None,
    };
    known.unwrap_or_else(|| Error::os(operation, error).with_help(DOCTOR)).with_errno(errno)
}

pub(crate) fn port_down(host: &Host, device: &str, port: u8, state: &str) -> Error {
    let operation = format!("use {device} port {port}");
    match host.port_finding(device, port.into()) {
        Some(finding) => from_finding(operation, finding),
        None => Error::new(ErrorKind::PortDown, operation, format!("it is {state}")).with_help(DOCTOR),
    }
}

/// Whether the kernel offers devices to programs, and `device` is no longer one of them.
pub(super) fn is_gone(host: &Host, device: &str) -> bool {
    host.has_verbs() && host.device_node(device).is_none()
}

/// The device was taken away while it was in use.
pub(crate) fn removed(operation: impl Into<Text>, device: &str) -> Error {
    Error::new(ErrorKind::DeviceGone, operation, format!("{device} has been removed")).with_help(
        "drop everything that was made from it, which its removal may be waiting for; then list the devices again",
    )
}
