//! The operations of a connection, written once as futures. `block` drives them on the caller's
//! thread, and the `tokio` module on a runtime. Each can be dropped at any point.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, future};

use super::engine::{Attempt, Blocked, Engine};
use super::loans::LEND;
use super::lock::Locked;
use super::messages::{CLOSE, SEND};
use super::{Line, Notifier, neighbours};
use crate::cm::EventChannel;
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Buffer, FrozenRange, ProtectionDomain, RemoteSlice};
use crate::protocol::wire::Announcement;
use crate::protocol::{Work, closed};
use crate::support::Deadline;

const WRITE: &str = "write to the peer's memory";
const READ: &str = "read the peer's memory";

pub(crate) struct Link {
    /// Locked only through [`Link::engine`].
    pub(crate) engine: Mutex<Engine>,
    pub(crate) notifier: Notifier,
    pub(crate) events: EventChannel,
    pub(crate) domain: Arc<ProtectionDomain<'static>>,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) peer_data: Vec<u8>,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only `rpc` reads it"))]
    pub(crate) peer_announcement: Announcement,
    pub(crate) is_plain: bool,
    /// The longest message that we take, and that the peer takes.
    pub(crate) message_size: usize,
    pub(crate) peer_message_size: usize,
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
    /// For calls that have no timeout, and so need not read the clock.
    #[cfg(feature = "tokio")]
    pub(crate) const NONE: Self = Self { duration: Duration::MAX, deadline: Deadline::at(None) };

    pub(crate) fn new(duration: Duration) -> Self {
        Self { duration, deadline: Deadline::after(duration) }
    }

    /// What a future gives for `attempt`.
    fn judge<T>(self, operation: &'static str, attempt: Attempt<T>) -> Poll<Result<T>> {
        match attempt {
            Ok(value) => Poll::Ready(Ok(value)),
            Err(Blocked { reason, .. }) if self.deadline.passed() => {
                let reason = format!("{:?} have passed, and {reason}", self.duration);
                Poll::Ready(Err(Error::new(ErrorKind::TimedOut, operation, reason)))
            }
            Err(_) => Poll::Pending,
        }
    }
}

/// One try of `attempt`, which polls the adapter only if it must, and reads the clock only if that does not help.
#[inline(always)]
pub(super) fn try_hard<T>(
    engine: &mut Engine,
    mut attempt: impl FnMut(&mut Engine) -> Attempt<T>,
) -> Attempt<T> {
    let mut failures = 0;
    loop {
        match attempt(engine) {
            Err(_) if failures == 0 => engine.poll(),
            Err(_) if failures == 1 && engine.protocol.wants_tick(Instant::now()) => _ = engine.tick(),
            outcome => return outcome,
        }
        failures += 1;
    }
}

/// A caller's place in a line, which it gives up when it is dropped.
pub(crate) struct Place<L: AsRef<Link>> {
    link: L,
    pub(super) line: Line,
    ticket: Option<u64>,
}

impl<L: AsRef<Link>> Place<L> {
    pub(crate) fn new(link: L, line: Line) -> Self {
        Self { link, line, ticket: None }
    }

    /// Tries `attempt` if it is this caller's turn. Unless that succeeds, `waker` is woken for the next try.
    pub(crate) fn poll<T>(
        &mut self,
        waker: &Waker,
        mut attempt: impl FnMut(&mut Engine) -> Attempt<T>,
    ) -> Attempt<T> {
        let (mut engine, line) = (self.link.as_ref().engine(), self.line);
        if let Some(ticket) = self.ticket {
            engine.lines.attend(line, ticket);
        }
        let outcome = try_hard(&mut engine, |engine| {
            if engine.lines.is_free(line) || engine.lines.is_next(line, self.ticket, &engine.protocol) {
                return attempt(engine);
            }
            Err(Blocked::by(engine.obstacle(line).unwrap_or("earlier calls have not finished")))
        });
        if let Err(blocked) = &outcome {
            let Engine { lines, later, .. } = &mut *engine;
            lines.join(line, &mut self.ticket, blocked.completions, waker, later);
        } else if let Some(ticket) = self.ticket.take() {
            leave(engine, line, ticket);
        }
        outcome
    }

    /// Gives the place up. A later poll takes a new one.
    #[inline]
    pub(super) fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            leave(self.link.as_ref().engine(), self.line, ticket);
        }
    }
}

/// Gives up a place and the lock. The waker goes last, since dropping it can drop its task.
fn leave(mut engine: Locked<'_>, line: Line, ticket: u64) {
    let waker = engine.leave(line, ticket);
    drop(engine);
    drop(waker);
}

impl<L: AsRef<Link>> Drop for Place<L> {
    #[inline]
    fn drop(&mut self) {
        self.leave();
    }
}

/// A slot of the engine, which is abandoned if this is dropped before its result was taken.
pub(super) struct Claim<L: AsRef<Link>> {
    link: L,
    slot: Option<usize>,
}

impl<L: AsRef<Link>> Claim<L> {
    pub(super) fn new(link: L, slot: usize) -> Self {
        Self { link, slot: Some(slot) }
    }

    pub(super) fn is_on(&self, link: &Link) -> bool {
        std::ptr::eq(link, self.link.as_ref())
    }

    /// Waits for `attempt`, which releases the slot when it succeeds.
    pub(super) async fn redeem<T>(
        mut self,
        timeout: Timeout,
        operation: &'static str,
        attempt: impl Fn(&mut Engine, usize) -> Attempt<T>,
    ) -> Result<T> {
        let slot = self.slot.unwrap_or_default();
        future::poll_fn(|context| {
            let engine = &mut *self.link.as_ref().engine();
            let outcome = try_hard(engine, |engine| attempt(engine, slot));
            match outcome {
                Ok(_) => self.slot = None,
                Err(_) => engine.slots.register(slot, context.waker(), &mut engine.later),
            }
            timeout.judge(operation, outcome)
        })
        .await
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

impl Link {
    pub(crate) fn into_shared(self) -> Arc<Self> {
        let link = Arc::new(self);
        neighbours::add(&link);
        // On iWARP the peer waits for our first send.
        link.engine().act();
        link
    }

    /// The value of `attempt`, if there is nobody to let go first and it need not wait. Most messages get no
    /// further than this, which needs neither a waker nor a deadline.
    #[inline(always)]
    pub(super) fn at_once<T>(
        &self,
        line: Line,
        attempt: &mut impl FnMut(&mut Engine) -> Attempt<T>,
    ) -> Option<T> {
        let engine = &mut *self.engine();
        if !engine.lines.is_free(line) {
            return None;
        }
        // A loop, so that the code of `attempt` is there once.
        let mut has_polled = false;
        loop {
            match attempt(engine) {
                Err(_) if !has_polled => engine.poll(),
                outcome => return outcome.ok(),
            }
            has_polled = true;
        }
    }

    /// Tries `attempt` in the caller's turn, until it is no longer blocked.
    pub(crate) fn until<T>(
        &self,
        timeout: Timeout,
        operation: &'static str,
        line: Line,
        mut attempt: impl FnMut(&mut Engine) -> Attempt<T>,
    ) -> impl Future<Output = Result<T>> {
        let mut place = Place::new(self, line);
        future::poll_fn(move |context| timeout.judge(operation, place.poll(context.waker(), &mut attempt)))
    }

    /// Hands `value` to `start` once the work of `line` can start. If that never happens it comes back.
    async fn begin<V, T>(
        &self,
        timeout: Timeout,
        operation: &'static str,
        line: Line,
        value: V,
        start: impl Fn(&mut Engine, V) -> Result<T, Rejected<V>>,
    ) -> Result<T, Rejected<V>> {
        let (mut value, work) = (Some(value), line.work().unwrap_or(Work::Message));
        let attempt = |engine: &mut Engine| {
            Ok(engine.admit(work, operation)?.map(|()| value.take().map(|value| start(engine, value))))
        };
        match (self.until(timeout, operation, line, attempt).await.and_then(|outcome| outcome), value) {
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
        let claim = Claim::new(self, slot);
        let result = claim.redeem(timeout, operation, |engine, slot| engine.result(slot, operation)).await;
        result.map_or_else(|error| (Err(error), None), |(outcome, buffer, _shared)| (outcome, buffer))
    }

    /// Runs one request that owns `buffer`.
    async fn transfer(
        &self,
        timeout: Timeout,
        operation: &'static str,
        line: Line,
        buffer: Buffer,
        start: impl Fn(&mut Engine, Buffer) -> Result<usize, Rejected<Buffer>>,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let slot = self.begin(timeout, operation, line, buffer, start).await?;
        match self.finish(timeout, operation, slot).await {
            (Ok(()), Some(buffer)) => Ok(buffer),
            (Err(error), Some(buffer)) => Err(Rejected::new(error, buffer)),
            (outcome, None) => Err(Rejected::kept(outcome.err().unwrap_or_else(|| closed("this end")))),
        }
    }

    /// Refuses a message that can never be sent, without waiting for a turn.
    #[inline]
    pub(super) fn check_message(&self, len: usize, names_loan: bool) -> Result<()> {
        if len > self.peer_message_size {
            return Err(Error::too_large(SEND, "its length", len as u64, self.peer_message_size as u64)
                .with_help("raise `Options::message_size` on the peer, or lend it the memory"));
        }
        if names_loan && self.is_plain {
            return Err(Error::new(ErrorKind::Unsupported, LEND, "a plain connection has no loans")
                .with_help("expose a buffer of its domain, and tell the peer in a message"));
        }
        Ok(())
    }

    /// As many of `bytes` as one write of a stream sends.
    pub(crate) fn first_message<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[..bytes.len().min(self.peer_message_size).min(self.message_size)]
    }

    pub(crate) fn allocate(&self, capacity: usize) -> Result<Buffer> {
        // A registration is slow, so it is made without the lock.
        let options = {
            let pool = &mut self.engine().message_pool;
            if capacity <= pool.size {
                return pool.take();
            }
            pool.options.clone()
        };
        Buffer::with_options(&self.domain, capacity, &options)
    }

    pub(crate) fn parked_bytes(&self) -> usize {
        self.engine().protocol.loans.parked()
    }

    pub(crate) async fn send(&self, timeout: Timeout, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> {
        if let Err(error) = self.check_message(buffer.len(), false) {
            return Err(Rejected::new(error, buffer));
        }
        self.transfer(timeout, SEND, Line::Message, buffer, Engine::start_send).await
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn send_copy(&self, timeout: Timeout, bytes: &[u8]) -> Result<()> {
        self.check_message(bytes.len(), false)?;
        self.until(timeout, SEND, Line::Message, |engine| engine.send_copy(bytes)).await?
    }

    /// Sends a copy of both `parts`, and with it the end of the peer's loan if that is `settled`. Calls `posted` if the peer
    /// may get it.
    pub(crate) async fn send_parts(
        &self,
        timeout: Timeout,
        parts: [&[u8]; 2],
        settled: Option<RemoteSlice>,
        mut posted: impl FnMut(),
    ) -> Result<()> {
        self.check_message(parts[0].len() + parts[1].len(), settled.is_some())?;
        let attempt =
            |engine: &mut Engine| engine.noting(&mut posted, |engine| engine.send_parts(parts, settled));
        self.until(timeout, SEND, Line::Message, attempt).await?
    }

    /// The same if that needs no wait.
    pub(crate) fn try_send_parts(
        &self,
        parts: [&[u8]; 2],
        settled: Option<RemoteSlice>,
    ) -> Option<Result<()>> {
        if let Err(error) = self.check_message(parts[0].len() + parts[1].len(), settled.is_some()) {
            return Some(Err(error));
        }
        self.at_once(Line::Message, &mut |engine: &mut Engine| engine.send_parts(parts, settled))
    }

    pub(crate) fn try_send(&self, bytes: &[u8]) -> Result<()> {
        let attempt = || self.try_send_parts([&[], bytes], None);
        // A program that calls nothing else must still hear of a peer that has gone.
        let sent = attempt().or_else(|| {
            self.engine().tick();
            attempt()
        });
        sent.unwrap_or_else(|| {
            let reason = self.engine().obstacle(Line::Message).unwrap_or("earlier calls have not finished");
            Err(Error::new(ErrorKind::QueueFull, SEND, reason))
        })
    }

    pub(crate) async fn settle(&self, timeout: Timeout, loan: RemoteSlice, message: &[u8]) -> Result<()> {
        self.send_parts(timeout, [&[], message], Some(loan), || ()).await
    }

    pub(crate) async fn send_frozen(&self, timeout: Timeout, source: FrozenRange<'_>) -> Result<()> {
        self.check_message(source.len, false)?;
        let start = |engine: &mut Engine, ()| engine.start_frozen_send(source);
        let slot = self.begin(timeout, SEND, Line::Message, (), start).await?;
        self.finish(timeout, SEND, slot).await.0
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn receive(&self, timeout: Timeout) -> Result<super::Received> {
        self.until(timeout, super::messages::RECEIVE, Line::Receive, Engine::receive).await?
    }

    /// Writes `buffer`, if `is_open` agrees under the lock just before that is posted.
    pub(crate) async fn write_while(
        &self,
        is_open: impl Fn() -> Result<()>,
        timeout: Timeout,
        buffer: Buffer,
        target: RemoteSlice,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let start = checked(is_open, |engine, buffer| engine.start_write(buffer, target));
        self.transfer(timeout, WRITE, Line::Write, buffer, start).await
    }

    pub(crate) async fn write_frozen_while(
        &self,
        is_open: impl Fn() -> Result<()>,
        timeout: Timeout,
        source: FrozenRange<'_>,
        target: RemoteSlice,
    ) -> Result<()> {
        let start = checked(is_open, |engine, ()| engine.start_frozen_write(source, target));
        let slot = self.begin(timeout, WRITE, Line::Write, (), start).await?;
        self.finish(timeout, WRITE, slot).await.0
    }

    pub(crate) async fn read_while(
        &self,
        is_open: impl Fn() -> Result<()>,
        timeout: Timeout,
        buffer: Buffer,
        source: RemoteSlice,
    ) -> Result<Buffer, Rejected<Buffer>> {
        let start = checked(is_open, |engine, buffer| engine.start_read(buffer, source));
        self.transfer(timeout, READ, Line::Read, buffer, start).await
    }

    /// Says that no message follows, and waits until all that was sent has been acknowledged.
    pub(super) async fn finish_sending(&self, timeout: Timeout) -> Result<Result<()>> {
        self.engine().start_closing();
        self.until(timeout, CLOSE, Line::Delivery, Engine::finished_sending).await
    }

    /// Waits until what was sent has been acknowledged, then disconnects.
    pub(crate) async fn close(&self, timeout: Timeout) -> Result<()> {
        let outcome = self.finish_sending(timeout).await;
        self.abort();
        outcome?
    }

    pub(crate) fn abort(&self) {
        self.engine().end(closed("this end"));
    }
}

/// For a transfer that has no condition.
pub(crate) fn always() -> Result<()> {
    Ok(())
}

/// `start`, unless `check` fails.
fn checked<V>(
    check: impl Fn() -> Result<()>,
    start: impl Fn(&mut Engine, V) -> Result<usize, Rejected<V>>,
) -> impl Fn(&mut Engine, V) -> Result<usize, Rejected<V>> {
    move |engine, value| match check() {
        Ok(()) => start(engine, value),
        Err(error) => Err(Rejected::new(error, value)),
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.local, self.peer)
    }
}
