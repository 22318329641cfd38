//! Which limit stopped a call: locked memory, the RDMA cgroup, mappings or descriptors.

use std::io;
use std::ops::Range;

use super::devices::{is_gone, removed};
use crate::error::{Action, Error, ErrorKind};
use crate::host::{Bytes, Host, Process};

/// Providers do not say how much a queue pins. With this much room the limit is not suspected.
const ROOM_FOR_ANY_QUEUE: u64 = 64 << 20;
const KERNEL_LOG: &str = "the kernel's log (dmesg) may say more";

/// Mapping `len` anonymous bytes failed.
pub(crate) fn allocation(host: &Host, len: usize, error: &io::Error) -> Error {
    let operation = format!("allocate {} of memory", Bytes(len as u64));
    if error.raw_os_error() != Some(libc::ENOMEM) {
        return Error::os(operation, error);
    }
    let unproved = || {
        let cause =
            "the kernel refused; probably the host has too little memory, or `ulimit -v` is in the way";
        Error::new(ErrorKind::OutOfResources, operation.clone(), cause)
    };
    mappings(&host.process(), &operation).unwrap_or_else(unproved).with_errno(error.raw_os_error())
}

/// Mapping `len` bytes in `pages` huge pages of 2 MiB failed.
pub(crate) fn huge_pages(host: &Host, len: usize, pages: usize, error: &io::Error) -> Error {
    let operation = format!("allocate {} of huge pages", Bytes(len as u64));
    let explained = match error.raw_os_error() {
        Some(libc::ENOMEM) => {
            // The sysctl reserves pages of the default size, which may be 1 GiB, or 512 MiB on Arm.
            let how = match host.default_huge_page() {
                Some(size) if size == 2 << 20 => "with `sysctl vm.nr_hugepages`",
                _ => "in /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
            };
            let cause = format!("fewer than {pages} pages of 2 MiB are free");
            Error::new(ErrorKind::OutOfResources, operation, cause)
                .with_help(format!("reserve {pages} more {how}"))
        }
        Some(libc::EINVAL | libc::ENOSYS) => {
            Error::new(ErrorKind::Unsupported, operation, "the kernel has no huge pages of 2 MiB")
                .with_help("leave `huge_pages` off")
        }
        _ => Error::os(operation, error),
    };
    explained.with_errno(error.raw_os_error())
}

/// Registering the `len` bytes of another device at `address` failed.
pub(crate) fn peer_memory(host: &Host, device: &str, address: u64, len: usize, error: &io::Error) -> Error {
    if error.raw_os_error() != Some(libc::EFAULT) {
        let start = address as usize;
        return registration(host, device, start..start.saturating_add(len), true, error);
    }
    let operation = format!("register {} of device memory at {address:#x}", Bytes(len as u64));
    let explained = if host.has_peer_memory() {
        let cause = "the kernel cannot pin it; probably it is not within one allocation of a GPU";
        Error::new(ErrorKind::InvalidInput, operation, cause)
            .with_help(format!("managed memory cannot be pinned; {KERNEL_LOG}"))
    } else {
        let cause = "the kernel cannot pin it, and the module nvidia_peermem is not loaded";
        Error::new(ErrorKind::Unsupported, operation, cause).with_help(
            "run `sudo modprobe nvidia_peermem` on the host (it needs the vendor's OFED), or register a \
             dma-buf with `DeviceMemory::new`",
        )
    };
    explained.with_errno(error.raw_os_error())
}

pub(crate) fn registration(
    host: &Host,
    device: &str,
    bytes: Range<usize>,
    writable: bool,
    error: &io::Error,
) -> Error {
    let (process, errno) = (host.process(), error.raw_os_error());
    let operation = format!("register {} of memory", Bytes(bytes.len() as u64));
    let because = |kind, cause: &str| Error::new(kind, operation.clone(), cause.to_owned());
    let known = match errno {
        Some(libc::EPERM) if process.memlock().limit() == Some(0) => pinning(&process, bytes, &operation),
        Some(libc::ENOMEM) => pinning(&process, bytes, &operation).or_else(|| {
            let cause = format!(
                "the locked-memory limit is not in the way; probably the host is short of memory, or {device} of \
                 room for regions"
            );
            Some(because(ErrorKind::OutOfResources, &cause).with_help(format!(
                "register fewer and larger regions, as a `BufferPool` does, or use huge pages; {KERNEL_LOG}"
            )))
        }),
        Some(libc::EFAULT) if writable && process.is_read_only(bytes) => Some(
            because(ErrorKind::InvalidInput, "the mapping is read-only, and write access was asked for")
                .with_help("register it with `Frozen::from_owner`, which only reads, or map it writable"),
        ),
        Some(libc::EFAULT) => Some(
            because(
                ErrorKind::InvalidInput,
                "the kernel cannot pin its pages; probably they are a file's or a device's",
            )
            .with_help("copy the bytes into a `Buffer`; GPU memory is registered as `DeviceMemory`"),
        ),
        _ => None,
    };
    known.unwrap_or_else(|| any_call(host, device, &operation, error)).with_errno(errno)
}

/// A call that makes or changes anything but a memory region failed.
pub(crate) fn call(host: &Host, device: &str, action: Action, error: &io::Error) -> Error {
    let (operation, errno) = (action.text(), error.raw_os_error());
    let known = match errno {
        Some(libc::ENOMEM) if action == Action::Post => Some(
            Error::new(ErrorKind::OutOfResources, operation, format!("{device} says that its queue is full"))
                .with_help("let requests in flight finish first; on a queue pair of your own, those posted through `as_raw` take room too"),
        ),
        Some(libc::ENOMEM | libc::EPERM) if action.pins_a_queue() => {
            let process = host.process();
            (mappings(&process, operation).filter(|_| errno == Some(libc::ENOMEM)))
                .or_else(|| queue_pinning(host, &process, device, operation, errno == Some(libc::EPERM)))
        }
        _ => None,
    };
    known.unwrap_or_else(|| any_call(host, device, operation, error)).with_errno(errno)
}

/// The causes that every call on an open device can meet.
fn any_call(host: &Host, device: &str, operation: &str, error: &io::Error) -> Error {
    let plain = || Error::os(operation.to_owned(), error);
    let known = match error.raw_os_error() {
        Some(libc::EAGAIN) => {
            let process = host.process();
            cgroup(&process, device, "hca_object", operation).or_else(|| mappings(&process, operation))
        }
        Some(libc::EIO | libc::ENODEV | libc::ENXIO) if is_gone(host, device) => {
            Some(removed(operation.to_owned(), device))
        }
        Some(libc::EIO) => Some(plain().with_help(format!("{device} may have been reset; {KERNEL_LOG}"))),
        _ => descriptors(operation, error),
    };
    known.unwrap_or_else(plain)
}

/// The locked-memory limit, if pinning `bytes` would pass it. The kernel counts whole pages.
fn pinning(process: &Process, bytes: Range<usize>, operation: &str) -> Option<Error> {
    let (page, asked) = (process.page_size(), bytes.len() as u64);
    let needed = ((bytes.end as u64).div_ceil(page) - bytes.start as u64 / page).saturating_mul(page);
    let memlock = process.memlock();
    let (limit, available) = (memlock.limit()?, memlock.available()?);
    if needed <= available {
        return None;
    }
    let mut cause = memlock_facts(process, limit);
    if asked <= available {
        cause += &format!("; in whole pages it takes {}", Bytes(needed));
    }
    if memlock.pinned >= needed {
        cause += "; a range counts again each time that it is registered or exposed";
    }
    Some(memlock_error(process, operation, cause, needed).with_numbers(asked, limit))
}

/// The locked-memory limit, if it may be what stopped a queue from being made.
fn queue_pinning(
    host: &Host,
    process: &Process,
    device: &str,
    operation: &str,
    denied: bool,
) -> Option<Error> {
    let memlock = process.memlock();
    let (limit, available) = (memlock.limit()?, memlock.available()?);
    let suspect = if denied { limit == 0 } else { available < ROOM_FOR_ANY_QUEUE };
    // Software devices keep their queues in the kernel's own memory.
    let pins = || host.adapters().iter().any(|adapter| adapter.name == device && !adapter.is_software());
    (suspect && pins()).then(|| {
        let guess = if limit == 0 { "" } else { "probably " };
        let cause = format!("{guess}its memory cannot be pinned: {}", memlock_facts(process, limit));
        memlock_error(process, operation, cause, ROOM_FOR_ANY_QUEUE).edit(|detail| detail.limit = Some(limit))
    })
}

fn memlock_facts(process: &Process, limit: u64) -> String {
    let memlock = process.memlock();
    let pinned = if memlock.pinned == 0 { "nothing".into() } else { Bytes(memlock.pinned).to_string() };
    let caveat = memlock.ipc_lock.caveat().map(|caveat| format!("; {caveat}")).unwrap_or_default();
    format!("the locked-memory limit is {}, and {pinned} is already pinned{caveat}", Bytes(limit))
}

fn memlock_error(process: &Process, operation: &str, cause: String, needed: u64) -> Error {
    let (memlock, mut help) = (process.memlock(), process.memlock_fix(needed));
    if memlock.raising_makes_room(needed) {
        help += "; a program can call `safe_rdma::raise_memlock_limit()` instead";
    }
    Error::new(ErrorKind::MemoryLock, operation.to_owned(), cause).with_in_use(memlock.pinned).with_help(help)
}

/// The RDMA cgroup's limit on `resource`, if it is reached.
pub(super) fn cgroup(process: &Process, device: &str, resource: &str, operation: &str) -> Option<Error> {
    let mut limits = process.cgroup_limits().into_iter();
    let limit =
        limits.find(|limit| limit.device == device && limit.resource == resource && limit.is_reached())?;
    let what = if resource == "hca_handle" { "open contexts" } else { "objects" };
    let cause = format!(
        "the RDMA cgroup limits {what} on {device} ({resource}={}), and has {} in use",
        limit.max, limit.used
    );
    let error = Error::new(ErrorKind::OutOfResources, operation.to_owned(), cause);
    Some(error.with_numbers(1, limit.max).with_in_use(limit.used).with_help(limit.fix()))
}

/// `vm.max_map_count`, if there is no room to split one mapping in three.
fn mappings(process: &Process, operation: &str) -> Option<Error> {
    let (limit, count) = (process.max_map_count()?, process.map_count()?);
    (count + 2 > limit).then(|| {
        let cause = format!("the process has {count} memory mappings, and vm.max_map_count is {limit}");
        let place = if process.environment().is_container() { " on the host" } else { "" };
        let help = format!(
            "take buffers from a `BufferPool`, or run `sudo sysctl vm.max_map_count={}`{place}",
            limit.saturating_mul(4).max(1 << 20).min(i32::MAX as u64)
        );
        let error = Error::new(ErrorKind::OutOfResources, operation.to_owned(), cause);
        error.with_numbers(1, limit).with_in_use(count).with_help(help)
    })
}

/// The limit on open files, if `error` names it. No file of the host can be read then.
pub(super) fn descriptors(operation: &str, error: &io::Error) -> Option<Error> {
    let (cause, help) = match error.raw_os_error()? {
        libc::EMFILE => (
            "the process is out of file descriptors",
            "raise `ulimit -n` (LimitNOFILE= in a systemd unit), or let connections or queue pairs share a completion queue",
        ),
        libc::ENFILE => ("the host is out of file descriptors", "raise `sysctl fs.file-max`"),
        _ => return None,
    };
    let explained = Error::new(ErrorKind::OutOfResources, operation.to_owned(), cause);
    Some(explained.with_errno(error.raw_os_error()).with_help(help))
}
