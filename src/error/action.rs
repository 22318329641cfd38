//! What was tried on an open device.

use super::Text;

macro_rules! actions {
    ($($(#[$meta:meta])* $name:ident: $text:literal,)*) => {
        /// A call on an open device. What its errno means depends on which one it was.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Action {
            $($(#[$meta])* $name,)*
        }

        impl Action {
            /// The words that follow "cannot" in a message.
            pub(crate) const fn text(self) -> &'static str {
                match self {
                    $($(#[$meta])* Self::$name => $text,)*
                }
            }
        }
    };
}

actions! {
    #[cfg(feature = "rdma-sys")]
    TakeOverContext: "take over a context",
    QueryPort: "query a port",
    ReadGids: "read the GID table",
    ReadPartitionKey: "read a partition key",
    ReadCounters: "read a port's counters",
    WatchEvents: "watch for events",
    ReadEvent: "read an event",
    MakeDomain: "make a protection domain",
    Register: "register memory",
    RegisterDmaBuf: "register a dma-buf",
    Deregister: "deregister memory",
    RevokeKey: "revoke a key",
    MakeWindow: "make a memory window",
    MakeChannel: "make a completion channel",
    MakeCompletionQueue: "make a completion queue",
    ResizeCompletionQueue: "resize a completion queue",
    ArmCompletionQueue: "arm a completion queue",
    WaitForCompletion: "wait for a completion",
    MakeQueuePair: "make a queue pair",
    InitializeQueuePair: "initialise a queue pair",
    ConnectQueuePair: "connect a queue pair",
    StartQueuePair: "start a queue pair",
    QueryQueuePair: "query a queue pair",
    StopQueuePair: "stop a queue pair",
    CloseQueuePair: "close a queue pair",
    MakeSharedQueue: "make a shared receive queue",
    ArmSharedQueue: "arm a shared receive queue",
    CloseSharedQueue: "close a shared receive queue",
    MakeAddressHandle: "make an address handle",
    JoinGroup: "join a multicast group",
    LeaveGroup: "leave a multicast group",
    Post: "post a request",
}

impl Action {
    /// Whether it allocates a queue's memory, which hardware pins.
    pub(super) fn pins_a_queue(self) -> bool {
        matches!(
            self,
            Self::MakeCompletionQueue
                | Self::ResizeCompletionQueue
                | Self::MakeQueuePair
                | Self::MakeSharedQueue
        )
    }
}

impl From<Action> for Text {
    fn from(action: Action) -> Self {
        action.text().into()
    }
}
