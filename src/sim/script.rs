//! An adapter that a test steers step by step. It is for this crate's own tests, and **outside the
//! compatibility promise**: any release may change it.
//!
//! Its methods panic if what they name does not exist. Queue pairs are named by their numbers.

use std::net::Ipv6Addr;
use std::ops::Range;
use std::time::Duration;

use super::{Adapter, Fabric, Node};
use crate::simulation::script::OBSERVER;
pub use crate::simulation::script::{Manner, Moment, PostFailure, Script};
pub use crate::simulation::{Profile, Protocol, Seen, Windows};
use crate::sys;

/// A fabric of one adapter, which carries nothing out by itself. Every connection that it asks for is accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scripted {
    pub fabric: Fabric,
    pub node: Node,
}

/// What the adapter says about itself.
#[derive(Debug)]
pub struct Description<'a> {
    pub profile: &'a mut Profile,
    pub lid: &'a mut u16,
    /// Each used slot's address and `ibv_gid_type`.
    pub gids: &'a mut [Option<(Ipv6Addr, u32)>],
    /// Its folder in sysfs, whose removal stands for its own.
    pub folder: &'a mut String,
}

impl Scripted {
    /// Timestamps count the completions, from 1001.
    ///
    /// # Safety
    /// Soundness rests on what an adapter reports. The caller makes this one report nothing as over while a
    /// peer can still do it, and raises no device event that would name an object.
    pub unsafe fn new(adapter: Adapter) -> Self {
        let fabric = Fabric::new();
        fabric.0.with(|state| state.start_script(fabric.0.started + Duration::from_nanos(1000)));
        Self { node: fabric.add(adapter), fabric }
    }

    pub fn script<T>(&self, change: impl FnOnce(&mut Script) -> T) -> T {
        self.fabric.0.with(|state| state.scripted(change)).expect("it was made with a script")
    }

    pub fn describe<T>(&self, change: impl FnOnce(Description<'_>) -> T) -> T {
        self.fabric.0.with(|state| {
            let node = &mut state.nodes[0];
            let (profile, lid, folder) = (&mut node.profile, &mut node.lid, &mut node.folder);
            change(Description { profile, lid, gids: &mut node.gids, folder })
        })
    }

    /// Ends the oldest request of `pair` with `status`, or as flushed. A read gets bytes of `fill`.
    pub fn execute(&self, pair: u32, status: u32, fill: u8) -> Option<(u32, Seen)> {
        self.fabric.0.with(|state| state.execute_step(pair, status, fill))
    }

    /// Ends the oldest receive of `pair` with `message`, and reports it as `arrival`. Returns its status.
    pub fn deliver(&self, pair: u32, arrival: sys::ibv_wc, mut message: Vec<u8>) -> Option<u32> {
        self.fabric.0.with(|state| state.deliver_step(pair, arrival, &mut message))
    }

    /// Queues an `rdma_cm_event_type` for the newest connection id.
    pub fn raise_connection_event(&self, kind: u32) {
        self.fabric.0.with(|state| state.raise_connection_event(kind));
    }

    /// Queues an `ibv_event_type` on every context.
    pub fn raise_device_event(&self, kind: u32) {
        self.fabric.0.with(|state| state.raise_device_event(kind));
    }

    /// The addresses of each region in the process's own memory, and whether the adapter may write there.
    pub fn registered_memory(&self) -> Vec<(Range<usize>, bool)> {
        self.fabric.0.with(|state| state.registered_memory())
    }

    pub fn newest_pair(&self) -> u32 {
        self.fabric.0.with(|state| state.newest_pair()).expect("there is a queue pair")
    }

    /// The access flags of the newest region.
    pub fn newest_access(&self) -> u32 {
        self.fabric.0.with(|state| state.newest_access()).expect("there is a region")
    }

    /// What `ibv_modify_qp` has been given under the masks, over all steps.
    pub fn attributes(&self, pair: u32) -> sys::ibv_qp_attr {
        self.fabric.0.with(|state| state.attributes_of(pair))
    }

    /// The route of the `ibv_ah` with this `handle`.
    pub fn route(&self, handle: u32) -> sys::ibv_ah_attr {
        self.fabric.0.with(|state| state.route_of_handle(handle))
    }
}

/// Has this thread call `observer` at each [`Moment`].
pub fn observe(observer: Option<fn(Moment)>) {
    OBSERVER.set(observer);
}
