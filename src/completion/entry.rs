use std::fmt;

use super::id_range::{IdRange, QueueKind};
use crate::error::Status;
use crate::sys;

/// The adapter's word that it is done with a request. It cannot be forged or copied.
///
/// Hand it to the `complete` of the queue that [`kind`](Self::kind) and [`key`](Self::key) name.
#[must_use = "the request's buffers stay in their queue until this, or a later completion, is handed in"]
#[doc(alias = "ibv_wc")]
pub struct Completion {
    /// Invariant: the adapter produced it, and no other `Completion` holds the same entry.
    pub(super) raw: sys::ibv_wc,
    pub(super) timestamp: Option<u64>,
}

impl Completion {
    /// The key that the queue's builder was given, on failure too: an index into the program's
    /// table of connections.
    #[inline]
    pub fn key(&self) -> u32 {
        IdRange::key(self.id())
    }

    /// The sort of queue that it is for, on failure too.
    #[inline]
    pub fn kind(&self) -> QueueKind {
        IdRange::kind(self.id())
    }

    /// The adapter's verdict.
    #[inline]
    pub fn status(&self) -> Status {
        Status::from_code(self.raw.status)
    }

    /// The number of the local queue pair. For a shared receive it tells which connection took it.
    #[inline]
    pub fn queue_pair_number(&self) -> u32 {
        self.raw.qp_num
    }

    /// When it completed, in ticks of the adapter's clock, if it succeeded and the queue was built
    /// with timestamps.
    #[inline]
    pub fn timestamp(&self) -> Option<u64> {
        self.timestamp.filter(|_| self.status() == Status::SUCCESS)
    }

    /// The C struct. Which fields are valid depends on its status and opcode.
    #[inline]
    pub fn as_raw(&self) -> &sys::ibv_wc {
        &self.raw
    }

    /// Itself, rebuilt field by field. Calling this on the way into a slow path lets the compiler
    /// leave the fields unread on the fast one, where passing `self` would copy all of them first.
    #[inline(always)]
    pub(crate) fn moved(self) -> Self {
        let (from, mut raw) = (self.raw, sys::ibv_wc::default());
        (raw.wr_id, raw.status, raw.opcode, raw.vendor_err) =
            (from.wr_id, from.status, from.opcode, from.vendor_err);
        (raw.byte_len, raw.__bindgen_anon_1, raw.wc_flags) =
            (from.byte_len, from.__bindgen_anon_1, from.wc_flags);
        (raw.qp_num, raw.src_qp, raw.pkey_index) = (from.qp_num, from.src_qp, from.pkey_index);
        (raw.slid, raw.sl, raw.dlid_path_bits) = (from.slid, from.sl, from.dlid_path_bits);
        Self { raw, timestamp: self.timestamp }
    }

    /// The immediate data in network order, or the key that was invalidated, as the flags say.
    #[inline]
    pub(crate) fn immediate_or_key(&self) -> u32 {
        // SAFETY: both members of the union are plain integers.
        unsafe { self.raw.__bindgen_anon_1.imm_data }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.raw.wr_id
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("kind", &self.kind())
            .field("key", &self.key())
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

/// Room for one poll's completions. What the program does not consume stays here for the next poll.
pub struct Scratch {
    pub(super) entries: Box<[sys::ibv_wc]>,
    /// Invariant: as many as `entries`. They mean something only if `stamped`.
    pub(super) timestamps: Box<[u64]>,
    pub(super) stamped: bool,
    /// Invariant: `next <= len <= entries.len()`, and `next..len` were polled and not yet yielded.
    pub(super) next: usize,
    pub(super) len: usize,
}

impl Scratch {
    /// Room for `count` completions, within 1 to 65,536. 16 to 64 suit most programs.
    pub fn new(count: usize) -> Self {
        let count = count.clamp(1, 1 << 16);
        let entries = vec![sys::ibv_wc::default(); count].into();
        Self { entries, timestamps: vec![0; count].into(), stamped: false, next: 0, len: 0 }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new(32)
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch")
            .field("room", &self.entries.len())
            .field("waiting", &(self.len - self.next))
            .finish()
    }
}

/// The completions of one poll, oldest first.
#[derive(Debug)]
#[must_use = "completions stay in the scratch until they are iterated"]
pub struct Completions<'a>(pub(super) &'a mut Scratch);

impl Completions<'_> {
    /// Whether none is left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.next == self.0.len
    }
}

impl Iterator for Completions<'_> {
    type Item = Completion;

    #[inline]
    fn next(&mut self) -> Option<Completion> {
        let index = self.0.next;
        if index == self.0.len {
            return None;
        }
        self.0.next = index + 1;
        // SAFETY: `index < len <= entries.len()` by the scratch's invariant.
        let (raw, timestamp) =
            unsafe { (*self.0.entries.get_unchecked(index), *self.0.timestamps.get_unchecked(index)) };
        Some(Completion { raw, timestamp: self.0.stamped.then_some(timestamp) })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len - self.0.next, Some(self.0.len - self.0.next))
    }
}

impl ExactSizeIterator for Completions<'_> {}
