//! The steps of a script: a test plays the wire and the peer, one request at a time.

use std::ops::Range;

use super::c::write_route;
use super::completion::{CarriedData, place};
use super::memory::Region;
use super::network::State;
use super::objects::Id;
use super::spans::{self, Span, Spans};
use crate::sys::*;

/// A request as the adapter carried it out.
#[derive(Debug)]
pub struct Seen {
    pub opcode: u32,
    pub flags: u32,
    pub remote_key: u32,
    /// Its immediate data, or 0.
    pub word: u32,
    /// For a bind, the access flags of the region under the window.
    pub bound_over: Option<u32>,
    data: Vec<u8>,
}

impl Seen {
    /// What it sent or fetched. Another device's memory reads as zeroes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn is_signaled(&self) -> bool {
        self.flags & IBV_SEND_SIGNALED != 0
    }
}

impl State {
    /// Ends the oldest request of queue pair `id` with `status`, or as flushed, and returns which. What it
    /// fetches is bytes of `fill`. It moves its data even if it fails.
    pub(crate) fn execute_step(&mut self, id: Id, status: u32, fill: u8) -> Option<(u32, Seen)> {
        let work = self.pairs[id].sends.front()?;
        let status = if self.pairs[id].state() == IBV_QPS_ERR { IBV_WC_WR_FLUSH_ERR } else { status };
        let local = self.local_memory(id, &work).ok();
        let local = self.require_memory(local);
        let (mut data, mut carried) = (vec![0; local.len], None);
        if work.fetches() {
            data.fill(fill);
            carried = self.fill(
                id,
                &local,
                &mut data,
                status == IBV_WC_SUCCESS && work.has_flag(IBV_SEND_SIGNALED),
            );
        } else {
            // SAFETY: the memory is the request's own, and valid by the invariant of `Region` unless it is ours.
            unsafe { spans::copy(&Spans::one(Span::of(&mut data)), &local) };
        }
        self.finish_send(id, status, local.len, carried);
        if status != IBV_WC_SUCCESS {
            self.stop(id);
        }
        let region = work.bind.and_then(|(_, binding)| self.regions.get(binding.region));
        let bound_over = region.map(|region| region.grant.access);
        let word = if work.has_immediate() { u32::from_be(work.word) } else { 0 };
        Some((
            status,
            Seen {
                opcode: work.opcode,
                flags: work.flags,
                remote_key: work.remote_key,
                word,
                bound_over,
                data,
            },
        ))
    }

    /// Ends the oldest receive of queue pair `id` with `message`, and returns its status. The completion is
    /// `arrival`, unless the queue pair has stopped or the message is too long.
    pub(crate) fn deliver_step(&mut self, id: Id, arrival: ibv_wc, message: &mut [u8]) -> Option<u32> {
        let (is_stopped, (domain, receives)) = (self.pairs[id].state() == IBV_QPS_ERR, self.receives_of(id));
        if receives.len() == 0 || is_stopped && self.pairs[id].shared.is_some() {
            return None;
        }
        let room = self.front_memory(domain, receives, IBV_ACCESS_LOCAL_WRITE);
        let room = self.require_memory(room);
        let status = match arrival.status {
            _ if is_stopped => IBV_WC_WR_FLUSH_ERR,
            _ if message.len() > room.len => IBV_WC_LOC_LEN_ERR,
            status => status,
        };
        let carried = self.fill(id, &room, message, status == IBV_WC_SUCCESS);
        self.finish_receive(id, status, arrival, carried, false);
        if status != IBV_WC_SUCCESS {
            self.stop(id);
        }
        Some(status)
    }

    fn require_memory(&mut self, memory: Option<Spans>) -> Spans {
        self.require(memory.is_some(), "a request's regions allow it until it is over");
        memory.unwrap_or_else(Spans::new)
    }

    /// Puts `bytes` in `room`, the memory of the oldest request of a queue of `id`, or in its completion if it
    /// `completes` with success.
    fn fill(&mut self, id: Id, room: &Spans, bytes: &mut [u8], completes: bool) -> Option<CarriedData> {
        let most = if completes { self.node_of(id).profile.copied_by_poll } else { 0 };
        let is_on_device = room.parts().iter().any(|part| part.address == 0);
        let is_copied = (1..=most).contains(&bytes.len());
        self.require(!(is_on_device && is_copied), "a poll never has to copy into another device's memory");
        // SAFETY: the room is the request's own, and valid by the invariant of `Region`.
        unsafe { place(room, &Spans::one(Span::of(bytes)), most) }
    }

    /// The addresses of each region in the process's own memory, and whether the adapter may write there.
    pub(crate) fn registered_memory(&self) -> Vec<(Range<usize>, bool)> {
        let own =
            self.regions.iter().filter(|&(id, region)| region.memory != 0 && !self.node_of(id).unplugged);
        own.map(|(_, &Region { memory, grant, .. })| {
            (memory..memory + grant.len as usize, grant.access & IBV_ACCESS_LOCAL_WRITE != 0)
        })
        .collect()
    }

    /// Gives every context an event of `kind`, about its device.
    pub(crate) fn raise_device_event(&mut self, kind: u32) {
        self.contexts.ids(|_, _| true).into_iter().for_each(|context| self.raise_event(kind, context));
    }

    pub(crate) fn newest_pair(&self) -> Option<Id> {
        self.pairs.iter().last().map(|(id, _)| id)
    }

    pub(crate) fn newest_access(&self) -> Option<u32> {
        self.regions.iter().last().map(|(_, region)| region.grant.access)
    }

    pub(crate) fn attributes_of(&self, pair: Id) -> ibv_qp_attr {
        self.pairs[pair].attributes
    }

    pub(crate) fn route_of_handle(&self, handle: Id) -> ibv_ah_attr {
        write_route(self.routes[handle])
    }
}
