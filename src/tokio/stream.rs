use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::Connection;
use crate::error::Result;
use crate::net::engine::{Attempt, Engine};

/// A [`Connection`] as a stream of bytes: the async [`net::Stream`](crate::net::Stream).
#[derive(Debug)]
pub struct Stream(pub(super) Connection);

impl Stream {
    /// Connects with the default options.
    ///
    /// # Errors
    /// Those of [`Connection::connect`].
    pub async fn connect(address: impl tokio::net::ToSocketAddrs) -> io::Result<Self> {
        Ok(Connection::connect(address).await?.into_stream())
    }

    /// The connection, for its addresses.
    pub fn connection(&self) -> &Connection {
        &self.0
    }

    fn poll<T>(
        &self,
        context: &mut Context<'_>,
        attempt: impl FnMut(&mut Engine) -> Attempt<Result<T>>,
    ) -> Poll<io::Result<T>> {
        let budget = ready!(coop::poll_proceed(context));
        let Ok(outcome) = self.0.link().poll(context, attempt) else { return Poll::Pending };
        budget.made_progress();
        Poll::Ready(outcome.map_err(Into::into))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = ready!(self.poll(context, |engine| engine.read_stream(out.initialize_unfilled())))?;
        out.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(context, |engine| engine.write_stream(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, Engine::finished_sending)
    }
}
