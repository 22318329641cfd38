use std::marker::PhantomData;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, future};

use super::{Block, Connection, Direction, Transferred};
use crate::connection::{Many, Step};
use crate::error::{Error, ErrorKind, Rejected};
use crate::memory::RemoteSlice;
use crate::support::Deadline;

/// Any number of blocks to read or to write, from [`Connection::read_many`] or [`Connection::write_many`].
///
/// Every block is checked before any is sent. Neighbours are joined and long blocks cut, and they go in runs of half the
/// [send queue](super::Options::send_depth), with one completion each. Two runs are in flight at a time, of about 2 MiB at
/// most, and the connection's other calls go in between.
///
/// It moves only inside [`wait`](Self::wait) and [`wait_for`](Self::wait_for). If it is dropped, no more is posted, and its
/// buffers are dropped once the adapter is done.
///
/// ```
/// # use safe_rdma::net::{Connection, Listener};
/// use safe_rdma::{Arena, Frozen, WriteOnly};
///
/// # let listener = Listener::bind("192.0.2.1:0")?;
/// # let address = listener.local_addr();
/// # let accepting = std::thread::spawn(move || listener.accept());
/// # let connection = Connection::connect(address)?;
/// # let peer = accepting.join().unwrap()?;
/// # let receiving = std::thread::scope(|scope| -> safe_rdma::Result<()> {
/// let pages = Arena::new(peer.domain(), 4096, WriteOnly)?;
/// # let notice = scope.spawn(|| peer.receive());
/// let (source, target) = (Frozen::from_owner(connection.domain(), "abcd")?, pages.remote()?);
/// let blocks = [(source.range(..2)?, target.slice(1000..)?), (source.range(2..)?, target.slice(3000..)?)];
/// connection.write_many(blocks).notify(b"request 7").wait()?;
/// # assert_eq!(&notice.join().unwrap()?[..], b"request 7");
/// # Ok(()) })?;
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[must_use = "nothing moves until `wait`"]
pub struct Transfer<'c, D: Direction> {
    connection: &'c Connection,
    many: Many,
    _direction: PhantomData<D>,
}

impl<'c, D: Direction> Transfer<'c, D> {
    pub(super) fn new(connection: &'c Connection) -> Self {
        Self { connection, many: Many::new::<D>(connection.link()), _direction: PhantomData }
    }

    /// Adds more blocks, which may be of another type, before the first wait.
    #[inline]
    pub fn and<S: Block<D>>(mut self, blocks: impl IntoIterator<Item = (S, RemoteSlice)>) -> Self {
        self.many.extend(blocks);
        self
    }

    /// Sends a copy of `message` once every block has moved, and not at all otherwise.
    pub fn notify(mut self, message: &[u8]) -> Self {
        self.many.progress.notice = Some(message.to_vec());
        self
    }

    /// Moves the blocks.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) with the index of the first bad block, or
    /// [`LimitExceeded`](ErrorKind::LimitExceeded) for a long notice or over 16,777,216 blocks: nothing was sent then. Also those
    /// of [`Connection::write`]. The error has the buffers, and the outcome of each block.
    pub fn wait(mut self) -> Result<Transferred, Rejected<Transferred>> {
        let timeout = self.connection.timeout;
        if self.wait_for(timeout) {
            return self.many.finish();
        }
        let (operation, cause) = (self.many.progress.list.operation(), format!("{timeout:?} have passed"));
        self.many.abandon(Error::new(ErrorKind::TimedOut, operation, cause).with_help(
            "the connection's `explain` says what it waits for; raise its timeout if it is only slow",
        ))
    }

    /// Moves blocks for up to `timeout`, and tells whether the transfer is over, so that [`wait`](Self::wait) returns at once.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        let deadline = Deadline::after(timeout);
        loop {
            // Each wait starts by spinning again.
            let step = future::poll_fn(|context| match self.many.step(context.waker()) {
                Step::Waiting if !deadline.passed() => Poll::Pending,
                step => Poll::Ready(step),
            });
            let is_over = self.connection.link().block_on(deadline, step) == Step::Over;
            if is_over || deadline.passed() {
                return is_over;
            }
        }
    }

    /// Posts no more, waits for what is in flight, and gives the buffers back. After [`Connection::abort`] it need not wait.
    pub fn cancel(mut self) -> Transferred {
        self.many.progress.cancel();
        Transferred::of(self.wait())
    }
}

impl<D: Direction> fmt::Debug for Transfer<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("blocks", &self.many.progress.list.blocks()).finish_non_exhaustive()
    }
}
