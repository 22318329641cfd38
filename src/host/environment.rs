//! Where a process runs, which decides how its limits and devices are set.

use std::fmt;

use super::text::{printable, quote};
use super::tree::Tree;

/// What started a process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Environment {
    /// A login session, or nothing recognisable.
    Shell,
    /// A systemd service.
    #[non_exhaustive]
    Systemd {
        /// Its name, such as `osd.service`.
        unit: String,
        /// Whether a user's own service manager runs it.
        user: bool,
    },
    /// A Docker container.
    Docker,
    /// A Podman container.
    Podman,
    /// A Kubernetes pod.
    Kubernetes,
    /// A Slurm job.
    Slurm,
}

impl Environment {
    pub(super) fn detect(tree: &Tree, cgroups: &str) -> Self {
        let paths = || cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let any = |test: fn(&str) -> bool| paths().flat_map(|path| path.split('/')).any(test);
        const POD_HOSTS: &str = "# Kubernetes-managed";
        if any(|part| part.starts_with("kubepods"))
            || tree.exists("run/secrets/kubernetes.io")
            || tree.exists("var/run/secrets/kubernetes.io")
            || (paths().all(|path| path == "/")
                && tree.head("etc/hosts", POD_HOSTS.len() as u64) == POD_HOSTS)
        {
            return Self::Kubernetes;
        }
        if tree.exists("run/.containerenv") || any(|part| part.starts_with("libpod")) {
            return Self::Podman;
        }
        if tree.exists(".dockerenv")
            || any(|part| part == "docker" || (part.starts_with("docker-") && part.ends_with(".scope")))
        {
            return Self::Docker;
        }
        if any(|part| {
            matches!(part, "slurm" | "slurmd.service")
                || part.starts_with("slurm_")
                || part.ends_with("slurmstepd.scope")
        }) {
            return Self::Slurm;
        }
        // In cgroup v1 only systemd's own hierarchy is sure to name the unit.
        let hierarchy = |mark| cgroups.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let path = hierarchy(":name=systemd:").or_else(|| hierarchy("0::")).unwrap_or_default();
        // These services host login shells, whose limits come from PAM.
        let logins =
            ["user@", "ssh.", "sshd.", "ssh@", "sshd@", "getty@", "serial-getty@", "gnome-terminal", "app-"];
        match path.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope")) {
            Some(unit)
                if unit.ends_with(".service") && !logins.iter().any(|login| unit.starts_with(login)) =>
            {
                Self::Systemd { unit: unit.into(), user: path.contains("/user@") }
            }
            _ => Self::Shell,
        }
    }

    /// Whether a container runtime decides which devices the process sees.
    pub fn is_container(&self) -> bool {
        matches!(self, Self::Docker | Self::Podman | Self::Kubernetes)
    }

    /// How to lift the hard locked-memory limit. Nothing inside a user namespace can lift or waive it.
    pub(super) fn memlock_fix(&self, user_namespace: bool) -> String {
        let how = match self {
            Self::Shell if user_namespace => {
                return "this process runs in a user namespace, so lift the limit outside it: in the host's \
                        /etc/security/limits.d, then log in again, or for LXC with lxc.prlimit.memlock"
                    .into();
            }
            Self::Docker if user_namespace => {
                "start it with `docker run --ulimit memlock=-1:-1`; a rootless \
                 daemon first needs LimitMEMLOCK=infinity in user@.service and in its own unit"
                    .into()
            }
            Self::Kubernetes if user_namespace => {
                "set LimitMEMLOCK=infinity in the node's containerd or CRI-O \
                 unit; no capability helps in a pod with its own user namespace (hostUsers: false)"
                    .into()
            }
            Self::Systemd { unit, user: false } if user_namespace => format!(
                "set LimitMEMLOCK=infinity under [Service] with `sudo systemctl edit {}`, then restart it; if \
                 systemd itself runs in a container, first lift the container's limit on the host",
                quote(unit)
            ),
            Self::Shell => {
                return "lift the limit with `printf '%s - memlock unlimited\\n' '*' root | sudo tee \
                        /etc/security/limits.d/rdma.conf`, then log in again"
                    .into();
            }
            Self::Systemd { unit, user: false } => format!(
                "set LimitMEMLOCK=infinity under [Service] with `sudo systemctl edit {}`, then restart it",
                quote(unit)
            ),
            Self::Systemd { unit, user: true } => format!(
                "set LimitMEMLOCK=infinity under [Service] with `sudo systemctl edit user@.service` and \
                 `systemctl --user edit {}`, then log in again",
                quote(unit)
            ),
            Self::Docker => "start it with `docker run --ulimit memlock=-1:-1`".into(),
            Self::Podman => {
                "start it with `podman run --ulimit memlock=-1:-1` (without root, first lift your \
                             own limit in /etc/security/limits.d)"
                    .into()
            }
            Self::Kubernetes => {
                "set LimitMEMLOCK=infinity in the node's containerd or CRI-O unit or, if the \
                                 container runs as root, add IPC_LOCK to securityContext.capabilities.add"
                    .into()
            }
            Self::Slurm => {
                "set LimitMEMLOCK=infinity in slurmd.service and PropagateResourceLimitsExcept=MEMLOCK \
                            in slurm.conf; if only the login node's limit is low, use `srun --propagate=NONE`"
                    .into()
            }
        };
        format!("this process runs in {self}: {how}")
    }

    /// How to be given the device nodes, where something other than udev withholds them.
    pub(super) fn device_fix(&self) -> Option<String> {
        Some(match self {
            Self::Shell => return None,
            Self::Docker => "start the container with `docker run --device /dev/infiniband`".into(),
            Self::Podman => "start the container with `podman run --device /dev/infiniband`".into(),
            Self::Kubernetes => "request an RDMA device plugin's resource under the pod's resources.limits; \
                                 `kubectl describe nodes` lists the names"
                .into(),
            Self::Slurm => "request the adapter with --gres; `sinfo -o '%N %G'` lists the names".into(),
            Self::Systemd { unit, user } => format!(
                "set PrivateDevices=no and DevicePolicy=auto, and clear DeviceAllow=, with `{} edit {}`",
                if *user { "systemctl --user" } else { "sudo systemctl" },
                quote(unit)
            ),
        })
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell => f.write_str("a shell"),
            Self::Systemd { unit, .. } => write!(f, "the systemd unit {}", printable(unit)),
            Self::Docker => f.write_str("a Docker container"),
            Self::Podman => f.write_str("a Podman container"),
            Self::Kubernetes => f.write_str("a Kubernetes pod"),
            Self::Slurm => f.write_str("a Slurm job"),
        }
    }
}
