//! Which fabric a program means: by a device's name, by an address, by its thread, or by `SAFE_RDMA_SIM`.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use super::network::{Network, State};
use super::node::{LAB_NODES, Node};
use super::profile::Profile;
use crate::error::{Error, ErrorKind, Result};
use crate::support::lock;

const VARIABLE: &str = "SAFE_RDMA_SIM";

/// The fabric of each node, by its number. Those of `SAFE_RDMA_SIM` are not here.
static NODES: Mutex<BTreeMap<u32, Weak<Network>>> = Mutex::new(BTreeMap::new());

/// The number of the next node.
static NEXT: AtomicU32 = AtomicU32::new(LAB_NODES);

thread_local! {
    /// The views that this thread has entered and not left, each with a number of its own. The last one counts.
    /// It has no destructor, so that those of other thread-local variables can use it; it is freed when empty.
    static ENTERED: RefCell<ManuallyDrop<Vec<(u64, View)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// A fabric as a program sees it: from one node's host, or from a host that has all of its adapters.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) network: Arc<Network>,
    pub(crate) home: Option<usize>,
}

impl Network {
    /// Adds a node, and returns its index.
    pub(crate) fn add(self: &Arc<Self>, profile: Profile) -> usize {
        let (number, mut nodes) = (NEXT.fetch_add(1, Relaxed), lock(&NODES));
        if number.is_multiple_of(256) {
            nodes.retain(|_, network| network.strong_count() > 0);
        }
        nodes.insert(number, Arc::downgrade(self));
        self.with(|state| state.add_node(number, profile))
    }

    /// The fabric that `SAFE_RDMA_SIM` asks for. The variable is read once.
    pub(crate) fn of_environment() -> Result<Option<Arc<Self>>> {
        static FABRIC: LazyLock<Result<Option<Arc<Network>>>> = LazyLock::new(|| {
            let Some(name) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) else { return Ok(None) };
            let profile = Profile::named(&name.to_string_lossy()).map_err(|error| {
                error.with_operation(format!("simulate the adapters that {VARIABLE} names"))
            })?;
            let network = Network::new();
            network
                .with(|state| (0..LAB_NODES).for_each(|number| _ = state.add_node(number, profile.clone())));
            Ok(Some(Arc::new(network)))
        });
        FABRIC.clone()
    }
}

impl State {
    fn add_node(&mut self, number: u32, profile: Profile) -> usize {
        self.nodes.push(Node::new(number, self.nodes.len(), profile));
        self.nodes.len() - 1
    }
}

impl View {
    /// The node that this thread has entered, or else the fabric of `SAFE_RDMA_SIM`.
    pub(crate) fn current() -> Result<Option<Self>> {
        match Self::entered() {
            None => Ok(Network::of_environment()?.map(|network| Self { network, home: None })),
            entered => Ok(entered),
        }
    }

    pub(super) fn entered() -> Option<Self> {
        ENTERED.with_borrow(|views| views.last().map(|(_, view)| view.clone()))
    }

    /// The fabric that has a device with this name.
    pub(crate) fn of_device(name: &str) -> Result<Option<Self>> {
        let number =
            Node::number_of_name(name).filter(|number| name.eq_ignore_ascii_case(&format!("sim{number}")));
        Self::of_node(number, || format!("open {name}"))
    }

    /// The fabric that has this address, from the thread's own node if that is in it.
    pub(crate) fn of_address(ip: IpAddr) -> Result<Option<Self>> {
        let Some(view) = Self::of_node(Node::owner_of_address(ip), || format!("use {ip}"))? else {
            return Ok(None);
        };
        Ok(Some(Self::entered().filter(|own| Arc::ptr_eq(&own.network, &view.network)).unwrap_or(view)))
    }

    /// The fabric of a node that a program has added. Once that is gone, its names still never mean the real host.
    fn of_node(number: Option<u32>, operation: impl FnOnce() -> String) -> Result<Option<Self>> {
        let Some(number) = number.filter(|number| (LAB_NODES..NEXT.load(Relaxed)).contains(number)) else {
            return Ok(None);
        };
        let network = lock(&NODES).get(&number).and_then(Weak::upgrade).ok_or_else(|| {
            Error::new(ErrorKind::NoDevice, operation(), "it was in a simulated fabric that has been dropped")
                .with_help("keep the `Fabric`, or one of its nodes, for as long as the test runs")
        })?;
        Ok(Some(Self { network, home: None }))
    }

    /// Makes it this thread's view, until the result is dropped.
    pub(crate) fn enter(&self) -> Entered {
        ENTERED.with_borrow_mut(|views| {
            let number = views.last().map_or(0, |&(last, _)| last + 1);
            views.push((number, self.clone()));
            Entered { number, _on_this_thread: PhantomData }
        })
    }

    /// The indexes of the nodes whose adapters the host has now.
    pub(super) fn adapters(&self, state: &State) -> Vec<usize> {
        let is_here =
            |&node: &usize| self.home.is_none_or(|home| home == node) && !state.nodes[node].unplugged;
        (0..state.nodes.len()).filter(is_here).collect()
    }
}

/// Takes a thread out of a view when it is dropped, in whatever order.
pub(crate) struct Entered {
    number: u64,
    _on_this_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(|views| {
            views.retain(|&(number, _)| number != self.number);
            if views.is_empty() {
                views.shrink_to_fit();
            }
        });
    }
}
