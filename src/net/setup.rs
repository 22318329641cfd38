//! From an id to a connection, on either side.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Options;
use crate::cm::{self, CmId, ConnectRequest};
use crate::completion::{CompletionChannel, CompletionQueue};
use crate::connection::{Engine, Framing, Link, MessagePool, Notifier};
use crate::error::{ErrorKind, Result, at_most};
use crate::memory::{MemoryOptions, ProtectionDomain, RemoteSlice};
use crate::post::PostingPath;
use crate::protocol::wire::{CONTROL_RECEIVES, Greeting, HEADER_LEN, SCRATCH_LEN, Version};
use crate::protocol::{Protocol, RESERVED, Settings};
use crate::queue::{QueuePair, QueuePairBuilder, Reliable, Unconnected};
use crate::request::Receive;
use crate::support::Deadline;

/// Buffers beyond the posted ones, for the messages that the program is working on.
const SPARE: usize = 4;
/// With more, a block would hardly cost less.
const MOST_RUN_SLOTS: usize = 64;

/// What a connection has besides its queue pair and its id.
struct Parts {
    domain: Arc<ProtectionDomain<'static>>,
    notifier: Notifier,
    framing: Framing,
    send_depth: usize,
    run_slots: usize,
    message_pool: MessagePool,
}

impl Options {
    /// Our private data, if it fits in `room`.
    pub(super) fn greeting(&self, version: Version, data: &[u8], room: usize) -> Result<Vec<u8>> {
        self.greeting_with(None, version, data, room)
    }

    fn greeting_with(
        &self,
        scratch: Option<RemoteSlice>,
        version: Version,
        data: &[u8],
        room: usize,
    ) -> Result<Vec<u8>> {
        if self.plain {
            at_most("set up a connection", "the private data's length", data.len(), room)?;
            return Ok(data.to_vec());
        }
        let announcement = self.announcement;
        Greeting {
            depth: self.receive_depth,
            message_size: self.message_size,
            data: data.to_vec(),
            scratch,
            announcement,
        }
        .encode(version, room)
    }

    /// The greeting of the peer's request or acceptance, unless this is a plain connection.
    pub(super) fn read_greeting(&self, version: Version, bytes: &[u8]) -> Result<Option<Greeting>> {
        (!self.plain).then(|| Greeting::decode(version, bytes)?.of_a_connection(version)).transpose()
    }

    pub(super) fn configure(&self, id: &mut CmId) -> Result<()> {
        id.extra_data = if self.plain { 0 } else { SCRATCH_LEN };
        self.traffic_class.iter().try_for_each(|&class| id.set_traffic_class(class))?;
        id.set_ack_timeout(self.ack_timeout)
    }

    /// Makes the queue pair for `id`, with its receives posted.
    fn prepare(&self, id: &CmId) -> Result<(QueuePair<'static, Reliable, Unconnected>, Parts)> {
        let domain = match (&self.domain, &self.domains) {
            (Some(domain), _) => Arc::clone(domain),
            (None, Some(domains)) => domains.get(id)?,
            (None, None) => Arc::new(ProtectionDomain::new(id.context()?)?),
        };
        let (quirks, limits) = (&domain.context().core.quirks, domain.context().capabilities());
        let iwarp = quirks.iwarp;
        let most_reads = limits.max_incoming_reads.min(limits.max_outgoing_reads);
        let send_depth = match quirks.waiting_stops_answers {
            true => self.send_depth.min(usize::from(most_reads).saturating_sub(RESERVED).max(1)),
            false => self.send_depth,
        };
        // With spare receives, a plain peer that keeps to the depth is never suspected of having overrun them.
        let receives = self.receive_depth + if self.plain && !iwarp { 0 } else { CONTROL_RECEIVES };
        // A header is inline data or a second segment, and each request may have a read behind it.
        let (framing, trailer, segments, sends) = match iwarp && !self.plain {
            true => {
                (Framing::iwarp(&domain, self.receive_depth)?, HEADER_LEN, 2, 2 * (send_depth + RESERVED))
            }
            false => (Framing::Immediate, 0, 1, send_depth + RESERVED),
        };
        // Adapters round both queues up to a power of two, counting one entry of their own. Runs get what that leaves.
        let slack = |entries: usize| (entries + 1).next_power_of_two() - (entries + 1);
        let run_slots = match iwarp || self.completion_queue.is_some() {
            true => 0,
            false => slack(sends).min(slack(sends + receives + 1)).min(MOST_RUN_SLOTS),
        };
        // An adapter's limit need not be a power of two.
        let run_slots = run_slots.min(limits.max_queue_depth.saturating_sub(sends + 1));
        let sends = sends + run_slots;
        let (queue, channel) = match &self.completion_queue {
            Some(queue) => (Arc::clone(queue), None),
            None => {
                let context = domain.context().clone();
                let channel = Arc::new(CompletionChannel::new(context.clone())?);
                let queue = Arc::new(
                    CompletionQueue::builder(context, sends + receives + 1)
                        .channel(&channel)
                        .direct(self.posting_path == Some(PostingPath::Direct))
                        .build()?,
                );
                (queue, Some(channel))
            }
        };
        let builder =
            id.queue_pair(&domain).completion_queue(&queue).send_depth(sends).receive_depth(receives);
        let builder = self.windows.into_iter().fold(builder, QueuePairBuilder::windows);
        let builder = self.posting_path.into_iter().fold(builder, QueuePairBuilder::posting_path);
        let retries = self.retries.filter(|_| !iwarp);
        let builder = if iwarp { builder.read_depth(most_reads) } else { builder };
        let builder = retries.into_iter().fold(builder, QueuePairBuilder::retries);
        let mut pair = builder.max_inline(trailer).max_segments(segments).build()?;
        let size = self.message_size + if self.plain { 0 } else { RemoteSlice::ENCODED_LEN + trailer };
        let memory =
            self.relaxed_ordering.into_iter().fold(MemoryOptions::new(), MemoryOptions::relaxed_ordering);
        let mut message_pool = MessagePool::new(&domain, receives + SPARE, size, memory)?;
        for _ in 0..receives {
            pair.post_receive(Receive::new(message_pool.take()?))?;
        }
        let notifier = match channel {
            Some(channel) => Notifier::Own { channel, queue },
            None => Notifier::shared(&queue, pair.number())?,
        };
        Ok((pair, Parts { domain, notifier, framing, send_depth, run_slots, message_pool }))
    }

    fn assemble(
        &self,
        id: CmId,
        pair: QueuePair<'static>,
        mut parts: Parts,
        peer_data: Vec<u8>,
        established: bool,
    ) -> Result<Link> {
        let greeting = self.read_greeting(version(&id)?, &peer_data)?;
        parts.framing.greeted(greeting.as_ref().and_then(|peer| peer.scratch));
        let settings = Settings {
            message_size: self.message_size,
            receive_depth: self.receive_depth,
            send_depth: parts.send_depth,
            run_slots: parts.run_slots,
            max_parked: self.max_parked,
            connect_timeout: self.connect_timeout,
            keepalive: self.keepalive,
            retry_time: self.ack_timeout.saturating_mul(u32::from(self.retries.unwrap_or(7)) + 1),
            reads_apart: parts.domain.context().core.quirks.reads_apart,
            iwarp: parts.domain.context().core.quirks.iwarp,
        };
        let protocol = Protocol::new(settings, greeting.as_ref(), established, Instant::now());
        let (local, peer) = (or_unspecified(id.local_addr()), or_unspecified(id.peer_addr()));
        trace!(%local, %peer, queue_pair = pair.number(), "connection made");
        Ok(Link {
            events: id.channel().clone(),
            local,
            peer,
            is_plain: self.plain,
            message_size: self.message_size,
            peer_message_size: greeting.as_ref().map_or(pair.max_message_size(), |peer| peer.message_size),
            engine: Mutex::new(Engine::new(
                protocol,
                pair,
                id,
                &parts.notifier,
                parts.framing,
                parts.message_pool,
            )),
            notifier: parts.notifier,
            domain: parts.domain,
            peer_announcement: greeting.as_ref().map(|peer| peer.announcement).unwrap_or_default(),
            peer_data: greeting.map_or(peer_data, |greeting| greeting.data),
            spin: self.spin,
            linger: self.connect_timeout,
        })
    }

    pub(super) fn dial(&self, address: impl std::net::ToSocketAddrs) -> Result<Link> {
        self.check()?;
        self.greeting(Version::Immediate, &self.private_data, cm::MAX_CONNECT_DATA)?;
        let deadline = Deadline::after(self.connect_timeout.min(self.dial_limit));
        let port = self.source.map_or(0, |source| source.port());
        cm::lookup(address, |address| cm::with_free_port(port, || self.dial_once(address, deadline)))
    }

    fn resolve(&self, source: Option<SocketAddr>, address: SocketAddr, deadline: Deadline) -> Result<CmId> {
        let mut id = CmId::standalone_for(address)?;
        self.configure(&mut id)?;
        source.into_iter().try_for_each(|source| id.bind(source))?;
        id.resolve(address, deadline.left()).map(|()| id)
    }

    fn dial_once(&self, address: SocketAddr, deadline: Deadline) -> Result<Link> {
        let operation = || format!("connect to {address}");
        let mut id = self.resolve(self.source, address, deadline)?;
        // The route to an address of this host may lead through another adapter than the one that has it, and the domain.
        if let Some(device) = self.domain.as_ref().map(|domain| domain.context().device())
            && self.source.is_none()
            && !id.leaves_from(device)
        {
            let mut source = address;
            source.set_port(0);
            id = self
                .resolve(Some(source), address, deadline)
                .ok()
                .filter(|id| id.leaves_from(device))
                .unwrap_or(id);
        }
        let (version, (pair, parts)) = (version(&id)?, self.prepare(&id)?);
        let greeting =
            self.greeting_with(parts.framing.scratch(), version, &self.private_data, cm::MAX_CONNECT_DATA)?;
        match id.connect(pair, &greeting, deadline.left()) {
            Ok((pair, answer)) => self
                .assemble(id, pair, parts, answer, true)
                .map_err(|error| error.with_operation(operation())),
            Err(rejected) => Err(match Greeting::decode(version, rejected.error().private_data()) {
                Ok(greeting) if !self.plain && rejected.kind() == ErrorKind::Refused => {
                    cm::refused(operation(), &greeting.data)
                }
                _ => rejected.into(),
            }),
        }
    }

    pub(super) fn answer(&self, mut request: ConnectRequest) -> Result<Link> {
        self.check()?;
        let version = version(request.id())?;
        let peer_data = request.private_data().to_vec();
        self.read_greeting(version, &peer_data)?;
        self.configure(request.id_mut())?;
        let (pair, parts) = self.prepare(request.id())?;
        let greeting =
            self.greeting_with(parts.framing.scratch(), version, &self.private_data, cm::MAX_ACCEPT_DATA)?;
        let (id, pair) = request.accept(pair, &greeting)?;
        self.assemble(id, pair, parts, peer_data, false)
    }
}

/// The version of the wire on the device of `id`.
pub(super) fn version(id: &CmId) -> Result<Version> {
    Ok(if id.is_on_iwarp()? { Version::Iwarp } else { Version::Immediate })
}

/// A bound or connected id always has its addresses.
pub(super) fn or_unspecified(address: Option<SocketAddr>) -> SocketAddr {
    address.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
}
