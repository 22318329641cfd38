//! What needs the guest's kernel: peers in other processes, pinned memory, and devices that go away.

mod deaths;
#[cfg(feature = "tokio")]
mod failover;
mod links;
mod not_iwarp;
mod other_programs;
mod pinning;

use std::process::Child;

/// A process that is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}
