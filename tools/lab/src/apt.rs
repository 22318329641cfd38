//! Getting Debian's packages without root, and running the tools that take them apart.

use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::programs;
use crate::stop::Tethered;

/// What these packages depend on. A package that apt does not list depends on nothing.
pub fn dependencies(packages: &[&str]) -> Result<Vec<String>> {
    let mut apt = tool("apt-cache")
        .ok()
        .context("the guest's kernel is fetched with Debian's apt, which is missing")?;
    let listing = apt.arg("depends").args(packages).output()?.stdout;
    Ok(depended_on(&String::from_utf8_lossy(&listing)))
}

pub fn depended_on(listing: &str) -> Vec<String> {
    listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(str::to_owned).collect()
}

/// Downloads a package into the new `folder`, and returns its file.
pub fn download(package: &str, folder: &Path) -> Result<PathBuf> {
    let failed = || format!("cannot download {package} (`sudo apt-get update` helps if apt's lists are old)");
    let record = output(tool("apt-cache")?.args(["show", package]), || ()).with_context(failed)?;
    let size = record.lines().find_map(|line| line.strip_prefix("Size: ")?.parse().ok()).unwrap_or(0);
    eprintln!("rdma-lab: fetching {package} ({}) for the guest, once", indicatif::HumanBytes(size));
    fs::create_dir(folder)?;
    let bar = progress("downloading", size)?;
    let show =
        || bar.set_position(only_entry(folder).map_or(0, |file| file.metadata().map_or(0, |m| m.len())));
    output(tool("apt-get")?.args(["-qq", "download", package]).current_dir(folder), show)
        .with_context(failed)?;
    only_entry(folder)
}

pub fn progress(step: &'static str, bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:11} {wide_bar} {bytes}/{total_bytes}")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_message(step).with_finish(ProgressFinish::AndClear))
}

pub fn only_entry(folder: &Path) -> Result<PathBuf> {
    let entry = folder.read_dir().ok().and_then(|mut entries| entries.next());
    Ok(entry.with_context(|| format!("the kernel package left nothing in {folder:?}"))??.path())
}

pub fn tool(name: &str) -> Result<Command> {
    let mut command = Command::new(programs::find(name)?);
    command.env("LC_ALL", "C").stdin(Stdio::null());
    Ok(command)
}

/// What a command prints, or its last complaint as the error.
pub fn output(command: &mut Command, tick: impl Fn()) -> Result<String> {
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
