//! What a provider checks before it takes a request.
#![forbid(unsafe_code)]

use super::Answer;
use super::faults::Call;
use super::network::State;
use super::objects::Id;
use super::work::{Work, WorkQueue};
use crate::sys::*;

/// The first rule that `staged` breaks as an addition to `queue`, with its errno.
fn misfit(queue: &WorkQueue, staged: &WorkQueue) -> Option<(i32, &'static str)> {
    let capacity = queue.capacity;
    if queue.used_slots + staged.len() > capacity.depth {
        Some((libc::ENOMEM, "a work queue has room for what is posted"))
    } else if staged.works().any(|work| work.segments > capacity.segments || work.inline > capacity.inline) {
        Some((libc::ENOMEM, "a request's segments and inline data are within the queue's limits"))
    } else if staged.all_segments().any(|segment| !(1..1 << 31).contains(&segment.length)) {
        // mlx4 and mlx5 read a length of 0 as 2 GiB, and the top bit as the mark of inline data.
        Some((libc::EINVAL, "a segment has 1 byte to 2 GiB"))
    } else {
        None
    }
}

fn transport_has(transport: u32, work: &Work) -> bool {
    let is_send = matches!(work.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM);
    let is_write = work.remote_access() == IBV_ACCESS_REMOTE_WRITE;
    match transport {
        IBV_QPT_RC => true,
        _ if work.has_flag(IBV_SEND_FENCE) => false,
        IBV_QPT_UC => is_send || is_write,
        _ => is_send && work.destination.is_some(),
    }
}

impl State {
    /// Posts every request of `staged` to a send queue, or none.
    pub(super) fn post_sends(&mut self, id: Id, staged: &mut WorkQueue) -> Answer {
        self.begin(self.objects[id].node, Call::Post)?;
        let (pair, node) = (&self.pairs[id], self.node_of(id));
        let lacks = |work: &Work| {
            work.has_immediate() && node.is_iwarp()
                || work.has_flag(IBV_SEND_SOLICITED) && node.is_efa()
                || work.is_atomic() && !node.profile.atomics
        };
        if staged.works().any(lacks) || pair.state() == IBV_QPS_ERR && node.profile.refuses_posts_when_stopped
        {
            return Err(libc::EINVAL);
        }
        let broken = if pair.state() < IBV_QPS_RTS {
            Some((libc::ENOMEM, "a queue pair sends only once it is ready to"))
        } else if !staged.works().all(|work| transport_has(pair.transport, work)) {
            Some((libc::EINVAL, "a request is one that its transport has"))
        } else {
            misfit(&pair.sends, staged)
        };
        if let Some((errno, rule)) = broken {
            return Err(self.violation(errno, rule));
        }
        self.watch_sends(id, staged);
        self.pairs[id].sends.append(staged);
        if self.waiting.contains(&id) {
            // A delayed link takes these too, though an earlier request has no answer.
            self.changed |= !self.link_faults.is_empty();
        } else if self.run(id) {
            self.waiting.push(id);
        }
        Ok(())
    }

    /// Posts the receives of `staged` to a queue pair.
    pub(super) fn post_receives(&mut self, id: Id, staged: &mut WorkQueue) -> Answer {
        self.begin(self.objects[id].node, Call::PostReceive)?;
        let pair = &self.pairs[id];
        if pair.state() == IBV_QPS_ERR && self.node_of(id).profile.refuses_posts_when_stopped {
            return Err(libc::EINVAL);
        }
        let has_queue = pair.shared.is_none() && pair.state() != IBV_QPS_RESET;
        let no_queue =
            (!has_queue).then_some((libc::EINVAL, "a receive goes to a queue pair that takes receives"));
        if let Some((errno, rule)) = no_queue.or_else(|| misfit(&pair.receives, staged)) {
            return Err(self.violation(errno, rule));
        }
        self.watch_post(self.pairs[id].domain, staged);
        self.pairs[id].receives.append(staged);
        self.flush_if_stopped(id);
        self.changed = true;
        Ok(())
    }

    /// Posts the receives of `staged` to a shared queue.
    pub(super) fn post_shared_receives(&mut self, id: Id, staged: &mut WorkQueue) -> Answer {
        self.begin(self.objects[id].node, Call::PostReceive)?;
        if let Some((errno, rule)) = misfit(&self.shared_queues[id].receives, staged) {
            return Err(self.violation(errno, rule));
        }
        self.watch_post(self.shared_queues[id].domain, staged);
        self.shared_queues[id].receives.append(staged);
        self.changed = true;
        Ok(())
    }
}
