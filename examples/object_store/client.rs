//! The client. It lends one buffer for each request, and only for that long.
//!
//! Tasks can share it, and every future can be dropped: the library parks a lent buffer until the
//! server has settled it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use safe_rdma::tokio::Connection;
use safe_rdma::{Access, Buffer, BufferPool, Error, ErrorKind, MemoryOptions, ReadOnly, WriteOnly};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::common::{Failure, Result, timed_out};
use crate::wire::{self, CHUNK, GREETING, MOST_OPEN, Page, Reply, Request};

/// How many chunks are on their way at once: twice what the server works on, so that it never waits.
const WINDOW: usize = 8;
/// How often an operation starts again on a new connection.
const RESTARTS: usize = 3;
/// The pause between tries to reach a server that has gone, and the least time that a try gets.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

pub struct Client {
    address: String,
    patience: Duration,
    session: tokio::sync::Mutex<Arc<Session>>,
}

impl Client {
    /// `patience` limits connecting, each request, and the wait for a server that has gone to come back.
    pub async fn connect(address: &str, patience: Duration) -> Result<Self> {
        let session = Session::connect(address, patience, patience).await?.into();
        Ok(Self { address: address.into(), patience, session })
    }

    pub async fn session(&self) -> Arc<Session> {
        Arc::clone(&*self.session.lock().await)
    }

    /// Stores `size` bytes. `source` fills a buffer with those at an offset, and may be asked twice.
    pub async fn put(
        &self,
        name: &str,
        size: u64,
        source: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        wire::check_name(name)?;
        let (count, source) = (wire::chunks(size)?, &source);
        self.retry(|session| async move {
            let (handle, _) = session.open(Request::Create { name: name.into(), size }).await?;
            let (session, handle) = (&session, &handle);
            let write = |index| {
                session.lend(ReadOnly, move |buffer| {
                    let (offset, len) = wire::span(size, index)?;
                    buffer.set_len(len)?;
                    source(offset, buffer)?;
                    Ok(Request::Write { handle: handle.id, index, checksum: crc32fast::hash(buffer) })
                })
            };
            pipeline(count, |index| write(index).map_ok(drop)).await?;
            session.call(Request::Commit { handle: handle.id }).await.map(drop)
        })
        .await
    }

    /// Gives `sink` the object's size, an offset and the verified bytes there, in any order. After a
    /// reconnect it starts again, perhaps with another version: the size returned is the one that counts.
    pub async fn get(&self, name: &str, sink: impl Fn(u64, u64, &[u8]) -> Result<()>) -> Result<u64> {
        wire::check_name(name)?;
        let sink = &sink;
        self.retry(|session| async move {
            let (handle, Reply::Opened { size }) = session.open(Request::Open { name: name.into() }).await?
            else {
                return Err(UNEXPECTED.into());
            };
            let (session, handle) = (&session, &handle);
            pipeline(wire::chunks(size)?, |index| async move {
                let (offset, len) = wire::span(size, index)?;
                match session.fetch(Request::Read { handle: handle.id, index }).await? {
                    Some(data) if data.len() == len => sink(size, offset, &data),
                    _ => Err(format!("it is damaged: the chunk at byte {offset} fails its checksum").into()),
                }
            })
            .await?;
            Ok(size)
        })
        .await
    }

    /// The objects whose names follow `after`; none at the end.
    pub async fn list(&self, after: &str) -> Result<Page> {
        self.retry(|session| async move {
            let bytes = session.fetch(Request::List { after: after.into() }).await?;
            let page: Page = wire::decode(&bytes.ok_or(UNEXPECTED)?)?;
            if page.last().is_some_and(|(name, _)| **name <= *after) {
                Err(UNEXPECTED.into())
            } else {
                Ok(page)
            }
        })
        .await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        wire::check_name(name)?;
        self.retry(
            |session| async move { session.call(Request::Delete { name: name.into() }).await.map(drop) },
        )
        .await
    }

    /// Runs `operation`, and again from its start if the connection was lost.
    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        operation: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        for _ in 0..RESTARTS {
            let session = self.session().await;
            match operation(Arc::clone(&session)).await {
                Err(error) if is_lost(&error) => self.replace(session).await?,
                outcome => return outcome,
            }
        }
        operation(self.session().await).await
    }

    /// Connects again, unless another task already has.
    async fn replace(&self, lost: Arc<Session>) -> Result<()> {
        let start = Instant::now();
        let mut session = self.session.lock().await;
        while Arc::ptr_eq(&session, &lost) {
            let left = self.patience.saturating_sub(start.elapsed()).max(RECONNECT_PAUSE);
            match Session::connect(&self.address, left, self.patience).await {
                Ok(new) => *session = new,
                Err(_) if start.elapsed() < self.patience => sleep(RECONNECT_PAUSE).await,
                Err(error) => {
                    return Err(format!("the server went away, and has not come back: {error}").into());
                }
            }
        }
        Ok(())
    }
}

const UNEXPECTED: &str = "the server's reply does not fit the request";

fn is_lost(error: &Failure) -> bool {
    let kind = error.downcast_ref::<Error>().map(Error::kind);
    matches!(kind, Some(ErrorKind::Closed | ErrorKind::ConnectionLost))
}

async fn pipeline<F: Future<Output = Result<()>>>(count: u32, chunk: impl Fn(u32) -> F) -> Result<()> {
    stream::iter(0..count).map(Ok).try_for_each_concurrent(WINDOW, chunk).await
}

/// Who waits for which reply.
type Waiting = Mutex<BTreeMap<u64, oneshot::Sender<Reply>>>;

/// One connection. It has a domain of its own, so no other peer could use its keys.
pub struct Session {
    pub connection: Connection,
    pub pool: BufferPool,
    patience: Duration,
    next_id: AtomicU64,
    /// It belongs to the reader, so that every wait ends when the reader does.
    waiting: Weak<Waiting>,
    /// Chunks queue here in order, before their time starts to run.
    turns: Semaphore,
    handles: Arc<Semaphore>,
    _reader: JoinSet<Result<()>>,
}

impl Session {
    async fn connect(address: &str, within: Duration, patience: Duration) -> Result<Arc<Self>> {
        let connection = Connection::connect_with(address, &wire::options().connect_timeout(within)).await?;
        if connection.private_data() != GREETING.as_bytes() {
            return Err(format!("what listens on {address} does not speak {GREETING}").into());
        }
        let (waiting, mut reader) = (Arc::default(), JoinSet::new());
        Ok(Arc::new(Self {
            pool: BufferPool::with_options(
                connection.domain(),
                WINDOW,
                CHUNK,
                &MemoryOptions::new().alignment(4096),
            )?,
            patience,
            next_id: AtomicU64::new(0),
            waiting: Arc::downgrade(&waiting),
            turns: Semaphore::new(WINDOW),
            handles: Arc::new(Semaphore::new(MOST_OPEN)),
            _reader: {
                reader.spawn(read_replies(connection.clone(), waiting));
                reader
            },
            connection,
        }))
    }

    pub async fn call(&self, request: Request) -> Result<Reply> {
        self.call_as(self.next_id.fetch_add(1, Relaxed), request).await
    }

    async fn call_as(&self, id: u64, request: Request) -> Result<Reply> {
        self.in_time(async {
            let reply = self.expect(id);
            self.connection.send_bytes(&wire::encode(&(id, request))?).await?;
            reply.await
        })
        .await
    }

    /// Lends a buffer along with the request that `prepare` makes for it.
    async fn lend(
        &self,
        access: impl Access,
        prepare: impl FnOnce(&mut Buffer) -> Result<Request>,
    ) -> Result<(Reply, Buffer)> {
        let _turn = self.turns.acquire().await?;
        self.in_time(async {
            let (id, mut buffer) = (self.next_id.fetch_add(1, Relaxed), self.pool.acquire().await);
            let (request, reply) = (wire::encode(&(id, prepare(&mut buffer)?))?, self.expect(id));
            let loan = self.connection.lend(buffer, access, &request).await.map_err(Error::from)?;
            Ok((reply.await?, self.connection.reclaim(loan).await.map_err(Error::from)?))
        })
        .await
    }

    /// What the server writes for `request`, unless it fails its checksum.
    async fn fetch(&self, request: Request) -> Result<Option<Buffer>> {
        let lent = self.lend(WriteOnly, |buffer| Ok(buffer.set_len(CHUNK).map(|()| request)?)).await?;
        let (Reply::Filled { len, checksum }, mut data) = lent else { return Err(UNEXPECTED.into()) };
        data.truncate(len);
        Ok((crc32fast::hash(&data) == checksum).then_some(data))
    }

    async fn open(&self, request: Request) -> Result<(Handle, Reply)> {
        let place = Some(Arc::clone(&self.handles).acquire_owned().await?);
        let handle =
            Handle { id: self.next_id.fetch_add(1, Relaxed), connection: self.connection.clone(), place };
        self.call_as(handle.id, request).await.map(|reply| (handle, reply))
    }

    /// The reply to `id`. Call it before the request is sent.
    fn expect(&self, id: u64) -> impl Future<Output = Result<Reply>> {
        let (sender, receiver) = oneshot::channel();
        if let Some(waiting) = self.waiting.upgrade() {
            let mut waiting = waiting.lock().expect("no holder panics");
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(id, sender);
        }
        async move {
            match receiver.await {
                Ok(Reply::Failed(reason)) => Err(reason.replace(char::is_control, "?").into()),
                Ok(reply) => Ok(reply),
                Err(_) => Err(self.connection.closed().await.into()),
            }
        }
    }

    fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        timeout(self.patience, request)
            .unwrap_or_else(|_| Err(timed_out("the server did not answer", self.patience)))
    }
}

/// Hands each reply to whoever still waits for it.
async fn read_replies(connection: Connection, waiting: Arc<Waiting>) -> Result<()> {
    loop {
        let decoded = wire::decode::<(u64, Reply)>(&connection.receive().await?);
        let mut waiting = waiting.lock().expect("no holder panics");
        match decoded {
            Ok((id, reply)) => drop(waiting.remove(&id).map(|sender| sender.send(reply))),
            Err(error) => {
                while let Some((_, sender)) = waiting.pop_first() {
                    drop(sender.send(Reply::Failed(error.to_string())));
                }
            }
        }
    }
}

/// An open object. Dropping it closes it on the server, which discards a put that was not committed.
struct Handle {
    id: u64,
    connection: Connection,
    place: Option<OwnedSemaphorePermit>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (id, connection, place) = (self.id, self.connection.clone(), self.place.take());
        tokio::spawn(async move {
            let _place = place;
            Result::<()>::Ok(
                connection.send_bytes(&wire::encode(&(id, Request::Close { handle: id }))?).await?,
            )
        });
    }
}
