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

use super::Error;
use crate::host::Host;
pub(crate) use devices::{node, open, port_down, removed, unlisted};
pub(crate) use resources::{allocation, call, huge_pages, peer_memory, registration};

/// The device list is empty, or could not be had.
pub(crate) fn no_devices(host: &Host, error: Option<&io::Error>) -> Error {
    // Without a free descriptor, libibverbs and the host's files both look as if there were no adapter.
    let blinded = File::open("/").err().and_then(|error| resources::descriptors(devices::FIND, &error));
    blinded.unwrap_or_else(|| devices::none(host, error))
}
