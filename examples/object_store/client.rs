//! The client. Tasks can share it, and every future can be dropped. It lends one buffer for each chunk.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use safe_rdma::rpc::{self, CallError, Session};
use safe_rdma::{Access, Buffer, BufferPool, ErrorKind, ReadOnly, WriteOnly};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::common::{Failure, Result, timed_out};
use crate::wire::{self, CHUNK, MOST_OPEN, PAGE_VERSION, Page, Reply, Request, Request::*};

/// How many chunks are on their way at once: twice what the server works on, so that it never waits.
const WINDOW: usize = 8;
/// How often an operation starts again on a new connection.
const RESTARTS: usize = 3;
const UNEXPECTED: &str = "the server's reply does not fit the request";

pub struct Client {
    pub rpc: rpc::Client,
    pub pool: BufferPool,
    patience: Duration,
    /// Chunks queue here in order, before their time starts to run.
    turns: Semaphore,
    handles: Arc<Semaphore>,
}

impl Client {
    /// `patience` limits connecting, each request, and the wait for a server that has gone to come back.
    pub async fn connect(address: &str, patience: Duration) -> Result<Self> {
        let rpc = rpc::Client::connect_with(address, &wire::options().connect_timeout(patience)).await?;
        let (turns, handles) = (Semaphore::new(WINDOW), Arc::new(Semaphore::new(MOST_OPEN)));
        Ok(Self { pool: wire::pool(rpc.domain(), WINDOW)?, rpc, patience, turns, handles })
    }

    /// Stores `len` bytes. `fill` fills a buffer with those at an offset, and may be asked twice.
    pub async fn put(&self, name: &str, len: u64, fill: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        wire::check_name(name)?;
        let count = wire::chunks(len)?;
        let put = async |session: &Session| {
            let (handle, _closer, _) = self.open(session, Create { name: name.into(), size: len }).await?;
            let prepare = |index, buffer: &mut Buffer| {
                let (offset, chunk_len) = wire::span(len, index)?;
                buffer.set_len(chunk_len)?;
                fill(offset, buffer)?;
                Ok(Write { handle, index, checksum: crc32fast::hash(buffer) })
            };
            pipeline(count, |index| self.lend(session, ReadOnly, move |data| prepare(index, data))).await?;
            self.call(session, Commit { handle }).await
        };
        self.retry(put).await.map(drop)
    }

    /// Gives `sink` the object's size, an offset and the verified bytes there, in any order. After a
    /// reconnect it starts again, perhaps with another version: the size returned is the one that counts.
    pub async fn get(&self, name: &str, sink: impl Fn(u64, u64, &[u8]) -> Result<()>) -> Result<u64> {
        wire::check_name(name)?;
        let get = async |session: &Session| {
            let (handle, _closer, reply) = self.open(session, Open { name: name.into() }).await?;
            let Reply::Opened { size } = reply else { return Err(UNEXPECTED.into()) };
            let read = async |index| {
                let (offset, len) = wire::span(size, index)?;
                match self.fetch(session, Read { handle, index }).await? {
                    Some(data) if data.len() == len => sink(size, offset, &data),
                    _ => Err(format!("it is damaged: the chunk at byte {offset} fails its checksum").into()),
                }
            };
            pipeline(wire::chunks(size)?, read).await.map(|()| size)
        };
        self.retry(get).await
    }

    /// The objects whose names follow `after`; none at the end.
    pub async fn list(&self, after: &str) -> Result<Page> {
        let list = async |session: &Session| self.fetch(session, List { after: after.into() }).await;
        match wire::decode::<(u8, Page)>(&self.retry(list).await?.ok_or(UNEXPECTED)?)? {
            (PAGE_VERSION, page) if page.last().is_none_or(|(name, _)| **name > *after) => Ok(page),
            _ => Err(UNEXPECTED.into()),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        wire::check_name(name)?;
        self.retry(async |session| self.call(session, Delete { name: name.into() }).await).await.map(drop)
    }

    /// Runs `operation` on one connection, which its handle belongs to, and again on the next if that is lost.
    async fn retry<T>(&self, operation: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        let gone = |error| format!("the server went away, and has not come back: {error}");
        for _ in 0..RESTARTS {
            match operation(&self.rpc.session().await.map_err(gone)?).await {
                Err(error) if is_lost(&error) => {}
                outcome => return outcome,
            }
        }
        operation(&self.rpc.session().await.map_err(gone)?).await
    }

    pub async fn call(&self, session: &Session, request: Request) -> Result<Reply> {
        decode(&self.in_time(session.call(&wire::encode(&request)?).send()).await??)
    }

    /// Gives the handle, what closes it when dropped, and the reply. Closing discards an unfinished put.
    async fn open(&self, session: &Session, request: Request) -> Result<(u64, oneshot::Sender<()>, Reply)> {
        let (place, body) = (Arc::clone(&self.handles).acquire_owned().await?, wire::encode(&request)?);
        let (call, session, (closer, dropped)) = (session.call(&body), session.clone(), oneshot::channel());
        let (handle, close) = (call.id(), wire::encode(&Close { handle: call.id() })?);
        tokio::spawn(async move {
            let (_place, _) = (place, dropped.await);
            session.call(&close).send().await
        });
        Ok((handle, closer, decode(&self.in_time(call.send()).await??)?))
    }

    /// Lends a buffer along with the request that `prepare` makes for it.
    async fn lend(
        &self,
        session: &Session,
        access: impl Access,
        prepare: impl FnOnce(&mut Buffer) -> Result<Request>,
    ) -> Result<(Reply, Buffer)> {
        let _turn = self.turns.acquire().await?;
        let mut buffer = self.in_time(self.pool.acquire()).await?;
        let body = wire::encode(&prepare(&mut buffer)?)?;
        let (reply, buffer) = self.in_time(session.call(&body).lend(buffer, access).send()).await??;
        Ok((decode(&reply)?, buffer))
    }

    /// What the server writes for `request`, unless it fails its checksum.
    async fn fetch(&self, session: &Session, request: Request) -> Result<Option<Buffer>> {
        let lent = self.lend(session, WriteOnly, |room| Ok(room.set_len(CHUNK).map(|()| request)?)).await?;
        let (Reply::Filled { len, checksum }, mut data) = lent else { return Err(UNEXPECTED.into()) };
        data.truncate(len);
        Ok((crc32fast::hash(&data) == checksum).then_some(data))
    }

    async fn in_time<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        timeout(self.patience, wait).await.map_err(|_| timed_out("the server did not answer", self.patience))
    }
}

fn decode(reply: &[u8]) -> Result<Reply> {
    match wire::decode(reply)? {
        Reply::Failed(reason) => Err(reason.replace(char::is_control, "?").into()),
        reply => Ok(reply),
    }
}

fn is_lost(error: &Failure) -> bool {
    matches!(error.downcast_ref().map(CallError::kind), Some(ErrorKind::Closed | ErrorKind::ConnectionLost))
}

async fn pipeline<T, F: Future<Output = Result<T>>>(count: u32, chunk: impl Fn(u32) -> F) -> Result<()> {
    stream::iter(0..count).map(Ok).try_for_each_concurrent(WINDOW, |index| chunk(index).map_ok(drop)).await
}
