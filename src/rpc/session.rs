//! One connection of a client: the calls that wait on it, and the tasks that take replies and send cancellations.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::BuildHasherDefault;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Buf;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::call::{CALL, Call, Target};
use super::frame::{Head, Kind, Peer, malformed};
use super::shortage::Shortage;
use crate::connection::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::support::{Spread, lock};
use crate::tokio::Connection;

/// One connection of a [`Client`](super::Client). Its calls go on that connection or fail, which is what a service needs
/// that keeps state for each, such as open files. Clones are the same session.
#[derive(Clone)]
pub struct Session {
    pub(super) calls: Arc<Calls>,
    /// Dropping the last clone ends them, and with that closes the connection.
    _tasks: Arc<JoinSet<()>>,
}

pub(super) struct Calls {
    pub(super) connection: Connection,
    /// The client's counter, so that no two of its calls have the same id.
    pub(super) ids: Arc<AtomicU64>,
    server: Peer,
    /// A permit for each call that the server has room for. With that it can always take a cancellation.
    room: Semaphore,
    pub(super) has_ended: AtomicBool,
    state: Mutex<State>,
    cancellations_due: Notify,
    cancellations_made: Notify,
}

#[derive(Default)]
struct State {
    by_id: HashMap<u64, Waiting, BuildHasherDefault<Spread>>,
    to_cancel: VecDeque<u64>,
    /// Why no more replies come.
    end: Option<Error>,
}

/// Each but `Answered` holds a permit.
enum Waiting {
    Unanswered(Option<Waker>),
    Answered(Kind, Buffer),
    /// Its caller has gone, and the server has yet to answer.
    Cancelled,
}

impl State {
    fn is_cancelled(&self, id: u64) -> bool {
        matches!(self.by_id.get(&id), Some(Waiting::Cancelled))
    }

    fn cancelled(&self) -> Vec<u64> {
        self.by_id.keys().copied().filter(|&id| self.is_cancelled(id)).collect()
    }

    /// Passes over those that have been answered since.
    fn next_to_cancel(&mut self) -> Option<u64> {
        loop {
            let id = self.to_cancel.pop_front()?;
            if self.is_cancelled(id) {
                return Some(id);
            }
        }
    }
}

impl Session {
    pub(super) fn new(connection: Connection, ids: Arc<AtomicU64>, patience: Duration) -> Self {
        let server = Peer::of(connection.link().peer_announcement);
        let room = Semaphore::new(server.room.unwrap_or(Semaphore::MAX_PERMITS));
        let (has_ended, state, cancellations_due, cancellations_made) = Default::default();
        let calls =
            Calls { connection, ids, server, room, has_ended, state, cancellations_due, cancellations_made };
        let calls = Arc::new(calls);
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&calls).take_replies());
        tasks.spawn(Arc::clone(&calls).send_cancellations());
        tasks.spawn(Arc::clone(&calls).watch_cancellations(patience));
        Self { calls, _tasks: Arc::new(tasks) }
    }

    /// A call with this body, to be [sent](Call::send).
    pub fn call<'a>(&'a self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Call<'a> {
        Call::new(Target::Session(self), &self.calls.ids, body.as_ref())
    }

    /// The connection, for its addresses and its figures. Send and receive nothing on it.
    pub fn connection(&self) -> &Connection {
        &self.calls.connection
    }

    /// Whether the connection is known to be over.
    pub fn has_ended(&self) -> bool {
        self.calls.has_ended.load(Relaxed)
    }
}

impl Calls {
    async fn take_replies(self: Arc<Self>) {
        let mut shortage = Shortage::default();
        let error = loop {
            match self.connection.receive().await.and_then(|frame| self.answer(frame.into_buffer())) {
                Ok(()) => shortage = Shortage::default(),
                Err(error) if shortage.may_pass(&error).await => {}
                Err(error) => break error,
            }
        };
        // That also gives the lent buffers back. The server has nothing more to hear.
        self.connection.abort();
        self.end(error);
    }

    /// Hands `frame` to its call. A late one has none, and is dropped.
    fn answer(&self, mut frame: Buffer) -> Result<()> {
        let (kind, id, head_len) = Head::read(&frame)?;
        if kind == Kind::Cancel {
            return Err(malformed("a cancellation, which only a client can"));
        }
        frame.advance(head_len);
        let mut state = lock(&self.state);
        let waker = match state.by_id.get_mut(&id) {
            None | Some(Waiting::Answered(..)) => return Ok(()),
            Some(Waiting::Cancelled) => state.by_id.remove(&id).and(None),
            Some(waiting) => match std::mem::replace(waiting, Waiting::Answered(kind, frame)) {
                Waiting::Unanswered(waker) => waker,
                _ => None,
            },
        };
        drop(state);
        self.room.add_permits(1);
        waker.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// No more replies come, and no more calls start.
    fn end(&self, error: Error) {
        let mut state = lock(&self.state);
        state.end.get_or_insert(error);
        let take = |waiting: &mut Waiting| {
            if let Waiting::Unanswered(waker) = waiting { waker.take() } else { None }
        };
        let wakers: Vec<_> = state.by_id.values_mut().filter_map(take).collect();
        // Under the lock, so that whoever finds `end` finds this too.
        self.has_ended.store(true, Relaxed);
        drop(state);
        self.room.close();
        wakers.into_iter().for_each(Waker::wake);
    }

    async fn send_cancellations(self: Arc<Self>) {
        loop {
            let next = lock(&self.state).next_to_cancel();
            let Some(id) = next else {
                self.cancellations_due.notified().await;
                continue;
            };
            let head = Head::new(Kind::Cancel, id);
            // If that fails, so does the taking of replies.
            let _ = self.connection.link().send_parts(Timeout::NONE, [head.bytes(), &[]], None, || ()).await;
        }
    }

    /// A stopped process has an adapter that still answers. Its cancelled loans would stay parked for ever.
    async fn watch_cancellations(self: Arc<Self>, patience: Duration) {
        loop {
            self.cancellations_made.notified().await;
            let cancelled = lock(&self.state).cancelled();
            sleep(patience).await;
            if cancelled.into_iter().any(|id| lock(&self.state).is_cancelled(id)) {
                let cause = format!("the server has left a cancellation unanswered for {patience:?}");
                self.end(
                    Error::new(ErrorKind::ConnectionLost, CALL, cause)
                        .with_help("see whether its process is stopped, or a handler blocks its thread"),
                );
                return self.connection.abort();
            }
        }
    }

    /// Waits until the server has room for call `id`.
    pub(super) async fn enter(&self, id: u64) -> Result<Entry<'_>> {
        let permit = match self.room.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => self.room.acquire().await.ok(),
        };
        let mut state = lock(&self.state);
        if let Some(error) = &state.end {
            return Err(error.clone());
        }
        permit.into_iter().for_each(|permit| permit.forget());
        state.by_id.insert(id, Waiting::Unanswered(None));
        Ok(Entry { calls: self, id, is_sent: false, is_answered: false })
    }
}

/// A call's place among those that wait. Dropping it cancels the call.
pub(super) struct Entry<'a> {
    calls: &'a Calls,
    id: u64,
    pub(super) is_sent: bool,
    is_answered: bool,
}

impl Entry<'_> {
    pub(super) fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Result<(Kind, Buffer)>> {
        let mut guard = lock(&self.calls.state);
        let state = &mut *guard;
        if let Some(Waiting::Unanswered(waker)) = state.by_id.get_mut(&self.id) {
            if let Some(error) = &state.end {
                return Poll::Ready(Err(error.clone()));
            }
            // Dropping a waker can drop its task, and with that another call.
            let old = waker.replace(context.waker().clone());
            drop((guard, old));
            return Poll::Pending;
        }
        self.is_answered = true;
        match state.by_id.remove(&self.id) {
            Some(Waiting::Answered(kind, body)) => Poll::Ready(Ok((kind, body))),
            _ => unreachable!("only its own entry removes or cancels a call"),
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        let (calls, mut state) = (self.calls, lock(&self.calls.state));
        let waiting = state.by_id.remove(&self.id);
        let is_unanswered = matches!(waiting, Some(Waiting::Unanswered(_)));
        let tells_server =
            is_unanswered && self.is_sent && calls.server.knows_all_kinds && state.end.is_none();
        if tells_server {
            state.by_id.insert(self.id, Waiting::Cancelled);
            state.to_cancel.push_back(self.id);
        }
        drop((state, waiting));
        if tells_server {
            calls.cancellations_due.notify_one();
            calls.cancellations_made.notify_one();
        } else if is_unanswered {
            calls.room.add_permits(1);
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.calls.connection.link()).finish()
    }
}
