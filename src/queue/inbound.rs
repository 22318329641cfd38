//! The work of a receive queue: admits each receive, posts it, and gives it to the ring.

use std::mem;
use std::sync::Arc;

use super::core::PairCore;
use super::refusal::{poisoned, untaken};
use crate::completion::Completion;
use crate::error::{Action, Error, Rejected, Result};
use crate::inflight::{Done, Ring};
use crate::memory::PagedUse;
use crate::post::{DirectReceives, Failure, admit_paged, admit_receive, post_receive};
use crate::request::{Operation, Receive, Sink, WorkRequest};
use crate::sys::{self, provider};

/// Invariant: `ring` knows all that was posted to the receive queue of `core`, and nothing else
/// posts there; `direct` is that queue. Its depth is 0 if the queue pair has none. `segments` is below `MOST_RECEIVE_SEGMENTS`.
pub(super) struct Inbound {
    pub(super) ring: Ring,
    pub(super) segments: usize,
    pub(super) direct: Option<DirectReceives>,
    pub(super) core: Arc<PairCore>,
}

impl Inbound {
    #[inline(always)]
    pub(super) fn post<S: Sink>(
        &mut self,
        Receive { mut sink, tag }: Receive<S>,
    ) -> Result<(), Rejected<S::Returned>> {
        let header = self.ring.next_header();
        if header.is_some()
            && let Err(error) = admit_paged(&sink, PagedUse::DatagramReceive, self.core.context())
        {
            return Err(Rejected::new(error, sink.returned()));
        }
        let work = WorkRequest { operation: Operation::Receive, tag: Some(tag), ..WorkRequest::no_op() };
        let len = match admit_receive(&mut sink, self.core.domain().id(), self.segments) {
            Ok(len) if !self.ring.is_full() && self.ring.fits(&work, &sink) => len,
            refusal => {
                return Err(Rejected::new(refusal.err().unwrap_or_else(|| self.no_room()), sink.returned()));
            }
        };
        let (id, pair) = (self.ring.next_id(), self.core.raw());
        if let Some(direct) = &mut self.direct {
            // SAFETY: the sink was admitted, the ring is not full and takes the buffers, and their records fit.
            unsafe {
                direct.post(id, &sink, len);
                self.ring.push(id, &work, sink, 0, false);
            }
            return Ok(());
        }
        let needs_a_segment = len == 0 && self.core.context().quirks.mended_requests;
        let first = header.or(needs_a_segment.then(sys::ibv_sge::default));
        // SAFETY: the sink was admitted, so it has few enough segments by the invariant. The queue pair is
        // live, and the ring takes the buffers below unless the post was refused.
        let posted = unsafe {
            post_receive(id, first, &sink, len, |request, bad| provider::post_recv(pair, request, bad))
        };
        if let Err(Failure::Refused(_, code)) = posted {
            return Err(Rejected::new(self.core.refused_post(code), sink.returned()));
        }
        // SAFETY: the records fit, and the id is the next one.
        unsafe { self.ring.push(id, &work, sink, 0, false) };
        posted.map_err(|(Failure::Refused(_, code) | Failure::Uncertain(code))| {
            Rejected::kept(self.core.uncertain_post(&mut self.ring, code))
        })
    }

    #[cold]
    fn no_room(&self) -> Error {
        match self.ring.room() {
            _ if self.ring.is_poisoned() => poisoned(),
            _ if self.core.is_shared() => {
                Error::invalid(Action::Post, "this queue pair receives from a shared receive queue")
            }
            _ if self.ring.depth() == 0 => {
                Error::invalid(Action::Post, "this queue pair was built with a receive depth of 0")
            }
            0 => self.core.full.clone(),
            _ => untaken(),
        }
    }

    /// Ends the receive that `completion` is for, if it is in flight here.
    #[inline(never)]
    pub(super) fn complete(&mut self, completion: Completion) -> Result<(), Completion> {
        let invalidation_flags = self.core.context().quirks.invalidation_flags;
        self.ring.complete_receive(completion, &self.core.first_failure, invalidation_flags)
    }

    /// A result that is there, or that one more completion brings. It polls for that itself.
    pub(super) fn next_done(&mut self) -> Result<Option<Done>> {
        let done = self.ring.take_done();
        if done.is_some() || self.ring.in_flight() == 0 {
            return Ok(done);
        }
        let taken = self.core.receive_completions().take(|entry| self.ring.recognize(entry).is_some())?;
        Ok(taken.and_then(|entry| self.complete(entry).ok()).and_then(|()| self.ring.take_done()))
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        self.core.keep_until_destroyed(mem::take(&mut self.ring));
    }
}
