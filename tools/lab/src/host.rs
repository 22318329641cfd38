//! Running on the host's own device.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::options::Options;
use crate::programs;
use crate::stop::{self, Stopped, Tethered};

/// Whether the system under `root` has an active port, and a node through which to reach it. A
/// container often sees the first without the second.
pub fn has_active_device(root: &Path) -> bool {
    let has_node = entries(root.join("dev/infiniband"))
        .any(|node| node.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"uverbs")));
    has_node
        && entries(root.join("sys/class/infiniband"))
            .flat_map(|device| entries(device.join("ports")))
            .any(|port| fs::read_to_string(port.join("state")).is_ok_and(|state| state.trim() == "4: ACTIVE"))
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Runs the program here. Without a time limit it takes this process's place.
pub fn run(options: &Options) -> Result<u8> {
    let mut folders = Vec::new();
    for program in &options.with {
        folders.extend(programs::find(program)?.parent().map(Path::to_owned));
    }
    folders.extend(env::var_os("PATH").iter().flat_map(env::split_paths));

    let mut command = Command::new(programs::find_main(options)?);
    command.args(&options.command[1..]).env("PATH", env::join_paths(folders)?);
    command.envs(options.env.iter().cloned()).env_remove("RDMA_LAB_GUEST");
    let Some(limit) = options.time_limit else {
        return Err(command.exec()).with_context(|| format!("cannot run {:?}", options.command[0]));
    };
    let start = Instant::now();
    let in_time = || if start.elapsed() < limit { Ok(()) } else { Err(Stopped::TimeLimit(limit).into()) };
    Tethered::spawn(&mut command)?.wait(in_time).map(stop::code)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_device_counts_only_when_active_and_reachable() {
        for (state, node, usable) in [
            ("4: ACTIVE\n", "uverbs0", true),
            ("1: DOWN\n", "uverbs0", false),
            ("4: ACTIVE\n", "umad0", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            assert!(!has_active_device(root.path()));
            let port = root.path().join("sys/class/infiniband/mlx5_0/ports/1");
            fs::create_dir_all(&port).unwrap();
            fs::write(port.join("state"), state).unwrap();
            fs::create_dir_all(root.path().join("dev/infiniband").join(node)).unwrap();
            assert_eq!(has_active_device(root.path()), usable, "{state} {node}");
        }
    }

    #[test]
    fn the_host_gives_status_and_time_limit_but_never_the_guests_mark() {
        let run = |limit, script| {
            let flags = ["rdma-lab", "--env=RDMA_LAB_GUEST=1", "--env=N=7", "--time-limit", limit];
            run(&Options::parse_from(flags.into_iter().chain(["sh", "-c", script])))
        };
        assert_eq!(run("60", "exit $N$RDMA_LAB_GUEST").unwrap(), 7);
        assert_eq!(
            run("50ms", "exec sleep 60").unwrap_err().to_string(),
            "stopped at the time limit of 50ms"
        );
    }
}
