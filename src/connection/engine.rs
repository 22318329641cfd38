//! Runs the protocol on a queue pair and an id. It never waits: each call either does its work or says what it
//! is waiting for, so that the blocking and the async connection can both drive it.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::completions::OwnQueue;
use super::lines::{Line, Lines};
use super::lock::Later;
use super::messages::{MOST_SPILLED, NOTHING_SENT};
use super::posting::{Framing, any_error};
use super::runs::Runs;
use super::slots::Slots;
use super::{MessagePool, Notifier, Received, Stats};
use crate::cm::{CmEventKind, CmId};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::RemoteSlice;
use crate::protocol::{Action, Protocol, Request, Work};
use crate::queue::QueuePair;
use crate::request::{Message, Write};
use crate::support::Deadline;

/// The tags of requests that have no slot: the protocol's own, messages that nobody waits for, the reads that
/// follow other requests on iWARP, and the last request of a run.
pub(super) const CONTROL: u64 = u64::MAX;
pub(super) const DETACHED: u64 = u64::MAX - 1;
pub(super) const CONFIRMATION: u64 = u64::MAX - 2;
pub(super) const RUN: u64 = u64::MAX - 3;
/// How long a woken caller may hold up those behind it, at least.
pub(super) const SUPERVISION: Duration = Duration::from_millis(100);

/// A result, or what stands in its way.
pub(crate) type Attempt<T> = std::result::Result<T, Blocked>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    /// For the message, should the wait time out.
    pub(super) reason: &'static str,
    /// Another try is of no use until this many requests have completed.
    pub(super) completions: u64,
}

impl Blocked {
    pub(super) fn by(reason: &'static str) -> Self {
        Self { reason, completions: 0 }
    }
}

pub(crate) struct Engine {
    pub(super) protocol: Protocol,
    /// `None` once the connection is over, and the id too.
    pub(super) pair: Option<QueuePair<'static>>,
    id: Option<CmId>,
    /// Why the queue pair still exists although the connection is over, if the adapter has refused to destroy it.
    pub(crate) undestroyed: Option<Error>,
    /// `None` if the completion queue is shared.
    pub(super) own_queue: Option<OwnQueue>,
    pub(super) framing: Framing,
    pub(super) message_pool: MessagePool,
    pub(super) inbox: VecDeque<Received>,
    /// For a stream: bytes moved out of the inbox while a write waited, and whether reads may no longer wait.
    pub(super) spill: VecDeque<u8>,
    pub(super) stopped_reading: bool,
    pub(super) slots: Slots,
    pub(super) runs: Runs,
    pub(super) lines: Lines,
    pub(super) later: Later,
    /// The totals. The rest is filled in when it is asked for.
    pub(super) stats: Stats,
    /// Counts completions, so that a driver can tell that the connection is busy.
    pub(crate) activity: u64,
    /// Whether the completion queue has been armed since its last event was read.
    armed: bool,
    /// For blocking calls: whether a thread sleeps on the descriptors, and who would take over.
    pub(super) watched: bool,
    pub(super) standby: Vec<Waker>,
    /// The task or the thread that last slept on the descriptors.
    driver: Option<Waker>,
    /// When that next looks for callers that were woken and have not come; `None` while there are none.
    next_supervision: Option<Instant>,
}

impl Engine {
    pub(crate) fn new(
        protocol: Protocol,
        pair: QueuePair<'static>,
        id: CmId,
        notifier: &Notifier,
        framing: Framing,
        message_pool: MessagePool,
    ) -> Self {
        Self {
            protocol,
            stats: Stats::new(message_pool.domain.context().name(), pair.number()),
            inbox: VecDeque::with_capacity(message_pool.count()),
            pair: Some(pair),
            id: Some(id),
            undestroyed: None,
            own_queue: notifier.own_queue().map(OwnQueue::new),
            framing,
            message_pool,
            spill: VecDeque::new(),
            stopped_reading: false,
            slots: Slots::default(),
            runs: Runs::default(),
            lines: Lines::default(),
            later: Later::new(),
            activity: 0,
            armed: false,
            watched: false,
            standby: Vec::new(),
            driver: None,
            next_supervision: None,
        }
    }

    /// Takes in what has completed, and does what follows from that. It reads no clock.
    pub(crate) fn poll(&mut self) {
        self.take_completions();
        self.act();
    }

    /// Takes in what has happened, and does what is due by the clock. Returns the time that it went by.
    pub(crate) fn tick(&mut self) -> Instant {
        let now = Instant::now();
        if self.protocol.wants_events(now) {
            self.read_events();
        }
        self.take_completions();
        if self.protocol.tick(now) && !self.is_over() {
            self.fail_if(self.message_pool.domain.context().core.check_present(""));
        }
        self.act();
        now
    }

    /// Does what the protocol asks for, and wakes whoever can then go on.
    #[inline]
    pub(super) fn act(&mut self) {
        if self.protocol.may_have_action() {
            self.perform_actions();
        }
        self.wake_next();
    }

    fn perform_actions(&mut self) {
        while let Some(action) = self.protocol.next_action(self.lines.next_work(&self.protocol))
            && let Some(pair) = &mut self.pair
        {
            // A request counts as posted even if that fails, since the queue pair may give a result for it.
            let posted = match action {
                Action::Send(kind) => {
                    let header = self.protocol.header(kind);
                    self.protocol.sent(kind, 0);
                    let framing = &self.framing;
                    match framing.trailer(header) {
                        None => any_error(framing.post(
                            pair,
                            None,
                            framing.message((), header, false).tag(CONTROL),
                        )),
                        Some(bytes) => any_error(framing.post(pair, None, Message::new(&bytes).tag(CONTROL))),
                    }
                }
                Action::Probe => {
                    self.protocol.posted(Request::Control, 0);
                    any_error(self.framing.post(
                        pair,
                        None,
                        Write::new((), RemoteSlice::default()).tag(CONTROL),
                    ))
                }
                Action::Invalidate(slot) => self.invalidate(slot),
                Action::End(error) => return self.end(error),
            };
            self.fail_if(posted);
        }
    }

    #[inline]
    pub(super) fn fail_if(&mut self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.protocol.fail(error));
    }

    pub(super) fn disconnected(&mut self) {
        self.protocol.disconnected(Instant::now());
        // That phase has its own clock.
        self.later.wake(self.driver.take());
    }

    /// Destroys the queue pair and ends every request and loan. Messages that have arrived stay.
    pub(crate) fn end(&mut self, error: Error) {
        let Some(pair) = self.pair.take() else { return };
        // An adapter that refuses leaks the buffers that it still has, and their requests report `error`.
        let mut results = Vec::new();
        self.undestroyed = pair.close_into(&mut results).err();
        // The peer's last credits can confirm what was flushed.
        results.sort_by_key(|done| self.protocol.is_iwarp() && !done.is_receive());
        results.into_iter().for_each(|done| self.completed(done));
        // The peer's request to disconnect, if that came first, is answered too.
        if let Some(id) = self.id.take() {
            let _ = id.disconnect();
        }
        self.end_runs();
        self.protocol.ended(error);
        #[cfg(feature = "tracing")]
        self.later.report(self.protocol.over(""));
        (0..self.slots.len()).for_each(|slot| self.invalidated(slot, None));
        self.slots.wake_all(&mut self.later);
        self.lines.call_all(&mut self.later);
        self.later.wake(self.driver.take());
    }

    /// Ends the connection because a post failed with `error`, and returns why it is over. A failure that came
    /// before is the better reason.
    pub(super) fn end_after_post(&mut self, error: Error, operation: &'static str) -> Error {
        self.take_completions();
        self.protocol.fail(error.clone());
        self.act();
        self.protocol.over(operation).unwrap_or(error)
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.protocol.is_over()
    }

    /// Has the next completion make the descriptor of `notifier` readable, or if it has none, wake `waker`.
    pub(crate) fn arm(&mut self, notifier: &Notifier, waker: &Waker) {
        match notifier {
            _ if self.armed || self.is_over() => {}
            Notifier::Own { queue, .. } => {
                self.armed = true;
                self.fail_if(queue.arm());
            }
            Notifier::Shared(share) => self.later.forget(share.wake_on_completion(waker)),
        }
    }

    /// Reads the events of `notifier`, whose descriptor was readable.
    pub(crate) fn read_notifications(&mut self, notifier: &Notifier) {
        while let Some(event) = notifier.channel().and_then(|own| own.next_event(Duration::ZERO).transpose())
        {
            self.armed = false;
            if let Err(error) = event {
                return self.protocol.fail(error);
            }
        }
    }

    /// Reads the connection manager's events, unless a thread sleeps on them: it would sleep on.
    pub(crate) fn read_events(&mut self) {
        if self.watched {
            return;
        }
        while let Some(event) =
            self.id.as_ref().and_then(|id| id.channel().next_event(Duration::ZERO).transpose())
        {
            // Each phase has its own clock.
            self.later.wake(self.driver.take());
            match event.map(|event| event.kind) {
                Ok(CmEventKind::Established) => self.protocol.established(),
                Ok(CmEventKind::Disconnected) => self.disconnected(),
                Ok(CmEventKind::DeviceRemoved) => self.protocol.fail(crate::cm::device_removed()),
                // A peer that dies just after it has accepted is reported as if it had refused.
                Ok(CmEventKind::Failed(error)) if error.kind() == ErrorKind::Refused => self.disconnected(),
                Ok(CmEventKind::Failed(error)) | Err(error) => return self.protocol.fail(error),
                Ok(_) => {}
            }
        }
    }

    /// Has `waker` woken when the connection's phase changes, or it has a new timer.
    pub(crate) fn set_driver(&mut self, waker: &Waker) {
        self.later.replace(&mut self.driver, waker);
    }

    /// `Ok` once `work` can start, or with an error if it never will.
    #[inline(always)]
    pub(super) fn admit(&self, work: Work, operation: &'static str) -> Attempt<Result<()>> {
        match self.protocol.obstacle(work) {
            Some(reason) => Err(Blocked::by(reason)),
            None => Ok(self.protocol.refusal(work, operation).map_or(Ok(()), Err)),
        }
    }

    /// What the first caller in `line` waits for, as far as can be told without trying.
    #[inline(never)]
    pub(super) fn obstacle(&self, line: Line) -> Option<&'static str> {
        match line {
            Line::Receive | Line::StreamRead | Line::End if self.protocol.has_heard_all() => None,
            Line::StreamRead if !self.spill.is_empty() || self.stopped_reading => None,
            Line::Receive | Line::StreamRead => self.inbox.is_empty().then_some(NOTHING_SENT),
            Line::End => Some("it is open"),
            Line::StreamWrite if !self.inbox.is_empty() && self.spill.len() < MOST_SPILLED => None,
            _ => self.protocol.obstacle(line.work()?),
        }
    }

    /// Takes a caller out of its line, and returns its waker, to be dropped outside the lock. The protocol's own
    /// requests may have been waiting for it to go first.
    #[must_use]
    pub(super) fn leave(&mut self, line: Line, ticket: u64) -> Option<Waker> {
        let waker = self.lines.leave(line, ticket);
        self.act();
        waker
    }

    /// Wakes the callers whose turn has come.
    #[inline]
    pub(super) fn wake_next(&mut self) {
        if !self.lines.is_empty() {
            self.call_next();
        }
    }

    #[inline(never)]
    fn call_next(&mut self) {
        // This comes after each poll, and mostly nothing has changed.
        if !self.lines.uncalled().any(|line| self.obstacle(line).is_none()) {
            return;
        }
        for line in self.lines.next(&self.protocol, |line| self.obstacle(line).is_none()) {
            self.lines.call(line, &mut self.later);
            if self.next_supervision.is_none() {
                self.later.wake(self.driver.take());
            }
        }
    }

    /// A [`tick`](Self::tick) by whoever sleeps on the descriptors, who also sees to it that woken callers come.
    /// Other callers do not: on a busy runtime, that they run says nothing about the woken one.
    pub(crate) fn drive(&mut self) -> Instant {
        let now = self.tick();
        if self.next_supervision.is_none_or(|time| now >= time) {
            self.next_supervision = self.lines.supervise(&mut self.later).then(|| now + SUPERVISION);
        }
        now
    }

    /// When to [`drive`](Self::drive) again at the latest.
    pub(crate) fn next_timer(&self) -> Deadline {
        Deadline::at(self.protocol.next_timer().into_iter().chain(self.next_supervision).min())
    }
}
