//! Callers that wait for their turn. Each kind has a line, in order of arrival.
//!
//! Only the first of a line is woken, and only once it can go on. When it has gone, so is the next. So a caller
//! is polled a few times, however many wait. Requests are posted in order of arrival across the lines too, except
//! that one which waits for the peer's program is passed.

use std::collections::VecDeque;
use std::task::Waker;

use super::lock::Later;
use crate::protocol::{Protocol, Work};

/// What a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Receive,
    /// As `Receive`, but a stream also has the bytes that its writes took in.
    StreamRead,
    Message,
    /// As `Message`, but a stream takes in what arrives meanwhile.
    StreamWrite,
    Loan,
    Write,
    Read,
    /// For acknowledgements.
    Delivery,
    /// For the end of the connection.
    End,
}

/// The lines in each of these want the same things, so one caller of them all is woken at a time.
const RIVALS: [&[Line]; 4] = [
    &[Line::Receive, Line::StreamRead],
    &[Line::Message, Line::StreamWrite, Line::Loan, Line::Write, Line::Read],
    &[Line::Delivery],
    &[Line::End],
];

impl Line {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        RIVALS.into_iter().flatten().copied()
    }

    fn rivals(self) -> &'static [Self] {
        RIVALS.into_iter().find(|rivals| rivals.contains(&self)).unwrap_or_default()
    }

    pub(super) fn work(self) -> Option<Work> {
        match self {
            Self::Message | Self::StreamWrite => Some(Work::Message),
            Self::Loan => Some(Work::Loan),
            Self::Write => Some(Work::Write),
            Self::Read => Some(Work::Read),
            Self::Receive | Self::StreamRead | Self::Delivery | Self::End => None,
        }
    }

    /// Whether later callers in its rivals' lines stay behind its first, so that requests are posted in order.
    fn keeps_order(self, protocol: &Protocol) -> bool {
        self.work().is_some_and(|work| !protocol.is_short(work))
    }
}

struct Waiter {
    ticket: u64,
    waker: Waker,
    /// It is not woken until this many requests have completed.
    completions: u64,
    /// Whether it has been woken, and has not come yet.
    called: bool,
    /// Whether that was so at the last [`supervise`](Lines::supervise) already.
    late: bool,
}

/// Invariant: each line is sorted by ticket.
#[derive(Default)]
pub(super) struct Lines {
    lines: [VecDeque<Waiter>; 9],
    tickets: u64,
}

impl Lines {
    pub(super) fn len(&self, line: Line) -> usize {
        self.lines[line as usize].len()
    }

    fn first(&self, line: Line) -> Option<&Waiter> {
        self.lines[line as usize].front()
    }

    /// Of the rivals of `line` that `counts` accepts, the one whose first caller came earliest.
    fn earliest(&self, line: Line, counts: impl Fn(Line, &Waiter) -> bool) -> Option<(Line, &Waiter)> {
        let firsts = line.rivals().iter().filter_map(|&rival| Some((rival, self.first(rival)?)));
        firsts.filter(|&(rival, first)| counts(rival, first)).min_by_key(|(_, first)| first.ticket)
    }

    /// The work that is to be posted next, if any waits.
    pub(super) fn next_work(&self, protocol: &Protocol) -> Option<Work> {
        self.earliest(Line::Write, |rival, _| rival.keeps_order(protocol))?.0.work()
    }

    /// Whether the caller with `ticket`, or a newcomer, has nobody to let go first.
    pub(super) fn is_next(&self, line: Line, ticket: Option<u64>, protocol: &Protocol) -> bool {
        let ahead =
            self.earliest(line, |rival, first| rival == line || first.called || rival.keeps_order(protocol));
        ahead.is_none_or(|(_, first)| ticket.is_some_and(|ticket| ticket <= first.ticket))
    }

    /// Empties each line whose first has not come since before the last call of this: its future may be kept, and
    /// never polled. Those who do come get their places again by their tickets. Tells whether to look again.
    pub(super) fn supervise(&mut self, later: &mut Later) -> bool {
        let mut any_called = false;
        for line in &mut self.lines {
            let Some(first) = line.front_mut().filter(|first| first.called) else { continue };
            any_called = true;
            if std::mem::replace(&mut first.late, true) {
                later.wake(line.drain(..).map(|waiter| waiter.waker));
            }
        }
        any_called
    }

    /// Gives a caller a ticket unless it has one, and has it woken in its turn.
    pub(super) fn join(
        &mut self,
        line: Line,
        ticket: &mut Option<u64>,
        completions: u64,
        waker: &Waker,
        later: &mut Later,
    ) {
        self.tickets += 1;
        let (ticket, line) = (*ticket.get_or_insert(self.tickets), &mut self.lines[line as usize]);
        match line.binary_search_by_key(&ticket, |waiter| waiter.ticket) {
            Ok(index) => {
                let waiter = &mut line[index];
                (waiter.completions, waiter.called, waiter.late) = (completions, false, false);
                if !waiter.waker.will_wake(waker) {
                    later.forget(Some(std::mem::replace(&mut waiter.waker, waker.clone())));
                }
            }
            Err(index) => line.insert(
                index,
                Waiter { ticket, waker: waker.clone(), completions, called: false, late: false },
            ),
        }
    }

    pub(super) fn leave(&mut self, line: Line, ticket: u64, later: &mut Later) {
        let line = &mut self.lines[line as usize];
        let index = line.binary_search_by_key(&ticket, |waiter| waiter.ticket).ok();
        later.forget(index.and_then(|index| line.remove(index)).map(|waiter| waiter.waker));
    }

    /// In each set of rivals where nobody has been called: the line whose first is next, if that can go.
    pub(super) fn next(&self, protocol: &Protocol, can_go: impl Fn(Line) -> bool) -> [Option<Line>; 4] {
        RIVALS.map(|rivals| {
            if self.earliest(rivals[0], |_, first| first.called).is_some() {
                return None;
            }
            let is_ready = |line, first: &Waiter| protocol.completions() >= first.completions && can_go(line);
            let next =
                self.earliest(rivals[0], |line, first| line.keeps_order(protocol) || is_ready(line, first));
            next.filter(|&(line, first)| is_ready(line, first)).map(|(line, _)| line)
        })
    }

    pub(super) fn call(&mut self, line: Line, later: &mut Later) {
        if let Some(first) = self.lines[line as usize].front_mut() {
            first.called = true;
            later.wake([first.waker.clone()]);
        }
    }

    /// Wakes everybody, and empties the lines.
    pub(super) fn call_all(&mut self, later: &mut Later) {
        later.wake(self.lines.iter_mut().flat_map(|line| line.drain(..)).map(|waiter| waiter.waker));
    }
}
