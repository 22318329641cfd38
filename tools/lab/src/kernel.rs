//! The guest's kernel: downloaded with apt, unpacked without root, and cached.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{FlockOperation, flock};

use crate::programs;
use crate::stop::{self, Tethered};

/// The version of a cached kernel's folder. Raise it when the layout or [`MODULES`] changes.
const FORMAT: u32 = 1;

const MODULES: &str = "virtio_pci virtio_console veth dummy sch_netem crc32_generic rdma_rxe rdma_ucm";

/// Where those modules and their dependencies lie. Leaving the rest packed saves most of the time.
const MODULE_PLACES: &str = "crypto/ fs/configfs/ lib/ net/ drivers/infiniband/ drivers/virtio/ drivers/char/virtio \
                             drivers/net/veth drivers/net/dummy";

#[derive(Debug)]
pub struct Kernel(PathBuf);

impl Kernel {
    /// The cached kernel of a series, fetched first if need be.
    pub fn get(series: &str) -> Result<Self> {
        let cache = cache()?;
        let folder = cache.join(format!("linux-{series}.v{FORMAT}"));
        if !folder.exists() {
            let _lock = lock(&cache)
                .with_context(|| format!("cannot use the cache {cache:?} (set XDG_CACHE_HOME)"))?;
            if !folder.exists() {
                let scratch = tempfile::tempdir_in(&cache)?;
                fs::rename(fetch(series, scratch.path())?, &folder)?;
            }
        }
        let kernel = Self(folder);
        let whole = kernel.image().is_file() && kernel.modules().is_dir();
        ensure!(whole, "the cached kernel is damaged: delete {:?}", kernel.0);
        Ok(kernel)
    }

    pub fn image(&self) -> PathBuf {
        self.0.join("image")
    }

    /// A folder of modules whose names sort in the order of loading.
    pub fn modules(&self) -> PathBuf {
        self.0.join("modules")
    }
}

pub fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(caches.context("there is no home folder for the cache: set XDG_CACHE_HOME")?.join("rdma-lab"))
}

fn lock(cache: &Path) -> Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("lock"))?;
    let mut told = false;
    loop {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => stop::check()?,
            other => return Ok(other.map(|()| file)?),
        }
        if !std::mem::replace(&mut told, true) {
            eprintln!("rdma-lab: waiting for another run to fetch a kernel");
        }
        thread::sleep(stop::TICK);
    }
}

/// Makes a cache entry under `scratch`.
fn fetch(series: &str, scratch: &Path) -> Result<PathBuf> {
    let (tree, kernel) = (scratch.join("tree"), Kernel(scratch.join("entry")));
    unpack(&download(&package(series)?, &scratch.join("download"))?, &tree)?;
    if !tree.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", tree.join("lib"))?;
    }
    let version = only_entry(&tree.join("lib/modules"))?.file_name().unwrap_or_default().to_owned();
    fs::create_dir_all(kernel.modules())?;
    let packed = scratch.join("packed");
    fs::write(
        &packed,
        payload(&fs::read(only_entry(&tree.join("boot"))?)?).context("the kernel is no bzImage")?,
    )?;
    decompress(&packed, &kernel.image())?;

    output(tool("depmod")?.arg("-b").arg(&tree).arg(&version), || ())?;
    let mut modprobe = tool("modprobe")?;
    modprobe
        .args(["--config", "/dev/null", "--show-depends", "--all", "-d"])
        .arg(&tree)
        .arg("-S")
        .arg(&version);
    let plan = output(modprobe.args(MODULES.split(' ')), || ())?;
    let mut seen = std::collections::HashSet::new();
    let paths = plan.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim);
    for (order, path) in paths.filter(|path| seen.insert(*path)).enumerate() {
        let name = path.rsplit('/').next().unwrap_or(path).trim_end_matches(".xz");
        decompress(path.as_ref(), &kernel.modules().join(format!("{order:02}-{name}")))?;
    }
    Ok(kernel.0)
}

/// The compressed ELF kernel inside a bzImage, found through the x86 boot protocol's header. QEMU
/// boots the ELF file directly, which spares each guest from decompressing it under emulation.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + word(0x248)?;
    // The last four bytes hold the unpacked size.
    image.get(start..start + word(0x24c)?.checked_sub(4)?)
}

/// `zstd` reads xz too, and copies what is not compressed.
fn decompress(from: &Path, to: &Path) -> Result<()> {
    let mut zstd = Tethered::spawn(tool("zstd")?.arg("-dcfq").arg(from).stdout(File::create(to)?))?;
    ensure!(zstd.wait(|| Ok(()))?.success(), "cannot decompress {from:?}");
    Ok(())
}

/// The newest package of a series. Debian's default series has no number in its metapackage's name.
fn package(series: &str) -> Result<String> {
    let mut apt = tool("apt-cache")
        .ok()
        .context("the guest's kernel is fetched with Debian's apt, which is missing")?;
    apt.args(["depends", &format!("linux-image-{series}-amd64"), "linux-image-amd64"]);
    let listing = apt.stdin(Stdio::null()).output()?.stdout;
    pick(series, &String::from_utf8_lossy(&listing)).with_context(|| {
        format!("apt lists no Linux {series}: run `sudo apt-get update` (Debian 12 has 6.1 and 6.12, Debian 13 has 6.12)")
    })
}

fn pick(series: &str, listing: &str) -> Option<String> {
    let mut needed = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    needed.find(|name| name.starts_with(&format!("linux-image-{series}."))).map(str::to_owned)
}

fn download(package: &str, folder: &Path) -> Result<PathBuf> {
    let record = output(tool("apt-cache")?.args(["show", package]), || ())?;
    let size = record.lines().find_map(|line| line.strip_prefix("Size: ")?.parse().ok()).unwrap_or(0);
    eprintln!("rdma-lab: fetching {package} ({}) for the guest, once", indicatif::HumanBytes(size));
    fs::create_dir(folder)?;
    let bar = progress("downloading", size)?;
    let show =
        || bar.set_position(only_entry(folder).map_or(0, |file| file.metadata().map_or(0, |m| m.len())));
    output(tool("apt-get")?.args(["-qq", "download", package]).current_dir(folder), show)
        .context("cannot download the kernel (`sudo apt-get update` helps if apt's lists are old)")?;
    only_entry(folder)
}

fn unpack(package: &Path, tree: &Path) -> Result<()> {
    let kibibytes = output(tool("dpkg-deb")?.arg("--field").arg(package).arg("Installed-Size"), || ())?;
    let bar = progress("unpacking", kibibytes.trim().parse().unwrap_or(0) * 1024)?;
    let mut dpkg =
        Tethered::spawn(tool("dpkg-deb")?.arg("--fsys-tarfile").arg(package).stdout(Stdio::piped()))?;
    let mut archive =
        tar::Archive::new(bar.wrap_read(dpkg.0.stdout.take().context("no pipe from dpkg-deb")?));
    fs::create_dir(tree)?;
    for entry in archive.entries()? {
        stop::check()?;
        let mut entry = entry?;
        let path = entry.path()?.to_string_lossy().into_owned();
        let wanted = match path.split_once("/kernel/") {
            Some((_, module)) => MODULE_PLACES.split(' ').any(|place| module.starts_with(place)),
            None => path.contains("boot/vmlinuz-") || path.contains("/modules."),
        };
        if wanted {
            entry.unpack_in(tree)?;
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(dpkg.wait(|| Ok(()))?.success(), "cannot unpack {package:?}");
    Ok(())
}

fn progress(step: &'static str, bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:11} {wide_bar} {bytes}/{total_bytes}")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_message(step).with_finish(ProgressFinish::AndClear))
}

fn only_entry(folder: &Path) -> Result<PathBuf> {
    let entry = folder.read_dir().ok().and_then(|mut entries| entries.next());
    Ok(entry.with_context(|| format!("the kernel package left nothing in {folder:?}"))??.path())
}

fn tool(name: &str) -> Result<Command> {
    let mut command = Command::new(programs::find(name)?);
    command.env("LC_ALL", "C").stdin(Stdio::null());
    Ok(command)
}

/// What a command prints, or its last complaint as the error.
fn output(command: &mut Command, tick: impl Fn()) -> Result<String> {
    let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let status = Tethered::spawn(command.stdout(out.try_clone()?).stderr(err.try_clone()?))?.wait(|| {
        tick();
        Ok(())
    })?;
    let (mut file, mut text) = (if status.success() { out } else { err }, String::new());
    file.rewind()?;
    file.read_to_string(&mut text)?;
    if !status.success() {
        bail!("{:?} failed: {}", command.get_program(), text.lines().last().unwrap_or("no message"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::pick;

    #[test]
    fn picks_the_series_on_debian_12_and_13() {
        let twelve = "linux-image-6.12-amd64\n  Depends: linux-image-6.12.43+deb12-amd64\n\
                      linux-image-amd64\n  Depends: linux-image-6.1.0-40-amd64\n";
        assert_eq!(pick("6.12", twelve).unwrap(), "linux-image-6.12.43+deb12-amd64");
        assert_eq!(pick("6.1", twelve).unwrap(), "linux-image-6.1.0-40-amd64");
        let thirteen = "linux-image-amd64\n  Depends: linux-image-6.12.48+deb13-amd64\n";
        assert_eq!(pick("6.12", thirteen).unwrap(), "linux-image-6.12.48+deb13-amd64");
        assert_eq!(pick("6.1", thirteen), None);
    }
}
