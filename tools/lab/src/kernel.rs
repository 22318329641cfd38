//! The guest's kernel: downloaded with apt, unpacked without root, and cached.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use crate::apt::{self, only_entry, output, progress, tool};
use crate::options::Driver;
use crate::siw;
use crate::stop::{self, Tethered};

/// The version of a cached kernel's folder. Raise it when the layout or [`modules`] changes.
const FORMAT: u32 = 1;

fn modules(driver: Driver) -> &'static str {
    match driver {
        Driver::Rxe => "virtio_pci virtio_console veth dummy sch_netem crc32_generic rdma_rxe rdma_ucm",
        Driver::Siw => "virtio_pci virtio_console veth dummy sch_netem crc32c_generic siw rdma_ucm",
    }
}

/// Where those modules and their dependencies lie. Leaving the rest packed saves most of the time.
const MODULE_PLACES: &str = "crypto/ fs/configfs/ lib/ net/ drivers/infiniband/ drivers/virtio/ drivers/char/virtio \
                             drivers/net/veth drivers/net/dummy";

#[derive(Debug)]
pub struct Kernel(PathBuf);

impl Kernel {
    /// The cached kernel of a series, fetched first if need be. Each driver has its own copy, since a
    /// module that is built later may come from a newer release.
    pub fn get(series: &str, driver: Driver) -> Result<Self> {
        let cache = cache()?;
        let folder = cache.join(match driver {
            Driver::Rxe => format!("linux-{series}.v{FORMAT}"),
            Driver::Siw => format!("linux-{series}-siw.v{FORMAT}"),
        });
        if !folder.exists() {
            let _lock = lock(&cache)
                .with_context(|| format!("cannot use the cache {cache:?} (set XDG_CACHE_HOME)"))?;
            if !folder.exists() {
                let scratch = tempfile::tempdir_in(&cache)?;
                fs::rename(fetch(series, driver, scratch.path())?, &folder)?;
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
fn fetch(series: &str, driver: Driver, scratch: &Path) -> Result<PathBuf> {
    if driver == Driver::Siw {
        siw::check_packages()?;
    }
    let (tree, kernel) = (scratch.join("tree"), Kernel(scratch.join("entry")));
    let package = package(series)?;
    unpack(&apt::download(&package, &scratch.join("download"))?, &tree)?;
    if !tree.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", tree.join("lib"))?;
    }
    let version = only_entry(&tree.join("lib/modules"))?.file_name().unwrap_or_default().to_owned();
    if driver == Driver::Siw {
        let module = tree.join("lib/modules").join(&version).join("kernel/siw.ko");
        siw::build(series, &package, &scratch.join("build"), &module)?;
    }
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
    let plan = output(modprobe.args(modules(driver).split(' ')), || ())?;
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
    let needed = apt::dependencies(&[&format!("linux-image-{series}-amd64"), "linux-image-amd64"])?;
    pick(series, needed).with_context(|| {
        format!("apt lists no Linux {series}: run `sudo apt-get update` (Debian 12 has 6.1 and 6.12, Debian 13 has 6.12)")
    })
}

fn pick(series: &str, packages: Vec<String>) -> Option<String> {
    packages.into_iter().find(|name| name.starts_with(&format!("linux-image-{series}.")))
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

#[cfg(test)]
mod tests {
    fn pick(series: &str, listing: &str) -> Option<String> {
        super::pick(series, crate::apt::depended_on(listing))
    }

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
