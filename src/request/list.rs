//! Writes that are checked once and posted many times.

use std::ops::RangeBounds;
use std::{fmt, mem};

use crate::error::{Error, Result};
use crate::memory::{Frozen, RemoteSlice};
use crate::sys;

const EDIT: &str = "put a write in a list";

/// RDMA writes from one [`Frozen`], built once and posted any number of times, on any queue pair of
/// its domains, under one doorbell.
///
/// It is what a C program does with a chain of requests that it keeps. Bounds are checked as the list
/// is built, so [`post_list`](crate::QueuePair::post_list) costs less than half of a
/// [`Batch`](crate::Batch). The last write is always signalled. The list can be changed or dropped
/// while its writes are in flight. If the provider refuses one, those before it are posted, and no
/// result comes for the rest or for the list's tag. Posting it in another domain than last time first
/// changes the key of every write, so keep a list for each.
///
/// ```
/// # use safe_rdma::prelude::*;
/// # let context = Context::open_default()?;
/// # let domain = ProtectionDomain::new(&context)?;
/// # let qp = QueuePair::builder(&domain).build()?;
/// # let endpoint = qp.endpoint()?;
/// # let mut qp = qp.connect(&endpoint)?;
/// # let exposed = MemoryRegion::new(&domain, 4)?.into_buffer().expose(WriteOnly)?;
/// # let target = exposed.remote();
/// let mut list = WriteList::new(&Frozen::from_owner(&domain, b"abcd".to_vec())?);
/// list.push(..2, target.slice(2..)?)?;
/// list.push(2.., target)?;
/// qp.post_list(&mut list)?;
/// qp.wait(std::time::Duration::from_secs(5))?.check()?;
/// # assert_eq!(&exposed.revoke()?[..], b"cdab");
/// # Ok::<(), Error>(())
/// ```
pub struct WriteList {
    source: Frozen,
    /// Invariant: each is a write of 1 to `longest` bytes of `source`, with `local_key`.
    writes: Vec<ListedWrite>,
    /// That of the domain which it was last posted in.
    local_key: u32,
    longest: usize,
    tag: Option<u64>,
}

impl WriteList {
    /// An empty list that writes from `source`, of which it keeps a clone.
    pub fn new(source: &Frozen) -> Self {
        let local_key = source.whole().buffer.local_key();
        Self { source: source.clone(), writes: Vec::new(), local_key, longest: 0, tag: None }
    }

    /// Appends a write of `range` of the source to the start of `target`.
    ///
    /// # Errors
    /// If `range` is empty, not within the source, or longer than `target`.
    pub fn push(&mut self, range: impl RangeBounds<usize>, target: RemoteSlice) -> Result<()> {
        let write = self.write(range, target)?;
        self.longest = self.longest.max(write.len());
        self.writes.push(write);
        Ok(())
    }

    /// Changes the write at `index`.
    ///
    /// # Errors
    /// If there is none, and those of [`push`](Self::push).
    pub fn set(&mut self, index: usize, range: impl RangeBounds<usize>, target: RemoteSlice) -> Result<()> {
        let mut write = self.write(range, target)?;
        let (len, old) = (write.len(), self.get(index)?);
        write.request.send_flags = old.request.send_flags;
        *old = write;
        self.longest = self.longest.max(len);
        Ok(())
    }

    /// A checked write. The list stays as it is, because `range` is the program's code and may panic.
    fn write(&self, range: impl RangeBounds<usize>, target: RemoteSlice) -> Result<ListedWrite> {
        let source = self.source.range(range)?;
        let (addr, len, lkey) = (source.address, source.len, self.local_key);
        let length =
            u32::try_from(len).ok().filter(|_| (1..=target.len()).contains(&len)).ok_or_else(|| {
                Error::invalid(
                    EDIT,
                    format!("it has {len} bytes, and must have 1 to {}", target.len().min(u32::MAX as usize)),
                )
            })?;
        let mut write =
            ListedWrite { segment: sys::ibv_sge { addr, length, lkey }, ..ListedWrite::default() };
        (write.request.opcode, write.request.num_sge) = (sys::IBV_WR_RDMA_WRITE, 1);
        (write.request.wr.rdma.remote_addr, write.request.wr.rdma.rkey) = (target.address(), target.key());
        Ok(write)
    }

    /// Asks for a completion for the write at `index` too.
    ///
    /// # Errors
    /// If there is none.
    pub fn signal(&mut self, index: usize) -> Result<()> {
        self.get(index).map(|write| write.request.send_flags = sys::IBV_SEND_SIGNALED)
    }

    fn get(&mut self, index: usize) -> Result<&mut ListedWrite> {
        let count = self.len();
        self.writes.get_mut(index).ok_or_else(|| {
            Error::invalid(EDIT, format!("{index} is not the index of one of its {count} writes"))
        })
    }

    /// Sets the number that comes back in the last write's [`Done`](crate::Done).
    pub fn set_tag(&mut self, tag: u64) {
        self.tag = Some(tag);
    }

    /// How many writes it has.
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Removes every write.
    pub fn clear(&mut self) {
        self.writes.clear();
        self.longest = 0;
    }

    #[inline(always)]
    pub(crate) fn source(&self) -> &Frozen {
        &self.source
    }

    /// Gives the writes the source's key in the domain that they are about to be posted in.
    #[inline(always)]
    pub(crate) fn use_key(&mut self, key: u32) {
        if key != self.local_key {
            self.change_key(key);
        }
    }

    #[cold]
    fn change_key(&mut self, key: u32) {
        self.local_key = key;
        self.writes.iter_mut().for_each(|write| write.segment.lkey = key);
    }

    #[inline(always)]
    pub(crate) fn tag(&self) -> Option<u64> {
        self.tag
    }

    /// Gives `post` the writes, with the last one signalled. It may set their ids and links, and nothing else.
    #[inline(always)]
    pub(crate) fn with_last_signaled<T>(&mut self, post: impl FnOnce(&mut [ListedWrite]) -> T) -> T {
        let writes = &mut self.writes[..];
        let Some(last) = writes.len().checked_sub(1) else { return post(writes) };
        let flags = mem::replace(&mut writes[last].request.send_flags, sys::IBV_SEND_SIGNALED);
        let outcome = post(writes);
        writes[last].request.send_flags = flags;
        outcome
    }

    /// Whether the program asked for each write to be signalled, in order.
    pub(crate) fn signals(&self) -> impl Iterator<Item = bool> {
        self.writes.iter().map(|write| write.request.send_flags & sys::IBV_SEND_SIGNALED != 0)
    }

    /// The length of the longest write, if that is above `most`.
    #[inline(always)]
    pub(crate) fn longest_above(&mut self, most: usize) -> Option<usize> {
        (self.longest > most).then(|| self.find_longest()).filter(|&longest| longest > most)
    }

    /// Looks at every write, since the one that set `longest` may have been replaced.
    #[cold]
    fn find_longest(&mut self) -> usize {
        self.longest = self.writes.iter().map(ListedWrite::len).max().unwrap_or(0);
        self.longest
    }
}

/// A write of a list, with its one segment.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ListedWrite {
    pub(crate) request: sys::ibv_send_wr,
    pub(crate) segment: sys::ibv_sge,
}

// SAFETY: its pointers are set and followed only within one call of `post_list`.
unsafe impl Send for ListedWrite {}
// SAFETY: as above.
unsafe impl Sync for ListedWrite {}

impl ListedWrite {
    fn len(&self) -> usize {
        self.segment.length as usize
    }
}

impl fmt::Debug for WriteList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteList").field("len", &self.len()).finish_non_exhaustive()
    }
}
