//! One end of a test, from the first message to the last.

use std::sync::Arc;

use bytes::Buf;
use safe_rdma::cm::CmId;
use safe_rdma::{
    CompletionQueue, Context, Frozen, LinkLayer, Mtu, Port, ProtectionDomain, QueuePair, QueuePairBuilder,
};

use crate::common::cm::{self, NewPair, Origin};
use crate::common::tcp::Tcp;
use crate::common::{Result, Role, garbled};
use crate::control::{Control, Link};
use crate::measure::measure;
use crate::memory::{self, Target};
use crate::messages::Messages;
use crate::options::Options;
use crate::pump::Lane;
use crate::report::{Report, Row, Setup};
use crate::wire::{self, Form, HELLO, Key, Terms};

const SAME_FLAGS: &str = "give both ends the same -s, -a, -q and -b";

pub struct Session<'a> {
    options: &'a Options,
    lanes: Vec<Lane>,
    /// With -R, the lanes' connections, which end when they are dropped.
    ids: Vec<CmId>,
    queue: Arc<CompletionQueue<'static>>,
    domain: Arc<ProtectionDomain<'static>>,
    control: Control,
    /// The keys of each queue pair's two ends.
    ours: Vec<Key>,
    theirs: Vec<Key>,
    page: usize,
    setup: Setup,
}

impl<'a> Session<'a> {
    /// Agrees on terms with the peer.
    fn new(options: &'a Options, context: Context, port: Option<Port>, mut control: Control) -> Result<Self> {
        let most = port.as_ref().map_or(Mtu::MAX, |port| port.mtu().min(options.mtu.unwrap_or(Mtu::MAX)));
        let (page, mtu) = greet(&mut control, most)?;
        let verify = compare_terms(&mut control, options)?;
        let (device, path) = (context.name().into(), port.map(|port| (port, mtu)));
        let setup = Setup { device, path, own_kind: control.own_kind, verify };
        let (context, count) = (Arc::new(context), usize::from(options.queue_pairs));
        let queue = Arc::new(CompletionQueue::new(&context, count * (depth(options, control.role) + 1))?);
        let domain = Arc::new(ProtectionDomain::new(&context)?);
        let (lanes, ids, ours, theirs) = Default::default();
        let mut session = Self { options, lanes, ids, queue, domain, control, ours, theirs, page, setup };
        // perftest asks once where to write, so it gets room for the largest size now.
        if !session.control.own_kind {
            session.control.watched = session.target(options.largest())?;
        }
        Ok(session)
    }

    /// Connects the queue pairs by exchanging their keys.
    pub fn over_tcp(options: &'a Options, (context, port): (Context, Port), tcp: Tcp) -> Result<Self> {
        let (role, with_gid) =
            (tcp.role, port.link_layer() == LinkLayer::ETHERNET || options.gid_index.is_some());
        let mut control = Control::new(Link::Tcp(tcp), role, options.timeout);
        control.form = if with_gid { Form::WithGid } else { Form::Short };
        let mut session = Self::new(options, context, Some(port.clone()), control)?;
        let mtu = session.setup.path.as_ref().map_or(Mtu::MAX, |path| path.1);
        let builder = || placed(options, &session.domain, &port).mtu(mtu).completion_queue(&session.queue);
        let pairs = (0..options.queue_pairs).map(|index| lane_pair(options, role, builder(), index));
        for pair in pairs.collect::<Result<Vec<_>>>()? {
            if role == Role::Client {
                session.announce(Key::new(&pair.endpoint()?))?;
            }
            let theirs = session.control.receive_key()?;
            // The server connects before it answers, which gives it the GID that fits the client's.
            let pair = pair.connect(&theirs.endpoint()?)?;
            if role == Role::Server {
                session.announce(Key::new(&pair.endpoint()?))?;
            }
            session.theirs.push(theirs);
            session.lanes.push(Lane::new(pair));
        }
        session.confirm_keys()
    }

    /// Makes one connection for the exchange, then one for each queue pair.
    pub fn over_cm(options: &'a Options, mut origin: Origin) -> Result<Self> {
        let messages = Messages::connect(&mut origin, options.timeout)?;
        cm::note_device(&messages.id, options.device.as_deref());
        let (role, context) = (origin.role(), messages.id.context()?);
        let control = Control::new(Link::Cm(Box::new(messages)), role, options.timeout);
        let mut session = Self::new(options, context, None, control)?;
        session.control.exchange_keys(&Key::default())?;
        for index in 0..options.queue_pairs {
            let builder = |id: &CmId| id.queue_pair(&session.domain).completion_queue(&session.queue);
            let build = |id: &CmId| Ok((lane_pair(options, role, builder(id), index)?, ()));
            let (id, pair, ()) = origin.connect(options.timeout, build, || session.control.check())?;
            session.ids.push(id);
            session.lanes.push(Lane::new(pair));
        }
        // A client with more queue pairs is now refused, instead of left waiting.
        drop(origin);
        session.control.exchange_keys(&Key::default())?;
        for index in 0..session.lanes.len() {
            let key = Key::new(&session.lanes[index].pair.endpoint()?);
            let key = with_slot(key, session.control.watched.as_ref(), index)?;
            session.theirs.push(session.control.exchange_keys(&key)?);
            session.ours.push(key);
        }
        session.confirm_keys()
    }

    fn writes(&self) -> bool {
        self.control.role == Role::Client || self.options.bidirectional
    }

    /// Memory for the peer's writes, if it makes any.
    fn target(&self, size: usize) -> Result<Option<Target>> {
        let written = self.control.role == Role::Server || self.options.bidirectional;
        written
            .then(|| Target::new(&self.domain, size, self.page, self.options.queue_pairs.into()))
            .transpose()
    }

    /// Sends the key of the next queue pair.
    fn announce(&mut self, key: Key) -> Result<()> {
        let key = with_slot(key, self.control.watched.as_ref(), self.ours.len())?;
        self.ours.push(key);
        self.control.send_key(&key)
    }

    /// perftest sends every key again, then the first once more. That shows up a peer with another -q.
    fn confirm_keys(mut self) -> Result<Self> {
        for index in (0..self.ours.len()).chain([0]) {
            let number = self.control.exchange_keys(&self.ours[index])?.number;
            if self.theirs.iter().position(|key| key.number == number) != Some(index) {
                return Err(format!("the peer has another number of queue pairs; {SAME_FLAGS}").into());
            }
        }
        Ok(self)
    }

    /// Returns once the peer has got this far.
    fn barrier(&mut self) -> Result<()> {
        self.control.exchange_keys(&self.ours[0]).map(drop)
    }

    pub fn run(mut self, report: &mut Report) -> Result<()> {
        report.start(self.setup.clone())?;
        match (self.control.own_kind, self.options.bidirectional) {
            (true, _) => self.with_own_kind(report)?,
            (false, true) => self.with_perftest_both_ways(report)?,
            (false, false) => self.with_perftest_one_way(report)?,
        }
        self.barrier()?;
        self.control.close();
        Ok(())
    }

    /// Each size gets new memory. So each can be verified, both ends print it, and a sweep gets as
    /// far as the locked-memory limit allows.
    fn with_own_kind(&mut self, report: &mut Report) -> Result<()> {
        for size in self.options.sizes() {
            let target = self.target(size)?;
            let source = self.writes().then(|| memory::source(&self.domain, size)).transpose()?;
            for index in 0..self.ours.len() {
                let key = with_slot(self.ours[index], target.as_ref(), index)?;
                self.theirs[index] = self.control.exchange_keys(&key)?;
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
            let source = memory::source(&self.domain, size)?;
            self.barrier()?;
            let ours = self.write(&source, report)?;
            if self.options.all {
                self.barrier()?;
            }
            report.add(self.exchange_rows(Some(ours))?)?;
        }
        Ok(())
    }

    /// The server hears of the last size only.
    fn with_perftest_one_way(&mut self, report: &mut Report) -> Result<()> {
        let mut last = None;
        for size in if self.writes() { self.options.sizes() } else { Vec::new() } {
            let row = self.write(&memory::source(&self.domain, size)?, report)?;
            report.add(row)?;
            last = Some(row);
        }
        self.barrier()?;
        let row = self.exchange_rows(last)?;
        if last.is_none() { report.add(row) } else { Ok(()) }
    }

    fn write(&mut self, source: &Frozen, report: &Report) -> Result<Row> {
        let size = source.len();
        let targets = self.theirs.iter().map(|key| key.memory(size)).collect::<Result<Vec<_>>>()?;
        let (bar, queues) = (report.progress(size), (&mut self.lanes[..], &*self.queue));
        let tick = |done: f64| {
            bar.set_position((done * 100.0) as u64);
            self.control.keep_in_touch()
        };
        if size <= self.options.inline {
            measure(self.options, queues, (&source[..], None, size), &targets, tick)
        } else {
            measure(self.options, queues, (source.range(..)?, Some(source), size), &targets, tick)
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

/// An end that does not write needs next to no send queue.
fn depth(options: &Options, role: Role) -> usize {
    if role == Role::Client || options.bidirectional { options.depth() } else { 1 }
}

fn placed(
    options: &Options,
    domain: &Arc<ProtectionDomain<'static>>,
    port: &Port,
) -> QueuePairBuilder<'static> {
    options
        .gid_index
        .into_iter()
        .fold(QueuePair::builder(domain).port(port.number()), QueuePairBuilder::gid_index)
}

fn lane_pair(
    options: &Options,
    role: Role,
    builder: QueuePairBuilder<'static>,
    index: u16,
) -> Result<NewPair> {
    let builder = builder.key(index.into()).send_depth(depth(options, role)).receive_depth(0);
    Ok(builder.max_inline(options.inline).windows(false).build()?)
}

/// Makes a queue pair and drops it, so that a bad setting shows before the wait for the peer.
pub fn try_settings(options: &Options, (context, port): &(Context, Port)) -> Result<()> {
    let domain = Arc::new(ProtectionDomain::new(Arc::new(context.clone()))?);
    lane_pair(options, Role::Server, placed(options, &domain, port), 0).map(drop)
}

fn with_slot(key: Key, target: Option<&Target>, index: usize) -> Result<Key> {
    target.map_or(Ok(key), |target| Ok(key.with_memory(target.slot(index)?)))
}

/// The opening of perftest's exchange. Returns the larger page size and the smaller MTU.
fn greet(control: &mut Control, mtu: Mtu) -> Result<(usize, Mtu)> {
    const PAGE: u32 = 4096;
    const CACHE_LINE: u32 = 64;
    let hello = control.exchange(HELLO)?;
    wire::check_version(&hello)?;
    control.own_kind = hello == HELLO;
    let page = control.exchange(&PAGE.to_be_bytes())?;
    let page = Some(page.as_slice().get_u32())
        .filter(|&page| page <= 1 << 20)
        .ok_or_else(|| garbled("a page size", &page))?;
    control.exchange(&CACHE_LINE.to_be_bytes())?;
    let code = control.exchange(format!("{}\0", mtu.code()).as_bytes())?;
    let theirs = wire::text(&code).and_then(|text| Mtu::from_code(text.parse().ok()?));
    Ok((page.max(PAGE) as usize, theirs.ok_or_else(|| garbled("an MTU", &code))?.min(mtu)))
}

/// Refuses a peer that would run another test. Returns whether either end asks for verification.
fn compare_terms(control: &mut Control, options: &Options) -> Result<bool> {
    if !control.own_kind {
        return match options.verify {
            true => Err("--verify needs this program on both ends, and the peer is ib_write_bw".into()),
            false => Ok(false),
        };
    }
    let ours = Terms::of(options);
    let theirs = Terms::decode(&control.exchange(&ours.encode())?);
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
