//! The installed libibverbs and its provider libraries, found without loading any.
//!
//! libibverbs loads `libNAME-rdmavN.so` for each line `driver NAME` in its configuration, where N is the
//! version of its private ABI. It tries its own folder first, and then the loader's search path.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::tree::Tree;

const PREFIXES: [&str; 2] = ["usr", "usr/local"];
const LIBRARY_FOLDERS: [&str; 5] =
    ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "lib/powerpc64le-linux-gnu"];
/// The releases of rdma-core that changed the private ABI, and gave it their number.
const ABI_RELEASES: [u32; 8] = [22, 25, 33, 34, 57, 59, 64, 65];

/// A provider's library file.
pub(super) struct Library {
    pub provider: String,
    pub path: PathBuf,
    /// The private ABI of the libibverbs that it is for.
    pub abi: u32,
    /// Whether it is among the distribution's providers. Any other may be a vendor's.
    pub packaged: bool,
}

pub(super) struct Installation {
    /// Each provider that the configuration names, and whether only the usual folders can hold its library.
    pub configured: Vec<(String, bool)>,
    pub libraries: Vec<Library>,
    /// The private ABI of each libibverbs that was found.
    pub abis: BTreeSet<u32>,
    /// The newest release of rdma-core among them.
    pub release: Option<u32>,
    /// Whether the libraries are known to be in the usual folders.
    pub in_usual_place: bool,
}

impl Installation {
    pub fn read(tree: &Tree) -> Self {
        let mut found = Self {
            configured: Vec::new(),
            libraries: Vec::new(),
            abis: BTreeSet::new(),
            release: None,
            in_usual_place: false,
        };
        for prefix in PREFIXES {
            for folder in LIBRARY_FOLDERS.map(|folder| Path::new(prefix).join(folder)) {
                found.read_libibverbs(tree, &folder);
                found.in_usual_place |= prefix == "usr" && tree.exists(folder.join("libibverbs"));
                found.read_libraries(tree, &folder.join("libibverbs"), prefix == "usr");
                found.read_libraries(tree, &folder, false);
            }
        }
        for folder in ["etc", "usr/etc", "usr/local/etc"] {
            for file in tree.list(Path::new(folder).join("libibverbs.d")) {
                let mut text = tree.head(&file.path, 4096);
                if text.trim().is_empty() {
                    // What an unreadable file says, its name suggests.
                    text = format!("driver {}", file.name.trim_end_matches(".driver"));
                }
                for line in text.lines() {
                    if let ["driver", name, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                        found.configure(tree, name, folder == "etc");
                    }
                }
            }
        }
        // A link that leads nowhere is no library. Snapshots that lack libibverbs lack the links' targets too.
        if !found.abis.is_empty() {
            found.libraries.retain(|library| tree.exists(&library.path));
        }
        found
    }

    /// `name` is a provider's, or a path such as `/opt/lib/libmlx5`.
    fn configure(&mut self, tree: &Tree, name: &str, system: bool) {
        match name.rsplit_once("/lib") {
            Some((folder, provider)) => {
                self.read_libraries(tree, Path::new(folder.trim_start_matches('/')), false);
                self.configured.push((provider.into(), false));
            }
            None => self.configured.push((name.into(), system)),
        }
    }

    fn read_libibverbs(&mut self, tree: &Tree, folder: &Path) {
        // The shortest name is the link that programs follow. It leads to `libibverbs.so.1.14.44.0` in release 44.
        let files = tree.list_some(folder, |name| name.starts_with("libibverbs.so.1"));
        let shortest = files.iter().min_by_key(|file| file.name.len());
        let Some(path) = shortest.and_then(|file| tree.resolve(&file.path)) else { return };
        let release = path.file_name().and_then(|name| name.to_str()?.split('.').nth(4)?.parse::<u32>().ok());
        let marks = ["rdmav", "IBVERBS_PRIVATE_"];
        let excerpt = tree.excerpt(&path, &marks);
        let stated = excerpt
            .lines()
            .find_map(|line| line.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().ok());
        let implied = || {
            let release = release.filter(|release| Some(release) <= ABI_RELEASES.last())?;
            ABI_RELEASES.into_iter().rfind(|&abi| abi <= release)
        };
        if let Some(abi) = stated.or_else(implied) {
            self.abis.insert(abi);
            self.release = self.release.max(release);
            self.in_usual_place = true;
        }
    }

    fn read_libraries(&mut self, tree: &Tree, folder: &Path, packaged: bool) {
        for file in tree.list_some(folder, |name| parse_name(name).is_some()) {
            let Some((provider, abi)) = parse_name(&file.name) else { continue };
            let is_foreign = |target: PathBuf| target.starts_with("usr/local") || target.starts_with("opt");
            let packaged = packaged && !tree.resolve(&file.path).is_some_and(is_foreign);
            self.libraries.push(Library { provider: provider.into(), path: file.path, abi, packaged });
        }
    }
}

/// Reads `libmlx5-rdmav34.so`.
fn parse_name(name: &str) -> Option<(&str, u32)> {
    let (provider, abi) = name.strip_prefix("lib")?.strip_suffix(".so")?.rsplit_once("-rdmav")?;
    Some((provider, abi.parse().ok()?))
}
