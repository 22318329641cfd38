//! The descriptor of a channel.
#![forbid(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};

use super::Answer;
use super::objects::Id;
use crate::sys;

/// A descriptor that is readable while it is raised, and from the time of an alarm on.
///
/// It is a timerfd, so that retries can run out while the program sleeps, although nothing here has a thread.
pub(super) struct Signal {
    timer: OwnedFd,
    raised: bool,
    /// Whose alarms are set, and for when.
    alarms: Vec<(Id, Instant)>,
}

impl Signal {
    pub(super) fn new() -> Answer<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        Ok(Self { timer: timer.map_err(|errno| errno.raw_os_error())?, raised: false, alarms: Vec::new() })
    }

    pub(super) fn raw(&self) -> RawFd {
        self.timer.as_raw_fd()
    }

    pub(super) fn set_raised(&mut self, raised: bool) {
        if self.raised == raised {
            return;
        }
        self.raised = raised;
        if raised {
            self.start_timer(Some(Duration::ZERO));
            // The timer's interrupt is microseconds away, and the descriptor must be readable on return.
            let _ = sys::wait_readable([self.timer.as_fd()], Duration::from_secs(1));
        } else {
            self.start_next_alarm();
        }
    }

    /// Sets or removes the alarm of `owner`.
    pub(super) fn set_alarm(&mut self, owner: Id, time: Option<Instant>) {
        self.alarms.retain(|&(other, _)| other != owner);
        self.alarms.extend(time.map(|time| (owner, time)));
        if !self.raised {
            self.start_next_alarm();
        }
    }

    fn start_next_alarm(&self) {
        let next = self.alarms.iter().map(|&(_, time)| time).min();
        self.start_timer(next.map(|time| time.saturating_duration_since(Instant::now())));
    }

    /// Makes the descriptor unreadable until `delay` has passed; with `None`, for good.
    fn start_timer(&self, delay: Option<Duration>) {
        // A delay of 0 would stop the timer.
        let delay = delay.and_then(|delay| Timespec::try_from(delay.max(Duration::from_nanos(1))).ok());
        let setting = Itimerspec { it_interval: Timespec::default(), it_value: delay.unwrap_or_default() };
        // It fails only for a bad descriptor or time, and these are neither.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
