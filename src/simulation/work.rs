//! Work requests, and the queues that hold them without allocating.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;

use super::memory::Binding;
use super::objects::Id;
use crate::sys;

/// One request or receive. Its segments and its inline data lie beside it in its queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub(super) id: u64,
    pub(super) opcode: u32,
    pub(super) flags: u32,
    pub(super) remote_address: u64,
    pub(super) remote_key: u32,
    /// Immediate data in network order, or a key to bind or invalidate.
    pub(super) word: u32,
    /// Of an atomic: what to compare or add, and what to swap in.
    pub(super) operands: [u64; 2],
    pub(super) destination: Option<Destination>,
    /// Of a bind: the window, and what it is to open.
    pub(super) bind: Option<(Id, Binding)>,
    /// How many segments and inline bytes it has. The queue counts them.
    pub(super) segments: usize,
    pub(super) inline: usize,
}

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub(super) route: Id,
    pub(super) number: u32,
    pub(super) queue_key: u32,
}

impl Work {
    pub(super) fn has_flag(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self.opcode, sys::IBV_WR_ATOMIC_CMP_AND_SWP | sys::IBV_WR_ATOMIC_FETCH_AND_ADD)
    }

    /// Whether data flows back.
    pub(super) fn fetches(&self) -> bool {
        self.is_atomic() || self.opcode == sys::IBV_WR_RDMA_READ
    }

    pub(super) fn has_immediate(&self) -> bool {
        matches!(self.opcode, sys::IBV_WR_SEND_WITH_IMM | sys::IBV_WR_RDMA_WRITE_WITH_IMM)
    }

    /// What it needs of the peer's memory; 0 for a send.
    pub(super) fn remote_access(&self) -> u32 {
        match self.opcode {
            sys::IBV_WR_RDMA_WRITE | sys::IBV_WR_RDMA_WRITE_WITH_IMM => sys::IBV_ACCESS_REMOTE_WRITE,
            sys::IBV_WR_RDMA_READ => sys::IBV_ACCESS_REMOTE_READ,
            _ if self.is_atomic() => sys::IBV_ACCESS_REMOTE_ATOMIC,
            _ => 0,
        }
    }

    /// The opcode of its own completion.
    pub(super) fn completion_opcode(&self) -> u32 {
        match self.opcode {
            sys::IBV_WR_RDMA_WRITE | sys::IBV_WR_RDMA_WRITE_WITH_IMM => sys::IBV_WC_RDMA_WRITE,
            sys::IBV_WR_RDMA_READ => sys::IBV_WC_RDMA_READ,
            sys::IBV_WR_ATOMIC_CMP_AND_SWP => sys::IBV_WC_COMP_SWAP,
            sys::IBV_WR_ATOMIC_FETCH_AND_ADD => sys::IBV_WC_FETCH_ADD,
            sys::IBV_WR_BIND_MW => sys::IBV_WC_BIND_MW,
            sys::IBV_WR_LOCAL_INV => sys::IBV_WC_LOCAL_INV,
            _ => sys::IBV_WC_SEND,
        }
    }
}

/// How much a work queue takes.
#[derive(Clone, Copy, Default)]
pub(super) struct Capacity {
    pub(super) depth: usize,
    pub(super) segments: usize,
    pub(super) inline: usize,
}

/// Requests that have not been carried out, oldest first.
pub(super) struct WorkQueue {
    pub(super) capacity: Capacity,
    /// A slot comes back only when a completion for it, or for a later request, is polled.
    pub(super) used_slots: usize,
    works: VecDeque<Work>,
    segments: VecDeque<sys::ibv_sge>,
    inline: VecDeque<u8>,
}

impl WorkQueue {
    pub(super) fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            used_slots: 0,
            works: VecDeque::with_capacity(capacity.depth),
            segments: VecDeque::with_capacity(capacity.depth * capacity.segments),
            inline: VecDeque::with_capacity(capacity.depth * capacity.inline),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.works.len()
    }

    pub(super) fn front(&self) -> Option<Work> {
        self.works.front().copied()
    }

    pub(super) fn works(&self) -> impl Iterator<Item = &Work> {
        self.works.iter()
    }

    /// Each request, with its segments and its inline data.
    pub(super) fn with_data(&self) -> impl Iterator<Item = (&Work, Iter<'_, sys::ibv_sge>, Iter<'_, u8>)> {
        let (mut segments, mut inline) = (0..0, 0..0);
        self.works.iter().map(move |work| {
            segments = segments.end..segments.end + work.segments;
            inline = inline.end..inline.end + work.inline;
            (work, self.segments.range(segments.clone()), self.inline.range(inline.clone()))
        })
    }

    /// The segments of every request, in order.
    pub(super) fn all_segments(&self) -> impl Iterator<Item = &sys::ibv_sge> {
        self.segments.iter()
    }

    /// The segments of the oldest request.
    pub(super) fn front_segments(&self) -> impl Iterator<Item = &sys::ibv_sge> {
        self.segments.iter().take(self.works.front().map_or(0, |work| work.segments))
    }

    /// The inline data of the oldest request.
    pub(super) fn front_inline(&mut self) -> &mut [u8] {
        &mut self.inline.make_contiguous()[..self.works.front().map_or(0, |work| work.inline)]
    }

    /// Appends a request, which has no data yet.
    pub(super) fn push(&mut self, work: Work) {
        self.works.push_back(Work { segments: 0, inline: 0, ..work });
    }

    /// The newest request.
    pub(super) fn back_mut(&mut self) -> Option<&mut Work> {
        self.works.back_mut()
    }

    /// Gives the newest request one more segment.
    pub(super) fn add_segment(&mut self, segment: sys::ibv_sge) {
        if let Some(work) = self.works.back_mut() {
            work.segments += 1;
            self.segments.push_back(segment);
        }
    }

    /// Gives the newest request more inline data.
    pub(super) fn add_inline(&mut self, bytes: &[u8]) {
        if let Some(work) = self.works.back_mut() {
            work.inline += bytes.len();
            self.inline.extend(bytes);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Work> {
        let work = self.works.pop_front()?;
        self.segments.drain(..work.segments);
        self.inline.drain(..work.inline);
        Some(work)
    }

    /// Takes over every request of `staged`.
    pub(super) fn append(&mut self, staged: &mut Self) {
        self.used_slots += staged.len();
        self.works.append(&mut staged.works);
        self.segments.append(&mut staged.segments);
        self.inline.append(&mut staged.inline);
    }

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}
