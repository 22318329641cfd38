//! The only code that reads the file system: bounded, confined to one root, and unable to fail.
//!
//! A file that is missing, empty, unreadable or not a regular file reads as no text. Callers cannot
//! tell these apart, which lets a snapshot store each of them as a plain file or folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use super::snapshot::{self, Item, Nodes, Recording};
use super::text;

const MAX_VALUE_BYTES: u64 = 256;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 16_384;
const MAX_LINKS: usize = 40;

/// A name in a folder.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: String,
    pub path: PathBuf,
}

/// A device node, or the folder that bars the way to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    /// With the file type bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// What opening it gave (0 for success), where that could be tried.
    pub errno: Option<i32>,
}

/// Where the paths of folders lead.
type Folders = HashMap<OsString, Option<PathBuf>>;

#[derive(Clone, Debug)]
pub(super) struct Tree {
    root: Arc<Path>,
    /// What a snapshot's manifest says about its device nodes.
    nodes: Arc<Nodes>,
    recording: Option<Arc<Mutex<Recording>>>,
    folders: Option<Arc<Mutex<Folders>>>,
    /// The files of a host that exists only in memory. The file system is not read then.
    imagined: Option<Arc<BTreeMap<PathBuf, String>>>,
}

impl Tree {
    pub fn live() -> Self {
        Self {
            root: Path::new("/").into(),
            nodes: Arc::default(),
            recording: None,
            folders: None,
            imagined: None,
        }
    }

    #[cfg(feature = "sim")]
    pub fn imagined(files: BTreeMap<PathBuf, String>) -> Self {
        Self { imagined: Some(Arc::new(files)), ..Self::live() }
    }

    pub fn at(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        fs::read_dir(&root)?;
        let mut tree = Self { root: root.into(), ..Self::live() };
        tree.nodes = Arc::new(snapshot::parse_manifest(&tree.table(snapshot::MANIFEST))?);
        Ok(tree)
    }

    /// The same tree for one pass over it, which follows the links to each folder only once.
    pub fn for_one_pass(&self) -> Self {
        Self { folders: Some(Arc::default()), ..self.clone() }
    }

    /// Returns everything that `visit` looked at.
    pub fn record(&self, visit: impl FnOnce(&Self)) -> Recording {
        let recording = Arc::new(Mutex::default());
        visit(&Self { recording: Some(Arc::clone(&recording)), ..self.clone() });
        std::mem::take(&mut recording.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn note(&self, change: impl FnOnce(&mut Recording)) {
        if let Some(recording) = &self.recording {
            change(&mut recording.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    fn is_live(&self) -> bool {
        self.root.parent().is_none() && self.imagined.is_none()
    }

    /// Looks at one path whose parent holds no links.
    fn inspect(&self, path: &Path) -> Option<Item> {
        if let Some(files) = &self.imagined {
            let file = files.keys().find(|file| file.starts_with(path))?;
            return Some(if file == path { Item::File(Vec::new()) } else { Item::Folder });
        }
        let full = self.root.join(path);
        let kind = fs::symlink_metadata(&full).ok()?.file_type();
        let item = if kind.is_symlink() {
            Item::Link(confine(&path.parent()?.join(fs::read_link(full).ok()?)))
        } else if kind.is_file() || kind.is_char_device() {
            Item::File(Vec::new())
        } else {
            Item::Folder
        };
        self.note(|recording| _ = recording.items.entry(path.into()).or_insert_with(|| item.clone()));
        Some(item)
    }

    /// Follows links as if the root were `/`. The result is relative to the root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = confine(path.as_ref());
        let (Some(folders), Some(parent), Some(name)) = (&self.folders, path.parent(), path.file_name())
        else {
            return self.follow(PathBuf::new(), &path);
        };
        let mut folders = folders.lock().unwrap_or_else(PoisonError::into_inner);
        let parent = folders.entry(parent.into()).or_insert_with(|| self.follow(PathBuf::new(), parent));
        self.follow(parent.clone()?, name.as_ref())
    }

    /// Resolves `rest` in the folder `done`, which holds no links.
    fn follow(&self, mut done: PathBuf, rest: &Path) -> Option<PathBuf> {
        let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut todo, mut links) = (backwards(rest), 0);
        while let Some(name) = todo.pop() {
            done.push(name);
            if let Item::Link(target) = self.inspect(&done)? {
                links += 1;
                if links > MAX_LINKS {
                    return None;
                }
                done.clear();
                todo.extend(backwards(&target));
            }
        }
        Some(done)
    }

    /// Like `resolve`, but leaves the links to the kernel where they can lead nowhere else.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        if self.is_live() && self.recording.is_none() { Some(path.into()) } else { self.resolve(path) }
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path.as_ref())
            .is_some_and(|path| self.imagined.is_some() || self.root.join(path).exists())
    }

    /// The last part of a link's target, which need not exist.
    pub fn link_name(&self, folder: &Path, name: &str) -> Option<String> {
        match self.inspect(&self.resolve(folder)?.join(name))? {
            Item::Link(target) => Some(target.file_name()?.to_string_lossy().into()),
            _ => None,
        }
    }

    /// A folder's entries, with `x2` before `x10`.
    pub fn list(&self, folder: impl AsRef<Path>) -> Vec<Entry> {
        self.list_some(folder, |_| true)
    }

    /// The entries with a `wanted` name. A snapshot shows no others.
    pub fn list_some(&self, folder: impl AsRef<Path>, wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
        let Some(folder) = self.locate(folder.as_ref()) else { return Vec::new() };
        let mut entries: Vec<_> = self
            .names_in(&folder)
            .into_iter()
            .map(|name| Entry { name: name.to_string_lossy().into(), path: folder.join(name) })
            .filter(|entry| wanted(&entry.name))
            .collect();
        entries.sort_by_cached_key(|entry| {
            let stem = entry.name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), entry.name.len(), entry.path.clone())
        });
        if self.recording.is_some() {
            entries.retain(|entry| self.inspect(&entry.path).is_some());
        }
        entries
    }

    fn names_in(&self, folder: &Path) -> BTreeSet<OsString> {
        if let Some(files) = &self.imagined {
            return files
                .keys()
                .filter_map(|file| Some(file.strip_prefix(folder).ok()?.iter().next()?.into()))
                .collect();
        }
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().map_while(Result::ok);
        entries.take(MAX_ENTRIES).map(|entry| entry.file_name()).collect()
    }

    /// Opens a regular file, without recording its contents.
    pub fn open(&self, path: &Path) -> Option<(PathBuf, File)> {
        let path = self.locate(path).filter(|_| self.imagined.is_none())?;
        let full = self.root.join(&path);
        // Opening a FIFO would wait for a writer.
        full.is_file().then(|| File::open(full).ok()).flatten().map(|file| (path, file))
    }

    /// The first `limit` bytes of a file.
    pub fn head(&self, path: impl AsRef<Path>, limit: u64) -> String {
        if let Some(files) = &self.imagined {
            return files.get(path.as_ref()).cloned().unwrap_or_default();
        }
        let Some((path, bytes)) = self.read(path.as_ref(), limit) else { return String::new() };
        self.record_contents(&path, &bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A line for each of `marks` that a file holds, with the digits that follow it there. A snapshot
    /// gets only these lines, so the file may be large, binary or private.
    pub fn excerpt(&self, path: impl AsRef<Path>, marks: &[&str]) -> String {
        let Some((path, bytes)) = self.read(path.as_ref(), MAX_TABLE_BYTES) else { return String::new() };
        let text = String::from_utf8_lossy(&bytes);
        let line = |mark: &&str| {
            let digits = text.split_once(mark)?.1.chars().take(9).take_while(char::is_ascii_digit);
            Some(format!("{mark}{}\n", String::from_iter(digits)))
        };
        let lines: String = marks.iter().filter_map(line).collect();
        self.record_contents(&path, lines.as_bytes());
        lines
    }

    fn read(&self, path: &Path, limit: u64) -> Option<(PathBuf, Vec<u8>)> {
        let ((path, file), mut bytes) = (self.open(path)?, Vec::new());
        file.take(limit).read_to_end(&mut bytes).ok()?;
        Some((path, bytes))
    }

    fn record_contents(&self, path: &Path, bytes: &[u8]) {
        self.note(|recording| match recording.items.get_mut(path) {
            Some(Item::File(kept)) if kept.len() < bytes.len() => *kept = bytes.into(),
            _ => {}
        });
    }

    /// A file of many lines.
    pub fn table(&self, path: impl AsRef<Path>) -> String {
        self.head(path, MAX_TABLE_BYTES)
    }

    /// A file of one short value.
    pub fn value(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = self.head(path, MAX_VALUE_BYTES);
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        (!text.is_empty()).then(|| text.to_owned())
    }

    pub fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.value(path)?.parse().ok()
    }

    pub fn hex<T: TryFrom<u128>>(&self, path: impl AsRef<Path>) -> Option<T> {
        text::hex(&self.value(path)?)
    }

    /// The node `name` in `/dev/infiniband`.
    pub fn node(&self, name: &str) -> Option<Node> {
        let node = self.nodes.get(name).copied().or_else(|| self.probe(name))?;
        self.resolve(Path::new("dev/infiniband").join(name));
        self.note(|recording| _ = recording.nodes.insert(name.into(), node));
        Some(node)
    }

    fn probe(&self, name: &str) -> Option<Node> {
        let describe =
            |meta: fs::Metadata, errno| Node { mode: meta.mode(), uid: meta.uid(), gid: meta.gid(), errno };
        let path = Path::new("dev/infiniband").join(name);
        let full = self.root.join(if self.is_live() { path } else { self.resolve(path)? });
        match fs::metadata(&full) {
            // Only opening shows what access lists and the device cgroup decide. It creates no verbs context.
            Ok(meta) if self.is_live() => meta.file_type().is_char_device().then(|| {
                let opened = File::options().read(true).write(true).open(&full);
                describe(meta, opened.map_or_else(|error| error.raw_os_error(), |_| Some(0)))
            }),
            Ok(meta) => (meta.is_file() || meta.file_type().is_char_device()).then(|| describe(meta, None)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Some(describe(fs::metadata(full.parent()?).ok()?, error.raw_os_error()))
            }
            Err(_) => None,
        }
    }
}

/// Makes `path` relative to the root; `..` stops there.
fn confine(path: &Path) -> PathBuf {
    let mut out = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => out.push(name),
            Component::ParentDir => _ = out.pop(),
            _ => {}
        }
    }
    out
}
