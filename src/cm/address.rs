//! Socket addresses to and from C, and the addresses of this host.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::{io, mem, ptr};

use crate::error::{Error, ErrorKind, Result};
use crate::host::printable;
use crate::sys;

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

pub(crate) fn lookup_failure(error: &io::Error) -> Error {
    let wrong_form = error.kind() == io::ErrorKind::InvalidInput;
    let kind = if wrong_form { ErrorKind::InvalidInput } else { ErrorKind::AddressNotAvailable };
    Error::new(kind, "look up the address", error.to_string())
        .with_help("write it as host:port, such as node1:7471, 192.0.2.1:7471 or [2001:db8::1]:7471")
}

#[repr(C)]
pub(super) union RawAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
    storage: libc::sockaddr_storage,
}

impl RawAddress {
    pub(super) fn new(address: SocketAddr) -> Self {
        // SAFETY: every member is plain integers.
        let mut raw: Self = unsafe { mem::zeroed() };
        match (address.ip().to_canonical(), address) {
            (IpAddr::V6(ip), SocketAddr::V6(address)) => {
                raw.v6.sin6_family = libc::AF_INET6 as _;
                (raw.v6.sin6_port, raw.v6.sin6_scope_id) = (address.port().to_be(), address.scope_id());
                raw.v6.sin6_addr.s6_addr = ip.octets();
            }
            (ip, _) => {
                let ip = if let IpAddr::V4(ip) = ip { ip } else { Ipv4Addr::UNSPECIFIED };
                (raw.v4.sin_family, raw.v4.sin_port) = (libc::AF_INET as _, address.port().to_be());
                raw.v4.sin_addr.s_addr = ip.to_bits().to_be();
            }
        }
        raw
    }

    pub(super) fn as_ptr(&mut self) -> *mut sys::sockaddr {
        ptr::from_mut(self).cast()
    }
}

/// # Safety
/// `raw` points at a whole socket address of the family that it names.
pub(super) unsafe fn read(raw: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match (*raw).sa_family.into() {
            libc::AF_INET => {
                let raw = raw.cast::<libc::sockaddr_in>().read_unaligned();
                Some(
                    (Ipv4Addr::from_bits(u32::from_be(raw.sin_addr.s_addr)), u16::from_be(raw.sin_port))
                        .into(),
                )
            }
            libc::AF_INET6 => {
                let raw = raw.cast::<libc::sockaddr_in6>().read_unaligned();
                Some(
                    SocketAddrV6::new(
                        raw.sin6_addr.s6_addr.into(),
                        u16::from_be(raw.sin6_port),
                        0,
                        raw.sin6_scope_id,
                    )
                    .into(),
                )
            }
            _ => None,
        }
    }
}

/// Every IP address of this host, with the name of its interface.
pub(super) fn local_addresses() -> Vec<(String, IpAddr)> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list and all that it points at are valid until it is freed, after the last read.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return found;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if let Some(address) = entry.ifa_addr.as_ref().and_then(|_| read(entry.ifa_addr)) {
                let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
                found.push((printable(label.split(':').next().unwrap_or_default()), address.ip()));
            }
        }
        libc::freeifaddrs(list);
    }
    found
}
