//! A server to test against, and ways to talk to it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Parser;
use rustix::process::{Pid, Resource, Rlimit, Signal, geteuid, getrlimit, kill_process, prlimit, setrlimit};
use safe_rdma::rpc::Session;
use safe_rdma::tokio::Listener;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::client::Client;
use crate::common::{Result, values};
use crate::server;
use crate::store::Store;
use crate::testbed::{assert_guest, is_guest, joins_processes, near};
use crate::wire::{self, Reply, Request};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// A directory to work in. In the guest, this process and its children are unprivileged from the first call on.
pub fn workspace() -> TempDir {
    static ONCE: Once = Once::new();
    if !is_guest() {
        return TempDir::new().unwrap();
    }
    ONCE.call_once(|| {
        setrlimit(Resource::Memlock, Rlimit { current: Some(8 << 20), maximum: Some(8 << 20) }).unwrap();
        if geteuid().is_root() {
            // Root stays the saved user, for `as_root`. A program that is started loses it.
            // SAFETY: these calls touch no memory.
            assert_eq!(unsafe { (libc::setgid(1000), libc::setresuid(1000, 1000, 0)) }, (0, 0));
        }
    });
    assert!(fs::read_to_string("/proc/self/status").unwrap().contains("CapEff:\t0000000000000000"));
    TempDir::new().unwrap()
}

/// Runs `script`, which changes the guest, as root.
#[track_caller]
pub fn as_root(script: &str) {
    assert_guest();
    let mut command = Command::new("sh");
    // SAFETY: the call touches no memory, and is safe after a fork.
    let become_root = || match unsafe { libc::setresuid(0, 0, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    };
    // SAFETY: the closure makes only that call.
    let output = unsafe { command.pre_exec(become_root) }.args(["-ec", script]).output().unwrap();
    assert!(output.status.success() || thread::panicking(), "{script}: {output:?}");
}

pub struct Server {
    pub address: String,
    pub home: TempDir,
    running: Running,
}

enum Running {
    Process(Child),
    /// It stops when the sender is dropped.
    Thread(Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>),
}

/// Any free port of the adapter that servers use.
pub fn any_port() -> String {
    near().address(0).to_string()
}

/// Does what `object_store serve` does, in this process. Returns the address too.
fn serve_in_thread(home: &Path, flags: &[&str]) -> (Running, String) {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        limits: server::Limits,
        #[arg(long, default_value = "30", value_parser = values::seconds)]
        timeout: Duration,
    }
    let Flags { limits, timeout } = Flags::parse_from(["serve"].iter().chain(flags));
    let store = Store::new(&home.join("data")).unwrap();
    let ((stop, stopped), (tell, address)) = (oneshot::channel(), std::sync::mpsc::channel());
    let thread = thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let listener =
                Listener::bind_with(any_port(), &wire::options().share_domain(true)).await.unwrap();
            tell.send(listener.local_addr().to_string()).unwrap();
            tokio::select! {
                outcome = server::serve(listener, store, limits, timeout) => outcome.unwrap(),
                _ = stopped => {}
            }
        });
    });
    (Running::Thread(Some((stop, thread))), address.recv().unwrap())
}

impl Server {
    /// The program, or a thread with its code where the fabric does not join processes.
    pub fn start(flags: &[&str]) -> Self {
        let home = workspace();
        let (running, address) = if joins_processes() {
            Self::spawn(&home, &any_port(), flags)
        } else {
            serve_in_thread(home.path(), flags)
        };
        Self { address, home, running }
    }

    fn spawn(home: &TempDir, address: &str, flags: &[&str]) -> (Running, String) {
        let mut command = Command::new("object_store");
        command.args(["serve", "data", "--listen", address]).args(flags).current_dir(home);
        let mut process = command.stdout(Stdio::piped()).spawn().expect("the examples are built");
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (Running::Process(process), line.strip_prefix("listening on ").unwrap().into())
    }

    pub fn kill(&mut self) {
        match &mut self.running {
            Running::Process(process) => {
                process.kill().unwrap();
                process.wait().unwrap();
            }
            Running::Thread(running) => {
                let Some((stop, server)) = running.take() else { return };
                drop(stop);
                assert!(server.join().is_ok() || thread::panicking(), "the server failed");
            }
        }
    }

    fn process(&self) -> &Child {
        match &self.running {
            Running::Process(process) => process,
            Running::Thread(_) => panic!("this test belongs in `two_processes`"),
        }
    }

    pub fn restart(&mut self, address: &str) {
        self.kill();
        (self.running, self.address) = Self::spawn(&self.home, address, &[]);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process()), signal).unwrap();
    }

    /// Sets how many descriptors it may have, and returns the limit before.
    pub fn limit_descriptors(&self, most: u64) -> u64 {
        let limit = Rlimit { current: Some(most), ..getrlimit(Resource::Nofile) };
        prlimit(Some(Pid::from_child(self.process())), Resource::Nofile, limit).unwrap().current.unwrap()
    }

    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.process().id())).unwrap().count() as u64
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The names in a directory, in order.
    pub fn files(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn unfinished(&self) -> usize {
        self.files("data/objects").iter().filter(|name| name.starts_with("unfinished")).count()
    }

    /// A number of the status file, added up over the threads if `threads`.
    pub fn status(&self, field: &str, threads: bool) -> u64 {
        let root = PathBuf::from(format!("/proc/{}", self.process().id()));
        let tasks = fs::read_dir(root.join("task")).unwrap().map(|task| task.unwrap().path());
        let number = |path: PathBuf| {
            let text = fs::read_to_string(path.join("status")).ok()?;
            text.lines()
                .find_map(|line| line.strip_prefix(field))?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        };
        if threads { tasks.filter_map(number).sum() } else { number(root).unwrap() }
    }

    /// The processor time used so far, in ticks of 10 ms.
    pub fn ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process().id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    /// `object_store VERB ADDR ARGUMENTS…`
    pub fn command(&self, verb: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new("object_store");
        command.args([verb, &self.address]).args(arguments).current_dir(&self.home);
        command
    }

    #[track_caller]
    pub fn succeeds(&self, verb: &str, arguments: &[&str]) -> String {
        let output = self.command(verb, arguments).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, verb: &str, arguments: &[&str], cause: &str) {
        assert_fails(&self.command(verb, arguments).output().unwrap(), cause);
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.address, PATIENCE).await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
pub fn assert_fails(output: &Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(cause), "{cause}: {output:?}");
}

/// Bytes that differ from chunk to chunk and from seed to seed, and are quick to make.
pub fn content(seed: u64, len: usize) -> Vec<u8> {
    let mut block = [0; 4099];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(len / block.len() + 1);
    bytes.truncate(len);
    bytes
}

pub async fn put(client: &Client, name: &str, bytes: &[u8]) -> Result<()> {
    let source = |offset, chunk: &mut [u8]| {
        chunk.copy_from_slice(&bytes[offset as usize..][..chunk.len()]);
        Ok(())
    };
    client.put(name, bytes.len() as u64, source).await
}

pub async fn get(client: &Client, name: &str) -> Result<Vec<u8>> {
    let bytes = Mutex::new(Vec::new());
    let sink = |size, offset, chunk: &[u8]| {
        let mut bytes = bytes.lock().unwrap();
        if bytes.len() != size as usize {
            *bytes = vec![0; size as usize];
        }
        bytes[offset as usize..][..chunk.len()].copy_from_slice(chunk);
        Ok(())
    };
    let size = client.get(name, sink).await?;
    Ok(bytes.into_inner().unwrap()[..size as usize].to_vec())
}

/// Waits until both pools are whole, and nothing is parked or open.
pub async fn settles(client: &Client, session: &Session) {
    let start = Instant::now();
    loop {
        let status = client.call(session, Request::Status).await.unwrap();
        let state = (status, client.pool.available(), session.connection().parked_bytes());
        if state == (Reply::Status { free_buffers: 12, buffers: 12, open: 0 }, client.pool.count(), 0) {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "{state:?}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
