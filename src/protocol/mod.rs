//! The rules of one connection: credits, loans, phases and timers.
//!
//! Events and the time go in, and [`Action`]s come out. Nothing here calls C, reads a clock or wakes anyone, so
//! `model` can run two ends against each other in virtual time. `connection` runs it on a queue pair.
//!
//! | File | Holds |
//! |---|---|
//! | this one | the phases, and what ends them |
//! | `sending` | what may be posted now, and what the protocol itself posts |
//! | `receiving` | what a message from the peer means |
//! | `receipts` | on iWARP, what the peer's credits prove |
//! | `loans` | the loans that are open |
//! | `wire` | the byte forms, and the count of credits |
#![forbid(unsafe_code)]

mod loans;
#[cfg(test)]
mod model;
mod receipts;
mod receiving;
mod sending;
pub(crate) mod wire;

use std::time::{Duration, Instant};

use self::loans::Loans;
use self::receipts::Receipts;
pub(crate) use self::receiving::{Arrival, LoanNote};
use self::sending::Flight;
pub(crate) use self::sending::{RESERVED, Request, Work};
use self::wire::{CONTROL_RECEIVES, Credits, Greeting, Kind};
use crate::error::{Error, ErrorKind};

/// See [`Protocol::nudge`]. Each later pause is four times as long.
const FIRST_NUDGE: Duration = Duration::from_millis(100);
/// How long the acknowledgements of our last requests may lag behind the peer's disconnect.
const GRACE: Duration = Duration::from_millis(250);
/// How often a caller that never sleeps on the connection manager's events reads them.
const LOOK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) message_size: usize,
    pub(crate) receive_depth: usize,
    pub(crate) send_depth: usize,
    /// Further slots of the send queue, which only the runs of a transfer use.
    pub(crate) run_slots: usize,
    pub(crate) max_parked: usize,
    pub(crate) connect_timeout: Duration,
    pub(crate) keepalive: Duration,
    /// How long a request is sent again before it is given up.
    pub(crate) retry_time: Duration,
    /// Whether reads and other requests are never in flight together.
    pub(crate) reads_apart: bool,
    /// Whether the adapter speaks iWARP.
    pub(crate) iwarp: bool,
}

/// Where a connection is in its life. A time of `None` is beyond the clock's range.
#[derive(Debug)]
enum Phase {
    /// Accepted, until the peer is ready or the time is up.
    Starting(Option<Instant>),
    Open,
    /// The peer has disconnected.
    Draining(Instant),
    /// Something went wrong, and the queue pair is yet to be destroyed.
    Failing(Error),
    Over(Error),
}

/// How far this end is with saying that no message follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shutdown {
    /// The program may still send.
    Open,
    EndDue,
    EndSent,
    /// On iWARP, for the messages that the program took after that. See `receipts`.
    LastCreditsDue,
    LastCreditsSent,
}

/// On iWARP the end that accepted may not send before the other has. That one starts with an empty credit message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FirstSend {
    Due,
    Awaited,
    Past,
}

/// What the protocol needs done. It asks again until it hears that this has happened.
#[derive(Debug)]
pub(crate) enum Action {
    /// Post a message of no bytes.
    Send(Kind),
    /// Post the invalidation of the loan that was opened with this number.
    Invalidate(usize),
    /// Post a request of no bytes, which the peer's adapter answers.
    Probe,
    /// Destroy the queue pair, hand in its results, and call [`Protocol::ended`].
    End(Error),
}

#[derive(Debug)]
pub(crate) struct Protocol {
    settings: Settings,
    phase: Phase,
    /// `None` in plain mode.
    credits: Option<Credits>,
    receipts: Option<Receipts>,
    flight: Flight,
    pub(crate) loans: Loans,
    shutdown: Shutdown,
    first_send: FirstSend,
    /// Until the first send has completed: when to probe behind it, and the pause before that. Soft-iWARP overlooks
    /// bytes that arrive while it finishes accepting, until more come.
    nudge: Option<(Instant, Duration)>,
    /// In plain mode: how many posted receives are not known to be used, and whether the last message left none.
    free_receives: isize,
    ran_out: bool,
    peer_finished: bool,
    /// Whether the peer has broken the protocol, after which nothing of its counts.
    peer_misbehaved: bool,
    /// Whether a request that nobody waited for may not have arrived.
    undelivered: bool,
    next_keepalive: Option<Instant>,
    next_look: Instant,
}

impl Protocol {
    /// `peer` is `None` in plain mode. An accepted connection is not `established` yet.
    pub(crate) fn new(settings: Settings, peer: Option<&Greeting>, established: bool, now: Instant) -> Self {
        Self {
            phase: if established {
                Phase::Open
            } else {
                Phase::Starting(now.checked_add(settings.connect_timeout))
            },
            credits: peer.map(|peer| Credits::new(settings.receive_depth, peer.depth)),
            receipts: peer.filter(|_| settings.iwarp).map(|peer| Receipts::new(peer.depth)),
            flight: Flight::default(),
            loans: Loans::default(),
            shutdown: Shutdown::Open,
            first_send: match settings.iwarp && peer.is_some() {
                true if established => FirstSend::Due,
                true => FirstSend::Awaited,
                false => FirstSend::Past,
            },
            nudge: (settings.iwarp && peer.is_some() && established)
                .then(|| (now + FIRST_NUDGE, FIRST_NUDGE)),
            free_receives: (settings.receive_depth + CONTROL_RECEIVES) as isize,
            ran_out: false,
            peer_finished: false,
            peer_misbehaved: false,
            undelivered: false,
            next_keepalive: now.checked_add(settings.keepalive),
            next_look: now,
            settings,
        }
    }

    #[inline]
    pub(crate) fn established(&mut self) {
        if matches!(self.phase, Phase::Starting(_)) && self.first_send != FirstSend::Awaited {
            self.phase = Phase::Open;
        }
    }

    pub(crate) fn disconnected(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Starting(_) | Phase::Open) {
            self.phase = Phase::Draining(now + GRACE);
        }
    }

    /// Ends the connection with `error`, unless something else has gone wrong before.
    pub(crate) fn fail(&mut self, error: Error) {
        if !matches!(self.phase, Phase::Failing(_) | Phase::Over(_)) {
            self.phase = Phase::Failing(error);
        }
    }

    /// The queue pair is gone, because of `error`. A request whose result never came may not have arrived.
    pub(crate) fn ended(&mut self, error: Error) {
        self.undelivered |= self.flight.transfers > 0;
        let peer_closed = self.peer_finished && error.kind() == ErrorKind::ConnectionLost;
        self.phase = Phase::Over(if peer_closed { closed("the peer") } else { error });
    }

    /// Whether to read the connection manager's events before the next [`tick`](Self::tick).
    pub(crate) fn wants_events(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_look || matches!(self.phase, Phase::Starting(_));
        if is_due {
            self.next_look = now + LOOK;
        }
        is_due
    }

    /// Whether [`wants_events`](Self::wants_events) or [`tick`](Self::tick) may have anything to say at `now`.
    pub(crate) fn wants_tick(&self, now: Instant) -> bool {
        let has_come = |time| now >= time;
        !matches!(self.phase, Phase::Open)
            || has_come(self.next_look)
            || self.next_keepalive.is_some_and(has_come)
            || self.nudge.is_some_and(|(time, _)| has_come(time))
    }

    /// Does what is due by the clock, and tells whether a keepalive period has ended. Every completion that
    /// had arrived by `now` must have been handed in.
    pub(crate) fn tick(&mut self, now: Instant) -> bool {
        match self.phase {
            Phase::Starting(Some(end)) if now >= end => self.fail(lost("the peer never finished connecting")),
            Phase::Draining(end) if now >= end => self.fail(self.peer_left()),
            _ => {}
        }
        if let Some((_, pause)) = self.nudge.filter(|&(time, _)| now >= time) {
            self.nudge = self.probe_behind().then(|| (now + 4 * pause, 4 * pause));
        }
        let is_due = self.next_keepalive.is_some_and(|time| now >= time);
        if is_due {
            self.next_keepalive = now.checked_add(self.settings.keepalive);
            self.keep_alive(now);
        }
        is_due
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        match self.phase {
            Phase::Starting(end) => end,
            Phase::Draining(end) => Some(end),
            _ => self.nudge.map(|(time, _)| time).into_iter().chain(self.next_keepalive).min(),
        }
    }

    /// A quick test. While it is `false`, [`next_action`](Self::next_action) gives nothing.
    #[inline]
    pub(crate) fn may_have_action(&self) -> bool {
        !matches!(self.phase, Phase::Open) || self.may_have_request()
    }

    /// `next` is the program's work that is first in turn, if any waits.
    pub(crate) fn next_action(&self, next: Option<Work>) -> Option<Action> {
        match &self.phase {
            Phase::Open => self.next_request(next),
            Phase::Draining(_) if self.flight.transfers == 0 => Some(Action::End(self.peer_left())),
            Phase::Failing(error) => Some(Action::End(error.clone())),
            _ => None,
        }
    }

    fn peer_left(&self) -> Error {
        if self.ran_out {
            lost("it ended while no receive was posted, so messages may be missing: on iWARP, one that finds none ends it")
                .with_help("receive sooner, raise `Options::receive_depth`, or do without `Options::plain` to get flow control")
        } else if self.is_plain() {
            closed("the peer")
        } else {
            lost("the peer went away without closing the connection")
        }
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.credits.is_none()
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.settings.iwarp
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// The error that `operation` gets, if the connection is over.
    pub(crate) fn over(&self, operation: &'static str) -> Option<Error> {
        let Phase::Over(error) = &self.phase else { return None };
        Some(error.clone().with_operation(operation))
    }

    /// Whether nothing more will arrive.
    #[inline]
    pub(crate) fn has_heard_all(&self) -> bool {
        self.peer_finished || self.is_over()
    }

    /// Why nothing more will arrive, if that is so.
    pub(crate) fn no_more(&self, operation: &'static str) -> Option<Error> {
        let finished = self.peer_finished.then(|| closed("the peer").with_operation(operation));
        finished.or_else(|| self.over(operation))
    }

    /// The phase, in words.
    pub(crate) fn describe(&self) -> String {
        match &self.phase {
            Phase::Starting(_) => "the peer has not finished connecting".into(),
            Phase::Open if self.shutdown != Shutdown::Open => "this end sends no more".into(),
            Phase::Open if self.peer_finished => "the peer sends no more".into(),
            Phase::Open => "it is open".into(),
            Phase::Draining(_) => "the peer has disconnected".into(),
            Phase::Failing(error) | Phase::Over(error) => format!("it is over: {}", error.reason()),
        }
    }
}

fn lost(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::ConnectionLost, "", reason.into())
}

pub(crate) fn closed(who: &str) -> Error {
    Error::new(ErrorKind::Closed, "use the connection", format!("{who} has closed the connection"))
}
