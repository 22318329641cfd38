//! A careless program on a slow and failing adapter, and a trace of all that the two see of each other.
//!
//! It is the counterpart of the model in `host_scripted`, whose device has no rings. On any path, no buffer may come
//! back while the adapter has a request for it, no request may change in flight, and each buffer comes back in the end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::{array, iter, mem};

use fastrand::Rng;
use safe_rdma::*;

use crate::adapter::*;
use crate::common::*;

const BUFFERS: usize = 200;
const BUFFER_SIZE: usize = 64;

/// What happened, and the bytes that go with it.
pub type Trace = Vec<(String, Vec<u8>)>;

/// The memory of two runs that are compared, so that addresses and keys are the same.
pub struct Stage {
    domain: Domain,
    pool: BufferPool,
    source: Frozen,
    /// Whether to compare only the first 8 bytes of libmlx5's doorbells.
    pub without_blue_flame: bool,
}

impl Stage {
    pub fn new() -> Self {
        let domain = near().domain();
        let pool = BufferPool::new(&domain, BUFFERS, BUFFER_SIZE).unwrap();
        let source = Frozen::from_owner(&domain, pattern(1, 1000)).unwrap();
        Self { domain, pool, source, without_blue_flame: false }
    }
}

pub struct Program<'s> {
    stage: &'s Stage,
    random: Rng,
    qp: QueuePair<'static>,
    queue: Arc<CompletionQueue<'static>>,
    channel: Arc<CompletionChannel<'static>>,
    adapter: Adapter,
    depth: usize,
    segments: usize,
    /// The next syndrome of each queue, if requests fail at all.
    syndromes: Option<[u8; 2]>,
    held: Vec<Completion>,
    trace: Trace,
}

/// Makes random requests.
struct Requests<'a> {
    stage: &'a Stage,
    random: &'a mut Rng,
    segments: usize,
    inline: usize,
}

impl Requests<'_> {
    /// Often the most, so that rings fill up.
    fn up_to(&mut self, most: usize) -> usize {
        if self.random.u8(..3) == 0 { most } else { self.random.usize(..=most) }
    }

    fn remote(&mut self, len: usize) -> RemoteSlice {
        RemoteSlice::new(self.random.u64(..1 << 63) & !7, len, self.random.u32(..)).unwrap()
    }

    fn buffers(&mut self) -> Vec<Buffer> {
        let count = self.up_to(self.segments);
        let mut buffers: Vec<_> = iter::from_fn(|| self.stage.pool.try_take()).take(count).collect();
        buffers.iter_mut().for_each(|buffer| buffer.set_len(self.random.usize(..4) * 21).unwrap());
        buffers
    }

    /// Posts one to `qp`, or pushes it to a batch. It has buffers only if it `may_own` them.
    fn offer(
        &mut self,
        mut to: Result<&mut QueuePair<'_>, &mut Batch<'_>>,
        may_own: bool,
    ) -> Result<(), ErrorKind> {
        let (stage, far, word) = (self.stage, self.remote(4096), self.random.u32(..));
        macro_rules! put {
            ($request:expr $(, $option:ident($($argument:expr)?))*) => {{
                let mut request = $request;
                $(if self.random.u8(..3) == 0 { request = request.$option($($argument)?) })*
                if self.random.bool() { request = request.signaled(self.random.bool()) }
                if self.random.bool() { request = request.tag(self.random.u64(1..1000)) }
                match &mut to {
                    Ok(qp) => qp.post(request).map_err(|rejected| rejected.kind()),
                    Err(batch) => batch.push(request).map_err(|rejected| rejected.kind()),
                }
            }};
        }
        macro_rules! send {
            ($source:expr) => {
                match self.random.u8(..5) {
                    0 => put!(Message::new($source).invalidating(far), fenced(), solicited()),
                    1 | 2 => put!(Message::new($source), fenced(), solicited(), immediate(word)),
                    _ => put!(Write::new($source, far), fenced(), solicited(), immediate(word)),
                }
            };
        }
        let (start, len) = (self.random.usize(..100), self.up_to(self.inline));
        match (self.random.u8(..if may_own { 12 } else { 6 }), stage.pool.try_take()) {
            (0, _) => send!(()),
            (1..4, _) => send!(&stage.source[start..][..len]),
            (4 | 5, _) | (_, None) => send!(stage.source.range(start..start + len).unwrap()),
            (6, Some(buffer)) => put!(FetchAdd::new(buffer, far, self.random.u64(..)), fenced()),
            (7, Some(buffer)) => {
                put!(CompareSwap::new(buffer, far, self.random.u64(..), self.random.u64(..)), fenced())
            }
            (8 | 9, _) => send!(self.buffers()),
            _ => {
                let buffers = self.buffers();
                let len = self.up_to(buffers.len() * BUFFER_SIZE);
                put!(Read::new(buffers, far.slice(..len).unwrap()), fenced())
            }
        }
    }
}

/// Notes `results`, of which none may be early.
fn accept(trace: &mut Trace, adapter: &Adapter, results: impl IntoIterator<Item = Done>) {
    for done in results {
        let buffer = done.buffer().map(|buffer| (buffer.as_ptr().addr(), buffer.len()));
        assert!(!buffer.is_some_and(|(address, _)| adapter.uses(address)), "a buffer came back early");
        let notes = (done.immediate(), done.written(), done.invalidated(), done.is_last());
        trace.push((format!("result {:?} {buffer:?} {notes:?}", (done.tag(), done.outcome())), vec![]));
    }
}

impl<'s> Program<'s> {
    pub fn new(stage: &'s Stage, path: PostingPath, seed: u64) -> Self {
        // The pool hands out its buffers in the same order in each run.
        let mut buffers: Vec<_> = iter::from_fn(|| stage.pool.try_take()).collect();
        buffers.sort_by_key(|buffer| buffer.as_ptr());
        drop(buffers);
        let (mut random, context) = (Rng::with_seed(seed), stage.domain.context());
        let (depth, segments) = (random.usize(1..=16), random.choice([1, 2, 3, 6, 7, 14, 30]).unwrap());
        let channel = Arc::new(CompletionChannel::new(context.clone()).unwrap());
        let capacity = if seed == 0 { 1023 } else { 2 * depth + 1 };
        let queue = Arc::new(queue_builder(context, path, capacity).channel(&channel).build().unwrap());
        let builder =
            QueuePair::builder(&stage.domain).posting_path(path).windows(false).completion_queue(&queue);
        let builder = builder.send_depth(depth).receive_depth(depth).max_segments(segments);
        let qp = builder.max_inline(random.choice([0, 28, 29, 92, 220, 236, 800]).unwrap()).build().unwrap();
        let own = qp.endpoint().unwrap();
        let qp = qp.connect(&own).unwrap();
        let (adapter, syndromes) =
            (Adapter::take_over(&qp), (seed % 2 == 1).then_some([(seed * 40) as u8; 2]));
        Self {
            stage,
            random,
            qp,
            queue,
            channel,
            adapter,
            depth,
            segments,
            syndromes,
            held: vec![],
            trace: vec![],
        }
    }

    /// Posts a request, a batch, a list or a receive, by `choice`.
    fn post(&mut self, choice: u8) -> String {
        let Self { stage, random, qp, segments, .. } = self;
        let count = random.usize(1..=self.depth);
        let mut requests = Requests { stage, random, segments: *segments, inline: qp.max_inline() };
        let kind = |error: Error| error.kind();
        match choice {
            0..4 => format!("single {:?}", requests.offer(Ok(qp), true)),
            4 | 5 => {
                let (mut batch, fate) = match qp.batch(count) {
                    Ok(batch) => (batch, requests.random.u8(..8)),
                    Err(error) => return format!("no batch {:?}", error.kind()),
                };
                let pushed: Vec<_> =
                    (0..requests.up_to(count)).map(|_| requests.offer(Err(&mut batch), fate != 0)).collect();
                match fate {
                    0 => mem::forget(batch),
                    1 => drop(batch),
                    _ => return format!("batch {pushed:?} {:?}", batch.submit().map_err(kind)),
                }
                self.adapter.wipe_unposted();
                format!("unposted batch {pushed:?}")
            }
            6 => {
                let mut list = WriteList::new(&stage.source);
                for index in 0..count {
                    list.push(index..index + requests.random.usize(1..900), requests.remote(900)).unwrap();
                    if requests.random.u8(..4) == 0 {
                        list.signal(index).unwrap();
                    }
                }
                list.set_tag(count as u64);
                format!("list {:?}", qp.post_list(&mut list).map_err(kind))
            }
            _ => {
                let receive = Receive::new(requests.buffers()).tag(count as u64);
                format!("receive {:?}", qp.post_receive(receive).map_err(|rejected| rejected.kind()))
            }
        }
    }

    fn execute(&mut self, queue: usize) {
        for _ in 0..self.random.usize(..=self.adapter.pending[queue].len()) {
            let next = self.syndromes.as_mut().filter(|_| self.random.bool()).map(|both| &mut both[queue]);
            let syndrome = next.map(|next| mem::replace(next, next.wrapping_add(1)));
            self.adapter.met.extend(syndrome.map(|syndrome| format!("syndrome {syndrome} of queue {queue}")));
            if let Some(entry) = self.adapter.end(queue, syndrome, array::from_fn(|_| self.random.u8(..))) {
                self.adapter.report(entry, 1);
            }
        }
    }

    fn poll(&mut self) {
        // A new scratch has zeros in the fields that libmlx5 does not write.
        for completion in self.queue.poll(&mut Scratch::new(self.random.usize(1..20))).unwrap() {
            let raw = completion.as_raw();
            assert_eq!(raw.qp_num, self.qp.number());
            // SAFETY: both members of the union are integers.
            let word = unsafe { raw.__bindgen_anon_1.imm_data };
            let outcome =
                (completion.kind(), raw.status, raw.vendor_err, raw.opcode, raw.wc_flags, raw.byte_len, word);
            let sender = (raw.src_qp, raw.pkey_index, raw.slid, raw.sl, raw.dlid_path_bits);
            self.trace.push((format!("completion {outcome:?} {sender:?}"), vec![]));
            self.held.push(completion);
        }
    }

    /// Hands in some completions, now and then out of order, and may leave results behind.
    fn hand_in(&mut self) {
        for _ in 0..self.random.usize(..=self.held.len()) {
            let which = if self.random.u8(..8) == 0 { self.random.usize(..self.held.len()) } else { 0 };
            let most = if self.random.u8(..8) == 0 { 1 } else { usize::MAX };
            match self.qp.complete(self.held.remove(which)) {
                Ok(finished) => accept(&mut self.trace, &self.adapter, finished.take(most)),
                Err(rejected) => self.trace.push((format!("not taken {:?}", rejected.kind()), vec![])),
            }
        }
    }

    pub fn step(&mut self) {
        let mut what = String::new();
        match self.random.u8(..25) {
            choice @ 0..10 => what = self.post(choice),
            10..13 => self.execute(SENDS),
            13 | 14 => self.execute(RECEIVES),
            15..18 => self.poll(),
            18..21 => self.hand_in(),
            21 => what = format!("flush {:?}", self.qp.flush().map_err(|error| error.kind())),
            22 => accept(&mut self.trace, &self.adapter, self.qp.take_done()),
            23 if self.random.bool() => self.queue.arm().unwrap(),
            23 => self.queue.arm_solicited().unwrap(),
            _ => {
                let event = self.channel.next_event(Duration::ZERO).unwrap();
                self.adapter.met.extend(event.map(|_| "an event".into()));
                what = format!("event {event:?}");
            }
        }
        let shortened = self.stage.without_blue_flame && self.qp.posting_path() != PostingPath::Direct;
        let rooms = [self.qp.room(), self.qp.receive_room(), self.stage.pool.available()];
        self.trace.extend([
            (what, rooms.map(|room| room as u8).into()),
            ("requests".into(), self.adapter.fetch(SENDS)),
            ("receives".into(), self.adapter.fetch(RECEIVES)),
            ("records".into(), self.adapter.records()),
            ("doorbells".into(), self.adapter.doorbells(shortened)),
        ]);
    }

    /// Takes a new program's queues to just before the ends of their counters, of 16 and of 24 bits.
    pub fn skip_ahead(&mut self) {
        let (mut scratch, mut completions, mut entry) = (Scratch::new(1000), 0, [0; 64]);
        while self.adapter.fetched[SENDS] < 0xffff - 30 {
            self.qp.post_receive(Receive::new(())).unwrap();
            self.qp.post(Write::new((), RemoteSlice::default())).unwrap();
            for queue in [RECEIVES, SENDS] {
                entry = self.adapter.succeed(queue);
                self.adapter.report(entry, 1);
            }
            self.adapter.doorbells(true);
            for completion in self.queue.poll(&mut scratch).unwrap() {
                self.qp.complete(completion).unwrap().check().unwrap();
                completions += 1;
            }
        }
        // The last write's completion again and again, which nobody hands in.
        while completions < 0xff_ffff - 30 {
            let count = (0xff_ffff - 30 - completions).min(1000);
            self.adapter.report(entry, count);
            assert_eq!(self.queue.poll(&mut Scratch::new(count)).unwrap().len(), count);
            completions += count;
        }
    }

    /// Closes the queue pair with whatever is left. Returns the trace, and the cases that have occurred.
    pub fn finish(mut self) -> (Trace, BTreeSet<String>) {
        let taken = word(&self.adapter.records(), 8);
        if self.adapter.fetched.iter().all(|&count| count > 0x1_0000) && taken < 0x1_0000 {
            self.adapter.met.insert("the counters wrap".into());
        }
        self.adapter.pending = Default::default();
        accept(&mut self.trace, &self.adapter, self.qp.close().unwrap());
        assert_eq!(self.stage.pool.available(), BUFFERS, "a buffer was lost");
        assert!(self.queue.poll(&mut Scratch::new(1)).unwrap().is_empty());
        (self.trace, self.adapter.met)
    }
}
