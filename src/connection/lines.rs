//! Callers that wait for their turn. Each kind has a line, in order of arrival.
//!
//! Only the first of a line is woken, and only once it can go on. When it has gone, so is the next. So a caller
//! is polled a few times, however many wait.

use std::collections::VecDeque;
use std::task::Waker;

use super::lock::Later;
use crate::protocol::{Waiting, Work};

/// What a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Receive,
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
    &[Line::Receive],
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
            Self::Receive | Self::Delivery | Self::End => None,
        }
    }
}

struct Waiter {
    ticket: u64,
    waker: Waker,
    /// It is not woken until this many requests have completed.
    completions: u64,
    /// Whether it has been woken, and has not come yet.
    called: bool,
}

/// Invariant: each line is sorted by ticket.
#[derive(Default)]
pub(super) struct Lines {
    lines: [VecDeque<Waiter>; 8],
    tickets: u64,
}

impl Lines {
    pub(super) fn len(&self, line: Line) -> usize {
        self.lines[line as usize].len()
    }

    pub(super) fn waiting(&self) -> Waiting {
        let waits = |line| self.len(line) > 0;
        let message = waits(Line::Message) || waits(Line::StreamWrite);
        Waiting { message, loan: waits(Line::Loan), write: waits(Line::Write), read: waits(Line::Read) }
    }

    fn first(&self, line: Line) -> Option<&Waiter> {
        self.lines[line as usize].front()
    }

    /// Whether the caller with `ticket`, or a newcomer, has nobody to let go first.
    ///
    /// A task never waits for itself: it may hold an earlier future that it does not poll.
    pub(super) fn is_next(
        &mut self,
        line: Line,
        ticket: Option<u64>,
        waker: &Waker,
        later: &mut Later,
    ) -> bool {
        for &rival in line.rivals() {
            let is_ahead = |first: &&Waiter| {
                ticket.is_none_or(|ticket| first.ticket < ticket) && (rival == line || first.called)
            };
            match self.first(rival).filter(is_ahead).map(|first| first.waker.will_wake(waker)) {
                Some(false) => return false,
                Some(true) => self.pass_over(rival, later),
                None => {}
            }
        }
        true
    }

    /// Takes the first of a line out if it has been called. Should it come, its ticket gives it its place again.
    fn pass_over(&mut self, line: Line, later: &mut Later) {
        if self.first(line).is_some_and(|first| first.called) {
            later.forget(self.lines[line as usize].pop_front().map(|first| first.waker));
        }
    }

    /// Stops waiting for callers that were woken and have not come.
    pub(super) fn pass_over_all(&mut self, later: &mut Later) {
        Line::all().for_each(|line| self.pass_over(line, later));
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
                (waiter.completions, waiter.called) = (completions, false);
                if !waiter.waker.will_wake(waker) {
                    later.forget(Some(std::mem::replace(&mut waiter.waker, waker.clone())));
                }
            }
            Err(index) => {
                line.insert(index, Waiter { ticket, waker: waker.clone(), completions, called: false })
            }
        }
    }

    pub(super) fn leave(&mut self, line: Line, ticket: u64, later: &mut Later) {
        let line = &mut self.lines[line as usize];
        let index = line.binary_search_by_key(&ticket, |waiter| waiter.ticket).ok();
        later.forget(index.and_then(|index| line.remove(index)).map(|waiter| waiter.waker));
    }

    /// In each set of rivals where nobody has been called: the line whose first came earliest, of those that can go.
    pub(super) fn next(&self, completions: u64, can_go: impl Fn(Line) -> bool) -> [Option<Line>; 4] {
        RIVALS.map(|rivals| {
            let firsts = || rivals.iter().filter_map(|&line| Some((line, self.first(line)?)));
            if firsts().any(|(_, first)| first.called) {
                return None;
            }
            let ready = firsts().filter(|&(line, first)| completions >= first.completions && can_go(line));
            ready.min_by_key(|(_, first)| first.ticket).map(|(line, _)| line)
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
