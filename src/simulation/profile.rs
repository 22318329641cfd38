//! The limits and habits of each model of adapter. They were read from the drivers' and providers' source.
#![forbid(unsafe_code)]

use crate::error::{Error, Result};

/// What an adapter is cabled to, and speaks there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Addressed by LID.
    InfiniBand,
    /// Addressed by a GID that is an IP address.
    Roce,
    /// Reliable connections over TCP, made only by rdma_cm. A send has no immediate data, a message
    /// without a receive ends the connection, and a read's sink needs remote write access.
    Iwarp,
    /// Datagrams only, addressed by GID. They arrive without a header, and there is no IP address.
    Efa,
}

/// How far an adapter has memory windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    Absent,
    /// It sets the flag, but cannot allocate one.
    OnlyAdvertised,
    /// It binds at most this many bytes.
    UpTo(u64),
}

/// One model of adapter.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub protocol: Protocol,
    pub vendor_id: u32,
    pub part_id: u32,
    pub mtu: usize,
    pub longest_message: u32,
    pub most_depth: u32,
    pub most_completions: u32,
    pub most_segments: u32,
    pub most_read_segments: u32,
    pub most_inline: u32,
    pub incoming_reads: u8,
    pub outgoing_reads: u8,
    pub partition_keys: [u16; 2],
    pub windows: Windows,
    pub atomics: bool,
    pub multicast: bool,
    pub on_demand_paging: bool,
    pub timestamps: bool,
    /// Whether it has `ibv_wr_*`.
    pub extended_posting: bool,
    /// Up to this many bytes travel in the completion, and reach their buffer only when that is polled.
    pub copied_by_poll: usize,
    /// Whether a stopped queue pair refuses requests, instead of flushing them.
    pub refuses_posts_when_stopped: bool,
    /// The `IBV_QP_EX_WITH_*` that it accepts, but gives no entry point.
    pub missing_operations: u32,
    /// Whether its `ibv_wr_*` include `ibv_wr_set_sge`.
    pub sets_segments: bool,
    /// Whether it grants less inline data than is asked for, instead of refusing, as hns and hfi1 do.
    pub clamps_inline: bool,
    /// Whether a completion has a timestamp only in place of its LID and service level, as on mlx4.
    pub timestamps_hide_lid: bool,
    /// Whether a destroyed queue pair's completions stay in their queue, as on Soft-RoCE.
    pub keeps_completions: bool,
    /// Whether every route must be global, on InfiniBand too.
    pub needs_global_route: bool,
    /// Whether it registers another device's memory.
    pub dma_buf: bool,
}

impl Profile {
    /// ConnectX-5, with libmlx5.
    pub(crate) const CONNECTX: Self = Self {
        name: "connectx",
        protocol: Protocol::Roce,
        vendor_id: 0x02c9,
        part_id: 4119,
        mtu: 4096,
        longest_message: 1 << 30,
        most_depth: 1 << 15,
        most_completions: (1 << 22) - 1,
        most_segments: 30,
        most_read_segments: 30,
        most_inline: 972,
        incoming_reads: 16,
        outgoing_reads: 16,
        partition_keys: [0xffff, 0],
        windows: Windows::UpTo(2 << 30),
        atomics: true,
        multicast: true,
        on_demand_paging: true,
        timestamps: true,
        extended_posting: true,
        copied_by_poll: 32,
        refuses_posts_when_stopped: false,
        missing_operations: 0,
        sets_segments: true,
        clamps_inline: false,
        timestamps_hide_lid: false,
        keeps_completions: false,
        needs_global_route: false,
        dma_buf: false,
    };

    pub(crate) const CONNECTX_INFINIBAND: Self =
        Self { name: "connectx-infiniband", protocol: Protocol::InfiniBand, ..Self::CONNECTX };

    /// A virtual function, as a virtual machine has it. Its packets need a global route header.
    const CONNECTX_INFINIBAND_VF: Self = Self {
        name: "connectx-infiniband-vf",
        part_id: 4120,
        needs_global_route: true,
        ..Self::CONNECTX_INFINIBAND
    };

    /// What the models below start from.
    const PLAIN: Self = Self {
        windows: Windows::Absent,
        on_demand_paging: false,
        timestamps: false,
        extended_posting: false,
        copied_by_poll: 0,
        ..Self::CONNECTX
    };

    /// NetXtreme-E, with the bnxt_re provider of rdma-core 44.
    pub(crate) const BROADCOM: Self = Self {
        name: "broadcom",
        vendor_id: 0x14e4,
        part_id: 0x1750,
        most_segments: 6,
        most_read_segments: 6,
        most_inline: 96,
        windows: Windows::OnlyAdvertised,
        multicast: false,
        refuses_posts_when_stopped: true,
        ..Self::PLAIN
    };

    /// What iWARP adapters have in common, with the least that any of them offers.
    pub(crate) const IWARP: Self = Self {
        name: "iwarp",
        protocol: Protocol::Iwarp,
        vendor_id: 0x1425,
        part_id: 0x6407,
        most_segments: 4,
        most_read_segments: 1,
        most_inline: 48,
        atomics: false,
        multicast: false,
        ..Self::PLAIN
    };

    /// Omni-Path, with hfi1.
    pub(crate) const OMNI_PATH: Self = Self {
        name: "omni-path",
        protocol: Protocol::InfiniBand,
        vendor_id: 0x1175,
        part_id: 0x24f0,
        most_inline: 0,
        clamps_inline: true,
        ..Self::PLAIN
    };

    /// Amazon's Elastic Fabric Adapter. Its limits come from its firmware, so these are guesses.
    pub(crate) const EFA: Self = Self {
        name: "efa",
        protocol: Protocol::Efa,
        vendor_id: 0x1d0f,
        part_id: 0xefa1,
        longest_message: 4096,
        most_depth: 4096,
        most_segments: 2,
        most_read_segments: 1,
        most_inline: 32,
        incoming_reads: 0,
        outgoing_reads: 0,
        atomics: false,
        multicast: false,
        refuses_posts_when_stopped: true,
        ..Self::PLAIN
    };

    /// The profile with this name, in either letter case and with `_` for `-`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let all = [
            Self::CONNECTX,
            Self::CONNECTX_INFINIBAND,
            Self::CONNECTX_INFINIBAND_VF,
            Self::BROADCOM,
            Self::IWARP,
            Self::OMNI_PATH,
            Self::EFA,
        ];
        let wanted = name.trim().replace('_', "-");
        all.iter().find(|profile| profile.name.eq_ignore_ascii_case(&wanted)).cloned().ok_or_else(|| {
            let known = all.each_ref().map(|profile| profile.name).join(", ");
            Error::invalid("simulate an adapter", format!("there is no profile {name:?}"))
                .with_help(format!("the profiles are {known}"))
        })
    }
}
