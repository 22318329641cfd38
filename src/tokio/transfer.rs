use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Connection;
use crate::connection::Many;
use crate::error::Rejected;
use crate::memory::RemoteSlice;
use crate::net::{Block, Direction, Transferred};

/// Any number of blocks to read or to write: the async [`net::Transfer`](crate::net::Transfer), which says more. Await it.
///
/// It borrows nothing, so it can be spawned. If it is dropped, no more is posted, and its buffers are dropped once the adapter
/// is done. To have them back after a timeout, await it by `&mut` and then [`cancel`](Self::cancel) it.
#[must_use = "nothing moves until it is awaited"]
pub struct Transfer<D: Direction> {
    /// `None` once it has given its result.
    many: Option<Many>,
    _connection: Connection,
    _direction: PhantomData<fn() -> D>,
}

impl<D: Direction> Transfer<D> {
    pub(super) fn new(connection: &Connection) -> Self {
        Self {
            many: Some(Many::new::<D>(connection.link())),
            _connection: connection.clone(),
            _direction: PhantomData,
        }
    }

    /// Adds more blocks, which may be of another type, before it is first polled.
    #[inline]
    pub fn and<S: Block<D>>(mut self, blocks: impl IntoIterator<Item = (S, RemoteSlice)>) -> Self {
        if let Some(many) = &mut self.many {
            many.extend(blocks);
        }
        self
    }

    /// Sends a copy of `message` once every block has moved, and not at all otherwise.
    pub fn notify(mut self, message: &[u8]) -> Self {
        self.many.iter_mut().for_each(|many| many.progress.notice = Some(message.to_vec()));
        self
    }

    /// Posts no more, waits for what is in flight, and gives the buffers back.
    pub async fn cancel(mut self) -> Transferred {
        let Some(many) = &mut self.many else { return Transferred::default() };
        many.progress.cancel();
        Transferred::of(self.await)
    }
}

impl<D: Direction> Future for Transfer<D> {
    /// The errors are those of [`net::Transfer::wait`](crate::net::Transfer::wait), but for the timeout.
    type Output = Result<Transferred, Rejected<Transferred>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let many = self.many.take_if(|many| many.step(context.waker()).is_over_or_wakes(context.waker()));
        many.map_or(Poll::Pending, |many| Poll::Ready(many.finish()))
    }
}

impl<D: Direction> fmt::Debug for Transfer<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks = self.many.as_ref().map(|many| many.progress.list.blocks());
        f.debug_struct("Transfer").field("blocks", &blocks).finish_non_exhaustive()
    }
}
