//! The write loops that are counted. They do the work of `write_baseline.c`: 2-byte
//! writes, 128 in flight, 16 completions a poll, every status checked.

use std::hint::black_box;
use std::sync::Arc;

use safe_rdma::*;

const DEPTH: usize = 128;

/// How many requests, how often one is signalled, and how many share a doorbell.
#[derive(Clone, Copy)]
pub struct Shape {
    pub requests: usize,
    pub signal_every: usize,
    pub list: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Path {
    Extended,
    Classic,
    Direct,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    /// From one frozen source. A list is a `WriteList`
    Frozen,
    /// The same, but a list is a `Batch`
    FrozenBatch,
    /// From buffers that move into the queue and are recycled. A list is a `Batch`
    Owned,
    OnePair,
    ThousandPairs,
}

impl Work {
    pub fn run(self, path: Path, shape: Shape) -> Result<()> {
        let path = match path {
            Path::Extended => PostingPath::Extended,
            Path::Classic => PostingPath::Classic,
            Path::Direct => PostingPath::Direct,
        };
        let domain = &Arc::new(ProtectionDomain::new(Context::open_default()?)?);
        let (one, source) = (|| Loopback::new(domain, path, 1, DEPTH), two_bytes(domain)?);
        match self {
            Self::Frozen if shape.list > 1 => listed_writes(one()?, &source, shape),
            Self::Frozen | Self::FrozenBatch => writes(one()?, source, shape),
            Self::Owned => writes(one()?, owned_buffers(domain)?, shape),
            Self::OnePair => many_pairs(Loopback::new(domain, path, 1, 32)?, &source, shape.requests),
            Self::ThousandPairs => {
                many_pairs(Loopback::new(domain, path, 1000, 32)?, &source, shape.requests)
            }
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

impl Loopback {
    fn new(domain: &Domain, path: PostingPath, pairs: u32, depth: usize) -> Result<Self> {
        let queue = CompletionQueue::builder(domain.context().clone(), pairs as usize * (depth + 1));
        let queue = Arc::new(queue.direct(path == PostingPath::Direct).build()?);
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

fn listed_writes(mut loopback: Loopback, source: &Frozen, shape: Shape) -> Result<()> {
    let mut list = WriteList::new(source);
    (0..shape.list).try_for_each(|_| list.push(.., loopback.target.remote()))?;
    post_list_loop(&mut loopback.pairs[0], &loopback.queue, &mut list, shape.requests)
}

fn writes(mut loopback: Loopback, mut sources: impl Sources, shape: Shape) -> Result<()> {
    let post_loop = match (shape.list, shape.signal_every) {
        (1, 1) => post_loop::<ALL_SIGNALED>,
        (1, _) => post_loop::<SOME_SIGNALED>,
        _ => post_loop::<BATCHES>,
    };
    post_loop(
        &mut loopback.pairs[0],
        &loopback.queue,
        &mut sources,
        black_box(loopback.target.remote()),
        shape,
    )
}

fn two_bytes(domain: &Domain) -> Result<Frozen> {
    Ok(MemoryRegion::new(domain, black_box(2))?.into_buffer().freeze())
}

fn owned_buffers(domain: &Domain) -> Result<Vec<Buffer>> {
    let pool = BufferPool::new(domain, DEPTH, 64)?;
    let filled = |mut buffer: Buffer| buffer.set_len(2).map(|()| buffer);
    std::iter::from_fn(|| pool.try_take()).map(filled).collect()
}

/// Every queue pair has as many signalled writes in flight as it takes. A completion's key finds its queue pair,
/// which posts the next write.
#[inline(never)]
fn many_pairs(loopback: Loopback, source: &Frozen, requests: usize) -> Result<()> {
    let Loopback { mut pairs, queue, target } = loopback;
    let (target, mut scratch, mut posted) = (target.remote(), Scratch::new(16), 0);
    for pair in &mut pairs {
        (0..pair.room()).try_for_each(|_| pair.post(Write::new(source, target)))?;
    }
    while posted < requests {
        for completion in queue.poll(&mut scratch)? {
            let pair = &mut pairs[completion.key() as usize];
            pair.complete(completion)?.check()?;
            pair.post(Write::new(source, target))?;
            posted += 1;
        }
    }
    Ok(())
}
