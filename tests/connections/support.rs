//! Connected ends, and measuring the process.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use safe_rdma::net::{Connection, Listener, Options};
use safe_rdma::{Buffer, Error, ErrorKind, PostingPath};

pub use crate::common::*;

/// For waits that are meant to run out.
pub const BRIEF: Duration = Duration::from_millis(100);

/// No probe comes to the rescue of a lost wake-up.
pub fn options() -> Options {
    let options = Options::new().timeout(PATIENCE).keepalive(Duration::from_secs(3600));
    if only_direct() { options.posting_path(PostingPath::Direct) } else { options }
}

/// Servers listen on the far adapter, at any free port.
pub fn server_address() -> SocketAddr {
    far().address(0)
}

pub fn from_near(options: &Options) -> Options {
    options.clone().source(near().address(0))
}

pub fn listener(address: impl ToSocketAddrs, options: &Options) -> Listener {
    let mut listener = Listener::bind_with(address, options).unwrap();
    listener.set_timeout(PATIENCE);
    listener
}

/// A client and the server's end.
pub fn join(listener: &Listener, client: &Options) -> (Connection, Connection) {
    thread::scope(|scope| {
        let client = scope.spawn(|| Connection::connect_with(listener.local_addr(), client).unwrap());
        let server = listener.accept().unwrap();
        (client.join().unwrap(), server)
    })
}

pub fn pair(options: &Options) -> (Connection, Connection) {
    join(&listener(server_address(), options), &from_near(options))
}

/// Checks the error of a write with a wrong key. On iWARP the peer may just end the connection.
#[track_caller]
pub fn was_refused(error: &Error) {
    if !is_iwarp() || error.kind() != ErrorKind::ConnectionLost {
        says(error, ErrorKind::RequestFailed, &["key"]);
    }
}

pub fn filled(mut buffer: Buffer, bytes: &[u8]) -> Buffer {
    buffer.extend_from_slice(bytes).unwrap();
    buffer
}

pub fn holding(connection: &Connection, bytes: &[u8]) -> Buffer {
    filled(connection.allocate(bytes.len()).unwrap(), bytes)
}

#[track_caller]
pub fn passes(from: &Connection, to: &Connection) {
    from.send_bytes(b"still here").unwrap();
    assert_eq!(&to.receive().unwrap()[..], b"still here");
}

#[track_caller]
pub fn within<T>(limit: Duration, action: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let value = action();
    println!("took {:?}", start.elapsed());
    assert!(start.elapsed() < limit, "it took {:?}", start.elapsed());
    value
}

/// The processor time in the `stat` file of a process or a thread.
fn processor_time(folder: &Path) -> Duration {
    let stat = fs::read_to_string(folder.join("stat")).unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    Duration::from_millis(
        10 * fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>(),
    )
}

/// The folder in `/proc` of this process's thread with that name.
fn thread_named(name: &str) -> PathBuf {
    let mut threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let has_name =
        |folder: &PathBuf| fs::read_to_string(folder.join("comm")).is_ok_and(|own| own.trim() == name);
    threads.find(has_name).unwrap()
}

/// Checks that the program sleeps for most of a second.
pub fn is_idle() {
    assert!(is_alone(), "other tests use the processor too: use `alone`");
    let adapter = fabric().adapter_thread.map(thread_named);
    let by_adapter = || adapter.as_deref().map_or(Duration::ZERO, processor_time);
    let by_program = || processor_time(Path::new("/proc/self")).saturating_sub(by_adapter());
    thread::sleep(BRIEF);
    let before = by_program();
    thread::sleep(Duration::from_secs(1));
    let used = by_program().saturating_sub(before);
    // A thread that spins takes the whole second. Under emulation, a busy host is charged to the guest's timers.
    assert!(used < Duration::from_millis(scaled(100, 250)), "{used:?} of processor time in an idle second");
}

#[cfg(feature = "tokio")]
pub mod on_tokio {
    use safe_rdma::net::Options;
    use safe_rdma::tokio::{Connection, Listener};

    use super::*;

    pub async fn pair(options: &Options) -> (Connection, Connection) {
        let (listener, client) =
            (Listener::bind_with(server_address(), options).await.unwrap(), from_near(options));
        tokio::try_join!(Connection::connect_with(listener.local_addr(), &client), listener.accept()).unwrap()
    }

    /// Runs `test` on this thread, and fails if it hangs.
    pub fn on_one_thread(test: impl Future<Output = ()>) {
        run(tokio::runtime::Builder::new_current_thread(), test);
    }

    pub fn on_two_threads(test: impl Future<Output = ()>) {
        run(tokio::runtime::Builder::new_multi_thread(), test);
    }

    fn run(mut builder: tokio::runtime::Builder, test: impl Future<Output = ()>) {
        let runtime = builder.worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(async {
            // The timer comes first, or its wake-up would stand in for one that was lost.
            tokio::select! {
                biased;
                () = tokio::time::sleep(3 * PATIENCE) => panic!("the test hangs"),
                () = test => {}
            }
        });
    }

    pub async fn until(mut holds: impl FnMut() -> bool) {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}
