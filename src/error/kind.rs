use std::io;

/// The class of an [`Error`](crate::Error), for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such device, or none behind the address.
    NoDevice,
    /// The device was removed, or failed, while in use.
    DeviceGone,
    /// The process may not use the device.
    PermissionDenied,
    /// The port is not active, or has no usable address.
    PortDown,
    /// The locked-memory limit is too low.
    MemoryLock,
    /// The host or the device ran out of something other than lockable memory.
    OutOfResources,
    /// A size or a count is above its limit; see [`Error::asked`](crate::Error::asked).
    LimitExceeded,
    /// An argument makes no sense.
    InvalidInput,
    /// The device lacks the feature.
    Unsupported,
    /// The queue has no room now. Hand in completions and try again.
    QueueFull,
    /// The adapter, or another owner, may still use the memory.
    InUse,
    /// The completion belongs to another queue, or its request was already settled.
    WrongQueue,
    /// A request failed, or its fate is unknown; see [`Error::status`](crate::Error::status).
    RequestFailed,
    /// The queue pair takes no more requests.
    Broken,
    /// The time ran out.
    TimedOut,
    /// The address is not one of this host's, or the name has no address.
    AddressNotAvailable,
    /// Something else listens on the address.
    AddressInUse,
    /// The peer cannot be reached.
    Unreachable,
    /// Nobody listens at the address.
    NotListening,
    /// The listener refused; see [`Error::private_data`](crate::Error::private_data).
    Refused,
    /// The connection was closed in good order.
    Closed,
    /// The peer died, or the connection broke.
    ConnectionLost,
    /// Bytes from a peer, or from storage, are not what they should be.
    Protocol,
    /// Anything else. Later releases may give some of these a kind of their own.
    Other,
}

impl ErrorKind {
    pub(super) fn of_errno(errno: i32) -> Self {
        match errno {
            libc::ENODEV | libc::ENXIO => Self::NoDevice,
            libc::EACCES | libc::EPERM => Self::PermissionDenied,
            libc::ENOMEM | libc::ENOSPC | libc::EAGAIN | libc::EMFILE | libc::ENFILE => Self::OutOfResources,
            libc::EINVAL | libc::EFAULT => Self::InvalidInput,
            // ENOTTY is from a kernel without the ioctl interface that some verbs need.
            libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT | libc::ENOTTY => Self::Unsupported,
            libc::EBUSY => Self::InUse,
            libc::ETIMEDOUT => Self::TimedOut,
            libc::EADDRNOTAVAIL => Self::AddressNotAvailable,
            libc::EADDRINUSE => Self::AddressInUse,
            libc::ENETUNREACH | libc::EHOSTUNREACH => Self::Unreachable,
            _ => Self::Other,
        }
    }

    pub(super) fn to_io(self) -> io::ErrorKind {
        use io::ErrorKind as Io;
        match self {
            Self::NoDevice => Io::NotFound,
            Self::PermissionDenied => Io::PermissionDenied,
            Self::PortDown | Self::DeviceGone => Io::NetworkDown,
            Self::MemoryLock | Self::OutOfResources => Io::OutOfMemory,
            Self::LimitExceeded | Self::InvalidInput | Self::WrongQueue => Io::InvalidInput,
            Self::Unsupported => Io::Unsupported,
            Self::QueueFull => Io::WouldBlock,
            Self::InUse => Io::ResourceBusy,
            Self::Broken | Self::Closed => Io::BrokenPipe,
            Self::TimedOut => Io::TimedOut,
            Self::AddressNotAvailable => Io::AddrNotAvailable,
            Self::AddressInUse => Io::AddrInUse,
            Self::Unreachable => Io::HostUnreachable,
            Self::NotListening | Self::Refused => Io::ConnectionRefused,
            Self::ConnectionLost => Io::ConnectionReset,
            Self::Protocol => Io::InvalidData,
            Self::RequestFailed | Self::Other => Io::Other,
        }
    }
}
