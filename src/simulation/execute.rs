//! Carrying requests out. There are no packets: a request happens at once, waits whole, or fails.

use std::time::{Duration, Instant};

use super::completion::{CarriedData, Entry, Slots, place};
use super::links::LinkFault;
use super::network::State;
use super::objects::Id;
use super::spans::{self, Span, Spans};
use super::work::{Work, WorkQueue};
use crate::sys::*;

/// Why a request does not succeed now.
pub(super) enum Halt {
    /// With this status.
    Fails(u32),
    /// It is sent again and again. After the time given, if there is one, it fails with this status.
    Retries(u32, Option<Duration>),
}

/// The time that an acknowledgement timeout's code stands for.
fn ack_time(code: u8) -> Duration {
    Duration::from_nanos(4096 << code.min(31))
}

/// The time that a receiver's code for "not ready" asks the sender to wait: 10, 20, 30, 40, 60, 80,
/// 120 µs and so on, and for 0 the longest, 655 ms.
fn not_ready_time(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { u32::from(code.min(31)) };
    Duration::from_micros(if code == 1 { 10 } else { (10 + 5 * u64::from(code % 2)) << (code / 2) })
}

/// The completion that the receiver of `work` gets, as far as the sender decides it.
pub(super) fn arrival(work: &Work, sender: Id, len: usize) -> ibv_wc {
    let mut arrival = ibv_wc::default();
    let is_write = work.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    arrival.opcode = if is_write { IBV_WC_RECV_RDMA_WITH_IMM } else { IBV_WC_RECV };
    (arrival.byte_len, arrival.src_qp, arrival.__bindgen_anon_1.imm_data) = (len as u32, sender, work.word);
    arrival.wc_flags = match work.opcode {
        IBV_WR_SEND => 0,
        IBV_WR_SEND_WITH_INV => IBV_WC_WITH_INV,
        _ => IBV_WC_WITH_IMM,
    };
    arrival
}

impl State {
    /// Tries the waiting queue pairs again, in the order in which they began to wait.
    pub(super) fn run_waiting(&mut self) {
        let mut index = 0;
        while let Some(&id) = self.waiting.get(index) {
            if self.run(id) {
                index += 1;
            } else {
                self.waiting.remove(index);
            }
        }
    }

    /// Carries out the requests of a queue pair, and tells whether one has to wait.
    pub(super) fn run(&mut self, id: Id) -> bool {
        self.flush_if_stopped(id);
        while let Some(work) = self.pairs[id].sends.front() {
            let is_held = self.held || self.faulty_link(id, &work, LinkFault::Held).is_some();
            if is_held || self.node_of(id).unplugged || self.pairs[id].state() == IBV_QPS_ERR {
                self.stop_waiting(id);
                return true;
            }
            self.capture(id, &work);
            match self.execute(id, &work) {
                Ok((len, data)) => self.finish_send(id, IBV_WC_SUCCESS, len, data),
                Err(Halt::Fails(status)) => self.fail_send(id, status),
                Err(Halt::Retries(status, time)) => {
                    if self.pairs[id].waits_for.replace(status) != Some(status) {
                        self.set_deadline(id, time.map(|time| Instant::now() + time));
                    }
                    return true;
                }
            }
            while let Some(responder) = self.stopping.pop() {
                self.stop(responder);
            }
        }
        false
    }

    fn stop_waiting(&mut self, id: Id) {
        if self.pairs[id].waits_for.take().is_some() {
            self.set_deadline(id, None);
        }
    }

    /// The retries of a queue pair's oldest request have run out.
    pub(super) fn give_up_request(&mut self, id: Id) {
        if let Some(status) = self.pairs[id].waits_for {
            self.fail_send(id, status);
        }
    }

    pub(super) fn fail_send(&mut self, id: Id, status: u32) {
        self.finish_send(id, status, 0, None);
        self.stop(id);
    }

    /// Ends the oldest request of a send queue, if there is one.
    pub(super) fn finish_send(&mut self, id: Id, status: u32, len: usize, data: Option<CarriedData>) {
        self.stop_waiting(id);
        let pair = &mut self.pairs[id];
        let Some(work) = pair.sends.pop() else { return };
        pair.unreported += 1;
        pair.sent = pair.sent.saturating_sub(1);
        if status != IBV_WC_SUCCESS || work.has_flag(IBV_SEND_SIGNALED) {
            let mut completion = ibv_wc::default();
            (completion.wr_id, completion.status, completion.qp_num) = (work.id, status, id);
            (completion.opcode, completion.byte_len) = (work.completion_opcode(), len as u32);
            let (queue, frees) = (pair.send_queue, Slots::Sends(std::mem::take(&mut pair.unreported)));
            self.report(queue, Entry { completion, time: None, frees, data }, false);
        }
    }

    /// Moves a queue pair to the error state.
    pub(super) fn stop(&mut self, id: Id) {
        let pair = &mut self.pairs[id];
        let was_stopped = std::mem::replace(&mut pair.attributes.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR;
        if pair.shared.is_some() && !was_stopped {
            self.raise_event(IBV_EVENT_QP_LAST_WQE_REACHED, id);
        }
        self.flush_if_stopped(id);
        self.end_stream(id);
        self.changed = true;
    }

    pub(super) fn flush_if_stopped(&mut self, id: Id) {
        let is_slow = self.script.as_ref().is_some_and(|script| script.slow_flush);
        if self.pairs[id].state() != IBV_QPS_ERR || self.node_of(id).unplugged || is_slow {
            return;
        }
        while self.pairs[id].sends.len() > 0 {
            self.finish_send(id, IBV_WC_WR_FLUSH_ERR, 0, None);
        }
        while self.pairs[id].receives.len() > 0 {
            self.finish_receive(id, IBV_WC_WR_FLUSH_ERR, ibv_wc::default(), None, false);
        }
    }

    /// Carries out `work`, the oldest request of queue pair `id`. Returns its length, and the bytes that
    /// travel in its completion.
    fn execute(&mut self, id: Id, work: &Work) -> Result<(usize, Option<CarriedData>), Halt> {
        if let IBV_WR_BIND_MW | IBV_WR_LOCAL_INV = work.opcode {
            let done = match work.bind {
                Some((window, binding)) => self.bind_window(window, work.word, binding),
                None => self.invalidate_window(id, work.word),
            };
            return if done { Ok((0, None)) } else { Err(Halt::Fails(IBV_WC_MW_BIND_ERR)) };
        }
        let local = self.local_memory(id, work)?;
        let data = match self.pairs[id].transport {
            IBV_QPT_UD => self.send_datagram(id, work, &local).map(|()| None),
            IBV_QPT_RC => self.send_connected(id, work, &local),
            // The sender never hears what became of it.
            _ => self.send_connected(id, work, &local).or(Ok(None)),
        };
        Ok((local.len, data?))
    }

    /// The memory that `work`, the oldest request of queue pair `id`, reads or fills.
    pub(super) fn local_memory(&mut self, id: Id, work: &Work) -> Result<Spans, Halt> {
        if work.inline > 0 {
            return Ok(Spans::one(Span::of(self.pairs[id].sends.front_inline())));
        }
        let (pair, node) = (&self.pairs[id], self.node_of(id));
        let access = match work.fetches() {
            // On iWARP the answer to a read is a write by the peer.
            true if node.is_iwarp() => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
            true => IBV_ACCESS_LOCAL_WRITE,
            false => 0,
        };
        let local =
            self.front_memory(pair.domain, &pair.sends, access).ok_or(Halt::Fails(IBV_WC_LOC_PROT_ERR))?;
        let fits = if work.is_atomic() {
            local.len == 8
        } else {
            local.len <= node.profile.longest_message as usize
        };
        if fits { Ok(local) } else { Err(Halt::Fails(IBV_WC_LOC_LEN_ERR)) }
    }

    /// The memory of the oldest request of `queue`, if its keys allow `access`.
    pub(super) fn front_memory(&self, domain: Id, queue: &WorkQueue, access: u32) -> Option<Spans> {
        self.memory_of(domain, queue.front_segments(), access)
    }

    /// The memory of `segments`, if their keys allow `access`.
    pub(super) fn memory_of<'a>(
        &self,
        domain: Id,
        segments: impl Iterator<Item = &'a ibv_sge>,
        access: u32,
    ) -> Option<Spans> {
        let mut memory = Spans::new();
        for segment in segments {
            memory.push(self.reach_region(
                domain,
                segment.lkey,
                segment.addr,
                segment.length.into(),
                access,
            )?);
        }
        Some(memory)
    }

    /// The queue pair that the packets of `id` reach.
    fn destination(&self, id: Id) -> Option<Id> {
        let (pair, node) = (&self.pairs[id], self.objects[id].node);
        let (peer, node) = (pair.attributes.dest_qp_num, self.addressee(node, pair.route)?);
        (self.pairs.get(peer)?.transport == pair.transport && self.objects[peer].node == node).then_some(peer)
    }

    /// The queue pair that takes the next request of `id`. A reliable one must be the next in sequence,
    /// and its acknowledgement must find the way back.
    fn responder(&self, id: Id) -> Option<Id> {
        let (pair, peer) = (&self.pairs[id], self.destination(id)?);
        let answers = self.pairs[peer].attributes.rq_psn == pair.attributes.sq_psn
            && self.destination(peer) == Some(id);
        (self.pairs[peer].is_receiving() && (answers || pair.transport != IBV_QPT_RC)).then_some(peer)
    }

    fn send_connected(&mut self, id: Id, work: &Work, local: &Spans) -> Result<Option<CarriedData>, Halt> {
        let ibv_qp_attr { timeout, retry_cnt, rnr_retry, max_rd_atomic, .. } = self.pairs[id].attributes;
        let Some(peer) = self.responder(id) else {
            let time = (timeout != 0).then(|| ack_time(timeout) * (u32::from(retry_cnt) + 1));
            return Err(Halt::Retries(IBV_WC_RETRY_EXC_ERR, time));
        };
        let (access, theirs) = (work.remote_access(), self.pairs[peer].attributes);
        let takes_receive = access == 0 || work.has_immediate();
        if takes_receive && self.receives_of(peer).1.len() == 0 {
            if self.node_of(id).is_iwarp() {
                return Err(self.refuse(peer, IBV_WC_REM_OP_ERR));
            }
            let time = (rnr_retry != 7).then(|| not_ready_time(theirs.min_rnr_timer) * rnr_retry.into());
            return Err(Halt::Retries(IBV_WC_RNR_RETRY_EXC_ERR, time));
        }
        let may_fetch = max_rd_atomic > 0 && theirs.max_dest_rd_atomic > 0;
        if access & !theirs.qp_access_flags != 0
            || work.fetches() && !may_fetch
            || work.is_atomic() && !work.remote_address.is_multiple_of(8)
        {
            return Err(self.refuse(peer, IBV_WC_REM_INV_REQ_ERR));
        }
        let len = if access == 0 { 0 } else { local.len as u64 };
        let Some(remote) = self.reach_remotely(peer, work.remote_key, work.remote_address, len, access)
        else {
            return Err(self.refuse(peer, IBV_WC_REM_ACCESS_ERR));
        };
        if work.opcode == IBV_WR_SEND_WITH_INV && !self.invalidate_window(peer, work.word) {
            return Err(self.refuse(peer, IBV_WC_REM_ACCESS_ERR));
        }

        let carried =
            if work.has_flag(IBV_SEND_SIGNALED) { self.node_of(id).profile.copied_by_poll } else { 0 };
        // SAFETY: both were reached through keys that allow this, so they are valid by the invariant of
        // `Region`. The local memory is the request's own, and the remote memory's owner uses atomics.
        let data = unsafe { transfer(work, local, remote, carried) };
        self.count_request(id, peer);
        if !takes_receive {
            return Ok(data);
        }
        let mut arrival = arrival(work, id, local.len);
        arrival.slid = self.node_of(id).lid;
        match self.deliver(peer, arrival, (access == 0).then_some(local), work.has_flag(IBV_SEND_SOLICITED)) {
            IBV_WC_SUCCESS => Ok(None),
            IBV_WC_LOC_LEN_ERR => Err(Halt::Fails(IBV_WC_REM_INV_REQ_ERR)),
            _ => Err(Halt::Fails(IBV_WC_REM_OP_ERR)),
        }
    }

    /// Advances the sequence numbers of queue pair `id` and, if that still exists, of its responder.
    pub(super) fn count_request(&mut self, id: Id, responder: Id) {
        let next = (self.pairs[id].attributes.sq_psn + 1) & 0xff_ffff;
        self.pairs[id].attributes.sq_psn = next;
        if let Some(responder) = self.pairs.get_mut(responder) {
            responder.attributes.rq_psn = next;
        }
    }

    /// The responder turns a request down, which stops it if it is reliable.
    pub(super) fn refuse(&mut self, peer: Id, status: u32) -> Halt {
        if self.pairs[peer].transport == IBV_QPT_RC {
            let event =
                if status == IBV_WC_REM_ACCESS_ERR { IBV_EVENT_QP_ACCESS_ERR } else { IBV_EVENT_QP_REQ_ERR };
            self.raise_event(event, peer);
            self.stopping.push(peer);
        }
        Halt::Fails(status)
    }

    /// The receives that queue pair `id` takes from, and their domain.
    pub(super) fn receives_of(&self, id: Id) -> (Id, &WorkQueue) {
        let pair = &self.pairs[id];
        match pair.shared {
            Some(shared) => (self.shared_queues[shared].domain, &self.shared_queues[shared].receives),
            None => (pair.domain, &pair.receives),
        }
    }

    /// Uses up the oldest receive of queue pair `id`, for `message` if there is one. Returns its status.
    pub(super) fn deliver(
        &mut self,
        id: Id,
        arrival: ibv_wc,
        message: Option<&Spans>,
        solicited: bool,
    ) -> u32 {
        let (domain, receives) = self.receives_of(id);
        let (status, data) = match (message, self.front_memory(domain, receives, IBV_ACCESS_LOCAL_WRITE)) {
            (None, _) => (IBV_WC_SUCCESS, None),
            (Some(_), None) => (IBV_WC_LOC_PROT_ERR, None),
            (Some(message), Some(room)) if room.len < message.len => (IBV_WC_LOC_LEN_ERR, None),
            (Some(message), Some(room)) => {
                // SAFETY: the room is valid by the invariant of `Region`, and so is the message unless it is
                // our own memory. Each belongs to its request.
                (IBV_WC_SUCCESS, unsafe { place(&room, message, self.node_of(id).profile.copied_by_poll) })
            }
        };
        self.finish_receive(id, status, arrival, data, solicited);
        if status != IBV_WC_SUCCESS {
            self.stopping.push(id);
        }
        status
    }

    /// Ends the oldest receive of queue pair `id`, if there is one.
    pub(super) fn finish_receive(
        &mut self,
        id: Id,
        status: u32,
        mut completion: ibv_wc,
        data: Option<CarriedData>,
        solicited: bool,
    ) {
        let pair = &mut self.pairs[id];
        let (queue, shared) = (pair.receive_queue, pair.shared);
        let receives = match shared {
            Some(shared) => &mut self.shared_queues[shared].receives,
            None => &mut pair.receives,
        };
        let (Some(work), left) = (receives.pop(), receives.len()) else { return };
        (completion.wr_id, completion.status, completion.qp_num) = (work.id, status, id);
        let frees = shared.map_or(Slots::Receive, Slots::SharedReceive);
        self.report(queue, Entry { completion, time: None, frees, data }, solicited);
        if let Some(shared) = shared.filter(|&shared| left < self.shared_queues[shared].limit) {
            self.shared_queues[shared].limit = 0;
            self.raise_event(IBV_EVENT_SRQ_LIMIT_REACHED, shared);
        }
    }
}

/// Moves the bytes of a write, a read or an atomic. Up to `carried` fetched bytes are returned instead.
///
/// # Safety
/// As for [`spans::copy`], in the direction of `work`, with `remote` exposed. It is aligned for an atomic.
unsafe fn transfer(work: &Work, local: &Spans, remote: Span, carried: usize) -> Option<CarriedData> {
    let [operand, swap] = work.operands;
    let change = |old: u64| match work.opcode {
        IBV_WR_ATOMIC_FETCH_AND_ADD => Some(old.wrapping_add(operand)),
        _ => (old == operand).then_some(swap),
    };
    // SAFETY: the caller's promise.
    unsafe {
        if work.is_atomic() {
            let mut old = spans::update(remote, change).to_ne_bytes();
            place(local, &Spans::one(Span::of(&mut old)), carried)
        } else if work.fetches() {
            place(local, &Spans::exposed(remote), carried)
        } else {
            spans::copy(&Spans::exposed(remote), local);
            None
        }
    }
}
