//! The settings of a queue pair. The builder's methods describe each.

use std::time::Duration;

use crate::device::Mtu;
use crate::post::PostingPath;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) key: u32,
    pub(super) posting_path: Option<PostingPath>,
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) partition_index: u16,
    pub(super) mtu: Option<Mtu>,
    pub(super) read_depth: u8,
    pub(super) ack_timeout: Duration,
    pub(super) retries: u8,
    pub(super) receiver_retries: u8,
    pub(super) traffic_class: u8,
    pub(super) service_level: u8,
    pub(super) queue_key: u32,
}

impl Settings {
    pub(super) fn defaults() -> Self {
        Self {
            key: 0,
            posting_path: None,
            port: None,
            gid_index: None,
            partition_index: 0,
            mtu: None,
            read_depth: 16,
            ack_timeout: Duration::from_millis(67),
            retries: 7,
            receiver_retries: 7,
            traffic_class: 0,
            service_level: 0,
            queue_key: 0x1111_1111,
        }
    }
}
