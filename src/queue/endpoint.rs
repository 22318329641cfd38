//! What a peer must know to reach a queue pair.
#![forbid(unsafe_code)]

use bytes::{Buf, BufMut};

use crate::device::{Gid, GidType, LinkLayer, Mtu};
use crate::error::{Error, ErrorKind, Result, at_most, versioned};

const VERSION: u8 = 1;
const UNKNOWN: u8 = 0xff;
const MOST_24_BITS: usize = 0xff_ffff;

/// All that a peer must know to reach a queue pair, on InfiniBand or RoCE. iWARP connects only through
/// [`cm`](crate::cm).
///
/// Get it from [`QueuePair::endpoint`](super::QueuePair::endpoint), carry its
/// [bytes](Self::to_bytes) across, and give it to [`connect`](super::QueuePair::connect). For a peer
/// written in C, put one together from what its exchange tells; what is left out is not checked.
///
/// ```
/// use safe_rdma::{Endpoint, Gid, Mtu};
///
/// let gid: Gid = "192.0.2.2".parse()?;
/// let endpoint = Endpoint::new(0x11, 0x5a5a5a)?.with_gid(gid).with_mtu(Mtu::new(1024)?);
/// assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes())?, endpoint);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(super) number: u32,
    pub(super) sequence_number: u32,
    pub(super) lid: u16,
    pub(super) gid: Gid,
    pub(super) mtu: Mtu,
    /// How many reads it serves at once, and how many it has under way.
    pub(super) incoming_reads: u8,
    pub(super) outgoing_reads: u8,
    pub(super) queue_key: u32,
    /// Whether it can be reached only with a global route header.
    pub(super) global: bool,
    pub(super) transport: Option<u8>,
    pub(super) link_layer: Option<LinkLayer>,
    pub(super) gid_type: Option<GidType>,
    pub(super) partition_key: Option<u16>,
}

impl Endpoint {
    /// The length of the byte form.
    pub const ENCODED_LEN: usize = 40;

    /// Describes the queue pair with this number, whose first packet has this sequence number.
    ///
    /// # Errors
    /// If either has more than 24 bits.
    pub fn new(number: u32, sequence_number: u32) -> Result<Self> {
        at_most("describe an endpoint", "the queue pair number", number as usize, MOST_24_BITS)?;
        at_most("describe an endpoint", "the sequence number", sequence_number as usize, MOST_24_BITS)?;
        Ok(Self {
            number,
            sequence_number,
            lid: 0,
            gid: Gid::default(),
            mtu: Mtu::MAX,
            incoming_reads: 1,
            outgoing_reads: 1,
            queue_key: 0x1111_1111,
            global: false,
            transport: None,
            link_layer: None,
            gid_type: None,
            partition_key: None,
        })
    }

    /// Sets the LID, which InfiniBand needs.
    #[must_use]
    pub fn with_lid(self, lid: u16) -> Self {
        Self { lid, ..self }
    }

    /// Sets the GID, which RoCE needs. On InfiniBand, packets then carry a global route header.
    #[must_use]
    pub fn with_gid(self, gid: Gid) -> Self {
        Self { gid, global: !gid.is_zero(), ..self }
    }

    /// Sets the largest MTU that the peer uses. Without it, the local one holds.
    #[must_use]
    pub fn with_mtu(self, mtu: Mtu) -> Self {
        Self { mtu, ..self }
    }

    /// Sets how many reads the peer serves and issues at once. Without it, one.
    #[must_use]
    pub fn with_read_depth(self, depth: u8) -> Self {
        Self { incoming_reads: depth, outgoing_reads: depth, ..self }
    }

    /// Sets the key that datagrams must carry. Without it, `0x1111_1111`.
    #[must_use]
    pub fn with_queue_key(self, queue_key: u32) -> Self {
        Self { queue_key, ..self }
    }

    /// The queue pair's number.
    #[doc(alias = "qpn")]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sequence number of the first packet that it sends.
    #[doc(alias = "psn")]
    pub fn sequence_number(&self) -> u32 {
        self.sequence_number
    }

    /// The port's LID; 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// The port's GID; all zeroes if it is not known.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// The largest MTU that it uses.
    pub fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// How many reads and atomics it serves at once.
    pub fn read_depth(&self) -> u8 {
        self.incoming_reads
    }

    /// The key that datagrams to it must carry.
    pub fn queue_key(&self) -> u32 {
        self.queue_key
    }

    /// The byte form, big-endian:
    ///
    /// | Offset | Bytes | Field |
    /// |---|---|---|
    /// | 0 | 1 | version, 1 |
    /// | 1 | 1 each | transport, link layer and GID type as C numbers them (255: not known); MTU code; incoming and outgoing reads; flags (1: global route) |
    /// | 8 | 4 each | queue pair number, sequence number, queue key |
    /// | 20 | 2 each | LID, partition key (0: not known) |
    /// | 24 | 16 | GID |
    pub fn to_bytes(&self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        let mut out = &mut bytes[..];
        let known = [self.transport, self.link_layer.map(|layer| layer.0), self.gid_type.map(|kind| kind.0)];
        out.put_u8(VERSION);
        out.put_slice(&known.map(|code| code.unwrap_or(UNKNOWN)));
        out.put_slice(&[self.mtu.code() as u8, self.incoming_reads, self.outgoing_reads, self.global.into()]);
        [self.number, self.sequence_number, self.queue_key].into_iter().for_each(|word| out.put_u32(word));
        out.put_u16(self.lid);
        out.put_u16(self.partition_key.unwrap_or(0));
        out.put_slice(&self.gid.to_bytes());
        bytes
    }

    /// Reads the byte form.
    ///
    /// # Errors
    /// [`Protocol`](ErrorKind::Protocol) if the length, the version or a field is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        const OPERATION: &str = "read an endpoint";
        let wrong = |cause: String| Error::new(ErrorKind::Protocol, OPERATION, cause);
        let mut bytes = versioned(OPERATION, bytes, VERSION, Self::ENCODED_LEN)?;
        let [transport, link_layer, gid_type] =
            [(); 3].map(|()| Some(bytes.get_u8()).filter(|&code| code != UNKNOWN));
        let [mtu, incoming_reads, outgoing_reads, flags] = [(); 4].map(|()| bytes.get_u8());
        let start =
            Self::new(bytes.get_u32(), bytes.get_u32()).map_err(|error| wrong(error.reason().into()))?;
        Ok(Self {
            queue_key: bytes.get_u32(),
            lid: bytes.get_u16(),
            partition_key: Some(bytes.get_u16()).filter(|&key| key != 0),
            gid: Gid::from_bytes(bytes.get_u128().to_be_bytes()),
            mtu: Mtu::from_code(mtu.into())
                .ok_or_else(|| wrong(format!("{mtu} is not the code of an MTU")))?,
            incoming_reads,
            outgoing_reads,
            global: flags & 1 != 0,
            transport,
            link_layer: link_layer.map(LinkLayer),
            gid_type: gid_type.map(GidType),
            ..start
        })
    }
}
