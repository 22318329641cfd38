//! Soft-iWARP's module, which Debian's kernel leaves out: built from Debian's source package, without root.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::apt::{self, output, tool};
use crate::programs;
use crate::stop::{self, Tethered};

const SOURCES: &str = "drivers/infiniband/sw/siw";

pub fn check_packages() -> Result<()> {
    let missing = programs::lacking(&[("make", "make"), ("gcc", "gcc"), ("binutils", "ld strip")]);
    programs::ask_for("building Soft-iWARP", &missing)
}

/// Builds `module` for the kernel of the package `image`, using the new folder `scratch`.
pub fn build(series: &str, image: &str, scratch: &Path, module: &Path) -> Result<()> {
    let headers = image.replace("linux-image-", "linux-headers-");
    let common = format!("{}-common", headers.trim_end_matches("-amd64"));
    let kbuild = apt::dependencies(&[&headers])?.into_iter().find(|name| name.starts_with("linux-kbuild-"));
    let kbuild = kbuild.with_context(|| format!("apt lists no {headers}: run `sudo apt-get update`"))?;
    let (root, sources) = (scratch.join("root"), scratch.join("siw"));
    fs::create_dir_all(&sources)?;
    for package in [&headers, &common, &kbuild, &format!("linux-source-{series}")] {
        let file = apt::download(package, &scratch.join(package))?;
        output(tool("dpkg-deb")?.arg("--extract").arg(&file).arg(&root), || ())?;
        fs::remove_file(file)?;
    }

    eprintln!("rdma-lab: building Soft-iWARP for the guest, once");
    let src = root.join("usr/src");
    unpack_sources(&src.join(format!("linux-source-{series}.tar.xz")), &sources)?;
    // The package's own Makefile names the place where it would be installed.
    let makefile = format!("include {}\n", src.join(common).join("Makefile").display());
    fs::write(src.join(&headers).join("Makefile"), makefile)?;
    let mut make = tool("make")?;
    // A make that started rdma-lab must not pass its variables on to the kernel's.
    make.env_remove("MAKEFLAGS").env_remove("MAKELEVEL");
    make.arg(format!("-sj{}", std::thread::available_parallelism()?)).arg("-C").arg(src.join(&headers));
    make.arg(format!("M={}", sources.display()));
    output(make.args(["CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]), || ()).context(
        "cannot build Soft-iWARP (it needs Debian's gcc and libelf1, and a cache whose path has no space)",
    )?;
    output(tool("strip")?.args(["-g", "-o"]).arg(module).arg(sources.join("siw.ko")), || ()).map(drop)
}

/// Takes the driver's files out of the kernel's archive, and leaves what follows them packed.
fn unpack_sources(archive: &Path, folder: &Path) -> Result<()> {
    let mut zstd = Tethered::spawn(tool("zstd")?.arg("-dcq").arg(archive).stdout(Stdio::piped()))?;
    let mut found = false;
    for entry in tar::Archive::new(zstd.0.stdout.as_mut().context("no pipe from zstd")?).entries()? {
        stop::check()?;
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        match path.file_name().filter(|_| path.parent().is_some_and(|parent| parent.ends_with(SOURCES))) {
            Some(name) => {
                entry.unpack(folder.join(name))?;
                found = true;
            }
            None if found => break,
            None => {}
        }
    }
    ensure!(found, "the kernel's source package has no {SOURCES}");
    Ok(())
}
