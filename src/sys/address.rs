//! Socket addresses to and from C, and the addresses of this host.

use std::ffi::CStr;
use std::net::{IpAddr, SocketAddr};
use std::{iter, ptr};

use socket2::{SockAddr, SockAddrStorage};

/// `address` for C. An IPv4-mapped address becomes a plain IPv4 one, as rdma_cm needs it.
pub(crate) fn socket_address(mut address: SocketAddr) -> SockAddr {
    address.set_ip(address.ip().to_canonical());
    without_flow_label(address).into()
}

/// The label means nothing to rdma_cm, and would make equal addresses compare as different.
fn without_flow_label(mut address: SocketAddr) -> SocketAddr {
    if let SocketAddr::V6(address) = &mut address {
        address.set_flowinfo(0);
    }
    address
}

/// The IP address and port at `raw`; `None` for another family.
///
/// # Safety
/// `raw` points at a whole socket address of the family that it names.
pub(crate) unsafe fn read_address(raw: *const libc::sockaddr) -> Option<SocketAddr> {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the caller's promise. The storage has room for an address of any family.
    unsafe {
        let len = match (*raw).sa_family.into() {
            libc::AF_INET => size_of::<libc::sockaddr_in>(),
            libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
            _ => return None,
        };
        (&raw mut storage).cast::<u8>().copy_from_nonoverlapping(raw.cast(), len);
        SockAddr::new(storage, len as libc::socklen_t).as_socket().map(without_flow_label)
    }
}

/// Every IP address of this host, with the name of its interface.
pub(crate) fn local_addresses() -> Vec<(String, IpAddr)> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list and all that it points at are valid until it is freed, after the last read.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return found;
        }
        for entry in iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if let Some(address) = entry.ifa_addr.as_ref().and_then(|_| read_address(entry.ifa_addr)) {
                // An alias is labelled `eth0:1`.
                let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
                found.push((label.split(':').next().unwrap_or_default().into(), address.ip()));
            }
        }
        libc::freeifaddrs(list);
    }
    found
}
