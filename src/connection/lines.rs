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

/// A set of lines, with a bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LineSet(u16);

impl LineSet {
    const fn of(lines: &[Line]) -> Self {
        match lines {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    fn insert(&mut self, line: Line) {
        self.0 |= 1 << line as u16;
    }

    fn remove(&mut self, line: Line) {
        self.0 &= !(1 << line as u16);
    }

    fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for LineSet {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        let line = *Line::ALL.get(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(line)
    }
}

const READERS: LineSet = LineSet::of(&[Line::Receive, Line::StreamRead]);
const POSTERS: LineSet =
    LineSet::of(&[Line::Message, Line::StreamWrite, Line::Loan, Line::Write, Line::Read]);

impl Line {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 9] = [
        Self::Receive,
        Self::StreamRead,
        Self::Message,
        Self::StreamWrite,
        Self::Loan,
        Self::Write,
        Self::Read,
        Self::Delivery,
        Self::End,
    ];

    /// The lines that want the same things, this one included. One caller of them all is woken at a time.
    #[inline]
    fn rivals(self) -> LineSet {
        match self {
            Self::Receive | Self::StreamRead => READERS,
            Self::Message | Self::StreamWrite | Self::Loan | Self::Write | Self::Read => POSTERS,
            Self::Delivery | Self::End => LineSet(1 << self as u16),
        }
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
    lines: [VecDeque<Waiter>; Line::ALL.len()],
    /// The lines that are not empty.
    occupied: LineSet,
    tickets: u64,
}

impl Lines {
    pub(super) fn len(&self, line: Line) -> usize {
        self.lines[line as usize].len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.occupied.is_empty()
    }

    /// The lines that have a first caller who has not been woken.
    #[inline]
    pub(super) fn uncalled(&self) -> impl Iterator<Item = Line> {
        self.occupied.filter(|&line| self.lines[line as usize].front().is_some_and(|first| !first.called))
    }

    /// The first caller of each line among the rivals of `line`.
    #[inline]
    fn firsts(&self, line: Line) -> impl Iterator<Item = (Line, &Waiter)> {
        self.occupied
            .and(line.rivals())
            .filter_map(|rival| Some((rival, self.lines[rival as usize].front()?)))
    }

    /// Of the rivals of `line` that `counts` accepts, the one whose first caller came earliest.
    #[inline]
    fn earliest(&self, line: Line, counts: impl Fn(Line, &Waiter) -> bool) -> Option<(Line, &Waiter)> {
        let mut earliest: Option<(Line, &Waiter)> = None;
        for (rival, first) in self.firsts(line) {
            if earliest.is_none_or(|(_, known)| first.ticket < known.ticket) && counts(rival, first) {
                earliest = Some((rival, first));
            }
        }
        earliest
    }

    /// The work that is to be posted next, if any waits.
    pub(super) fn next_work(&self, protocol: &Protocol) -> Option<Work> {
        self.earliest(Line::Write, |rival, _| rival.keeps_order(protocol))?.0.work()
    }

    /// Whether nobody waits in `line` or its rivals.
    #[inline]
    pub(super) fn is_free(&self, line: Line) -> bool {
        self.occupied.and(line.rivals()).is_empty()
    }

    /// Whether the caller with `ticket`, or a newcomer, has nobody to let go first.
    pub(super) fn is_next(&self, line: Line, ticket: Option<u64>, protocol: &Protocol) -> bool {
        self.firsts(line).all(|(rival, first)| {
            ticket.is_some_and(|ticket| ticket <= first.ticket)
                || !(rival == line || first.called || rival.keeps_order(protocol))
        })
    }

    /// Empties each line whose first has not come since before the last call of this: its future may be kept, and
    /// never polled. Those who do come get their places again by their tickets. Tells whether to look again.
    pub(super) fn supervise(&mut self, later: &mut Later) -> bool {
        let mut any_called = false;
        for line in self.occupied {
            let waiters = &mut self.lines[line as usize];
            let Some(first) = waiters.front_mut().filter(|first| first.called) else { continue };
            any_called = true;
            if std::mem::replace(&mut first.late, true) {
                later.wake(waiters.drain(..).map(|waiter| waiter.waker));
                self.occupied.remove(line);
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
        self.occupied.insert(line);
        let (ticket, line) = (*ticket.get_or_insert(self.tickets), &mut self.lines[line as usize]);
        let new = || Waiter { ticket, waker: waker.clone(), completions, called: false, late: false };
        match position(line, ticket) {
            Ok(index) => {
                let waiter = &mut line[index];
                (waiter.completions, waiter.called, waiter.late) = (completions, false, false);
                if !waiter.waker.will_wake(waker) {
                    later.forget(Some(std::mem::replace(&mut waiter.waker, waker.clone())));
                }
            }
            Err(index) if index == line.len() => line.push_back(new()),
            Err(index) => line.insert(index, new()),
        }
    }

    /// Notes that the caller with `ticket` is here, and so needs no waking before it has joined again or left.
    /// Beside a rival that would keep the rival from being called, so it is then woken as usual.
    pub(super) fn attend(&mut self, line: Line, ticket: u64) {
        if self.occupied.and(line.rivals()) == LineSet(1 << line as u16)
            && let Some(first) = self.lines[line as usize].front_mut()
        {
            first.called |= first.ticket == ticket;
        }
    }

    /// Returns the caller's waker, unless it was not there.
    pub(super) fn leave(&mut self, line: Line, ticket: u64) -> Option<Waker> {
        let waiters = &mut self.lines[line as usize];
        let waiter = match position(waiters, ticket).ok()? {
            0 => waiters.pop_front(),
            index => waiters.remove(index),
        };
        if waiters.is_empty() {
            self.occupied.remove(line);
        }
        waiter.map(|waiter| waiter.waker)
    }

    /// In each set of rivals where nobody has been called: the line whose first is next, if that can go.
    #[inline(never)]
    pub(super) fn next(&self, protocol: &Protocol, can_go: impl Fn(Line) -> bool) -> LineSet {
        let is_ready = |line, first: &Waiter| protocol.completions() >= first.completions && can_go(line);
        let (mut unseen, mut next) = (self.occupied, LineSet::default());
        while let Some(line) = unseen.next() {
            unseen = unseen.without(line.rivals());
            if self.firsts(line).any(|(_, first)| first.called) {
                continue;
            }
            let earliest =
                self.earliest(line, |line, first| line.keeps_order(protocol) || is_ready(line, first));
            if let Some((line, _)) = earliest.filter(|&(line, first)| is_ready(line, first)) {
                next.insert(line);
            }
        }
        next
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
        self.occupied = LineSet::default();
    }
}

/// Where `ticket` is in `line`, or where it belongs. Mostly that is the front.
#[inline]
fn position(line: &VecDeque<Waiter>, ticket: u64) -> Result<usize, usize> {
    match line.front() {
        None => Err(0),
        Some(first) if first.ticket == ticket => Ok(0),
        Some(_) => line.binary_search_by_key(&ticket, |waiter| waiter.ticket),
    }
}
