//! The write loops that are measured on the null device. They do the work of `write_baseline.c`: 2-byte
//! writes, 128 in flight, 16 completions a poll, every status checked.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use safe_rdma::*;

const DEPTH: usize = 128;

/// How many requests, how often one is signalled, and how many share a doorbell.
#[derive(Clone, Copy)]
pub struct Shape {
    pub requests: usize,
    pub signal_every: usize,
    pub list: usize,
}

/// A loop to measure.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    Frozen,
    Owned,
    Classic,
    List,
    ClassicList,
    OnePair,
    ThousandPairs,
    OneThread,
    TwoThreads,
}

impl Name {
    pub fn run(self, shape: Shape) -> Result<Duration> {
        match self {
            Self::Frozen => writes(false, PostingPath::Extended, shape),
            Self::Owned => writes(true, PostingPath::Extended, shape),
            Self::Classic => writes(false, PostingPath::Classic, shape),
            Self::List => listed_writes(PostingPath::Extended, shape),
            Self::ClassicList => listed_writes(PostingPath::Classic, shape),
            Self::OnePair => many_pairs(1, shape.requests),
            Self::ThousandPairs => many_pairs(1000, shape.requests),
            Self::OneThread => threads(1, shape),
            Self::TwoThreads => threads(2, shape),
        }
    }
}

type Domain = Arc<ProtectionDomain<'static>>;

/// Queue pairs connected to themselves, their completion queue, and memory to write to.
struct Loopback {
    pairs: Vec<QueuePair<'static>>,
    queue: Arc<CompletionQueue<'static>>,
    target: Exposed<WriteOnly>,
}

fn domain() -> Result<Domain> {
    ProtectionDomain::new(Context::open_default()?).map(Arc::new)
}

impl Loopback {
    fn new(domain: &Domain, path: PostingPath, pairs: u32, depth: usize) -> Result<Self> {
        let queue = Arc::new(CompletionQueue::new(domain.context().clone(), pairs as usize * (depth + 1))?);
        let pair = |key| {
            let builder = QueuePair::builder(domain).completion_queue(&queue).posting_path(path).key(key);
            let pair = builder.send_depth(depth).receive_depth(0).build()?;
            let endpoint = pair.endpoint()?;
            Ok(pair.connect(&endpoint)?)
        };
        let pairs = (0..pairs).map(pair).collect::<Result<_>>()?;
        Ok(Self { pairs, queue, target: MemoryRegion::new(domain, 4096)?.into_buffer().expose(WriteOnly)? })
    }
}

/// Where a loop gets its sources, and where their buffers go afterwards.
trait Sources {
    fn next(&mut self) -> impl Source;
    fn take_back(&mut self, finished: Finished<'_>) -> Result<()>;
}

impl Sources for Frozen {
    #[inline(always)]
    fn next(&mut self) -> impl Source {
        &*self
    }

    #[inline(always)]
    fn take_back(&mut self, finished: Finished<'_>) -> Result<()> {
        finished.check()
    }
}

impl Sources for Vec<Buffer> {
    #[inline(always)]
    fn next(&mut self) -> impl Source {
        self.pop().expect("there is a buffer for each request in flight")
    }

    #[inline(always)]
    fn take_back(&mut self, finished: Finished<'_>) -> Result<()> {
        finished.recycle(self)
    }
}

const ALL_SIGNALED: u8 = 0;
const SOME_SIGNALED: u8 = 1;
const BATCHES: u8 = 2;

/// `MODE` says whether every write is signalled, some are, or they go in batches, whose last is.
#[inline(never)]
fn post_loop<const MODE: u8>(
    pair: &mut QueuePair<'_>,
    queue: &CompletionQueue<'_>,
    sources: &mut impl Sources,
    target: RemoteSlice,
    shape: Shape,
) -> Result<()> {
    let (mut scratch, mut left, mut until_signal) = (Scratch::new(16), shape.requests, shape.signal_every);
    while left > 0 || pair.in_flight() > 0 {
        let mut count = pair.room().min(left);
        count -= if MODE == BATCHES { count % shape.list } else { 0 };
        left -= count;
        while count > 0 {
            if MODE == BATCHES {
                let mut batch = pair.batch(shape.list)?;
                for _ in 0..shape.list {
                    batch.push(Write::new(sources.next(), target))?;
                }
                batch.submit()?;
                count -= shape.list;
                continue;
            }
            if MODE == SOME_SIGNALED {
                let unsignaled = count.min(until_signal - 1);
                for _ in 0..unsignaled {
                    pair.post(Write::new(sources.next(), target).signaled(false))?;
                }
                (count, until_signal) = (count - unsignaled, until_signal - unsignaled);
                if count == 0 {
                    break;
                }
            }
            pair.post(Write::new(sources.next(), target))?;
            (count, until_signal) = (count - 1, shape.signal_every);
        }
        for completion in queue.poll(&mut scratch)? {
            sources.take_back(pair.complete(completion)?)?;
        }
    }
    Ok(())
}

/// As `post_loop`, with a list that is built once, as the C baseline's is.
#[inline(never)]
fn post_list_loop(
    pair: &mut QueuePair<'_>,
    queue: &CompletionQueue<'_>,
    list: &mut WriteList,
    requests: usize,
) -> Result<()> {
    let (mut scratch, mut left) = (Scratch::new(16), requests);
    while left > 0 || pair.in_flight() > 0 {
        while pair.room().min(left) >= list.len() {
            pair.post_list(list)?;
            left -= list.len();
        }
        for completion in queue.poll(&mut scratch)? {
            pair.complete(completion)?.check()?;
        }
    }
    Ok(())
}

/// One queue pair, posting a `WriteList` again and again.
fn listed_writes(path: PostingPath, shape: Shape) -> Result<Duration> {
    let domain = domain()?;
    let (mut loopback, mut list) =
        (Loopback::new(&domain, path, 1, DEPTH)?, WriteList::new(&two_bytes(&domain)?));
    (0..shape.list).try_for_each(|_| list.push(.., loopback.target.remote()))?;
    let start = Instant::now();
    post_list_loop(&mut loopback.pairs[0], &loopback.queue, &mut list, shape.requests)?;
    Ok(start.elapsed())
}

fn timed(loopback: &mut Loopback, sources: &mut impl Sources, shape: Shape) -> Result<Duration> {
    let (start, target) = (Instant::now(), black_box(loopback.target.remote()));
    let post_loop = match (shape.list, shape.signal_every) {
        (1, 1) => post_loop::<ALL_SIGNALED>,
        (1, _) => post_loop::<SOME_SIGNALED>,
        _ => post_loop::<BATCHES>,
    };
    post_loop(&mut loopback.pairs[0], &loopback.queue, sources, target, shape)?;
    Ok(start.elapsed())
}

fn two_bytes(domain: &Domain) -> Result<Frozen> {
    Ok(MemoryRegion::new(domain, black_box(2))?.into_buffer().freeze())
}

fn owned_buffers(pool: &BufferPool) -> Result<Vec<Buffer>> {
    let filled = |mut buffer: Buffer| buffer.set_len(2).map(|()| buffer);
    std::iter::from_fn(|| pool.try_take()).take(DEPTH).map(filled).collect()
}

/// One queue pair, writing from a frozen source or from owned buffers.
fn writes(owned: bool, path: PostingPath, shape: Shape) -> Result<Duration> {
    let domain = domain()?;
    let mut loopback = Loopback::new(&domain, path, 1, DEPTH)?;
    match owned {
        true => timed(&mut loopback, &mut owned_buffers(&BufferPool::new(&domain, DEPTH, 64)?)?, shape),
        false => timed(&mut loopback, &mut two_bytes(&domain)?, shape),
    }
}

/// `pairs` queue pairs on one completion queue, each with 32 signalled writes in flight. A completion's
/// key finds its queue pair, which posts the next write.
#[inline(never)]
fn many_pairs(pairs: u32, requests: usize) -> Result<Duration> {
    let domain = domain()?;
    let (Loopback { mut pairs, queue, target }, source) =
        (Loopback::new(&domain, PostingPath::Extended, pairs, 32)?, two_bytes(&domain)?);
    let (target, mut scratch, mut posted) = (target.remote(), Scratch::new(16), 0);
    for pair in &mut pairs {
        (0..pair.room()).try_for_each(|_| pair.post(Write::new(&source, target)))?;
    }
    let start = Instant::now();
    while posted < requests {
        for completion in queue.poll(&mut scratch)? {
            let pair = &mut pairs[completion.key() as usize];
            pair.complete(completion)?.check()?;
            pair.post(Write::new(&source, target))?;
            posted += 1;
        }
    }
    Ok(start.elapsed())
}

/// `threads` threads share `shape`'s requests. Each has its own queues, and buffers from one pool of one domain.
fn threads(threads: usize, shape: Shape) -> Result<Duration> {
    let domain = domain()?;
    let (pool, barrier) = (BufferPool::new(&domain, threads * DEPTH, 64)?, Barrier::new(threads));
    let work = || {
        let prepared = Loopback::new(&domain, PostingPath::Extended, 1, DEPTH)
            .and_then(|loopback| Ok((loopback, owned_buffers(&pool)?)));
        barrier.wait();
        let (mut loopback, mut buffers) = prepared?;
        timed(&mut loopback, &mut buffers, Shape { requests: shape.requests / threads, ..shape })
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_fold(Duration::ZERO, |longest, worker| {
            Ok(worker.join().expect("no loop panics")?.max(longest))
        })
    })
}
