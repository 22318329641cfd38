//! Objects as files. Nothing here knows of RDMA, and every call but [`Object::read_cached`] blocks.
//!
//! A file holds the data, then a CRC-32 for each chunk, then the [`trailer`]. Once it is in
//! `objects/` it never changes, so whoever has it open sees one version.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind::*, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{ReadWriteFlags, preadv2};
use tempfile::NamedTempFile;

use crate::common::{Failure, Result};
use crate::wire::{self, PAGE, Page};

const MAGIC: &[u8] = b"OBJSTOR";
const VERSION: u8 = 1;
const TRAILER: usize = 20;
const UNFINISHED: &str = "unfinished-put-";

pub struct Store {
    objects: PathBuf,
    /// `objects` itself, locked for as long as the process lives.
    directory: File,
}

impl Store {
    /// Takes `root` for this process alone, and removes what unfinished puts have left.
    pub fn new(root: &Path) -> Result<Self> {
        let objects = std::path::absolute(root)?.join("objects");
        let new = objects.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&objects)?;
        objects.ancestors().take(new + 1).try_for_each(|path| File::open(path)?.sync_all())?;
        let directory = File::open(&objects)?;
        match flock(&directory, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => return Err("another server is using it".into()),
            locked => locked?,
        }
        for entry in fs::read_dir(&objects)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(UNFINISHED.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { objects, directory })
    }

    /// Hexadecimal has no `/`, no `.` and one letter case, so any name is only a name.
    fn path(&self, name: &str) -> Result<PathBuf> {
        wire::check_name(name).map(|()| self.objects.join(hex::encode(name)))
    }

    pub fn open(&self, name: &str) -> Result<Object> {
        let file = File::open(self.path(name)?).map_err(missing)?;
        let (len, mut found) = (file.metadata()?.len(), [0; TRAILER]);
        let start = len.checked_sub(TRAILER as u64).ok_or("it is damaged: its file is cut short")?;
        file.read_exact_at(&mut found, start)?;
        let size = u64::from_be_bytes(found[..8].try_into()?);
        let fits = wire::chunks(size).is_ok_and(|count| checksum_at(size, count) == start);
        match found[TRAILER - 1] {
            _ if fits && found[..] == trailer(name, size) => Ok(Object { file, size }),
            version if version != VERSION && found[12..].starts_with(MAGIC) => {
                Err(format!("its file has version {version}, and this server reads {VERSION}").into())
            }
            _ => Err("it is damaged: the end of its file is wrong".into()),
        }
    }

    pub fn create(&self, name: String, size: u64) -> Result<Upload> {
        wire::check_name(&name)?;
        let written = (0..wire::chunks(size)?).map(|_| AtomicBool::new(false)).collect();
        Ok(Upload { file: NamedTempFile::with_prefix_in(UNFINISHED, &self.objects)?, name, size, written })
    }

    /// Makes `upload` visible all at once. When this returns, its bytes and its name are on the disk.
    pub fn commit(&self, Upload { file, name, size, written }: Upload) -> Result<()> {
        if let Some(index) = written.iter().position(|written| !written.load(Relaxed)) {
            return Err(format!("chunk {index} was never written").into());
        }
        file.as_file().write_all_at(&trailer(&name, size), checksum_at(size, wire::chunks(size)?))?;
        file.as_file().sync_all()?;
        file.persist(self.path(&name)?).map_err(io::Error::from)?;
        Ok(self.directory.sync_all()?)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path(name)?).map_err(missing)?;
        Ok(self.directory.sync_all()?)
    }

    /// The first objects whose names follow `after`. Memory holds one page, however many there are.
    pub fn list(&self, after: &str) -> Result<Page> {
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(&self.objects)? {
            let name = hex::decode(entry?.file_name().as_encoded_bytes()).ok();
            names.extend(name.and_then(|name| String::from_utf8(name).ok()).filter(|name| **name > *after));
            if names.len() > PAGE {
                names.pop_last();
            }
        }
        let entry = |name: &String| match self.open(name) {
            Err(_) if !self.path(name).is_ok_and(|path| path.exists()) => None,
            opened => Some((name.clone(), opened.ok().map(|object| object.size))),
        };
        let page: Page = names.iter().filter_map(entry).collect();
        match names.last() {
            // All were deleted meanwhile, and an empty page would mean the end.
            Some(last) if page.is_empty() => self.list(last),
            _ => Ok(page),
        }
    }
}

pub struct Object {
    file: File,
    pub size: u64,
}

impl Object {
    /// Reads a chunk into the start of `room`. Returns its length and its checksum, for the client to verify.
    pub fn read(&self, index: u32, room: &mut [u8]) -> Result<(usize, u32)> {
        let ((offset, len), mut checksum) = (wire::span(self.size, index)?, [0; 4]);
        self.file.read_exact_at(&mut room[..len], offset)?;
        self.file.read_exact_at(&mut checksum, checksum_at(self.size, index))?;
        Ok((len, u32::from_be_bytes(checksum)))
    }

    /// The same without waiting for the disk. `None` if the page cache lacks some of it, if the file system
    /// cannot tell, or on any error, which `read` then reports.
    pub fn read_cached(&self, index: u32, room: &mut [u8]) -> Option<(usize, u32)> {
        let ((offset, len), mut checksum) = (wire::span(self.size, index).ok()?, [0; 4]);
        let read = |room: &mut [u8], offset| {
            preadv2(&self.file, &mut [IoSliceMut::new(room)], offset, ReadWriteFlags::NOWAIT)
                == Ok(room.len())
        };
        let is_whole = read(&mut checksum, checksum_at(self.size, index)) && read(&mut room[..len], offset);
        is_whole.then(|| (len, u32::from_be_bytes(checksum)))
    }
}

/// An object that nobody sees yet. Dropping it removes its file.
pub struct Upload {
    file: NamedTempFile,
    name: String,
    size: u64,
    written: Vec<AtomicBool>,
}

impl Upload {
    pub fn write(&self, index: u32, data: &[u8], checksum: u32) -> Result<()> {
        let (offset, len) = wire::span(self.size, index)?;
        if data.len() != len || crc32fast::hash(data) != checksum {
            return Err(format!("chunk {index} arrived with the wrong length or checksum").into());
        }
        self.file.as_file().write_all_at(data, offset)?;
        self.file.as_file().write_all_at(&checksum.to_be_bytes(), checksum_at(self.size, index))?;
        self.written[index as usize].store(true, Relaxed);
        Ok(())
    }
}

fn checksum_at(size: u64, index: u32) -> u64 {
    size + 4 * u64::from(index)
}

/// The name's checksum shows if a file has taken the place of another.
fn trailer(name: &str, size: u64) -> Vec<u8> {
    [&size.to_be_bytes()[..], &crc32fast::hash(name.as_bytes()).to_be_bytes(), MAGIC, &[VERSION]].concat()
}

fn missing(error: io::Error) -> Failure {
    if error.kind() == NotFound { "there is no such object".into() } else { error.into() }
}

/// A transfer has a disk at each end, so an error about a full one says that it is `owner`'s.
pub fn whose_disk(owner: &str, error: Failure) -> Failure {
    match error.downcast_ref().map(io::Error::kind) {
        Some(StorageFull | QuotaExceeded) => format!("the {owner}'s disk is full: {error}").into(),
        _ => error,
    }
}
