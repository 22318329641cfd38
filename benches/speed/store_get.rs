//! A large get from the object store, and apart from it the work that no store could do without. Client and server
//! share one thread, since the stand-in joins no processes.

#[allow(dead_code, reason = "the benchmark uses a part")]
#[path = "../../examples/object_store/client.rs"]
mod client;
#[allow(dead_code, reason = "the benchmark uses a part")]
#[path = "../../examples/common/mod.rs"]
pub mod common;
#[path = "../../examples/object_store/server.rs"]
mod server;
#[path = "../../examples/object_store/store.rs"]
pub mod store;
#[path = "../../examples/object_store/wire.rs"]
pub mod wire;

use std::time::{Duration, Instant};

use clap::Parser;
use safe_rdma::tokio::Listener;
use tempfile::TempDir;

use self::client::Client;
use self::store::{Object, Store};
use self::wire::CHUNK;
use crate::round_trips::HOST;
use crate::{Result, raw_pair};

const NAME: &str = "large";
/// The object has 16 MiB.
pub const CHUNKS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    /// The example's client and server
    Get,
    /// The same bytes as RDMA writes on a raw queue pair
    Writes,
    /// Reading the file and computing the checksums
    ReadAndChecksum,
}

impl Work {
    /// Does it for the whole object, `rounds` times, and gives the time of the fastest.
    pub fn run(self, rounds: usize) -> Result<Duration> {
        // The usual folder for temporary files may be a tmpfs, which a store would not be on.
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let store = filled_store(&home)?;
        match self {
            Self::Get => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let client = runtime.block_on(serve_and_connect(store))?;
                fastest(rounds, || runtime.block_on(client.get(NAME, |_, _, _| Ok(()))).map(drop))
            }
            Self::Writes => fastest(rounds, raw_pair::chunk_writer(CHUNKS, CHUNK)?),
            Self::ReadAndChecksum => {
                let (object, mut room) = (store.open(NAME)?, vec![0; CHUNK]);
                fastest(rounds, || read_and_checksum(&object, &mut room))
            }
        }
    }
}

fn fastest(rounds: usize, mut round: impl FnMut() -> Result<()>) -> Result<Duration> {
    (0..rounds).try_fold(Duration::MAX, |least, _| {
        let start = Instant::now();
        round().map(|()| least.min(start.elapsed()))
    })
}

fn filled_store(home: &TempDir) -> Result<Store> {
    let (store, mut chunk) = (Store::new(home.path())?, vec![0; CHUNK]);
    fastrand::Rng::with_seed(1).fill(&mut chunk);
    let (upload, checksum) = (store.create(NAME.into(), (CHUNKS * CHUNK) as u64)?, crc32fast::hash(&chunk));
    (0..CHUNKS as u32).try_for_each(|index| upload.write(index, &chunk, checksum))?;
    store.commit(upload)?;
    Ok(store)
}

async fn serve_and_connect(store: Store) -> Result<Client> {
    #[derive(Parser)]
    struct Defaults {
        #[command(flatten)]
        limits: server::Limits,
    }
    let listener = Listener::bind_with((HOST, 0), &wire::options().share_domain(true)).await?;
    let address = listener.local_addr().to_string();
    tokio::spawn(server::serve(listener, store, Defaults::parse_from(["serve"]).limits, PATIENCE));
    Client::connect(&address, PATIENCE).await
}

fn read_and_checksum(object: &Object, room: &mut [u8]) -> Result<()> {
    for index in 0..CHUNKS as u32 {
        let (len, checksum) = object.read(index, room)?;
        if crc32fast::hash(&room[..len]) != checksum {
            return Err("the object is damaged".into());
        }
    }
    Ok(())
}
