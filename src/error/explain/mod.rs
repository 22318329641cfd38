//! Works out why a call failed, from the state of the host. It runs only after the failure.
//!
//! A cause is stated as a fact only when the host's numbers prove it. Otherwise the text says
//! "probably", or keeps to what the C library said.

mod devices;
mod resources;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;

use super::{Action, Error};
use crate::host::Host;
pub(crate) use devices::removed;

/// The device list is empty, or could not be had.
pub(crate) fn no_devices(error: Option<&io::Error>) -> Error {
    // Without a free descriptor, libibverbs and the host's files both look as if there were no adapter.
    let blinded = File::open("/").err().and_then(|error| resources::descriptors(devices::FIND, &error));
    blinded.unwrap_or_else(|| devices::none(&Host::current(), error))
}

pub(crate) fn no_such_device(name: &str, present: &[&str]) -> Error {
    devices::unlisted(&Host::current(), name, present)
}

/// What is wrong with the node of `device`, which did not open. `None` if the kernel has no such device.
pub(crate) fn node(device: &str, error: &io::Error) -> Option<Error> {
    devices::node(&Host::current(), device, error)
}

pub(crate) fn open(device: &str, error: &io::Error) -> Error {
    devices::open(&Host::current(), device, error)
}

pub(crate) fn port_down(device: &str, port: u8, state: &str) -> Error {
    devices::port_down(&Host::current(), device, port, state)
}

/// Mapping `len` anonymous bytes failed.
pub(crate) fn allocation(len: usize, error: &io::Error) -> Error {
    resources::allocation(&Host::current(), len, error)
}

pub(crate) fn registration(
    device: &str,
    address: usize,
    len: usize,
    writable: bool,
    error: &io::Error,
) -> Error {
    resources::registration(&Host::current(), device, address..address.saturating_add(len), writable, error)
}

/// A call that makes or changes any other object failed.
pub(crate) fn call(device: &str, action: Action, error: &io::Error) -> Error {
    resources::call(&Host::current(), device, action, error)
}
