//! The checks that a request passes before the provider sees it.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::device::quirks::{LONGEST_REQUEST, MOST_COPIED_BY_POLL};
use crate::device::{ContextCore, Features};
use crate::error::{Action, Error, Result, at_most};
use crate::inflight::Holds;
use crate::memory::{Buffer, DeviceRegion, PagedUse};
use crate::request::{Data, Holder, Operation, Segment, WorkRequest, WriteList};
use crate::support::unlikely;
use crate::sys;

const POST: Action = Action::Post;

/// What one request of a send queue may have.
#[repr(C)] // What every post reads comes first.
pub(crate) struct Limits {
    /// Its length.
    pub(crate) message: usize,
    /// The id of the domain that its memory is in.
    pub(crate) domain: usize,
    /// Its length, if it is copied inline.
    pub(crate) inline: usize,
    pub(crate) segments: usize,
    pub(crate) read_segments: usize,
    /// The id of the queue pair that made its loan.
    pub(crate) queue_pair: u64,
    pub(crate) device: Arc<ContextCore>,
}

impl Limits {
    /// Checks a request, holds what it shares, and returns its length. After an error, or if the
    /// request is not posted after all, the caller withdraws it from the ring. `data` must be
    /// [keyed](Data::keyed), and gets the keys of our domain.
    #[inline(always)]
    pub(crate) fn admit<D: Data>(
        &self,
        mut holds: Holds<'_>,
        work: &WorkRequest<'_>,
        data: &mut D,
    ) -> Result<usize> {
        let operation = work.operation;
        // The call site decides the first half of each, so other requests pay nothing.
        if matches!(work.opcode, sys::IBV_WR_SEND_WITH_IMM | sys::IBV_WR_RDMA_WRITE_WITH_IMM)
            && self.device.quirks.iwarp
        {
            return Err(self.lacks("immediate data", "iWARP has none: put the value in a `Message`"));
        }
        if work.flags & sys::IBV_SEND_SOLICITED != 0 && !self.device.quirks.solicited_requests {
            return Err(self.lacks("solicited events", "leave out `solicited`"));
        }
        if data.segments() > 1 {
            let most = if operation == Operation::Read { self.read_segments } else { self.segments };
            if data.segments() > most {
                return Err(self.too_many_segments(data.segments(), most));
            }
        }
        let mut len = 0usize;
        for index in 0..data.segments() {
            match data.segment(index).holder {
                Holder::Owned(domain) if domain != self.domain => {
                    unlikely();
                    if !data.rekey(index, self.domain) {
                        return Err(unregistered("its buffer"));
                    }
                }
                Holder::Frozen(buffer) => {
                    let key = self.share(&mut holds, buffer, Buffer::local_key_in)?;
                    data.set_key(index, key);
                }
                Holder::Device(_) if operation.fills() && work.remote.len() <= MOST_COPIED_BY_POLL => {
                    return Err(too_short_for_a_device());
                }
                Holder::Device(region) => {
                    let key = self.share(&mut holds, region, DeviceRegion::local_key_in)?;
                    data.set_key(index, key);
                }
                _ => {}
            }
            let segment = data.segment(index);
            len = len.saturating_add(if operation.fills() { segment.capacity } else { segment.len });
        }
        match operation {
            Operation::Write if len > work.remote.len() => {
                return Err(no_fit("the remote memory", len, work.remote.len()));
            }
            Operation::Read if work.remote.len() > len => {
                return Err(no_fit("its buffer", work.remote.len(), len));
            }
            Operation::Read => len = work.remote.len(),
            Operation::Atomic => {
                len = self.admit_atomic(work, data.segment(0).address, len)?;
                admit_paged(data, PagedUse::Atomic, &self.device)?;
            }
            _ => {}
        }
        let most = if D::INLINE { self.inline } else { self.message };
        // One branch for both rare cases: too long, and empty.
        if len.wrapping_sub(1) >= most {
            unlikely();
            if len != 0 {
                return Err(too_long(len, most, D::INLINE));
            }
        }
        if let Some(address) = work.address {
            if address.core.kept().id() != self.domain {
                return Err(foreign("its address handle"));
            }
            admit_paged(data, PagedUse::DatagramSend, &self.device)?;
            holds.address(&address.core);
        }
        if let Some(loan) = work.loan {
            holds.loan(loan.admit(self.queue_pair, operation, holds.id())?);
        }
        Ok(len)
    }

    /// Checks the lengths of a list's writes.
    #[inline(always)]
    pub(crate) fn check_lengths(&self, list: &mut WriteList) -> Result<()> {
        list.longest_above(self.message).map_or(Ok(()), |len| Err(too_long(len, self.message, false)))
    }

    /// Holds the source of a list, and gives its writes the key of our domain.
    #[inline(always)]
    pub(crate) fn admit_list(&self, mut holds: Holds<'_>, list: &mut WriteList) -> Result<()> {
        self.share(&mut holds, list.source().whole().buffer, Buffer::local_key_in)
            .map(|key| list.use_key(key))
    }

    /// Holds `source`, and gives its key in our domain. That is looked up once for each run of requests.
    #[inline(always)]
    fn share<S: Send + Sync + 'static>(
        &self,
        holds: &mut Holds<'_>,
        source: &Arc<S>,
        key_in: impl Fn(&S, usize) -> Option<u32>,
    ) -> Result<u32> {
        if !holds.same_source(source) {
            unlikely();
            let Some(key) = key_in(source, self.domain) else { return Err(unregistered("its memory")) };
            // The clone is made here, so that the caller's reference never escapes and its loop can
            // keep the source's fields in registers.
            holds.new_keyed_source(Arc::clone(source), key);
        }
        Ok(holds.source_key())
    }

    #[cold]
    fn lacks(&self, feature: &str, help: &'static str) -> Error {
        Error::unsupported(POST, self.device.name(), feature).with_help(help)
    }

    #[cold]
    fn too_many_segments(&self, count: usize, most: usize) -> Error {
        let help = match most < self.segments {
            true => "a read on this adapter takes no more: post several",
            false => "build the queue pair with a higher `max_segments`",
        };
        Error::too_large(POST, "the number of segments", count as u64, most as u64).with_help(help)
    }

    fn admit_atomic(&self, work: &WorkRequest<'_>, address: u64, capacity: usize) -> Result<usize> {
        if !self.device.capabilities.has(Features::ATOMICS) {
            return Err(self.lacks(
                "atomic operations",
                "send the peer a `Message`, and let its program change the word",
            ));
        }
        for (what, address, len) in
            [("the remote word", work.remote.address(), work.remote.len()), ("its buffer", address, capacity)]
        {
            if len < 8 {
                return Err(no_fit(what, 8, len));
            }
            if address % 8 != 0 {
                return Err(Error::invalid(
                    POST,
                    format!("{what} is at {address:#x}, which is not a multiple of 8"),
                ));
            }
        }
        Ok(8)
    }
}

/// Checks that `sink` is buffers, gives them the keys of `domain`, and returns how many bytes it offers.
#[inline]
pub(crate) fn admit_receive<S: Data>(sink: &mut S, domain: usize, most_segments: usize) -> Result<usize> {
    at_most(POST, "the number of segments", sink.segments(), most_segments)?;
    (0..sink.segments()).try_fold(0usize, |len, index| {
        let Segment { holder: Holder::Owned(own), capacity, .. } = sink.segment(index) else {
            return Err(Error::invalid(POST, "a receive cannot fill an arena or device memory")
                .with_help("let the peer write it, or use a read"));
        };
        if own != domain && !sink.rekey(index, domain) {
            return Err(unregistered("its buffer"));
        }
        Ok(len.saturating_add(capacity).min(LONGEST_REQUEST))
    })
}

/// Checks that `device` can put any on-demand memory in `data` to this use.
#[inline(always)]
pub(crate) fn admit_paged<D: Data>(data: &D, used: PagedUse, device: &ContextCore) -> Result<()> {
    let on_demand = (0..data.segments()).any(|index| data.segment(index).on_demand);
    if on_demand { used.check(device, POST) } else { Ok(()) }
}

/// For memory that has no key in the queue's domain.
#[cold]
pub(crate) fn unregistered(what: &str) -> Error {
    foreign(what)
        .with_help("make it in the domain that it is used in, or call its `register_with` for that domain")
}

#[cold]
fn foreign(what: &str) -> Error {
    Error::invalid(POST, format!("{what} belongs to another protection domain"))
}

#[cold]
fn no_fit(place: &str, len: usize, room: usize) -> Error {
    Error::invalid(POST, format!("its {len} bytes do not fit {place}, which has {room}"))
        .with_numbers(len as u64, room as u64)
}

#[cold]
fn too_long(len: usize, most: usize, inline: bool) -> Error {
    let error = Error::too_large(
        POST,
        if inline { "its inline data's length" } else { "its length" },
        len as u64,
        most as u64,
    );
    if inline {
        error.with_help("send a `Buffer` or a `Frozen`, or build the queue pair with a higher `max_inline` if the adapter has more")
    } else {
        error
    }
}

#[cold]
fn too_short_for_a_device() -> Error {
    Error::invalid(
        POST,
        format!("a read into an arena or device memory must be longer than {MOST_COPIED_BY_POLL} bytes"),
    )
    .with_help("read into a `Buffer`")
}
