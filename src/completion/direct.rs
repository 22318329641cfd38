//! A ConnectX's completion queue, which we read and arm in place of libmlx5.
//!
//! An entry has no request id. It names a queue pair and a slot of one of its queues, and a [`Lane`] has the id
//! of the request in each slot.

use std::collections::HashMap;
use std::ffi::c_int;
use std::hash::BuildHasherDefault;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::support::{Spread, lock};
use crate::sys::mlx5::format::{self, Completion, LOW_24};
use crate::sys::mlx5::{self, QueueMemory, device_memory};
use crate::sys::{self, ibv_wc};

/// The id of the request in each slot of a send or receive queue. Their number is a power of two.
///
/// The queue stores an id before its doorbell, and replaces it only after a completion has ended that request.
pub(crate) type SlotIds = Arc<[AtomicU64]>;

/// Names a [`Lane`]: the number of its queue pair, and above that a bit for a receive queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey(u32);

impl LaneKey {
    pub(crate) fn new(queue_pair: u32, receives: bool) -> Self {
        Self(queue_pair & LOW_24 | u32::from(receives) << 24)
    }
}

/// One send or receive queue that reports here.
struct Lane {
    ids: SlotIds,
    /// How many receives have completed. They do in order, one by one.
    received: usize,
}

/// # Invariants
/// `memory` is that of a live queue, which nothing else polls or arms. Its `count` is a power of two, and its
/// `stride` is 64 or 128.
pub(super) struct DirectQueue {
    memory: QueueMemory,
    state: Mutex<State>,
}

struct State {
    /// How many entries have been taken.
    taken: u32,
    recent: Recent,
    lanes: HashMap<LaneKey, Lane, BuildHasherDefault<Spread>>,
}

/// The last successful write or send. The next of that operation and queue pair differs only in its id.
///
/// Invariant: `ids` has `mask + 1` ids, which are a lane's or static.
#[derive(Clone, Copy)]
struct Recent {
    operation_and_pair: u32,
    ids: *const AtomicU64,
    mask: usize,
    completion: ibv_wc,
}

impl Recent {
    fn none() -> Self {
        static NO_ID: AtomicU64 = AtomicU64::new(0);
        Self { operation_and_pair: u32::MAX, ids: &NO_ID, mask: 0, completion: ibv_wc::default() }
    }
}

// SAFETY: the queue's memory belongs to no thread, and `state`'s lock orders our accesses to it.
unsafe impl Send for DirectQueue {}
// SAFETY: as above.
unsafe impl Sync for DirectQueue {}

impl DirectQueue {
    /// `None` if the entries have a form that we do not know.
    ///
    /// # Safety
    /// `memory` is of a new queue that outlives the result, and that nothing else polls or arms.
    pub(super) unsafe fn new(memory: QueueMemory) -> Option<Self> {
        let state = Mutex::new(State { taken: 0, recent: Recent::none(), lanes: HashMap::default() });
        let is_known = memory.count.is_power_of_two() && matches!(memory.stride, 64 | 128);
        is_known.then_some(Self { memory, state })
    }

    /// Takes the entries of `key` for those of `ids` from now on. Any of an earlier lane must have been taken.
    pub(super) fn add(&self, key: LaneKey, ids: &SlotIds) {
        let state = &mut *lock(&self.state);
        state.recent = Recent::none();
        state.lanes.insert(key, Lane { ids: Arc::clone(ids), received: 0 });
    }

    /// Forgets the lane, unless a new queue pair has its number by now.
    pub(super) fn remove(&self, key: LaneKey, ids: &SlotIds) {
        let state = &mut *lock(&self.state);
        if state.lanes.get(&key).is_some_and(|lane| Arc::ptr_eq(&lane.ids, ids)) {
            state.recent = Recent::none();
            state.lanes.remove(&key);
        }
    }

    /// The entry that is taken after `taken` others, and the lowest bit that it has once the adapter has written it.
    #[inline(always)]
    fn entry(&self, taken: u32) -> (*const Completion, u8) {
        let QueueMemory { start, count, stride, .. } = self.memory;
        let end = ((taken & (count - 1)) as usize + 1) * stride as usize;
        (start.wrapping_add(end - format::BLOCK).cast(), u8::from(taken & count != 0))
    }

    /// `ibv_poll_cq`, with the address of a `DirectQueue` in place of the C queue's. An entry that we cannot read is
    /// never passed over, so every later poll fails too.
    ///
    /// # Safety
    /// `queue` is such an address, and `out` has room for `room` completions.
    pub(super) unsafe extern "C" fn poll(queue: *mut sys::ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
        // SAFETY: the caller's promise.
        let this = unsafe { &*queue.cast::<Self>() };
        let state = &mut *lock(&this.state);
        let (room, mut count) = (room as u32, 0);
        while count < room {
            // SAFETY: `out` has room for the rest, and by the invariant `entry` gives entries of the ring.
            unsafe {
                let alike = this.take_alike(state, out.add(count as usize), room - count);
                (state.taken, count) = (state.taken.wrapping_add(alike), count + alike);
                let (entry, lap) = this.entry(state.taken);
                let last = (&raw const (*entry).kind_and_lap).read_volatile();
                if count == room || last & 1 != lap || last >> 4 == format::NEVER_WRITTEN {
                    break;
                }
                device_memory::from_device();
                match state.read(&*entry) {
                    Some(completion) => out.add(count as usize).write(completion),
                    None if count == 0 => return -1,
                    None => break,
                }
            }
            (state.taken, count) = (state.taken.wrapping_add(1), count + 1);
        }
        if count > 0 {
            // The adapter may overwrite the entries once it sees this, so they are read first.
            device_memory::to_device();
            // SAFETY: the record is live by the invariant.
            unsafe { this.memory.records.write_volatile((state.taken & LOW_24).to_be()) };
        }
        count as c_int
    }

    /// Reads entries for as long as they are like the recent one, up to the ring's end. Returns their number.
    ///
    /// # Safety
    /// `out` has room for `room` completions.
    #[inline(always)]
    unsafe fn take_alike(&self, state: &State, out: *mut ibv_wc, room: u32) -> u32 {
        let (&QueueMemory { count, stride, .. }, recent) = (&self.memory, state.recent);
        let (mut entry, lap) = self.entry(state.taken);
        let most = room.min(count - (state.taken & (count - 1)));
        for index in 0..most {
            // SAFETY: the entry is within the ring, and is ours once its last byte says so. The id's index is
            // masked, and the caller answers for `out`.
            unsafe {
                if (&raw const (*entry).kind_and_lap).read_volatile() != format::REQUEST_DONE << 4 | lap {
                    return index;
                }
                device_memory::from_device();
                if (*entry).operation_and_pair != recent.operation_and_pair {
                    return index;
                }
                let slot = usize::from(u16::from_be((*entry).block)) & recent.mask;
                let wr_id = (*recent.ids.add(slot)).load(Relaxed);
                out.add(index as usize).write(ibv_wc { wr_id, ..recent.completion });
            }
            entry = entry.wrapping_byte_add(stride as usize);
        }
        most
    }

    /// `ibv_req_notify_cq`.
    ///
    /// # Safety
    /// `queue` is the C queue, and each event that is read for it is acknowledged at once.
    pub(super) unsafe fn arm(&self, queue: *mut sys::ibv_cq, solicited: bool) {
        let state = lock(&self.state);
        // SAFETY: the caller's promise. The record and the register are live by the invariant.
        unsafe {
            // The adapter ignores an arming that was made before its last event was read.
            let events = mlx5::acknowledged_events(queue);
            let command =
                (events & 3) << 28 | if solicited { format::ARM_SOLICITED } else { 0 } | state.taken & LOW_24;
            self.memory.records.add(1).write_volatile(command.to_be());
            device_memory::flush_writes();
            let register = self.memory.registers.add(format::ARM_OFFSET);
            device_memory::write_register(register, format::fields(command, self.memory.number));
            device_memory::flush_writes();
        }
    }
}

impl State {
    /// What libmlx5 makes of `entry`; `None` if no queue pair of ours can have caused it.
    #[inline(never)]
    fn read(&mut self, entry: &Completion) -> Option<ibv_wc> {
        let (kind, word) = (entry.kind_and_lap >> 4, u32::from_be(entry.operation_and_pair));
        if entry.kind_and_lap & format::OTHER_FORM != 0 {
            return None;
        }
        let mut completion = match kind {
            format::REQUEST_DONE => request_done((word >> 24) as u8, entry)?,
            format::REQUEST_FAILED | format::RECEIVE_FAILED => ibv_wc {
                status: format::status(entry.syndrome),
                vendor_err: entry.vendor_error.into(),
                ..ibv_wc::default()
            },
            _ => received(kind, entry)?,
        };
        let is_receive = !matches!(kind, format::REQUEST_DONE | format::REQUEST_FAILED);
        let lane = self.lanes.get_mut(&LaneKey::new(word, is_receive))?;
        let slot = if is_receive { lane.received } else { u16::from_be(entry.block).into() };
        lane.received = lane.received.wrapping_add(1);
        let mask = lane.ids.len() - 1;
        (completion.wr_id, completion.qp_num) = (lane.ids[slot & mask].load(Relaxed), word & LOW_24);
        if kind == format::REQUEST_DONE && completion.opcode != sys::IBV_WC_RDMA_READ {
            let (operation_and_pair, ids) = (entry.operation_and_pair, lane.ids.as_ptr());
            self.recent = Recent { operation_and_pair, ids, mask, completion };
        }
        Some(completion)
    }
}

fn request_done(operation: u8, entry: &Completion) -> Option<ibv_wc> {
    let (opcode, wc_flags, byte_len) = match operation {
        format::WRITE => (sys::IBV_WC_RDMA_WRITE, 0, 0),
        format::WRITE_WITH_IMMEDIATE => (sys::IBV_WC_RDMA_WRITE, sys::IBV_WC_WITH_IMM, 0),
        format::SEND | format::SEND_WITH_INVALIDATE => (sys::IBV_WC_SEND, 0, 0),
        format::SEND_WITH_IMMEDIATE => (sys::IBV_WC_SEND, sys::IBV_WC_WITH_IMM, 0),
        format::READ => (sys::IBV_WC_RDMA_READ, 0, u32::from_be(entry.len)),
        format::COMPARE_SWAP => (sys::IBV_WC_COMP_SWAP, 0, 8),
        format::FETCH_ADD => (sys::IBV_WC_FETCH_ADD, 0, 8),
        _ => return None,
    };
    Some(ibv_wc { opcode, wc_flags, byte_len, ..ibv_wc::default() })
}

fn received(kind: u8, entry: &Completion) -> Option<ibv_wc> {
    let (opcode, flags, word) = match kind {
        format::RECEIVED => (sys::IBV_WC_RECV, 0, 0),
        format::RECEIVED_WITH_IMMEDIATE => (sys::IBV_WC_RECV, sys::IBV_WC_WITH_IMM, entry.word),
        format::RECEIVED_WITH_INVALIDATE => {
            (sys::IBV_WC_RECV, sys::IBV_WC_WITH_INV, u32::from_be(entry.word))
        }
        format::WRITTEN_WITH_IMMEDIATE => (sys::IBV_WC_RECV_RDMA_WITH_IMM, sys::IBV_WC_WITH_IMM, entry.word),
        _ => return None,
    };
    let sender = u32::from_be(entry.sender);
    let mut completion = ibv_wc {
        opcode,
        wc_flags: flags | if sender >> 28 & 3 != 0 { sys::IBV_WC_GRH } else { 0 },
        byte_len: u32::from_be(entry.len),
        src_qp: sender & LOW_24,
        pkey_index: u32::from_be(entry.word) as u16,
        slid: u16::from_be(entry.sender_lid),
        sl: (sender >> 24 & 0xf) as u8,
        dlid_path_bits: entry.path_bits & 0x7f,
        ..ibv_wc::default()
    };
    completion.__bindgen_anon_1.imm_data = word;
    Some(completion)
}
