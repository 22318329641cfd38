use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

use super::registration::keys;
use super::{Access, Buffer, Keeper, ReadOnly, RemoteSlice, within};
use crate::error::{Action, Rejected, Result};
use crate::sys::{self, Handle};

/// A buffer that peers can reach, with a key that covers its bytes and no others.
///
/// Where peers may write, the bytes can change at any moment, so the program copies in and out and
/// never holds a reference. [`revoke`](Self::revoke) ends the access; so does dropping it.
///
/// ```
/// use safe_rdma::{Context, MemoryRegion, ProtectionDomain, ReadWrite};
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let mut exposed = MemoryRegion::new(&domain, 64)?.into_buffer().expose(ReadWrite)?;
/// let for_the_peer = exposed.remote().to_bytes();
/// exposed.copy_in(0, b"hello")?;
/// assert_eq!(&exposed.revoke()?[..5], b"hello");
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[must_use = "dropping it ends the peers' access"]
pub struct Exposed<A: Access> {
    /// Invariant: unless `A` is `ReadOnly`, safe code reaches the buffer's bytes by atomics only.
    handle: Handle<sys::ibv_mr, Buffer>,
    _access: PhantomData<A>,
}

impl Buffer {
    /// Lets peers of this buffer's first domain reach its `len` bytes.
    ///
    /// This registers them a second time: a system call, and the pages count again towards the
    /// locked-memory limit. A [`Loan`](crate::Loan) can save both.
    ///
    /// # Errors
    /// Those of [`MemoryRegion::new`](super::MemoryRegion::new), with the buffer.
    pub fn expose<A: Access>(self, _access: A) -> Result<Exposed<A>, Rejected<Self>> {
        if let Err(error) = self.check_opening(A::REMOTE, "expose a buffer") {
            return Err(Rejected::new(error, self));
        }
        // SAFETY: a buffer is writable, and `Exposed` keeps its invariant.
        unsafe { self.open(A::REMOTE) }.map(|handle| Exposed { handle, _access: PhantomData })
    }
}

impl<A: Access> Exposed<A> {
    /// What a peer needs to reach the bytes.
    pub fn remote(&self) -> RemoteSlice {
        RemoteSlice::local(self.handle.kept().address(), self.len(), keys(&self.handle).1)
    }

    /// How many bytes are exposed.
    pub fn len(&self) -> usize {
        self.handle.kept().len()
    }

    /// Always `false`: an empty buffer cannot be exposed.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies the bytes at `offset` into `out`.
    ///
    /// Aligned 8-byte words are read whole. Beyond that, a copy made while a peer writes may mix old
    /// and new bytes: wait for a message that follows the write.
    ///
    /// # Errors
    /// If the range is not within the exposed bytes.
    pub fn copy_out(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (head, words, tail) = self.cells(offset, out.len())?;
        let (out_head, out) = out.split_at_mut(head.len());
        let (out_words, out_tail) = out.split_at_mut(words.len() * 8);
        self.apart_from_simulation(|| {
            for (out, word) in out_words.chunks_exact_mut(8).zip(words) {
                out.copy_from_slice(&word.load(Ordering::Relaxed).to_ne_bytes());
            }
            for (out, byte) in out_head.iter_mut().zip(head).chain(out_tail.iter_mut().zip(tail)) {
                *out = byte.load(Ordering::Relaxed);
            }
        });
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies `bytes` in at `offset`. A peer that reads meanwhile may see old and new bytes mixed.
    ///
    /// # Errors
    /// If the range is not within the exposed bytes.
    pub fn copy_in(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (head, words, tail) = self.cells(offset, bytes.len())?;
        let (in_head, bytes) = bytes.split_at(head.len());
        let (in_words, in_tail) = bytes.as_chunks();
        fence(Ordering::Release);
        self.apart_from_simulation(|| {
            for (word, value) in words.iter().zip(in_words) {
                word.store(u64::from_ne_bytes(*value), Ordering::Relaxed);
            }
            for (byte, value) in head.iter().zip(in_head).chain(tail.iter().zip(in_tail)) {
                byte.store(*value, Ordering::Relaxed);
            }
        });
        Ok(())
    }

    fn apart_from_simulation(&self, copy: impl FnOnce()) {
        self.handle.kept().registration().first().domain().context().backend().pause(copy);
    }

    /// A range as the bytes before its aligned words, those words, and the bytes after them.
    fn cells(&self, offset: usize, len: usize) -> Result<(&[AtomicU8], &[AtomicU64], &[AtomicU8])> {
        let range = within(offset..offset.saturating_add(len), self.len())?;
        // SAFETY: the bytes are initialised, and atomics have the layout of integers. Stores need
        // `&mut self`, and a simulated adapter is paused for each copy, so accesses of different sizes race
        // only as loads.
        Ok(unsafe { (&*(self.as_ptr().as_ptr() as *const [AtomicU8]))[range].align_to() })
    }

    /// The bytes, for a program whose own protocol says when no peer is writing them.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        self.handle.kept().bytes()
    }

    /// Borrows part of the bytes without a copy.
    ///
    /// # Safety
    /// No peer writes to `range` while the result lives. That takes a peer that can be trusted.
    ///
    /// # Errors
    /// If `range` is not within the exposed bytes.
    pub unsafe fn assume_unchanging(&self, range: impl std::ops::RangeBounds<usize>) -> Result<&[u8]> {
        let range = within(range, self.len())?;
        // SAFETY: the range is within initialised bytes, which the caller says do not change.
        Ok(unsafe {
            std::slice::from_raw_parts(self.as_ptr().cast::<u8>().as_ptr().add(range.start), range.len())
        })
    }

    /// Ends the peers' access and gives the buffer back. A peer that uses the key afterwards gets
    /// an error, which breaks its connection.
    ///
    /// # Errors
    /// If the adapter refuses to let go; the memory then stays exposed, and comes back as it is.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn revoke(self) -> Result<Buffer, Rejected<Self>> {
        self.handle.destroy().map_err(|(handle, error)| {
            let error =
                handle.kept().registration().first().domain().context().failure(Action::RevokeKey, &error);
            Rejected::new(error, Self { handle, _access: PhantomData })
        })
    }

    /// The C region, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_mr {
        self.handle.raw()
    }
}

impl Deref for Exposed<ReadOnly> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.handle.kept()
    }
}

impl<A: Access> fmt::Debug for Exposed<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposed").field("len", &self.len()).finish_non_exhaustive()
    }
}
