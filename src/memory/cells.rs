//! Copying in and out of bytes that several threads and an adapter use at once.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

/// Memory as its aligned words, and the single bytes before and after them.
///
/// Atomics of different sizes must not race. So each byte is always reached through the same cell, whatever range is
/// copied, and part of a word is stored by a compare-and-swap that keeps the rest.
pub(super) struct Cells<'a> {
    pub(super) head: &'a [AtomicU8],
    pub(super) words: &'a [AtomicU64],
    pub(super) tail: &'a [AtomicU8],
}

/// Neighbouring cells that a copy treats alike.
enum Stretch<'a> {
    Bytes(&'a [AtomicU8]),
    Words(&'a [AtomicU64]),
    PartOf(&'a AtomicU64, Range<usize>),
}

impl Cells<'_> {
    /// Copies the bytes at `offset`, which must all be there, into `out`.
    pub(super) fn load(&self, offset: usize, out: &mut [u8]) {
        self.walk(offset, out.len(), |stretch, range| {
            let out = &mut out[range];
            match stretch {
                Stretch::Bytes(cells) => {
                    out.iter_mut().zip(cells).for_each(|(out, cell)| *out = cell.load(Relaxed));
                }
                Stretch::Words(cells) => {
                    for (out, cell) in out.as_chunks_mut().0.iter_mut().zip(cells) {
                        *out = cell.load(Relaxed).to_ne_bytes();
                    }
                }
                Stretch::PartOf(cell, part) => out.copy_from_slice(&cell.load(Relaxed).to_ne_bytes()[part]),
            }
        });
    }

    /// Copies `bytes` in at `offset`, where they must fit.
    pub(super) fn store(&self, offset: usize, bytes: &[u8]) {
        self.walk(offset, bytes.len(), |stretch, range| {
            let bytes = &bytes[range];
            match stretch {
                Stretch::Bytes(cells) => {
                    cells.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
                }
                Stretch::Words(cells) => {
                    for (cell, &word) in cells.iter().zip(bytes.as_chunks().0) {
                        cell.store(u64::from_ne_bytes(word), Relaxed);
                    }
                }
                Stretch::PartOf(cell, part) => {
                    _ = cell.fetch_update(Relaxed, Relaxed, |old| {
                        let mut word = old.to_ne_bytes();
                        word[part.clone()].copy_from_slice(bytes);
                        Some(u64::from_ne_bytes(word))
                    });
                }
            }
        });
    }

    /// Gives `visit` each stretch of the `len` bytes at `offset`, with its place among those bytes.
    fn walk(&self, offset: usize, len: usize, mut visit: impl FnMut(Stretch<'_>, Range<usize>)) {
        let mut done = 0;
        while done < len {
            let (at, left) = (offset + done, len - done);
            let (stretch, count) = match at.checked_sub(self.head.len()).map(|at| (at / 8, at % 8)) {
                None => {
                    let count = left.min(self.head.len() - at);
                    (Stretch::Bytes(&self.head[at..][..count]), count)
                }
                Some((word, byte)) if word == self.words.len() => {
                    (Stretch::Bytes(&self.tail[byte..][..left]), left)
                }
                Some((word, 0)) if left >= 8 => {
                    (Stretch::Words(&self.words[word..][..left / 8]), left / 8 * 8)
                }
                Some((word, byte)) => {
                    let count = left.min(8 - byte);
                    (Stretch::PartOf(&self.words[word], byte..byte + count), count)
                }
            };
            visit(stretch, done..done + count);
            done += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_of_every_shape_is_copied_and_its_neighbours_stay() {
        for (head, words, tail) in [(0, 0, 7), (7, 0, 0), (3, 0, 2), (0, 3, 0), (5, 1, 7), (1, 3, 1)] {
            let bytes = |count| Vec::from_iter((0..count).map(|_| AtomicU8::new(0)));
            let (len, words) =
                (head + words * 8 + tail, Vec::from_iter((0..words).map(|_| AtomicU64::new(0))));
            let (cells, mut model) =
                (Cells { head: &bytes(head), words: &words, tail: &bytes(tail) }, vec![0; len]);
            let ranges = (0..=len).flat_map(|start| (start..=len).map(move |end| start..end));
            for (round, range) in ranges.enumerate() {
                let new = Vec::from_iter(range.clone().map(|index| (round * 41 + index) as u8));
                model[range.clone()].copy_from_slice(&new);
                cells.store(range.start, &new);
                let (mut part, mut all) = (vec![0; new.len()], vec![0; len]);
                cells.load(range.start, &mut part);
                cells.load(0, &mut all);
                assert_eq!((&part, &all), (&new, &model), "{range:?}");
            }
        }
    }
}
