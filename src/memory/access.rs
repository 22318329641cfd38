//! What peers may do with memory.

use crate::sys;

/// What peers may do with exposed or lent memory: [`ReadOnly`], [`WriteOnly`], [`ReadWrite`] or [`Atomic`].
#[doc(alias = "ibv_access_flags")]
pub trait Access: sealed::Flags + Copy + Send + Sync + 'static {}

mod sealed {
    pub trait Flags {
        const REMOTE: u32;
    }
}

macro_rules! access {
    ($($(#[$doc:meta])* $name:ident = $($flag:ident)|+;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl Access for $name {}

        impl sealed::Flags for $name {
            const REMOTE: u32 = $(sys::$flag)|+;
        }
    )*};
}

access! {
    /// Peers may read.
    ReadOnly = IBV_ACCESS_REMOTE_READ;
    /// Peers may write, but not read.
    WriteOnly = IBV_ACCESS_REMOTE_WRITE;
    /// Peers may read and write.
    ReadWrite = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    /// Peers may read, write and use atomics.
    Atomic = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
}

/// The flags that register memory for `access`: the adapter writes for a peer only where it may write at all.
pub(super) fn registration_flags(access: u32) -> u32 {
    if access == sys::IBV_ACCESS_REMOTE_READ { access } else { access | sys::IBV_ACCESS_LOCAL_WRITE }
}
