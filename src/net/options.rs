use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::SharedDomains;
use super::wire::{Announcement, MOST_DEPTH, MOST_MESSAGE};
use crate::completion::CompletionQueue;
use crate::error::{Error, Result, one_to};
use crate::memory::ProtectionDomain;
use crate::post::PostingPath;

/// The settings of a connection. The two ends need agree only on [`plain`](Self::plain).
///
/// A connection pins (`receive_depth` + 7) × (`message_size` + 64) bytes, 96 KiB by default, and more
/// while the program holds on to messages or has many unacknowledged ones.
#[derive(Clone, Debug)]
pub struct Options {
    pub(super) message_size: usize,
    pub(super) receive_depth: usize,
    pub(super) send_depth: usize,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    /// Cuts connecting short, but not closing.
    pub(super) dial_limit: Duration,
    pub(super) keepalive: Duration,
    pub(super) ack_timeout: Duration,
    pub(super) retries: Option<u8>,
    pub(super) traffic_class: Option<u8>,
    pub(super) spin: Duration,
    pub(super) plain: bool,
    pub(super) windows: Option<bool>,
    pub(super) posting_path: Option<PostingPath>,
    pub(super) relaxed_ordering: Option<bool>,
    pub(super) max_parked: usize,
    pub(super) source: Option<SocketAddr>,
    pub(crate) private_data: Vec<u8>,
    pub(super) announcement: Announcement,
    pub(super) domain: Option<Arc<ProtectionDomain<'static>>>,
    pub(super) share_domain: bool,
    /// For `rails`: where either end finds its domain, without `domain`.
    pub(super) domains: Option<Arc<SharedDomains>>,
    pub(super) completion_queue: Option<Arc<CompletionQueue<'static>>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            message_size: 4096,
            receive_depth: 16,
            send_depth: 64,
            timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(10),
            dial_limit: Duration::MAX,
            keepalive: Duration::from_secs(5),
            ack_timeout: Duration::from_millis(268),
            retries: None,
            traffic_class: None,
            spin: Duration::from_micros(200),
            plain: false,
            windows: None,
            posting_path: None,
            relaxed_ordering: None,
            max_parked: 4 << 20,
            source: None,
            private_data: Vec::new(),
            announcement: Announcement::default(),
            domain: None,
            share_domain: false,
            domains: None,
            completion_queue: None,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The longest message that this end receives, at most 1 GiB. The default is 4 KiB.
        message_size: usize;
        /// How many messages the peer may send ahead of this end's reading, at most 16,384. The default is 16.
        receive_depth: usize;
        /// How many sends, writes and reads can be in flight, at most 16,384. The default is 64. The blocks of a
        /// [`Transfer`](super::Transfer) also use what rounding the queues up to a power of two leaves: 38 more by default.
        send_depth: usize;
        /// How long a blocking call waits for a live peer. The default is 60 s; `Duration::MAX` never ends.
        timeout: Duration;
        /// How long connecting may take, and how long closing waits for what was sent. The default is 10 s.
        connect_timeout: Duration;
        /// How often an idle connection checks that the peer's adapter answers. The default is 5 s.
        keepalive: Duration;
        /// How long to wait for an acknowledgement before resending. The default is 268 ms. On iWARP, TCP
        /// resends, and this and `retries` only set how long a request may stall.
        ack_timeout: Duration;
        /// How often to resend, at most 7. By default the connecting end takes 7, and the other end follows it.
        retries: u8;
        /// The traffic class of what this end sends: on RoCE v2 and iWARP, the IP header's DSCP and ECN byte. On RoCE an
        /// end that accepts without one takes its peer's. On InfiniBand the connecting end's asks the subnet manager for the
        /// service level of both. On iWARP a request cannot differ from its listener, and Soft-iWARP refuses any but 0.
        traffic_class: u8;
        /// How long a wait polls before it sleeps. The default is 200 µs.
        spin: Duration;
        /// Leaves out the handshake and flow control, to talk to a program written in C. There are then no loans,
        /// and a message waits in the adapter until the peer has posted a receive; on iWARP it ends the connection.
        plain: bool;
        /// Whether loans use memory windows, and not a registration each. The default is that of
        /// [`QueuePairBuilder::windows`](crate::QueuePairBuilder::windows).
        windows: bool;
        /// Insists on one way of posting, such as the [direct](PostingPath::Direct) one. The peer need not agree.
        posting_path: PostingPath;
        /// The [ordering](crate::MemoryOptions::relaxed_ordering) of the buffers that the connection receives
        /// in and allocates, also when they are lent. By default all is relaxed except what the peer writes.
        relaxed_ordering: bool;
        /// While dropped loans that the peer has not settled hold this many bytes, lending waits. The
        /// default is 4 MiB.
        max_parked: usize;
        /// The local address to connect from. By default the routing table decides.
        source: SocketAddr;
        /// The domain to use, so that its pools serve many connections and outlive a reconnect. By
        /// default each connection has its own.
        domain: Arc<ProtectionDomain<'static>>;
        /// Whether a listener's connections on one device share a domain, which
        /// [`Listener::domain`](super::Listener::domain) and [`Incoming::domain`](super::Incoming::domain) give.
        /// Each peer can then use any key of that domain, except a window's. It is off by default, yields to
        /// [`domain`](Self::domain), and means nothing to the end that connects. Each listener has its own, so for memory that
        /// outlives the listener, give a `domain`.
        share_domain: bool;
        /// A completion queue of the domain's context to share, where the connection reserves both
        /// depths and 9 entries; on iWARP, `send_depth` and 5 more. The program must not poll it. One thread waits on it for all its
        /// connections: asleep if the queue has a channel to itself, and otherwise looking every millisecond.
        completion_queue: Arc<CompletionQueue<'static>>;
    }

    /// Bytes for the peer to look at: up to 44 with a request and 184 with an acceptance; 12 more if plain.
    #[must_use]
    pub fn private_data(mut self, data: &[u8]) -> Self {
        self.private_data = data.to_vec();
        self
    }

    /// Has a request or an acceptance carry `announcement`, for `rpc`.
    #[cfg(feature = "tokio")]
    pub(crate) fn announcing(self, announcement: Announcement) -> Result<Self> {
        const OPERATION: &str = "set up a connection for calls";
        if self.plain {
            return Err(Error::invalid(OPERATION, "it is `plain`, and so has no loans"));
        }
        let most = crate::cm::MAX_CONNECT_DATA - super::wire::GREETING_LEN - announcement.len();
        crate::error::at_most(OPERATION, "the private data's length", self.private_data.len(), most)?;
        Ok(Self { announcement, ..self })
    }

    /// Has the connection use `domains`, and take frames that are `extra` bytes longer than a message, or have `least`.
    #[cfg(feature = "tokio")]
    pub(crate) fn for_rails(self, domains: &Arc<SharedDomains>, extra: usize, least: usize) -> Result<Self> {
        self.check()?;
        let own = [
            (self.plain, "plain", "rails need the handshake"),
            (self.source.is_some(), "source", "give each rail its own, with `rails::Options::sources`"),
            (
                self.domain.is_some(),
                "domain",
                "rails that have the same `rails::Options` share their domains",
            ),
            (self.completion_queue.is_some(), "completion_queue", "one cannot serve several adapters"),
            (!self.private_data.is_empty(), "private_data", "send a first message instead"),
        ];
        if let Some((_, name, help)) = own.into_iter().find(|(is_set, ..)| *is_set) {
            return Err(Error::invalid("set up rails", format!("they cannot have `{name}`")).with_help(help));
        }
        let message_size = (self.message_size + extra).clamp(least, MOST_MESSAGE);
        Ok(Self { message_size, domains: Some(Arc::clone(domains)), ..self })
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn dialing_within(self, dial_limit: Duration) -> Self {
        Self { dial_limit, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        const OPERATION: &str = "set up a connection";
        one_to(OPERATION, "the message size", self.message_size, MOST_MESSAGE)?;
        one_to(OPERATION, "the receive depth", self.receive_depth, MOST_DEPTH)?;
        one_to(OPERATION, "the send depth", self.send_depth, MOST_DEPTH)?;
        crate::error::at_most(OPERATION, "the number of retries", self.retries.unwrap_or(0).into(), 7)?;
        if self.keepalive < Duration::from_millis(1) {
            return Err(Error::invalid(OPERATION, "the keepalive is shorter than a millisecond"));
        }
        Ok(())
    }
}
