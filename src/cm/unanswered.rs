//! Requests on iWARP that have no answer yet.
//!
//! Linux cannot withdraw one. Until the peer answers or the driver gives up, which takes siw 10 s, destroying the id
//! waits, and so does destroying its queue pair. So the channel holds the queue pair for that long, and if the
//! program drops the id meanwhile, a thread does the waiting.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::thread;

use super::id::CmId;
use crate::queue::PairHold;
use crate::support::lock;
use crate::sys;

pub(super) struct Unanswered {
    pub(super) _pair: PairHold,
    /// How the driver reports a refusal.
    pub(super) refusal_errno: c_int,
}

/// Those of one channel, by the address of their id.
#[derive(Default)]
pub(super) struct UnansweredRequests(Mutex<HashMap<usize, Unanswered>>);

impl UnansweredRequests {
    pub(super) fn add(&self, id: *mut sys::rdma_cm_id, request: Unanswered) {
        lock(&self.0).insert(id.addr(), request);
    }

    pub(super) fn has(&self, id: *mut sys::rdma_cm_id) -> bool {
        lock(&self.0).contains_key(&id.addr())
    }

    /// Dropping the result may destroy the queue pair and drop its buffers, so no lock may be held then.
    pub(super) fn take(&self, id: *mut sys::rdma_cm_id) -> Option<Unanswered> {
        lock(&self.0).remove(&id.addr())
    }
}

/// Drops both on a new thread, or here if there can be none.
pub(super) fn destroy_later(id: CmId, request: Option<Unanswered>) {
    let both = (id, request);
    let _ = thread::Builder::new().name("rdma-teardown".into()).spawn(move || drop(both));
}
