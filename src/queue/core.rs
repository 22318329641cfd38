//! What the two halves of a queue pair share, and the order in which it ends.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{io, mem};

use once_cell::sync::OnceCell;

use super::settings::Settings;
use super::shared::SharedCore;
use super::state::QueuePairState;
use super::teardown::Teardown;
use crate::completion::{CompletionCore, Reservation};
use crate::device::quirks::post_error;
use crate::device::{ContextCore, GidEntry, Port};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::inflight::{Done, FirstFailure, Ring};
use crate::memory::{DomainCore, ThreadDomain};
use crate::support::lock;
use crate::sys::{self, Handle};

pub(super) struct PairCore {
    /// Declared ahead of `handle`, so that it is dropped while the queue pair still lives.
    pub(super) teardown: Teardown,
    handle: Handle<sys::ibv_qp, Kept>,
    /// Unlike `number`, no other queue pair of this process ever has it.
    pub(super) id: u64,
    pub(super) number: u32,
    pub(super) settings: Settings,
    pub(super) port: Port,
    /// Whether its loans try windows.
    pub(super) windows: bool,
    /// Chosen when the endpoint is first asked for, or the queue pair connects.
    pub(super) gid: OnceCell<GidEntry>,
    pub(super) first_sequence_number: u32,
    pub(super) first_failure: FirstFailure,
    /// The error for a full queue, made once.
    pub(super) full: Error,
}

/// What must outlive the C queue pair, in the order in which it is let go.
pub(super) struct Kept {
    /// For sends, then for receives.
    pub(super) reservations: [Reservation; 2],
    /// The rings of halves that were dropped.
    pub(super) rings: Mutex<Vec<Ring>>,
    pub(super) shared: Option<Arc<SharedCore>>,
    pub(super) thread_domain: Option<ThreadDomain>,
    pub(super) domain: Arc<DomainCore>,
}

impl PairCore {
    pub(super) fn new(
        handle: Handle<sys::ibv_qp, Kept>,
        settings: Settings,
        port: Port,
        windows: bool,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let kept = handle.kept();
        let shared_completions = kept.shared.as_ref().map(|_| Arc::clone(&kept.reservations[1].queue));
        // SAFETY: the handle keeps the queue pair live, and is dropped after `teardown`. The number never changes.
        let (teardown, number) = unsafe {
            (Teardown::new(handle.verbs(), handle.raw(), shared_completions), (*handle.raw()).qp_num)
        };
        Self {
            teardown,
            handle,
            id: NEXT_ID.fetch_add(1, Relaxed),
            number,
            settings,
            port,
            windows,
            gid: OnceCell::new(),
            first_sequence_number: RandomState::new().hash_one(number) as u32 & 0xff_ffff,
            first_failure: FirstFailure::default(),
            full: Error::full(),
        }
    }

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

    pub(super) fn thread_domain(&self) -> Option<&ThreadDomain> {
        self.handle.kept().thread_domain.as_ref()
    }

    /// For sends, then for receives.
    pub(super) fn reservations(&self) -> &[Reservation; 2] {
        &self.handle.kept().reservations
    }

    pub(super) fn send_completions(&self) -> &CompletionCore {
        &self.handle.kept().reservations[0].queue
    }

    pub(super) fn receive_completions(&self) -> &CompletionCore {
        &self.handle.kept().reservations[1].queue
    }

    /// Keeps the ring of a dropped half until the queue pair has been destroyed.
    pub(super) fn keep_until_destroyed(&self, ring: Ring) {
        lock(&self.handle.kept().rings).push(ring);
    }

    pub(super) fn modify(&self, attributes: &mut sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: the queue pair is live, and `attributes` outlives the call.
        sys::check(unsafe { self.handle.verbs().ibv_modify_qp(self.raw(), attributes, mask as i32) })
    }

    pub(super) fn stop(&self) -> Result<()> {
        self.teardown.stop().map_err(|error| self.context().failure(Action::StopQueuePair, &error))
    }

    pub(super) fn state(&self) -> Result<QueuePairState> {
        Ok(QueuePairState(self.attributes(sys::IBV_QP_STATE)?.qp_state))
    }

    /// What the adapter says of it, for these `IBV_QP_*` flags.
    pub(super) fn attributes(&self, mask: u32) -> Result<sys::ibv_qp_attr> {
        let (mut attributes, mut created) = (sys::ibv_qp_attr::default(), sys::ibv_qp_init_attr::default());
        // SAFETY: the queue pair is live, and both structs outlive the call.
        sys::check(unsafe {
            self.handle.verbs().ibv_query_qp(self.raw(), &mut attributes, mask as i32, &mut created)
        })
        .map_err(|error| self.context().failure(Action::QueryQueuePair, &error))?;
        Ok(attributes)
    }

    /// The error for a post that the provider refused with `code`.
    #[cold]
    pub(super) fn refused_post(&self, code: i32) -> Error {
        let error = self.context().failure(Action::Post, &post_error(code));
        // Broadcom's provider and EFA's refuse what others would flush.
        if error.errno() == Some(libc::EINVAL)
            && self.state().is_ok_and(|state| state == QueuePairState::ERROR)
        {
            return error.with_help(
                "the queue pair has stopped, and `explain` says why: close it, and make a new one",
            );
        }
        error
    }

    /// Stops the queue pair, and `ring`, after a post that failed without proof that nothing was posted.
    #[cold]
    pub(super) fn uncertain_post(&self, ring: &mut Ring, code: i32) -> Error {
        let error = post_error(code);
        ring.poison();
        let _ = self.stop();
        let cause = match error.raw_os_error() {
            Some(libc::ENOTCONN) => {
                "its connection has ended, and the provider did not say what was posted".into()
            }
            _ => format!("the provider failed without saying what was posted ({error})"),
        };
        Error::new(ErrorKind::Broken, Action::Post, cause)
            .with_errno(error.raw_os_error())
            .with_help(super::refusal::AFTER_A_BROKEN_POST)
    }

    /// Destroys the queue pair, and gives back what its halves still had.
    pub(super) fn destroy(self) -> Result<impl Iterator<Item = Done>> {
        let Self { teardown, handle, first_failure, .. } = self;
        drop(teardown);
        let kept = handle.destroy().map_err(|(handle, error)| {
            handle.kept().domain.context().failure(Action::CloseQueuePair, &error)
        })?;
        let (rings, first) = (mem::take(&mut *lock(&kept.rings)), first_failure.get());
        // SAFETY: the queue pair has just been destroyed.
        Ok(rings.into_iter().flat_map(move |ring| unsafe { ring.end(first) }))
    }
}
