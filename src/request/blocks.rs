//! Any number of blocks, checked once and turned into requests that any queue pair of their domains can post.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::{mem, ptr};

use super::data::{Data, Holder, Registered, Sink};
use crate::device::quirks::MOST_COPIED_BY_POLL;
use crate::error::{Error, Result};
use crate::memory::{
    ArenaRange, Buffer, DeviceRange, DeviceRegion, DomainCore, Frozen, FrozenRange, RemoteSlice,
};
use crate::support::unlikely;

/// The most blocks of one transfer, and the most requests that they are cut into.
pub(crate) const MOST_BLOCKS: usize = 1 << 24;
/// Blocks up to about this long take the short way. No list cuts shorter ones.
const USUAL: usize = 64 << 10;
/// How many of the latest memories a block is compared with, so that a few can take turns and be held once.
const RECENT: usize = 8;

/// The direction of a transfer that fills this end's memory.
#[derive(Debug)]
pub enum Reads {}

/// The direction of a transfer that fills the peer's memory.
#[derive(Debug)]
pub enum Writes {}

/// [`Reads`] or [`Writes`].
pub trait Direction: sealed::Direction {}

mod sealed {
    pub trait Direction {
        const READS: bool;
    }
}

impl Direction for Reads {}
impl Direction for Writes {}

impl sealed::Direction for Reads {
    const READS: bool = true;
}

impl sealed::Direction for Writes {
    const READS: bool = false;
}

/// This end's side of one block of a transfer.
///
/// | Block | Written from | Read into |
/// |---|---|---|
/// | [`Buffer`] | its `len` bytes | its capacity, which sets its length |
/// | `&`[`Frozen`], [`FrozenRange`] | yes | no |
/// | [`ArenaRange`], [`DeviceRange`] | yes | more than 64 bytes |
pub trait Block<D: Direction>: OneSegment {}

/// Sealed.
pub trait OneSegment: Registered {
    /// An address that no other live memory has. Buffers of one region share theirs.
    #[doc(hidden)]
    #[inline(always)]
    fn identity(&self) -> usize {
        match self.segment(0).holder {
            Holder::Frozen(buffer) => Arc::as_ptr(buffer).addr(),
            Holder::Device(region) => Arc::as_ptr(region).addr(),
            Holder::Owned(_) | Holder::Inline => unreachable!("a buffer has its own method"),
        }
    }
}

impl OneSegment for Buffer {
    #[inline(always)]
    fn identity(&self) -> usize {
        ptr::from_ref(self.registration()).addr()
    }
}

impl OneSegment for &Frozen {}
impl OneSegment for FrozenRange<'_> {}
impl OneSegment for ArenaRange<'_> {}
impl OneSegment for DeviceRange<'_> {}

impl<S: OneSegment> Block<Writes> for S {}
impl<S: OneSegment + Sink> Block<Reads> for S {}

/// One request: a block, several neighbours, or part of a long one.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) local: u64,
    pub(crate) remote: u64,
    pub(crate) len: u32,
    /// The remote key, or whatever number the poster turns into one.
    pub(crate) remote_key: u32,
    origin: Origin,
}

/// The index of a piece's first block, and above that of its memory. As one number they take one register and one store.
#[derive(Clone, Copy)]
struct Origin(u64);

impl Origin {
    #[inline(always)]
    fn new(block: usize, memory: u32) -> Self {
        Self(block as u64 | u64::from(memory) << 32)
    }

    #[inline(always)]
    fn block(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn memory(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// What keeps pieces valid, and has their keys.
enum Memory {
    /// The region of the list's buffer with this index.
    Owned(usize),
    Frozen(Arc<Buffer>),
    Shared(Arc<DeviceRegion>),
}

/// The blocks of a transfer. Queues hold a count of it while they use a piece, and it gives no access to its buffers
/// but by value. So they come back only when every queue is done with all of them.
///
/// # Invariants
/// Each piece has 1 to `longest` bytes, which lie in its memory. If the list is of reads, the adapter may write them:
/// they are in `buffers` or in shared memory, and more than [`MOST_COPIED_BY_POLL`] in the latter. Unless there is a
/// `refusal`, each memory is registered with each of `domains`.
pub(crate) struct BlockList {
    reads: bool,
    domains: Vec<Arc<DomainCore>>,
    longest: usize,
    pieces: Vec<Piece>,
    /// Each with an address that identifies it.
    memories: Vec<(usize, Memory)>,
    /// Each with its block.
    buffers: Vec<(usize, Buffer)>,
    blocks: usize,
    /// The first bad block, and what is wrong with it.
    refusal: Option<(usize, Error)>,
}

impl BlockList {
    /// An empty list for queue pairs of `domains`, whose requests have up to `longest` bytes: at least 128 KiB.
    pub(crate) fn new<D: Direction>(domains: Vec<Arc<DomainCore>>, longest: u32) -> Self {
        let (pieces, memories, buffers) = Default::default();
        let longest = (longest as usize).max(2 * USUAL);
        Self { reads: D::READS, domains, longest, pieces, memories, buffers, blocks: 0, refusal: None }
    }

    /// Appends `blocks`. After a bad one it goes on, so that every buffer can be given back.
    #[inline(always)]
    pub(crate) fn extend<D: Direction, S: Block<D>>(
        &mut self,
        mut blocks: impl Iterator<Item = (S, RemoteSlice)>,
    ) {
        assert_eq!(D::READS, self.reads, "a transfer has one direction");
        let expected = blocks.size_hint().0;
        if expected > MOST_BLOCKS.saturating_sub(self.blocks) {
            return self.too_many("the number of blocks", self.blocks.saturating_add(expected));
        }
        self.pieces.reserve(expected);
        // The identity of the last block's memory, and the sum of the addresses where that block ends here and at the
        // peer. A neighbour starts at that sum.
        let (mut identity, mut end, mut origin) = (0, 0, Origin::new(self.blocks, 0));
        loop {
            // This inner loop makes no call, so that the compiler keeps its values in registers.
            let (data, remote) = loop {
                let Some((data, remote)) = blocks.next() else { return self.count(origin.block()) };
                let Extent { local, len, room, least } = Extent::of::<D>(&data, remote);
                let start = local.wrapping_add(remote.address());
                if data.identity() != identity || len > room || start == end {
                    unlikely();
                    break (data, remote);
                }
                if self.pieces.len() == self.pieces.capacity()
                    || data.buffers() != 0 && self.buffers.len() == self.buffers.capacity()
                {
                    unlikely();
                    break (data, remote);
                }
                if len.wrapping_sub(least) >= USUAL {
                    unlikely();
                    break (data, remote);
                }
                self.pieces.push(Piece::new(local, remote, len, origin));
                self.keep::<D>(origin.block(), data, len);
                (end, origin.0) = (start.wrapping_add(2 * len as u64), origin.0 + 1);
            };
            let (extent, block) = (Extent::of::<D>(&data, remote), origin.block());
            let known = data.identity() == identity;
            let shared = match data.segment(0).holder {
                Holder::Frozen(buffer) if !known => Some(Memory::Frozen(Arc::clone(buffer))),
                Holder::Device(region) if !known => Some(Memory::Shared(Arc::clone(region))),
                _ => None,
            };
            identity = data.identity();
            if self.buffers.is_empty() {
                self.buffers.reserve(expected * data.buffers());
            }
            self.keep::<D>(block, data, extent.len);
            if !known {
                let memory = shared.unwrap_or_else(|| Memory::Owned(self.buffers.len() - 1));
                origin = Origin::new(block, self.select(block, identity, memory));
            }
            self.push_carefully(Piece::new(extent.local, remote, extent.len, origin), extent);
            let start = extent.local.wrapping_add(remote.address());
            (end, origin.0) = (start.wrapping_add((extent.len as u64).wrapping_mul(2)), origin.0 + 1);
            if block >= MOST_BLOCKS {
                return self.count(block + 1);
            }
        }
    }

    fn count(&mut self, blocks: usize) {
        self.blocks = blocks;
        if self.blocks > MOST_BLOCKS {
            self.too_many("the number of blocks", self.blocks);
        }
    }

    /// Takes the buffer of `block`, if it is one. That of a read gets its `len` now.
    #[inline(always)]
    fn keep<D: Direction>(&mut self, block: usize, data: impl Data, len: usize) {
        data.each_buffer(&mut |buffer| {
            if let Ok(mut buffer) = buffer {
                D::READS.then(|| buffer.fill_to(len));
                self.buffers.push((block, buffer));
            }
        });
    }

    /// Holds the `memory` of `block`, unless it does, and returns its index.
    #[inline(never)]
    fn select(&mut self, block: usize, identity: usize, memory: Memory) -> u32 {
        let count = self.memories.len();
        if let Some(index) =
            (count.saturating_sub(RECENT)..count).rfind(|&index| self.memories[index].0 == identity)
        {
            return index as u32;
        }
        let fault = self.domains.iter().find_map(|domain| {
            let name = domain.context().name();
            match &memory {
                _ if self.key_of(&memory, domain.id()).is_none() => Some((
                    format!("its memory is not registered with the connection's protection domain on {name}"),
                    "make it in that domain, or call its `register_with`",
                )),
                Memory::Shared(region)
                    if self.reads
                        && domain.context().quirks.iwarp
                        && !region.peers_write()
                        && !region.is_host_memory() =>
                {
                    Some((
                        "on iWARP a read can fill device memory only if peers may write it".into(),
                        "register it with `DeviceMemoryOptions::exposed(WriteOnly)`",
                    ))
                }
                _ => None,
            }
        });
        if let Some((cause, help)) = fault {
            self.refuse(block, |operation| Error::invalid(operation, cause).with_help(help));
        }
        self.memories.push((identity, memory));
        count as u32
    }

    /// Adds any block: refuses it, passes over an empty one, joins a neighbour or cuts a long one.
    #[inline(never)]
    fn push_carefully(&mut self, mut piece: Piece, Extent { len, room, least, .. }: Extent) {
        let block = piece.origin.block();
        if len > room {
            let place = if self.reads { "its sink" } else { "the remote memory" };
            return self.refuse(block, |operation| {
                Error::invalid(operation, format!("its {len} bytes do not fit {place}, which has {room}"))
                    .with_numbers(len as u64, room as u64)
            });
        }
        if (1..least).contains(&len) {
            return self.refuse(block, |operation| {
                let cause =
                    format!("it has {len} bytes, and a read into an arena or device memory needs {least}");
                Error::invalid(operation, cause).with_help("read it into a `Buffer`")
            });
        }
        if let Some(last) = self.pieces.last_mut()
            && last.is_followed_by(&piece)
            && len <= self.longest - last.len as usize
        {
            last.len += piece.len;
            return;
        }
        // Equal parts, so that none is short.
        let (mut left, parts) = (len, len.div_ceil(self.longest));
        if self.pieces.len() + parts > MOST_BLOCKS {
            return self.too_many("the number of requests", self.pieces.len() + parts);
        }
        for parts_left in (1..=parts).rev() {
            let part = left.div_ceil(parts_left).next_multiple_of(64).min(left).min(self.longest);
            self.pieces.push(Piece { len: part as u32, ..piece });
            (piece.local, piece.remote, left) =
                (piece.local + part as u64, piece.remote + part as u64, left - part);
        }
    }

    /// Refuses `block`, unless an earlier one is bad too.
    pub(crate) fn refuse(&mut self, block: usize, error: impl FnOnce(String) -> Error) {
        if self.refusal.as_ref().is_none_or(|&(first, _)| block < first) {
            self.refusal = Some((block, error(self.naming(block..block + 1))));
        }
    }

    #[cold]
    fn too_many(&mut self, what: &str, asked: usize) {
        let error = Error::too_large(self.operation(), what, asked as u64, MOST_BLOCKS as u64);
        self.refuse(MOST_BLOCKS, |_| error.with_help("make several transfers of them"));
    }

    /// Fails if any block is bad.
    pub(crate) fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The whole transfer, for an error.
    pub(crate) fn operation(&self) -> &'static str {
        if self.reads { "read blocks from the peer" } else { "write blocks to the peer" }
    }

    /// The moving of some `blocks`, for an error.
    pub(crate) fn naming(&self, blocks: Range<usize>) -> String {
        let verb = if self.reads { "read" } else { "write" };
        match blocks.len() {
            1 => format!("{verb} block {}", blocks.start),
            _ => format!("{verb} blocks {} to {}", blocks.start, blocks.end - 1),
        }
    }

    #[inline]
    pub(crate) fn reads(&self) -> bool {
        self.reads
    }

    #[inline]
    pub(crate) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub(crate) fn blocks(&self) -> usize {
        self.blocks
    }

    /// The blocks that `pieces`, which is not empty, have bytes of.
    pub(crate) fn blocks_of(&self, pieces: Range<usize>) -> Range<usize> {
        let block = |index: usize| self.pieces.get(index).map_or(self.blocks, |piece| piece.origin.block());
        block(pieces.start)..block(pieces.end).max(block(pieces.end - 1) + 1)
    }

    /// Whether a queue pair of `domain`, whose requests may have `longest` bytes, can post the pieces.
    #[inline]
    pub(crate) fn suits(&self, domain: usize, longest: usize) -> bool {
        self.refusal.is_none() && self.longest <= longest && self.domains.iter().any(|own| own.id() == domain)
    }

    /// The key of a piece's `memory`. It has one in each domain that the list [suits](Self::suits).
    #[inline(never)]
    pub(crate) fn local_key(&self, memory: u32, domain: usize) -> u32 {
        self.memories.get(memory as usize).and_then(|(_, memory)| self.key_of(memory, domain)).unwrap_or(0)
    }

    fn key_of(&self, memory: &Memory, domain: usize) -> Option<u32> {
        match memory {
            Memory::Owned(index) => self.buffers.get(*index)?.1.registration().local_key_in(domain),
            Memory::Frozen(buffer) => buffer.registration().local_key_in(domain),
            Memory::Shared(region) => region.local_key_in(domain),
        }
    }

    /// Whether all its pieces are in memory 0.
    #[inline]
    pub(crate) fn has_one_memory(&self) -> bool {
        self.memories.len() == 1
    }

    /// Whether peers may write a piece's `memory` through its own key.
    pub(crate) fn is_open_to_peers(&self, memory: u32) -> bool {
        matches!(&self.memories[memory as usize].1, Memory::Shared(region) if region.peers_write())
    }

    /// The buffers, in order. One that was to be filled is empty unless its block `is_done`.
    pub(crate) fn into_buffers(mut self, is_done: impl Fn(usize) -> bool) -> Vec<Buffer> {
        let emptied = |(block, mut buffer): (usize, Buffer)| {
            if self.reads && !is_done(block) {
                buffer.truncate(0);
            }
            buffer
        };
        mem::take(&mut self.buffers).into_iter().map(emptied).collect()
    }
}

/// This end's side of a block.
#[derive(Clone, Copy)]
struct Extent {
    local: u64,
    /// How many bytes are to move, how many have room, and how many there must be, if any.
    len: usize,
    room: usize,
    least: usize,
}

impl Extent {
    #[inline(always)]
    fn of<D: Direction>(data: &impl Data, remote: RemoteSlice) -> Self {
        let segment = data.segment(0);
        let (len, room) =
            if D::READS { (remote.len(), segment.capacity) } else { (segment.len, remote.len()) };
        let least =
            if D::READS && matches!(segment.holder, Holder::Device(_)) { MOST_COPIED_BY_POLL + 1 } else { 1 };
        Self { local: segment.address, len, room, least }
    }
}

impl Piece {
    #[inline(always)]
    fn new(local: u64, remote: RemoteSlice, len: usize, origin: Origin) -> Self {
        Self { local, remote: remote.address(), len: len as u32, remote_key: remote.key(), origin }
    }

    /// An index of its list's memories.
    #[inline(always)]
    pub(crate) fn memory(&self) -> u32 {
        self.origin.memory()
    }

    #[inline(always)]
    fn is_followed_by(&self, next: &Self) -> bool {
        let len = u64::from(self.len);
        self.local + len == next.local
            && self.remote + len == next.remote
            && (self.memory(), self.remote_key) == (next.memory(), next.remote_key)
    }
}
