//! What a check reports.

use std::fmt;

use super::text::printable;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The kind of a [`Finding`]. `docs/troubleshooting.md` has a section for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stable name, such as `memlock-low`.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// The kernel has no RDMA device.
    NoAdapter = "no-adapter",
    /// A card is there, but its RDMA driver is not.
    DriverNotLoaded = "driver-not-loaded",
    /// `ib_uverbs` is not loaded, so no program sees a device.
    UverbsNotLoaded = "uverbs-not-loaded",
    /// `rdma_ucm` is not loaded, so connecting by IP address fails.
    CmNotLoaded = "cm-not-loaded",
    /// `ib_umad` is not loaded, so no subnet manager can run here.
    UmadNotLoaded = "umad-not-loaded",
    /// A node in `/dev/infiniband` is missing.
    DeviceNodeMissing = "device-node-missing",
    /// The process may not open a node in `/dev/infiniband`.
    DevicePermission = "device-permission",
    /// libibverbs has no provider library for an adapter.
    ProviderMissing = "provider-missing",
    /// The locked-memory limit is low.
    MemlockLow = "memlock-low",
    /// The RDMA cgroup limits contexts or objects.
    CgroupLimit = "cgroup-limit",
    /// The devices belong to another network namespace.
    NetnsExclusive = "netns-exclusive",
    /// A port has no link.
    PortDown = "port-down",
    /// An InfiniBand port has a link, but nothing has configured it.
    NoSubnetManager = "no-subnet-manager",
    /// A port is only a limited member of its first partition.
    LimitedPkey = "limited-pkey",
    /// An adapter or port has no GUID.
    ZeroGuid = "zero-guid",
    /// An active port has no IP address.
    NoIpAddress = "no-ip-address",
    /// Several ports are in one IP subnet.
    SharedIpSubnet = "shared-ip-subnet",
    /// The InfiniBand ports are not all in one fabric.
    SeparateFabrics = "separate-fabrics",
    /// IPoIB would be faster in connected mode.
    IpoibDatagramMode = "ipoib-datagram-mode",
    /// An adapter's description does not name its host.
    DefaultNodeDescription = "default-node-description",
    /// The PCIe link is slower than the port, or than the card could be.
    PcieLimited = "pcie-limited",
    /// An InfiniBand link came up narrow or slow.
    LinkDegraded = "link-degraded",
    /// The interface's MTU keeps RoCE packets small.
    SmallMtu = "small-mtu",
    /// GPU memory cannot be registered by address.
    NoPeerMemory = "no-peer-memory",
    /// An adapter's provider library is for another kernel driver, or another libibverbs.
    ProviderMismatch = "provider-mismatch",
    /// An active port has no GID, so no queue pair can use it.
    NoGid = "no-gid",
    /// A port has counted many errors.
    LinkErrors = "link-errors",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How much a [`Finding`] matters. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// RDMA does not work.
    Error,
    /// Some programs fail, or run slowly.
    Warning,
    /// Worth knowing, and possibly intended.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// One thing that is wrong with a host. Each text is a single line without control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of thing.
    pub code: Code,
    /// How much it matters.
    pub severity: Severity,
    /// The adapter, port, interface, file or module concerned.
    pub subject: String,
    /// What was seen, and what follows from it.
    pub message: String,
    /// What to do. Commands stand between backticks, with names quoted for a shell.
    pub fix: String,
}

impl Finding {
    pub(super) fn new(code: Code, severity: Severity, subject: &str, message: &str, fix: &str) -> Self {
        Self { code, severity, subject: printable(subject), message: printable(message), fix: printable(fix) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\nhelp: {}", self.subject, self.message, self.fix)
    }
}
