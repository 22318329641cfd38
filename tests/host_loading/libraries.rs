//! Libraries in a temporary folder, and a child process that finds them before the host's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

const CHILD: &str = "SAFE_RDMA_TEST_CHILD";
const EXPORTED: &str = include_str!("../../src/sys/loaded/generated/functions.rs");
const NULL_DEVICE: &str = include_str!("../../benches/speed/null_device.c");

pub struct Libraries {
    folder: TempDir,
    preloaded: Option<PathBuf>,
}

/// Runs `test` in a child process, with the libraries that `prepare` makes.
pub fn with_libraries(prepare: impl FnOnce(&mut Libraries), test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return test();
    }
    let mut libraries = Libraries { folder: tempfile::tempdir().unwrap(), preloaded: None };
    prepare(&mut libraries);
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(CHILD, "1")
        .env("LD_LIBRARY_PATH", libraries.folder.path())
        .env("LD_PRELOAD", libraries.preloaded.unwrap_or_default())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}: {text}", output.status);
}

/// In the child: the file that the loader finds for `name`.
pub fn path(name: &str) -> PathBuf {
    Path::new(&env::var_os("LD_LIBRARY_PATH").unwrap()).join(name)
}

impl Libraries {
    /// Makes `name` fail to load, as it does on a host without it.
    pub fn spoil(&self, name: &str) {
        fs::write(self.folder.path().join(name), "").unwrap();
    }

    /// Builds `name` from C, with the linker's version script `versions` unless that is empty.
    pub fn build(&self, name: &str, source: &str, versions: &str) -> PathBuf {
        fs::write(self.folder.path().join("source.c"), source).unwrap();
        fs::write(self.folder.path().join("versions"), versions).unwrap();
        let status = Command::new("cc")
            .current_dir(self.folder.path())
            .args(["-shared", "-fPIC", "source.c", "-o", name])
            .args((!versions.is_empty()).then_some("-Wl,--version-script=versions"))
            .status()
            .unwrap();
        assert!(status.success());
        self.folder.path().join(name)
    }

    pub fn preload(&mut self, source: &str) {
        self.preloaded = Some(self.build("preloaded.so", source, ""));
    }

    pub fn preload_null_device(&mut self) {
        self.preload(NULL_DEVICE);
    }

    /// A libibverbs with one device, `null0`, and without the symbol versions after `IBVERBS_1.<newest>`.
    pub fn verbs_up_to(&self, newest: u32) {
        let script = (0..=newest).map(|minor| {
            let version = format!("IBVERBS_1.{minor}");
            let declarations = EXPORTED.split(" fn ").filter(|text| text.contains(&format!("\"{version}\"")));
            let names = declarations.map(|text| text.split('(').next().unwrap());
            let defined = names.filter(|name| NULL_DEVICE.contains(&format!("{name}(")));
            let global: String = defined.map(|name| format!("{name}; ")).collect();
            match (minor, global.is_empty()) {
                (_, true) => String::new(),
                (0, false) => format!("{version} {{ global: {global} local: *; }};\n"),
                (_, false) => format!("{version} {{ global: {global} }};\n"),
            }
        });
        self.build("libibverbs.so.1", NULL_DEVICE, &script.collect::<String>());
    }
}
