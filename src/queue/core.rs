//! What the two halves of a queue pair share, and the order in which it ends.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::QueuePairState;
use super::builder::Settings;
use super::loan::LoanCore;
use super::outbound::{POST, post_error};
use super::ring::Ring;
use super::shared::SharedCore;
use crate::completion::{CompletionCore, Reservation};
use crate::device::{ContextCore, Gid, GidEntry, Port};
use crate::error::{Error, ErrorKind, Result, Status};
use crate::memory::DomainCore;
use crate::support::lock;
use crate::sys::{self, Handle};

/// Adapters send the event within microseconds; Soft-RoCE on Linux 6.1 never does.
const LAST_RECEIVE_WAIT: Duration = Duration::from_millis(100);

pub(super) struct PairCore {
    /// Declared ahead of `handle`, so that it is dropped while the queue pair still lives.
    pub(super) ties: Ties,
    pub(super) handle: Handle<sys::ibv_qp, Kept>,
    pub(super) number: u32,
    pub(super) settings: Settings,
    pub(super) port: Port,
    /// Chosen when the endpoint is first asked for, or the queue pair connects.
    pub(super) gid: OnceCell<GidEntry>,
    pub(super) first_sequence_number: u32,
    /// A status, or 0.
    pub(super) first_failure: AtomicU32,
    pub(super) full: Error,
}

/// What must outlive the C queue pair, in the order in which it is let go.
pub(super) struct Kept {
    /// For sends, then for receives.
    pub(super) reservations: [Reservation; 2],
    /// The rings of halves that were dropped.
    pub(super) parked: Mutex<Vec<Ring>>,
    pub(super) shared: Option<Arc<SharedCore>>,
    pub(super) domain: Arc<DomainCore>,
}

/// What must be undone before the C queue pair can be destroyed.
///
/// Invariant: `pair` is live until this has been dropped.
pub(super) struct Ties {
    pub(super) pair: *mut sys::ibv_qp,
    pub(super) groups: Mutex<Vec<(Gid, u16)>>,
    pub(super) loans: Mutex<Vec<Weak<LoanCore>>>,
    /// Where the receives of a shared queue complete, and the queue pair's number.
    pub(super) shared: Option<(Arc<CompletionCore>, u32)>,
}

// SAFETY: a queue pair belongs to no thread, and libibverbs' calls on it are thread-safe.
unsafe impl Send for Ties {}
// SAFETY: as above.
unsafe impl Sync for Ties {}

impl Ties {
    fn modify(&self, attributes: &mut sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: the queue pair is live by the invariant, and `attributes` outlives the call.
        sys::check(unsafe { sys::ibv_modify_qp(self.pair, attributes, mask as i32) })
    }

    fn stop(&self) -> io::Result<()> {
        let mut attributes = sys::ibv_qp_attr::default();
        attributes.qp_state = sys::IBV_QPS_ERR;
        self.modify(&mut attributes, sys::IBV_QP_STATE)
    }

    /// Joins or leaves a multicast group.
    pub(super) fn set_member(&self, group: Gid, lid: u16, member: bool) -> io::Result<()> {
        let call = if member { sys::ibv_attach_mcast } else { sys::ibv_detach_mcast };
        // SAFETY: the queue pair is live by the invariant, and the GID outlives the call.
        sys::check(unsafe { call(self.pair, &group.to_raw(), lid) })
    }
}

impl Drop for Ties {
    // If a step fails, so does the destroy that follows, and everything leaks.
    fn drop(&mut self) {
        for &(group, lid) in lock(&self.groups).iter() {
            let _ = self.set_member(group, lid, false);
        }
        // Destroying a queue pair discards its completions, which would strand shared receives.
        if let Some((completions, number)) = &self.shared {
            completions.context().await_last_receive(*number, LAST_RECEIVE_WAIT, || self.stop().is_ok());
            completions.sift(|_, _| ());
        }
        // A bound window pins its queue pair. Once that has stopped, no bind is still under way.
        let loans: Vec<_> = lock(&self.loans).iter().filter_map(Weak::upgrade).collect();
        if !loans.is_empty() && self.stop().is_ok() {
            loans.iter().for_each(|loan| drop(loan.end()));
        }
    }
}

impl PairCore {
    #[inline]
    pub(super) fn raw(&self) -> *mut sys::ibv_qp {
        self.handle.raw()
    }

    #[inline]
    pub(super) fn domain(&self) -> &Arc<DomainCore> {
        &self.handle.kept().domain
    }

    pub(super) fn context(&self) -> &ContextCore {
        self.domain().context()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.handle.kept().shared.is_some()
    }

    pub(super) fn send_completions(&self) -> &CompletionCore {
        &self.handle.kept().reservations[0].queue
    }

    pub(super) fn receive_completions(&self) -> &CompletionCore {
        &self.handle.kept().reservations[1].queue
    }

    /// Keeps the ring of a dropped half until the queue pair has been destroyed.
    pub(super) fn park(&self, ring: Ring) {
        lock(&self.handle.kept().parked).push(ring);
    }

    pub(super) fn modify(&self, attributes: &mut sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        self.ties.modify(attributes, mask)
    }

    pub(super) fn stop(&self) -> Result<()> {
        self.ties.stop().map_err(|error| self.context().failure("stop a queue pair", &error))
    }

    pub(super) fn state(&self) -> Result<QueuePairState> {
        let (mut attributes, mut created) = (sys::ibv_qp_attr::default(), sys::ibv_qp_init_attr::default());
        // SAFETY: the queue pair is live, and both structs outlive the call.
        sys::check(unsafe {
            sys::ibv_query_qp(self.raw(), &mut attributes, sys::IBV_QP_STATE as i32, &mut created)
        })
        .map_err(|error| self.context().failure("query a queue pair", &error))?;
        Ok(QueuePairState(attributes.qp_state))
    }

    /// Notes a completion's error status, and returns the first failure so far.
    pub(super) fn note_failure(&self, status: Status) -> Option<Status> {
        if status != Status::FLUSHED {
            let _ = self.first_failure.compare_exchange(0, status.code(), Relaxed, Relaxed);
        }
        self.first_failure()
    }

    pub(super) fn first_failure(&self) -> Option<Status> {
        Some(Status::from_code(self.first_failure.load(Relaxed))).filter(|&status| status != Status::SUCCESS)
    }

    /// Stops the queue pair after a post that failed without proof that nothing was posted.
    #[cold]
    pub(super) fn uncertain_post(&self, code: i32) -> Error {
        let error = post_error(code);
        let _ = self.stop();
        Error::new(
            ErrorKind::Broken,
            POST,
            format!("the provider failed without saying what was posted ({error})"),
        )
        .with_errno(error.raw_os_error())
        .with_help("the queue pair has stopped; `close` gives its buffers back")
    }
}
