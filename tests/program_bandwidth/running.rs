//! Starting programs, and looking at how they end. The ping-pong tests use it too.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use safe_rdma::Context;
use serde_json::Value;
use tempfile::TempDir;

pub use crate::common::is_iwarp;
use crate::common::{Change, assert_guest, change, far, joins_processes, near};

/// Long enough for an emulated guest on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Whether the fabric routes by GID even if no flag says so.
pub fn needs_gid() -> bool {
    Context::open(&near().device).unwrap().active_port().unwrap().needs_global_route()
}

/// A port that no other test has used.
pub fn port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Relaxed)
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A program under way. It is killed when dropped.
pub struct Running {
    line: String,
    child: Child,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Ended {
    line: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Starts a command line, whose words are separated by spaces.
pub fn start(line: &str) -> Running {
    let (folder, mut words) = (TempDir::new().unwrap(), line.split(' ').filter(|word| !word.is_empty()));
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.path().join(name)).unwrap());
    let program = words.next().unwrap();
    let mut command = Command::new(program);
    // The device under test need not be the host's first. A later -d overrides this one.
    if near().device == far().device && (program.ends_with("write_bw") || program.ends_with("pingpong")) {
        command.args(["-d", &near().device]);
    }
    let child = command.args(words).stdout(stdout).stderr(stderr).spawn();
    let child = child.unwrap_or_else(|error| panic!("{line}: {error}; `cargo build --examples` builds ours"));
    Running { line: line.into(), child, folder }
}

pub fn run(line: &str) -> Ended {
    start(line).end()
}

/// Starts a server on a new port, and returns once it listens.
pub fn serve(line: &str) -> (Running, u16) {
    assert!(joins_processes(), "this test belongs in `two_processes`");
    let port = port();
    let mut server = start(&format!("{line} -p {port}"));
    eventually(line, || {
        assert!(server.child.try_wait().unwrap().is_none(), "{line}: {}", server.output("stderr"));
        if !line.starts_with("ib") {
            return server.output("stderr").contains("Waiting for a client").then_some(());
        }
        // The C programs say nothing, or say it too early.
        let (table, marks) = if line.contains(" -R") || is_iwarp() {
            (run("rdma resource show cm_id").stdout, [format!(":{port} "), "LISTEN".into()])
        } else {
            let tables = ["tcp", "tcp6"]
                .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
            (tables.concat(), [format!(":{port:04X} "), " 0A ".into()])
        };
        table.lines().find(|row| marks.iter().all(|mark| row.contains(mark))).map(drop)
    });
    (server, port)
}

/// Runs a server and a client, whose line names the host.
pub fn pair(server: &str, client: &str) -> [Ended; 2] {
    let (server, port) = serve(server);
    let client = run(&format!("{client} -p {port}"));
    [server.end(), client]
}

/// Starts a server, and connects to it in place of a client.
pub fn pose_as_client(server: &str) -> (Running, TcpStream) {
    let (server, port) = serve(server);
    (server, TcpStream::connect(("127.0.0.1", port)).unwrap())
}

/// Starts a client, and accepts it in place of a server.
pub fn pose_as_server(client: &str) -> (Running, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut running = start(&format!("{client} 127.0.0.1 -p {}", listener.local_addr().unwrap().port()));
    let (stream, _) = eventually(client, || {
        assert!(running.child.try_wait().unwrap().is_none(), "{client}: {}", running.output("stderr"));
        listener.accept().ok()
    });
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    (running, stream)
}

impl Running {
    fn output(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub fn wait_for(&self, text: &str) {
        eventually(text, || {
            assert!(!self.output("stderr").contains("error: "), "{}: {}", self.line, self.output("stderr"));
            self.output("stdout").contains(text).then_some(())
        });
    }

    pub fn signal(&self, name: &str) {
        run(&format!("kill -{name} {}", self.child.id())).succeeded();
    }

    pub fn end(mut self) -> Ended {
        let status = eventually(&self.line, || self.child.try_wait().unwrap()).code();
        Ended {
            line: self.line.clone(),
            status,
            stdout: self.output("stdout"),
            stderr: self.output("stderr"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    /// Asserts a failure with one line of error, which has `text`, and at most help that needs no Rust.
    #[track_caller]
    pub fn failed_with(&self, text: &str) -> &Self {
        let aside =
            |line: &&str| ["Waiting for", "help: ", "note: "].iter().any(|start| line.starts_with(start));
        let errors: Vec<_> = self.stderr.lines().filter(|line| !aside(line)).collect();
        let clear = matches!(errors[..], [line] if line.starts_with("error: ") && line.contains(text));
        assert!(clear && matches!(self.status, Some(1 | 2)), "wanted {text:?}: {self:#?}");
        assert!(!self.stderr.contains('\x1b'), "{self:#?}");
        let names_rust = |code: &str| !code.contains([' ', '/', '-']);
        assert!(!self.stderr.split('`').skip(1).step_by(2).any(names_rust), "advice for the API: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// The lines of standard output that are five numbers.
    pub fn rows(&self) -> Vec<[f64; 5]> {
        let numbers =
            |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<_>>>();
        self.stdout.lines().filter_map(|line| numbers(line)?.try_into().ok()).collect()
    }
}

/// Has the guest's link drop frames of over 1600 bytes, as a switch without jumbo frames would.
pub fn drop_large_frames() -> Change {
    change(
        "for link in net0 net1; do
           tc qdisc add dev $link root handle 1: netem delay 10us
           tc qdisc add dev $link parent 1:1 bfifo limit 1600
         done",
        "for link in net0 net1; do tc qdisc delete dev $link root; done",
    )
}

/// Gives the guest's far end another address, which can be taken away without harm to later tests.
pub fn spare_address() -> (&'static str, Change) {
    // As the lab does for its own addresses, these send packets across the link and not through lo.
    let crossing = |verb: &str| {
        format!(
            "ip route {verb} 192.0.2.9 dev net0 src 192.0.2.1 table 10
             ip neighbour replace 192.0.2.9 dev net0 lladdr 02:00:00:00:00:02
             ip rule {verb} priority 10 iif lo from 192.0.2.9 to 192.0.2.9 table local
             ip rule {verb} priority 10 oif net1 to 192.0.2.9 table local
             ip rule {verb} priority 10 oif net0 to 192.0.2.9 table 10"
        )
    };
    let make = format!("ip address add 192.0.2.9/24 dev net1; {}", crossing("add"));
    let undo = format!("ip address delete 192.0.2.9/24 dev net1 2>/dev/null || :; {}", crossing("delete"));
    ("192.0.2.9", change(&make, &undo))
}

/// The start of a command line that runs as an ordinary user who may pin `bytes`.
pub fn with_memlock(bytes: usize) -> String {
    format!("prlimit --memlock={bytes} setpriv --reuid=1000 --regid=1000 --clear-groups")
}

/// An address of this machine on an interface without an RDMA device.
pub fn address_without_rdma() -> &'static str {
    assert_guest();
    for step in ["link add plain0 type dummy", "address add 198.51.100.1/24 dev plain0", "link set plain0 up"]
    {
        run(&format!("ip {step}")).succeeded();
    }
    "198.51.100.1"
}
