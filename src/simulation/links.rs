//! Faults of the link between two nodes, and the packets that sit in a delayed one.

use std::mem;

use super::completion::place;
use super::network::State;
use super::objects::Id;
use super::spans::{self, Span, Spans};
use super::work::Work;
use crate::sys::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkFault {
    /// Nothing passes.
    Cut,
    /// Requests are not sent, and use up no retries.
    Held,
    /// Nothing passes, but writes and the answers to reads are kept, and arrive when this ends.
    Delayed,
}

/// The indexes of two nodes, the lower one first.
pub(super) type Link = [usize; 2];

fn link([a, b]: [usize; 2]) -> Link {
    [a.min(b), a.max(b)]
}

/// A write, or the answer to a read, that sits in a delayed link.
pub(super) struct Captured {
    link: Link,
    requester: Id,
    responder: Id,
    /// Whether the requester keeps the request until it is acknowledged.
    reliable: bool,
    work: Work,
    bytes: Vec<u8>,
}

impl State {
    pub(super) fn has_fault(&self, ends: [usize; 2], fault: LinkFault) -> bool {
        self.link_faults.contains(&(link(ends), fault))
    }

    /// Starts or ends a fault between the nodes with these indexes.
    pub(crate) fn set_fault(&mut self, ends: [usize; 2], fault: LinkFault, on: bool) {
        let entry = (link(ends), fault);
        self.link_faults.retain(|&other| other != entry);
        self.link_faults.extend(on.then_some(entry));
        self.changed = true;
        if fault == LinkFault::Delayed && !on {
            self.deliver_captured(link(ends));
        }
    }

    /// The link that `work`, a request of queue pair `id`, has to cross, if that has `fault`.
    pub(super) fn faulty_link(&self, id: Id, work: &Work, fault: LinkFault) -> Option<Link> {
        if self.link_faults.is_empty() {
            return None;
        }
        let route = match work.destination {
            Some(destination) => *self.routes.get(destination.route)?,
            None => self.pairs[id].route,
        };
        let ends = [self.objects[id].node, self.nodes_named_by(route).next()?];
        self.has_fault(ends, fault).then(|| link(ends))
    }

    /// If the link of queue pair `id` is delayed, puts there the requests that it has not sent yet.
    pub(super) fn capture(&mut self, id: Id, oldest: &Work) {
        let Some(link) = self.faulty_link(id, oldest, LinkFault::Delayed) else { return };
        let pair = &self.pairs[id];
        let responder = pair.attributes.dest_qp_num;
        let is_its_peer = self.pairs.get(responder).is_some_and(|peer| {
            peer.attributes.dest_qp_num == id && link.contains(&self.objects[responder].node)
        });
        if !is_its_peer || self.has_fault(link, LinkFault::Cut) {
            return;
        }
        let (mut captured, mut sent) = (Vec::new(), pair.sent);
        let mut answered = self.captured.iter().filter(|it| it.requester == id && it.work.fetches()).count();
        let mut awaits_answer = pair.sends.works().take(sent).any(Work::fetches);
        for (work, segments, inline) in pair.sends.with_data().skip(sent) {
            if work.has_flag(IBV_SEND_FENCE) && awaits_answer {
                break;
            }
            awaits_answer |= work.fetches();
            let Some(local) = self.memory_of(pair.domain, segments, 0) else { break };
            let bytes = match work.remote_access() {
                IBV_ACCESS_REMOTE_WRITE if work.inline > 0 => Some(inline.copied().collect()),
                // SAFETY: the memory is the request's own, and valid by the invariant of `Region`.
                IBV_ACCESS_REMOTE_WRITE => Some(unsafe { copy_of(&local) }),
                // A responder answers a read only when it has carried out all the requests before it.
                IBV_ACCESS_REMOTE_READ if answered == sent => {
                    let source = self.open_to(responder, work, local.len);
                    answered += usize::from(source.is_some());
                    // SAFETY: it was reached through a key, so it is valid by the invariant of `Region`,
                    // and its owner uses atomics.
                    source.map(|source| unsafe { copy_of(&source) })
                }
                _ => None,
            };
            let (reliable, work) = (pair.transport == IBV_QPT_RC, *work);
            captured.extend(bytes.map(|bytes| Captured {
                link,
                requester: id,
                responder,
                reliable,
                work,
                bytes,
            }));
            sent += 1;
        }
        self.pairs[id].sent = sent;
        self.captured.append(&mut captured);
    }

    /// Whether a queue pair still exists, and takes packets.
    fn is_working(&self, id: Id) -> bool {
        self.pairs.get(id).is_some_and(|pair| pair.is_receiving() && !self.node_of(id).unplugged)
    }

    /// The `len` bytes that `work` names, if `responder` would carry it out now.
    fn open_to(&self, responder: Id, work: &Work, len: usize) -> Option<Spans> {
        let access = work.remote_access();
        if !self.is_working(responder) || access & !self.pairs[responder].attributes.qp_access_flags != 0 {
            return None;
        }
        self.reach_remotely(responder, work.remote_key, work.remote_address, len as u64, access)
            .map(Spans::exposed)
    }

    /// Lets the packets in `link` arrive, in the order in which they were sent.
    fn deliver_captured(&mut self, link: Link) {
        let arriving: Vec<_>;
        (arriving, self.captured) = mem::take(&mut self.captured).into_iter().partition(|it| it.link == link);
        for packet in arriving {
            match packet.work.fetches() {
                _ if self.has_fault(link, LinkFault::Cut) => {}
                true => self.land_answer(packet),
                false => self.land_write(packet),
            }
            while let Some(responder) = self.stopping.pop() {
                self.stop(responder);
            }
        }
        for id in self.pairs.ids(|_, pair| pair.sent > 0) {
            let oldest = self.pairs[id].sends.front();
            if oldest.is_none_or(|work| self.faulty_link(id, &work, LinkFault::Delayed).is_none()) {
                self.pairs[id].sent = 0;
            }
        }
    }

    fn land_write(&mut self, Captured { requester, responder, reliable, work, mut bytes, .. }: Captured) {
        // A requester that still has the request carries it out in the usual way, so that it happens once.
        if reliable && self.is_working(requester) || !self.is_working(responder) {
            return;
        }
        match self.open_to(responder, &work, bytes.len()) {
            // SAFETY: the target was reached through a key that allows this, so it is valid by the invariant
            // of `Region`, and its owner uses atomics. The bytes are ours.
            Some(target) => unsafe { spans::copy(&target, &Spans::one(Span::of(&mut bytes))) },
            None => _ = self.refuse(responder, IBV_WC_REM_ACCESS_ERR),
        }
    }

    fn land_answer(&mut self, Captured { requester: id, responder, work, mut bytes, .. }: Captured) {
        // Answers are captured for the oldest requests only, and a failure ends them all. So while the
        // queue pair works, this read is its oldest request.
        if !self.is_working(id) {
            return;
        }
        let Ok(sink) = self.local_memory(id, &work) else { return self.fail_send(id, IBV_WC_LOC_PROT_ERR) };
        let carried =
            if work.has_flag(IBV_SEND_SIGNALED) { self.node_of(id).profile.copied_by_poll } else { 0 };
        // SAFETY: the sink is the request's own, and valid by the invariant of `Region`. The bytes are ours.
        let data = unsafe { place(&sink, &Spans::one(Span::of(&mut bytes)), carried) };
        self.count_request(id, responder);
        self.finish_send(id, IBV_WC_SUCCESS, sink.len, data);
    }
}

/// The bytes of `memory`.
///
/// # Safety
/// As for the source of [`spans::copy`].
unsafe fn copy_of(memory: &Spans) -> Vec<u8> {
    let mut bytes = vec![0; memory.len];
    // SAFETY: the caller's promise, and `bytes` is ours.
    unsafe { spans::copy(&Spans::one(Span::of(&mut bytes)), memory) };
    bytes
}
