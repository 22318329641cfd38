//! Finding the host's programs and what they need to start.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use anyhow::{Context, Result, bail};

use crate::options::{Driver, Options};

/// Debian packages, and the programs of each that every guest has.
pub const GUEST_TOOLS: &[(&str, &str)] = &[
    ("iproute2", "ip tc rdma"),
    ("util-linux", "prlimit setpriv"),
    (
        "ibverbs-utils",
        "ibv_devices ibv_devinfo ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong ibv_srq_pingpong",
    ),
    ("rdmacm-utils", "rping ucmatose udaddy rdma_server rdma_client"),
    (
        "perftest",
        "ib_write_bw ib_write_lat ib_read_bw ib_read_lat ib_send_bw ib_send_lat ib_atomic_bw ib_atomic_lat",
    ),
];

/// The programs that make and run a guest.
const HOST_TOOLS: &[(&str, &str)] = &[
    ("qemu-system-x86", "qemu-system-x86_64"),
    ("busybox-static", "busybox"),
    ("kmod", "depmod modprobe"),
    ("zstd", "zstd"),
];

#[derive(Debug)]
pub struct NotFound(OsString);

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot find the program {:?}: name an executable file or a program on the PATH", self.0)
    }
}

impl std::error::Error for NotFound {}

/// The absolute path of a program. Also looks in `sbin`, which an ordinary user's `PATH` lacks.
pub fn find(name: impl AsRef<OsStr>) -> Result<PathBuf> {
    let mut folders = env::var_os("PATH").unwrap_or_default();
    folders.push(":/usr/sbin:/sbin");
    let here = env::current_dir().context("cannot read the working directory")?;
    let path = which::which_in(&name, Some(folders), here).map_err(|_| NotFound(name.as_ref().into()))?;
    Ok(std::path::absolute(path)?)
}

/// The program to run, which may be one that `--with` put on the `PATH`.
pub fn find_main(options: &Options) -> Result<PathBuf> {
    let name = options.command[0].as_os_str();
    find(
        options.with.iter().find(|path| path.file_name() == Some(name)).map_or(name, |path| path.as_os_str()),
    )
}

/// The driver's provider, which libibverbs loads by name, so that `ldd` does not show it.
pub fn providers(driver: Driver) -> Vec<PathBuf> {
    let start = format!("lib{}-", driver.name());
    let files = Path::new("/usr/lib/x86_64-linux-gnu/libibverbs").read_dir().into_iter().flatten().flatten();
    files
        .filter(|file| file.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|file| file.path())
        .collect()
}

/// Names every missing package at once.
pub fn check_packages(driver: Driver) -> Result<()> {
    let mut missing = lacking(&[HOST_TOOLS, GUEST_TOOLS].concat());
    if providers(driver).is_empty() {
        missing.push("ibverbs-providers");
    }
    ask_for("the guest", &missing)
}

/// Those of the packages that have a program which cannot be found.
pub fn lacking(packages: &[(&'static str, &str)]) -> Vec<&'static str> {
    let lacking = packages.iter().filter(|(_, names)| names.split(' ').any(|name| find(name).is_err()));
    lacking.map(|(package, _)| *package).collect()
}

/// Fails, saying how to install them, if any packages are `missing`.
pub fn ask_for(purpose: &str, missing: &[&str]) -> Result<()> {
    if !missing.is_empty() {
        bail!("{purpose} needs packages that are missing: sudo apt-get install {}", missing.join(" "));
    }
    Ok(())
}

/// The shared libraries of these programs, the dynamic loader among them.
pub fn libraries(programs: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
    // ldd's status is not looked at: it fails on scripts and static programs, which need nothing.
    let listing =
        Command::new("ldd").args(programs).stdin(Stdio::null()).output().context("cannot run ldd")?;
    Ok(String::from_utf8_lossy(&listing.stdout).lines().filter_map(library).collect())
}

fn library(line: &str) -> Option<PathBuf> {
    let (entry, _address) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
    let path = entry.split_once(" => ").map_or(entry, |(_name, path)| path);
    path.contains('/').then(|| path.into())
}

/// What a script's `#!` line runs: its interpreter and, after `env`, the program that it names.
pub fn interpreters(program: &Path) -> Result<Vec<PathBuf>> {
    let mut start = Vec::new();
    File::open(program)
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .with_context(|| format!("cannot read {program:?}"))?;
    let start = String::from_utf8_lossy(&start);
    let mut words =
        start.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or("").split_whitespace();
    let first = words.next();
    let second = words.find(|word| !word.starts_with('-') && !word.contains('='));
    let second = second.filter(|_| first.is_some_and(|path| path.ends_with("/env")));
    first.into_iter().chain(second).map(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_ldd_line() {
        assert_eq!(
            library("\tlibc.so.6 => /my libs/libc.so.6 (0x00007f00)"),
            Some("/my libs/libc.so.6".into())
        );
        assert_eq!(library("\t/lib64/ld.so.2 (0x00007f00)"), Some("/lib64/ld.so.2".into()));
        for line in
            ["\tlinux-vdso.so.1 (0x00007f00)", "/bin/ip:", "\tlibx.so => not found", "\tstatically linked"]
        {
            assert_eq!(library(line), None);
        }
    }
}
