//! Conversions for other crates, each behind the feature of that crate's name.

#[cfg(feature = "rdma-sys")]
mod rdma_sys;
#[cfg(feature = "serde")]
mod serde;
