//! Completion queues and their channels.

use std::collections::VecDeque;
use std::time::Instant;

use super::Answer;
use super::faults::Call;
use super::network::State;
use super::objects::Id;
use super::signal::Signal;
use super::spans::{self, Span, Spans};
use crate::sys;

/// The bytes of one entry in an adapter's own form.
const ENTRY_SIZE: u64 = 64;
/// The most that any profile delivers inside a completion.
const MOST_COPIED: usize = 64;

pub(super) struct Channel {
    /// The queues that have fired.
    fired: VecDeque<Id>,
    pub(super) signal: Signal,
}

pub(super) struct CompletionQueue {
    pub(super) channel: Option<Id>,
    pub(super) entries: VecDeque<Entry>,
    capacity: usize,
    armed: Option<Arming>,
    timestamps: bool,
}

/// Which completions make an armed queue fire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arming {
    Any,
    Solicited,
}

pub(super) struct Entry {
    pub(super) completion: sys::ibv_wc,
    pub(super) time: Option<Instant>,
    /// The slots of a work queue that polling it frees.
    pub(super) frees: Slots,
    pub(super) data: Option<CarriedData>,
}

#[derive(Clone, Copy)]
pub(super) enum Slots {
    Sends(usize),
    Receive,
    SharedReceive(Id),
}

/// Bytes that travel in a completion.
///
/// Invariant: `target` is memory of the request that the completion ends. The caller of libibverbs keeps
/// that valid until the completion is polled, or the queue pair destroyed.
pub(super) struct CarriedData {
    target: Span,
    bytes: [u8; MOST_COPIED],
}

/// Copies `from` into `to`. If that is at most `most` bytes into one place, they are returned instead.
///
/// # Safety
/// As for [`spans::copy`]. `to` is the memory of the request whose completion gets the result.
pub(super) unsafe fn place(to: &Spans, from: &Spans, most: usize) -> Option<CarriedData> {
    let is_short = (1..=most.min(MOST_COPIED)).contains(&from.len);
    let first = to.parts().first().filter(|first| is_short && first.len >= from.len);
    let mut carried =
        first.map(|&first| CarriedData { target: Span { len: from.len, ..first }, bytes: [0; MOST_COPIED] });
    // SAFETY: the caller's promise, and the array is ours.
    unsafe {
        match &mut carried {
            Some(carried) => spans::copy(&Spans::one(Span::of(&mut carried.bytes)), from),
            None => spans::copy(to, from),
        }
    }
    carried
}

impl State {
    pub(super) fn make_channel(&mut self, context: Id) -> Answer<Id> {
        let signal = Signal::new()?;
        let id = self.add_object(Call::MakeChannel, &[context], 0)?;
        self.channels.insert(id, Channel { fired: VecDeque::with_capacity(16), signal });
        Ok(id)
    }

    pub(super) fn destroy_channel(&mut self, id: Id) -> Answer {
        // It is only a descriptor, which closes on a device that is gone, too.
        match self.node_of(id).unplugged {
            true => self.discard_under(id),
            false => self.begin_destroy(id, Call::Destroy)?,
        }
        self.remove_object(id);
        self.channels.remove(id);
        Ok(())
    }

    /// The address of the C struct of the next queue that has fired. Destroying that waits until the
    /// event is acknowledged.
    pub(super) fn next_fired(&mut self, id: Id) -> Answer<usize> {
        let (unplugged, channel) = (self.node_of(id).unplugged, &mut self.channels[id]);
        let queue = channel.fired.pop_front().ok_or(if unplugged { libc::EIO } else { libc::EAGAIN })?;
        channel.signal.set_raised(unplugged || !channel.fired.is_empty());
        self.objects[queue].unacknowledged += 1;
        Ok(self.objects[queue].raw)
    }

    pub(super) fn make_completion_queue(
        &mut self,
        context: Id,
        capacity: u32,
        channel: Option<Id>,
        timestamps: bool,
    ) -> Answer<Id> {
        self.check_capacity(context, capacity)?;
        let parents: Vec<_> = [context].into_iter().chain(channel).collect();
        let id = self.add_object(Call::MakeCompletionQueue, &parents, u64::from(capacity) * ENTRY_SIZE)?;
        let (entries, capacity) = (VecDeque::with_capacity(capacity as usize), capacity as usize);
        self.completion_queues
            .insert(id, CompletionQueue { channel, entries, capacity, armed: None, timestamps });
        Ok(id)
    }

    fn check_capacity(&mut self, object: Id, capacity: u32) -> Answer {
        if (1..=self.node_of(object).profile.most_completions).contains(&capacity) {
            return Ok(());
        }
        Err(self.violation(libc::EINVAL, "a completion queue's size is within the limit"))
    }

    pub(super) fn resize_completion_queue(&mut self, id: Id, capacity: u32) -> Answer {
        self.begin(self.objects[id].node, Call::MakeCompletionQueue)?;
        self.check_capacity(id, capacity)?;
        let queue = &mut self.completion_queues[id];
        let Some(spare) = (capacity as usize).checked_sub(queue.entries.len()) else {
            return Err(self.violation(libc::EINVAL, "a completion queue is resized to hold what it has"));
        };
        queue.entries.reserve(spare);
        queue.capacity = capacity as usize;
        Ok(())
    }

    pub(super) fn destroy_completion_queue(&mut self, id: Id) -> Answer {
        self.destroy_object(id, Call::Destroy)?;
        if let Some(channel) = self.completion_queues.remove(id).and_then(|queue| queue.channel) {
            let channel = &mut self.channels[channel];
            channel.fired.retain(|&queue| queue != id);
            channel.signal.set_raised(!channel.fired.is_empty());
        }
        Ok(())
    }

    pub(super) fn arm(&mut self, id: Id, arming: Arming) -> Answer {
        let queue = &mut self.completion_queues[id];
        if queue.channel.is_none() {
            return Err(self.violation(libc::EINVAL, "only a queue with a channel is armed"));
        }
        queue.armed = Some(if queue.armed == Some(Arming::Any) { Arming::Any } else { arming });
        Ok(())
    }

    /// Adds an entry to queue `id`.
    pub(super) fn report(&mut self, id: Id, mut entry: Entry, solicited: bool) {
        let (queue, failed) =
            (&mut self.completion_queues[id], entry.completion.status != sys::IBV_WC_SUCCESS);
        if queue.entries.len() == queue.capacity {
            self.violation(0, "a completion queue has room for every completion");
            return self.raise_event(sys::IBV_EVENT_CQ_ERR, id);
        }
        if failed {
            // Adapters leave these unwritten.
            let completion = &mut entry.completion;
            (completion.opcode, completion.byte_len, completion.wc_flags) = (u32::MAX, u32::MAX, u32::MAX);
        }
        entry.time = queue.timestamps.then(Instant::now);
        if let Some(script) = &mut self.script {
            script.finish_entry(&mut entry);
        }
        queue.entries.push_back(entry);
        let fires = queue.armed.take_if(|&mut arming| arming == Arming::Any || solicited || failed).is_some();
        if let Some(channel) = queue.channel.filter(|_| fires) {
            self.channels[channel].fired.push_back(id);
            self.channels[channel].signal.set_raised(true);
        }
    }

    /// Takes the oldest entry of queue `id`.
    pub(super) fn poll(&mut self, id: Id) -> Option<(sys::ibv_wc, Option<Instant>)> {
        let Entry { completion, time, frees, data } = self.completion_queues[id].entries.pop_front()?;
        if let Some(CarriedData { target, mut bytes }) = data {
            // SAFETY: the target is still the request's by the invariant, and the array is ours.
            unsafe { spans::copy(&Spans::one(target), &Spans::one(Span::of(&mut bytes))) };
        }
        match (frees, self.pairs.get_mut(completion.qp_num)) {
            (Slots::SharedReceive(queue), _) => self.shared_queues[queue].receives.used_slots -= 1,
            (Slots::Sends(count), Some(pair)) => pair.sends.used_slots -= count,
            (Slots::Receive, Some(pair)) => pair.receives.used_slots -= 1,
            (_, None) => {}
        }
        Some((completion, time))
    }

    /// Discards the entries of queue pair `pair` from queue `id`, or only what they refer to.
    pub(super) fn purge(&mut self, id: Id, pair: Id) {
        let keeps = self.node_of(id).profile.keeps_completions;
        self.completion_queues[id].entries.retain_mut(|entry| {
            if entry.completion.qp_num != pair {
                return true;
            }
            if let Slots::SharedReceive(queue) = entry.frees {
                self.shared_queues[queue].receives.used_slots -= 1;
            }
            (entry.frees, entry.data) = (Slots::Sends(0), None);
            keeps
        });
    }
}
