use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::Connection;
use crate::connection::{Attempt, Engine, Line, Link, Place};
use crate::error::Result;

/// A [`Connection`] as a stream of bytes: the async [`net::Stream`](crate::net::Stream).
pub struct Stream {
    reading: Place<Arc<Link>>,
    writing: Place<Arc<Link>>,
    flushing: Place<Arc<Link>>,
    connection: Connection,
}

impl Stream {
    pub(super) fn new(connection: Connection) -> Self {
        let place = |line| Place::new(Arc::clone(connection.link()), line);
        let (reading, writing, flushing) =
            (place(Line::StreamRead), place(Line::StreamWrite), place(Line::Delivery));
        Self { reading, writing, flushing, connection }
    }

    /// Connects with the default options.
    ///
    /// # Errors
    /// Those of [`Connection::connect`].
    pub async fn connect(address: impl tokio::net::ToSocketAddrs) -> io::Result<Self> {
        Ok(Connection::connect(address).await?.into_stream())
    }

    /// The connection, for its addresses.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}

fn poll<T>(
    place: &mut Place<Arc<Link>>,
    context: &mut Context<'_>,
    attempt: impl FnMut(&mut Engine) -> Attempt<Result<T>>,
) -> Poll<io::Result<T>> {
    let budget = ready!(coop::poll_proceed(context));
    let Ok(outcome) = place.poll(context.waker(), attempt) else { return Poll::Pending };
    budget.made_progress();
    Poll::Ready(outcome.map_err(Into::into))
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = poll(&mut self.reading, context, |engine| engine.read_stream(out.initialize_unfilled()));
        out.advance(ready!(read)?);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = self.connection.link().first_message(bytes);
        poll(&mut self.writing, context, |engine| engine.write_stream(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll(&mut self.flushing, context, |engine| engine.flushed(&mut None))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.link().engine().finish_sending();
        poll(&mut self.flushing, context, Engine::finished_sending)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.connection).finish()
    }
}
