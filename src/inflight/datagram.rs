//! Where received datagrams came from.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use crate::device::Gid;
use crate::error::Result;
use crate::memory::{Buffer, ProtectionDomain};
use crate::sys;

/// The length of the global route header (GRH) that the adapter puts ahead of every received datagram.
pub(super) const HEADER_LEN: usize = 40;

/// Who sent a datagram. [`QueuePair::address_of`](crate::QueuePair::address_of) turns it into the
/// address to answer to.
#[derive(Clone, Copy)]
#[doc(alias = "ibv_grh")]
pub struct Sender {
    header: Option<[u8; HEADER_LEN]>,
    number: u32,
    lid: u16,
    service_level: u8,
    path_bits: u8,
}

impl Sender {
    fn new(raw: &sys::ibv_wc, header: [u8; HEADER_LEN]) -> Self {
        let header = (raw.wc_flags & sys::IBV_WC_GRH != 0).then_some(header);
        Self {
            header,
            number: raw.src_qp,
            lid: raw.slid,
            service_level: raw.sl,
            path_bits: raw.dlid_path_bits,
        }
    }

    /// The completion and the header, as `ibv_init_ah_from_wc` takes them.
    pub(crate) fn to_raw(self) -> (sys::ibv_wc, sys::ibv_grh) {
        let mut raw = sys::ibv_wc::default();
        (raw.slid, raw.sl, raw.dlid_path_bits) = (self.lid, self.service_level, self.path_bits);
        raw.wc_flags = self.header.map_or(0, |_| sys::IBV_WC_GRH);
        let header = self.header.unwrap_or([0; HEADER_LEN]);
        // SAFETY: the struct is plain integers, and `transmute` checks its size.
        (raw, unsafe { std::mem::transmute::<[u8; HEADER_LEN], sys::ibv_grh>(header) })
    }

    /// The number of the sender's queue pair.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sender's LID; 0 on Ethernet. EFA has a number of its own here.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// The sender's GID, if the datagram had a global route header, as all do on RoCE.
    pub fn gid(&self) -> Option<Gid> {
        let header = self.header.as_ref()?;
        // With RoCE v2 over IPv4 the second half is the IP header and the first half is undefined.
        let sum: u32 =
            header[20..].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
        if header[20] == 0x45 && (header[0] >> 4 != 6 || sum.is_multiple_of(0xffff)) {
            return Some(Gid::from(std::net::IpAddr::from(Ipv4Addr::from(
                *header[32..].first_chunk::<4>()?,
            ))));
        }
        header[8..].first_chunk().copied().map(Gid::from_bytes)
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("number", &self.number)
            .field("lid", &self.lid)
            .field("gid", &self.gid())
            .finish()
    }
}

/// Room for the header and the sender of each of a ring's receives, so that the program's buffers hold
/// only the payload.
///
/// Invariant: `headers` has room for one header for each of `senders`.
pub(super) struct DatagramHeaders {
    headers: Buffer,
    /// Made once and reused, so that a receive allocates nothing.
    senders: Box<[Arc<Sender>]>,
}

impl DatagramHeaders {
    pub(super) fn new(domain: &ProtectionDomain<'_>, slots: usize) -> Result<Self> {
        let nobody = Sender::new(&sys::ibv_wc::default(), [0; HEADER_LEN]);
        let senders = (0..slots).map(|_| Arc::new(nobody)).collect();
        Ok(Self { headers: Buffer::with_capacity(domain, slots * HEADER_LEN)?, senders })
    }

    /// Where the adapter is to put the header of the receive in `slot`.
    #[inline]
    pub(super) fn segment(&self, slot: usize) -> sys::ibv_sge {
        let addr = self.headers.address() + (slot * HEADER_LEN) as u64;
        sys::ibv_sge { addr, length: HEADER_LEN as u32, lkey: self.headers.local_key() }
    }

    /// Notes the sender of the datagram that `raw` reports, for the record in `slot`.
    ///
    /// # Safety
    /// `header_slot` is the slot whose [`segment`](Self::segment) the receive was posted with, and that
    /// receive is over.
    pub(super) unsafe fn note_sender(&mut self, raw: &sys::ibv_wc, header_slot: usize, slot: usize) {
        // SAFETY: the header lies in `headers` by the invariant, and the adapter is done with it.
        let header = unsafe { self.headers.bytes().cast::<[u8; HEADER_LEN]>().add(header_slot).read() };
        *Arc::make_mut(&mut self.senders[slot]) = Sender::new(raw, header);
    }

    /// The sender that was last noted for `slot`.
    pub(super) fn sender(&self, slot: usize) -> Arc<Sender> {
        Arc::clone(&self.senders[slot])
    }
}
