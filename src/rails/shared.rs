//! What the handles and the tasks of one end share, and the task that serves a rail.

use std::any::Any;
use std::future;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

use super::mail::broken;
use super::state::State;
use super::wire::Frame;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Received;
use crate::protocol::closed;
use crate::support::lock;
use crate::tokio::Connection;

/// No connection is used or dropped under the lock of `state`, since that can run the program's destructors.
pub(super) struct Shared {
    state: Mutex<State>,
    /// Wakes those who wait for anything in the state.
    pub(super) any_change: Arc<Notify>,
    /// Wakes those who care only for rails that come and go.
    pub(super) rail_change: Arc<Notify>,
    /// How long the peer may take to confirm a death or a close.
    pub(super) patience: Duration,
    /// Until the end, what lets rails come back: the listener's sockets.
    kept: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Shared {
    pub(super) fn new(
        rails: usize,
        patience: Duration,
        kept: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Arc<Self> {
        let (any_change, rail_change) = Default::default();
        Arc::new(Self {
            state: Mutex::new(State::new(rails)),
            any_change,
            rail_change,
            patience,
            kept: Mutex::new(kept),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until `attempt` gives a value.
    pub(super) async fn until<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.any_change.notified();
            if let Some(value) = attempt(&mut self.state()) {
                return value;
            }
            changed.await;
        }
    }

    /// The result of `work`, unless the rails end first.
    pub(super) async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let ended = async {
            loop {
                let changed = self.rail_change.notified();
                if self.state().end.is_some() {
                    return None;
                }
                changed.await;
            }
        };
        first_of(ended, async { Some(work.await) }).await
    }

    fn rails_have_changed(&self) {
        self.rail_change.notify_waiters();
        self.any_change.notify_waiters();
    }

    /// Sends what is due on each rail that has room, so that it is on its way even if the runtime stops now. The rails' tasks
    /// do the rest.
    pub(super) fn flush(&self) {
        let rails = self.state().rails.len();
        for index in 0..rails {
            let next = || {
                let state = self.state();
                let (connection, epoch) = state.connection(index)?;
                state.due(index, epoch).map(|due| (connection.clone(), epoch, due))
            };
            while let Some((connection, epoch, (frame, carried))) = next() {
                if connection.try_send(&frame).is_err() {
                    self.any_change.notify_waiters();
                    break;
                }
                self.state().note_carried(index, epoch, carried);
            }
        }
    }

    /// Puts `connection` to use as rail `index`. If it is too late for that, it is destroyed.
    pub(super) fn bring_up(&self, index: usize, epoch: u32, connection: &Connection) -> bool {
        let is_up = self.state().bring_up(index, epoch, connection);
        if is_up {
            trace!(rail = index, local = %connection.local_addr(), peer = %connection.peer_addr(), "rail up");
            self.rails_have_changed();
        } else {
            self.destroy(index, connection);
        }
        is_up
    }

    /// Serves a rail that was brought up, until it dies or the rails end.
    pub(super) async fn serve(&self, index: usize, epoch: u32, connection: Connection) {
        let write = async {
            let error = loop {
                let (frame, carried) = self.until(|state| state.due(index, epoch)).await;
                match connection.send_bytes(&frame).await {
                    Ok(()) => self.state().note_carried(index, epoch, carried),
                    Err(error) => break error,
                }
            };
            // The reader ends the rail, once it has taken in what came before.
            connection.link().engine().end(error);
            future::pending().await
        };
        let read = async {
            loop {
                match connection.receive().await {
                    Ok(frame) => self.take_in(frame).unwrap_or_else(|error| self.end(error)),
                    Err(error) => return error,
                }
            }
        };
        if let Some(error) = self.unless_ended(first_of(read, write)).await {
            self.take_down(index, epoch, error);
        }
    }

    fn take_in(&self, mut frame: Received) -> Result<()> {
        match Frame::decode(&frame).ok_or_else(|| broken("it sent a malformed frame"))? {
            Frame::Message(number, message) => {
                frame.truncate(message.len());
                self.state().mail.arrive(number, Some(frame))?;
                self.any_change.notify_waiters();
            }
            Frame::End(number) => {
                self.state().mail.arrive(number, None)?;
                self.state().renew_status();
                self.flush();
                self.any_change.notify_waiters();
            }
            Frame::Status(status) => {
                self.state().mail.acknowledge(status)?;
                let orphans = self.state().note_peer_destroyed(&status);
                for connection in orphans {
                    connection.link().engine().end(found_dead());
                }
                self.rails_have_changed();
            }
        }
        Ok(())
    }

    /// Destroys what this end has of rail `index` up to `epoch`, and then tells the peer so.
    pub(super) fn take_down(&self, index: usize, epoch: u32, error: Error) {
        let connection =
            self.state().connection(index).filter(|&(_, own)| own <= epoch).map(|(it, _)| it.clone());
        if connection.is_some_and(|connection| !self.destroy(index, &connection)) {
            return;
        }
        let mut state = self.state();
        let (_connection, end) = (state.note_destroyed(index, epoch, &error), state.without_rails(&error));
        #[cfg(feature = "tracing")]
        let died = _connection.as_ref().filter(|_| state.refusal().is_none());
        drop(state);
        #[cfg(feature = "tracing")]
        if let Some(connection) = died {
            let (local, peer) = (connection.local_addr(), connection.peer_addr());
            tracing::warn!(rail = index, %local, %peer, cause = error.reason(), "rail down");
        }
        end.map_or_else(|| self.rails_have_changed(), |error| self.end(error));
    }

    /// Destroys a queue pair of rail `index`, and tells whether the adapter agreed. If not, the rails end.
    fn destroy(&self, index: usize, connection: &Connection) -> bool {
        connection.abort();
        let Some(refusal) = connection.link().engine().undestroyed.clone() else { return true };
        let cause = format!("the bytes of dead rail {index} may still land, since {}", refusal.reason());
        self.end(Error::new(ErrorKind::ConnectionLost, "", cause));
        false
    }

    /// Has the rails end if the current runtime shuts down, which drops the tasks that serve them.
    pub(super) fn end_with_runtime(self: &Arc<Self>) {
        struct Guard(Arc<Shared>);

        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.end(closed("this end"));
            }
        }

        let guard = Guard(Arc::clone(self));
        tokio::spawn(async move { guard.0.unless_ended(future::pending::<()>()).await });
    }

    /// Ends the rails with `error`, unless they have ended. After a close, each connection is closed in the background.
    pub(super) fn end(&self, error: Error) {
        let is_close = error.kind() == ErrorKind::Closed;
        self.end_with(error).iter().filter(|_| !is_close).for_each(Connection::abort);
    }

    pub(super) fn abort(&self) {
        self.end_with(closed("this end")).iter().for_each(Connection::abort);
    }

    fn end_with(&self, error: Error) -> Vec<Connection> {
        let mut state = self.state();
        state.end.get_or_insert(error);
        let connections = state.rails.iter_mut().flatten().filter_map(|rail| {
            rail.stats.is_up = false;
            rail.connection.take()
        });
        let connections = connections.collect();
        drop(state);
        let _kept = lock(&self.kept).take();
        self.rails_have_changed();
        connections
    }

    /// Says that no message follows.
    pub(super) fn start_closing(&self) {
        let mut state = self.state();
        if state.end.is_none() && !state.mail.has_sent_end {
            // The peer needs to know which of its messages have arrived.
            state.renew_status();
            state.mail.send_end();
            drop(state);
            self.flush();
            self.any_change.notify_waiters();
        }
    }

    /// Waits until the peer has every message, and ends the rails.
    pub(super) async fn close(&self) -> Result<()> {
        self.start_closing();
        let delivered =
            self.until(|state| (state.mail.has_delivered_end() || state.end.is_some()).then_some(()));
        match tokio::time::timeout(self.patience, delivered).await {
            Ok(()) => self.end(closed("this end")),
            Err(_) => {
                let cause = format!("the peer has not confirmed the close within {:?}", self.patience);
                self.end(Error::new(ErrorKind::TimedOut, "", cause));
            }
        }
        let state = self.state();
        let error = state.end.clone().filter(|_| !state.mail.has_delivered_messages());
        error.map_or(Ok(()), |error| Err(error.with_operation("deliver the last messages")))
    }
}

pub(super) fn found_dead() -> Error {
    Error::new(ErrorKind::ConnectionLost, "", "the peer has found the rail dead")
}

/// The result of the future that is ready first.
pub(super) async fn first_of<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    future::poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        ready => ready,
    })
    .await
}
