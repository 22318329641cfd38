//! The protocol of one connection. It never waits: each call either does its work or says what it
//! is waiting for, so that the blocking and the async connection can both drive it.

mod loans;
mod messages;
mod slots;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(super) use self::loans::{LEND, RECLAIM};
pub(super) use self::messages::{RECEIVE, SEND};
pub(crate) use self::slots::{Attempt, Blocked};
use self::slots::{Slots, State};
use super::message_pool::MessagePool;
use super::wire::{Credits, Greeting, Kind};
use super::{Options, Received};
use crate::cm::{CmEventKind, CmId};
use crate::completion::{CompletionChannel, CompletionQueue};
use crate::error::{Error, ErrorKind, Outcome, Rejected, Result, Status};
use crate::memory::{Buffer, RemoteSlice};
use crate::queue::{Done, QueuePair};
use crate::request::{Message, Read, Source, Write};
use crate::support::Deadline;

/// Send-queue slots that only credits, probes and the end may take.
pub(super) const RESERVED: usize = 4;
/// The tags of requests that have no slot: the library's own, and messages that nobody waits for.
const CONTROL: u64 = u64::MAX;
const DETACHED: u64 = u64::MAX - 1;
/// How long the acknowledgements of our last requests may lag behind the peer's disconnect.
const GRACE: Duration = Duration::from_millis(250);

/// A completion queue that the connection can sleep on.
pub(crate) struct Notifier {
    pub(crate) channel: Arc<CompletionChannel<'static>>,
    pub(super) queue: Arc<CompletionQueue<'static>>,
}

/// Where a connection is in its life.
enum Phase {
    /// Accepted, until the peer is ready or the time is up.
    Starting(Deadline),
    Open,
    /// The peer has disconnected.
    Draining(Deadline),
    Over(Error),
}

/// How far this end is with saying that no message follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ShutdownState {
    /// The program may still send.
    Open,
    /// The `End` message waits for room in the send queue.
    EndDue,
    EndSent,
}

pub(crate) struct Engine {
    /// `None` once the phase is `Over`, and the id too.
    pair: Option<QueuePair<'static>>,
    id: Option<CmId>,
    phase: Phase,
    /// The first thing that went wrong, until `progress` ends the connection with it.
    fault: Option<Error>,
    /// `None` in plain mode.
    credits: Option<Credits>,
    message_pool: MessagePool,
    inbox: VecDeque<Received>,
    /// For a stream: bytes moved out of the inbox while a write waited.
    spill: VecDeque<u8>,
    slots: Slots,
    /// The slots of loans that wait for room to be invalidated.
    ending_loans: VecDeque<usize>,
    parked: usize,
    max_parked: usize,
    /// The longest message that we take, and that the peer takes.
    message_size: usize,
    peer_message_size: usize,
    /// How many of the program's requests are in flight, and how many of those are reads.
    requests: usize,
    reads: usize,
    shutdown: ShutdownState,
    peer_finished: bool,
    /// Whether the peer has broken the protocol, after which nothing of its counts.
    peer_misbehaved: bool,
    /// Whether a message that nobody waited for may not have arrived.
    undelivered: bool,
    keepalive: Duration,
    next_probe: Deadline,
    /// Counts completions, so that a driver can tell that the connection is busy.
    pub(crate) activity: u64,
    /// Whether the completion queue has been armed since its last event was read.
    armed: bool,
    /// For blocking calls: whether a thread sleeps on the descriptors, and who would take over.
    pub(super) watched: bool,
    pub(super) standby: Vec<Waker>,
}

impl Engine {
    /// `peer` is `None` in plain mode. An accepted connection is not `established` yet.
    pub(super) fn new(
        pair: QueuePair<'static>,
        id: CmId,
        message_pool: MessagePool,
        options: &Options,
        peer: Option<&Greeting>,
        established: bool,
    ) -> Self {
        Self {
            peer_message_size: peer.map_or(pair.max_message_size(), |peer| peer.message_size),
            pair: Some(pair),
            id: Some(id),
            phase: if established {
                Phase::Open
            } else {
                Phase::Starting(Deadline::after(options.connect_timeout))
            },
            fault: None,
            credits: peer.map(|peer| Credits::new(options.receive_depth, peer.depth)),
            message_pool,
            inbox: VecDeque::with_capacity(options.receive_depth),
            spill: VecDeque::new(),
            slots: Slots::default(),
            ending_loans: VecDeque::new(),
            parked: 0,
            max_parked: options.max_parked,
            message_size: options.message_size,
            requests: 0,
            reads: 0,
            shutdown: ShutdownState::Open,
            peer_finished: false,
            peer_misbehaved: false,
            undelivered: false,
            keepalive: options.keepalive,
            next_probe: Deadline::after(options.keepalive),
            activity: 0,
            armed: false,
            watched: false,
            standby: Vec::new(),
        }
    }

    /// Takes in what has completed, and posts what the protocol owes.
    pub(crate) fn progress(&mut self) {
        if matches!(self.phase, Phase::Starting(_)) {
            self.read_events();
        }
        while let Some(pair) = &mut self.pair {
            match pair.try_wait() {
                Ok(Some(done)) => self.completed(done),
                Ok(None) => break,
                Err(error) => return self.end(error),
            }
        }
        if matches!(self.phase, Phase::Open) && self.fault.is_none() {
            self.post_owed();
        }
        if let Some(error) = self.fault.take() {
            self.end(error);
        } else if matches!(self.phase, Phase::Draining(deadline) if self.requests == 0 || deadline.passed()) {
            let vanished = Error::new(
                ErrorKind::ConnectionLost,
                "",
                "the peer went away without closing the connection",
            );
            self.end(if self.credits.is_some() { vanished } else { closed("the peer") });
        }
    }

    /// Does what is due by the clock, and returns the time until the next such thing.
    pub(crate) fn tick(&mut self) -> Duration {
        if self.next_probe.passed() {
            self.next_probe = Deadline::after(self.keepalive);
            self.fail_if(self.message_pool.domain.context().core.check_present(""));
            self.read_events();
            self.probe();
        }
        if matches!(self.phase, Phase::Starting(deadline) if deadline.passed()) {
            self.read_events();
            if matches!(self.phase, Phase::Starting(_)) {
                self.fail(Error::new(ErrorKind::ConnectionLost, "", "the peer never finished connecting"));
            }
        }
        self.progress();
        match self.phase {
            Phase::Starting(deadline) | Phase::Draining(deadline) => deadline.left(),
            _ => self.next_probe.left(),
        }
    }

    /// Posts a write of no bytes, which the peer's adapter answers, unless a completion is due anyway.
    fn probe(&mut self) {
        if let Some(pair) =
            self.pair.as_mut().filter(|pair| matches!(self.phase, Phase::Open) && pair.in_flight() == 0)
        {
            let posted = pair.post(Write::new((), RemoteSlice::default()).tag(CONTROL));
            self.fail_if(posted.map_err(Error::from));
        }
    }

    /// Makes sure that the next completion makes the descriptor of `notifier` readable.
    pub(crate) fn arm(&mut self, notifier: &Notifier) {
        if !self.armed {
            self.armed = true;
            self.fail_if(notifier.queue.arm());
        }
    }

    /// Reads the events of `notifier`, whose descriptor was readable.
    pub(crate) fn read_notifications(&mut self, notifier: &Notifier) {
        while let Some(event) = notifier.channel.next_event(Duration::ZERO).transpose() {
            self.armed = false;
            if let Err(error) = event {
                return self.fail(error);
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
            match event.map(|event| event.kind) {
                Ok(CmEventKind::Established) => self.established(),
                Ok(CmEventKind::Disconnected) => self.enter(Phase::Draining(Deadline::after(GRACE))),
                Ok(CmEventKind::DeviceRemoved) => self.fail(crate::cm::device_removed()),
                Ok(CmEventKind::Failed(error)) | Err(error) => return self.fail(error),
                Ok(_) => {}
            }
        }
    }

    fn established(&mut self) {
        if matches!(self.phase, Phase::Starting(_)) {
            self.enter(Phase::Open);
        }
    }

    /// Wakes the driver too, because each phase has its own clock.
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.slots.wake_all();
    }

    fn fail(&mut self, error: Error) {
        if !self.is_over() {
            self.fault.get_or_insert(error);
        }
    }

    fn fail_if(&mut self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.fail(error));
    }

    fn completed(&mut self, done: Done) {
        self.activity += 1;
        self.slots.wake_general();
        if let Err(error) = done.check() {
            self.fail(error.with_kind(ErrorKind::ConnectionLost));
        }
        match done.tag() {
            _ if done.is_receive() => self.arrived(done),
            CONTROL => {}
            DETACHED => {
                self.requests -= 1;
                self.undelivered |= !done.outcome().is_done();
            }
            slot => match self.slots.state(slot as usize) {
                State::InFlight { read } => {
                    (self.requests, self.reads) = (self.requests - 1, self.reads - usize::from(*read));
                    self.undelivered |= !done.outcome().is_done() && !self.slots.is_owned(slot as usize);
                    self.slots.finish(slot as usize, State::Finished(done));
                }
                _ => self.invalidated(slot as usize, Some(&done)),
            },
        }
    }

    /// Posts credits, the end, and the invalidations of loans, as far as there is room.
    fn post_owed(&mut self) {
        self.invalidate_due();
        let Some(pair) = self.pair.as_mut().filter(|pair| pair.room() > 0) else { return };
        let kind = match &self.credits {
            Some(_) if self.shutdown == ShutdownState::EndDue => Kind::End,
            Some(credits) if credits.are_due() && !self.peer_finished => Kind::Credits,
            _ => return,
        };
        let Some(credits) = &mut self.credits else { return };
        match pair.post(Message::new(()).immediate(credits.header(kind)).tag(CONTROL)) {
            Ok(()) => credits.sent(kind),
            Err(rejected) => self.fail(rejected.into()),
        }
        if kind == Kind::End {
            self.shutdown = ShutdownState::EndSent;
        }
    }

    /// Destroys the queue pair and ends every request and loan. Messages that have arrived stay.
    pub(crate) fn end(&mut self, error: Error) {
        let Some(pair) = self.pair.take() else { return };
        trace!(%error, "connection over");
        // An adapter that refuses leaks the buffers, and their requests report `error`.
        pair.close().into_iter().flatten().for_each(|done| self.completed(done));
        // The peer's request to disconnect, if that came first, is answered too.
        if let Some(id) = self.id.take() {
            let _ = id.disconnect();
        }
        let peer_closed = self.peer_finished && error.kind() == ErrorKind::ConnectionLost;
        (self.fault, self.phase) = (None, Phase::Over(if peer_closed { closed("the peer") } else { error }));
        self.end_loans();
        self.slots.wake_all();
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// The error that `operation` gets, if the connection is over.
    fn over(&self, operation: &'static str) -> Option<Error> {
        if let Phase::Over(error) = &self.phase {
            Some(error.clone().with_operation(operation))
        } else {
            None
        }
    }

    /// `Ok` once the send queue has room for `count` of the program's requests.
    fn admit(&self, count: usize, operation: &'static str) -> Attempt<Result<()>> {
        match (&self.pair, self.over(operation)) {
            (_, Some(error)) => Ok(Err(error)),
            (Some(pair), _) if matches!(self.phase, Phase::Open) && pair.room() >= RESERVED + count => {
                Ok(Ok(()))
            }
            _ if matches!(self.phase, Phase::Starting(_)) => {
                Err(Blocked::general("the peer has not finished connecting"))
            }
            _ => Err(Blocked::general("earlier requests have not completed")),
        }
    }

    /// Posts the request that `post` makes with the tag given, and returns its slot.
    fn start<B>(
        &mut self,
        read: bool,
        post: impl FnOnce(&mut QueuePair<'static>, u64) -> Result<(), Rejected<B>>,
    ) -> Result<usize, Rejected<B>> {
        let Some(pair) = &mut self.pair else { return Err(Rejected::kept(closed("this end"))) };
        let slot = self.slots.claim(State::InFlight { read });
        match post(pair, slot as u64) {
            Ok(()) => (self.requests, self.reads) = (self.requests + 1, self.reads + usize::from(read)),
            Err(rejected) if rejected.kind() == ErrorKind::Broken => {
                // It may be in flight after all, and then its result needs the slot.
                (self.requests, self.reads) = (self.requests + 1, self.reads + usize::from(read));
                self.abandon(slot);
                self.end(rejected.error().clone());
                return Err(rejected);
            }
            Err(rejected) => {
                self.slots.release(slot);
                return Err(rejected);
            }
        }
        Ok(slot)
    }

    /// Whether a write or a read can start; `Ok` with an error if it never will.
    pub(super) fn admit_transfer(&self, operation: &'static str) -> Attempt<Result<()>> {
        self.admit(1, operation)
    }

    pub(super) fn start_write<S: Source>(
        &mut self,
        source: S,
        target: RemoteSlice,
    ) -> Result<usize, Rejected<S::Returned>> {
        let write = Write::new(source, target);
        // It could otherwise overtake a read of the same bytes.
        let write = if self.reads > 0 { write.fenced() } else { write };
        self.start(false, |pair, tag| pair.post(write.tag(tag)))
    }

    pub(super) fn start_read(
        &mut self,
        buffer: Buffer,
        source: RemoteSlice,
    ) -> Result<usize, Rejected<Buffer>> {
        self.start(true, |pair, tag| pair.post(Read::new(buffer, source).tag(tag)))
    }

    /// The outcome and the buffer of the request in `slot`, once it is over.
    pub(super) fn result(
        &mut self,
        slot: usize,
        operation: &'static str,
    ) -> Attempt<(Result<()>, Option<Buffer>)> {
        let over = self.over(operation);
        if over.is_none() && matches!(self.slots.state(slot), State::InFlight { .. }) {
            return Err(Blocked::on(slot, "the peer's adapter has not answered"));
        }
        let State::Finished(done) = self.slots.release(slot) else {
            return Ok((over.map_or(Ok(()), Err), None));
        };
        let outcome = match (done.outcome(), over) {
            (Outcome::Failed(Status::RETRY_EXCEEDED), Some(error)) => Err(error),
            (Outcome::Done | Outcome::Failed(_), _) | (_, None) => {
                done.check().map_err(|error| error.with_operation(operation))
            }
            (_, Some(error)) => Err(error),
        };
        Ok((outcome, done.into_buffer()))
    }

    /// Nobody waits for `slot` any more. What it holds is dropped when the adapter is done with it.
    pub(super) fn abandon(&mut self, slot: usize) {
        let over = self.is_over();
        match self.slots.state(slot) {
            State::InFlight { .. } if !over => self.slots.disown(slot),
            State::Lent(_) => self.park(slot),
            State::Finished(done) => {
                self.undelivered |= !done.outcome().is_done();
                self.slots.release(slot);
            }
            _ => drop(self.slots.release(slot)),
        }
    }

    /// Has `waker` woken when what `blocked` waits for may have happened.
    pub(crate) fn register(&mut self, blocked: Blocked, waker: &Waker) {
        self.slots.register(blocked, waker);
    }

    /// Has every caller that waits look again.
    pub(super) fn wake_waiters(&mut self) {
        self.slots.wake_general();
    }

    /// Says that no message follows those that are posted.
    pub(crate) fn finish_sending(&mut self) {
        if self.shutdown == ShutdownState::Open {
            self.shutdown =
                if self.credits.is_some() { ShutdownState::EndDue } else { ShutdownState::EndSent };
            self.slots.wake_general();
            self.progress();
        }
    }

    /// `Ok` once all that was sent has been acknowledged, or never will be.
    pub(crate) fn finished_sending(&mut self) -> Attempt<Result<()>> {
        self.finish_sending();
        match self.over("close the connection") {
            Some(error) => Ok(if self.undelivered { Err(error) } else { Ok(()) }),
            None if self.shutdown == ShutdownState::EndSent
                && self.pair.as_ref().is_none_or(|pair| pair.in_flight() == 0) =>
            {
                Ok(Ok(()))
            }
            None => Err(Blocked::general("the peer has not acknowledged all that was sent")),
        }
    }

    /// Why the connection is over, or that the peer has closed its end.
    #[cfg(feature = "tokio")]
    pub(crate) fn closed(&self) -> Attempt<Error> {
        const OPERATION: &str = "use the connection";
        let finished = || self.peer_finished.then(|| closed("the peer").with_operation(OPERATION));
        self.over(OPERATION).or_else(finished).ok_or(Blocked::general("it is open"))
    }

    pub(crate) fn allocate(&mut self, capacity: usize) -> Result<Buffer> {
        self.message_pool.allocate(capacity)
    }

    pub(crate) fn peer_message_size(&self) -> usize {
        self.peer_message_size
    }

    pub(crate) fn parked(&self) -> usize {
        self.parked
    }
}

pub(crate) fn closed(who: &str) -> Error {
    Error::new(ErrorKind::Closed, "use the connection", format!("{who} has closed the connection"))
}
