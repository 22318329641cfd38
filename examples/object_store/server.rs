//! The server. It alone posts RDMA reads and writes, and no key ever opens its memory.
//!
//! A pool buffer is held only while the disk or an adapter works on it, never while a client's
//! program has to act. That is why a stalled client cannot keep one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use safe_rdma::net::Incoming;
use safe_rdma::tokio::{Connection, Listener};
use safe_rdma::{Buffer, BufferPool, ErrorKind, MemoryOptions, ProtectionDomain, Rejected, RemoteSlice};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{error::Elapsed, sleep, timeout};

use crate::common::Result;
use crate::store::{Object, Store, Upload, whose_disk};
use crate::wire::{self, CHUNK, GREETING, MOST_OPEN, Reply, Request};

/// How many requests of one connection are served at once, and so how many buffers it can use.
const SHARE: usize = 4;
/// How often to look for devices that have been removed.
const REMOVAL_CHECK: Duration = Duration::from_secs(3);
/// The pause after a request could not be taken, so that a lasting failure does not use up a processor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
type Pools = Vec<(Arc<ProtectionDomain<'static>>, BufferPool)>;

pub async fn serve(listener: Listener, store: Store, limits: Limits, patience: Duration) -> Result<()> {
    let (store, mut pools, mut sessions) = (Arc::new(store), Pools::new(), JoinSet::new());
    loop {
        let request = tokio::select! {
            biased;
            never = drop_removed(&mut pools) => match never {},
            request = listener.next_request() => request,
        };
        let request = match request {
            Ok(request) => request,
            Err(error) if error.kind() == ErrorKind::DeviceGone => return Err(error.into()),
            Err(error) => {
                eprintln!("{error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while sessions.try_join_next().is_some() {}
        let peer = request.peer_addr();
        let report = move |error| eprintln!("{peer}: {error}");
        match admit(&request, sessions.len(), &limits, &mut pools) {
            Err(reason) => {
                let _ = request.reject(brief(&reason.to_string()).as_bytes());
                report(reason);
            }
            Ok(pool) => {
                let store = Arc::clone(&store);
                let accepted = request.accept();
                let session = async move {
                    let connection = Connection::from_blocking(accepted?)?;
                    let session = Session {
                        connection: connection.clone(),
                        pool,
                        store,
                        patience,
                        open: Mutex::default(),
                    };
                    // A request to a silent client would otherwise keep its shared buffer while the close lingers.
                    Arc::new(session).run().await.inspect_err(|_| connection.abort())
                };
                sessions.spawn(async move { session.await.unwrap_or_else(report) });
            }
        }
    }
}

/// Keeps dropping the pools of devices that have been removed, whose removal waits for that.
async fn drop_removed(pools: &mut Pools) -> Infallible {
    loop {
        pools.retain(|(domain, _)| !domain.context().is_removed());
        sleep(REMOVAL_CHECK).await;
    }
}

/// As much of `reason` as a refusal can carry.
fn brief(reason: &str) -> String {
    reason.chars().take_while(|&c| c != '\n').filter(char::is_ascii).take(Incoming::MAX_REJECT_DATA).collect()
}

/// The pool for `request`, or why it is refused.
fn admit(request: &Incoming, connections: usize, limits: &Limits, pools: &mut Pools) -> Result<BufferPool> {
    if request.private_data() != GREETING.as_bytes() {
        return Err(format!("this server speaks only {GREETING}").into());
    }
    if connections >= limits.max_connections.into() {
        return Err(format!("the server is at its limit of {connections} connections").into());
    }
    let domain = request.domain()?;
    if let Some((_, pool)) = pools.iter().find(|(known, _)| Arc::ptr_eq(known, &domain)) {
        return Ok(pool.clone());
    }
    let aligned = MemoryOptions::new().alignment(4096);
    let pool = BufferPool::with_options(&domain, limits.buffers.into(), CHUNK, &aligned)?;
    pools.push((domain, pool.clone()));
    Ok(pool)
}

#[derive(Clone)]
enum Handle {
    Reading(Arc<Object>),
    Writing(Arc<Upload>),
}

struct Session {
    connection: Connection,
    pool: BufferPool,
    store: Arc<Store>,
    patience: Duration,
    open: Mutex<BTreeMap<u64, Handle>>,
}

impl Session {
    /// Serves one client until it leaves, falls silent or talks nonsense.
    async fn run(self: Arc<Self>) -> Result<()> {
        let mut tasks = JoinSet::new();
        loop {
            // While its share is in use nothing is received, and the library's credits hold the client back.
            let message = tokio::select! {
                biased;
                Some(outcome) = tasks.join_next() => { outcome??; continue }
                message = self.connection.receive(), if tasks.len() < SHARE => match message {
                    Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
                    message => message?,
                },
                () = async { sleep(self.patience).await }, if tasks.is_empty() => return Ok(()),
            };
            let ((id, request), loan) = (wire::decode(&message)?, message.loan());
            drop(message);
            // A close must not overtake its open, nor an open the close that makes room for it.
            if matches!(request, Request::Open { .. } | Request::Create { .. } | Request::Close { .. }) {
                Arc::clone(&self).answer(id, request, loan).await?;
            } else {
                // Boxed, since spawning copies the future many times.
                tasks.spawn(Box::pin(Arc::clone(&self).answer(id, request, loan)));
            }
        }
    }

    /// An error from here ends the connection. A request that fails only gets a reply that says so.
    async fn answer(self: Arc<Self>, id: u64, request: Request, loan: Option<RemoteSlice>) -> Result<()> {
        let reply = match self.perform(id, request, loan).await {
            Err(error) if error.is::<safe_rdma::Error>() || error.is::<Elapsed>() => return Err(error),
            reply => {
                reply.unwrap_or_else(|error| Reply::Failed(error.to_string().chars().take(120).collect()))
            }
        };
        let reply = wire::encode(&(id, reply))?;
        let sent = match loan {
            Some(loan) => timeout(self.patience, self.connection.settle(loan, &reply)).await,
            None => timeout(self.patience, self.connection.send_bytes(&reply)).await,
        };
        Ok(sent.map_err(|_| "the client has stopped reading its replies")??)
    }

    async fn perform(&self, id: u64, request: Request, loan: Option<RemoteSlice>) -> Result<Reply> {
        let store = Arc::clone(&self.store);
        let loan =
            loan.filter(|loan| loan.len() <= CHUNK).ok_or("the request needs a loan of at most a chunk");
        match request {
            Request::Open { name } => {
                let object = disk(move || store.open(&name)).await?;
                let size = object.size;
                self.keep(id, Handle::Reading(Arc::new(object))).map(|()| Reply::Opened { size })
            }
            Request::Read { handle, index } => {
                let Some(Handle::Reading(object)) = self.open().get(&handle).cloned() else {
                    return Err("the handle is not open for reading".into());
                };
                let (loan, mut buffer) = (loan?, self.pool.acquire().await);
                buffer.set_len(CHUNK)?;
                // Going to another thread and back takes longer than copying a chunk from the page cache.
                let ((len, checksum), mut buffer) = match object.read_cached(index, &mut buffer) {
                    Some(chunk) => (chunk, buffer),
                    None => disk(move || Ok((object.read(index, &mut buffer)?, buffer))).await?,
                };
                // What lies beyond is left from another client.
                buffer.truncate(len);
                self.fill(loan, buffer, checksum).await
            }
            Request::Create { name, size } => {
                let upload = disk(move || store.create(name, size)).await?;
                self.keep(id, Handle::Writing(Arc::new(upload))).map(|()| Reply::Done)
            }
            Request::Write { handle, index, checksum } => {
                let Some(Handle::Writing(upload)) = self.open().get(&handle).cloned() else {
                    return Err("the handle is not open for writing".into());
                };
                let data = transfer(self.connection.read(self.pool.acquire().await, loan?)).await?;
                disk(move || upload.write(index, &data, checksum)).await.map(|()| Reply::Done)
            }
            Request::Commit { handle } => {
                let Some(Handle::Writing(upload)) = self.open().remove(&handle) else {
                    return Err("the handle is not open for writing".into());
                };
                let upload = Arc::into_inner(upload).ok_or("a chunk is still being written")?;
                disk(move || store.commit(upload)).await.map(|()| Reply::Done)
            }
            Request::Close { handle } => {
                self.open().remove(&handle);
                Ok(Reply::Done)
            }
            Request::List { after } => {
                let page = disk(move || wire::encode(&store.list(&after)?)).await?;
                let (loan, mut buffer) = (loan?, self.pool.acquire().await);
                buffer.extend_from_slice(&page)?;
                self.fill(loan, buffer, crc32fast::hash(&page)).await
            }
            Request::Delete { name } => disk(move || store.delete(&name)).await.map(|()| Reply::Done),
            Request::Status => {
                let (free_buffers, buffers) = (self.pool.available(), self.pool.count());
                Ok(Reply::Status { free_buffers, buffers, open: self.open().len() })
            }
        }
    }

    /// Writes `buffer` to the client's memory.
    async fn fill(&self, loan: RemoteSlice, buffer: Buffer, checksum: u32) -> Result<Reply> {
        let len = buffer.len();
        if len > loan.len() {
            return Err(format!("the loan is too small for {len} bytes").into());
        }
        transfer(self.connection.write(buffer, loan)).await?;
        Ok(Reply::Filled { len, checksum })
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<u64, Handle>> {
        self.open.lock().expect("no holder panics")
    }

    fn keep(&self, id: u64, handle: Handle) -> Result<()> {
        let mut open = self.open();
        if open.len() >= MOST_OPEN {
            return Err(format!("a connection can have at most {MOST_OPEN} objects open").into());
        }
        open.insert(id, handle);
        Ok(())
    }
}

async fn disk<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await?.map_err(|error| whose_disk("server", error))
}

/// Waits for an RDMA read or write. It holds a shared buffer and needs only the client's adapter, so
/// it gets little time.
fn transfer(
    request: impl Future<Output = Result<Buffer, Rejected<Buffer>>>,
) -> impl Future<Output = Result<Buffer>> {
    timeout(Duration::from_secs(5), request).map(|outcome| Ok(outcome?.map_err(safe_rdma::Error::from)?))
}
