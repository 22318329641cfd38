//! Waiting out a lack of lockable memory. Requests and replies are in message buffers, which come back as calls end.

use std::time::Duration;

use crate::error::{Error, ErrorKind};

const PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSES: u32 = 1000;

#[derive(Default)]
pub(super) struct Shortage {
    pauses: u32,
}

impl Shortage {
    /// Whether to try again after `error`. If so, it has paused.
    pub(super) async fn may_pass(&mut self, error: &Error) -> bool {
        let may_pass = error.kind() == ErrorKind::MemoryLock && self.pauses < MOST_PAUSES;
        if may_pass {
            self.pauses += 1;
            Box::pin(tokio::time::sleep(PAUSE)).await;
        }
        may_pass
    }
}
