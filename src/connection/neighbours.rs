//! The connections of the process, so that those on a dead link find that out together.
//!
//! Closing one there takes as long as its retries do. Each would start its own only when its turn to close came.

use std::process;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Link;
use crate::support::{Deadline, lock};

/// The least time between two probes that slow closes cause on one connection.
const PAUSE: Duration = Duration::from_secs(1);

struct Neighbour {
    link: Weak<Link>,
    device: String,
    /// After a `fork`, the child must leave the parent's queues alone.
    process: u32,
    next_probe: Deadline,
}

static ALL: Mutex<Vec<Neighbour>> = Mutex::new(Vec::new());

pub(super) fn add(link: &Arc<Link>) {
    let mut all = lock(&ALL);
    if all.len() == all.capacity() {
        all.retain(|neighbour| neighbour.link.strong_count() > 0);
        // Leaves room for as many again, so that the search above is rare.
        let count = all.len();
        all.reserve(count);
    }
    let (device, next_probe) = (link.domain.context().name().into(), Deadline::after(Duration::ZERO));
    all.push(Neighbour { link: Arc::downgrade(link), device, process: process::id(), next_probe });
}

/// Has each idle connection on the adapter of `link` probe its peer now.
pub(super) fn alert(link: &Link) {
    let (device, process, mut links) = (link.domain.context().name(), process::id(), Vec::new());
    for neighbour in lock(&ALL).iter_mut() {
        if neighbour.device == device && neighbour.process == process && neighbour.next_probe.passed() {
            neighbour.next_probe = Deadline::after(PAUSE);
            links.extend(neighbour.link.upgrade());
        }
    }
    for link in links {
        let mut engine = link.engine();
        engine.take_completions();
        engine.protocol.probe();
        engine.act();
    }
}
