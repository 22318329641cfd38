//! The topic modules and the prelude name the same items as the root.

macro_rules! topics {
    ($($topic:ident: $($item:ident)*;)*) => {$(
        #[allow(unused_imports)]
        mod $topic {
            // Two globs may bring in one name only if they mean one item by it.
            mod all {
                pub use safe_rdma::{$topic::*, prelude::*, *};
            }
            use all::{$($item as _),*};
            use safe_rdma::prelude::{$($item as _),*};
            use safe_rdma::$topic::{$($item as _),*};
        }
    )*};
}

topics! {
    completion: Completion CompletionChannel CompletionQueue CompletionQueueBuilder Completions QueueKind Scratch;
    device: AsyncEvent AsyncEventKind AsyncEvents Capabilities Context Device Features Gid GidEntry GidType LinkLayer
        Mtu Port PortCounters PortState Subject UsablePort;
    error: Error ErrorKind Outcome Rejected Result Status;
    memory: Access Atomic Buffer BufferPool DeviceMemory DeviceRange Exposed Frozen FrozenRange MemoryOptions
        Arena ArenaOptions ArenaRange DeviceMemoryOptions ExposedFrozen
        MemoryRegion ProtectionDomain ReadOnly ReadWrite RemoteSlice WriteOnly pinnable_memory raise_memlock_limit;
    queue: Batch Connected Connectionless Done Endpoint Finished Loan PostingPath QueuePair QueuePairBuilder
        QueuePairState Ready ReceiveQueue Reliable SendQueue Sender SharedReceiveQueue SharedReceiveQueueBuilder State
        Transport Unconnected Unreliable;
    request: AddressHandle Bind CompareSwap Datagram FetchAdd Invalidate Message Read Receive Registered Request
        Returned Sink Source Write WriteList;
}

mod beside_tokio {
    use safe_rdma::prelude::*;

    fn the_prelude_leaves_its_name_alone<'a>(_: impl Parent<'a, Context>) {
        tokio::spawn(async {});
    }
}
