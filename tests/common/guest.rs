//! Breaking the guest, mending it, and running a test as someone else.

use std::any::Any;
use std::net::IpAddr;
use std::process::Command;
use std::{env, fs, thread};

use super::{assert_passes, far, near};

const CHILD: &str = "FAILURES_CHILD";
/// A command prefix that gives up root.
pub const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";
/// An address on the adapters' network that nobody has.
pub const ABSENT_NEIGHBOUR: &str = "192.0.2.77";

pub fn is_guest() -> bool {
    env::var_os("RDMA_LAB_GUEST").is_some_and(|value| value == "1")
}

/// How often to do something, or how much of it: `usual`, but `emulated` in the guest, where all is slow.
pub fn scaled<T>(usual: T, emulated: T) -> T {
    if is_guest() { emulated } else { usual }
}

/// The first line of each test in a module called `in_guest`.
#[track_caller]
pub fn assert_guest() {
    assert!(is_guest(), "this test needs rdma-lab's guest: elsewhere, leave it out with `--skip in_guest`");
}

/// A shell that runs `script`, which may change the system.
pub fn shell(script: &str) -> Command {
    assert_guest();
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

/// Runs `script`, which must succeed, and returns what it printed.
pub fn sh(script: &str) -> String {
    let output = shell(script).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// A change to the system that is undone when this is dropped. In a child, the parent has made it.
pub struct Change(Option<String>);

pub fn change(make: &str, undo: &str) -> Change {
    let change = Change((!is_child()).then(|| undo.into()));
    if change.0.is_some() {
        sh(make);
    }
    change
}

impl Drop for Change {
    fn drop(&mut self) {
        let Some(undo) = &self.0 else { return };
        let undone = shell(undo).status().is_ok_and(|status| status.success());
        assert!(undone || thread::panicking(), "{undo} failed");
    }
}

/// The command that runs the calling test again, after `prefix`.
pub fn this_test(prefix: &str) -> Command {
    let mut command = shell(&format!("{prefix} \"$0\" --exact \"$1\" --nocapture"));
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap()).env(CHILD, "1");
    command
}

/// Runs `body` in a new process, started behind the command `prefix`. One call to a test.
pub fn in_child(prefix: &str, body: impl FnOnce()) {
    if is_child() {
        return body();
    }
    assert_passes(&mut this_test(prefix));
}

/// Limits a new cgroup with this line of `rdma.max`. A child enters it behind [`IN_CGROUP`].
pub fn cgroup(line: &str) -> Change {
    change(
        &format!(
            "cd /sys/fs; mount -t cgroup2 none cgroup; cd cgroup; echo +rdma >cgroup.subtree_control
             mkdir job; echo {line} >job/rdma.max"
        ),
        "rmdir /sys/fs/cgroup/job; umount /sys/fs/cgroup",
    )
}

pub const IN_CGROUP: &str = "echo 0 >/sys/fs/cgroup/job/cgroup.procs; exec";

pub fn pinned_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmPin")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// This process's pinned memory, and the kernel's objects.
pub fn objects() -> String {
    format!("{} KiB pinned\n{}", pinned_kib(), sh("rdma resource"))
}

pub fn cut_link() -> Box<dyn Any> {
    let (lose, mend) = netem_scripts("net0 net1");
    Box::new(change(&lose, &mend))
}

/// The script that drops every packet on these interfaces, and the one that undoes it.
fn netem_scripts(ends: &str) -> (String, String) {
    (
        format!("for end in {ends}; do tc qdisc add dev $end root netem loss 100%; done"),
        format!("for end in {ends}; do tc qdisc delete dev $end root; done"),
    )
}

/// The guest's two links, of which a test can break the second.
pub struct TwoLinks(());

/// Runs `body` with the second link that `rdma-lab --rails 2` would give. One call to a test.
///
/// The link is new each time, since Soft-RoCE may not recover from [`TwoLinks::take_down`]. The body runs in a
/// child, since a device cannot be removed while librdmacm has it open.
pub fn with_two_links(body: impl FnOnce(&TwoLinks)) {
    assert_guest();
    let _second = change("/.lab/veth add 1", "/.lab/veth remove 1");
    in_child("", || body(&TwoLinks(())));
}

impl TwoLinks {
    /// The client's source and the server's address, on each link.
    pub fn rails(&self) -> Vec<(IpAddr, IpAddr)> {
        vec![(near().ipv4, far().ipv4), ([203, 0, 113, 17].into(), [203, 0, 113, 18].into())]
    }

    /// Takes the client's end of the second link down, until the result is dropped.
    ///
    /// On Linux 6.12 that Soft-RoCE device then never connects again, though a Soft-iWARP one does. To test a
    /// rail's return on both, use [`silence`](Self::silence).
    pub fn take_down(&self) -> Change {
        sh("ip link set net2 down");
        let is_routed = "ip route get 203.0.113.18 >/dev/null 2>&1";
        Change(Some(format!("ip link set net2 up; until {is_routed}; do sleep 0.05; done")))
    }

    /// Drops every packet on the second link, until the result is dropped. Its ports stay up.
    pub fn silence(&self) -> Change {
        let (lose, mend) = netem_scripts("net2 net3");
        sh(&lose);
        Change(Some(mend))
    }
}
