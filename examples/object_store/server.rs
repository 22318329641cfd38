//! The server. It alone posts RDMA reads and writes, and no key ever opens its memory. A pool buffer waits
//! only for the disk or an adapter, never for a client's program, so a stalled client cannot keep one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use safe_rdma::rpc::{Request, Server};
use safe_rdma::tokio::Listener;
use safe_rdma::{BufferPool, ProtectionDomain};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::common::{Failure, Result, advice};
use crate::store::{Object, Store, Upload, whose_disk};
use crate::wire::{self, CHUNK, MOST_OPEN, PAGE_VERSION, Reply, Request::*};

/// How many requests of one connection are served at once, and so how many buffers it can use.
const SHARE: usize = 4;
const NOT_READING: &str = "the handle is not open for reading";
const NOT_WRITING: &str = "the handle is not open for writing";

#[derive(clap::Args)]
pub struct Limits {
    /// Refuse connections beyond this many
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// How many buffers of 256 KiB the connections of one device share
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(SHARE as i64 + 1..))]
    buffers: u16,
}

/// The listener's domain for each device, with the pool that is in it.
type Pools = Mutex<Vec<(Arc<ProtectionDomain<'static>>, BufferPool)>>;

pub async fn serve(listener: Listener, store: Store, limits: Limits, patience: Duration) -> Result<()> {
    let (store, pools) = (Arc::new(store), Pools::default());
    let server = Server::new()
        .max_connections(limits.max_connections.into())
        .max_requests(SHARE)
        .reply_timeout(patience)
        .idle_timeout(patience)
        // A close must not overtake its open, nor an open the close that makes room for it.
        .in_order(|body| matches!(wire::decode(body), Ok(Open { .. } | Create { .. } | Close { .. })))
        .on_error(|peer, error| log(peer, error));
    let mut serving = Box::pin(server.serve_each(listener, |incoming| {
        let pool = pool_in(incoming.domain()?, &pools, limits.buffers)?;
        let (objects, uploads) = Default::default();
        let session = Arc::new(Session { pool, store: Arc::clone(&store), objects, uploads });
        Ok(move |call| Arc::clone(&session).answer(call))
    }));
    loop {
        // Removing a device waits until its pool is dropped, so that is checked now and then.
        match timeout(Duration::from_secs(3), &mut serving).await {
            Ok(outcome) => return Ok(outcome?),
            Err(_) => lock(&pools).retain(|(domain, _)| !domain.context().is_removed()),
        }
    }
}

fn pool_in(domain: Arc<ProtectionDomain<'static>>, pools: &Pools, buffers: u16) -> Result<BufferPool> {
    if let Some((_, pool)) = lock(pools).iter().find(|(known, _)| Arc::ptr_eq(known, &domain)) {
        return Ok(pool.clone());
    }
    wire::pool(&domain, buffers.into()).inspect(|pool| lock(pools).push((domain, pool.clone())))
}

/// What one connection has open, by handle.
struct Session {
    pool: BufferPool,
    store: Arc<Store>,
    objects: Mutex<BTreeMap<u64, Arc<Object>>>,
    uploads: Mutex<BTreeMap<u64, Arc<Upload>>>,
}

impl Session {
    async fn answer(self: Arc<Self>, call: Request) -> Result<Vec<u8>> {
        let failed = |error: Failure| Reply::Failed(error.to_string().chars().take(120).collect());
        wire::encode(&self.perform(&call).await.unwrap_or_else(failed))
    }

    async fn perform(&self, call: &Request) -> Result<Reply> {
        let (store, open) = (Arc::clone(&self.store), lock(&self.objects).len() + lock(&self.uploads).len());
        match wire::decode(call).map_err(|error| disconnect(call, error))? {
            Open { .. } | Create { .. } if open >= MOST_OPEN => {
                Err(format!("a connection can have at most {MOST_OPEN} objects open").into())
            }
            Open { name } => {
                let object = Arc::new(disk(move || store.open(&name)).await?);
                lock(&self.objects).insert(call.id(), Arc::clone(&object));
                Ok(Reply::Opened { size: object.size })
            }
            Read { handle, index } => {
                let object = lock(&self.objects).get(&handle).cloned().ok_or(NOT_READING)?;
                let mut buffer = self.pool.acquire().await;
                buffer.set_len(CHUNK)?;
                // Going to another thread and back takes longer than copying a chunk from the page cache.
                let ((len, checksum), mut buffer) = match object.read_cached(index, &mut buffer) {
                    Some(chunk) => (chunk, buffer),
                    None => disk(move || Ok((object.read(index, &mut buffer)?, buffer))).await?,
                };
                // What lies beyond is left from another client.
                buffer.truncate(len);
                in_time(call, call.push(buffer)).await??;
                Ok(Reply::Filled { len, checksum })
            }
            Create { name, size } => {
                let upload = disk(move || store.create(name, size)).await?;
                lock(&self.uploads).insert(call.id(), Arc::new(upload));
                Ok(Reply::Done)
            }
            Write { handle, index, checksum } => {
                let upload = lock(&self.uploads).get(&handle).cloned().ok_or(NOT_WRITING)?;
                let data = in_time(call, call.pull(self.pool.acquire().await)).await??;
                disk(move || upload.write(index, &data, checksum)).await.map(|()| Reply::Done)
            }
            Commit { handle } => {
                let upload = lock(&self.uploads).remove(&handle).ok_or(NOT_WRITING)?;
                let upload = Arc::into_inner(upload).ok_or("a chunk is still being written")?;
                disk(move || store.commit(upload)).await.map(|()| Reply::Done)
            }
            Close { handle } => {
                lock(&self.objects).remove(&handle);
                lock(&self.uploads).remove(&handle);
                Ok(Reply::Done)
            }
            List { after } => {
                let page = disk(move || wire::encode(&(PAGE_VERSION, store.list(&after)?))).await?;
                let mut buffer = self.pool.acquire().await;
                buffer.extend_from_slice(&page)?;
                in_time(call, call.push(buffer)).await??;
                Ok(Reply::Filled { len: page.len(), checksum: crc32fast::hash(&page) })
            }
            Delete { name } => disk(move || store.delete(&name)).await.map(|()| Reply::Done),
            Status => {
                let (free_buffers, buffers) = (self.pool.available(), self.pool.count());
                Ok(Reply::Status { free_buffers, buffers, open })
            }
        }
    }
}

async fn disk<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await?.map_err(|error| whose_disk("server", error))
}

/// A pull or a push holds a shared buffer and needs only the client's adapter, so it gets little time.
async fn in_time<T>(call: &Request, transfer: impl Future<Output = T>) -> Result<T> {
    let late = |_| disconnect(call, "the client's adapter does not answer".into());
    timeout(Duration::from_secs(5), transfer).await.map_err(late)
}

fn disconnect(call: &Request, reason: Failure) -> Failure {
    log(Some(call.peer_addr()), &reason);
    call.disconnect();
    reason
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

fn log(peer: Option<SocketAddr>, error: impl ToString) {
    let peer = peer.map_or(String::new(), |address| format!("{address}: "));
    eprintln!("{peer}{}", advice::reword(&error.to_string(), &[]));
}
