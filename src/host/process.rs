//! The calling process: its ids, capabilities, limits and mappings.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::text::{Bytes, hex, printable};
use super::tree::{Node, Tree};

const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_IPC_LOCK: u64 = 1 << 14;
/// The owner that a file shows when the real one has no id in this user namespace.
const UNMAPPED: u32 = 65534;

/// The state of `CAP_IPC_LOCK`, which lifts the locked-memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IpcLock {
    /// The process does not have it.
    Absent,
    /// It counts: no limit applies.
    Effective,
    /// It was granted but is not in the effective set, as for a container's non-root user.
    NotEffective,
    /// It is held only inside a user namespace, where the kernel ignores it for pinning.
    UserNamespace,
}

impl IpcLock {
    /// Why a granted capability does not count, as a clause for a message.
    #[doc(hidden)]
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::NotEffective => {
                Some("CAP_IPC_LOCK is granted but not effective for this user, so it does not count")
            }
            Self::UserNamespace => Some("CAP_IPC_LOCK does not count inside a user namespace"),
            Self::Absent | Self::Effective => None,
        }
    }
}

/// The locked-memory limit and its use, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memlock {
    /// The limit in force; `None` if unlimited or unreadable.
    pub soft: Option<u64>,
    /// How far the process may raise it; `None` if unlimited or unreadable.
    pub hard: Option<u64>,
    /// What is pinned now (`VmPin`). A range that is registered twice counts twice.
    pub pinned: u64,
    /// Whether the limit is waived.
    pub ipc_lock: IpcLock,
}

impl Memlock {
    /// The limit that registrations really meet; `None` if there is none.
    pub fn limit(&self) -> Option<u64> {
        self.soft.filter(|_| self.ipc_lock != IpcLock::Effective)
    }

    /// How much more can be pinned; `None` if there is no limit.
    pub fn available(&self) -> Option<u64> {
        Some(self.limit()?.saturating_sub(self.pinned))
    }

    /// Whether the soft limit is below the hard one, and that has room for `more` bytes.
    #[doc(hidden)]
    pub fn raising_makes_room(&self, more: u64) -> bool {
        let needed = self.pinned.saturating_add(more);
        self.soft.is_some_and(|soft| self.hard.is_none_or(|hard| soft < hard && needed <= hard))
    }
}

/// One limit of the RDMA cgroup controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CgroupLimit {
    /// The `rdma.max` file that sets it, in the process's cgroup or one above.
    pub file: PathBuf,
    /// The adapter that it applies to.
    pub device: String,
    /// `hca_handle` (open contexts) or `hca_object` (regions, queues and the like).
    pub resource: &'static str,
    /// The most that the cgroup may have.
    pub max: u64,
    /// What it has now.
    pub used: u64,
}

impl CgroupLimit {
    /// Whether the next request is refused.
    pub fn is_reached(&self) -> bool {
        self.used >= self.max
    }

    /// How to lift the limit.
    pub fn fix(&self) -> String {
        let line = super::text::quote(&format!("{} {}=max", self.device, self.resource));
        let file = super::text::quote(&self.file.to_string_lossy());
        format!(
            "lift it with `echo {line} | sudo tee {file}`, or in the settings of whatever made the cgroup"
        )
    }
}

/// The calling process, as [`Host::process`](super::Host::process) found it.
#[derive(Clone, Debug)]
pub struct Process {
    tree: Tree,
    cgroups: String,
    environment: Environment,
    memlock: Memlock,
    pub(super) uid: Option<u32>,
    pub(super) groups: Vec<u32>,
    overrides_modes: bool,
    user_namespace: bool,
}

impl Process {
    pub(super) fn read(tree: &Tree) -> Self {
        let [status, limits, cgroups, uid_map] = ["status", "limits", "cgroup", "uid_map"]
            .map(|name| tree.table(Path::new("proc/self").join(name)));
        let numbers = |name| fields(&status, name).filter_map(|id| id.parse::<u32>().ok());
        let has =
            |set, bit| fields(&status, set).next().and_then(hex::<u64>).is_some_and(|set| set & bit != 0);
        let environment = Environment::detect(tree, &cgroups);
        let map: Vec<u64> = uid_map.split_whitespace().map_while(|id| id.parse().ok()).collect();
        let user_namespace = map.len() >= 3 && map != [0, 0, u32::MAX.into()];
        let ipc_lock = match has("CapEff:", CAP_IPC_LOCK) {
            true if user_namespace => IpcLock::UserNamespace,
            true => IpcLock::Effective,
            // Outside containers the bounding set is full and says nothing.
            false
                if has("CapPrm:", CAP_IPC_LOCK)
                    || (environment.is_container() && has("CapBnd:", CAP_IPC_LOCK)) =>
            {
                IpcLock::NotEffective
            }
            false => IpcLock::Absent,
        };
        let limit = |column| fields(&limits, "Max locked memory").nth(column)?.parse().ok();
        let pinned_kib = fields(&status, "VmPin:").next().and_then(|kib| kib.parse::<u64>().ok());
        let pinned = pinned_kib.unwrap_or(0).saturating_mul(1024);
        Self {
            tree: tree.clone(),
            cgroups,
            environment,
            memlock: Memlock { soft: limit(0), hard: limit(1), pinned, ipc_lock },
            // The last of the four ids is the one that file access uses.
            uid: numbers("Uid:").next_back(),
            groups: numbers("Gid:").next_back().into_iter().chain(numbers("Groups:")).collect(),
            overrides_modes: has("CapEff:", CAP_DAC_OVERRIDE),
            user_namespace,
        }
    }

    /// Where the process runs.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// The locked-memory limit and its use.
    pub fn memlock(&self) -> Memlock {
        self.memlock
    }

    /// One line on how to pin `more` bytes than are pinned now: by raising the soft limit if the hard
    /// one leaves room, else in the way that fits the [`Environment`].
    #[doc(hidden)]
    pub fn memlock_fix(&self, more: u64) -> String {
        let hard = self.memlock.hard;
        if !self.memlock.raising_makes_room(more) {
            return printable(&self.environment.memlock_fix(self.user_namespace));
        }
        let raise = format!(
            "the soft limit is below the hard one ({}): raise it with `ulimit -S -l {}` before starting the program",
            hard.map_or("unlimited".into(), |hard| Bytes(hard).to_string()),
            hard.map_or("unlimited".into(), |hard| (hard / 1024).to_string()),
        );
        match self.environment {
            Environment::Shell => raise + ", or for good in /etc/security/limits.d",
            _ => printable(&format!("{raise}; or, as {}", self.environment.memlock_fix(self.user_namespace))),
        }
    }

    /// The finite limits of the process's RDMA cgroup and of those above it, in cgroup v1 or v2.
    pub fn cgroup_limits(&self) -> Vec<CgroupLimit> {
        let hierarchy = |wanted: &str| {
            self.cgroups.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == wanted).then(|| path.trim_start_matches('/'))
            })
        };
        let (mount, path) = match hierarchy("rdma") {
            Some(path) => ("/sys/fs/cgroup/rdma", path),
            None => ("/sys/fs/cgroup", hierarchy("").unwrap_or_default()),
        };
        // A cgroup outside this cgroup namespace shows as `../…`, and its files are out of reach.
        if path.len() > 4096 || path.split('/').any(|part| part == "..") {
            return Vec::new();
        }
        let mut limits = Vec::new();
        for folder in Path::new(path).ancestors().map(|path| Path::new(mount).join(path)) {
            let file = folder.join("rdma.max");
            let [max, current] =
                [&file, &folder.join("rdma.current")].map(|file| self.tree.head(file, 64 << 10));
            for line in max.lines() {
                let Some(device) = line.split_whitespace().next() else { continue };
                let usage = current.lines().find(|line| line.split_whitespace().next() == Some(device));
                for resource in ["hca_handle", "hca_object"] {
                    let count = |line: &str| {
                        line.split_whitespace()
                            .find_map(|word| word.strip_prefix(resource)?.strip_prefix('=')?.parse().ok())
                    };
                    let Some(max) = count(line) else { continue };
                    let used = usage.and_then(count).unwrap_or(0);
                    limits.push(CgroupLimit {
                        file: file.clone(),
                        device: device.into(),
                        resource,
                        max,
                        used,
                    });
                }
            }
        }
        limits
    }

    /// `vm.max_map_count`. With fork protection on, each registration can split a mapping.
    pub fn max_map_count(&self) -> Option<u64> {
        self.tree.number("proc/sys/vm/max_map_count")
    }

    /// The size of a page, which is the unit of pinning; 4096 if it cannot be read.
    #[doc(hidden)]
    pub fn page_size(&self) -> u64 {
        let first = self.tree.head("proc/self/smaps", 1024);
        let kib = fields(&first, "KernelPageSize:").next().and_then(|kib| kib.parse::<u64>().ok());
        // Anything larger is a huge page.
        kib.filter(|kib| (4..=256).contains(kib)).unwrap_or(4) * 1024
    }

    /// How many mappings the process has now.
    #[doc(hidden)]
    pub fn map_count(&self) -> Option<u64> {
        Some(self.mappings().count() as u64).filter(|&count| count > 0)
    }

    /// Whether any byte at `addresses` is mapped without write permission.
    #[doc(hidden)]
    pub fn is_read_only(&self, addresses: Range<usize>) -> bool {
        self.mappings().any(|(mapped, writable)| {
            !writable && mapped.start.max(addresses.start) < mapped.end.min(addresses.end)
        })
    }

    /// Streamed, because a process that is out of mappings cannot allocate room for their list.
    fn mappings(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        let file = self.tree.open(Path::new("proc/self/maps"));
        let lines = file.into_iter().flat_map(|(_, file)| BufReader::new(file.take(256 << 20)).split(b'\n'));
        lines.map_while(Result::ok).filter_map(|line| {
            let mut words = line.split(|&byte| byte == b' ');
            let (start, end) = str::from_utf8(words.next()?).ok()?.split_once('-')?;
            Some((hex(start)?..hex(end)?, words.next()?.contains(&b'w')))
        })
    }

    /// Whether mode and owner let the process read and write `node`; true if its ids are unknown.
    pub(super) fn mode_allows(&self, node: Node) -> bool {
        let Some(uid) = self.uid else { return true };
        let foreign = self.user_namespace && (node.uid == UNMAPPED || node.gid == UNMAPPED);
        let shift = match () {
            () if self.overrides_modes && !foreign => return true,
            () if uid == node.uid => 6,
            () if self.groups.contains(&node.gid) => 3,
            () => 0,
        };
        (node.mode >> shift) & 0o6 == 0o6
    }
}

/// The words after `label` on the line that it starts.
fn fields<'a>(text: &'a str, label: &str) -> std::str::SplitWhitespace<'a> {
    text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default().split_whitespace()
}

#[cfg(test)]
mod tests {
    use crate::host::Host;

    #[test]
    fn sees_its_own_mappings() {
        static CONSTANT: [u8; 16] = [7; 16];
        let span = |bytes: &[u8]| bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len();
        let (process, heap) = (Host::current().process(), Box::new([0; 16]));
        assert!(process.is_read_only(span(&CONSTANT)));
        assert!(!process.is_read_only(span(&CONSTANT[1..1])));
        assert!(!process.is_read_only(span(&*heap)));
        assert!(process.map_count().is_some_and(|count| count > 3));
    }
}
