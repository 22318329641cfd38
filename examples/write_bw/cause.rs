//! Why a test failed.

use safe_rdma::Status;

use crate::common::path::{self, Silence};
use crate::common::{Failure, PeerGone, UnexpectedMessage};
use crate::options::SAME_FLAGS;
use crate::post_loop::Writer;
use crate::queues::Transport;
use crate::session::Session;

impl<T: Transport> Session<'_, T> {
    /// What is behind `failure`. A status says how a write failed, which several causes share.
    pub fn cause_of(&mut self, failure: Failure) -> Failure {
        let Some(local) = self.control.local.clone() else { return failure };
        if let Err(changed) = local.check() {
            return changed;
        }
        let (status, is_silence) = (path::status(&failure), path::is_silence(&failure));
        // Two of this program have compared their flags.
        let may_differ = !self.control.peer_is_write_bw;
        if may_differ && self.has_refused_a_write(&failure) {
            let size = self.options.largest();
            return format!(
                "the peer wrote beyond the {size} bytes that this end has room for; {SAME_FLAGS}"
            )
            .into();
        }
        let is_a_request =
            self.queues.writers.iter().any(|writer| path::is_failed_request(&failure, &writer.pair));
        if (is_a_request || is_silence) && self.control.peer_hangs_up() {
            return PeerGone.into();
        }
        let (size, passed) = (self.size, self.passed);
        match status {
            Some(Status::REMOTE_ACCESS | Status::REMOTE_INVALID_REQUEST) if may_differ && passed < size => {
                format!("the peer has no room for writes of {size} bytes; {SAME_FLAGS}").into()
            }
            _ if is_silence && may_differ && self.options.immediates && status.is_none() => {
                format!("{failure}: the peer posts no receives; {SAME_FLAGS}").into()
            }
            _ if is_silence => {
                let (mtu, rdma_cm, peer) = (self.setup.mtu, self.options.shared.rdma_cm, self.peer);
                let cause = Silence { requests: "writes", size, passed, mtu, rdma_cm, peer }
                    .explain(&local, &failure);
                if may_differ && passed == 0 {
                    format!("{cause}; give both ends the same -c").into()
                } else {
                    cause
                }
            }
            None if may_differ && failure.is::<UnexpectedMessage>() => {
                format!("{failure}\nhelp: {SAME_FLAGS}").into()
            }
            _ => failure,
        }
    }

    /// An adapter that refuses a write stops the queue pair that it came to. On iWARP any end of the connection does.
    fn has_refused_a_write(&self, failure: &Failure) -> bool {
        let was_flushed = path::status(failure) == Some(Status::FLUSHED);
        // A write of this end that is still in flight may have stopped it too.
        let is_stopped = |writer: &Writer<T>| {
            (was_flushed || writer.pair.in_flight() == 0) && path::has_stopped(&writer.pair)
        };
        (failure.is::<PeerGone>() || was_flushed)
            && self.options.is_written_to(self.control.role)
            && !self.is_iwarp()
            && self.queues.writers.iter().any(is_stopped)
    }
}
