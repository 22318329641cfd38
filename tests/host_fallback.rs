//! A machine with no adapter and no guest: how the tools find that out, and what runs there.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use tempfile::TempDir;

/// A script cannot be run while another thread's child still has it open for writing.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `command` succeeded, and all that it printed.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// A folder that is a machine's root and a checkout at once. At first it has all but an adapter.
struct Machine {
    root: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Machine {
    fn new() -> Self {
        let machine = Self { root: TempDir::new().unwrap(), _turn: take_turn() };
        let guest =
            "qemu-system-x86_64 busybox depmod zstd ip prlimit ibv_devinfo rping ib_write_bw apt-cache";
        for program in guest.split(' ').chain(["pkg-config", "cc", "flock", "valgrind"]) {
            machine.script(&format!("bin/{program}"), "");
        }
        machine.script("bin/uname", "echo x86_64");
        machine.script("bin/make", "echo made $2 $SAFE_RDMA_TEST_VALGRIND");
        machine.script("bin/cargo", "echo cargo $*");
        machine.script("target/release/rdma-lab", "echo in the lab");
        machine.script("target/debug/examples/hello", "echo on $SAFE_RDMA_SIM");
        machine.write("usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so", "");
        machine.write("usr/lib/llvm-14/lib/libclang.so", "");
        machine.write("etc/libibverbs.d/mlx5.driver", "");
        for program in ["dirname", "grep"] {
            let folders = env::split_paths(&env::var_os("PATH").unwrap()).collect::<Vec<_>>();
            let found = folders.iter().map(|folder| folder.join(program)).find(|path| path.exists());
            symlink(found.unwrap(), machine.path("bin").join(program)).unwrap();
        }
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("tools");
        machine.script("tools/lacks", &format!("exec {:?} $1 {:?}", tools.join("lacks"), machine.path("")));
        for tool in ["runner", "run-tests"] {
            symlink(tools.join(tool), machine.path("tools").join(tool)).unwrap();
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.path("tools").join(name));
        command.current_dir(self.path("")).env_clear().env("PATH", self.path("bin"));
        command.env("HOME", self.path("")).env("CARGO_PKG_NAME", "safe-rdma");
        command
    }

    /// What `cargo run --example hello` prints.
    fn hello(&self, variables: &[(&str, &str)]) -> String {
        let mut runner = self.tool("runner");
        let (succeeded, text) =
            run(runner.arg("target/debug/examples/hello").envs(variables.iter().copied()));
        assert!(succeeded, "{text}");
        text
    }
}

#[test]
fn whatever_the_guest_lacks_an_example_runs_simulated_and_says_why() {
    let check = |spoil: fn(&Machine), reason| {
        let machine = Machine::new();
        assert!(machine.hello(&[]).ends_with("in the lab\n"));
        spoil(&machine);
        let built = "--target-dir target --profile dev --features sim --example hello";
        assert_has(&machine.hello(&[]), &[reason, built, "on connectx\n", "on no network"]);
    };
    check(|machine| machine.script("bin/uname", "echo aarch64"), "not x86-64");
    check(|machine| machine.remove("bin/qemu-system-x86_64"), "no qemu-system-x86_64");
    check(|machine| machine.remove("bin/apt-cache"), "Debian's kernel");
    check(|machine| machine.remove("usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so"), "providers");
}

#[test]
fn a_cached_kernel_or_a_usable_adapter_is_preferred_to_the_simulation() {
    let machine = Machine::new();
    machine.remove("bin/apt-cache");
    machine.write(".cache/rdma-lab/linux-6.12.v1/image", "");
    assert_has(&machine.hello(&[]), &["in the lab"]);
    machine.remove("bin/qemu-system-x86_64");
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    assert_has(&machine.hello(&[]), &["on connectx"]);
    machine.write("dev/infiniband/uverbs0", "");
    assert_has(&machine.hello(&[]), &["in the lab"]);
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    assert_has(&machine.hello(&[]), &["on connectx"]);
}

#[test]
fn a_choice_of_place_is_obeyed() {
    let machine = Machine::new();
    assert_has(&machine.hello(&[("SAFE_RDMA_SIM", "iwarp")]), &["on iwarp\n"]);
    assert_has(&machine.hello(&[("SAFE_RDMA_TEST_FABRIC", "sim-broadcom")]), &["on broadcom\n"]);
    machine.remove("bin/qemu-system-x86_64");
    for asking in [("RDMA_LAB_GUEST", "1"), ("RDMA_LAB_KERNEL", "6.1")] {
        assert_has(&machine.hello(&[asking]), &["in the lab"]);
    }
}

#[test]
fn the_tests_that_cannot_run_are_listed_and_fail_ci() {
    let machine = Machine::new();
    let all = "made test-sim\nmade test-connectx\nmade test-guest\n";
    assert_eq!(run(machine.tool("run-tests").arg("--all")), (true, all.into()));
    machine.remove("usr/lib/llvm-14/lib/libclang.so");
    assert_has(&run(&mut machine.tool("run-tests")).1, &[all, "host_bindings: there is no libclang"]);

    for program in ["qemu-system-x86_64", "pkg-config", "valgrind"] {
        machine.remove(&format!("bin/{program}"));
    }
    let gaps = ["host_bindings: pkg-config", "ConnectX: pkg-config", "no valgrind", "no qemu-system-x86_64"];
    let (succeeded, text) = run(&mut machine.tool("run-tests"));
    let some = "made test-sim 0\nmade test-host 0\n\n";
    assert!(succeeded && text.starts_with(some) && text.contains("NOT run"), "{text}");
    assert_has(&text, &gaps);

    let (succeeded, text) = run(machine.tool("run-tests").arg("--all"));
    assert!(!succeeded && !text.contains("made"), "{text}");
    assert_has(&text, &gaps);

    machine.script("bin/make", "exit 2");
    assert!(!run(&mut machine.tool("run-tests")).0);
}
