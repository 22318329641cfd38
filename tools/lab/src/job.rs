//! What the agent is to run. It travels in the initramfs, as files of NUL-terminated strings.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

const FOLDER: &str = "/.lab/job";

#[derive(Debug)]
pub struct Job {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub outputs: Vec<PathBuf>,
    pub user: u32,
    pub memlock: Option<u64>,
    pub streams: Streams,
}

/// The rows and columns of a terminal.
pub type Window = (u16, u16);

/// What standard output and standard error are on the host, for the guest to imitate.
#[derive(Debug)]
pub struct Streams {
    pub stdout: Option<Window>,
    pub stderr: Option<Window>,
    /// Both lead to one place, so the order between them shows and has to be kept.
    pub merged: bool,
}

impl Streams {
    pub fn of_this_process() -> Self {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let both = [stdout.as_fd(), stderr.as_fd()];
        let [out, err] = both.map(|fd| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino)));
        let [stdout, stderr] =
            both.map(|fd| rustix::termios::tcgetwinsize(fd).ok().map(|size| (size.ws_row, size.ws_col)));
        Self { stdout, stderr, merged: out == err }
    }
}

impl Job {
    /// The files that [`Job::load`] reads.
    pub fn files(&self) -> [(PathBuf, Vec<u8>); 9] {
        let window =
            |window: Option<Window>| window.into_iter().flat_map(<[u16; 2]>::from).map(|n| n.to_string());
        [
            file("command", &self.command),
            file("environment", self.environment.iter().flat_map(|(name, value)| [name, value])),
            file("folder", [&self.folder]),
            file("outputs", &self.outputs),
            file("user", [self.user.to_string()]),
            file("memlock", self.memlock.map(|bytes| bytes.to_string())),
            file("stdout", window(self.streams.stdout)),
            file("stderr", window(self.streams.stderr)),
            file("merged", self.streams.merged.then_some("")),
        ]
    }

    pub fn load() -> Result<Self> {
        let window =
            |name| numbers(name).map(|size| size.first_chunk().map(|&[rows, columns]| (rows, columns)));
        let environment = strings("environment")?;
        Ok(Self {
            command: strings("command")?,
            environment: environment.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
            folder: strings("folder")?.pop().context("the job has no folder")?.into(),
            outputs: strings("outputs")?.into_iter().map(PathBuf::from).collect(),
            user: numbers("user")?.pop().context("the job has no user")?,
            memlock: numbers("memlock")?.pop(),
            streams: Streams {
                stdout: window("stdout")?,
                stderr: window("stderr")?,
                merged: !strings("merged")?.is_empty(),
            },
        })
    }
}

fn file(name: &str, strings: impl IntoIterator<Item: AsRef<OsStr>>) -> (PathBuf, Vec<u8>) {
    let bytes = strings.into_iter().flat_map(|string| [string.as_ref().as_bytes(), b"\0"].concat());
    (Path::new(FOLDER).join(name), bytes.collect())
}

fn strings(name: &str) -> Result<Vec<OsString>> {
    let bytes =
        fs::read(Path::new(FOLDER).join(name)).with_context(|| format!("cannot read the job's {name}"))?;
    let strings = bytes.split_inclusive(|&byte| byte == 0);
    Ok(strings.map(|string| OsStr::from_bytes(&string[..string.len() - 1]).to_owned()).collect())
}

fn numbers<T: std::str::FromStr<Err = std::num::ParseIntError>>(name: &str) -> Result<Vec<T>> {
    strings(name)?.iter().map(|string| Ok(string.to_string_lossy().parse()?)).collect()
}
