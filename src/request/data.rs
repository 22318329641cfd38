//! The local memory of a request.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::memory::{ArenaRange, Buffer, DeviceRange, DeviceRegion, Frozen, FrozenRange};

/// What a send or a write takes its bytes from. Nothing stays borrowed after the post.
///
/// | Source | What happens to it |
/// |---|---|
/// | [`Buffer`] | moves into the queue, and comes back in a [`Done`](crate::Done) |
/// | `&`[`Frozen`], [`FrozenRange`], [`ArenaRange`], [`DeviceRange`] | is shared with the queue |
/// | `&[u8]`, `&[u8; N]`, `&Vec<u8>` | is copied inline, up to [`max_inline`](crate::QueuePairBuilder::max_inline) |
/// | `()` | no bytes |
/// | a tuple of two to four [`Registered`] sources, `[Buffer; N]`, `Vec<Buffer>` | is gathered |
///
/// Registered memory must be of the queue pair's domain, or [registered with](crate::MemoryRegion::register_with) it.
///
/// A refused request gives back its `Returned`: the source with `()` in place of what was borrowed.
pub trait Source: Data {}

/// A [`Source`] in registered memory, which can be gathered with others.
pub trait Registered: Source {}

/// What a read or a receive fills: a [`Buffer`], a tuple, array or `Vec` of them to scatter over, or
/// `()` for no bytes. A read can also fill an [`ArenaRange`] or a [`DeviceRange`].
pub trait Sink: Data {}

/// One run of bytes: a scatter/gather entry (SGE).
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "no program can name it")]
pub struct Segment<'a> {
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) capacity: usize,
    pub(crate) local_key: u32,
    pub(crate) on_demand: bool,
    pub(crate) holder: Holder<'a>,
}

/// What keeps a segment valid.
#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    /// Nothing: it is copied during the call.
    Inline,
    /// The request's own buffer, in the domain with this id.
    Owned(usize),
    Frozen(&'a Arc<Buffer>),
    /// An arena, or device memory.
    Device(&'a Arc<DeviceRegion>),
}

/// Sealed. Invariant: `segment` describes memory that its holder keeps valid, and `each_buffer`
/// yields exactly the `buffers()` owned segments, in order. An owned segment has the key of the domain that its holder
/// names. A shared one has none until `set_key`.
pub trait Data: Sized {
    /// What a refused request gives back.
    type Returned;
    /// The same memory, with a place for the key of each shared segment.
    #[doc(hidden)]
    type Keyed: Data<Returned = Self::Returned>;
    #[doc(hidden)]
    const INLINE: bool = false;
    #[doc(hidden)]
    fn segments(&self) -> usize;
    #[doc(hidden)]
    fn segment(&self, index: usize) -> Segment<'_>;
    #[doc(hidden)]
    fn buffers(&self) -> usize;
    /// Gives up each segment: its buffer, or the capacity of what is not owned.
    #[doc(hidden)]
    fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>));
    #[doc(hidden)]
    fn returned(self) -> Self::Returned;
    #[doc(hidden)]
    fn keyed(self) -> Self::Keyed;
    /// Gives an owned segment its key in the domain with this id. `false` if it has none.
    #[doc(hidden)]
    #[inline(always)]
    fn rekey(&mut self, _index: usize, _domain: usize) -> bool {
        false
    }
    /// Sets the key of a shared segment of a `Keyed` value.
    #[doc(hidden)]
    #[inline(always)]
    fn set_key(&mut self, _index: usize, _key: u32) {}
}

/// A segment that skips admission, because its poster has checked it and holds its memory.
#[derive(Clone, Copy)]
pub(crate) struct HeldSegment(pub(crate) crate::sys::ibv_sge);

impl Source for Buffer {}
impl Registered for Buffer {}
impl Sink for Buffer {}

impl Data for Buffer {
    type Returned = Self;
    type Keyed = Self;

    #[inline(always)]
    fn segments(&self) -> usize {
        1
    }

    #[inline(always)]
    fn segment(&self, _: usize) -> Segment<'_> {
        let (address, local_key, holder) = (self.address(), self.local_key(), Holder::Owned(self.domain()));
        let on_demand = self.is_on_demand();
        Segment { address, len: self.len(), capacity: self.capacity(), local_key, on_demand, holder }
    }

    #[inline(always)]
    fn buffers(&self) -> usize {
        1
    }

    #[inline(always)]
    fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>)) {
        visit(Ok(self));
    }

    #[inline(always)]
    fn returned(self) -> Self {
        self
    }

    #[inline(always)]
    fn keyed(self) -> Self {
        self
    }

    #[inline(always)]
    fn rekey(&mut self, _: usize, domain: usize) -> bool {
        self.use_key_of(domain)
    }
}

macro_rules! borrowed {
    ($([$($generic:tt)*] $type:ty, inline $inline:literal, $count:literal, |$this:ident| $segment:expr;)*) => {$(
        impl<$($generic)*> Source for $type {}

        impl<$($generic)*> Data for $type {
            type Returned = ();
            type Keyed = WithKey<Self>;
            const INLINE: bool = $inline;

            #[inline(always)]
            fn segments(&self) -> usize {
                $count
            }

            #[inline(always)]
            fn segment(&self, _: usize) -> Segment<'_> {
                let $this = *self;
                let (address, len, local_key, holder) = $segment;
                let on_demand = match holder {
                    Holder::Frozen(buffer) => buffer.is_on_demand(),
                    Holder::Device(region) => region.is_on_demand(),
                    _ => false,
                };
                Segment { address, len, capacity: len, local_key, on_demand, holder }
            }

            #[inline(always)]
            fn buffers(&self) -> usize {
                0
            }

            #[inline(always)]
            fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>)) {
                visit(Err(self.segment(0).capacity));
            }

            #[inline(always)]
            fn returned(self) {}

            #[inline(always)]
            fn keyed(self) -> WithKey<Self> {
                WithKey(self, 0)
            }
        }
    )*};
}

#[inline(always)]
fn frozen(range: FrozenRange<'_>) -> (u64, usize, u32, Holder<'_>) {
    (range.address, range.len, 0, Holder::Frozen(range.buffer))
}

#[inline(always)]
fn device(range: DeviceRange<'_>) -> (u64, usize, u32, Holder<'_>) {
    (range.address, range.len, 0, Holder::Device(range.region))
}

#[inline(always)]
fn inline(bytes: &[u8]) -> (u64, usize, u32, Holder<'_>) {
    (bytes.as_ptr().expose_provenance() as u64, bytes.len(), 0, Holder::Inline)
}

borrowed! {
    [] &Frozen, inline false, 1, |whole| frozen(whole.whole());
    [] FrozenRange<'_>, inline false, 1, |range| frozen(range);
    [] DeviceRange<'_>, inline false, 1, |range| device(range);
    [] ArenaRange<'_>, inline false, 1, |range| device(range.0);
    [] &[u8], inline true, 1, |bytes| inline(bytes);
    [const N: usize] &[u8; N], inline true, 1, |bytes| inline(bytes);
    [] &Vec<u8>, inline true, 1, |bytes| inline(bytes);
    [] (), inline false, 0, |_nothing| inline(&[]);
    [] HeldSegment, inline false, 1, |it| (it.0.addr, it.0.length as usize, it.0.lkey, Holder::Inline);
}

impl Registered for &Frozen {}
impl Registered for FrozenRange<'_> {}
impl Registered for DeviceRange<'_> {}
impl Sink for DeviceRange<'_> {}
impl Registered for ArenaRange<'_> {}
impl Sink for ArenaRange<'_> {}
impl Sink for () {}

/// Borrowed memory, and its key in the domain that it is posted in.
#[allow(missing_debug_implementations, reason = "no program can name it")]
pub struct WithKey<D>(D, u32);

impl<D: Data> Data for WithKey<D> {
    type Returned = D::Returned;
    type Keyed = Self;
    const INLINE: bool = D::INLINE;

    #[inline(always)]
    fn segments(&self) -> usize {
        self.0.segments()
    }

    #[inline(always)]
    fn segment(&self, index: usize) -> Segment<'_> {
        Segment { local_key: self.1, ..self.0.segment(index) }
    }

    #[inline(always)]
    fn buffers(&self) -> usize {
        self.0.buffers()
    }

    #[inline(always)]
    fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>)) {
        self.0.each_buffer(visit);
    }

    #[inline(always)]
    fn returned(self) -> D::Returned {
        self.0.returned()
    }

    #[inline(always)]
    fn keyed(self) -> Self {
        self
    }

    #[inline(always)]
    fn set_key(&mut self, _: usize, key: u32) {
        self.1 = key;
    }
}

macro_rules! list {
    ($([$($generic:tt)*] $type:ty;)*) => {$(
        impl<$($generic)*> Source for $type {}
        impl<$($generic)*> Registered for $type {}
        impl<$($generic)*> Sink for $type {}

        impl<$($generic)*> Data for $type {
            type Returned = Self;
            type Keyed = Self;

            fn segments(&self) -> usize {
                self.len()
            }

            fn segment(&self, index: usize) -> Segment<'_> {
                self[index].segment(0)
            }

            fn buffers(&self) -> usize {
                self.len()
            }

            fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>)) {
                self.into_iter().map(Ok).for_each(visit);
            }

            fn returned(self) -> Self {
                self
            }

            fn keyed(self) -> Self {
                self
            }

            fn rekey(&mut self, index: usize, domain: usize) -> bool {
                self[index].use_key_of(domain)
            }
        }
    )*};
}

list! {
    [const N: usize] [Buffer; N];
    [] Vec<Buffer>;
}

macro_rules! tuple {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Registered),+> Source for ($($part,)+) {}
        impl<$($part: Registered + Sink),+> Sink for ($($part,)+) {}

        impl<$($part: Data),+> Data for ($($part,)+) {
            type Returned = ($($part::Returned,)+);
            type Keyed = ($($part::Keyed,)+);

            #[inline]
            fn segments(&self) -> usize {
                0 $(+ self.$index.segments())+
            }

            #[inline]
            fn segment(&self, mut index: usize) -> Segment<'_> {
                $(
                    if index < self.$index.segments() {
                        return self.$index.segment(index);
                    }
                    index -= self.$index.segments();
                )+
                Data::segment(&(), index)
            }

            #[inline]
            fn buffers(&self) -> usize {
                0 $(+ self.$index.buffers())+
            }

            #[inline]
            fn each_buffer(self, visit: &mut impl FnMut(Result<Buffer, usize>)) {
                $(self.$index.each_buffer(visit);)+
            }

            #[inline]
            fn returned(self) -> Self::Returned {
                ($(self.$index.returned(),)+)
            }

            #[inline]
            fn keyed(self) -> Self::Keyed {
                ($(self.$index.keyed(),)+)
            }

            #[inline]
            fn rekey(&mut self, mut index: usize, domain: usize) -> bool {
                $(
                    if index < self.$index.segments() {
                        return self.$index.rekey(index, domain);
                    }
                    index -= self.$index.segments();
                )+
                Data::rekey(&mut (), index, domain)
            }

            #[inline]
            fn set_key(&mut self, mut index: usize, key: u32) {
                $(
                    if index < self.$index.segments() {
                        return self.$index.set_key(index, key);
                    }
                    index -= self.$index.segments();
                )+
                Data::set_key(&mut (), index, key);
            }
        }
    )*};
}

tuple! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
}
