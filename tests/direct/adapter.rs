//! The adapter for one queue pair and its completion queue, played by the test. It shares no code with the library.

use std::collections::{BTreeSet, VecDeque};
use std::{array, mem, slice};

use safe_rdma::{QueuePair, Reliable, State, sys};

use crate::common::connectx::function;

pub const SENDS: usize = 0;
pub const RECEIVES: usize = 1;
const BLOCK: usize = 64;
/// Fills all memory that holds no request, so that a byte which is not written shows.
const UNUSED: u8 = 0xa5;

#[derive(Clone, Copy)]
#[repr(C)]
struct Memory(*mut u8, usize);

impl Memory {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it lives as long as the queue pair, and only this thread uses it, between its calls to the library.
        unsafe { slice::from_raw_parts_mut(self.0, self.1) }
    }

    /// Slot `index` of a ring.
    fn slot(&mut self, index: usize, stride: usize) -> &mut [u8] {
        let start = index * stride % self.1;
        &mut self.bytes()[start..][..stride]
    }
}

/// `struct view` of tests/connectx/take_over.c.
#[repr(C)]
struct View {
    rings: [Memory; 2],
    records: Memory,
    doorbell: Memory,
    queue_records: Memory,
    arm_doorbell: Memory,
    receive_stride: u32,
    completion_stride: u32,
    queue_number: u32,
}

/// A request or receive, as it was when its doorbell record was written.
pub struct Entry {
    position: usize,
    pub bytes: Vec<u8>,
}

pub struct Adapter {
    raw: *mut sys::ibv_qp,
    number: u32,
    view: View,
    pub pending: [VecDeque<Entry>; 2],
    /// How many slots of each ring it has fetched.
    pub fetched: [usize; 2],
    /// The half of the register that got the first doorbell. libmlx5 goes on where the last owner stopped.
    first_half: Option<usize>,
    /// The cases that have occurred.
    pub met: BTreeSet<String>,
}

pub fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(bytes[offset..][..4].try_into().unwrap())
}

pub fn reuse_number(number: u32) {
    // SAFETY: the stand-in defines it as `void (uint32_t)`.
    let reuse: extern "C" fn(u32) = unsafe { mem::transmute(function(c"connectx_reuse_number")) };
    reuse(number);
}

impl Adapter {
    /// `qp` is new, has one completion queue, and outlives every use of the result.
    pub fn take_over(qp: &QueuePair<'_, Reliable, impl State>) -> Self {
        // SAFETY: that is its signature in the stand-in, and it fills the view.
        let view = unsafe {
            let take_over: extern "C" fn(*mut sys::ibv_qp, &mut View) =
                mem::transmute(function(c"connectx_take_over"));
            let mut view = mem::zeroed();
            take_over(qp.as_raw(), &mut view);
            view
        };
        let (pending, fetched, met) = Default::default();
        let mut this =
            Self { raw: qp.as_raw(), number: qp.number(), view, pending, fetched, first_half: None, met };
        this.met.insert(format!("completions of {} bytes", this.view.completion_stride));
        for mut memory in this.view.rings.into_iter().chain([this.view.doorbell, this.view.arm_doorbell]) {
            memory.bytes().fill(UNUSED);
        }
        this
    }

    /// The address of the doorbell register.
    pub fn register(&self) -> usize {
        self.view.doorbell.0.addr()
    }

    fn stride(&self, queue: usize) -> usize {
        [BLOCK, self.view.receive_stride as usize][queue]
    }

    /// Fetches what the doorbell records announce. Returns that, without the queue pair's number.
    pub fn fetch(&mut self, queue: usize) -> Vec<u8> {
        let (mut ring, stride, mut all) = (self.view.rings[queue], self.stride(queue), Vec::new());
        while self.fetched[queue] as u16 != word(self.view.records.bytes(), 4 - 4 * queue) as u16 {
            let position = self.fetched[queue];
            let mut bytes = ring.slot(position, stride).to_vec();
            let slots = if queue == SENDS { usize::from(bytes[7]).div_ceil(4) } else { 1 };
            (1..slots).for_each(|index| bytes.extend(&*ring.slot(position + index, stride)));
            let start = all.len();
            all.extend(&bytes);
            if queue == SENDS {
                assert_eq!(
                    (word(&bytes, 0) >> 8, word(&bytes, 4) >> 8),
                    (position as u32 & 0xffff, self.number)
                );
                all[start + 4..][..3].fill(0);
                if position * stride % ring.1 + bytes.len() > ring.1 {
                    let is_inline = bytes[if matches!(bytes[3], 8 | 9 | 0x10) { 32 } else { 16 }] >= 0x80;
                    self.met.insert(if is_inline { "inline data wraps" } else { "segments wrap" }.into());
                }
            }
            self.fetched[queue] += slots;
            self.pending[queue].push_back(Entry { position, bytes });
        }
        all
    }

    /// Forgets what a batch wrote and did not post. Only the direct path puts that in the ring.
    pub fn wipe_unposted(&mut self) {
        let (ring, fetched) = (&mut self.view.rings[SENDS], self.fetched[SENDS]);
        let oldest = self.pending[SENDS].front().map_or(fetched, |entry| entry.position);
        (fetched..oldest + ring.1 / BLOCK).for_each(|index| ring.slot(index, BLOCK).fill(UNUSED));
    }

    /// Both doorbell records of the queue pair, and both of the completion queue.
    pub fn records(&mut self) -> Vec<u8> {
        [&*self.view.records.bytes(), self.view.queue_records.bytes()].concat()
    }

    /// Takes what was written to the two registers, without the numbers of the queues. With `shortened`, a request
    /// that was copied there counts as its first 8 bytes.
    pub fn doorbells(&mut self, shortened: bool) -> Vec<u8> {
        let mut bytes = self.view.doorbell.bytes().to_vec();
        let (half, ring) = (bytes.len() / 2, self.view.rings[SENDS].1);
        if let Some(start) = [0, half].into_iter().find(|&start| bytes[start] != UNUSED) {
            assert_eq!(word(&bytes, start + 4) >> 8, self.number);
            bytes[start + 4..][..3].fill(0);
            if shortened {
                bytes[start + 8..start + half].fill(UNUSED);
            }
            if bytes[start + 8] != UNUSED {
                let offset = (word(&bytes, start) >> 8) as usize * BLOCK % ring;
                let wraps = offset + usize::from(bytes[start + 7]) * 16 > ring;
                self.met.insert(if wraps { "BlueFlame wraps" } else { "BlueFlame" }.into());
            }
            bytes.rotate_left(*self.first_half.get_or_insert(start));
        }
        let arming = self.view.arm_doorbell.bytes();
        if arming[0] != UNUSED {
            assert_eq!(word(arming, 4), self.view.queue_number);
            bytes.extend(&arming[..4]);
        }
        arming.fill(UNUSED);
        self.view.doorbell.bytes().fill(UNUSED);
        bytes
    }

    /// Whether a request that is not over names the memory at `address`.
    pub fn uses(&self, address: usize) -> bool {
        let mut units = self.pending.iter().flatten().flat_map(|entry| entry.bytes.chunks(16));
        units.any(|unit| unit[8..] == (address as u64).to_be_bytes())
    }

    /// Ends the oldest request of `queue`, with `syndrome` as a failure. Returns its completion, if it gets one, which
    /// has `noise` wherever it is free to.
    pub fn end(&mut self, queue: usize, syndrome: Option<u8>, noise: [u8; 64]) -> Option<[u8; 64]> {
        let (Entry { position, bytes }, stride) = (self.pending[queue].pop_front()?, self.stride(queue));
        for (index, part) in bytes.chunks(stride).enumerate() {
            let slot = self.view.rings[queue].slot(position + index, stride);
            assert_eq!(slot, part, "a request changed while it was in flight");
            slot.fill(UNUSED);
        }
        let room = |units: &[u8]| -> u32 {
            units.chunks(16).take_while(|unit| word(unit, 4) != 0x100).map(|unit| word(unit, 0)).sum()
        };
        let (kind, len) = match (queue, syndrome) {
            (_, Some(_)) => ([13, 14][queue], word(&noise, 0)),
            (RECEIVES, _) => (1 + noise[0] % 4, word(&noise, 0) % (room(&bytes) + 1)),
            _ if bytes[11] & 8 == 0 => return None,
            _ if bytes[3] == 0x10 => (0, room(&bytes[32..usize::from(bytes[7]) * 16])),
            _ => (0, word(&noise, 0)),
        };
        let mut entry = noise;
        entry[44..48].copy_from_slice(&len.to_be_bytes());
        entry[55] = syndrome.unwrap_or(noise[55]);
        entry[56..60].copy_from_slice(&self.number.to_be_bytes());
        entry[56] = if queue == SENDS { bytes[3] } else { noise[56] };
        entry[60..62].copy_from_slice(&(position as u16).to_be_bytes());
        entry[63] = kind << 4 | noise[63] & 2;
        Some(entry)
    }

    /// Fetches, and ends the oldest request of `queue` well. Returns its completion, and does not report that.
    pub fn succeed(&mut self, queue: usize) -> [u8; 64] {
        self.fetch(queue);
        self.end(queue, None, array::from_fn(|index| u8::from(index == 0))).unwrap()
    }

    /// Writes `count` copies of `entry` to the completion queue.
    pub fn report(&self, entry: [u8; 64], count: usize) {
        type Report = extern "C" fn(*mut sys::ibv_qp, &[u8; 64], u32) -> bool;
        thread_local! {
            // SAFETY: that is its signature in the stand-in.
            static REPORT: Report = unsafe { mem::transmute(function(c"connectx_report")) };
        }
        assert!(REPORT.with(|report| report(self.raw, &entry, count as u32)), "the completion queue overran");
    }
}
