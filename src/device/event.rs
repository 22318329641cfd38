//! Asynchronous events: what the adapter reports outside any completion.

open_enum! {
    /// What an [`AsyncEvent`] reports.
    #[doc(alias = "ibv_event_type")]
    AsyncEventKind(u32) {
        COMPLETION_QUEUE_ERROR = 0, "completion queue error";
        QUEUE_PAIR_FATAL = 1, "fatal queue pair error";
        QUEUE_PAIR_REQUEST_ERROR = 2, "invalid request from the peer";
        QUEUE_PAIR_ACCESS_ERROR = 3, "access violation by the peer";
        COMMUNICATION_ESTABLISHED = 4, "communication established";
        SEND_QUEUE_DRAINED = 5, "send queue drained";
        PATH_MIGRATED = 6, "path migrated";
        PATH_MIGRATION_ERROR = 7, "path migration failed";
        DEVICE_FATAL = 8, "fatal device error";
        PORT_ACTIVE = 9, "port active";
        PORT_ERROR = 10, "port down";
        LID_CHANGE = 11, "LID changed";
        PARTITION_CHANGE = 12, "partition table changed";
        SUBNET_MANAGER_CHANGE = 13, "subnet manager changed";
        SHARED_QUEUE_ERROR = 14, "shared receive queue error";
        SHARED_QUEUE_LIMIT = 15, "shared receive queue below its limit";
        LAST_RECEIVE_REACHED = 16, "last shared receive reached";
        CLIENT_REREGISTER = 17, "the subnet manager asks clients to register again";
        GID_CHANGE = 18, "GID table changed";
    }
}

/// The object that an [`AsyncEvent`] concerns, by the key that its builder was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Subject {
    /// The adapter as a whole.
    Device,
    /// The port with this number.
    Port(u8),
    /// A queue pair.
    #[non_exhaustive]
    QueuePair {
        /// Its key.
        key: u32,
        /// Its number.
        number: u32,
    },
    /// The completion queue with this key.
    CompletionQueue(u32),
    /// The shared receive queue with this key.
    SharedReceiveQueue(u32),
}

/// An asynchronous event. It is a copy, already acknowledged, and holds no object alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_async_event")]
pub struct AsyncEvent {
    /// What happened.
    pub kind: AsyncEventKind,
    /// What it happened to.
    pub subject: Subject,
}
