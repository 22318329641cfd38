//! One end's queue pairs and their completion queue, made as the flags say.

use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_rdma::{
    CompletionChannel, CompletionQueue, Connected, Context, Port, PostingPath, ProtectionDomain, QueuePair,
    QueuePairBuilder, Reliable, Scratch, Unreliable,
};

use crate::common::cm::UnconnectedPair;
use crate::common::{Result, Role};
use crate::memory;
use crate::options::Options;
use crate::post_loop::{self, Writer};
use crate::report::Row;

/// Receives on each queue pair, for writes with immediate data. It is perftest's number.
const RECEIVES: usize = 512;
/// The longest sleep with -e, after which an end looks at its peer and the clock.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

type Builder = QueuePairBuilder<'static>;

/// A value of -c.
pub trait Transport: Connected + Sized {
    fn build(builder: &Builder) -> safe_rdma::Result<UnconnectedPair<Self>>;
}

impl Transport for Reliable {
    fn build(builder: &Builder) -> safe_rdma::Result<UnconnectedPair<Self>> {
        builder.build()
    }
}

impl Transport for Unreliable {
    fn build(builder: &Builder) -> safe_rdma::Result<UnconnectedPair<Self>> {
        builder.build_unreliable()
    }
}

pub struct Queues<T: Transport> {
    pub writers: Vec<Writer<T>>,
    pub completions: Arc<CompletionQueue<'static>>,
    /// With -e.
    channel: Option<Arc<CompletionChannel<'static>>>,
    is_armed: bool,
    pub domain: Arc<ProtectionDomain<'static>>,
    send_depth: usize,
    pub receive_depth: usize,
    scratch: Scratch,
    /// When the first and the last writes with immediate data were seen, and how many came with the first.
    arrivals: Option<(Instant, Instant, u64)>,
}

impl<T: Transport> Queues<T> {
    pub fn new(options: &Options, context: &Context, role: Role) -> Result<Self> {
        // An end that does not write needs only the smallest send queue.
        let send_depth = if options.writes(role) { options.depth() } else { 1 };
        let receives = if options.immediates && options.is_written_to(role) { RECEIVES } else { 0 };
        let (limits, count) = (context.capabilities(), usize::from(options.posting.queue_pairs));
        let room = (limits.max_completions / count).saturating_sub(send_depth + 1).max(1);
        let receive_depth = receives.min(limits.max_queue_depth).min(room);
        let context = Arc::new(context.clone());
        let channel =
            options.posting.events.then(|| CompletionChannel::new(&context)).transpose()?.map(Arc::new);
        let builder = CompletionQueue::builder(&context, count * (send_depth + receive_depth + 1));
        let builder = channel.iter().fold(builder, |builder, channel| builder.channel(channel));
        Ok(Self {
            writers: Vec::new(),
            completions: Arc::new(builder.direct(options.posting.direct).build()?),
            channel,
            is_armed: false,
            domain: Arc::new(ProtectionDomain::new(&context)?),
            send_depth,
            receive_depth,
            scratch: Scratch::new(128),
            arrivals: None,
        })
    }

    /// Tries the flags on the device, so that a bad one shows before the wait for the peer.
    pub fn check_settings(options: &Options, context: &Context, port: &Port) -> Result<()> {
        let queues = Self::new(options, context, Role::Server)?;
        if options.memory.huge_pages || options.memory.on_demand {
            memory::source(&queues.domain, 1, &options.memory_options())?;
        }
        queues.build(options, queues.builder_on(options, port, options.network.gid_index), 0).map(drop)
    }

    /// For a queue pair that does not connect through rdma_cm.
    pub fn builder_on(&self, options: &Options, port: &Port, gid_index: Option<u8>) -> Builder {
        let builder = QueuePair::builder(&self.domain).port(port.number());
        set(set(builder, gid_index, Builder::gid_index), options.network.tclass, Builder::traffic_class)
    }

    /// Makes queue pair number `index`.
    pub fn build(&self, options: &Options, builder: Builder, index: u16) -> Result<UnconnectedPair<T>> {
        let (posting, network) = (&options.posting, &options.network);
        let path =
            posting.direct.then_some(PostingPath::Direct).or(posting.classic.then_some(PostingPath::Classic));
        let builder = set(builder, path, Builder::posting_path);
        let builder = set(builder, network.service_level, Builder::service_level);
        let builder = set(builder, network.partition, Builder::partition_index);
        let builder = set(builder, options.ack_timeout(), Builder::ack_timeout);
        let builder = set(builder, network.retries, Builder::retries);
        let builder = builder.key(index.into()).send_depth(self.send_depth).receive_depth(self.receive_depth);
        Ok(T::build(&builder.completion_queue(&self.completions).max_inline(posting.inline).windows(false))?)
    }

    pub fn add(&mut self, pair: QueuePair<'static, T>) -> Result<()> {
        self.writers.push(Writer::new(pair, self.receive_depth > 0)?);
        Ok(())
    }

    /// With -e, to be called after each poll that found nothing. A completion that came before the arming gives
    /// no event, so one call arms and the next sleeps.
    pub fn sleep(&mut self) -> Result<()> {
        let Some(channel) = &self.channel else { return Ok(()) };
        self.is_armed = match self.is_armed {
            true => channel.next_event(LONGEST_SLEEP)?.is_none(),
            false => self.completions.arm().map(|()| true)?,
        };
        Ok(())
    }

    /// How many writes with immediate data have come since the last [`take_arrivals`](Self::take_arrivals).
    pub fn received(&self) -> u64 {
        self.writers.iter().map(|writer| writer.received).sum()
    }

    /// Takes the peer's writes with immediate data, and says whether there were any.
    pub fn receive(&mut self) -> Result<bool> {
        let before = self.received();
        post_loop::poll_completions(&mut self.writers, &self.completions, &mut self.scratch)?;
        self.writers.iter_mut().try_for_each(Writer::replace_receives)?;
        let received = self.received();
        if received == before {
            return self.sleep().map(|()| false);
        }
        let now = Instant::now();
        self.arrivals.get_or_insert((now, now, received)).1 = now;
        Ok(true)
    }

    /// The figures of the writes that have come, as their target sees them.
    pub fn take_arrivals(&mut self, size: usize) -> Result<Row> {
        while self.receive()? {}
        let iterations = self.received();
        self.writers.iter_mut().for_each(|writer| writer.received = 0);
        let rate = self.arrivals.take().map_or(0.0, |(first, last, early)| {
            (iterations - early) as f64 / (last - first).as_secs_f64().max(1e-9)
        });
        Ok(Row { size, iterations, rate, ..Row::default() })
    }
}

fn set<V>(builder: Builder, value: Option<V>, setter: fn(Builder, V) -> Builder) -> Builder {
    value.into_iter().fold(builder, setter)
}
