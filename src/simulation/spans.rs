//! Copying bytes as an adapter does, behind the program's back.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// More than any profile's segments, and a datagram's header.
const MOST_PARTS: usize = 33;

/// A run of bytes. Its address is 0 for another device's memory, which reads as zeroes.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) address: usize,
    pub(super) len: usize,
}

impl Span {
    pub(super) fn of(bytes: &mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance(), len: bytes.len() }
    }

    fn at(self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

/// The memory of one request.
pub(super) struct Spans {
    parts: [Span; MOST_PARTS],
    count: usize,
    pub(super) len: usize,
    /// Whether it was reached by a remote key. Its owner may be copying it in or out meanwhile.
    exposed: bool,
}

impl Spans {
    /// No memory yet.
    pub(super) fn new() -> Self {
        Self { parts: [Span::default(); MOST_PARTS], count: 0, len: 0, exposed: false }
    }

    pub(super) fn one(span: Span) -> Self {
        let mut spans = Self::new();
        spans.push(span);
        spans
    }

    pub(super) fn exposed(span: Span) -> Self {
        Self { exposed: true, ..Self::one(span) }
    }

    pub(super) fn push(&mut self, span: Span) {
        self.parts[self.count] = span;
        (self.count, self.len) = (self.count + 1, self.len + span.len);
    }

    pub(super) fn parts(&self) -> &[Span] {
        &self.parts[..self.count]
    }
}

/// Copies as many bytes as both have.
///
/// # Safety
/// `from` can be read and `to` written. Nothing else uses either meanwhile, unless it is exposed: then
/// others may use atomics. They may overlap, as two ranges of an arena can.
pub(super) unsafe fn copy(to: &Spans, from: &Spans) {
    let (mut targets, mut sources) = (to.parts().iter().peekable(), from.parts().iter().peekable());
    let (mut written, mut read) = (0, 0);
    while let (Some(&&target), Some(&&source)) = (targets.peek(), sources.peek()) {
        let len = (target.len - written).min(source.len - read);
        let (out, bytes) = (target.at(written), source.at(read));
        // SAFETY: the caller's promise; both parts have `len` more bytes.
        unsafe {
            match (target.address, source.address) {
                (0, _) => {}
                (_, 0) if !to.exposed => out.write_bytes(0, len),
                (_, 0) => (0..len).for_each(|index| AtomicU8::from_ptr(out.add(index)).store(0, Relaxed)),
                _ if to.exposed || from.exposed => copy_exposed(out, bytes, len, to.exposed),
                _ => out.copy_from(bytes, len),
            }
        }
        (written, read) = (written + len, read + len);
        if written == target.len {
            (_, written) = (targets.next(), 0);
        }
        if read == source.len {
            (_, read) = (sources.next(), 0);
        }
    }
}

/// Copies with atomics on the exposed side, and as `Exposed` does: whole words wherever they are aligned.
///
/// # Safety
/// As for [`copy`], with `len` bytes at each pointer.
unsafe fn copy_exposed(out: *mut u8, bytes: *mut u8, len: usize, out_is_exposed: bool) {
    let mut done = 0;
    while done < len {
        // SAFETY: the caller's promise. A word is aligned on the exposed side, and within the `len` bytes.
        unsafe {
            let (out, bytes) = (out.add(done), bytes.add(done));
            let is_word = len - done >= 8 && if out_is_exposed { out } else { bytes }.addr() & 7 == 0;
            match (is_word, out_is_exposed) {
                (true, true) => {
                    AtomicU64::from_ptr(out.cast()).store(bytes.cast::<u64>().read_unaligned(), Relaxed)
                }
                (true, false) => {
                    out.cast::<u64>().write_unaligned(AtomicU64::from_ptr(bytes.cast()).load(Relaxed))
                }
                (false, true) => AtomicU8::from_ptr(out).store(*bytes, Relaxed),
                (false, false) => *out = AtomicU8::from_ptr(bytes).load(Relaxed),
            }
            done += if is_word { 8 } else { 1 };
        }
    }
}

/// Changes a word, unless `change` gives `None`, and returns its old value.
///
/// # Safety
/// `word` is 8 aligned bytes that can be written, and that others use only by atomics.
pub(super) unsafe fn update(word: Span, change: impl FnMut(u64) -> Option<u64>) -> u64 {
    if word.address == 0 {
        return 0;
    }
    // SAFETY: the caller's promise.
    let (Ok(old) | Err(old)) =
        unsafe { AtomicU64::from_ptr(word.at(0).cast()) }.fetch_update(SeqCst, SeqCst, change);
    old
}
