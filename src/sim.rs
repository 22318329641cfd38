//! Simulated adapters in the process, for tests: no root, guest, kernel module or libibverbs.
//!
//! A [`Fabric`] has names and addresses of its own, so tests run side by side. The program under test is
//! unchanged: it reaches a simulated adapter by that adapter's [address](Node::address) or [name](Node::name).
//!
//! ```
//! use safe_rdma::ErrorKind;
//! use safe_rdma::net::{Connection, Listener};
//! use safe_rdma::sim::{Adapter, Fabric};
//!
//! let fabric = Fabric::new();
//! let (_client, server) = (fabric.add(Adapter::connectx()), fabric.add(Adapter::connectx()));
//! let listener = Listener::bind((server.address(), 0))?;
//! let address = listener.local_addr();
//! let accepting = std::thread::spawn(move || listener.accept());
//! let connection = Connection::connect(address)?;
//! let accepted = accepting.join().unwrap()?;
//!
//! connection.send_bytes(b"ping")?;
//! assert_eq!(&accepted.receive()?[..], b"ping");
//! server.kill();
//! assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::ConnectionLost);
//! # Ok::<(), safe_rdma::Error>(())
//! ```
//!
//! With `SAFE_RDMA_SIM` set to the name of a [profile](Adapter), a whole program sees two such adapters, `sim0` at
//! 192.0.2.1 and `sim1` at 192.0.2.2, and no others. Without that variable, the feature changes nothing for a
//! program that makes no `Fabric`.
//!
//! The simulation checks keys, bounds, access, states and depths, as hardware does. **It proves nothing about
//! an adapter**, least of all its speed. `docs/testing.md` says what it has and lacks.
#![deny(unsafe_code)]

#[doc(hidden)]
#[allow(unsafe_code, reason = "it declares an `unsafe fn`")]
pub mod script;

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use crate::backend::Backend;
use crate::device::{Context, Device};
use crate::error::{Error, Result};
pub use crate::simulation::Call;
use crate::simulation::{self, LinkFault, Network, Profile, View};

/// A model of adapter, with its limits and habits. It parses from the names below, in either letter case.
///
/// | Name | Link | Windows | Inline bytes | Habits |
/// |---|---|---|---|---|
/// | `connectx` | RoCE | up to 2 GiB | 972 | Short data reaches its buffer only when its completion is polled. |
/// | `connectx-infiniband` | InfiniBand | up to 2 GiB | 972 | The same. |
/// | `connectx-infiniband-vf` | InfiniBand | up to 2 GiB | 972 | The same, and as a virtual function it needs the peer's GID. |
/// | `broadcom` | RoCE | advertised, but none | 96 | A stopped queue pair refuses requests. |
/// | `iwarp` | iWARP | none | 48 | Reliable connections through `cm` only. No immediate data or atomics. A message without a receive ends the connection. A read's sink needs remote write access. |
/// | `omni-path` | InfiniBand | none | 0 | It grants no inline bytes, whatever is asked for. |
/// | `efa` | unspecified | none | 32 | Datagrams only, which do not name their sender. It has no IP address, so no `cm` or `net`. |
#[derive(Clone)]
pub struct Adapter(Profile);

impl Adapter {
    /// A ConnectX-5 on RoCE.
    pub fn connectx() -> Self {
        Self(Profile::CONNECTX)
    }

    /// A ConnectX-5 on InfiniBand, with IPoIB.
    pub fn connectx_infiniband() -> Self {
        Self(Profile::CONNECTX_INFINIBAND)
    }

    /// A Broadcom NetXtreme-E on RoCE.
    pub fn broadcom() -> Self {
        Self(Profile::BROADCOM)
    }

    /// An iWARP adapter, such as Chelsio's or Intel's.
    pub fn iwarp() -> Self {
        Self(Profile::IWARP)
    }

    /// An Omni-Path adapter, with IPoIB.
    pub fn omni_path() -> Self {
        Self(Profile::OMNI_PATH)
    }

    /// Amazon's Elastic Fabric Adapter (EFA), as far as plain verbs reach it.
    pub fn efa() -> Self {
        Self(Profile::EFA)
    }

    /// The name of its profile.
    pub fn name(&self) -> &'static str {
        self.0.name
    }
}

impl FromStr for Adapter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Profile::named(name).map(Self)
    }
}

/// A network of simulated adapters. Those with the same kind of link reach each other, and no other fabric's.
///
/// Clones are the same fabric. It lives for as long as anything that was made on it does.
#[derive(Clone)]
pub struct Fabric(Arc<Network>);

impl Fabric {
    /// A fabric without adapters.
    pub fn new() -> Self {
        Self(Arc::new(Network::new()))
    }

    /// The fabric that `SAFE_RDMA_SIM` gives this process, if that variable is set.
    ///
    /// # Errors
    /// If it names no profile. The help lists them.
    pub fn from_environment() -> Result<Option<Self>> {
        Ok(Network::of_environment()?.map(Self))
    }

    /// Adds a host with one adapter. A connection leaves from the first that was added, unless it has a
    /// [`source`](crate::net::Options::source) or its thread has [entered](Node::enter) another.
    ///
    /// Memory can be registered on any nodes of one fabric, so several nodes can stand for one host's adapters. Two rails take
    /// four, and `rails::Options::sources` with the addresses of the two that connect.
    pub fn add(&self, adapter: Adapter) -> Node {
        self.node(self.0.add(adapter.0))
    }

    /// Its nodes, in the order in which they were added.
    pub fn nodes(&self) -> Vec<Node> {
        (0..self.0.with(|state| state.nodes.len())).map(|index| self.node(index)).collect()
    }

    fn node(&self, index: usize) -> Node {
        let name = self.0.with(|state| state.nodes[index].name());
        Node { network: Arc::clone(&self.0), index, name }
    }

    /// Makes every request wait, without using up its retries, until [`release`](Self::release). Connecting
    /// and disconnecting go on.
    pub fn hold(&self) {
        self.0.with(|state| state.set_held(true));
    }

    /// Carries out the requests that were held, before it returns.
    pub fn release(&self) {
        self.0.with(|state| state.set_held(false));
    }

    /// Lets nothing pass between two nodes, while their ports stay up. A reliable request fails once its retries
    /// have run out, and an unreliable one is lost.
    ///
    /// The connection manager's messages do not pass either. The peer hears of a disconnect only after
    /// [`mend`](Self::mend), and a new connection fails with [`Unreachable`](crate::ErrorKind::Unreachable).
    ///
    /// # Panics
    /// If a node is another fabric's.
    pub fn cut(&self, a: &Node, b: &Node) {
        self.set_faults([a, b], &[LinkFault::Cut], true);
    }

    /// Undoes [`cut`](Self::cut). Requests that still have retries left get through.
    ///
    /// # Panics
    /// If a node is another fabric's.
    pub fn mend(&self, a: &Node, b: &Node) {
        self.set_faults([a, b], &[LinkFault::Cut], false);
    }

    /// As [`hold`](Self::hold), but only between two nodes, until [`release_link`](Self::release_link).
    /// Multicast is not held.
    ///
    /// # Panics
    /// If a node is another fabric's.
    pub fn hold_link(&self, a: &Node, b: &Node) {
        self.set_faults([a, b], &[LinkFault::Held], true);
    }

    /// Makes packets sit in the network between two nodes, until [`release_link`](Self::release_link). Till then
    /// both see a [`cut`](Self::cut).
    ///
    /// - A write that is sent meanwhile is kept with its bytes. It lands on release, even if its queue pair has failed
    ///   or is gone, provided that the target's queue pair still receives and the key still allows it.
    /// - A read with only such reads before it is answered at once, and the answer is kept. That lands on release,
    ///   even if the target's queue pair is gone, provided that the reader's still awaits it.
    /// - Messages, immediate data, atomics and other reads happen on release only if both queue pairs still work.
    ///
    /// A request whose queue pairs both still work completes as usual, once.
    ///
    /// # Panics
    /// If a node is another fabric's.
    pub fn delay(&self, a: &Node, b: &Node) {
        self.set_faults([a, b], &[LinkFault::Delayed], true);
    }

    /// Undoes [`hold_link`](Self::hold_link) and [`delay`](Self::delay), and carries out what waited, before it
    /// returns. Delayed writes land before a delayed disconnect arrives. If the link is also cut, they are lost.
    ///
    /// # Panics
    /// If a node is another fabric's.
    pub fn release_link(&self, a: &Node, b: &Node) {
        self.set_faults([a, b], &[LinkFault::Held, LinkFault::Delayed], false);
    }

    fn set_faults(&self, ends: [&Node; 2], faults: &[LinkFault], on: bool) {
        for node in ends {
            assert!(Arc::ptr_eq(&node.network, &self.0), "{} is in another fabric", node.name);
        }
        let ends = ends.map(|node| node.index);
        self.0.with(|state| faults.iter().for_each(|&fault| state.set_fault(ends, fault, on)));
    }

    /// Fails now whatever is waiting for its retries to run out, so that a test need not wait for that.
    pub fn exhaust_retries(&self) {
        self.0.with(|state| state.expire(None));
    }

    /// How many contexts, domains, regions, queues, ids and the like there are. A leak leaves some.
    pub fn objects(&self) -> usize {
        self.0.with(|state| state.count_objects())
    }

    /// The rules of libibverbs that calls on this fabric broke. Any is a bug in this crate.
    #[doc(hidden)]
    pub fn violations(&self) -> Vec<&'static str> {
        self.0.with(|state| state.violations.clone())
    }
}

impl Default for Fabric {
    fn default() -> Self {
        Self::new()
    }
}

/// One adapter of a [`Fabric`], with the host that it is in. Clones are the same node.
#[derive(Clone)]
pub struct Node {
    network: Arc<Network>,
    index: usize,
    name: String,
}

impl Node {
    /// The device's name, for [`Context::open`]. No other fabric has it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its IPv4 address, which no other fabric has. It is in 240.0.0.0/4, which no real network uses, or else
    /// one of the two of `SAFE_RDMA_SIM`.
    pub fn address(&self) -> IpAddr {
        self.network.with(|state| state.nodes[self.index].ipv4().into())
    }

    /// Its IPv6 address, in 2001:db8::/32.
    pub fn ipv6_address(&self) -> IpAddr {
        self.network.with(|state| state.nodes[self.index].ipv6().into())
    }

    /// Opens the adapter.
    ///
    /// # Errors
    /// If it has been unplugged, or the process is out of descriptors.
    pub fn open(&self) -> Result<Context> {
        Device::find_in(&Backend::Simulated(self.view()), &self.name)?.open()
    }

    /// Puts this thread on the node's host, until the result is dropped.
    ///
    /// Calls that name no device and no address then mean this adapter: [`Device::list`],
    /// [`Context::open_default`], a listener on `0.0.0.0`, [`EventChannel::new`](crate::cm::EventChannel::new).
    /// Connections leave from it. What is made meanwhile stays on the node, on any thread.
    pub fn enter(&self) -> Entered {
        Entered { _restores: self.view().enter() }
    }

    fn view(&self) -> View {
        View { network: Arc::clone(&self.network), home: Some(self.index) }
    }

    /// Removes the adapter for good, as a reset or a hot unplug does.
    ///
    /// Its contexts get [`DEVICE_FATAL`](crate::AsyncEventKind::DEVICE_FATAL), its ids `DeviceRemoved`, and later
    /// calls [`DeviceGone`](crate::ErrorKind::DeviceGone). Nothing is flushed, and peers hear nothing. Closing or
    /// dropping what was on it gives the buffers back.
    pub fn unplug(&self) {
        self.network.with(|state| state.unplug(self.index));
    }

    /// Ends the node's programs, as far as peers can tell: its connections are disconnected without a close, its
    /// queue pairs stop answering, and its ports are free again. A new server can then start on it.
    ///
    /// The threads of the old one go on running. Their connections and listeners fail, so that they can be joined.
    /// Under `SAFE_RDMA_SIM`, a listener on `0.0.0.0` is on both nodes, and ends with either.
    pub fn kill(&self) {
        self.network.with(|state| state.kill(self.index));
    }

    /// Sets the host's locked-memory limit, in bytes. At first it has none. Registered memory and queues
    /// count towards it, in whole pages.
    pub fn limit_locked_memory(&self, bytes: u64) {
        self.network.with(|state| state.nodes[self.index].locked_memory_limit = Some(bytes));
    }

    /// How many bytes count towards the locked-memory limit now.
    pub fn pinned_bytes(&self) -> u64 {
        self.network.with(|state| state.nodes[self.index].pinned)
    }

    /// Makes the next `call` on this adapter fail with `errno`, such as `libc::ENOMEM`. Asking twice fails two.
    ///
    /// Where a queue pair cannot be made with `ibv_wr_*`, this crate tries again without, so that takes two.
    pub fn fail_next(&self, call: Call, errno: i32) {
        self.network.with(|state| state.fail_next(self.index, call, errno));
    }
}

/// Keeps a thread on the host of a [`Node`].
#[must_use = "the thread leaves the node when this is dropped"]
pub struct Entered {
    _restores: simulation::Entered,
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(&self.name()).finish()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fabric").field(&self.nodes()).finish()
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("name", &self.name).field("address", &self.address()).finish()
    }
}

impl fmt::Debug for Entered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entered").finish_non_exhaustive()
    }
}
