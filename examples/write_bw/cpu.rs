//! The host's processor use, for --cpu_util.

use std::fs;

/// The time that all processors have spent in user mode, and idle.
#[derive(Clone, Copy)]
pub struct Ticks {
    user: u64,
    idle: u64,
}

impl Ticks {
    /// `None` unless `wanted`, or if the kernel does not tell.
    pub fn now(wanted: bool) -> Option<Self> {
        let text = wanted.then(|| fs::read_to_string("/proc/stat").ok())??;
        let field = |index| text.split_whitespace().nth(index)?.parse().ok();
        Some(Self { user: field(1)?, idle: field(4)? })
    }

    /// As perftest defines it: user time, as a percentage of user and idle time.
    pub fn percent_since(earlier: Option<Self>) -> Option<f64> {
        let (earlier, now) = (earlier?, Self::now(true)?);
        let (user, idle) = (now.user.saturating_sub(earlier.user), now.idle.saturating_sub(earlier.idle));
        Some(100.0 * user as f64 / (user + idle).max(1) as f64)
    }
}
