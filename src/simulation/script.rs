//! A fabric that does nothing until a test tells it to, fails calls by count, and watches its caller closely.
//!
//! The engine calls the methods here at fixed places. They do nothing on a fabric without a script.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Answer;
use super::completion::Entry;
use super::faults::Call;
use super::memory::key_of;
use super::network::State;
use super::objects::Id;
use super::profile::Windows;
use super::work::{Work, WorkQueue};
use crate::sys::*;

/// What a test sets and reads.
#[derive(Debug, Default)]
pub struct Script {
    /// How many calls that make something or advance a queue pair succeed, before one fails with `ENOSPC`.
    pub creations_left: Option<usize>,
    /// The same for destroying, with `EIO`. The object that it strikes can never be destroyed.
    pub destructions_left: Option<usize>,
    pub post_failure: Option<PostFailure>,
    /// Whether a stopped queue pair flushes only step by step.
    pub slow_flush: bool,
    /// Whether a queue pair cannot be stopped.
    pub refuses_stop: bool,
    /// The `IBV_ODP_SUPPORT_*` operations that the adapter lacks: for connections, and for datagrams.
    pub unpaged: [u32; 2],
    /// The key of every new window.
    pub window_key: Option<u32>,
    /// How often events are read until a stopped queue pair flushes one more shared receive, and says that it
    /// was the last.
    pub last_receive_lag: u64,
    /// The private data of the peer that accepts every connection.
    pub peer_data: Vec<u8>,
    /// Gives the values of the fields that a failed completion does not have.
    pub unwritten: Option<fn() -> u32>,

    /// How many requests were taken for a send queue.
    pub posted: usize,
    /// How many calls there were of `ibv_post_send`, `ibv_wr_start`, `rdma_accept` and `rdma_get_devices`.
    pub chains: usize,
    pub batches: usize,
    pub accepted: usize,
    pub device_lists: usize,

    /// The connection ids of the events that were read and not acknowledged.
    pub(super) unacknowledged: Vec<Id>,
    /// The time of the last completion.
    pub(super) clock: Option<Instant>,
    stuck: Vec<Id>,
    /// The regions and the address handle of each request that was ever posted, by its id.
    named: HashMap<u64, Vec<Id>>,
}

/// A post that is to fail with `code`, after `accepted` more requests.
#[derive(Clone, Copy, Debug)]
pub struct PostFailure {
    pub accepted: usize,
    pub manner: Manner,
    pub code: i32,
}

/// How providers fail a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// It stops at the request, and names it.
    NamesIt,
    /// It stops there, and names none.
    SaysNothing,
    /// It posts everything, and names none.
    PostsAll,
    /// It posts everything, and names a request that is not in the chain.
    NamesAStranger,
}

/// A moment inside a call, at which the fabric is not locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforePoll,
    AfterPoll,
    AfterConnectionEvent,
    BeforeEventChannel,
}

thread_local! {
    /// Runs at each [`Moment`] of this thread.
    pub(crate) static OBSERVER: Cell<Option<fn(Moment)>> = const { Cell::new(None) };
    /// Whether this thread has a batch or an extended poll open. A provider holds its lock meanwhile.
    pub(super) static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn reach(moment: Moment) {
    if let Some(observer) = OBSERVER.get() {
        observer(moment);
    }
}

/// Counts down, and fails with `errno` once when nothing is left.
fn count_down(left: &mut Option<usize>, errno: i32) -> Answer {
    let strikes = *left == Some(0);
    *left = left.and_then(|left| left.checked_sub(1));
    if strikes { Err(errno) } else { Ok(()) }
}

impl Script {
    /// The failure that strikes one of the next `count` requests.
    pub(super) fn fails_post(&mut self, count: usize) -> Option<PostFailure> {
        let failure = self.post_failure.take()?;
        self.post_failure =
            failure.accepted.checked_sub(count).map(|accepted| PostFailure { accepted, ..failure });
        self.post_failure.is_none().then_some(failure)
    }

    /// Gives a completion its time, one tick after the last, and spoils what it does not have.
    pub(super) fn finish_entry(&mut self, entry: &mut Entry) {
        self.clock = self.clock.map(|time| time + Duration::from_nanos(1));
        entry.time = entry.time.and(self.clock);
        let completion = &mut entry.completion;
        if let Some(any) = self.unwritten.filter(|_| completion.status != IBV_WC_SUCCESS) {
            (completion.opcode, completion.byte_len, completion.wc_flags) = (any(), any(), any());
        }
    }
}

impl State {
    /// Holds every request from now on. The first completion's time is one tick after `clock`.
    pub(crate) fn start_script(&mut self, clock: Instant) {
        self.script = Some(Script { clock: Some(clock), ..Script::default() });
        self.set_held(true);
    }

    /// Runs `change` on the script, if there is one.
    pub(crate) fn scripted<T>(&mut self, change: impl FnOnce(&mut Script) -> T) -> Option<T> {
        self.script.as_mut().map(change)
    }

    /// Notes a violation of `rule` unless it `holds`.
    pub(super) fn require(&mut self, holds: bool, rule: &'static str) {
        if !holds {
            self.violation(0, rule);
        }
    }

    /// Comes before every call. What would hang is a violation instead.
    pub(super) fn watch_call(&mut self, destroyed: Option<Id>) {
        if self.script.is_some() {
            self.require(!HOLDS_LOCK.get(), "no other call is made while a batch or a poll is open");
            let events = destroyed.map_or(0, |id| std::mem::take(&mut self.objects[id].unacknowledged));
            self.require(events == 0, "an object's events are acknowledged before it is destroyed");
        }
    }

    /// Counts `call`, and fails it if its turn has come.
    pub(super) fn count_call(&mut self, call: Call) -> Answer {
        let Some(script) = &mut self.script else { return Ok(()) };
        script.accepted += usize::from(call == Call::Accept);
        match call {
            Call::Destroy | Call::Deregister => count_down(&mut script.destructions_left, libc::EIO),
            Call::Post | Call::PostReceive | Call::Poll | Call::Bind | Call::Connect | Call::Accept => Ok(()),
            Call::ModifyQueuePair => Ok(()),
            _ => count_down(&mut script.creations_left, libc::ENOSPC),
        }
    }

    /// As [`count_call`](Self::count_call), for moving a queue pair to `state`.
    pub(super) fn count_change(&mut self, state: u32) -> Answer {
        let change = |script: &mut Script| match state {
            IBV_QPS_ERR if script.refuses_stop => Err(libc::EIO),
            IBV_QPS_ERR => Ok(()),
            _ => count_down(&mut script.creations_left, libc::ENOSPC),
        };
        self.scripted(change).unwrap_or(Ok(()))
    }

    /// Comes before requests are added to a work queue of `domain`.
    pub(super) fn watch_post(&mut self, domain: Id, staged: &WorkQueue) {
        if self.script.is_none() {
            return;
        }
        let mut segments = staged.all_segments();
        for work in staged.works() {
            let mut named = Vec::from_iter(work.destination.map(|to| to.route));
            for &ibv_sge { addr, length, lkey } in segments.by_ref().take(work.segments) {
                let is_registered = self.reach_region(domain, lkey, addr, length.into(), 0).is_some();
                self.require(is_registered, "a segment lies in its region");
                named.push(lkey / key_of(1));
            }
            self.scripted(|script| script.named.insert(work.id, named));
        }
    }

    /// As [`watch_post`](Self::watch_post), for the send queue of queue pair `id`.
    pub(super) fn watch_sends(&mut self, id: Id, staged: &WorkQueue) {
        let Some(()) = self.scripted(|script| script.posted += staged.len()) else { return };
        let has_windows = self.node_of(id).profile.windows != Windows::Absent;
        for work in staged.works() {
            let is_for_window = matches!(work.opcode, IBV_WR_BIND_MW | IBV_WR_LOCAL_INV);
            self.require(has_windows || !is_for_window, "only an adapter with windows binds or invalidates");
            // Only its completion says that its address handle may go.
            self.require(
                work.destination.is_none() || work.has_flag(IBV_SEND_SIGNALED),
                "a datagram is signalled",
            );
        }
        self.watch_post(self.pairs[id].domain, staged);
    }

    /// Comes before object `id` is destroyed, and passes on whether that may `begin`.
    pub(super) fn watch_destroy(&mut self, id: Id, begin: Answer) -> Answer {
        let Some(script) = self.script.as_ref().filter(|_| !self.node_of(id).unplugged) else { return begin };
        let queues = self.pairs.iter().flat_map(|(_, pair)| [&pair.sends, &pair.receives]);
        let queues = queues.chain(self.shared_queues.iter().map(|(_, shared)| &shared.receives));
        let entries = self.completion_queues.iter().flat_map(|(_, queue)| &queue.entries);
        let unpolled = entries.filter(|entry| self.pairs.get(entry.completion.qp_num).is_some());
        let is_named = queues
            .flat_map(|queue| queue.works().map(|work| work.id))
            .chain(unpolled.map(|entry| entry.completion.wr_id))
            .any(|request| script.named[&request].contains(&id));
        let binds_it = |work: &Work| work.bind.is_some_and(|(window, _)| window == id);
        let is_being_bound = self
            .pairs
            .iter()
            .any(|(_, pair)| pair.state() != IBV_QPS_ERR && pair.sends.works().any(binds_it));
        let answer = if script.stuck.contains(&id) { Err(libc::EIO) } else { begin };
        self.require(!is_named, "a region or an address handle stays until its requests have been polled");
        self.require(!is_being_bound, "a window stays while a running queue pair has yet to bind it");
        self.scripted(|script| script.stuck.extend(answer.is_err().then_some(id)));
        answer
    }

    /// Comes before connection id `id` is moved or destroyed.
    pub(super) fn watch_id(&mut self, id: Id) {
        let is_awaited = self.scripted(|script| script.unacknowledged.contains(&id)) == Some(true);
        self.require(!is_awaited, "an id's events are acknowledged before it is moved or destroyed");
    }

    /// Comes before an asynchronous event is read, and holds that of a last receive back.
    pub(super) fn delay_event(&mut self, next: Option<(u32, Id)>) -> Answer {
        if let (Some((IBV_EVENT_QP_LAST_WQE_REACHED, pair)), Some(script)) = (next, &mut self.script)
            && script.last_receive_lag > 0
        {
            script.last_receive_lag -= 1;
            if script.last_receive_lag > 0 {
                return Err(libc::EAGAIN);
            }
            self.finish_receive(pair, IBV_WC_WR_FLUSH_ERR, ibv_wc::default(), None, false);
        }
        Ok(())
    }
}
