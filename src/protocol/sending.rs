//! What may be posted now, and what the protocol itself posts.

use std::time::{Duration, Instant};

use super::wire::{Credits, Kind};
use super::{Action, FirstSend, Phase, Protocol, Settings, Shutdown, closed, lost};
use crate::error::Error;

/// Send-queue slots beyond the depth: for a loan's second request, invalidations, credits, probes and the end.
pub(crate) const RESERVED: usize = 5;
/// Where reads go apart: how many start in a row while reads and the protocol's own requests wait for each other.
const TURN: u64 = 16;
/// The least time that a request gets, however short its retries are. Some adapters round those up a lot.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// A request gets another second for each of these that it has.
const SLOWEST_BYTES: usize = 64 << 10;

/// What the program wants to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Message,
    Loan,
    Write,
    Read,
}

/// One entry of the send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// A message or a write of the program's.
    Transfer,
    Read,
    /// Anything that carries none of the program's bytes.
    Control,
}

/// The requests in flight. They complete in order.
#[derive(Debug, Default)]
pub(super) struct Flight {
    posted: u64,
    completed: u64,
    /// The value of `posted` after the last message of the program's.
    last_message: u64,
    /// How many are the program's, and how many of those are reads.
    pub(super) transfers: usize,
    reads: usize,
    /// How many of the program's are of runs, and how many of those are in [`Settings::run_slots`].
    in_runs: usize,
    in_run_slots: usize,
    /// The longest since none was in flight.
    longest: usize,
    /// Whether the last one was a read, and how many of that sort were posted in a row.
    reading: bool,
    run: u64,
    probe_due: bool,
    /// The first keepalive that found requests in flight, since the last completion.
    silent_since: Option<Instant>,
}

impl Protocol {
    /// What keeps `work` waiting. With `None`, it either starts or gets the [refusal](Self::refusal).
    ///
    /// The caller starts work in the order in which it came, passing only what [lacks](Self::is_short) something.
    #[inline]
    pub(crate) fn obstacle(&self, work: Work) -> Option<&'static str> {
        // A loan is two requests, and the rest may use its second slot.
        let depth = self.settings.send_depth + usize::from(work != Work::Loan);
        let has_turn = || self.has_turn(work == Work::Read, work == Work::Read && self.owed().is_some());
        match self.phase {
            _ if self.refuses(work) => None,
            Phase::Starting(_) => Some("the peer has not finished connecting"),
            Phase::Open if self.occupied() < depth => self
                .shortage(work)
                .or((!has_turn()).then_some("this adapter's reads and other requests take turns")),
            _ => Some("earlier requests have not completed"),
        }
    }

    /// Whether `work` waits for the peer's program, which may take any time.
    pub(crate) fn is_short(&self, work: Work) -> bool {
        self.shortage(work).is_some()
    }

    /// What `work` lacks, apart from its place in the send queue.
    #[inline]
    fn shortage(&self, work: Work) -> Option<&'static str> {
        let parked = self.loans.parked();
        match work {
            Work::Write | Work::Read => None,
            _ if self.credits() == Some(0) => Some("the peer is not reading its messages"),
            Work::Loan if parked > 0 && parked >= self.settings.max_parked => {
                Some("the peer has not settled the loans that were dropped, which have reached `max_parked`")
            }
            _ => None,
        }
    }

    #[inline]
    fn refuses(&self, work: Work) -> bool {
        self.is_over() || self.shutdown != Shutdown::Open && matches!(work, Work::Message | Work::Loan)
    }

    /// Why `work` will never start, if that is so.
    #[inline]
    pub(crate) fn refusal(&self, work: Work, operation: &'static str) -> Option<Error> {
        let error = || self.over(operation).unwrap_or_else(|| closed("this end").with_operation(operation));
        self.refuses(work).then(error)
    }

    /// Whether a read, or another request, may start as far as the other sort is concerned.
    fn has_turn(&self, read: bool, other_sort_waits: bool) -> bool {
        match self.settings.reads_apart {
            false => true,
            true if read != self.flight.reading => self.in_flight() == 0,
            true => !other_sort_waits || self.in_flight() > 0 && self.flight.run < TURN,
        }
    }

    /// The invalidation, end or credits that the protocol has room for, and would post next.
    fn owed(&self) -> Option<Action> {
        let room = (self.settings.send_depth + RESERVED).saturating_sub(self.occupied());
        match self.loans.next_to_end() {
            // The last slots are for credits and the end.
            Some(number) if room > 2 => Some(Action::Invalidate(number)),
            _ if room == 0 => None,
            _ if self.first_send == FirstSend::Due => Some(Action::Send(Kind::Credits)),
            _ if self.shutdown == Shutdown::EndDue => Some(Action::Send(Kind::End)),
            _ if self.shutdown == Shutdown::LastCreditsDue => Some(Action::Send(Kind::Credits)),
            _ => self.credits_are_due().then_some(Action::Send(Kind::Credits)),
        }
    }

    /// Whether anything is owed or due, be there room for it or not.
    #[inline]
    pub(super) fn may_have_request(&self) -> bool {
        self.credits_are_due()
            || self.flight.probe_due
            || self.loans.next_to_end().is_some()
            || self.first_send == FirstSend::Due
            || self.shutdown != Shutdown::Open
    }

    /// A probe waits for no turn: it is never due while a read is in flight.
    pub(super) fn next_request(&self, next: Option<Work>) -> Option<Action> {
        let owed = self.owed().filter(|_| self.has_turn(false, next == Some(Work::Read)));
        owed.or(self.flight.probe_due.then_some(Action::Probe))
    }

    /// The header of a message of this kind; none in plain mode.
    #[inline]
    pub(crate) fn header(&self, kind: Kind) -> Option<u32> {
        self.credits.as_ref().map(|credits| credits.header(kind))
    }

    /// Whether a write or a message needs a fence. On either, the peer may change memory that an earlier read is still
    /// fetching.
    #[inline]
    pub(crate) fn needs_fence(&self) -> bool {
        self.flight.reads > 0
    }

    /// A request of `len` bytes, other than a message, was posted.
    #[inline]
    pub(crate) fn posted(&mut self, request: Request, len: usize) {
        self.add(request, 1, len);
    }

    /// How many requests the next run of a transfer may have, once nothing is in its way. With half the slots, one run is
    /// posted while another moves.
    #[inline]
    pub(crate) fn run_length(&self) -> usize {
        let Settings { send_depth, run_slots, .. } = self.settings;
        let room = send_depth.saturating_sub(self.occupied()) + run_slots - self.flight.in_run_slots;
        room.min((send_depth + run_slots) / 2).max(1)
    }

    /// `count` requests with `len` bytes in all were posted, and will complete together.
    #[inline]
    pub(crate) fn posted_run(&mut self, request: Request, count: usize, len: usize) {
        self.add(request, count, len);
        self.set_in_runs(self.flight.in_runs + count);
    }

    #[inline]
    fn set_in_runs(&mut self, count: usize) {
        (self.flight.in_runs, self.flight.in_run_slots) = (count, count.min(self.settings.run_slots));
    }

    #[inline]
    fn add(&mut self, request: Request, count: usize, len: usize) {
        let (flight, is_read) = (&mut self.flight, request == Request::Read);
        flight.longest = if flight.posted == flight.completed { len } else { flight.longest.max(len) };
        flight.posted += count as u64;
        flight.transfers += count * usize::from(request != Request::Control);
        flight.reads += count * usize::from(is_read);
        flight.run = count as u64 + if flight.reading == is_read { flight.run } else { 0 };
        (flight.reading, flight.probe_due) = (is_read, false);
    }

    /// A message of `len` bytes was posted, with its [`header`](Self::header).
    #[inline]
    pub(crate) fn sent(&mut self, kind: Kind, len: usize) {
        self.credits.iter_mut().for_each(|credits| credits.sent(kind));
        self.first_send = FirstSend::Past;
        if let Kind::Credits | Kind::End = kind {
            self.posted(Request::Control, 0);
        } else {
            self.posted(Request::Transfer, len);
            self.flight.last_message = self.flight.posted;
            self.receipts.iter_mut().for_each(|receipts| receipts.sent(self.flight.posted));
        }
        match self.shutdown {
            Shutdown::LastCreditsDue => self.shutdown = Shutdown::LastCreditsSent,
            _ if kind == Kind::End => self.shutdown = Shutdown::EndSent,
            _ => {}
        }
    }

    /// Whether the oldest request in flight is known to have arrived, whatever its completion will say.
    pub(crate) fn oldest_has_arrived(&self) -> bool {
        self.receipts.as_ref().is_some_and(|receipts| receipts.cover(self.flight.completed + 1))
    }

    /// The oldest request has ended, well or badly.
    #[inline]
    pub(crate) fn completed(&mut self, request: Request) {
        self.remove(request, 1);
    }

    /// The same for the oldest run, of `count` requests.
    #[inline]
    pub(crate) fn completed_run(&mut self, request: Request, count: usize) {
        self.remove(request, count);
        self.set_in_runs(self.flight.in_runs - count);
    }

    #[inline]
    fn remove(&mut self, request: Request, count: usize) {
        let flight = &mut self.flight;
        flight.completed += count as u64;
        flight.transfers -= count * usize::from(request != Request::Control);
        flight.reads -= count * usize::from(request == Request::Read);
        (flight.silent_since, self.nudge) = (None, None);
    }

    /// A request has failed, and no caller will hear of that but through a flush or the close.
    pub(crate) fn lost_unnoticed(&mut self) {
        self.undelivered = true;
    }

    /// Asks the peer's adapter for an answer, unless one is due anyway or the program wants no keepalive.
    pub(crate) fn probe(&mut self) {
        self.flight.probe_due |= self.in_flight() == 0 && self.next_keepalive.is_some();
    }

    /// Probes behind the requests in flight, if that leaves room for the end, and tells whether it does.
    pub(super) fn probe_behind(&mut self) -> bool {
        self.flight.probe_due =
            self.flight.reads == 0 && self.occupied() + 1 < self.settings.send_depth + RESERVED;
        self.flight.probe_due
    }

    /// An adapter reports a dead peer by running out of retries. This also ends a connection whose adapter does
    /// not, as on iWARP, where TCP retries for minutes. A plain message may wait for a receive without end, so
    /// there it cannot.
    pub(super) fn keep_alive(&mut self, now: Instant) {
        self.probe();
        if self.in_flight() == 0 || self.is_plain() {
            return;
        }
        let silence = now - *self.flight.silent_since.get_or_insert(now);
        let for_bytes = Duration::from_secs((self.flight.longest / SLOWEST_BYTES) as u64);
        let Settings { retry_time, iwarp, .. } = self.settings;
        let (patience, reason) = match iwarp {
            true => (retry_time, "the peer cannot be reached: it has not answered"),
            false => (
                retry_time.saturating_mul(4).max(LEAST_PATIENCE),
                "the adapter has neither completed nor failed a request",
            ),
        };
        if silence >= patience.saturating_add(for_bytes) {
            self.fail(lost(format!("{reason} for {:.1} s", silence.as_secs_f64())));
        }
    }

    /// Says that no message follows those that are posted.
    pub(crate) fn finish_sending(&mut self) {
        if self.shutdown == Shutdown::Open {
            self.shutdown = if self.is_plain() { Shutdown::EndSent } else { Shutdown::EndDue };
        }
    }

    /// The same, and that the queue pair goes as soon as the [`closing_mark`](Self::closing_mark) is reached.
    pub(crate) fn close(&mut self) {
        self.finish_sending();
        let owes_receipts = self.receipts.is_some() && self.credits.as_ref().is_some_and(Credits::are_owed);
        if self.shutdown == Shutdown::EndSent && owes_receipts {
            self.shutdown = Shutdown::LastCreditsDue;
        }
    }

    /// How many requests have ever completed.
    pub(crate) fn completions(&self) -> u64 {
        self.flight.completed
    }

    /// The [`completions`](Self::completions) by which every message so far has been acknowledged.
    pub(crate) fn messages_mark(&self) -> u64 {
        self.flight.last_message
    }

    /// The same for every request, and for the last send if that is still to be posted.
    pub(crate) fn closing_mark(&self) -> u64 {
        self.flight.posted + u64::from(matches!(self.shutdown, Shutdown::EndDue | Shutdown::LastCreditsDue))
    }

    /// Whether the requests up to `mark` have arrived; `None` while that is open.
    pub(crate) fn delivery(&self, mark: u64, operation: &'static str) -> Option<Result<(), Error>> {
        match self.phase {
            Phase::Over(_) => Some(self.over(operation).filter(|_| self.undelivered).map_or(Ok(()), Err)),
            Phase::Failing(_) => None,
            _ if self.undelivered => None,
            _ => (self.flight.completed >= mark).then_some(Ok(())),
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        (self.flight.posted - self.flight.completed) as usize
    }

    /// How many of the slots that any request may use are taken.
    #[inline]
    fn occupied(&self) -> usize {
        self.in_flight() - self.flight.in_run_slots
    }

    /// Whether any request of the program's is in flight.
    pub(crate) fn has_transfers(&self) -> bool {
        self.flight.transfers > 0
    }

    /// How many more messages the peer has room for; `None` in plain mode.
    pub(crate) fn credits(&self) -> Option<usize> {
        self.credits.as_ref().map(Credits::held)
    }
}
