//! Choosing the path for each request.

use std::ptr::{self, NonNull};

use super::admit::Limits;
use super::classic::Classic;
use super::direct::DirectSends;
use super::entry::{Entries, Entry, fill};
use super::extended::{Extended, Kinds};
use super::failure::Failure;
use crate::request::{Data, ListedWrite, WorkRequest};
use crate::support::unlikely;
use crate::sys;

/// How a queue pair's requests reach the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PostingPath {
    /// `ibv_wr_*`, the cheaper one. Windows, and requests without exactly one segment, still use the other.
    Extended,
    /// `ibv_post_send`, which every adapter has.
    Classic,
    /// No C call at all: on a ConnectX-4 or later, the library writes the adapter's rings and doorbells and reads its
    /// completions itself. **No hardware has run it.**
    ///
    /// It is for reliable connections without a shared receive queue, on x86-64. The queue pair's completion queues must be
    /// [direct](crate::CompletionQueueBuilder::direct) too, and its [loans](crate::Loan) are registrations.
    #[doc(alias = "mlx5dv", alias = "BlueFlame")]
    Direct,
}

/// Posts to one send queue.
///
/// # Invariants
/// The paths lead to one queue pair that outlives this value, and nothing else posts to its send queue. If there is
/// `direct`, `extended` does not exist, and `classic` is never used.
#[repr(C)] // What every post reads comes first.
pub(crate) struct Poster {
    extended: Extended,
    direct: Option<DirectSends>,
    classic: Classic,
    entries: Entries,
}

// SAFETY: the entries are this value's own, and a queue pair belongs to no thread.
unsafe impl Send for Poster {}
// SAFETY: every method that follows a pointer takes `&mut self`.
unsafe impl Sync for Poster {}

impl Poster {
    /// A poster for batches of up to `depth` requests within `limits`; `None` if there is no memory for them.
    ///
    /// # Safety
    /// The invariant holds for `pair`, `extended` is null or its extended form, and `direct` is its own.
    pub(crate) unsafe fn new(
        pair: *mut sys::ibv_qp,
        extended: *mut sys::ibv_qp_ex,
        direct: Option<DirectSends>,
        datagram: bool,
        depth: usize,
        limits: &Limits,
    ) -> Option<Self> {
        let mended = limits.device.quirks.mended_requests;
        // SAFETY: the caller's promise.
        let (classic, extended) = unsafe { (Classic::new(pair, mended)?, Extended::new(extended, datagram)) };
        let depth = if direct.is_some() { 0 } else { depth };
        Some(Self {
            extended,
            direct,
            classic,
            entries: Entries::new(depth, limits.segments, limits.inline)?,
        })
    }

    /// The path that ordinary requests take.
    pub(crate) fn path(&self) -> PostingPath {
        match self.direct {
            Some(_) => PostingPath::Direct,
            None if self.extended.exists() => PostingPath::Extended,
            None => PostingPath::Classic,
        }
    }

    /// Posts one request.
    ///
    /// # Safety
    /// The queue has room, the request was admitted with length `len`, and all that it names stays valid until it is over.
    #[inline(always)]
    pub(crate) unsafe fn post<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) -> Result<(), Failure> {
        // SAFETY: by the invariant and the caller's promise. Inline data is copied during the call.
        unsafe {
            // An empty request has a branch of its own, so that the others store constants.
            if len == 0 {
                unlikely();
                return self.post_unextended(id, flags, work, &(), 0);
            }
            if !self.extended.takes(Kinds::of(work, data)) {
                return self.post_unextended(id, flags, work, data, len);
            }
            self.extended.post(id, flags, work, data, len)
        }
    }

    /// # Safety
    /// That of [`post`](Self::post).
    #[inline(always)]
    unsafe fn post_unextended<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) -> Result<(), Failure> {
        // SAFETY: by the invariant and the caller's promise.
        unsafe {
            if let Some(direct) = &mut self.direct {
                direct.post(id, flags, work, data, len);
                return Ok(());
            }
            let entry = self.entries.single();
            fill(entry, id, flags, work, data, len);
            self.classic.post_chain(entry)
        }
    }

    /// Posts `writes` with the ids from `first` on, under one doorbell.
    ///
    /// # Safety
    /// The queue pair is a connected one, and has room. There is at least one write, and each is within the limits and
    /// has a segment that stays valid until it is over.
    #[inline(always)]
    pub(crate) unsafe fn post_list(&mut self, first: u64, writes: &mut [ListedWrite]) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.extended.exists() {
                self.extended.post_list(first, writes)
            } else if let Some(direct) = &mut self.direct {
                direct.post_list(first, writes);
                Ok(())
            } else {
                self.classic.post_list(first, writes)
            }
        }
    }

    /// The extended path, if it takes requests with `opcode` and one registered segment.
    #[inline(always)]
    pub(crate) fn extended_for(&mut self, opcode: u32) -> Option<&mut Extended> {
        Some(&mut self.extended).filter(|extended| extended.takes(Kinds::plain(opcode)))
    }

    /// Starts a batch.
    #[inline(always)]
    pub(crate) fn chain(&mut self) -> Chain<'_> {
        self.direct.iter_mut().for_each(DirectSends::start_batch);
        Chain { end: self.entries.batch(), kinds: Kinds::default(), poster: self }
    }
}

/// The work requests of a batch, written in our own memory until they are posted together.
///
/// Invariant: the batch's entries ahead of `end` are filled, and `kinds` has the kind of each. A direct
/// queue takes the requests in its ring at once, and has no entries.
pub(crate) struct Chain<'p> {
    poster: &'p mut Poster,
    end: Entry,
    kinds: Kinds,
}

// SAFETY: `end` points into the poster, which the chain borrows exclusively.
unsafe impl Send for Chain<'_> {}
// SAFETY: a shared chain only reads entries, which change through `&mut self` alone.
unsafe impl Sync for Chain<'_> {}

impl Chain<'_> {
    /// Adds a request, copying inline data.
    ///
    /// # Safety
    /// The queue has room for the chain and one more, and the request was admitted with length `len`.
    #[inline(always)]
    pub(crate) unsafe fn push<D: Data>(
        &mut self,
        id: u64,
        flags: u32,
        work: &WorkRequest<'_>,
        data: &D,
        len: usize,
    ) {
        let entry = self.end;
        // SAFETY: `entry` is one of the poster's, and admission keeps the segments and the inline data
        // within its room.
        unsafe {
            if let Some(direct) = &mut self.poster.direct {
                if len == 0 {
                    unlikely();
                    return direct.stage(id, flags, work, &(), 0);
                }
                return direct.stage(id, flags, work, data, len);
            }
            let kinds = if len == 0 {
                unlikely();
                fill(entry, id, flags, work, &(), 0);
                Kinds::NOT_ONE_SEGMENT
            } else {
                fill(entry, id, flags, work, data, len);
                if D::INLINE {
                    self.poster.entries.copy_inline(entry, len);
                }
                Kinds::of(work, data)
            };
            self.kinds.insert(kinds);
            self.end = (*entry).next;
        }
    }

    /// Asks for a completion for the last request.
    ///
    /// # Safety
    /// The chain is not empty.
    #[inline(always)]
    pub(crate) unsafe fn signal_last(&mut self) {
        // SAFETY: the caller's promise, and that entry is filled by the invariant.
        unsafe {
            match &mut self.poster.direct {
                Some(direct) => direct.signal_staged(),
                None => (*self.poster.entries.before(self.end)).send_flags |= sys::IBV_SEND_SIGNALED,
            }
        }
    }

    /// Posts the requests under one doorbell.
    ///
    /// # Safety
    /// The chain is not empty, has not been posted, and all that it names stays valid until it is over.
    #[inline(always)]
    pub(crate) unsafe fn post(&mut self, datagram: bool) -> Result<(), Failure> {
        let Poster { extended, direct, classic, entries } = &mut *self.poster;
        // SAFETY: by the invariants and the caller's promise. The last link is restored before returning.
        unsafe {
            if let Some(direct) = direct {
                direct.post_staged();
                return Ok(());
            }
            if extended.takes(self.kinds) {
                return extended.post_chain(entries.batch(), self.end, self.kinds, datagram);
            }
            let last = entries.before(self.end);
            (*last).next = ptr::null_mut();
            let outcome = classic.post_chain(entries.batch());
            (*last).next = self.end;
            outcome
        }
    }

    /// Whether each request is signalled, in order. It is for a refusal, which a direct queue never gives.
    #[inline(always)]
    pub(crate) fn signals(&self) -> impl Iterator<Item = bool> {
        let (mut next, end) = (self.poster.entries.batch(), self.end);
        std::iter::from_fn(move || {
            // SAFETY: the entries ahead of `end` are filled and linked by the invariant.
            let entry = unsafe { NonNull::new(next).filter(|_| next != end)?.as_ref() };
            next = entry.next;
            Some(entry.send_flags & sys::IBV_SEND_SIGNALED != 0)
        })
    }
}
