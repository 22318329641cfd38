//! What goes into the guest. It is put together anew for each run, so it is never stale.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::initramfs::Initramfs;
use crate::job::{Job, Streams};
use crate::kernel::Kernel;
use crate::options::{ORDINARY_USER, Options};
use crate::{agent, programs};

/// Holds a link to each program that was copied in.
const BIN: &str = "/.lab/bin";

/// The host's variables that the program gets: these, and those that start with [`PASSED_PREFIXES`].
const PASSED: &[&str] = &["TERM", "COLORTERM", "NO_COLOR", "LD_LIBRARY_PATH", "CARGO_MANIFEST_DIR"];
const PASSED_PREFIXES: &[&str] = &["RUST_", "SAFE_RDMA_", "RDMAV_", "CARGO_PKG_", "CARGO_BIN_EXE_"];

/// The initramfs, and the job that it holds.
pub fn build(options: &Options, program: &Path, kernel: &Kernel) -> Result<(File, Job)> {
    let mut image = Initramfs::new((options.memory / 4).min(1 << 30))?;
    add_system(&mut image, kernel, options)?;
    add_programs(&mut image, options, program)?;
    for path in &options.inputs {
        image.tree(path, path, options.user())?;
    }
    let mut outputs = Vec::new();
    for path in &options.outputs {
        outputs.push(prepare_output(&mut image, path).with_context(|| format!("cannot use --out {path:?}"))?);
    }
    let job = Job {
        command: [program.into()].into_iter().chain(options.command[1..].iter().cloned()).collect(),
        environment: environment(options, program),
        folder: image.folder(&env::current_dir()?)?,
        outputs,
        user: options.user(),
        memlock: options.memlock,
        streams: Streams::of_this_process(),
    };
    for (path, bytes) in job.files() {
        image.bytes(path, 0o600, &bytes)?;
    }
    Ok((image.finish()?, job))
}

fn add_system(image: &mut Initramfs, kernel: &Kernel, options: &Options) -> Result<()> {
    let (user, driver) = (options.user(), options.driver().name());
    for folder in ["/dev", "/proc", "/sys", "/run", "/tmp", "/usr/bin"] {
        image.folder(folder.as_ref())?;
    }
    image.bytes("/init", 0o755, include_bytes!("init.sh"))?;
    image.bytes("/.lab/veth", 0o755, include_bytes!("veth.sh"))?;
    let links: String = (0..options.rails()).map(|link| format!("{link}\n")).collect();
    image.bytes("/.lab/links", 0o644, links.as_bytes())?;
    image.program("/proc/self/exe", agent::PATH)?;
    image.program(programs::find("busybox")?, "/bin/busybox")?;
    // Not busybox's shell, which prefers its own cut-down `ip` and `setpriv` to those on the PATH.
    image.program("/bin/sh", "/bin/sh")?;
    image.tree(&kernel.modules(), "/.lab/modules".as_ref(), 0)?;
    image.program("/etc/ld.so.cache", "/etc/ld.so.cache")?;

    let user = if user == 0 { ORDINARY_USER } else { user };
    let passwd = format!("root:x:0:0::/tmp:/bin/sh\nlab:x:{user}:{user}::/tmp:/bin/sh\n");
    image.bytes("/etc/passwd", 0o644, passwd.as_bytes())?;
    image.bytes("/etc/group", 0o644, format!("root:x:0:\nlab:x:{user}:\n").as_bytes())?;
    let nodes = (0..options.rails()).flat_map(addresses).enumerate();
    let nodes: String = nodes.map(|(number, address)| format!("{address} node{number}\n")).collect();
    image.bytes(
        "/etc/hosts",
        0o644,
        format!("127.0.0.1 localhost\n::1 ip6-localhost\n{nodes}").as_bytes(),
    )?;
    image.bytes("/etc/nsswitch.conf", 0o644, b"passwd: files\ngroup: files\nhosts: files\n")?;
    image.bytes("/.lab/driver", 0o644, format!("{driver}\n").as_bytes())?;
    image.bytes(format!("/etc/libibverbs.d/{driver}.driver"), 0o644, format!("driver {driver}\n").as_bytes())
}

/// The addresses that `veth.sh` gives the two ends of a link.
fn addresses(link: u8) -> [Ipv4Addr; 2] {
    [1, 2].map(|end| if link == 0 { [192, 0, 2, end] } else { [203, 0, 113, 16 * link + end] }.into())
}

fn add_programs(image: &mut Initramfs, options: &Options, program: &Path) -> Result<()> {
    let mut all = vec![program.to_owned()];
    for name in &options.with {
        all.push(programs::find(name)?);
    }
    for script in all.clone() {
        all.extend(programs::interpreters(&script)?);
    }
    for name in programs::GUEST_TOOLS.iter().flat_map(|(_, names)| names.split(' ')) {
        all.push(programs::find(name)?);
    }
    for path in &all {
        image.program(path, path)?;
        image.link(&Path::new(BIN).join(path.file_name().unwrap_or_default()), path)?;
    }

    let providers = programs::providers(options.driver());
    let own =
        [programs::find("busybox")?, "/bin/sh".into(), format!("/proc/{}/exe", std::process::id()).into()];
    let linked: BTreeSet<_> = all.into_iter().chain(own).chain(providers.clone()).collect();
    programs::libraries(&linked)?.iter().chain(&providers).try_for_each(|path| image.program(path, path))
}

/// Makes the folder that an output goes in, or the output itself if it is known to be a folder.
fn prepare_output(image: &mut Initramfs, path: &Path) -> Result<PathBuf> {
    let place = image.place(path)?;
    ensure!(place.parent().is_some(), "it is the whole guest");
    let existing = place.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&place);
    ensure!(existing.is_dir(), "{existing:?} is not a folder");
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write in {existing:?}"))?;
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        image.folder(&place)?;
    }
    Ok(place)
}

/// Of two values for a name, the later counts.
fn environment(options: &Options, program: &Path) -> Vec<(OsString, OsString)> {
    let path = format!("{BIN}:/usr/bin:/bin");
    let mut variables = vec![("PATH".into(), path.into()), ("HOME".into(), "/tmp".into())];
    variables.extend(env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        PASSED.contains(&&*name) || PASSED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    }));
    if program.ends_with("rust_out") {
        // Merged doctests get a process each only with this, which rustdoc leaves to a runner to set.
        variables.push(("RUSTDOC_DOCTEST_BIN_PATH".into(), program.into()));
    }
    variables.push(("RDMA_LAB_GUEST".into(), "1".into()));
    let links: Vec<_> = (0..options.rails()).map(addresses).map(|[a, b]| format!("{a},{b}")).collect();
    variables.push(("RDMA_LAB_LINKS".into(), links.join(" ").into()));
    variables.extend(options.env.iter().cloned());
    variables
}
