//! Process 1 of the guest: runs the job and reports to the host over the [link](crate::link).

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, Winsize};

use crate::job::{Job, Window};
use crate::link::{Kind, MAX_PAYLOAD, Sender};
use crate::stop;

/// Where this executable lies in the guest.
pub const PATH: &str = "/.lab/agent";

type Port = Mutex<File>;

pub fn is_me() -> bool {
    std::process::id() == 1 && env::args_os().next().is_some_and(|name| name == PATH)
}

/// Returns only with an error, which reaches the host through the console.
pub fn run() -> Result<u8> {
    let (job, port) = (Job::load()?, open_port());
    Sender(&port, Kind::Started).write_all(&[0])?;
    let status = execute(&job, &port).or_else(|error| {
        writeln!(Sender(&port, Kind::Stderr), "rdma-lab: {error:#}").map(|()| crate::FAILED)
    })?;
    Sender(&port, Kind::Ended).write_all(&[status])?;
    send_outputs(&job, &port).context("cannot send the outputs")?;
    Sender(&port, Kind::Done).write_all(&[0])?;
    loop {
        thread::park(); // The host ends the guest once it has read everything.
    }
}

/// The port's node appears a moment after its module is loaded.
fn open_port() -> Port {
    loop {
        let ports = fs::read_dir("/sys/class/virtio-ports").into_iter().flatten().flatten();
        let mut nodes = ports.map(|port| std::path::Path::new("/dev").join(port.file_name()));
        if let Some(port) = nodes.find_map(|node| File::options().write(true).open(node).ok()) {
            return Mutex::new(port);
        }
        thread::sleep(stop::TICK);
    }
}

fn execute(job: &Job, port: &Port) -> Result<u8> {
    fs::create_dir_all(&job.folder)?;
    let outputs = job.outputs.iter().flat_map(|path| path.ancestors().take(2));
    for path in outputs.chain([&*job.folder]).filter(|path| path.exists()) {
        std::os::unix::fs::chown(path, Some(job.user), Some(job.user))?;
    }
    if let Some(bytes) = job.memlock {
        process::setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) })?;
    }

    let (from_stdout, stdout) = stream(job.streams.stdout, job.user)?;
    let (from_stderr, mut stderr) = stream(job.streams.stderr, job.user)?;
    if job.streams.merged {
        stderr = stdout.try_clone()?;
    }
    let mut command = Command::new(&job.command[0]);
    // In the session of process 1, the end of any orphan would send SIGHUP to a group that has a stopped member.
    // SAFETY: the closure makes one system call and allocates nothing, so it may run between fork and exec.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
    let child = command
        .args(&job.command[1..])
        .env_clear()
        .envs(job.environment.iter().cloned())
        .current_dir(&job.folder)
        .uid(job.user)
        .gid(job.user)
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(stderr)
        .spawn()
        .with_context(|| format!("cannot run {:?} in the guest", job.command[0]))?
        .id();
    // It holds the program's ends of the streams open.
    drop(command);

    let status = thread::scope(|scope| {
        scope.spawn(|| forward(from_stdout, Sender(port, Kind::Stdout)));
        scope.spawn(|| forward(from_stderr, Sender(port, Kind::Stderr)));
        let status = reap_until(child);
        // Group 1 means every other process of the guest; a straggler would hold the streams open.
        let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
        status
    })?;
    if status.signal().is_some() {
        writeln!(Sender(port, Kind::Stderr), "rdma-lab: the program was ended by {status}")?;
    }
    Ok(stop::code(status))
}

/// Our end and the program's end of a pipe, or of a terminal that changes no byte.
fn stream(window: Option<Window>, user: u32) -> Result<(File, OwnedFd)> {
    let (ours, theirs): (OwnedFd, OwnedFd) = if let Some((ws_row, ws_col)) = window {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = pty::openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
        let mut settings = termios::tcgetattr(&theirs)?;
        settings.make_raw();
        termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        termios::tcsetwinsize(&theirs, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
        (ours, theirs)
    } else {
        let (ours, theirs) = io::pipe()?;
        (ours.into(), theirs.into())
    };
    // Only its owner may reopen a stream, as `>/dev/stderr` does.
    std::os::unix::fs::fchown(&theirs, Some(user), None)?;
    Ok((ours.into(), theirs))
}

/// A pipe ends with an empty read, a terminal with an error.
fn forward(mut from: File, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; MAX_PAYLOAD];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Process 1 inherits every orphan, and has to collect those too.
fn reap_until(child: u32) -> Result<ExitStatus> {
    loop {
        if let Some((pid, status)) = process::wait(WaitOptions::empty())?
            && pid.as_raw_nonzero().get().cast_unsigned() == child
        {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn send_outputs(job: &Job, port: &Port) -> Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(MAX_PAYLOAD, Sender(port, Kind::Outputs)));
    for output in job.outputs.iter().filter(|path| path.exists()) {
        for entry in walkdir::WalkDir::new(output).follow_links(true).into_iter().flatten() {
            if entry.file_type().is_file() || entry.file_type().is_dir() {
                archive.append_path_with_name(entry.path(), entry.path().strip_prefix("/")?)?;
            }
        }
    }
    Ok(archive.into_inner()?.flush()?)
}
