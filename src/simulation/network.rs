//! One fabric: its state, its lock, and its clock.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use super::cm::Cm;
use super::completion::{Channel, CompletionQueue};
use super::events::Context;
use super::links::{Captured, Link, LinkFault};
use super::memory::{Region, Window};
use super::node::Node;
use super::objects::{Id, Object, Table};
use super::queue_pair::{QueuePair, Route, SharedQueue};
use super::script::Script;
use crate::support::lock;

pub(crate) struct Network {
    state: Mutex<State>,
    /// Notified when an event is acknowledged.
    pub(super) acknowledged: Condvar,
    /// When the adapters' clocks started.
    pub(crate) started: Instant,
}

/// Everything about a fabric. Each file adds the methods for its own subject.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) nodes: Vec<Node>,
    /// Whether requests wait in the network.
    pub(super) held: bool,
    pub(super) link_faults: Vec<(Link, LinkFault)>,
    /// What sits in the delayed links, oldest first.
    pub(super) captured: Vec<Captured>,
    /// The rules of libibverbs that were broken. Only a fault in this crate can add one.
    pub(crate) violations: Vec<&'static str>,
    pub(super) script: Option<Script>,

    pub(super) last_id: u32,
    /// What all verbs objects have. The tables below have the rest, under the same ids.
    pub(super) objects: Table<Object>,
    pub(super) contexts: Table<Context>,
    pub(super) regions: Table<Region>,
    pub(super) windows: Table<Window>,
    pub(super) channels: Table<Channel>,
    pub(super) completion_queues: Table<CompletionQueue>,
    pub(super) shared_queues: Table<SharedQueue>,
    pub(super) pairs: Table<QueuePair>,
    pub(super) routes: Table<Route>,
    pub(super) cm: Cm,

    /// The queue pairs whose oldest request has to wait.
    pub(super) waiting: Vec<Id>,
    /// The responders that the request under way has stopped. It gets its status before they are flushed,
    /// since a queue pair can be its own responder.
    pub(super) stopping: Vec<Id>,
    /// Whether something has changed that may let a request or a connection message through.
    pub(super) changed: bool,
    /// When each waiting queue pair or connection id gives up.
    deadlines: BTreeMap<Id, Instant>,
}

impl Network {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::default(), acknowledged: Condvar::new(), started: Instant::now() }
    }

    /// Runs `call` on the state, after what is due by the clock and before the work that it makes possible.
    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        self.with_acknowledged(None, call)
    }

    /// As [`with`](Self::with), but first waits until every event read about `object` is acknowledged.
    pub(super) fn with_acknowledged<T>(&self, object: Option<Id>, call: impl FnOnce(&mut State) -> T) -> T {
        let unacknowledged =
            |state: &mut State| object.is_some_and(|id| state.objects[id].unacknowledged > 0);
        let mut state = lock(&self.state);
        state.watch_call(object);
        let state = self.acknowledged.wait_while(state, unacknowledged);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if !state.deadlines.is_empty() {
            state.expire(Some(Instant::now()));
        }
        let result = call(&mut state);
        state.catch_up();
        result
    }
}

impl State {
    /// Whether packets pass between two nodes.
    pub(super) fn linked(&self, a: usize, b: usize) -> bool {
        let is_blocked = self.has_fault([a, b], LinkFault::Cut) || self.has_fault([a, b], LinkFault::Delayed);
        let (a, b) = (&self.nodes[a], &self.nodes[b]);
        a.profile.protocol == b.profile.protocol && !a.unplugged && !b.unplugged && !is_blocked
    }

    /// Notes that the caller broke `rule`, and returns the errno for it.
    pub(super) fn violation(&mut self, errno: i32, rule: &'static str) -> i32 {
        if !self.violations.contains(&rule) {
            self.violations.push(rule);
        }
        errno
    }

    /// Sets or removes the deadline of a queue pair or a connection id. Whoever sleeps on its descriptors
    /// is woken then, and that thread's next call does the work.
    pub(super) fn set_deadline(&mut self, owner: Id, deadline: Option<Instant>) {
        let before = match deadline {
            Some(deadline) => self.deadlines.insert(owner, deadline),
            None => self.deadlines.remove(&owner),
        };
        if before == deadline {
            return;
        }
        let Some(pair) = self.pairs.get(owner) else { return self.cm.set_alarm(owner, deadline) };
        for queue in [pair.send_queue, pair.receive_queue] {
            if let Some(channel) = self.completion_queues[queue].channel {
                self.channels[channel].signal.set_alarm(owner, deadline);
            }
        }
    }

    pub(super) fn deadline(&self, owner: Id) -> Option<Instant> {
        self.deadlines.get(&owner).copied()
    }

    /// Ends the waits that have run out by `now`; with `None`, all that have a deadline.
    pub(crate) fn expire(&mut self, now: Option<Instant>) {
        let is_due = |deadline: Instant| now.is_none_or(|now| deadline <= now);
        while let Some((&owner, _)) =
            self.deadlines.iter().filter(|(_, at)| is_due(**at)).min_by_key(|(_, at)| **at)
        {
            self.set_deadline(owner, None);
            if self.pairs.get(owner).is_some() {
                self.give_up_request(owner)
            } else {
                self.give_up_connecting(owner)
            }
        }
        self.catch_up();
    }

    fn catch_up(&mut self) {
        while mem::take(&mut self.changed) {
            self.deliver_messages();
            self.run_waiting();
        }
    }
}
