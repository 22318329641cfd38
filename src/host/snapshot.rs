//! Saves what a diagnosis read, as a tree that gives the same diagnosis anywhere.
//!
//! Owners cannot be set without root and modes do not survive every archive, so a manifest holds them:
//! the line `rdma-doctor snapshot 1`, then `NAME MODE UID GID ERRNO` for each device node.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::tree::Node;

pub(super) const MANIFEST: &str = "rdma-doctor.snapshot";
const HEADER: &str = "rdma-doctor snapshot 1";

pub(super) type Nodes = BTreeMap<String, Node>;

#[derive(Clone, Debug)]
pub(super) enum Item {
    Folder,
    File(Vec<u8>),
    /// The target, relative to the root.
    Link(PathBuf),
}

#[derive(Debug, Default)]
pub(super) struct Recording {
    /// No key has a link among its ancestors.
    pub items: BTreeMap<PathBuf, Item>,
    pub nodes: Nodes,
}

impl Recording {
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        if fs::read_dir(folder)?.next().is_some() {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "the folder is not empty: name a new one",
            ));
        }
        // Parents sort before their children.
        for (path, item) in self.items.iter().filter(|(path, _)| !path.starts_with(MANIFEST)) {
            let full = folder.join(path);
            match item {
                Item::Folder => fs::create_dir(full)?,
                Item::File(bytes) => {
                    let mut file = File::create_new(full)?;
                    file.write_all(bytes)?;
                    let name = path.strip_prefix("dev/infiniband").ok().and_then(Path::to_str);
                    if let Some(node) = name.and_then(|name| self.nodes.get(name)) {
                        // The owner keeps read access, so that the tree can be packed.
                        file.set_permissions(fs::Permissions::from_mode(node.mode & 0o666 | 0o400))?;
                    }
                }
                Item::Link(target) => {
                    let up: PathBuf = path.iter().skip(1).map(|_| "..").collect();
                    symlink(Path::new(".").join(up).join(target), full)?;
                }
            }
        }
        let mut manifest = File::create_new(folder.join(MANIFEST))?;
        writeln!(manifest, "{HEADER}")?;
        for (name, Node { mode, uid, gid, errno }) in &self.nodes {
            let errno = errno.map_or("-".into(), |errno| errno.to_string());
            writeln!(manifest, "{name} {mode:o} {uid} {gid} {errno}")?;
        }
        Ok(())
    }
}

/// A tree without a manifest is taken as it is.
pub(super) fn parse_manifest(text: &str) -> io::Result<Nodes> {
    let mut lines = text.lines();
    let header = lines.next().unwrap_or_default().trim();
    if header.starts_with("rdma-doctor snapshot ") && header != HEADER {
        let message = format!("{MANIFEST} names a format other than 1: use the version that wrote it");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    let node = |line: &str| {
        let [name, mode, uid, gid, errno] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let mode = u32::from_str_radix(mode, 8).ok()?;
        Some((
            name.into(),
            Node { mode, uid: uid.parse().ok()?, gid: gid.parse().ok()?, errno: errno.parse().ok() },
        ))
    };
    Ok(lines.filter_map(node).collect())
}
