//! A queue of fixed capacity whose writer can stage entries before it commits them.

use std::mem::MaybeUninit;
use std::slice;

/// # Invariants
/// `slots.len()` is `mask + 1`, a power of two (or both are 0, in an empty default). The slots of
/// positions `head..tail` are initialised, and there are at most `slots.len()` of them.
pub(super) struct Fifo<T> {
    head: usize,
    tail: usize,
    mask: usize,
    slots: Box<[MaybeUninit<T>]>,
}

impl<T> Fifo<T> {
    pub(super) fn new(least: usize) -> Self {
        let capacity = least.next_power_of_two();
        Self { head: 0, tail: 0, mask: capacity - 1, slots: Box::new_uninit_slice(capacity) }
    }

    /// An empty queue whose first entry gets this position.
    #[cfg(test)]
    pub(super) fn starting_at(mut self, position: usize) -> Self {
        (self.head, self.tail) = (position, position);
        self
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    /// The position of the first entry.
    #[inline]
    pub(super) fn head(&self) -> usize {
        self.head
    }

    /// The position behind the last entry.
    #[inline]
    pub(super) fn tail(&self) -> usize {
        self.tail
    }

    /// The index, below the capacity, that a position is stored at.
    #[inline]
    pub(super) fn slot(&self, position: usize) -> usize {
        position & self.mask
    }

    /// How many more entries fit behind the tail.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.slots.len() - self.len()
    }

    /// Writes an entry without making it part of the queue. If it is never committed, it leaks.
    ///
    /// # Safety
    /// `position` is one of the [`room`](Self::room) positions from the tail on.
    #[inline]
    pub(super) unsafe fn stage(&mut self, position: usize, value: T) {
        // SAFETY: the index is masked, and the caller promises that the slot holds no entry.
        unsafe { self.slots.get_unchecked_mut(position & self.mask) }.write(value);
    }

    /// # Safety
    /// Every position from the tail up to `tail` has been staged since the last commit.
    #[inline]
    pub(super) unsafe fn commit(&mut self, tail: usize) {
        self.tail = tail;
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&T> {
        // SAFETY: the index is masked, and the head's slot is initialised by the invariant.
        (self.head != self.tail)
            .then(|| unsafe { self.slots.get_unchecked(self.head & self.mask).assume_init_ref() })
    }

    /// The first entry, if `ready` accepts it.
    #[inline]
    pub(super) fn pop_if(&mut self, ready: impl FnOnce(&T) -> bool) -> Option<T> {
        let entry = self.front().filter(|entry| ready(entry))?;
        // SAFETY: the head moves past the entry, so it is read once.
        let entry = unsafe { std::ptr::read(entry) };
        self.head = self.head.wrapping_add(1);
        Some(entry)
    }

    /// Removes entries from the front for as long as `empty` accepts them. It takes out of each
    /// whatever needs dropping, since the rest is forgotten.
    #[inline(always)]
    pub(super) fn pop_while(&mut self, mut empty: impl FnMut(&mut T) -> bool) {
        while self.head != self.tail {
            let head = self.head;
            // SAFETY: the index is masked, and the head's slot is initialised by the invariant.
            if !empty(unsafe { self.slots.get_unchecked_mut(head & self.mask).assume_init_mut() }) {
                return;
            }
            self.head = head.wrapping_add(1);
        }
    }

    /// The entries from the first on, as far as they lie side by side.
    #[inline]
    pub(super) fn front_run(&self) -> &[T] {
        let start = self.slot(self.head);
        let len = self.len().min(self.slots.len() - start);
        // SAFETY: these slots lie within the box, and are initialised by the invariant.
        unsafe { slice::from_raw_parts(self.slots.as_ptr().add(start).cast(), len) }
    }

    /// Removes the first `count` entries without dropping them.
    ///
    /// # Safety
    /// There are so many.
    #[inline]
    pub(super) unsafe fn forget_front(&mut self, count: usize) {
        self.head = self.head.wrapping_add(count);
    }

    /// The last entry, if `ready` accepts it.
    pub(super) fn pop_back_if(&mut self, ready: impl FnOnce(&T) -> bool) -> Option<T> {
        let ready = ready(self.iter().next_back()?);
        ready.then(|| {
            self.tail = self.tail.wrapping_sub(1);
            // SAFETY: the slot was the last entry's, and is now outside the queue, so it is read once.
            unsafe { self.slots[self.tail & self.mask].assume_init_read() }
        })
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        // SAFETY: these positions are initialised by the invariant.
        (0..self.len())
            .map(|index| unsafe { self.slots[self.slot(self.head.wrapping_add(index))].assume_init_ref() })
    }

    /// The entries with their slots.
    #[inline]
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&mut T, usize)> {
        let (slots, head, mask) = (self.slots.as_mut_ptr(), self.head, self.mask);
        (0..self.len()).map(move |index| {
            let slot = head.wrapping_add(index) & mask;
            // SAFETY: these positions are initialised by the invariant, and their slots are distinct.
            (unsafe { (*slots.add(slot)).assume_init_mut() }, slot)
        })
    }
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { head: 0, tail: 0, mask: 0, slots: Box::default() }
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop_if(|_| true).is_some() {}
    }
}
