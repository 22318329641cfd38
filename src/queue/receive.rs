//! The receive queue.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter, mem, ptr};

use super::address::HEADER;
use super::core::PairCore;
use super::data::{Data, Holder};
use super::done::{Marks, Operation, Record};
use super::outbound::{POST, foreign, poisoned, post_error, stage_records, untaken, wrong_queue};
use super::post::list_segments;
use super::request::Work;
use super::ring::Ring;
use super::{Done, Finished, Sender, Sink, explain};
use crate::completion::{Completion, wait_on};
use crate::device::ContextCore;
use crate::error::{Error, Outcome, Rejected, Result, Status, at_most};
use crate::parent::Borrowed;
use crate::sys;

/// The most segments of one receive, a datagram's header included.
pub(super) const MOST_SEGMENTS: usize = 32;
/// The longest request. To mlx4 and mlx5, the top bit of a segment's length means inline data.
pub(super) const LONGEST: usize = (1 << 31) - 1;

/// Memory for the next message from a peer.
#[must_use = "a receive does nothing until it is posted"]
#[doc(alias = "ibv_recv_wr")]
pub struct Receive<S> {
    pub(super) sink: S,
    pub(super) tag: u64,
}

impl<S: Sink> Receive<S> {
    /// Offers the whole capacity of `sink`. With `()` it takes only writes with immediate data and
    /// empty messages.
    #[inline]
    pub fn new(sink: S) -> Self {
        Self { sink, tag: 0 }
    }

    /// A number that comes back in the receive's [`Done`].
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }
}

impl<S> fmt::Debug for Receive<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receive").field("tag", &self.tag).finish_non_exhaustive()
    }
}

/// The receiving half of a [`QueuePair`](super::QueuePair), whose methods of the same names say more.
pub struct ReceiveQueue<'pd> {
    pub(super) inner: Inbound,
    pub(super) _domain: Borrowed<'pd>,
}

/// Invariant: `ring` knows all that was posted to the receive queue of `core`, and nothing else
/// posts there. Its depth is 0 if the queue pair has none. If it has `headers`, they hold `HEADER`
/// bytes for each record slot, and `segments` is below `MOST_SEGMENTS`; otherwise at most that.
pub(super) struct Inbound {
    pub(super) ring: Ring,
    pub(super) segments: usize,
    pub(super) core: Arc<PairCore>,
}

/// Checks that `sink` is buffers of `domain`, and returns how many bytes it offers.
#[inline]
pub(super) fn admit<S: Data>(sink: &S, domain: usize, most_segments: usize) -> Result<usize> {
    at_most(POST, "the number of segments", sink.segments(), most_segments)?;
    (0..sink.segments()).try_fold(0usize, |len, index| match sink.segment(index) {
        segment if matches!(segment.holder, Holder::Owned(own) if own == domain) => {
            Ok(len.saturating_add(segment.capacity).min(LONGEST))
        }
        segment if matches!(segment.holder, Holder::Owned(_)) => Err(foreign("its buffer")),
        _ => Err(Error::invalid(POST, "a receive cannot fill device memory")
            .with_help("let the peer write it, or use a read")),
    })
}

/// Posts one receive through `call`. `Err(true)` proves that it was refused.
#[inline]
pub(super) fn post_receive(
    id: u64,
    list: *mut sys::ibv_sge,
    count: c_int,
    call: impl FnOnce(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
) -> Result<(), (bool, c_int)> {
    let (mut request, mut bad) = (sys::ibv_recv_wr::default(), ptr::null_mut());
    (request.wr_id, request.sg_list, request.num_sge) = (id, list, count);
    match (call(&mut request, &mut bad), bad.is_null()) {
        (0, true) => Ok(()),
        (code, _) => Err((ptr::eq(bad, &request), code)),
    }
}

/// Records a successful receive in `record`, whose buffer takes what it can of `left` bytes.
#[inline]
pub(super) fn arrived(record: &mut Record, raw: &sys::ibv_wc, left: &mut usize, device: &ContextCore) {
    record.outcome = Outcome::Done;
    record.received = raw.byte_len;
    // SAFETY: both members of the union are plain integers.
    let word = unsafe { raw.__bindgen_anon_1.imm_data };
    if raw.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
        (record.marks, record.word) = (record.marks | Marks::IMMEDIATE, u32::from_be(word));
    } else if raw.wc_flags & device.invalidation_flags() != 0 {
        (record.marks, record.word) = (record.marks | Marks::INVALIDATED, word);
    }
    if raw.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM {
        (record.marks, *left) = (record.marks | Marks::WRITTEN, 0);
    }
    *left -= record.buffer.as_mut().map_or(0, |buffer| buffer.fill_to(*left));
}

impl Inbound {
    #[inline]
    pub(super) fn post<S: Sink>(
        &mut self,
        Receive { sink, tag }: Receive<S>,
    ) -> Result<(), Rejected<S::Returned>> {
        let (id, tail) = (self.ring.next, self.ring.records.tail());
        let len = match admit(&sink, self.core.domain().id(), self.segments) {
            Ok(len) if id < self.ring.limit && self.ring.records.fits(tail, sink.buffers().max(1)) => len,
            refusal => {
                return Err(Rejected::new(refusal.err().unwrap_or_else(|| self.no_room()), sink.returned()));
            }
        };
        let mut list = mem::MaybeUninit::<[sys::ibv_sge; MOST_SEGMENTS]>::uninit();
        let list = list.as_mut_ptr().cast::<sys::ibv_sge>();
        let header = self.ring.headers.as_ref().map(|headers| sys::ibv_sge {
            addr: headers.address() + (self.ring.records.slot(tail) * HEADER) as u64,
            length: HEADER as u32,
            lkey: headers.local_key(),
        });
        // SAFETY: the list has room for the header and the admitted segments by the invariant. The
        // queue pair is live, and the ring takes the buffers below unless the post was refused.
        let posted = unsafe {
            let skip = header.map_or(0, |header| {
                list.write(header);
                1
            });
            let count = skip + list_segments(list.add(skip as usize), &sink, len, true);
            post_receive(id, list, count, |request, bad| sys::ibv_post_recv(self.core.raw(), request, bad))
        };
        if let Err((true, code)) = posted {
            return Err(Rejected::new(self.core.context().failure(POST, &post_error(code)), sink.returned()));
        }
        let work = Work { operation: Operation::Receive, tag: Some(tag), ..Work::no_op() };
        // SAFETY: the records fit, and follow the tail without a gap.
        unsafe {
            let tail = stage_records(&mut self.ring, tail, id, &work, sink, 0);
            self.ring.records.commit(tail);
        }
        self.ring.next = id + 1;
        posted.map_err(|(_, code)| {
            self.ring.poison();
            Rejected::kept(self.core.uncertain_post(code))
        })
    }

    #[cold]
    fn no_room(&self) -> Error {
        match self.ring.room() {
            _ if self.ring.is_poisoned() => poisoned(),
            _ if self.core.is_shared() => {
                Error::invalid(POST, "this queue pair receives from a shared receive queue")
            }
            _ if self.ring.depth() == 0 => {
                Error::invalid(POST, "this queue pair was built with a receive depth of 0")
            }
            0 => self.core.full.clone(),
            _ => untaken(),
        }
    }

    /// Ends the receive that `completion` is for, if it is in flight here.
    #[inline(never)]
    pub(super) fn settle(&mut self, completion: Completion) -> Result<(), Completion> {
        let Some(id) = self.ring.find(completion.id()) else { return Err(completion) };
        let status = match completion.status() {
            Status::SUCCESS if !self.deliver(id, &completion.raw) => Status::LOCAL_LENGTH,
            status => status,
        };
        if status != Status::SUCCESS {
            self.ring.fail(id, status, self.core.note_failure(status));
        }
        self.ring.retire(id);
        Ok(())
    }

    /// Sets the lengths of receive `id`; `false` if the adapter's count cannot be right.
    fn deliver(&mut self, id: u64, raw: &sys::ibv_wc) -> bool {
        let Ring { records, headers, senders, .. } = &mut self.ring;
        let Some(mut left) = (raw.byte_len as usize).checked_sub(headers.as_ref().map_or(0, |_| HEADER))
        else {
            return false;
        };
        let mut first = None;
        for (record, slot) in
            records.iter_mut().skip_while(|(r, _)| r.id < id).take_while(|(r, _)| r.id == id)
        {
            arrived(record, raw, &mut left, self.core.context());
            if let Some(headers) = headers {
                // SAFETY: the first slot's header lies in `headers` by the invariant, and its receive is over.
                let header =
                    unsafe { headers.bytes().cast::<[u8; HEADER]>().add(*first.get_or_insert(slot)).read() };
                *Arc::make_mut(&mut senders[slot]) = Sender::new(raw, header);
                record.sender = Some(Arc::clone(&senders[slot]));
            }
        }
        left == 0
    }

    /// A result that is there, or that one more completion brings.
    pub(super) fn next_done(&mut self) -> Result<Option<Done>> {
        let done = self.ring.take_done();
        if done.is_some() || self.ring.in_flight() == 0 {
            return Ok(done);
        }
        let taken =
            self.core.receive_completions().take(|completion| self.ring.find(completion.id()).is_some())?;
        Ok(taken.and_then(|completion| self.settle(completion).ok()).and_then(|()| self.ring.take_done()))
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        self.core.park(mem::take(&mut self.ring));
    }
}

impl ReceiveQueue<'_> {
    /// Posts one receive.
    ///
    /// # Errors
    /// Those of [`QueuePair::post_receive`](super::QueuePair::post_receive).
    #[inline]
    pub fn post<S: Sink>(&mut self, receive: Receive<S>) -> Result<(), Rejected<S::Returned>> {
        self.inner.post(receive)
    }

    /// Ends the receive that `completion` is for.
    ///
    /// # Errors
    /// [`WrongQueue`](crate::ErrorKind::WrongQueue), with the completion.
    #[inline]
    pub fn complete(&mut self, completion: Completion) -> Result<Finished<'_>, Rejected<Completion>> {
        self.inner.settle(completion).map_err(wrong_queue)?;
        Ok(Finished::new(&mut self.inner.ring, false, false))
    }

    /// Waits up to `timeout` for the next receive to end.
    ///
    /// # Errors
    /// Those of [`QueuePair::wait`](super::QueuePair::wait).
    pub fn wait(&mut self, timeout: Duration) -> Result<Done> {
        let core = Arc::clone(&self.inner.core);
        let done = wait_on([core.receive_completions(); 2], timeout, || self.inner.next_done())?;
        done.ok_or_else(|| explain::timed_out(timeout, self.explain()))
    }

    /// The results that the program has not taken.
    pub fn take_done(&mut self) -> impl Iterator<Item = Done> {
        iter::from_fn(|| self.inner.ring.take_done())
    }

    /// How many more receives it takes now.
    #[inline]
    pub fn room(&self) -> usize {
        self.inner.ring.room()
    }

    /// How many receives are posted.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.inner.ring.in_flight()
    }

    /// Says in a sentence or two why nothing moves.
    pub fn explain(&self) -> String {
        explain::describe(&self.inner.core, None, Some(&self.inner.ring))
    }

    /// The C queue pair, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_qp {
        self.inner.core.raw()
    }
}

impl fmt::Debug for ReceiveQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiveQueue")
            .field("number", &self.inner.core.number)
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
