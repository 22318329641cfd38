//! What wakes a connection when a completion arrives.
//!
//! A completion queue of its own has a channel to sleep on. One that connections share gets a thread, which waits
//! for them all and wakes those that have something.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use crate::completion::{CompletionChannel, CompletionCore, CompletionQueue, wait_on};
use crate::error::{Error, Result};
use crate::support::lock;

/// The thread's rest after its queue has failed, in which the connections find that out for themselves.
const AFTER_FAILURE: Duration = Duration::from_millis(10);

pub(crate) enum Notifier {
    Own { channel: Arc<CompletionChannel<'static>>, queue: Arc<CompletionQueue<'static>> },
    Shared(Share),
}

impl Notifier {
    /// For the queue pair with this number, on a completion queue of the program's.
    pub(crate) fn shared(queue: &CompletionQueue<'_>, queue_pair: u32) -> Result<Self> {
        static ALL: Mutex<Vec<Weak<Dispatcher>>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.retain(|dispatcher| dispatcher.strong_count() > 0);
        let is_its = |known: &Arc<Dispatcher>| Arc::ptr_eq(&known.queue, &queue.core);
        let dispatcher = match all.iter().filter_map(Weak::upgrade).find(is_its) {
            Some(dispatcher) => dispatcher,
            None => Dispatcher::start(&queue.core).inspect(|new| all.push(Arc::downgrade(new)))?,
        };
        Ok(Self::Shared(Share { dispatcher, queue_pair }))
    }

    pub(super) fn own_queue(&self) -> Option<&Arc<CompletionQueue<'static>>> {
        match self {
            Self::Own { queue, .. } => Some(queue),
            Self::Shared(_) => None,
        }
    }

    pub(crate) fn channel(&self) -> Option<&Arc<CompletionChannel<'static>>> {
        match self {
            Self::Own { channel, .. } => Some(channel),
            Self::Shared(_) => None,
        }
    }
}

/// One connection's part in a shared completion queue.
pub(crate) struct Share {
    dispatcher: Arc<Dispatcher>,
    queue_pair: u32,
}

impl Share {
    /// Has `waker` woken once, when the queue has something for this connection. Returns the waker that it replaces.
    pub(super) fn wake_on_completion(&self, waker: &Waker) -> Option<Waker> {
        let waker = waker.clone();
        let mut sleepers = lock(&self.dispatcher.sleepers);
        if sleepers.is_empty() {
            self.dispatcher.thread.unpark();
        }
        sleepers.insert(self.queue_pair, waker)
    }
}

/// The wakers of the connections that sleep, by the numbers of their queue pairs.
type Sleepers = Mutex<HashMap<u32, Waker>>;

/// The thread of one shared queue. It ends within a second of this being dropped.
struct Dispatcher {
    queue: Arc<CompletionCore>,
    sleepers: Arc<Sleepers>,
    thread: Thread,
}

impl Dispatcher {
    fn start(queue: &Arc<CompletionCore>) -> Result<Arc<Self>> {
        let sleepers = Arc::<Sleepers>::default();
        let (weak_queue, weak_sleepers) = (Arc::downgrade(queue), Arc::downgrade(&sleepers));
        let thread = thread::Builder::new()
            .name("rdma-dispatch".into())
            .spawn(move || dispatch(&weak_queue, &weak_sleepers))
            .map_err(|error| Error::os("start the thread of a shared completion queue", &error))?;
        Ok(Arc::new(Self { queue: Arc::clone(queue), sleepers, thread: thread.thread().clone() }))
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        // The thread takes the end of the old list as its own.
        self.sleepers = Arc::default();
        self.thread.unpark();
    }
}

fn dispatch(queue: &Weak<CompletionCore>, sleepers: &Weak<Sleepers>) {
    let mut due = Vec::new();
    while let Some(is_idle) = sleepers.upgrade().map(|sleepers| lock(&sleepers).is_empty()) {
        let Some(queue) = queue.upgrade().filter(|_| !is_idle) else {
            thread::park();
            continue;
        };
        let waited = wait_on([&queue; 2], Duration::MAX, || {
            let Some(sleepers) = sleepers.upgrade() else { return Ok(Some(())) };
            queue.drain_to_backlog(|backlog, outcome| {
                let mut sleepers = lock(&sleepers);
                due.extend(
                    backlog.iter().filter_map(|completion| sleepers.remove(&completion.queue_pair_number())),
                );
                outcome.map(|()| (!due.is_empty()).then_some(()))
            })
        });
        if let (Err(_), Some(sleepers)) = (&waited, sleepers.upgrade()) {
            due.extend(lock(&sleepers).drain().map(|(_, waker)| waker));
        }
        due.drain(..).for_each(Waker::wake);
        if waited.is_err() {
            thread::sleep(AFTER_FAILURE);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // Its number may belong to a new queue pair by now, so the waker is woken, not just removed.
        let waker = lock(&self.dispatcher.sleepers).remove(&self.queue_pair);
        waker.into_iter().for_each(Waker::wake);
    }
}
