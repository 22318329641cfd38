//! The queue pair as a whole.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use super::batch::Batch;
use super::core::PairCore;
use super::explain;
use super::loan::windows::Windows;
use super::receive::ReceiveQueue;
use super::refusal::wrong_queue;
use super::send::SendQueue;
use super::state::{QueuePairState, Ready, State};
use crate::completion::{Completion, wait_on};
use crate::error::{Action, Error, ErrorKind, Rejected, Result, Status};
use crate::inflight::{Done, Finished};
use crate::memory::Buffer;
use crate::post::PostingPath;
use crate::request::transport::{Connected, Reliable, Transport};
use crate::request::{Receive, Request, Returned, Sink, WriteList};
use crate::sys;

/// One end of a connection: a send queue and a receive queue, which own what is in flight.
///
/// `T` is the [`Transport`], and `S` is [`Unconnected`](super::Unconnected) or [`Ready`], so a
/// request that cannot work does not compile. Dropping it frees its buffers once the adapter has
/// let go of them; [`close`](Self::close) returns them instead.
///
/// ```
/// use safe_rdma::{Buffer, Context, Message, ProtectionDomain, QueuePair, Receive};
/// use std::time::Duration;
///
/// let context = Context::open_default()?;
/// let domain = ProtectionDomain::new(&context)?;
/// let builder = QueuePair::builder(&domain);
/// let (client, mut server) = (builder.build()?, builder.build()?);
/// server.post_receive(Receive::new(Buffer::with_capacity(&domain, 64)?))?;
///
/// // Two programs would carry `endpoint.to_bytes()` across, by TCP for example.
/// let mut server = server.connect(&client.endpoint()?)?;
/// let mut client = client.connect(&server.endpoint()?)?;
///
/// client.post(Message::new(b"ping"))?;
/// let message = server.wait(Duration::from_secs(5))?.finish()?;
/// assert_eq!(&message[..], b"ping");
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[doc(alias = "ibv_qp")]
pub struct QueuePair<'pd, T: Transport = Reliable, S: State = Ready> {
    pub(super) send: SendQueue<'pd, T>,
    pub(super) receive: ReceiveQueue<'pd>,
    pub(super) windows: Windows,
    _state: PhantomData<S>,
}

impl<'pd, T: Transport, S: State> QueuePair<'pd, T, S> {
    pub(super) fn new(send: SendQueue<'pd, T>, receive: ReceiveQueue<'pd>) -> Self {
        Self { send, receive, windows: Windows::default(), _state: PhantomData }
    }

    pub(super) fn core(&self) -> &Arc<PairCore> {
        &self.send.inner.core
    }

    /// Posts memory for the next message. Do so before the peer sends: before connecting, at first.
    ///
    /// C: [`ibv_post_recv`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_post_recv.3).
    ///
    /// # Errors
    /// As for [`post`](QueuePair::post).
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub fn post_receive<D: Sink>(&mut self, receive: Receive<D>) -> Result<(), Rejected<D::Returned>> {
        self.receive.post(receive)
    }

    /// Ends the request that `completion` is for, and the unsignalled ones before it.
    ///
    /// # Errors
    /// [`WrongQueue`](ErrorKind::WrongQueue), with the completion, if it is stale or another
    /// queue's. Nothing is released then.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion) -> Result<Finished<'_>, Rejected<Completion>> {
        let (send, receive) = (&mut self.send.inner, &mut self.receive.inner);
        if let Some(recognized) = send.ring.recognize_quickly(&completion) {
            return Ok(send.complete(recognized));
        }
        match receive.complete(completion.moved()) {
            Ok(()) => Ok(receive.ring.received()),
            Err(completion) => match send.ring.recognize(&completion) {
                Some(recognized) => Ok(send.complete(recognized)),
                None => Err(wrong_queue(completion)),
            },
        }
    }

    /// [Flushes](QueuePair::flush), then waits up to `timeout` for the next send or receive to end.
    ///
    /// It polls the completion queue by itself, and leaves other queue pairs' completions there.
    /// That takes a lock; a loop that must be fast polls and calls [`complete`](Self::complete).
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), with what [`explain`](Self::explain) says, or
    /// [`DeviceGone`](ErrorKind::DeviceGone). A request that failed is no error here: look at the [`Done`].
    pub fn wait(&mut self, timeout: Duration) -> Result<Done> {
        let core = Arc::clone(self.core());
        let queues = [core.send_completions(), core.receive_completions()];
        let done = wait_on(queues, timeout, || match self.try_wait()? {
            None => self.send.flush().map(|()| None),
            done => Ok(done),
        })?;
        done.ok_or_else(|| explain::timed_out(timeout, self.explain()))
    }

    /// As [`wait`](Self::wait), but gives `None` at once if nothing has ended, and does not flush.
    ///
    /// # Errors
    /// If the adapter has failed.
    pub fn try_wait(&mut self) -> Result<Option<Done>> {
        self.send.inner.next_done()?.map_or_else(|| self.receive.inner.next_done(), |done| Ok(Some(done)))
    }

    /// The same for receives alone.
    pub(crate) fn try_wait_for_receive(&mut self) -> Result<Option<Done>> {
        self.receive.inner.next_done()
    }

    /// The results that the program has not taken, those of dropped batches included.
    pub fn take_done(&mut self) -> impl Iterator<Item = Done> {
        iter::from_fn(|| self.send.inner.ring.take_done().or_else(|| self.receive.inner.ring.take_done()))
    }

    /// Whether there are any.
    #[inline(always)]
    pub(crate) fn has_done(&self) -> bool {
        self.send.inner.ring.has_done() || self.receive.inner.ring.has_done()
    }

    /// The buffer of the first of them in the send queue, if that has this tag and succeeded. Otherwise it stays.
    #[inline(always)]
    pub(crate) fn take_sent(&mut self, tag: u64) -> Option<Buffer> {
        self.send.inner.ring.take_message(tag).map(|(buffer, _)| buffer)
    }

    /// As `take_sent`, for a request without a buffer.
    #[inline(always)]
    pub(crate) fn take_success(&mut self, tag: u64) -> bool {
        self.send.inner.ring.take_success(tag)
    }

    /// As `take_sent`, for a message in a receive without a tag, with its immediate data.
    #[inline(always)]
    pub(crate) fn take_received(&mut self) -> Option<(Buffer, Option<u32>)> {
        self.receive.inner.ring.take_message(0)
    }

    /// How many more receives it takes now.
    #[inline]
    pub fn receive_room(&self) -> usize {
        self.receive.room()
    }

    /// Stops all traffic for good. Every request in flight, and every later one, completes as flushed.
    ///
    /// # Errors
    /// If the adapter is gone.
    #[doc(alias = "IBV_QPS_ERR")]
    pub fn stop(&self) -> Result<()> {
        self.core().stop()
    }

    /// Destroys the queue pair, and returns every tag, outcome and buffer that it still had.
    ///
    /// It does not wait for the peer: requests whose completions have arrived get their outcomes,
    /// and the rest are unknown.
    ///
    /// # Errors
    /// If the adapter refuses to destroy it. Its buffers then leak, since they may still be written. A reset
    /// or a removal of the adapter is no error, and they come back. On iWARP, while its request to connect
    /// has no answer, it is an error if the adapter does not flush the receives; they are dropped after the answer.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn close(self) -> Result<Vec<Done>> {
        let mut results = Vec::new();
        self.close_into(&mut results).map(|()| results)
    }

    /// As [`close`](Self::close), but the results that had come are kept even if that fails.
    pub(crate) fn close_into(self, results: &mut Vec<Done>) -> Result<()> {
        if self.is_held() {
            return self.close_held(results);
        }
        let core = Arc::clone(self.core());
        let Self {
            send: SendQueue { inner: mut send, .. },
            receive: ReceiveQueue { inner: mut receive, .. },
            ..
        } = self;
        let _ = core.stop();
        results.extend(iter::from_fn(|| send.next_done().ok()?));
        results.extend(iter::from_fn(|| receive.next_done().ok()?));
        drop((send, receive));
        let in_use = || Error::new(ErrorKind::InUse, Action::CloseQueuePair, "it is still in use");
        results.extend(Arc::into_inner(core).ok_or_else(in_use)?.destroy()?);
        Ok(())
    }

    /// Says why nothing moves: the state, the oldest request, what is unsignalled, the receives
    /// posted, and the first failure.
    pub fn explain(&self) -> String {
        explain::describe(self.core(), Some(&self.send.inner.ring), Some(&self.receive.inner.ring))
    }

    /// The first error status, other than a flush, that was handed in.
    pub fn first_failure(&self) -> Option<Status> {
        self.core().first_failure.get()
    }

    /// Asks the adapter for the state.
    ///
    /// C: [`ibv_query_qp`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_qp.3).
    ///
    /// # Errors
    /// If the adapter is gone.
    #[doc(alias = "ibv_query_qp")]
    pub fn state(&self) -> Result<QueuePairState> {
        self.core().state()
    }

    /// `ibv_query_qp` with these `IBV_QP_*` flags, for tests. A simulated queue pair cannot be passed to C.
    #[doc(hidden)]
    pub fn raw_attributes(&self, mask: u32) -> Result<sys::ibv_qp_attr> {
        self.core().attributes(mask)
    }

    /// The number that the adapter gave it.
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> u32 {
        self.core().number
    }

    /// The key that its builder was given.
    pub fn key(&self) -> u32 {
        self.core().settings.key
    }

    /// How its requests reach the adapter.
    pub fn posting_path(&self) -> PostingPath {
        self.send.inner.poster.path()
    }

    /// The longest request, in bytes.
    pub fn max_message_size(&self) -> usize {
        self.send.inner.limits.message
    }

    /// The longest `&[u8]` that a request can copy inline. Some adapters have no inline data.
    pub fn max_inline(&self) -> usize {
        self.send.inner.limits.inline
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_qp {
        self.core().raw()
    }
}

impl<'pd, T: Transport> QueuePair<'pd, T> {
    /// Posts one request. A write, a message, a read or an atomic allocates nothing, and takes no lock of ours; the provider
    /// may take one of its own. A [`Bind`](crate::Bind) or an [`Invalidate`](crate::Invalidate) locks its loan, and on iWARP a
    /// read registers its sink.
    ///
    /// C: [`ibv_post_send`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_post_send.3).
    ///
    /// # Errors
    /// [`QueueFull`](ErrorKind::QueueFull) is ordinary back-pressure. With that, and with a request
    /// that is wrong, the buffers come back. Only with [`Broken`](ErrorKind::Broken) may the queue
    /// keep them, until [`close`](Self::close). The request itself does not: build it again.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post<R: Request<T>>(&mut self, request: R) -> Result<(), Rejected<Returned<R>>> {
        self.send.post(request)
    }

    /// Starts a batch of up to `count` requests, which reach the adapter under one doorbell.
    ///
    /// # Errors
    /// [`QueueFull`](ErrorKind::QueueFull) if there is no room for that many now, in which case a
    /// completion that makes room is on its way; [`LimitExceeded`](ErrorKind::LimitExceeded) if
    /// there never can be.
    #[inline(always)]
    #[doc(alias = "ibv_wr_start")]
    pub fn batch(&mut self, count: usize) -> Result<Batch<'_, T>> {
        self.send.batch(count)
    }

    /// Posts every write of `list`, under one doorbell.
    ///
    /// # Errors
    /// Those of [`batch`](Self::batch) and [`Batch::submit`]; also if the list's source is in another
    /// domain, or a write is longer than the port allows.
    #[inline]
    pub fn post_list(&mut self, list: &mut WriteList) -> Result<()>
    where
        T: Connected,
    {
        self.send.post_list(list)
    }

    /// Makes sure that a completion will come for every request posted so far.
    ///
    /// If the last one was unsignalled, this posts a signalled write of no bytes, for which there is always room.
    /// A peer written in C must allow remote writes on its queue pair for that.
    ///
    /// # Errors
    /// If the queue is broken.
    pub fn flush(&mut self) -> Result<()> {
        self.send.flush()
    }

    /// How many more requests the send queue takes now.
    #[inline]
    pub fn room(&self) -> usize {
        self.send.room()
    }

    /// How many requests of the send queue no completion has ended yet, counting those of
    /// [`flush`](Self::flush).
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.send.in_flight()
    }

    /// Splits it for two threads. The C queue pair lives until both halves are gone.
    pub fn split(self) -> (SendQueue<'pd, T>, ReceiveQueue<'pd>) {
        (self.send, self.receive)
    }

    /// Joins the halves that [`split`](Self::split) made.
    ///
    /// # Errors
    /// If they are of different queue pairs; both come back.
    #[allow(clippy::result_large_err, reason = "the halves are no larger than the queue pair")]
    pub fn unsplit(
        send: SendQueue<'pd, T>,
        receive: ReceiveQueue<'pd>,
    ) -> Result<Self, Rejected<(SendQueue<'pd, T>, ReceiveQueue<'pd>)>> {
        if !Arc::ptr_eq(&send.inner.core, &receive.inner.core) {
            return Err(Rejected::new(
                Error::invalid("join two halves", "they are of different queue pairs"),
                (send, receive),
            ));
        }
        let windows = Windows::resumed(receive.inner.ring.next_id());
        Ok(Self { windows, ..Self::new(send, receive) })
    }
}

impl<T: Transport, S: State> fmt::Debug for QueuePair<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair")
            .field("number", &self.number())
            .field("key", &self.key())
            .field("sends", &self.send.in_flight())
            .field("receives", &self.receive.in_flight())
            .finish()
    }
}
