//! The pauses between tries to connect again.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Each is twice as long as the one before, up to [`LONGEST`](Self::LONGEST).
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) const LONGEST: Duration = Duration::from_secs(1);

    pub(crate) fn new() -> Self {
        Self(Duration::from_millis(10))
    }

    pub(crate) fn pause(&mut self) -> Duration {
        // Clients that lost the same server come back at different times.
        let pause = self.0.mul_f64(0.5 + f64::from(RandomState::new().hash_one(()) as u8) / 512.0);
        self.0 = (2 * self.0).min(Self::LONGEST);
        pause
    }
}
