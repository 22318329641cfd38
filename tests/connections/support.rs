//! Connected ends, and measuring the process.

use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, thread};

use safe_rdma::Buffer;
use safe_rdma::net::{Connection, Listener, Options};

pub use crate::common::{PATIENCE, domain, pattern};
pub use crate::guest::*;

/// Servers listen on `rxe1`, and clients connect from `rxe0`.
pub const SERVER: &str = "192.0.2.2:0";
/// For waits that are meant to run out.
pub const BRIEF: Duration = Duration::from_millis(100);

/// No probe comes to the rescue of a lost wake-up.
pub fn options() -> Options {
    Options::new().timeout(PATIENCE).keepalive(Duration::from_secs(3600))
}

pub fn from_rxe0(options: &Options) -> Options {
    options.clone().source("192.0.2.1:0".parse().unwrap())
}

pub fn listener(address: &str, options: &Options) -> Listener {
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
    join(&listener(SERVER, options), &from_rxe0(options))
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

/// The processor time that this process has used.
pub fn processor_time() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    Duration::from_millis(
        10 * fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>(),
    )
}

/// Checks that the process sleeps for most of a second.
pub fn is_idle() {
    thread::sleep(BRIEF);
    let before = processor_time();
    thread::sleep(Duration::from_secs(1));
    let used = processor_time() - before;
    assert!(used < Duration::from_millis(100), "{used:?} of processor time in an idle second");
}

/// Drops every packet between `rxe0` and `rxe1`.
pub fn silence() -> Change {
    change(
        "for end in net0 net1; do tc qdisc add dev $end root netem loss 100%; done",
        "for end in net0 net1; do tc qdisc delete dev $end root; done",
    )
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

pub fn until_listening(port: u16) {
    eventually("the server listens", || {
        let ids = sh("rdma resource show cm_id");
        ids.lines().any(|id| id.contains("LISTEN") && id.contains(&format!(":{port} ")))
    });
}

#[cfg(feature = "tokio")]
pub mod on_tokio {
    use safe_rdma::net::Options;
    use safe_rdma::tokio::{Connection, Listener};

    use super::*;

    pub async fn pair(options: &Options) -> (Connection, Connection) {
        let (listener, client) = (Listener::bind_with(SERVER, options).await.unwrap(), from_rxe0(options));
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
