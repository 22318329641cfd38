//! What adapters and their providers do differently from the man pages: each habit, once.
//!
//! A habit that only one family has, and that costs something to allow for, is a field of [`Quirks`].
//! The rest are allowed for on every adapter: by the items below, or by a rule that the code always keeps.
//!
//! | Habit | Rule |
//! |---|---|
//! | mlx4 and mlx5 read a segment's length of 0 as 2 GiB. | `post::entry` leaves empty segments out. |
//! | Before rdma-core 64, Soft-RoCE's `ibv_wr_set_sge_list` adds lengths up wrongly. | `post::extended` takes only requests with one segment. |
//! | Soft-RoCE needs `IBV_SEND_INLINE` even with `ibv_wr_set_inline_data`. | `post::extended` passes every flag. |
//! | Soft-RoCE's `ibv_wr_complete` fails with the requests queued, if the doorbell does. | Such a failure proves no refusal. |
//! | mlx5 sizes a send queue by `send_ops_flags`. | `post::operations` names binds, although `ibv_post_send` posts them. |
//! | hns, Omni-Path and PVRDMA grant fewer inline bytes than were asked for, instead of refusing. | `queue::create` checks what was granted. |
//! | mlx5 takes less than the limits that it states, depending on the other sizes. | `queue::sizes` finds the limits by trying. |
//! | Soft-RoCE leaves a destroyed queue pair's completions in their queue. | A `Reservation` purges them. |

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use crate::sys;

/// IEEE vendor numbers.
const SOFT_ROCE: u32 = 0xff_ffff;
const SOFT_IWARP: u32 = 0x62_6d74;
const MELLANOX: u32 = 0x02c9;
const BROADCOM: u32 = 0x14e4;
const AMAZON: u32 = 0x1d0f;
const CHELSIO: u32 = 0x1425;
const INTEL: u32 = 0x8086;

/// The habits of one adapter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    /// Whether memory windows, if it has them, keep their promises. Soft-RoCE checks only the range of
    /// the region under a window, and crashes the kernel when a window is invalidated twice.
    pub(crate) sound_windows: bool,
    /// The highest retry count that ends. Soft-RoCE takes 7 to mean without end, and would never report
    /// a dead peer.
    pub(crate) most_retries: u8,
    /// The completion flags that mean "the message invalidated a key". Soft-RoCE passes on the kernel's
    /// own bit, which libibverbs calls `IBV_WC_IP_CSUM_OK`.
    pub(crate) invalidation_flags: u32,
    /// Whether `ibv_wr_*` may be used. Broadcom's `ibv_wr_complete` finishes only the last request of a batch.
    /// EFA's refuses a whole batch for one flag, in a way that proves no refusal.
    pub(crate) extended_posting: bool,
    /// Whether a connection keeps reads and other requests from being in flight together. When packets are lost,
    /// Soft-RoCE never resends a fenced request that has a read behind it, and may complete a read with wrong bytes.
    pub(crate) reads_apart: bool,
    /// Whether it speaks iWARP. There a send has no immediate data and needs a receive at once, a send or a write
    /// completes before it has arrived, the end that connected must send first, and the peer writes a read's sink.
    pub(crate) iwarp: bool,
    /// Whether requests go through `post::iwarp::post_mended`, which says what Soft-iWARP gets wrong. That also
    /// refuses a receive without a segment, so it gets an empty one.
    pub(crate) mended_requests: bool,
    /// Whether it answers no read while a request of its own waits, behind a fence or for the read depth. Two
    /// Soft-iWARP ends then wait for each other, so a connection keeps within that depth, and its reads apart.
    pub(crate) waiting_stops_answers: bool,
    /// Whether its provider takes one good offset of a queue's mapping for the kernel's mark of failure, as siw's does.
    pub(crate) refuses_one_offset: bool,
    /// On iWARP, the errno of a request that the listener's program refused. The other of `ECONNRESET` and
    /// `ECONNREFUSED` means that nobody listens. cxgb4 and irdma have them the other way round from siw.
    pub(crate) refusal_errno: c_int,
    /// Whether it puts a traffic class in its packets. siw ignores it.
    pub(crate) traffic_classes: bool,
    /// Whether a queue pair keeps a service level. rxe drops it.
    pub(crate) service_levels: bool,
    /// Whether a request can be solicited. EFA's provider refuses the flag.
    pub(crate) solicited_requests: bool,
    /// Whether a queue can be armed for solicited messages only. On Soft-iWARP it would never wake.
    pub(crate) solicited_arming: bool,
    /// Whether its provider may be libmlx5, which has the direct path, and thread domains that we can use.
    pub(crate) is_mellanox: bool,
}

impl Quirks {
    pub(super) fn of(vendor_id: u32, iwarp: bool) -> Self {
        let none = Self {
            sound_windows: true,
            most_retries: 7,
            invalidation_flags: sys::IBV_WC_WITH_INV,
            extended_posting: true,
            reads_apart: false,
            iwarp,
            mended_requests: false,
            waiting_stops_answers: false,
            refuses_one_offset: false,
            refusal_errno: libc::ECONNRESET,
            traffic_classes: true,
            service_levels: true,
            solicited_requests: true,
            solicited_arming: true,
            is_mellanox: vendor_id == MELLANOX,
        };
        match vendor_id {
            SOFT_ROCE => Self {
                service_levels: false,
                sound_windows: false,
                most_retries: 6,
                reads_apart: true,
                invalidation_flags: sys::IBV_WC_WITH_INV | sys::IBV_WC_IP_CSUM_OK,
                ..none
            },
            SOFT_IWARP => Self {
                mended_requests: true,
                waiting_stops_answers: true,
                refuses_one_offset: true,
                reads_apart: true,
                traffic_classes: false,
                solicited_arming: false,
                ..none
            },
            CHELSIO | INTEL => Self { refusal_errno: libc::ECONNREFUSED, ..none },
            BROADCOM => Self { extended_posting: false, ..none },
            AMAZON => {
                Self { extended_posting: false, solicited_requests: false, solicited_arming: false, ..none }
            }
            _ => none,
        }
    }
}

/// Whether an adapter that advertises memory windows can make one. Broadcom's driver has no call for it.
pub(super) fn makes_windows(vendor_id: u32) -> bool {
    vendor_id != BROADCOM
}

/// The most bytes that mlx5 binds a window to.
pub(crate) const LONGEST_WINDOW: usize = 1 << 31;

/// The longest request. To mlx4 and mlx5, the top bit of a segment's length means inline data.
pub(crate) const LONGEST_REQUEST: usize = (1 << 31) - 1;

/// mlx5 delivers up to this many bytes inside the completion, and its poll copies them to their place
/// with the processor.
pub(crate) const MOST_COPIED_BY_POLL: usize = 64;

/// How long to wait for a stopped queue pair's last shared receive. Adapters send that event within
/// microseconds; Soft-RoCE on Linux 6.1 never does.
pub(crate) const LAST_RECEIVE_WAIT: Duration = Duration::from_millis(100);

/// How often a wait checks that its device is still there. Soft-RoCE sends no event when it is removed.
pub(crate) const PRESENCE_CHECK: Duration = Duration::from_secs(1);

/// The completion fields to do without, if a queue with timestamps is refused. mlx4 keeps the timestamp
/// where the sender's LID and service level would be.
pub(crate) const DISPLACED_BY_TIMESTAMPS: u32 = sys::IBV_WC_EX_WITH_SLID | sys::IBV_WC_EX_WITH_SL;

/// Whether a post that returned `code` and named `bad` as the first bad request succeeded. siw can name
/// one and still return 0.
#[inline(always)]
pub(crate) fn post_succeeded<T>(code: c_int, bad: *mut T) -> bool {
    code as u32 as usize | bad.addr() == 0
}

/// The reason for a post that failed with `code`. mthca and mlx4 return -1 without setting `errno`, and
/// siw and bnxt_re a negative errno.
pub(crate) fn post_error(code: c_int) -> io::Error {
    match code {
        0 | -1 => io::Error::other("the provider gave no reason"),
        _ => io::Error::from_raw_os_error(code.saturating_abs()),
    }
}
