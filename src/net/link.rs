//! The operations of a connection, written once as futures. `block` drives them on the caller's
//! thread, and the `tokio` module on a runtime. Each can be dropped at any point.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, future};

use super::Received;
use super::engine::{Attempt, Blocked, Engine, LEND, Notifier, RECEIVE, RECLAIM, SEND, closed};
use crate::cm::EventChannel;
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Access, Buffer, FrozenRange, ProtectionDomain, RemoteSlice};
use crate::support::{Deadline, lock};

pub(crate) struct Link {
    pub(super) engine: Mutex<Engine>,
    /// `None` with a completion queue of the program's.
    pub(crate) notifier: Option<Notifier>,
    pub(crate) events: EventChannel,
    pub(crate) domain: Arc<ProtectionDomain<'static>>,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) peer_data: Vec<u8>,
    pub(crate) spin: Duration,
    pub(crate) linger: Duration,
}

/// How long an operation may wait. Whoever drives the future polls it again at the deadline.
#[derive(Clone, Copy)]
pub(crate) struct Timeout {
    pub(super) duration: Duration,
    pub(super) deadline: Deadline,
}

impl Timeout {
    pub(crate) fn new(duration: Duration) -> Self {
        Self { duration, deadline: Deadline::after(duration) }
    }
}

/// A slot of the engine, which is abandoned if this is dropped before its result was taken.
struct Claim<L: AsRef<Link>> {
    link: L,
    slot: Option<usize>,
}

impl<L: AsRef<Link>> Claim<L> {
    /// Waits for `attempt`, which releases the slot when it succeeds.
    async fn redeem<T>(
        mut self,
        timeout: Timeout,
        operation: &'static str,
        attempt: impl Fn(&mut Engine, usize) -> Attempt<T>,
    ) -> Result<T> {
        let slot = self.slot.unwrap_or_default();
        let value = self.link.as_ref().until(timeout, operation, |engine| attempt(engine, slot)).await?;
        self.slot = None;
        Ok(value)
    }
}

impl<L: AsRef<Link>> Drop for Claim<L> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.link.as_ref().engine().abandon(slot);
        }
    }
}

impl AsRef<Link> for Link {
    fn as_ref(&self) -> &Link {
        self
    }
}

/// A buffer that the peer of a connection may use until it settles the loan.
///
/// Dropping it, as a timeout does, *parks* the buffer: the peer's key stays good, so that a late
/// write does not break the connection, and the buffer is dropped once the peer settles or the
/// connection ends.
#[must_use = "dropping it parks the buffer"]
pub struct Loan {
    claim: Claim<Arc<Link>>,
    remote: RemoteSlice,
}

impl Loan {
    /// The memory, as the peer sees it.
    pub fn remote(&self) -> RemoteSlice {
        self.remote
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.remote.len()).finish_non_exhaustive()
    }
}

impl Link {
    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine> {
        lock(&self.engine)
    }

    /// One try of `attempt`, which polls the adapter only if it must.
    pub(crate) fn poll<T>(
        &self,
        context: &Context<'_>,
        mut attempt: impl FnMut(&mut Engine) -> Attempt<T>,
    ) -> Attempt<T> {
        let mut engine = self.engine();
        attempt(&mut engine)
            .or_else(|_| {
                engine.progress();
                attempt(&mut engine)
            })
            .inspect_err(|&blocked| engine.register(blocked, context.waker()))
    }

    /// Tries `attempt` until it is no longer blocked.
    pub(crate) async fn until<T>(
        &self,
        timeout: Timeout,
        operation: &'static str,
        mut attempt: impl FnMut(&mut Engine) -> Attempt<T>,
    ) -> Result<T> {
        future::poll_fn(|context| match self.poll(context, &mut attempt) {
            Ok(value) => Poll::Ready(Ok(value)),
            Err(Blocked { reason, .. }) if timeout.deadline.passed() => Poll::Ready(Err(Error::new(
                ErrorKind::TimedOut,
                operation,
                format!("{:?} have passed, and {reason}", timeout.duration),
            ))),
            Err(_) => Poll::Pending,
        })
        .await
    }

    /// Hands `value` to `start` once `admit` agrees, under one lock. If that never happens it comes back.
    async fn begin<V, T>(
        &self,
        timeout: Timeout,
        operation: &'static str,
        value: V,
        admit: impl Fn(&Engine) -> Attempt<Result<()>>,
        start: impl Fn(&mut Engine, V) -> Result<T, Rejected<V>>,
    ) -> Result<T, Rejected<V>> {
        let mut value = Some(value);
        let attempt =
            |engine: &mut Engine| Ok(admit(engine)?.map(|()| value.take().map(|value| start(engine, value))));
        match (self.until(timeout, operation, attempt).await.and_then(|outcome| outcome), value) {
            (Ok(Some(started)), _) => started,
            (Err(error), Some(value)) => Err(Rejected::new(error, value)),
            (outcome, _) => Err(Rejected::kept(outcome.err().unwrap_or_else(|| closed("this end")))),
        }
    }

    /// Waits for the request in `slot`.
    async fn finish(
        &self,
        timeout: Timeout,
        operation: &'static str,
        slot: usize,
    ) -> (Result<()>, Option<Buffer>) {
        let claim = Claim { link: self, slot: Some(slot) };
        let result = claim.redeem(timeout, operation, |engine, slot| engine.result(slot, operation)).await;
        result.unwrap_or_else(|error| (Err(error), None))
    }

    /// Runs one request that owns `buffer`.
    async fn transfer(
        &self,
        timeout: Timeout,
        operation: &'static str,
        buffer: Buffer,
        admit: impl Fn(&Engine) -> Attempt<Result<()>>,
        start: impl Fn(&mut Engine, Buffer) -> Result<usize, Rejected<Buffer>>,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let slot = self.begin(timeout, operation, buffer, admit, start).await?;
        match self.finish(timeout, operation, slot).await {
            (Ok(()), Some(buffer)) => Ok(buffer),
            (Err(error), Some(buffer)) => Err(Rejected::new(error, buffer)),
            (outcome, None) => Err(Rejected::kept(outcome.err().unwrap_or_else(|| closed("this end")))),
        }
    }

    pub(crate) async fn send(&self, timeout: Timeout, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        let len = buffer.len();
        self.transfer(timeout, SEND, buffer, |engine| engine.admit_message(len, 0), Engine::start_send).await
    }

    pub(crate) async fn send_copy(
        &self,
        timeout: Timeout,
        bytes: &[u8],
        settled: Option<RemoteSlice>,
    ) -> Result<()> {
        self.until(timeout, SEND, |engine| engine.send_copy(bytes, settled)).await?
    }

    pub(crate) async fn receive(&self, timeout: Timeout) -> Result<Received> {
        self.until(timeout, RECEIVE, Engine::receive).await?
    }

    pub(crate) async fn write(
        &self,
        timeout: Timeout,
        buffer: Buffer,
        target: RemoteSlice,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let start = |engine: &mut Engine, buffer| engine.start_write(buffer, target);
        self.transfer(timeout, WRITE, buffer, |engine| engine.admit_transfer(WRITE), start).await
    }

    pub(crate) async fn write_frozen(
        &self,
        timeout: Timeout,
        source: FrozenRange<'_>,
        target: RemoteSlice,
    ) -> Result<()> {
        let start = |engine: &mut Engine, ()| engine.start_write(source, target);
        let slot = self.begin(timeout, WRITE, (), |engine| engine.admit_transfer(WRITE), start).await?;
        self.finish(timeout, WRITE, slot).await.0
    }

    pub(crate) async fn read(
        &self,
        timeout: Timeout,
        buffer: Buffer,
        source: RemoteSlice,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let start = |engine: &mut Engine, buffer| engine.start_read(buffer, source);
        self.transfer(timeout, READ, buffer, |engine| engine.admit_transfer(READ), start).await
    }

    pub(crate) async fn lend<A: Access>(
        self: &Arc<Self>,
        timeout: Timeout,
        buffer: Buffer,
        access: A,
        message: &[u8],
    ) -> Result<Loan, Rejected<Buffer>> {
        let start = |engine: &mut Engine, buffer| engine.lend(buffer, access, message);
        let (slot, remote) =
            self.begin(timeout, LEND, buffer, |engine| engine.admit_loan(message.len()), start).await?;
        Ok(Loan { claim: Claim { link: Arc::clone(self), slot: Some(slot) }, remote })
    }

    /// Gets a loan's buffer back: when the peer has settled it or, if `forced`, as soon as can be.
    pub(crate) async fn reclaim(
        &self,
        timeout: Timeout,
        loan: Loan,
        forced: bool,
    ) -> Result<Buffer, Rejected<Buffer>> {
        if !std::ptr::eq(self, &*loan.claim.link) {
            return Err(Rejected::kept(Error::invalid(RECLAIM, "it was lent on another connection")));
        }
        let attempt = |engine: &mut Engine, slot| {
            if forced {
                engine.end_loan(slot);
            }
            engine.reclaim(slot, forced)
        };
        loan.claim.redeem(timeout, RECLAIM, attempt).await.map_err(Rejected::kept)?
    }

    /// Waits until what was sent has been acknowledged, then disconnects.
    pub(crate) async fn close(&self, timeout: Timeout) -> Result<()> {
        let outcome = self.until(timeout, "close the connection", Engine::finished_sending).await;
        self.engine().end(closed("this end"));
        outcome?
    }
}

const WRITE: &str = "write to the peer's memory";
const READ: &str = "read the peer's memory";

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.local, self.peer)
    }
}
