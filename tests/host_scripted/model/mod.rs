//! A careless program on a slow and failing adapter, checked step by step against a model.
//!
//! The device reads and writes memory only when a request is carried out, and the program
//! overwrites every buffer that it gets back, so an early release shows in the bytes too.

mod bulk;

use std::collections::{HashSet, VecDeque};
use std::mem;

use fastrand::Rng;
use safe_rdma::*;

use crate::script::*;

const SPARE: u8 = 0xee;
const FLUSHED: u32 = sys::IBV_WC_WR_FLUSH_ERR;
const SENDS: usize = 0;
const RECEIVES: usize = 1;

/// What the model knows of one request. Its tag, if it has one, is its index.
#[derive(Default)]
struct Known {
    tagged: bool,
    /// The addresses of the buffers that have yet to come back.
    buffers: VecDeque<usize>,
    /// How many results have yet to come back.
    owed: usize,
    frozen: Option<usize>,
    fills: bool,
    /// What it sends, or what the results still to come hold if it succeeds.
    bytes: Vec<u8>,
    /// The adapter's verdict.
    status: Option<u32>,
    /// Set once the program has proof that it is over.
    outcome: Option<Outcome>,
}

/// One queue: indexes of requests in the order of posting.
#[derive(Default)]
struct Queue {
    posted: Vec<usize>,
    executed: usize,
    retired: usize,
    /// The program has thrown away a completion that would have retired this many.
    lost: usize,
}

struct End {
    qp: QueuePair<'static>,
    /// Tells it from the earlier queue pairs in its place.
    number: u32,
    depth: usize,
    queues: [Queue; 2],
    broken: bool,
    first_failure: Option<u32>,
    /// For each frozen source: a request that was not posted may hold it until this many have retired.
    doubts: [usize; 2],
    requests: Vec<usize>,
}

/// Which request a completion is for.
#[derive(Clone, Copy)]
struct Place {
    number: u32,
    queue: usize,
    position: usize,
}

struct World {
    random: Rng,
    path: PostingPath,
    forgetful: bool,
    ends: Vec<End>,
    known: Vec<Known>,
    frozen: Vec<Frozen>,
    /// Completions in the adapter, in the scratch, and in the program's hands.
    reported: VecDeque<Place>,
    waiting: VecDeque<Place>,
    held: Vec<(Completion, Place)>,
    scratch: Scratch,
    /// Buffers of the pool that must still hold nothing but `SPARE`.
    spare: HashSet<usize>,
    /// How many buffers are not in the pool.
    out: usize,
    rig: Rig,
}

enum Way<'a, 'q> {
    Single(&'a mut QueuePair<'static>),
    Batched(&'a mut Batch<'q>),
}

impl Way<'_, '_> {
    /// On failure, the kind and whether the buffers came back.
    fn put(&mut self, request: impl Request<Reliable>) -> Result<(), (ErrorKind, bool)> {
        let outcome = match self {
            Self::Single(qp) => qp.post(request),
            Self::Batched(batch) => batch.push(request),
        };
        outcome.map_err(|rejected| (rejected.kind(), rejected.into_inner().is_some()))
    }
}

fn status(code: u32) -> Status {
    let known = [Status::REMOTE_ACCESS, Status::RETRY_EXCEEDED, Status::LOCAL_LENGTH];
    known.into_iter().find(|status| status.code() == code).unwrap()
}

impl World {
    fn new(seed: u64, forgetful: bool) -> Self {
        set("slow_flush", 1);
        let (mut random, rig) = (Rng::with_seed(seed), Rig::new());
        set("keeps_completions", random.bool());
        let mut world = Self {
            path: PATHS[random.usize(..2)],
            forgetful,
            ends: Vec::new(),
            known: vec![Known::default()],
            frozen: vec![rig.holding(&[1; 20]).freeze(), rig.holding(&[2; 20]).freeze()],
            reported: VecDeque::new(),
            waiting: VecDeque::new(),
            held: Vec::new(),
            scratch: Scratch::new(random.usize(1..8)),
            spare: HashSet::new(),
            out: 2,
            random,
            rig,
        };
        world.ends = vec![world.open(), world.open()];
        world
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn open(&mut self) -> End {
        let depth = self.random.usize(1..=6);
        let builder = self.rig.builder().posting_path(self.path).max_segments(2);
        let (qp, _) = self.rig.connect(builder.send_depth(depth).receive_depth(depth));
        let (number, queues, requests) = (qp.number(), Default::default(), Vec::new());
        End { qp, number, depth, queues, broken: false, first_failure: None, doubts: [0; 2], requests }
    }

    /// Up to two buffers for `request`, which share its bytes unless it fills them.
    fn buffers(&mut self, request: &mut Known) -> Vec<Buffer> {
        let mut buffers: Vec<_> =
            (0..self.random.usize(1..=2)).filter_map(|_| self.rig.pool.try_take()).collect();
        for buffer in &mut buffers {
            let address = buffer.as_ptr().addr();
            buffer.set_len(Rig::SIZE).unwrap();
            assert!(
                !self.spare.remove(&address) || buffer[..] == [SPARE; Rig::SIZE],
                "written after it came back"
            );
            buffer.truncate(self.random.usize(..40));
            buffer.fill(self.random.u8(..));
            request.bytes.extend_from_slice(buffer);
            request.buffers.push_back(address);
        }
        self.out += buffers.len();
        buffers
    }

    fn note(&mut self, end: &mut End, mut request: Known) -> usize {
        request.owed = request.buffers.len().max(request.tagged.into());
        self.known.push(request);
        end.requests.push(self.known.len() - 1);
        self.known.len() - 1
    }

    /// Offers a random request, and returns it unless it came straight back.
    fn offer(
        &mut self,
        mut way: Way<'_, '_>,
        doubted: &mut Vec<usize>,
    ) -> (Option<Known>, Option<ErrorKind>) {
        let (tag, signal) = (self.known.len() as u64, self.random.u8(..6));
        let mut request = Known { tagged: true, ..Known::default() };
        let too_short = self.one_in(12);
        let target = remote(if too_short { 0 } else { 256 });
        macro_rules! put {
            ($request:expr) => {{
                let made = if request.tagged { $request.tag(tag) } else { $request };
                way.put(if signal == 0 { made } else { made.signaled(signal == 1) })
            }};
        }
        let outcome = match self.random.u8(..5) {
            0 => put!(Write::new(self.buffers(&mut request), target)),
            1 => {
                let buffers = self.buffers(&mut request);
                (request.fills, request.bytes) =
                    (true, vec![tag as u8; self.random.usize(..=buffers.len() * Rig::SIZE)]);
                put!(Read::new(buffers, remote(request.bytes.len())))
            }
            2 => {
                (request.tagged, request.bytes) =
                    (self.random.bool(), vec![tag as u8; self.random.usize(..=32)]);
                put!(Message::new(&request.bytes[..]))
            }
            _ => {
                let (index, len) = (self.random.usize(..2), self.random.usize(..=20));
                (request.tagged, request.frozen) = (self.random.bool(), Some(index));
                request.bytes = self.frozen[index][..len].to_vec();
                put!(Write::new(self.frozen[index].range(..len).unwrap(), target))
            }
        };
        if outcome.is_err_and(|(_, returned)| returned) {
            self.out -= request.buffers.len();
            doubted.extend(request.frozen);
            return (None, outcome.err().map(|(kind, _)| kind));
        }
        (Some(request), outcome.err().map(|(kind, _)| kind))
    }

    /// Notes the no-op that the queue may have posted.
    fn note_no_op(&mut self, end: &mut End) {
        if end.qp.in_flight() > end.queues[SENDS].posted.len() - end.queues[SENDS].retired {
            let index = self.note(end, Known::default());
            end.queues[SENDS].posted.push(index);
        }
    }

    fn sabotage(&mut self) {
        if self.one_in(15) {
            let unclear = [SAYS_NOTHING, POSTS_ALL, NAMES_A_STRANGER];
            let manner = if self.one_in(4) { unclear[self.random.usize(..3)] } else { NAMES_IT };
            fail_post(
                self.random.usize(..3),
                manner,
                [-1, libc::ENOMEM, -libc::EINVAL][self.random.usize(..3)],
            );
        }
    }

    /// Posts one request, a batch or a list. Returns how many requests the queue had no room for.
    fn post(&mut self, end: &mut End) -> Option<usize> {
        let (before, mut doubted, mut staged) = (get("posted"), Vec::new(), Vec::new());
        let count = if self.random.bool() { self.random.usize(1..=end.depth) } else { 0 };
        let room = end.qp.room();
        self.sabotage();
        let failure = if count == 0 {
            let (request, failure) = self.offer(Way::Single(&mut end.qp), &mut doubted);
            staged.extend(request.map(|request| self.note(end, request)));
            failure
        } else if self.one_in(3) {
            self.list(end, count, &mut staged)
        } else {
            self.batch(end, count, &mut staged, &mut doubted)
        };
        fail_no_post();
        end.broken |= failure == Some(ErrorKind::Broken);
        let accepted =
            if end.broken { staged.len() } else { staged.len().min((get("posted") - before) as usize) };
        end.queues[SENDS].posted.extend(&staged[..accepted]);
        for &index in &staged[accepted..] {
            self.known[index].outcome = Some(Outcome::NotPosted);
            doubted.extend(self.known[index].frozen);
        }
        for index in doubted {
            end.doubts[index] = end.doubts[index].max(end.queues[SENDS].posted.len());
        }
        self.note_no_op(end);
        let full = failure == Some(ErrorKind::QueueFull);
        assert!(!full || room < count.max(1));
        full.then_some(count.max(1))
    }

    fn batch(
        &mut self,
        end: &mut End,
        count: usize,
        staged: &mut Vec<usize>,
        doubted: &mut Vec<usize>,
    ) -> Option<ErrorKind> {
        let mut batch = match end.qp.batch(count) {
            Ok(batch) => batch,
            Err(error) => return Some(error.kind()),
        };
        for _ in 0..self.random.usize(..=count + 1) {
            if let (Some(mut request), _) = self.offer(Way::Batched(&mut batch), doubted) {
                request.owed = request.buffers.len().max(request.tagged.into());
                staged.push(self.known.len());
                self.known.push(request);
            }
        }
        assert_eq!(batch.len(), staged.len());
        if self.forgetful && self.one_in(10) {
            mem::forget(batch);
            staged.clear();
            end.doubts = [usize::MAX; 2];
            return None;
        }
        end.requests.extend(&*staged);
        if self.one_in(6) { None } else { batch.submit().err().map(|error| error.kind()) }
    }

    fn post_receive(&mut self, end: &mut End) {
        let mut request = Known { tagged: true, fills: true, ..Known::default() };
        let buffers = self.buffers(&mut request);
        request.bytes = vec![self.known.len() as u8; self.random.usize(..=buffers.len() * Rig::SIZE)];
        if self.one_in(15) {
            fail_post(0, NAMES_IT, libc::ENOMEM);
        }
        match end.qp.post_receive(Receive::new(buffers).tag(self.known.len() as u64)) {
            Ok(()) => {
                let index = self.note(end, request);
                end.queues[RECEIVES].posted.push(index);
            }
            Err(rejected) => self.out -= rejected.into_inner().unwrap().len(),
        }
        fail_no_post();
    }

    /// Lets the adapter end the oldest request of a queue, if there is one.
    fn execute(&mut self, end: &mut End, queue: usize) -> bool {
        let position = end.queues[queue].executed;
        let Some(&index) = end.queues[queue].posted.get(position) else { return false };
        let failures = [Status::REMOTE_ACCESS, Status::RETRY_EXCEEDED, Status::LOCAL_LENGTH];
        let wanted = if self.one_in(60) { failures[self.random.usize(..3)].code() } else { 0 };
        let (adapter, request) = (Adapter::of(&end.qp), &mut self.known[index]);
        let len = request.bytes.len() as u32;
        let (status, signaled) = if queue == RECEIVES {
            (adapter.deliver_as(wanted, index as u8, len, len).unwrap(), true)
        } else if let Some((status, seen)) = adapter.execute(wanted, index as u8) {
            assert_eq!(seen.data(), request.bytes, "the adapter moved other bytes than were posted");
            (status, seen.is_signaled())
        } else {
            assert!(end.broken, "a request never reached the adapter");
            return false;
        };
        assert!(request.outcome.is_none(), "it was over before the adapter was done with it");
        request.status = Some(status);
        end.queues[queue].executed += 1;
        if signaled || status != 0 {
            self.reported.push_back(Place { number: end.number, queue, position });
        }
        true
    }

    /// Polls, and takes up to `most` of what is in the scratch.
    fn poll(&mut self, most: usize) -> bool {
        let polled = self.rig.cq.poll(&mut self.scratch).unwrap();
        if self.waiting.is_empty() {
            assert_eq!(polled.is_empty(), self.reported.is_empty());
            self.waiting.extend(self.reported.drain(..polled.len()));
        }
        let any = !polled.is_empty();
        self.held.extend(polled.take(most).map(|completion| (completion, self.waiting.pop_front().unwrap())));
        any
    }

    /// Works out what a completion proves. Returns its request's outcome, unless it is stale or foreign.
    fn retire(&mut self, end: &mut End, place: Place) -> Option<Outcome> {
        let queue = &mut end.queues[place.queue];
        if place.number != end.number || place.position < queue.retired {
            return None;
        }
        let index = queue.posted[place.position];
        let code = self.known[index].status.unwrap();
        end.first_failure = end.first_failure.or(Some(code).filter(|&code| code != 0 && code != FLUSHED));
        let flushed = Outcome::Flushed(end.first_failure.map(status));
        for &earlier in &queue.posted[queue.retired..place.position] {
            let vouched = if code == 0 { Outcome::Done } else { flushed };
            self.known[earlier].outcome =
                Some(if place.queue == RECEIVES { Outcome::Skipped } else { vouched });
        }
        queue.retired = place.position + 1;
        self.known[index].outcome = Some(match code {
            0 => Outcome::Done,
            FLUSHED => flushed,
            sys::IBV_WC_RETRY_EXC_ERR => Outcome::Unknown(status(code)),
            _ => Outcome::Failed(status(code)),
        });
        self.known[index].outcome
    }

    /// Hands a completion to `end`, whether or not it is that end's, and takes up to `most` results.
    fn hand_in(&mut self, end: &mut End, which: usize, most: usize) {
        let (completion, place) = self.held.remove(which);
        match (self.retire(end, place), end.qp.complete(completion)) {
            (Some(own), Ok(finished)) if self.one_in(3) => {
                self.drain(&end.queues[place.queue], own, finished);
            }
            (Some(own), Ok(finished)) => {
                for done in finished.take(most) {
                    assert!(done.tag() != 0 || done.outcome() == own);
                    self.accept(done);
                }
            }
            (None, Err(rejected)) => {
                assert_eq!(rejected.kind(), ErrorKind::WrongQueue);
                if self.ends.iter().any(|other| other.number == place.number) {
                    self.held.insert(which, (rejected.into_inner().unwrap(), place));
                }
            }
            (expected, got) => panic!("the model expects {expected:?}, and the queue says {got:?}"),
        }
    }

    fn accept(&mut self, done: Done) {
        if done.tag() == 0 {
            return assert!(done.buffer().is_none());
        }
        let request = &mut self.known[done.tag() as usize];
        assert_eq!(Some(done.outcome()), request.outcome, "a result without proof");
        match done.outcome() {
            Outcome::Done => assert_eq!(request.status, Some(0)),
            Outcome::Failed(status) => assert_eq!(request.status, Some(status.code())),
            Outcome::NotPosted => assert_eq!(request.status, None),
            _ => {}
        }
        request.owed = request.owed.checked_sub(1).expect("a result came twice");
        assert_eq!(done.is_last(), request.owed == 0);
        assert_eq!(done.buffer().map(|buffer| buffer.as_ptr().addr()), request.buffers.pop_front());
        let (_, outcome, Some(buffer)) = done.into_parts() else { return };
        if request.fills {
            let len = if outcome.is_done() { request.bytes.len().min(Rig::SIZE) } else { 0 };
            assert_eq!(buffer[..], request.bytes.drain(..len).collect::<Vec<_>>());
        }
        self.overwrite(buffer);
        self.out -= 1;
    }

    fn overwrite(&mut self, mut buffer: Buffer) {
        buffer.set_len(Rig::SIZE).unwrap();
        buffer.fill(SPARE);
        self.spare.insert(buffer.as_ptr().addr());
    }

    fn take_done(&mut self, end: &mut End) {
        end.qp.take_done().for_each(|done| self.accept(done));
        let mut requests = end.requests.iter().map(|&index| &self.known[index]);
        assert!(
            requests.all(|request| request.outcome.is_none() || request.owed == 0),
            "a result is missing"
        );
    }

    /// After a refusal for want of room, completions alone must make that room.
    fn make_room(&mut self, end: &mut End, count: usize) {
        while self.execute(end, SENDS) {}
        while self.poll(usize::MAX) {}
        while let Some(which) = self.held.iter().position(|(_, place)| place.number == end.number) {
            self.hand_in(end, which, usize::MAX);
        }
        let sends = &end.queues[SENDS];
        assert!(end.qp.room() >= count || sends.lost > sends.retired, "the queue is full for good");
    }

    fn thaw(&mut self, end: &End, index: usize) {
        let ends = || self.ends.iter().chain([end]).map(|end| (&end.queues[SENDS], end.doubts[index]));
        let used = ends().any(|(sends, _)| {
            sends.posted[sends.retired..].iter().any(|&request| self.known[request].frozen == Some(index))
        });
        let doubted = ends().any(|(sends, doubt)| doubt > sends.retired);
        let frozen = match self.frozen.remove(index).thaw() {
            Ok(mut buffer) => {
                assert!(!used, "it thawed while a request used it");
                buffer.fill(self.random.u8(..));
                buffer.freeze()
            }
            Err(rejected) => {
                assert!(used || doubted, "it stays frozen for no request");
                rejected.into_inner().unwrap()
            }
        };
        self.frozen.insert(index, frozen);
    }

    /// Closes or drops the queue pair.
    fn finish(&mut self, mut end: End) {
        let (own, others): (Vec<_>, Vec<_>) =
            self.reported.drain(..).partition(|place| place.number == end.number);
        self.reported = others.into();
        if self.one_in(3) {
            self.out -= end.requests.iter().map(|&index| self.known[index].buffers.len()).sum::<usize>();
            return;
        }
        for queue in [SENDS, RECEIVES] {
            own.iter()
                .filter(|place| place.queue == queue)
                .for_each(|&place| _ = self.retire(&mut end, place));
        }
        for &index in &end.requests {
            self.known[index].outcome.get_or_insert(Outcome::Flushed(end.first_failure.map(status)));
        }
        end.qp.close().unwrap().into_iter().for_each(|done| self.accept(done));
        assert!(end.requests.iter().all(|&index| self.known[index].owed == 0), "close lost a result");
    }

    fn step(&mut self) {
        let mut end = self.ends.swap_remove(self.random.usize(..2));
        let most = if self.one_in(4) { self.random.usize(..2) } else { usize::MAX };
        match self.random.u8(..100) {
            0..25 => {
                if let Some(count) = self.post(&mut end).filter(|_| self.one_in(2)) {
                    self.make_room(&mut end, count);
                }
            }
            25..33 => self.post_receive(&mut end),
            33..50 => _ = self.execute(&mut end, SENDS),
            50..57 => _ = self.execute(&mut end, RECEIVES),
            57..67 => _ = self.poll(most),
            67..87 if !self.held.is_empty() => {
                let which = if self.one_in(3) { self.random.usize(..self.held.len()) } else { 0 };
                if self.held[which].1.number == end.number && self.one_in(12) {
                    let (_, place) = self.held.remove(which);
                    let queue = &mut end.queues[place.queue];
                    queue.lost = queue.lost.max(place.position + 1);
                } else {
                    self.hand_in(&mut end, which, most);
                }
            }
            87..90 => {
                assert_eq!(end.qp.flush().is_err(), end.broken);
                self.note_no_op(&mut end);
            }
            90..93 => self.take_done(&mut end),
            99 => {
                self.finish(end);
                end = self.open();
            }
            _ => (0..2).for_each(|index| self.thaw(&end, index)),
        }
        let [sends, receives] = end.queues.each_ref().map(|queue| queue.posted.len() - queue.retired);
        assert_eq!((end.qp.in_flight(), end.qp.receive_room()), (sends, end.depth - receives));
        assert_eq!(end.qp.room(), if end.broken { 0 } else { end.depth.saturating_sub(sends) });
        assert_eq!(self.rig.out(), self.out, "a buffer was freed or lost");
        self.ends.push(end);
    }
}

fn play(seed: u64, forgetful: bool) {
    let mut world = World::new(seed, forgetful);
    (0..400).for_each(|_| world.step());
    mem::take(&mut world.ends).into_iter().for_each(|end| world.finish(end));
    assert_eq!(world.rig.out(), world.out);
    assert!(forgetful || world.out == 2);
    world.frozen.into_iter().for_each(|frozen| drop(frozen.thaw().unwrap()));
}

/// A few seeds run under valgrind, and then many more in a child without it.
#[test]
fn every_buffer_comes_back_once_with_proof_and_never_early() {
    for seed in 0..if under_valgrind() { 8 } else { 1500 } {
        println!("seed {seed}");
        if seed % 4 == 3 {
            with_promised_leaks(|| play(seed, true));
        } else {
            scripted(|| play(seed, false));
        }
    }
    repeat_without_valgrind("model::");
}
