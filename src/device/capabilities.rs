use std::{io, ptr};

use super::quirks::makes_windows;
use crate::sys::{self, Handle};

bitflags::bitflags! {
    /// Optional things that an adapter can do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Features: u64 {
        /// Compare-and-swap and fetch-and-add.
        const ATOMICS = 1;
        /// Type 2 memory windows.
        const WINDOWS = 1 << 1;
        /// Shared receive queues.
        const SHARED_RECEIVE_QUEUES = 1 << 2;
        /// Multicast groups.
        const MULTICAST = 1 << 3;
        /// Completion timestamps.
        const TIMESTAMPS = 1 << 4;
        /// On-demand paging, at least for the sends, receives, writes and reads of reliable connections.
        const ON_DEMAND_PAGING = 1 << 5;
    }
}

/// An adapter's limits and features.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_device_attr")]
pub struct Capabilities {
    /// The firmware's version.
    pub firmware: String,
    /// The maker's IEEE number.
    pub vendor_id: u32,
    /// The maker's number for the model.
    pub part_id: u32,
    /// How many ports there are.
    pub ports: u8,
    /// The optional features.
    pub features: Features,
    /// The largest memory region, in bytes.
    pub max_region_size: u64,
    /// The most memory regions.
    pub max_regions: usize,
    /// The most queue pairs.
    pub max_queue_pairs: usize,
    /// The most requests in one send or receive queue.
    pub max_queue_depth: usize,
    /// The most segments in one request.
    pub max_segments: usize,
    /// The most segments in one RDMA read.
    pub max_read_segments: usize,
    /// The most entries in one completion queue.
    pub max_completions: usize,
    /// The most receives in one shared receive queue.
    pub max_shared_receives: usize,
    /// The most reads and atomics that one queue pair has under way.
    pub max_outgoing_reads: u8,
    /// The most reads and atomics that one queue pair serves at once.
    pub max_incoming_reads: u8,
    /// How many interrupt vectors completion queues can be spread over.
    pub completion_vectors: usize,
    /// The rate of the timestamp clock in kHz; 0 if there is none.
    pub clock_khz: u64,
    /// The `IBV_ODP_SUPPORT_*` operations of reliable connections, and of datagrams.
    paged_operations: [u32; 2],
}

impl Capabilities {
    pub(super) fn query<K>(context: &Handle<sys::ibv_context, K>) -> io::Result<Self> {
        let mut all = sys::ibv_device_attr_ex::default();
        // SAFETY: the context is live, and `all` outlives the call.
        sys::check(unsafe { context.verbs().ibv_query_device_ex(context.raw(), ptr::null(), &mut all) })?;
        // SAFETY: the context is live, and this field never changes.
        let vectors = unsafe { (*context.raw()).num_comp_vectors };
        let basic = &all.orig_attr;
        let count = |value: i32| usize::try_from(value).unwrap_or(0);
        let reads = |value: i32| value.clamp(0, 255) as u8;
        let windows = sys::IBV_DEVICE_MEM_WINDOW_TYPE_2A | sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        let paged = &all.odp_caps.per_transport_caps;
        let usual = sys::IBV_ODP_SUPPORT_SEND
            | sys::IBV_ODP_SUPPORT_RECV
            | sys::IBV_ODP_SUPPORT_WRITE
            | sys::IBV_ODP_SUPPORT_READ;
        let has_paging = all.odp_caps.general_caps & u64::from(sys::IBV_ODP_SUPPORT) != 0;
        let features = [
            (Features::ATOMICS, basic.atomic_cap != sys::IBV_ATOMIC_NONE),
            (Features::WINDOWS, basic.device_cap_flags & windows != 0 && makes_windows(basic.vendor_id)),
            (Features::SHARED_RECEIVE_QUEUES, basic.max_srq > 0),
            (Features::MULTICAST, basic.max_mcast_grp > 0),
            (Features::TIMESTAMPS, all.completion_timestamp_mask != 0),
            (Features::ON_DEMAND_PAGING, has_paging && paged.rc_odp_caps & usual == usual),
        ];
        Ok(Self {
            firmware: sys::text(&basic.fw_ver),
            vendor_id: basic.vendor_id,
            part_id: basic.vendor_part_id,
            ports: basic.phys_port_cnt,
            features: features.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect(),
            max_region_size: basic.max_mr_size,
            max_regions: count(basic.max_mr),
            max_queue_pairs: count(basic.max_qp),
            max_queue_depth: count(basic.max_qp_wr),
            max_segments: count(basic.max_sge),
            max_read_segments: count(basic.max_sge_rd),
            max_completions: count(basic.max_cqe),
            max_shared_receives: count(basic.max_srq_wr),
            max_outgoing_reads: reads(basic.max_qp_init_rd_atom),
            max_incoming_reads: reads(basic.max_qp_rd_atom),
            completion_vectors: count(vectors),
            clock_khz: all.hca_core_clock,
            paged_operations: [paged.rc_odp_caps, paged.ud_odp_caps],
        })
    }

    /// Whether on-demand memory can serve `operation`, an `IBV_ODP_SUPPORT_*`, on that transport.
    pub(crate) fn can_page(&self, datagram: bool, operation: u32) -> bool {
        self.paged_operations[usize::from(datagram)] & operation != 0
    }

    /// Whether the adapter has all of `features`.
    pub fn has(&self, features: Features) -> bool {
        self.features.contains(features)
    }
}
