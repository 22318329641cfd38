//! An object store: requests are messages, and the server moves the data with RDMA reads and writes.
//! `docs/storage.md` explains the pattern.
#![forbid(unsafe_code)]

mod bench;
mod client;
#[allow(dead_code, reason = "each example uses a part")]
#[path = "../common/mod.rs"]
mod common;
mod server;
mod store;
mod wire;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use safe_rdma::tokio::Listener;
use tokio::signal::unix::{SignalKind, signal};

use Command::*;
use client::Client;
use common::{Failure, Result, cli, values};
use store::whose_disk;

/// An object store over RDMA. ADDR is host:port. A NAME is any 1 to 127 bytes of UTF-8, and an
/// object has at most 64 GiB.
#[derive(clap::Parser)]
#[command(name = "object_store", arg_required_else_help = false)]
struct Options {
    #[command(subcommand)]
    command: Command,
    /// Seconds that a client waits for a connection, a reply or a restart, and a server for a silent client
    #[arg(long, global = true, default_value = "30", value_parser = values::seconds)]
    timeout: Duration,
}

impl cli::Program for Options {}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve the objects in DIR
    Serve {
        dir: PathBuf,
        /// Where to listen. Port 0 picks a free one
        #[arg(long, value_name = "ADDR")]
        listen: String,
        #[command(flatten)]
        limits: server::Limits,
    },
    /// Store FILE as NAME, in the place of any object of that name
    Put { addr: String, name: String, file: PathBuf },
    /// Fetch NAME. FILE changes only if all of it has arrived intact
    Get { addr: String, name: String, file: PathBuf },
    /// Print the size and the quoted name of every object
    List { addr: String },
    /// Remove NAME
    Delete { addr: String, name: String },
    /// Print the median latency of small requests and bandwidth of large ones
    Bench {
        addr: String,
        #[command(flatten)]
        bench: bench::Plan,
    },
}

fn main() -> ExitCode {
    cli::main(|options: Options| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            let is_server = matches!(options.command, Serve { .. });
            // Dropping the work removes its temporary files.
            tokio::select! {
                outcome = run(options) => return outcome,
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if is_server { Ok(()) } else { Err("interrupted".into()) }
        })
    })
}

async fn run(Options { command, timeout }: Options) -> Result<()> {
    let dial = async |address: String| Client::connect(address.trim(), timeout).await;
    match command {
        Serve { dir, listen, limits } => {
            // Each open object takes a descriptor, and the usual soft limit is 1,024.
            let files = getrlimit(Resource::Nofile);
            setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
            let store = store::Store::new(&dir).map_err(cannot("serve", &dir))?;
            let listener = Listener::bind_with(listen.trim(), &wire::options().share_domain(true)).await?;
            writeln!(io::stdout(), "listening on {}", listener.local_addr())?;
            server::serve(listener, store, limits, timeout).await
        }
        Put { addr, name, file } => put(&dial(addr).await?, &name, &file).await.map_err(cannot("put", &name)),
        Get { addr, name, file } => get(&dial(addr).await?, &name, &file).await.map_err(cannot("get", &name)),
        List { addr } => match list(&dial(addr).await?).await {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => Ok(()),
            outcome => outcome,
        },
        Delete { addr, name } => dial(addr).await?.delete(&name).await.map_err(cannot("delete", &name)),
        Bench { addr, bench } => bench.run(&dial(addr).await?).await,
    }
}

async fn put(client: &Client, name: &str, path: &Path) -> Result<()> {
    let file = regular(path).and_then(|_| File::open(path)).map_err(cannot("read", path))?;
    let (size, advance) = (file.metadata()?.len(), progress_bar()?);
    // The object would silently be cut short if the file is growing, or is one of /proc.
    let check_end = || match file.read_at(&mut [0], size) {
        Ok(0) => Ok(()),
        _ => Err(cannot("read", path)(format!("it has more than the {size} bytes that it reported"))),
    };
    check_end()?;
    let source = |offset, chunk: &mut [u8]| {
        advance(size, offset);
        file.read_exact_at(chunk, offset).map_err(cannot("read", path)).and_then(|()| check_end())
    };
    client.put(name, size, source).await
}

async fn get(client: &Client, name: &str, path: &Path) -> Result<()> {
    // A link is followed, and a file that exists keeps its permissions.
    let (target, permissions) = match regular(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
        found => (fs::canonicalize(path)?, Some(found.map_err(cannot("write", path))?.permissions())),
    };
    let unwritable = |error: io::Error| cannot("write", path)(whose_disk("client", error.into()));
    let mode = permissions.clone().unwrap_or(Permissions::from_mode(0o666));
    let file = tempfile::Builder::new().permissions(mode).tempfile_in(target.parent().unwrap_or(&target));
    let (file, advance) = (file.map_err(unwritable)?, progress_bar()?);
    let sink = |size, offset, chunk: &[u8]| {
        advance(size, offset);
        file.as_file().write_all_at(chunk, offset).map_err(unwritable)
    };
    file.as_file().set_len(client.get(name, sink).await?).map_err(unwritable)?;
    permissions.into_iter().try_for_each(|permissions| file.as_file().set_permissions(permissions))?;
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist(target).map(drop).map_err(|failed| unwritable(failed.error))
}

async fn list(client: &Client) -> Result<()> {
    let (mut after, mut out) = (String::new(), io::BufWriter::new(io::stdout()));
    loop {
        let page = client.list(&after).await?;
        let Some((last, _)) = page.last() else { return Ok(out.flush()?) };
        after.clone_from(last);
        for (name, size) in page {
            writeln!(out, "{:>12} {name:?}", size.map_or("damaged".into(), |size| size.to_string()))?;
        }
    }
}

/// Chunks go to and from any offset, which a pipe or a device does not allow.
fn regular(path: &Path) -> io::Result<fs::Metadata> {
    let metadata = fs::metadata(path)?;
    if metadata.is_file() { Ok(metadata) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Shows how far a transfer of some size has got. A short one draws nothing.
fn progress_bar() -> Result<impl Fn(u64, u64)> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
    let bar = ProgressBar::no_length().with_style(style);
    Ok(move |size, offset| {
        if bar.elapsed() > Duration::from_millis(500) {
            bar.set_length(size);
            bar.set_position(offset);
        }
    })
}

fn cannot<E: std::fmt::Display>(verb: &str, what: impl std::fmt::Debug) -> impl FnOnce(E) -> Failure {
    move |error| format!("cannot {verb} {what:?}: {error}").into()
}
