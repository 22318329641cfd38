//! Writing an initramfs: a cpio archive in which each folder comes before what it holds.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use walkdir::WalkDir;

use crate::stop;

const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;

/// An archive under construction. The first entry for a path wins.
#[derive(Debug)]
pub struct Initramfs {
    /// Has no name, so it cannot be left behind.
    archive: BufWriter<File>,
    written: HashSet<PathBuf>,
    size: u64,
    limit: u64,
}

impl Initramfs {
    /// An archive that refuses to hold more than `limit` bytes.
    pub fn new(limit: u64) -> Result<Self> {
        let archive = BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
        Ok(Self { archive, written: HashSet::from(["/".into()]), size: 0, limit })
    }

    /// Makes every folder along a path, and returns the last without any `..`.
    pub fn folder(&mut self, path: &Path) -> Result<PathBuf> {
        let mut at = PathBuf::new();
        for component in std::path::absolute(path)?.components() {
            if component == Component::ParentDir {
                at.pop();
            } else {
                at.push(component);
                self.entry(&at, FOLDER | 0o755, 0, 0, io::empty())?;
            }
        }
        Ok(at)
    }

    /// Makes the folders above a path, and returns where the path lies in the guest.
    pub fn place(&mut self, path: &Path) -> Result<PathBuf> {
        let path = std::path::absolute(path)?;
        let place = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.folder(parent)?.join(name),
            _ => self.folder(&path)?,
        };
        let hidden = ["/dev", "/proc", "/sys"].into_iter().find(|mount| place.starts_with(mount));
        hidden.map_or(Ok(place), |mount| bail!("the guest has a {mount} of its own"))
    }

    pub fn bytes(&mut self, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> Result<()> {
        let place = self.place(path.as_ref())?;
        self.entry(&place, FILE | mode, 0, bytes.len() as u64, bytes)
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let (place, target) = (self.place(path)?, target.as_os_str().as_encoded_bytes());
        self.entry(&place, LINK | 0o777, 0, target.len() as u64, target)
    }

    /// Copies a file that every user may read and run.
    pub fn program(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let from = from.as_ref();
        self.file(from, to.as_ref(), 0o755, 0).with_context(|| format!("cannot copy {from:?} into the guest"))
    }

    /// Copies a file or a folder, following links, and gives it to `owner`.
    pub fn tree(&mut self, from: &Path, to: &Path, owner: u32) -> Result<()> {
        let mut copy = || {
            fs::metadata(from)?;
            for entry in WalkDir::new(from).follow_links(true) {
                let entry = entry?;
                let to: PathBuf = to.join(entry.path().strip_prefix(from)?).components().collect();
                let mode = entry.metadata()?.mode() & 0o777;
                if entry.file_type().is_dir() {
                    let place = self.place(&to)?;
                    self.entry(&place, FOLDER | mode, owner, 0, io::empty())?;
                } else {
                    ensure!(entry.file_type().is_file(), "{:?} is neither a file nor a folder", entry.path());
                    self.file(entry.path(), &to, mode, owner)?;
                }
            }
            Ok(())
        };
        copy().with_context(|| format!("cannot copy {from:?} into the guest"))
    }

    pub fn finish(self) -> Result<File> {
        Ok(cpio::newc::trailer(self.archive)?.into_inner()?)
    }

    fn file(&mut self, from: &Path, to: &Path, mode: u32, owner: u32) -> Result<()> {
        let (place, file) = (self.place(to)?, File::open(from)?);
        self.entry(&place, FILE | mode, owner, file.metadata()?.len(), file)
    }

    fn entry(&mut self, place: &Path, mode: u32, owner: u32, size: u64, data: impl Read) -> Result<()> {
        stop::check()?;
        if !self.written.insert(place.to_owned()) {
            return Ok(());
        }
        // In the guest each file takes whole pages.
        self.size += size.next_multiple_of(4096);
        ensure!(
            self.size <= self.limit,
            "its files may take {}: a quarter of --memory, and at most 1 GiB",
            HumanBytes(self.limit)
        );
        let name = place.to_str().with_context(|| format!("the name {place:?} is not UTF-8"))?;
        let header = cpio::NewcBuilder::new(name).mode(mode).uid(owner).gid(owner);
        let mut writer = header.write(&mut self.archive as &mut dyn Write, size.try_into()?);
        ensure!(io::copy(&mut data.take(size), &mut writer)? == size, "it shrank while it was read");
        writer.finish()?;
        Ok(())
    }
}
