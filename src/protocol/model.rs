//! Two ends against each other, over a model of a reliable connection, in virtual time.

use std::collections::VecDeque;

use fastrand::Rng;

use super::wire::CONTROL_RECEIVES;
use super::*;
use crate::memory::RemoteSlice;

const WORKS: [Work; 4] = [Work::Message, Work::Loan, Work::Write, Work::Read];
const LOAN_LEN: usize = 100;

/// The immediate data and the bytes of a send.
type Send = (Option<u32>, Vec<u8>);

/// A request in flight.
struct Posted {
    request: Request,
    send: Option<Send>,
    invalidates: Option<RemoteSlice>,
}

struct End {
    protocol: Protocol,
    /// Requests that have not reached the peer, and those that have and are not completed.
    outgoing: VecDeque<Posted>,
    acknowledged: VecDeque<Posted>,
    /// Sends that fill a receive: those not handed in yet, and the messages that the program has not taken.
    arrived: VecDeque<Send>,
    inbox: VecDeque<(u8, Option<RemoteSlice>)>,
    /// The calls that wait, oldest first, and the peer's loans that are still to be settled.
    calls: VecDeque<Work>,
    borrowed: Vec<RemoteSlice>,
    loans: Vec<RemoteSlice>,
    /// Messages are numbered, modulo 256.
    sent: u8,
    taken: u8,
}

impl End {
    /// The index of the call that is first in turn.
    fn next(&self) -> Option<usize> {
        self.calls.iter().position(|&work| !self.protocol.is_short(work))
    }

    fn post(&mut self, request: Request, send: Option<Send>, invalidates: Option<RemoteSlice>) {
        self.outgoing.push_back(Posted { request, send, invalidates });
        let in_flight = || self.outgoing.iter().chain(&self.acknowledged);
        let reads = in_flight().filter(|posted| posted.request == Request::Read).count();
        let settings = &self.protocol.settings;
        assert!(in_flight().count() <= settings.send_depth + RESERVED, "the send queue overflows");
        assert!(!settings.reads_apart || reads == 0 || reads == in_flight().count(), "a read has company");
    }

    fn post_plainly(&mut self, request: Request, invalidates: Option<RemoteSlice>) {
        self.protocol.posted(request, 0);
        self.post(request, None, invalidates);
    }

    fn send(&mut self, kind: Kind, remote: Option<RemoteSlice>) {
        let (header, is_control) =
            (self.protocol.header(kind).unwrap(), matches!(kind, Kind::Credits | Kind::End));
        let mut bytes = if is_control { Vec::new() } else { vec![self.sent] };
        self.sent = self.sent.wrapping_add(bytes.len() as u8);
        bytes.extend(remote.iter().flat_map(RemoteSlice::to_bytes));
        self.protocol.sent(kind, bytes.len());
        let immediate = Some(header).filter(|_| !self.protocol.is_iwarp());
        bytes.extend(header.to_be_bytes().into_iter().filter(|_| immediate.is_none()));
        self.post(
            if is_control { Request::Control } else { Request::Transfer },
            Some((immediate, bytes)),
            None,
        );
    }

    fn act(&mut self) {
        while let Some(action) = self.protocol.next_action(self.next().map(|index| self.calls[index])) {
            assert!(self.protocol.may_have_action(), "the quick test misses {action:?}");
            match action {
                Action::Send(kind) => self.send(kind, None),
                Action::Probe => self.post_plainly(Request::Control, None),
                Action::Invalidate(number) => {
                    self.protocol.loans.invalidating();
                    self.post_plainly(Request::Control, Some(self.loans[number]));
                }
                Action::End(error) => self.protocol.ended(error),
            }
        }
    }

    /// Lets the next call go if it can, and tells which that was.
    fn call(&mut self, random: &mut Rng) -> Option<Work> {
        let next = self.next().filter(|&index| self.protocol.obstacle(self.calls[index]).is_none())?;
        let work = self.calls.remove(next)?;
        match work {
            _ if self.protocol.refusal(work, "").is_some() => {}
            Work::Write => self.post_plainly(Request::Transfer, None),
            Work::Read => self.post_plainly(Request::Read, None),
            Work::Message => match self.borrowed.pop() {
                Some(loan) => self.send(Kind::Settling, loan.slice(random.usize(..=LOAN_LEN)..).ok()),
                None => self.send(Kind::Message, None),
            },
            Work::Loan => {
                let remote = RemoteSlice::new(4096, LOAN_LEN, self.loans.len() as u32).unwrap();
                self.post_plainly(Request::Control, None);
                self.send(Kind::Lending, Some(remote));
                self.protocol.loans.open(self.loans.len(), remote);
                self.loans.push(remote);
                if random.bool() {
                    self.protocol.loans.park(remote);
                }
            }
        }
        Some(work)
    }

    fn poll_send(&mut self) {
        if let Some(posted) = self.acknowledged.pop_front() {
            self.protocol.completed(posted.request);
            assert!(
                posted.invalidates.is_none_or(|loan| self.protocol.loans.close(loan)),
                "it was not settled"
            );
        }
    }

    fn poll_receive(&mut self) {
        let Some((header, bytes)) = self.arrived.pop_front() else { return };
        match self.protocol.arrived(header, &bytes) {
            Arrival::Message { len, note } => {
                assert_eq!(len, 1);
                let loan = match note {
                    Some(LoanNote::Lent(loan)) => Some(loan),
                    Some(LoanNote::Settled(whole)) => {
                        assert!(self.loans.contains(&whole));
                        None
                    }
                    None => None,
                };
                self.inbox.push_back((bytes[0], loan));
            }
            other => assert_eq!(other, Arrival::Control),
        }
    }

    fn take(&mut self) {
        if let Some((number, loan)) = self.inbox.pop_front() {
            assert_eq!(number, self.taken);
            self.taken = number.wrapping_add(1);
            self.protocol.taken();
            self.borrowed.extend(loan);
            self.calls.extend(loan.map(|_| Work::Message));
        }
    }
}

struct Model {
    ends: [End; 2],
    random: Rng,
    now: Instant,
}

impl Model {
    fn new(seed: u64) -> Self {
        let (mut random, now) = (Rng::with_seed(seed), Instant::now());
        let iwarp = seed % 3 == 2;
        let depths = [random.usize(1..8), random.usize(1..8)];
        let ends = [0, 1].map(|us| {
            let settings = Settings {
                message_size: 1,
                receive_depth: depths[us],
                send_depth: [1, 2, 5, 40][random.usize(..4)],
                run_slots: 0,
                max_parked: random.usize(..4 * LOAN_LEN),
                connect_timeout: Duration::from_secs(10),
                keepalive: Duration::from_secs(5),
                retry_time: Duration::from_secs(2),
                reads_apart: random.bool(),
                iwarp,
            };
            let peer = Greeting {
                depth: depths[1 - us],
                message_size: 1,
                data: Vec::new(),
                scratch: None,
                announcement: [0; 3],
            };
            let (outgoing, acknowledged, arrived, inbox, calls, borrowed, loans, sent, taken) =
                Default::default();
            let protocol = Protocol::new(settings, Some(&peer), !iwarp || us == 0, now);
            End { protocol, outgoing, acknowledged, arrived, inbox, calls, borrowed, loans, sent, taken }
        });
        Self { ends, random, now }
    }

    /// The oldest request of end `us` reaches the peer.
    fn carry(&mut self, us: usize) {
        let Some(mut posted) = self.ends[us].outgoing.pop_front() else { return };
        let peer = &mut self.ends[1 - us];
        assert_ne!(peer.protocol.first_send, FirstSend::Due, "the end that accepted has sent first");
        peer.arrived.extend(posted.send.take());
        let receives = peer.protocol.settings.receive_depth + CONTROL_RECEIVES;
        assert!(peer.arrived.len() + peer.inbox.len() <= receives, "a send finds no receive");
        self.ends[us].acknowledged.push_back(posted);
    }

    /// One thing happens at one end. Tells which call went, if any did.
    fn step(&mut self) -> Option<(usize, Work)> {
        let (us, mut went) = (self.random.usize(..2), None);
        let end = &mut self.ends[us];
        match self.random.usize(..5) {
            0 => went = end.call(&mut self.random),
            1 => end.poll_send(),
            2 => end.poll_receive(),
            3 => end.take(),
            _ => self.carry(us),
        }
        self.pass(Duration::from_millis(10));
        went.map(|work| (us, work))
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        for end in &mut self.ends {
            end.protocol.tick(self.now);
            end.act();
        }
    }

    /// Runs for a while, with calls that come and are given up at random.
    fn work(&mut self, steps: usize) {
        for _ in 0..steps {
            let calls = &mut self.ends[self.random.usize(..2)].calls;
            match self.random.usize(..20) {
                0..4 if calls.len() < 20 => calls.push_back(WORKS[self.random.usize(..4)]),
                // Messages stay, since a loan may count on one.
                4 if calls.back() != Some(&Work::Message) => _ = calls.pop_back(),
                _ => {}
            }
            self.step();
        }
    }

    fn run_until(&mut self, what: &str, holds: impl Fn(&End) -> bool) {
        for _ in 0..20_000 {
            if self.ends.iter().all(&holds) {
                return;
            }
            self.step();
        }
        panic!("it never happens that {what}");
    }
}

fn each_seed(test: impl Fn(Model)) {
    for seed in 0..60 {
        println!("seed {seed}");
        test(Model::new(seed));
    }
}

#[test]
fn every_call_goes_every_loan_ends_and_the_close_delivers() {
    each_seed(|mut model| {
        model.work(1000);
        model.run_until("all is done", |end| end.calls.is_empty() && end.protocol.loans.len() == 0);
        model.ends.iter_mut().for_each(|end| end.protocol.finish_sending());
        model.work(100);
        model.ends.iter_mut().for_each(|end| end.protocol.close());
        let has_closed = |end: &End| end.protocol.delivery(end.protocol.closing_mark(), "").is_some();
        model.run_until("both close", |end| {
            has_closed(end) && end.protocol.has_heard_all() && end.inbox.is_empty()
        });
        let [a, b] = &model.ends;
        assert_eq!((a.sent, b.sent), (b.taken, a.taken));
        assert!(model.ends.iter().all(|end| !end.protocol.is_over() && end.protocol.loans.parked() == 0));
    });
}

#[test]
fn neither_reads_nor_credits_starve_the_other() {
    each_seed(|mut model| {
        let mut counts = [0, 0];
        for _ in 0..2000 {
            for (end, work) in model.ends.iter_mut().zip([Work::Read, Work::Message]) {
                end.calls.resize(1, work);
            }
            model.step().into_iter().for_each(|(end, _)| counts[end] += 1);
        }
        assert!(counts.iter().all(|&count| count >= 10), "{counts:?}");
    });
}

/// Lets time pass from timer to timer with nothing else happening, and returns how long the first end lives.
fn time_to_end(model: &mut Model) -> Duration {
    let start = model.now;
    while !model.ends[0].protocol.is_over() && model.now - start < Duration::from_secs(3600) {
        model.pass(model.ends[0].protocol.next_timer().unwrap().saturating_duration_since(model.now));
    }
    model.now - start
}

#[test]
fn a_silent_adapter_ends_the_connection_in_any_state() {
    each_seed(|mut model| {
        let steps = model.random.usize(..300);
        model.work(steps);
        if model.random.bool() {
            model.ends[0].protocol.finish_sending();
        }
        let (had_transfers, time) = (model.ends[0].protocol.has_transfers(), time_to_end(&mut model));
        assert!(time <= Duration::from_secs(20), "{time:?}");
        let protocol = &model.ends[0].protocol;
        assert_eq!(protocol.over("").unwrap().kind(), ErrorKind::ConnectionLost);
        assert_eq!(protocol.delivery(0, "").unwrap().is_err(), had_transfers);
        assert!(
            WORKS.iter().all(|&work| protocol.refusal(work, "").unwrap().kind() == ErrorKind::ConnectionLost)
        );
    });
}

#[test]
fn a_long_request_gets_longer() {
    let mut model = Model::new(1);
    model.ends[0].protocol.posted(Request::Transfer, 64 << 20);
    assert!((1024..1050).contains(&time_to_end(&mut model).as_secs()));
}

#[test]
fn a_disconnect_and_a_peer_that_never_gets_ready_have_their_bounds() {
    each_seed(|mut model| {
        model.work(100);
        model.ends[0].protocol.disconnected(model.now);
        assert!(time_to_end(&mut model) <= GRACE);
    });
    let mut model = Model::new(1);
    model.ends[0].protocol = Protocol::new(model.ends[0].protocol.settings.clone(), None, false, model.now);
    assert_eq!(time_to_end(&mut model), Duration::from_secs(10));
}

#[test]
fn a_connection_without_a_keepalive_is_never_probed() {
    let model = Model::new(1);
    for (keepalive, is_probed) in [(Duration::from_secs(3600), true), (Duration::MAX, false)] {
        let settings = Settings { keepalive, ..model.ends[0].protocol.settings.clone() };
        let mut protocol = Protocol::new(settings, None, true, model.now);
        protocol.probe();
        assert_eq!(matches!(protocol.next_action(None), Some(Action::Probe)), is_probed);
    }
}

#[test]
fn a_plain_connection_on_iwarp_is_closed_only_if_no_message_can_be_missing() {
    let model = Model::new(1);
    let settings = Settings { iwarp: true, receive_depth: 2, ..model.ends[0].protocol.settings.clone() };
    // `a` is a message that arrives, and `t` one that is taken. There are 5 receives.
    let cases =
        [("aaaa", true), ("aaaaa", false), ("aaaaatt", false), ("aaaaatta", true), ("atatatatatat", true)];
    for (steps, is_closed) in cases {
        let mut protocol = Protocol::new(settings.clone(), None, true, model.now);
        steps
            .chars()
            .for_each(|step| if step == 't' { protocol.taken() } else { _ = protocol.arrived(None, &[]) });
        protocol.disconnected(model.now);
        let Some(Action::End(error)) = protocol.next_action(None) else { panic!("it goes on") };
        assert_eq!(
            error.kind(),
            if is_closed { ErrorKind::Closed } else { ErrorKind::ConnectionLost },
            "{steps}"
        );
    }
}

#[test]
fn on_iwarp_the_credits_of_a_close_confirm_the_messages_that_were_taken_and_no_others() {
    for (seed, shuts_down_first) in (2..60).step_by(3).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut model = Model::new(seed);
        if shuts_down_first {
            model.ends[0].protocol.finish_sending();
        }
        model.run_until("it is open", |end| {
            end.protocol.first_send == FirstSend::Past && end.protocol.in_flight() == 0
        });
        let sent = model.ends[1].protocol.credits().unwrap();
        let taken = model.random.usize(..=sent);
        for _ in 0..sent {
            model.ends[1].protocol.settings.send_depth = sent;
            model.ends[1].send(Kind::Message, None);
            model.carry(1);
            model.ends[0].poll_receive();
        }
        (0..taken).for_each(|_| model.ends[0].take());
        model.ends[0].protocol.close();
        model.ends[0].act();
        for _ in 0..3 {
            model.carry(0);
            model.ends[1].poll_receive();
        }
        let sender = &mut model.ends[1];
        for number in 0..sent {
            assert_eq!(sender.protocol.oldest_has_arrived(), number < taken, "seed {seed}");
            sender.poll_send();
        }
    }
}

#[test]
fn on_iwarp_a_first_send_that_gets_no_answer_is_followed_by_more_bytes() {
    for is_answered in [false, true] {
        let mut model = Model::new(2);
        model.pass(Duration::ZERO);
        if is_answered {
            model.carry(0);
            model.ends[0].poll_send();
        }
        (0..2).for_each(|_| model.pass(Duration::from_millis(400)));
        assert_eq!(model.ends[0].outgoing.len(), if is_answered { 0 } else { 3 });
    }
}
