//! One end of a test, from the first message to the last.

use std::mem;
use std::sync::Arc;

use bytes::Buf;
use safe_rdma::cm::CmId;
use safe_rdma::{
    CompletionQueue, Context, Frozen, Mtu, Port, PostingPath, ProtectionDomain, QueuePair, QueuePairBuilder,
};

use crate::common::cm::{self, Connector, UnconnectedPair};
use crate::common::tcp::Tcp;
use crate::common::{Result, Role, unexpected_message};
use crate::control::{Control, Link};
use crate::measure::measure;
use crate::memory::{self, Target};
use crate::messages::Messages;
use crate::options::Options;
use crate::post_loop::Writer;
use crate::report::{Report, Row, Setup};
use crate::wire::{self, Encoding, HELLO, PairInfo, TestFlags};

const SAME_FLAGS: &str = "give both ends the same -s, -a, -q and -b";

pub struct Session<'a> {
    options: &'a Options,
    writers: Vec<Writer>,
    /// With -R, the writers' connections, which end when they are dropped.
    ids: Vec<CmId>,
    queue: Arc<CompletionQueue<'static>>,
    domain: Arc<ProtectionDomain<'static>>,
    control: Control,
    /// What was exchanged for each queue pair: about this end, and about the peer's.
    ours: Vec<PairInfo>,
    theirs: Vec<PairInfo>,
    page: usize,
    setup: Setup,
}

impl<'a> Session<'a> {
    /// Agrees with the peer on the page size, the MTU and the test to run.
    fn new(options: &'a Options, context: Context, port: Option<Port>, mut control: Control) -> Result<Self> {
        let most = port.as_ref().map_or(Mtu::MAX, |port| port.mtu().min(options.mtu.unwrap_or(Mtu::MAX)));
        let (page, mtu) = exchange_hello(&mut control, most)?;
        let verify = compare_flags(&mut control, options)?;
        let (device, path) = (context.name().into(), port.map(|port| (port, mtu)));
        let simulated = context.device().is_simulated();
        let setup = Setup { device, simulated, path, peer_is_write_bw: control.peer_is_write_bw, verify };
        let (context, count) = (Arc::new(context), usize::from(options.queue_pairs));
        let queue = CompletionQueue::builder(&context, count * (depth(options, control.role) + 1));
        let queue = Arc::new(queue.direct(options.direct).build()?);
        let domain = Arc::new(ProtectionDomain::new(&context)?);
        let (writers, ids, ours, theirs) = Default::default();
        let mut session = Self { options, writers, ids, queue, domain, control, ours, theirs, page, setup };
        // perftest asks once where to write, so it gets room for the largest size now.
        if !session.control.peer_is_write_bw {
            session.control.perftest_target = session.target(options.largest())?;
        }
        Ok(session)
    }

    /// Connects the queue pairs by exchanging their `PairInfo`.
    pub fn over_tcp(options: &'a Options, (context, port): (Context, Port), tcp: Tcp) -> Result<Self> {
        let (role, with_gid) = (tcp.role, port.needs_global_route() || options.gid_index.is_some());
        let mut control = Control::new(Link::Tcp(tcp), role, options.shared.timeout);
        control.encoding = if with_gid { Encoding::WithGid } else { Encoding::Short };
        let mut session = Self::new(options, context, Some(port.clone()), control)?;
        let mtu = session.setup.path.as_ref().map_or(Mtu::MAX, |path| path.1);
        let builder =
            || builder_on_port(options, &session.domain, &port).mtu(mtu).completion_queue(&session.queue);
        let pairs = (0..options.queue_pairs).map(|index| build_pair(options, role, builder(), index));
        for pair in pairs.collect::<Result<Vec<_>>>()? {
            if role == Role::Client {
                session.send_next_info(PairInfo::new(&pair.endpoint()?))?;
            }
            let theirs = session.control.receive_info()?;
            // The server connects before it answers, which gives it the GID that fits the client's.
            let pair = pair.connect(&theirs.endpoint()?)?;
            if role == Role::Server {
                session.send_next_info(PairInfo::new(&pair.endpoint()?))?;
            }
            session.theirs.push(theirs);
            session.writers.push(Writer::new(pair));
        }
        session.confirm_infos()
    }

    /// Makes one connection for the exchange, then one for each queue pair.
    pub fn over_cm(options: &'a Options, mut connector: Connector) -> Result<Self> {
        let messages = Messages::connect(&mut connector, options.shared.timeout)?;
        cm::note_device(&messages.id, options.shared.device.as_deref());
        let (role, context) = (connector.role(), messages.id.context()?);
        let control = Control::new(Link::Cm(Box::new(messages)), role, options.shared.timeout);
        let mut session = Self::new(options, context, None, control)?;
        session.control.exchange_info(&PairInfo::default())?;
        for index in 0..options.queue_pairs {
            let builder = |id: &CmId| id.queue_pair(&session.domain).completion_queue(&session.queue);
            let build = |id: &CmId| Ok((build_pair(options, role, builder(id), index)?, ()));
            let (id, pair, ()) =
                connector.connect(options.shared.timeout, build, || session.control.check())?;
            session.ids.push(id);
            session.writers.push(Writer::new(pair));
        }
        // A client with more queue pairs is now refused, instead of left waiting.
        drop(connector);
        session.control.exchange_info(&PairInfo::default())?;
        for index in 0..session.writers.len() {
            let info = PairInfo::new(&session.writers[index].pair.endpoint()?);
            let info = with_slot(info, session.control.perftest_target.as_ref(), index)?;
            session.theirs.push(session.control.exchange_info(&info)?);
            session.ours.push(info);
        }
        session.confirm_infos()
    }

    fn writes(&self) -> bool {
        self.control.role == Role::Client || self.options.bidirectional
    }

    fn source(&self, size: usize) -> Result<Frozen> {
        memory::source(&self.domain, size, &self.options.memory())
    }

    /// Memory for the peer's writes, if it makes any.
    fn target(&self, size: usize) -> Result<Option<Target>> {
        let written = self.control.role == Role::Server || self.options.bidirectional;
        let (slots, memory) = (self.options.queue_pairs.into(), self.options.memory());
        written.then(|| Target::new(&self.domain, size, self.page, slots, &memory)).transpose()
    }

    fn send_next_info(&mut self, info: PairInfo) -> Result<()> {
        let info = with_slot(info, self.control.perftest_target.as_ref(), self.ours.len())?;
        self.ours.push(info);
        self.control.send_info(&info)
    }

    /// perftest sends every `PairInfo` again, then the first once more. That reveals a peer with another -q.
    fn confirm_infos(mut self) -> Result<Self> {
        for index in (0..self.ours.len()).chain([0]) {
            let number = self.control.exchange_info(&self.ours[index])?.number;
            if self.theirs.iter().position(|info| info.number == number) != Some(index) {
                return Err(format!("the peer has another number of queue pairs; {SAME_FLAGS}").into());
            }
        }
        Ok(self)
    }

    /// Returns once the peer has got this far.
    fn barrier(&mut self) -> Result<()> {
        self.control.exchange_info(&self.ours[0]).map(drop)
    }

    pub fn run(mut self, report: &mut Report) -> Result<()> {
        report.start(self.setup.clone())?;
        match (self.control.peer_is_write_bw, self.options.bidirectional) {
            (true, _) => self.with_write_bw(report)?,
            (false, true) => self.with_perftest_both_ways(report)?,
            (false, false) => self.with_perftest_one_way(report)?,
        }
        self.barrier()?;
        self.control.close();
        Ok(())
    }

    /// Each size gets new memory. So each can be verified, both ends print it, and a sweep gets as
    /// far as the locked-memory limit allows.
    fn with_write_bw(&mut self, report: &mut Report) -> Result<()> {
        // On iWARP the end that accepted a connection may not be the first to send on it.
        let mut client_goes_first = self.options.bidirectional
            && self.control.role == Role::Server
            && self.domain.context().device().is_iwarp();
        for size in self.options.sizes() {
            let target = self.target(size)?;
            let source = self.writes().then(|| self.source(size)).transpose()?;
            for index in 0..self.ours.len() {
                let info = with_slot(self.ours[index], target.as_ref(), index)?;
                self.theirs[index] = self.control.exchange_info(&info)?;
            }
            if let Some(target) = target.as_ref().filter(|_| mem::take(&mut client_goes_first)) {
                self.control.wait_until("the peer wrote nothing", || target.all_written())?;
            }
            let ours = source.map(|source| self.write(&source, report)).transpose()?;
            self.barrier()?;
            if self.setup.verify {
                self.verify(target, size)?;
            }
            report.add(self.exchange_rows(ours)?)?;
        }
        Ok(())
    }

    fn with_perftest_both_ways(&mut self, report: &mut Report) -> Result<()> {
        for size in self.options.sizes() {
            let source = self.source(size)?;
            self.barrier()?;
            let ours = self.write(&source, report)?;
            if self.options.all {
                self.barrier()?;
            }
            report.add(self.exchange_rows(Some(ours))?)?;
        }
        Ok(())
    }

    /// perftest's exchange gives the server the figures of the last size only.
    fn with_perftest_one_way(&mut self, report: &mut Report) -> Result<()> {
        let mut last = None;
        for size in if self.writes() { self.options.sizes() } else { Vec::new() } {
            let row = self.write(&self.source(size)?, report)?;
            report.add(row)?;
            last = Some(row);
        }
        self.barrier()?;
        let row = self.exchange_rows(last)?;
        if last.is_none() { report.add(row) } else { Ok(()) }
    }

    fn write(&mut self, source: &Frozen, report: &Report) -> Result<Row> {
        let size = source.len();
        let targets = self.theirs.iter().map(|info| info.memory(size)).collect::<Result<Vec<_>>>()?;
        let (bar, queues) = (report.progress(size), (&mut self.writers[..], &*self.queue));
        let on_progress = |done: f64| {
            bar.set_position((done * 100.0) as u64);
            self.control.send_heartbeat()
        };
        if size <= self.options.inline {
            measure(self.options, queues, (&source[..], None, size), &targets, on_progress)
        } else {
            measure(self.options, queues, (source.range(..)?, Some(source), size), &targets, on_progress)
        }
    }

    /// Each end compares what it was sent, and tells the other.
    fn verify(&mut self, target: Option<Target>, size: usize) -> Result<()> {
        let here = target.map_or(Ok(0), |target| target.wrong_bytes(size))?;
        let there = self.control.exchange(&here.to_be_bytes())?.as_slice().get_u64();
        if (here, there) == (0, 0) {
            return Ok(());
        }
        Err(format!(
            "--verify failed for writes of {size} bytes: {here} bytes are wrong here, {there} on the peer"
        )
        .into())
    }

    /// Sends our figures, if we wrote, and returns the sum of those of the ends that did.
    fn exchange_rows(&mut self, ours: Option<Row>) -> Result<Row> {
        let mut theirs = [0; 5];
        for (theirs, word) in
            theirs.iter_mut().zip(wire::encode_row(ours.unwrap_or_default(), self.options.unit().1))
        {
            *theirs = self.control.exchange(&word.to_be_bytes())?.as_slice().get_u64();
        }
        if let Some(ours) = ours.filter(|_| !self.options.bidirectional) {
            return Ok(ours);
        }
        match (ours, wire::decode_row(theirs)) {
            (None, Some(theirs)) => Ok(theirs),
            (Some(ours), Some(theirs)) if ours.size == theirs.size => Ok(ours.plus(theirs)),
            _ => Err(format!("the peer's figures are not those of this test; {SAME_FLAGS}").into()),
        }
    }
}

/// An end that does not write needs only the smallest send queue.
fn depth(options: &Options, role: Role) -> usize {
    if role == Role::Client || options.bidirectional { options.depth() } else { 1 }
}

fn builder_on_port(
    options: &Options,
    domain: &Arc<ProtectionDomain<'static>>,
    port: &Port,
) -> QueuePairBuilder<'static> {
    let builder = QueuePair::builder(domain).port(port.number());
    match options.gid_index {
        Some(index) => builder.gid_index(index),
        None => builder,
    }
}

fn build_pair(
    options: &Options,
    role: Role,
    builder: QueuePairBuilder<'static>,
    index: u16,
) -> Result<UnconnectedPair> {
    let builder = builder.key(index.into()).send_depth(depth(options, role)).receive_depth(0);
    let builder = if options.direct { builder.posting_path(PostingPath::Direct) } else { builder };
    Ok(builder.max_inline(options.inline).windows(false).build()?)
}

/// Makes a queue pair and drops it, so that a bad setting shows before the wait for the peer.
pub fn check_settings(options: &Options, context: &Context, port: &Port) -> Result<()> {
    let domain = Arc::new(ProtectionDomain::new(Arc::new(context.clone()))?);
    build_pair(options, Role::Server, builder_on_port(options, &domain, port), 0).map(drop)
}

/// Adds the memory that queue pair `index` of the peer may write to, if there is any.
fn with_slot(info: PairInfo, target: Option<&Target>, index: usize) -> Result<PairInfo> {
    target.map_or(Ok(info), |target| Ok(info.with_memory(target.slot(index)?)))
}

/// The opening of perftest's exchange. Returns the larger page size and the smaller MTU.
fn exchange_hello(control: &mut Control, mtu: Mtu) -> Result<(usize, Mtu)> {
    const PAGE: u32 = 4096;
    const CACHE_LINE: u32 = 64;
    let hello = control.exchange(HELLO)?;
    wire::check_version(&hello)?;
    control.peer_is_write_bw = hello == HELLO;
    let page = control.exchange(&PAGE.to_be_bytes())?;
    let page = Some(page.as_slice().get_u32())
        .filter(|&page| page <= 1 << 20)
        .ok_or_else(|| unexpected_message("a page size", &page))?;
    control.exchange(&CACHE_LINE.to_be_bytes())?;
    let code = control.exchange(format!("{}\0", mtu.code()).as_bytes())?;
    let theirs = wire::text(&code).and_then(|text| Mtu::from_code(text.parse().ok()?));
    Ok((page.max(PAGE) as usize, theirs.ok_or_else(|| unexpected_message("an MTU", &code))?.min(mtu)))
}

/// Refuses a peer that would run another test. Returns whether either end asks for verification.
fn compare_flags(control: &mut Control, options: &Options) -> Result<bool> {
    if !control.peer_is_write_bw {
        return match options.verify {
            true => Err("--verify needs this program on both ends, and the peer is ib_write_bw".into()),
            false => Ok(false),
        };
    }
    let ours = TestFlags::of(options);
    let theirs = TestFlags::decode(&control.exchange(&ours.encode())?);
    if ours.flags() != theirs.flags() {
        return Err(format!(
            "this end has {} and the peer has {}; {SAME_FLAGS}",
            ours.flags(),
            theirs.flags()
        )
        .into());
    }
    Ok(ours.verify || theirs.verify)
}
