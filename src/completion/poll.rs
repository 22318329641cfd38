//! Taking completions from the adapter, and waiting for them.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use super::entry::{Completion, Completions, Scratch};
use super::queue::CompletionCore;
use crate::device::quirks::PRESENCE_CHECK;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::support::{Deadline, lock};
use crate::sys::{self, provider};

const WAIT: Action = Action::WaitForCompletion;
/// About what going to sleep and waking up costs.
const SPIN: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(1);

impl CompletionCore {
    /// Fills `scratch`, unless something is left in it.
    #[inline]
    pub(super) fn refill(&self, scratch: &mut Scratch) -> Result<()> {
        if scratch.next != scratch.len {
            return Ok(());
        }
        scratch.stamped = self.timestamps;
        let mut count = 0;
        if !self.use_backlog.load(Acquire) {
            count = self.poll_into(&mut scratch.entries);
            // Look again: another thread may have moved older entries to the backlog meanwhile.
            if count <= scratch.entries.len() && !self.use_backlog.load(Acquire) {
                (scratch.next, scratch.len) = (0, count);
                return Ok(());
            }
        }
        self.refill_from_backlog(scratch, count)
    }

    /// How many entries were filled; more than there are if polling failed.
    #[inline]
    fn poll_into(&self, entries: &mut [sys::ibv_wc]) -> usize {
        // SAFETY: by the invariant these two go together. The queue locks itself, and `entries` has the room stated.
        unsafe { (self.poll)(self.polled.0, entries.len() as c_int, entries.as_mut_ptr()) as u32 as usize }
    }

    /// `polled` entries of `scratch` come straight from the adapter.
    #[cold]
    fn refill_from_backlog(&self, scratch: &mut Scratch, polled: usize) -> Result<()> {
        if polled > scratch.entries.len() {
            return Err(self.broken());
        }
        (scratch.next, scratch.len) = (0, polled);
        self.drain_to_backlog(|backlog, outcome| {
            if polled > 0 {
                backlog.extend(Completions(scratch));
                // Within one queue, ids rise in the order of completion.
                backlog.make_contiguous().sort_by_key(Completion::id);
            }
            (scratch.next, scratch.len) = (0, backlog.len().min(scratch.entries.len()));
            for (index, completion) in backlog.drain(..scratch.len).enumerate() {
                scratch.entries[index] = completion.raw;
                scratch.timestamps[index] = completion.timestamp.unwrap_or(0);
            }
            if scratch.len > 0 { Ok(()) } else { outcome }
        })
    }

    /// Moves all that the adapter has into the backlog, and lets `visit` take from it. The rest
    /// goes to the program's next polls.
    pub(crate) fn drain_to_backlog<T>(
        &self,
        visit: impl FnOnce(&mut VecDeque<Completion>, Result<()>) -> T,
    ) -> T {
        let mut backlog = lock(&self.backlog);
        self.use_backlog.store(true, SeqCst);
        let outcome =
            if self.timestamps { self.drain_stamped(&mut backlog) } else { self.drain(&mut backlog) };
        let result = visit(&mut backlog, outcome);
        self.use_backlog.store(self.timestamps || !backlog.is_empty(), SeqCst);
        result
    }

    /// The oldest completion that `wanted` accepts.
    pub(crate) fn take(&self, wanted: impl FnMut(&Completion) -> bool) -> Result<Option<Completion>> {
        self.drain_to_backlog(|backlog, outcome| match backlog.iter().position(wanted) {
            Some(index) => Ok(backlog.remove(index)),
            None => outcome.map(|()| None),
        })
    }

    // Both loops end, because a full queue posts no more until its completions are handed in.
    fn drain(&self, backlog: &mut VecDeque<Completion>) -> Result<()> {
        let mut entries = [sys::ibv_wc::default(); 16];
        loop {
            let count = self.poll_into(&mut entries);
            let polled = entries.get(..count).ok_or_else(|| self.broken())?;
            backlog.extend(polled.iter().map(|&raw| Completion { raw, timestamp: None }));
            if count < entries.len() {
                return Ok(());
            }
        }
    }

    fn drain_stamped(&self, backlog: &mut VecDeque<Completion>) -> Result<()> {
        loop {
            // SAFETY: the queue is live, and an extended one with these fields by the invariant.
            match unsafe { provider::poll_with_timestamp(self.raw().cast(), self.stamped_senders) } {
                Ok((raw, timestamp)) => backlog.push_back(Completion { raw, timestamp: Some(timestamp) }),
                Err(libc::ENOENT) => return Ok(()),
                Err(_) => return Err(self.broken()),
            }
        }
    }

    /// Providers return no usable errno from a poll.
    #[cold]
    fn broken(&self) -> Error {
        Error::new(
            ErrorKind::DeviceGone,
            "poll a completion queue",
            format!("{} reported a failure", self.context().name()),
        )
        .with_help("the kernel's log (dmesg) may say more")
    }
}

/// Calls `attempt` until it gives a value; `None` when the time is up. `attempt` polls `queues`, which
/// are on one device and may be the same.
pub(crate) fn wait_on<T>(
    queues: [&CompletionCore; 2],
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let (start, deadline) = (Instant::now(), Deadline::after(timeout));
    let (queue, check_present) = (queues[0], || queues[0].context().check_present(WAIT));
    let mut sleeper = None;
    let mut armed = false;
    let mut check_at = PRESENCE_CHECK;
    loop {
        match attempt()? {
            None if !deadline.passed() => {}
            None if !timeout.is_zero() => return check_present().map(|()| None),
            outcome => return Ok(outcome),
        }
        let waited = start.elapsed();
        if waited < SPIN {
            hint::spin_loop();
            continue;
        }
        if waited >= check_at {
            check_present()?;
            check_at = waited + PRESENCE_CHECK;
        }
        sleeper = sleeper.or_else(|| {
            let queue = Some(queue).filter(|&queue| ptr::eq(queue, queues[1]))?;
            let channel = queue.handle.kept().0.as_ref().filter(|channel| channel.is_alone())?;
            Some((queue, &channel.0, queue.sleeper.try_lock().ok()?))
        });
        match &sleeper {
            None => thread::sleep((waited / 4).min(LONGEST_NAP).min(deadline.left())),
            Some((queue, ..)) if !armed => armed = queue.arm(false).map(|()| true)?,
            Some((queue, channel, _)) => {
                let event = sys::wait_readable([channel.fd()], deadline.left().min(PRESENCE_CHECK))
                    .and_then(|_| channel.read());
                armed = event.map_err(|error| queue.context().failure(WAIT, &error))?.is_none();
            }
        }
    }
}
