//! The task that keeps one connection going.

use std::future;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio::time::{self, Instant, Sleep};

use super::{Watched, watch};
use crate::cm::EventChannel;
use crate::completion::CompletionChannel;
use crate::connection::{Engine, Timeout};
use crate::error::Result;
use crate::net;

/// The longest single sleep, which keeps the timer's arithmetic in range.
const LONGEST: Duration = Duration::from_secs(3600);

struct Driver {
    events: AsyncFd<Watched<EventChannel>>,
    completions: Option<AsyncFd<Watched<Arc<CompletionChannel<'static>>>>>,
    /// Should the runtime drop the task early, this closes the connection by blocking.
    connection: net::Connection,
}

/// Starts the task. It closes the connection when the result is dropped.
pub(super) fn spawn(connection: net::Connection) -> Result<oneshot::Sender<()>> {
    let link = connection.link();
    let events = watch(link.events.clone())?;
    let completions = link.notifier.channel().map(|channel| watch(Arc::clone(channel))).transpose()?;
    let (handle, dropped) = oneshot::channel();
    tokio::spawn(Driver { events, completions, connection }.run(dropped));
    Ok(handle)
}

impl Driver {
    async fn run(self, mut dropped: oneshot::Receiver<()>) {
        let link = self.connection.link();
        self.drive(async { drop((&mut dropped).await) }).await;
        let _ = time::timeout(
            link.linger.min(LONGEST),
            self.drive(async { drop(link.close(Timeout::NONE).await) }),
        )
        .await;
        link.abort();
    }

    /// Serves the connection until `goal` is reached or the connection is over.
    async fn drive(&self, goal: impl Future<Output = ()>) {
        let link = self.connection.link();
        let (mut goal, mut timer) = (pin!(goal), pin!(time::sleep(Duration::ZERO)));
        let (mut activity, mut spin_end) = (0, Some(std::time::Instant::now()));
        loop {
            let step = future::poll_fn(|context| {
                if goal.as_mut().poll(context).is_ready() {
                    return Poll::Ready(None);
                }
                let mut engine = link.engine();
                let now = engine.drive();
                if engine.activity != activity {
                    (activity, spin_end) = (engine.activity, now.checked_add(link.spin));
                }
                if engine.is_over() {
                    return Poll::Ready(None);
                }
                if spin_end.is_none_or(|end| now < end) {
                    return Poll::Ready(Some(true));
                }
                self.poll_sources(context, &mut engine, timer.as_mut()).map(|()| Some(false))
            });
            match step.await {
                None => return,
                Some(true) => tokio::task::yield_now().await,
                Some(false) => {}
            }
        }
    }

    /// Ready when a descriptor or the clock had something for the engine.
    fn poll_sources(
        &self,
        context: &mut Context<'_>,
        engine: &mut Engine,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<()> {
        let notifier = &self.connection.link().notifier;
        if let Poll::Ready(ready) = self.events.poll_read_ready(context) {
            ready.into_iter().for_each(|mut guard| guard.clear_ready());
            engine.read_events();
            return Poll::Ready(());
        }
        if let Some(Poll::Ready(ready)) = self.completions.as_ref().map(|own| own.poll_read_ready(context)) {
            ready.into_iter().for_each(|mut guard| guard.clear_ready());
            engine.read_notifications(notifier);
            return Poll::Ready(());
        }
        engine.arm(notifier, context.waker());
        // What completed before the queue was armed causes no notification.
        let activity = engine.activity;
        engine.drive();
        if engine.activity != activity || engine.is_over() {
            return Poll::Ready(());
        }
        engine.set_driver(context.waker());
        timer.as_mut().reset(Instant::now() + engine.next_timer().left().min(LONGEST));
        timer.poll(context)
    }
}
