//! Choosing the settings of a queue pair. `create` makes it.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::pair::QueuePair;
use super::settings::Settings;
use super::shared::{SharedCore, SharedReceiveQueue};
use super::sizes::Demands;
use super::state::Unconnected;
use crate::completion::{CompletionCore, CompletionQueue};
use crate::device::Mtu;
use crate::error::Result;
use crate::memory::{DomainCore, ProtectionDomain};
use crate::parent::{Borrowed, Parent};
use crate::post::PostingPath;
use crate::request::transport::{Connectionless, Reliable, Unreliable};

/// The settings of a new [`QueuePair`]. Every one has a default.
///
/// A default yields to the adapter: it is lowered where it is too much, or does not fit beside what was set. A size
/// that was set is never lowered. If it is too large, the error has the most that would do.
///
/// Through the [connection manager](crate::cm#settings), the path takes the place of some defaults, and a setting that
/// cannot hold is refused.
#[derive(Clone)]
pub struct QueuePairBuilder<'pd> {
    pub(super) domain: Arc<DomainCore>,
    /// For sends, then for receives if they go elsewhere.
    pub(super) completions: [Option<Arc<CompletionCore>>; 2],
    pub(super) shared: Option<Arc<SharedCore>>,
    pub(super) settings: Settings,
    pub(super) demands: Demands,
    _domain: Borrowed<'pd>,
}

impl<'pd> QueuePair<'pd> {
    /// Starts a queue pair that can use the memory of `domain`.
    pub fn builder<'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> QueuePairBuilder<'pd> {
        let domain = Arc::clone(&domain.parent().core);
        QueuePairBuilder {
            domain,
            completions: [None, None],
            shared: None,
            settings: Settings::defaults(),
            demands: Demands::default(),
            _domain: Borrowed::default(),
        }
    }
}

impl<'pd> QueuePairBuilder<'pd> {
    setters! {
        /// The number that its completions and events carry, such as an index into the program's
        /// table of connections. The default is 0.
        key: u32 => settings;
        /// How many send-queue requests can be in flight. The default is 64.
        ///
        /// For a depth that is set, the adapter gets one entry more, for [`flush`](QueuePair::flush). Most round up
        /// to a power of two, so 127 pins half as much as 128. With the default, the request that fills the queue
        /// is signalled instead.
        #[doc(alias = "max_send_wr")]
        send_depth: usize => demands;
        /// How many receives can be posted. The default is 63, which makes 128 completions in all.
        #[doc(alias = "max_recv_wr")]
        receive_depth: usize => demands;
        /// How many pieces a request can gather from or scatter to, at most 31. The default is 1.
        #[doc(alias = "max_send_sge", alias = "max_recv_sge")]
        max_segments: usize => demands;
        /// The longest `&[u8]` that a request can copy inline. The default is 32, or what the adapter has:
        /// Omni-Path and PVRDMA have none. [`QueuePair::max_inline`] tells.
        #[doc(alias = "max_inline_data")]
        max_inline: usize => demands;
        /// Insists on one way of posting. By default it is the extended one where the adapter has it,
        /// except on Broadcom's and EFA. It is never the [direct](PostingPath::Direct) one.
        posting_path: PostingPath => settings;
        /// Whether [loans](super::Loan) use memory windows where the adapter has them. They do by
        /// default, except on Soft-RoCE, where invalidating a window twice crashes the kernel, and except
        /// where the send queue would then be too large: on ConnectX, from a depth of 8,192.
        windows: bool => demands;
        /// The port to use. The default is the first active one.
        port: u8 => settings;
        /// The GID to use. By default it is RoCE v2 with a routable address, of the peer's family if known.
        gid_index: u8 => settings;
        /// The slot of the port's partition table to use. The default is 0.
        #[doc(alias = "pkey_index")]
        partition_index: u16 => settings;
        /// The largest MTU to use. The connection gets the smaller of the two ends'.
        mtu: Mtu => settings;
        /// The most reads and atomics under way, in each direction. The default is 16, or the adapter's limit.
        #[doc(alias = "max_rd_atomic")]
        read_depth: u8 => settings;
        /// How long to wait for an acknowledgement, rounded up to 4.096 µs times a power of two. The
        /// default is 67 ms.
        ack_timeout: Duration => settings;
        /// How often to resend without an acknowledgement, at most 7, which is the default. Soft-RoCE
        /// gets at most 6, because it takes 7 to mean without end.
        #[doc(alias = "retry_cnt")]
        retries: u8 => settings;
        /// How often to resend, 0.64 ms apart, while the peer has no receive posted. 7, the default, means
        /// without end.
        #[doc(alias = "rnr_retry")]
        receiver_retries: u8 => settings;
        /// The traffic class: on RoCE v2, the IP header's DSCP and ECN byte.
        traffic_class: u8 => settings;
        /// The InfiniBand service level, at most 15. On RoCE it is the VLAN priority.
        service_level: u8 => settings;
        /// The key that datagrams to this queue pair must carry. The default is `0x1111_1111`.
        #[doc(alias = "qkey")]
        queue_key: u32 => settings;
    }

    /// Reports sends and receives to `queue`, where it reserves both depths and one more entry.
    ///
    /// Without one, the queue pair gets a queue of its own, which only [`wait`](QueuePair::wait) polls.
    #[must_use]
    pub fn completion_queue<'ctx>(mut self, queue: impl Parent<'pd, CompletionQueue<'ctx>>) -> Self {
        self.completions[0] = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Reports receives to another queue than sends.
    #[must_use]
    pub fn receive_completion_queue<'ctx>(mut self, queue: impl Parent<'pd, CompletionQueue<'ctx>>) -> Self {
        self.completions[1] = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Takes receives from `queue` instead of a queue of its own. It needs a completion queue, where
    /// the shared queue's depth is reserved once. Datagram queue pairs cannot share.
    #[must_use]
    pub fn shared_receive_queue<'a>(mut self, queue: impl Parent<'pd, SharedReceiveQueue<'a>>) -> Self {
        self.shared = Some(Arc::clone(&queue.parent().core));
        self
    }

    /// Makes a [`Reliable`] queue pair.
    ///
    /// C: [`ibv_create_qp`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_create_qp.3).
    ///
    /// # Errors
    /// If a setting is beyond the adapter, the port is not active, the completion queue has too
    /// little room, or the queue's memory cannot be pinned.
    #[doc(alias = "ibv_create_qp")]
    pub fn build(&self) -> Result<QueuePair<'pd, Reliable, Unconnected>> {
        self.create()
    }

    /// Makes an [`Unreliable`] queue pair.
    ///
    /// # Errors
    /// Those of [`build`](Self::build).
    pub fn build_unreliable(&self) -> Result<QueuePair<'pd, Unreliable, Unconnected>> {
        self.create()
    }

    /// Makes a [`Connectionless`] queue pair, which is ready at once.
    ///
    /// # Errors
    /// Those of [`build`](Self::build).
    pub fn build_connectionless(&self) -> Result<QueuePair<'pd, Connectionless>> {
        self.create()?.start()
    }
}

impl fmt::Debug for QueuePairBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueuePairBuilder").field(&self.demands).field(&self.settings).finish()
    }
}
