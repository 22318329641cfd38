//! The entries that a ConnectX reads and writes, as `mlx5dv.h` describes them. Every number in them is big-endian.
#![forbid(unsafe_code)]

use crate::sys::bindings::*;

/// A request is made of *units* of 16 bytes, and takes whole *blocks* of the send queue.
pub(crate) const UNIT: usize = 16;
pub(crate) const BLOCK: usize = 64;

/// The operations of a request.
pub(crate) const SEND_WITH_INVALIDATE: u8 = 0x01;
pub(crate) const WRITE: u8 = 0x08;
pub(crate) const WRITE_WITH_IMMEDIATE: u8 = 0x09;
pub(crate) const SEND: u8 = 0x0a;
pub(crate) const SEND_WITH_IMMEDIATE: u8 = 0x0b;
pub(crate) const READ: u8 = 0x10;
pub(crate) const COMPARE_SWAP: u8 = 0x11;
pub(crate) const FETCH_ADD: u8 = 0x12;

/// The flags of a request, and the place of their byte.
pub(crate) const SOLICITED: u8 = 0x02;
pub(crate) const SIGNALED: u8 = 0x08;
pub(crate) const FENCED: u8 = 0x80;
pub(crate) const FLAGS_OFFSET: usize = 11;

/// In a segment's length: the bytes themselves follow.
pub(crate) const INLINE: u32 = 1 << 31;
/// The key that ends a receive's segments.
pub(crate) const NO_KEY: u32 = 0x100;

/// The register for arming, within its page, and the flag for solicited messages only.
pub(crate) const ARM_OFFSET: usize = 0x20;
pub(crate) const ARM_SOLICITED: u32 = 1 << 24;
/// The counters of a completion queue, and the numbers of queue pairs, have 24 bits.
pub(crate) const LOW_24: u32 = 0xff_ffff;

/// The kinds of completion.
pub(crate) const REQUEST_DONE: u8 = 0;
pub(crate) const WRITTEN_WITH_IMMEDIATE: u8 = 1;
pub(crate) const RECEIVED: u8 = 2;
pub(crate) const RECEIVED_WITH_IMMEDIATE: u8 = 3;
pub(crate) const RECEIVED_WITH_INVALIDATE: u8 = 4;
pub(crate) const REQUEST_FAILED: u8 = 13;
pub(crate) const RECEIVE_FAILED: u8 = 14;
pub(crate) const NEVER_WRITTEN: u8 = 15;
/// In [`Completion::kind_and_lap`]: the entry carries data, or is compressed.
pub(crate) const OTHER_FORM: u8 = 0x0c;

/// `mlx5_cqe64` and `mlx5_err_cqe`: the last 64 bytes of an entry of a completion queue.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Completion {
    _reserved: [u8; 17],
    pub(crate) path_bits: u8,
    _reserved_too: [u8; 4],
    pub(crate) sender_lid: u16,
    /// Two bits that tell of a global header from bit 28, the service level from bit 24, and the sender's number.
    pub(crate) sender: u32,
    _offloads: [u32; 2],
    /// Immediate data, an invalidated key, or a partition.
    pub(crate) word: u32,
    _application: u32,
    pub(crate) len: u32,
    _timestamp: [u8; 6],
    /// These two are of a failure only.
    pub(crate) vendor_error: u8,
    pub(crate) syndrome: u8,
    /// A request's operation in the top byte, and the number of the queue pair.
    pub(crate) operation_and_pair: u32,
    /// The block at which the request starts, counted in 16 bits.
    pub(crate) block: u16,
    _signature: u8,
    /// The kind in the top four bits. The lowest changes with each lap of the ring. The adapter writes it last.
    pub(crate) kind_and_lap: u8,
}

const _: () = assert!(size_of::<Completion>() == BLOCK);

/// The `IBV_WC_*` status for a failure's syndrome.
pub(crate) fn status(syndrome: u8) -> u32 {
    match syndrome {
        0x01 => IBV_WC_LOC_LEN_ERR,
        0x02 => IBV_WC_LOC_QP_OP_ERR,
        0x04 => IBV_WC_LOC_PROT_ERR,
        0x05 => IBV_WC_WR_FLUSH_ERR,
        0x06 => IBV_WC_MW_BIND_ERR,
        0x10 => IBV_WC_BAD_RESP_ERR,
        0x11 => IBV_WC_LOC_ACCESS_ERR,
        0x12 => IBV_WC_REM_INV_REQ_ERR,
        0x13 => IBV_WC_REM_ACCESS_ERR,
        0x14 => IBV_WC_REM_OP_ERR,
        0x15 => IBV_WC_RETRY_EXC_ERR,
        0x16 => IBV_WC_RNR_RETRY_EXC_ERR,
        0x22 => IBV_WC_REM_ABORT_ERR,
        _ => IBV_WC_GENERAL_ERR,
    }
}

/// Two 32-bit fields that follow each other, ready to be stored.
#[inline(always)]
pub(crate) fn fields(first: u32, second: u32) -> u64 {
    (u64::from(first) << 32 | u64::from(second)).to_be()
}
