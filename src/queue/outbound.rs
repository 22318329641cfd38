//! The work of a send queue: checks each request, posts it, and keeps what it uses.

use std::sync::Arc;
use std::{io, mem};

use super::core::PairCore;
use super::data::{Data, Holder};
use super::done::{Marks, Operation, Record};
use super::post::{Failure, Poster};
use super::request::Work;
use super::ring::Ring;
use super::transport::sealed::Code;
use super::{Done, Finished};
use crate::completion::Completion;
use crate::error::{Error, ErrorKind, Rejected, Result, Status, at_most};
use crate::support::unlikely;
use crate::sys;

pub(super) const POST: &str = "post a request";
/// mlx5 delivers up to this many bytes with the processor, inside the poll.
const SCATTERED: usize = 64;

/// What one request may have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) message: usize,
    /// The id of the domain that its memory is in.
    pub(super) domain: usize,
    pub(super) inline: usize,
    pub(super) segments: usize,
    pub(super) read_segments: usize,
    pub(super) atomics: bool,
}

/// Invariant: `poster` posts to the queue pair of `core`, and `ring` knows all that it has posted.
#[repr(C)]
pub(super) struct Outbound {
    pub(super) ring: Ring,
    pub(super) limits: Limits,
    pub(super) poster: Poster,
    pub(super) core: Arc<PairCore>,
}

impl Outbound {
    /// Checks request `id`, holds what it shares, and returns its length. After an error, or if the
    /// request is not posted after all, the caller withdraws it from the ring.
    #[inline(always)]
    pub(super) fn admit<D: Data>(&mut self, id: u64, work: &Work<'_>, data: &D) -> Result<usize> {
        let operation = work.operation;
        if data.segments() > 1 {
            let most =
                if operation == Operation::Read { self.limits.read_segments } else { self.limits.segments };
            at_most(POST, "the number of segments", data.segments(), most)
                .map_err(|error| error.with_help("build the queue pair with a higher `max_segments`"))?;
        }
        let mut len = 0usize;
        for index in 0..data.segments() {
            let segment = data.segment(index);
            match segment.holder {
                Holder::Owned(domain) if domain != self.limits.domain => return Err(foreign("its buffer")),
                Holder::Frozen(buffer) => self.share(buffer, id, |buffer| buffer.domain())?,
                Holder::Device(_) if operation.fills() && work.remote.len() <= SCATTERED => {
                    return Err(too_short_for_a_device());
                }
                Holder::Device(region) => self.share(region, id, |region| region.kept().id())?,
                _ => {}
            }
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
            Operation::Atomic => len = self.admit_atomic(work, data.segment(0).address, len)?,
            _ => {}
        }
        let most = if D::INLINE { self.limits.inline } else { self.limits.message };
        if len.wrapping_sub(1) >= most {
            unlikely();
            if len != 0 {
                return Err(too_long(len, most, D::INLINE));
            }
        }
        if let Some(address) = work.address {
            if address.core.kept().id() != self.limits.domain {
                return Err(foreign("its address handle"));
            }
            self.ring.hold_handle(&address.core, id);
        }
        if let Some(loan) = work.loan {
            loan.admit(&self.core, operation, id)?;
            self.ring.hold_handle(&loan.core, id);
        }
        Ok(len)
    }

    /// Holds `source`, if its `domain` is ours, until request `id` is over.
    #[inline(always)]
    pub(super) fn share<S: Send + Sync + 'static>(
        &mut self,
        source: &Arc<S>,
        id: u64,
        domain: impl Fn(&S) -> usize,
    ) -> Result<()> {
        if !self.ring.sources.extend(source, id) {
            unlikely();
            if domain(source) != self.limits.domain {
                return Err(foreign("its memory"));
            }
            // The clone is made here, so that the caller's reference never escapes and its loop can
            // keep the source's fields in registers.
            self.ring.hold_source(Arc::clone(source), id);
        }
        Ok(())
    }

    fn admit_atomic(&self, work: &Work<'_>, address: u64, capacity: usize) -> Result<usize> {
        if !self.limits.atomics {
            return Err(Error::unsupported(POST, self.core.context().name(), "atomic operations"));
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

    /// Why `count` requests have no room. If nothing in flight would ever make room, this flushes.
    #[cold]
    pub(super) fn no_room(&mut self, count: usize) -> Error {
        let room = if self.ring.is_poisoned() {
            Err(poisoned())
        } else {
            at_most("start a batch", "the number of requests", count, self.ring.depth())
        };
        let stuck = count > self.ring.depth().saturating_sub(self.ring.unsignaled());
        room.and_then(|()| if stuck { self.flush() } else { Ok(()) })
            .err()
            .unwrap_or_else(|| self.core.full.clone())
    }

    #[inline(always)]
    pub(super) fn post<T: Code, D: Data>(
        &mut self,
        work: Work<'_>,
        data: D,
    ) -> Result<(), Rejected<D::Returned>> {
        let id = self.ring.next;
        let mut signaled = T::DATAGRAM || work.signal != Some(false);
        if id + 1 >= self.ring.limit {
            unlikely();
            if id >= self.ring.limit {
                return Err(Rejected::new(self.no_room(1), data.returned()));
            }
            signaled |= !self.ring.awaits(self.ring.last_signaled);
        }
        let records = records_for(&work, &data);
        let len = match self.admit(id, &work, &data) {
            Ok(len) if records == 0 || self.ring.records.fits(self.ring.records.tail(), records) => len,
            refusal => return Err(Rejected::new(self.refuse(id, refusal.err()), data.returned())),
        };
        // SAFETY: the request was admitted, and its records fit. The ring holds what it shares, and
        // takes its buffers unless the provider refuses it.
        unsafe {
            match self.poster.post(id, flags::<T, D>(&work, signaled), &work, &data, len) {
                Ok(()) => self.accept(id, &work, data, len, signaled),
                Err(Failure::Refused(_, code)) => {
                    return Err(Rejected::new(self.refused_by_provider(id, code), data.returned()));
                }
                Err(Failure::Uncertain(code)) => {
                    self.accept(id, &work, data, len, signaled);
                    return Err(Rejected::kept(self.poison(code)));
                }
            }
        }
        Ok(())
    }

    /// Notes that request `id`, the last one, is with the adapter.
    ///
    /// # Safety
    /// Its records fit.
    #[inline(always)]
    pub(super) unsafe fn accept<D: Data>(
        &mut self,
        id: u64,
        work: &Work<'_>,
        data: D,
        len: usize,
        signaled: bool,
    ) {
        let ring = &mut self.ring;
        if records_for(work, &data) != 0 {
            // SAFETY: the records fit, and follow the tail without a gap.
            unsafe {
                let tail = stage_records(ring, ring.records.tail(), id, work, data, len);
                ring.records.commit(tail);
            }
        }
        ring.next = id + 1;
        if signaled {
            ring.signaled(id);
        }
    }

    /// Keeps the requests that the provider accepted, which have these flags, and withdraws the rest.
    #[cold]
    pub(super) fn partly_refused(&mut self, accepted: impl Iterator<Item = u32>, code: i32) -> Error {
        for flags in accepted {
            if flags & sys::IBV_SEND_SIGNALED != 0 {
                self.ring.signaled(self.ring.next);
            }
            self.ring.next += 1;
        }
        self.refused_by_provider(self.ring.next, code)
    }

    /// Withdraws request `id`. Without an `error` of its own, it was refused for want of a record.
    #[cold]
    pub(super) fn refuse(&mut self, id: u64, error: Option<Error>) -> Error {
        self.ring.withdraw(id);
        error.unwrap_or_else(untaken)
    }

    #[cold]
    pub(super) fn refused_by_provider(&mut self, id: u64, code: i32) -> Error {
        let error = self.core.context().failure(POST, &post_error(code));
        self.refuse(id, Some(error))
    }

    /// Stops the queue after a post whose requests may or may not be in flight.
    #[cold]
    pub(super) fn poison(&mut self, code: i32) -> Error {
        self.ring.poison();
        self.core.uncertain_post(code)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if self.ring.is_poisoned() {
            return Err(poisoned());
        }
        if self.ring.unsignaled() == 0 {
            return Ok(());
        }
        // SAFETY: a no-op names no memory. The request before it is not one, so the spare slot is free.
        match unsafe { self.poster.post(self.ring.next, sys::IBV_SEND_SIGNALED, &Work::no_op(), &(), 0) } {
            Ok(()) => {
                self.ring.posted_no_op();
                Ok(())
            }
            Err(Failure::Refused(_, code)) => Err(self.refused_by_provider(self.ring.next, code)),
            Err(Failure::Uncertain(code)) => {
                self.ring.posted_no_op();
                Err(self.poison(code))
            }
        }
    }

    /// Ends the requests up to `id`, which the ring has in flight.
    #[inline(always)]
    pub(super) fn settle(&mut self, id: u64, status: u32) -> Finished<'_> {
        let failed = status != sys::IBV_WC_SUCCESS;
        if failed {
            self.fail(id, status);
        }
        let own = self.ring.retire(id);
        Finished::new(&mut self.ring, own, failed)
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, id: u64, status: u32) {
        let status = Status::from_code(status);
        self.ring.fail(id, status, self.core.note_failure(status));
    }

    /// Takes one completion of this queue from its completion queue, and keeps the results.
    pub(super) fn collect(&mut self) -> Result<bool> {
        let taken =
            self.core.send_completions().take(|completion| self.ring.find(completion.id()).is_some())?;
        let found =
            taken.and_then(|completion| Some((self.ring.find(completion.id())?, completion.raw.status)));
        Ok(found.map(|(id, status)| self.settle(id, status).keep()).is_some())
    }

    /// A result that is there, or that one more completion brings.
    pub(super) fn next_done(&mut self) -> Result<Option<Done>> {
        loop {
            match self.ring.take_done() {
                None if self.ring.in_flight() > 0 && self.collect()? => {}
                done => return Ok(done),
            }
        }
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.core.park(mem::take(&mut self.ring));
    }
}

#[inline(always)]
pub(super) fn flags<T: Code, D: Data>(work: &Work<'_>, signaled: bool) -> u32 {
    let valid = if T::CODE == sys::IBV_QPT_RC { work.flags } else { work.flags & !sys::IBV_SEND_FENCE };
    valid
        | if D::INLINE { sys::IBV_SEND_INLINE } else { 0 }
        | if signaled { sys::IBV_SEND_SIGNALED } else { 0 }
}

#[inline(always)]
pub(super) fn records_for<D: Data>(work: &Work<'_>, data: &D) -> usize {
    data.buffers().max(work.tag.is_some().into())
}

/// Stages the records of request `id`, which has `len` bytes, and returns the position behind them.
///
/// # Safety
/// The request has records, and [`records_for`] of them fit from `position` on.
#[inline(always)]
pub(super) unsafe fn stage_records<D: Data>(
    ring: &mut Ring,
    mut position: usize,
    id: u64,
    work: &Work<'_>,
    data: D,
    len: usize,
) -> usize {
    let (operation, tag) = (work.operation, work.tag.unwrap_or(0));
    let (mut buffers, mut left) = (data.buffers(), len);
    let mut stage = |record| {
        // SAFETY: `Data` yields as many buffers as it counts, and the caller promises them room.
        unsafe { ring.records.stage(position, record) };
        position = position.wrapping_add(1);
    };
    if buffers == 0 {
        stage(Record { word: work.word, ..Record::new(id, tag, operation, None) });
        return position;
    }
    data.each_buffer(&mut |segment| match segment {
        Ok(mut buffer) => {
            if operation.fills() {
                left -= buffer.fill_to(left);
            }
            buffers -= 1;
            let marks = if buffers > 0 { Marks::MORE } else { Marks::empty() };
            stage(Record { marks, ..Record::new(id, tag, operation, Some(buffer)) });
        }
        Err(capacity) => left = left.saturating_sub(capacity),
    });
    position
}

/// siw may name a bad request and still return 0. mthca and mlx4 return -1 without setting `errno`,
/// which then holds whatever failed last.
pub(super) fn post_error(code: i32) -> io::Error {
    match code {
        0 | -1 => io::Error::other("the provider gave no reason"),
        _ => io::Error::from_raw_os_error(code.saturating_abs()),
    }
}

#[cold]
pub(super) fn foreign(what: &str) -> Error {
    Error::invalid(POST, format!("{what} belongs to another protection domain"))
}

#[cold]
pub(super) fn untaken() -> Error {
    Error::new(ErrorKind::InUse, POST, "the queue is full of results that the program has not taken")
        .with_help("iterate over what `complete` returns, or call `take_done`")
}

#[cold]
pub(super) fn poisoned() -> Error {
    Error::new(ErrorKind::Broken, POST, "an earlier post failed in a way that stopped the queue pair")
        .with_help("`close` gives its buffers back")
}

#[cold]
fn no_fit(place: &str, len: usize, room: usize) -> Error {
    Error::invalid(POST, format!("its {len} bytes do not fit {place}, which has {room}"))
        .with_numbers(len as u64, room as u64)
}

#[cold]
pub(super) fn too_long(len: usize, most: usize, inline: bool) -> Error {
    let error = Error::too_large(
        POST,
        if inline { "its inline data's length" } else { "its length" },
        len as u64,
        most as u64,
    );
    if inline {
        error.with_help("send a `Buffer` or a `Frozen`, or build the queue pair with a higher `max_inline`")
    } else {
        error
    }
}

#[cold]
fn too_short_for_a_device() -> Error {
    Error::invalid(POST, format!("a read into device memory must be longer than {SCATTERED} bytes"))
}

#[cold]
pub(super) fn wrong_queue(completion: Completion) -> Rejected<Completion> {
    let cause = "it is for another queue, or a later completion has already ended its request";
    Rejected::new(Error::new(ErrorKind::WrongQueue, "hand in a completion", cause), completion)
}
