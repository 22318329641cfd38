//! The settings of a queue pair. The builder's methods describe each.

use std::time::Duration;

use crate::device::Mtu;
use crate::post::PostingPath;

/// As a number of receiver retries.
pub(crate) const WITHOUT_END: u8 = 7;

/// Where a field is an `Option`, `Some` is what the program asked for, and must hold or be refused.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) key: u32,
    pub(super) posting_path: Option<PostingPath>,
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) partition_index: Option<u16>,
    pub(super) mtu: Option<Mtu>,
    pub(super) read_depth: u8,
    pub(super) ack_timeout: Option<Duration>,
    pub(super) retries: Option<u8>,
    pub(super) receiver_retries: Option<u8>,
    pub(super) traffic_class: Option<u8>,
    pub(super) service_level: Option<u8>,
    pub(super) queue_key: u32,
}

impl Settings {
    pub(super) fn defaults() -> Self {
        Self {
            key: 0,
            posting_path: None,
            port: None,
            gid_index: None,
            partition_index: None,
            mtu: None,
            read_depth: 16,
            ack_timeout: None,
            retries: None,
            receiver_retries: None,
            traffic_class: None,
            service_level: None,
            queue_key: 0x1111_1111,
        }
    }

    pub(super) fn partition_index(&self) -> u16 {
        self.partition_index.unwrap_or(0)
    }

    pub(super) fn ack_timeout(&self) -> Duration {
        self.ack_timeout.unwrap_or(Duration::from_millis(67))
    }

    pub(super) fn retries(&self) -> u8 {
        self.retries.unwrap_or(7)
    }

    pub(super) fn receiver_retries(&self) -> u8 {
        self.receiver_retries.unwrap_or(WITHOUT_END)
    }

    pub(super) fn service_level(&self) -> u8 {
        self.service_level.unwrap_or(0)
    }
}
