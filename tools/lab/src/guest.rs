//! Running in the guest: starting QEMU, relaying what the agent sends, and choosing KVM or emulation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{collections::VecDeque, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::kernel::{self, Kernel};
use crate::link::{self, Kind};
use crate::options::Options;
use crate::stop::{self, Stopped, Tethered};
use crate::{image, programs};

/// A KVM that takes longer than this to boot is no better than emulation.
const KVM_PATIENCE: Duration = Duration::from_secs(10);
const EMULATION_PATIENCE: Duration = Duration::from_secs(120);
const CONSOLE_LINES: usize = 80;

/// After a KVM error QEMU pauses for good instead of exiting. After a panic comes only a backtrace
/// that buries the cause.
const LAST_WORDS: [&str; 3] = ["KVM internal error", "KVM: entry failed", "Kernel panic - not syncing"];

/// Everything but what is slow to emulate: five levels of page tables, the switching of SMAP around
/// each copy from a program, and ERMS, with which the kernel and libc copy one byte at a time.
const PROCESSOR: &str = "max,la57=off,smap=off,erms=off";

/// A failed kernel or init ends QEMU at once. Under emulation a processor can crash on code that
/// another is patching, as the kernel does when it starts or stops trusting the TSC: so it always
/// trusts it, and boots on one processor, and init starts the others. The emulator translates code
/// anew for each address that it runs at, so programs and libraries get the same address every time.
/// The rest skips work that only slows the boot.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 oops=panic \
    tsc=reliable maxcpus=1 norandmaps \
    mitigations=off cryptomgr.notests no_timer_check rodata=off init_on_alloc=0 lpj=4000000 \
    initcall_blacklist=btf_module_init,tracer_init_tracefs,trace_eval_init,init_kprobe_trace,i8042_init,\
    ftrace_check_for_weak_functions,slab_sysfs_init";

enum Event {
    /// A line from the guest's console or from QEMU itself.
    Console(String),
    Started,
    Ended,
    Done(Report),
    Failed(anyhow::Error),
}

struct Report {
    status: u8,
    /// A tar archive.
    outputs: File,
}

pub fn run(options: &Options) -> Result<u8> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest runs only on x86-64 hosts");
    let program = programs::find_main(options)?;
    programs::check_packages(options.driver())?;
    let kernel = Kernel::get(options.kernel(), options.driver())?;
    let (initramfs, job) = image::build(options, &program, &kernel)?;
    let boot = |kvm| Guest::boot(options, &kernel, &initramfs, kvm);

    let note = KvmNote::new()?;
    let guest = if note.exists() || File::options().read(true).write(true).open("/dev/kvm").is_err() {
        // The program has not run yet, so a boot that the emulator spoiled can be repeated.
        boot(false).or_else(|_| {
            stop::check()?;
            boot(false)
        })?
    } else {
        boot(true).or_else(|_| {
            stop::check()?;
            // KVM is to blame only if the same guest starts without it.
            boot(false).inspect(|_| note.write())
        })?
    };
    let Report { status, outputs } = guest.finish(options.time_limit)?;
    let missing = save_outputs(outputs, &job.outputs)?;
    // A program that failed has said why, and its status matters more than a missing file.
    match missing.first() {
        Some(path) if status == 0 => bail!("the program did not make {path:?}, which --out names"),
        _ => Ok(status),
    }
}

/// A file in the cache which says that KVM does not work under the host's present kernel.
struct KvmNote {
    path: PathBuf,
    host: Vec<u8>,
}

impl KvmNote {
    fn new() -> Result<Self> {
        Ok(Self { path: kernel::cache()?.join("kvm-fails.v1"), host: fs::read("/proc/version")? })
    }

    fn exists(&self) -> bool {
        fs::read(&self.path).is_ok_and(|host| host == self.host)
    }

    /// A note that is lost or torn only costs the next run another try.
    fn write(&self) {
        let _ = fs::write(&self.path, &self.host);
    }
}

struct Guest {
    _qemu: Tethered,
    events: mpsc::Receiver<Event>,
    console: VecDeque<String>,
}

impl Guest {
    /// Returns when the program starts.
    fn boot(options: &Options, kernel: &Kernel, initramfs: &File, kvm: bool) -> Result<Self> {
        let (link, their_link) = UnixStream::pair()?;
        let (console, their_console) = io::pipe()?;
        let qemu = Tethered::spawn(
            Command::new(programs::find("qemu-system-x86_64")?)
                .args(["-accel", if kvm { "kvm" } else { "tcg" }])
                .args(["-cpu", PROCESSOR])
                .args(["-smp", &options.cpus.to_string(), "-m", &format!("{}M", options.memory >> 20)])
                .args(["-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot"])
                .args(["-serial", "file:/dev/stdout", "-chardev", "socket,id=link,fd=0"])
                .args(["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=link"])
                .args(["-initrd", &format!("/proc/{}/fd/{}", std::process::id(), initramfs.as_raw_fd())])
                .args(["-append", KERNEL_ARGUMENTS, "-kernel"])
                .arg(kernel.image())
                .process_group(0) // Ctrl-C is ours to handle.
                .stdin(OwnedFd::from(their_link))
                .stdout(their_console.try_clone()?)
                .stderr(their_console),
        )?;

        // The main thread only waits for events, so it can stop even while our output is blocked.
        let (sender, events) = mpsc::channel();
        let lines = sender.clone();
        thread::spawn(move || {
            for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
                let _ =
                    lines.send(Event::Console(String::from_utf8_lossy(&line).replace(char::is_control, "")));
            }
        });
        thread::spawn(move || relay(link, &sender).map_err(|error| sender.send(Event::Failed(error)).ok()));

        let mut guest = Self { _qemu: qemu, events, console: VecDeque::new() };
        let (start, patience) = (Instant::now(), if kvm { KVM_PATIENCE } else { EMULATION_PATIENCE });
        while start.elapsed() < patience {
            if let Some(Event::Started) = guest.next_event()? {
                guest.console.clear();
                return Ok(guest);
            }
        }
        Err(guest.failure(&format!("did not start within {} s", patience.as_secs())))
    }

    fn finish(mut self, mut limit: Option<Duration>) -> Result<Report> {
        let start = Instant::now();
        loop {
            match self.next_event()? {
                Some(Event::Done(report)) => return Ok(report),
                Some(Event::Ended) => limit = None,
                _ => {}
            }
            if let Some(limit) = limit.filter(|&limit| start.elapsed() >= limit) {
                self.console.iter().for_each(|line| eprintln!("rdma-lab: console: {line}"));
                bail!(Stopped::TimeLimit(limit));
            }
        }
    }

    /// Waits for one tick at most.
    fn next_event(&mut self) -> Result<Option<Event>> {
        stop::check()?;
        match self.events.recv_timeout(stop::TICK) {
            Ok(Event::Console(line)) => {
                let fatal = LAST_WORDS.iter().any(|words| line.contains(words));
                if self.console.len() == CONSOLE_LINES {
                    self.console.pop_front();
                }
                self.console.push_back(line);
                if fatal { Err(self.failure("crashed")) } else { Ok(None) }
            }
            Ok(Event::Failed(error)) => Err(error),
            Ok(event) => Ok(Some(event)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.failure("stopped before the program ended")),
        }
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let lines: String = self.console.iter().flat_map(|line| ["\n  ", line]).collect();
        anyhow!("the guest {what}{}{lines}", if lines.is_empty() { "" } else { "; its console ends with:" })
    }
}

/// Acts on the agent's frames until the last, or until QEMU has gone.
fn relay(link: UnixStream, events: &Sender<Event>) -> Result<()> {
    let mut link = BufReader::new(link);
    let mut report = Report { status: crate::FAILED, outputs: tempfile::tempfile()? };
    loop {
        let (kind, payload) = match link::receive(&mut link) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                bail!("the guest sent a damaged frame")
            }
            Err(_) => return Ok(()),
            Ok(frame) => frame,
        };
        match kind {
            Kind::Started => _ = events.send(Event::Started),
            Kind::Stdout => show(io::stdout(), &payload)?,
            Kind::Stderr => show(io::stderr(), &payload)?,
            Kind::Ended => {
                report.status = payload.first().copied().unwrap_or(crate::FAILED);
                _ = events.send(Event::Ended);
            }
            Kind::Outputs => report.outputs.write_all(&payload).context("cannot store the outputs")?,
            Kind::Done => {
                _ = events.send(Event::Done(report));
                return Ok(());
            }
        }
    }
}

fn show(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            bail!(Stopped::Signal(signal_hook::consts::SIGPIPE))
        }
        other => other.context("cannot write the program's output"),
    }
}

/// Writes the archive's files, but only those under `wanted`. Returns the wanted paths that it lacks.
fn save_outputs(mut archive: File, wanted: &[PathBuf]) -> Result<Vec<&PathBuf>> {
    archive.rewind()?;
    let mut missing: Vec<_> = wanted.iter().collect();
    for entry in tar::Archive::new(archive).entries()? {
        stop::check()?;
        let mut entry = entry?;
        let path = Path::new("/").join(entry.path()?);
        let named =
            wanted.iter().any(|output| path.starts_with(output)) && path.iter().all(|part| part != "..");
        ensure!(named, "the guest sent {path:?}, which --out does not name");
        missing.retain(|output| **output != path);
        let mut save = || -> io::Result<()> {
            if entry.header().entry_type().is_dir() {
                return fs::create_dir_all(&path);
            }
            // A file is replaced whole or not at all.
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            io::copy(&mut entry, &mut file)?;
            rustix::fs::fchmod(&file, (entry.header().mode()? & 0o777).into())?;
            Ok(file.persist(&path).map(drop)?)
        };
        save().with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(missing)
}
