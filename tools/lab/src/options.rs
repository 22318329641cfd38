//! The command line and its `RDMA_LAB_*` variables.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Parser, ValueEnum, value_parser};

/// The guest's ordinary user, `lab`.
pub const ORDINARY_USER: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Driver {
    /// Soft-RoCE: rxe0 and rxe1
    Rxe,
    /// Soft-iWARP: siw0 and siw1, built from Debian's source package on first use
    Siw,
}

impl Driver {
    /// The name of the link type and of libibverbs' provider, and the start of each device's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Siw => "siw",
        }
    }
}

/// Runs a program where RDMA works: on this host if it has an active device, else in a throw-away
/// QEMU guest with two Soft-RoCE devices, rxe0 (192.0.2.1) and rxe1 (192.0.2.2).
#[derive(Debug, Parser)]
#[command(version, arg_required_else_help = true, args_override_self = true)]
pub struct Options {
    /// Use the guest even if the host has a device
    #[arg(long, env = "RDMA_LAB_GUEST", value_parser = BoolishValueParser::new())]
    guest: bool,

    /// The guest's kernel, 6.12 unless named; implies --guest
    #[arg(long, env = "RDMA_LAB_KERNEL", value_parser = ["6.12", "6.1"])]
    kernel: Option<String>,

    /// The driver of the guest's devices, rxe unless named; implies --guest
    #[arg(long, env = "RDMA_LAB_DRIVER")]
    driver: Option<Driver>,

    /// The guest's separate links, each with two devices, 1 unless named; implies --guest
    #[arg(long, env = "RDMA_LAB_RAILS", value_name = "N", value_parser = value_parser!(u8).range(1..=8))]
    rails: Option<u8>,

    /// Put another program on the PATH, with its libraries [env: RDMA_LAB_WITH=a:b]
    #[arg(long, value_name = "PROGRAM")]
    pub with: Vec<PathBuf>,

    /// Copy a file or folder into the guest, at the same path [env: RDMA_LAB_IN=a:b]
    #[arg(long = "in", value_name = "PATH")]
    pub inputs: Vec<PathBuf>,

    /// Copy a file or folder out of the guest when the program ends [env: RDMA_LAB_OUT=a:b]
    #[arg(long = "out", value_name = "PATH")]
    pub outputs: Vec<PathBuf>,

    /// Set a variable for the program [env: RDMA_LAB_ENV, one to a line]
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(|text| variable(&text)))]
    pub env: Vec<(OsString, OsString)>,

    /// Stop the program after this long, such as 90, 90s or 5m, and exit with 124
    #[arg(long, env = "RDMA_LAB_TIME_LIMIT", value_name = "TIME", value_parser = time_limit)]
    pub time_limit: Option<Duration>,

    /// The guest's processors
    #[arg(long, env = "RDMA_LAB_CPUS", default_value_t = 2, value_parser = value_parser!(u8).range(1..=64))]
    pub cpus: u8,

    /// The guest's memory, which also holds its files
    #[arg(long, env = "RDMA_LAB_MEMORY", value_name = "SIZE", default_value = "2G", value_parser = memory)]
    pub memory: u64,

    /// Run as this user instead of root; implies --guest
    #[arg(long, env = "RDMA_LAB_USER", value_name = "UID", value_parser = value_parser!(u32).range(..i64::from(u32::MAX)))]
    user: Option<u32>,

    /// The locked-memory limit, such as 64K or unlimited; implies --user 1000, as root ignores it
    #[arg(long, env = "RDMA_LAB_MEMLOCK", value_name = "SIZE", value_parser = memlock)]
    pub memlock: Option<u64>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

impl Options {
    /// Reads the command line. The list variables add to their flags; the others yield to them.
    pub fn from_command_line() -> Result<Self> {
        let mut options = Self::try_parse().map_err(|error| match error.kind() {
            ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
            _ => {
                let text = error.to_string();
                let cause = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
                anyhow!("{} (see --help)", cause.map(str::trim).collect::<Vec<_>>().join(" "))
            }
        })?;
        options.with.extend(list("RDMA_LAB_WITH", b':').map(PathBuf::from));
        options.inputs.extend(list("RDMA_LAB_IN", b':').map(PathBuf::from));
        options.outputs.extend(list("RDMA_LAB_OUT", b':').map(PathBuf::from));
        let variables: Result<Vec<_>, _> = list("RDMA_LAB_ENV", b'\n').map(|text| variable(&text)).collect();
        options.env.splice(..0, variables.map_err(|cause| anyhow!("RDMA_LAB_ENV: {cause}"))?);
        Ok(options)
    }

    /// Whether something was asked for that a host's device cannot give.
    pub fn needs_guest(&self) -> bool {
        self.guest
            || self.kernel.is_some()
            || self.driver.is_some()
            || self.rails.is_some()
            || self.user.is_some()
            || self.memlock.is_some()
    }

    pub fn kernel(&self) -> &str {
        self.kernel.as_deref().unwrap_or("6.12")
    }

    pub fn driver(&self) -> Driver {
        self.driver.unwrap_or(Driver::Rxe)
    }

    pub fn rails(&self) -> u8 {
        self.rails.unwrap_or(1)
    }

    pub fn user(&self) -> u32 {
        self.user.unwrap_or(if self.memlock.is_some() { ORDINARY_USER } else { 0 })
    }
}

fn list(name: &str, separator: u8) -> impl Iterator<Item = OsString> {
    let value = env::var_os(name).unwrap_or_default();
    let items = value.as_bytes().split(|&byte| byte == separator).filter(|item| !item.is_empty());
    items.map(|item| OsStr::from_bytes(item).to_owned()).collect::<Vec<_>>().into_iter()
}

fn variable(text: &OsStr) -> Result<(OsString, OsString), &'static str> {
    let bytes = text.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        None | Some(0) => Err("expected NAME=VALUE"),
        Some(at) => Ok((OsStr::from_bytes(&bytes[..at]).into(), OsStr::from_bytes(&bytes[at + 1..]).into())),
    }
}

fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let limit = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    limit.filter(|limit| !limit.is_zero()).ok_or("expected a time above zero, such as 90, 90s or 5m")
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
        .or(Err("expected a size such as 64K or 2G"))
}

fn memory(text: &str) -> Result<u64, &'static str> {
    match size(text)? {
        ..0x1000_0000 => Err("the guest needs at least 256M (a bare number counts bytes)"),
        bytes => Ok(bytes),
    }
}

fn memlock(text: &str) -> Result<u64, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") { Ok(u64::MAX) } else { size(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_read_as_people_type_them() {
        for text in ["65536", "64K", "64k", "64KiB", "64 kb"] {
            assert_eq!(memlock(text), Ok(65536), "{text}");
        }
        assert_eq!(memlock("Unlimited"), Ok(u64::MAX));
        for text in ["90", "90s", "1m 30s", "90.0"] {
            assert_eq!(time_limit(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["0", "-1", "inf", "nan", "", "1e99"] {
            assert!(time_limit(text).is_err(), "{text}");
        }
    }

    #[test]
    fn flags_after_the_program_are_the_programs() {
        let options = Options::parse_from(["rdma-lab", "--cpus", "3", "p", "--cpus", "x", "--", "--help"]);
        assert_eq!(options.cpus, 3);
        assert_eq!(options.command, ["p", "--cpus", "x", "--", "--help"]);
        assert_eq!(Options::parse_from(["rdma-lab", "p", "--", "x"]).command, ["p", "--", "x"]);
    }
}
