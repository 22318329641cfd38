//! Safe RDMA over libibverbs and librdmacm: no `unsafe` in your program, no allocation or lock of ours in a
//! loop of writes, and errors that name the cause and the fix.
//!
//! | To | Start at |
//! |---|---|
//! | learn RDMA, or this crate's words for it | the [`guide`] and the [`glossary`] |
//! | connect two programs, as with TCP | [`net`], or `tokio` with that feature |
//! | call a service, and have it move bulk data | `rpc`, with the feature `tokio` |
//! | move thousands of blocks at once | [`net::Transfer`] and [`Arena`]; over several adapters `rails`, with the feature `tokio` |
//! | post and poll by yourself | [`queue`], then [`request`] and [`completion`] |
//! | connect your own queue pairs by IP address | [`cm`] |
//! | open an adapter, and register memory | [`device`], [`memory`] |
//! | find the wrapper of a C call | the search box: C names are aliases |
//! | test a service without an adapter | `sim`, with that feature |
//! | ask why RDMA does not work here | [`host`], or the program `rdma-doctor` |
//!
//! The items of [`device`], [`memory`], [`request`], [`queue`], [`completion`] and [`error`] are also at
//! the crate's root. `use safe_rdma::prelude::*` imports them all.
//!
//! # One write, from start to end
//!
//! ```
//! use safe_rdma::prelude::*;
//! use std::time::Duration;
//!
//! let context = Context::open_default()?;
//! let domain = ProtectionDomain::new(&context)?;
//! let queue = CompletionQueue::new(&context, 256)?;
//! let builder = QueuePair::builder(&domain).completion_queue(&queue);
//!
//! // Two programs would swap their endpoints, and the target's `remote()`, as bytes.
//! let (writer, target) = (builder.build()?, builder.build()?);
//! let target = target.connect(&writer.endpoint()?)?;
//! let mut writer = writer.connect(&target.endpoint()?)?;
//! let exposed = MemoryRegion::new(&domain, 5)?.into_buffer().expose(WriteOnly)?;
//!
//! let mut buffer = Buffer::with_capacity(&domain, 64)?;
//! buffer.extend_from_slice(b"hello")?;
//! writer.post(Write::new(buffer, exposed.remote()).tag(7))?;
//!
//! let mut scratch = Scratch::default();
//! for completion in queue.wait(&mut scratch, Duration::from_secs(5))? {
//!     for done in writer.complete(completion)? {
//!         assert_eq!(done.tag(), 7);
//!         let _ours_again: Buffer = done.finish()?;
//!     }
//! }
//! assert_eq!(&exposed.revoke()?[..], b"hello");
//! # Ok::<(), safe_rdma::Error>(())
//! ```
//!
//! With no adapter, `rdma-lab` runs any program, this one too, on the kernel's Soft-RoCE in a guest.
//!
//! # The manual
//!
//! The package's folder `docs` has the pages on safety, performance, connections, storage, blocks and rails,
//! testing, troubleshooting and `rdma-lab`.
//!
//! # Compatibility
//!
//! What these pages show keeps working in every later release. Hidden items, the wording of errors,
//! and the C types behind [`sys`] and `as_raw` are outside that promise. A release may add names, and one that
//! a glob import then makes ambiguous must be imported by name.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `verbs` (default) | everything but [`host`], linked to libibverbs and librdmacm; the build needs their headers, libclang and a C compiler |
//! | `runtime-loading` | the same, but the build needs only Rust and a linker, and each library is loaded by its first use: a missing one is [`ErrorKind::NoDevice`]. It wins over `verbs` |
//! | `sim` | simulated adapters, for tests: the module `sim`. By itself it needs nothing installed |
//! | `tokio` | async connections, calls with bulk data in the module `rpc`, and `rails`; it turns on `verbs` |
//! | `tower` | `tower::Service` for `rpc::Client`; it turns on `tokio` |
//! | `serde` | `Serialize` and `Deserialize` for [`Endpoint`], [`RemoteSlice`] and `rails::Remote` |
//! | `tracing` | debug events for set-up and teardown, and a warning for a lost connection; none for a request |
//! | `rdma-sys` | conversions to and from that crate's pointers; it builds only with libclang 15 or older, and links the libraries even with `runtime-loading` |
#![allow(clippy::field_reassign_with_default, reason = "C structs grow, so they start zeroed")]

#[cfg(all(feature = "api", not(all(target_os = "linux", target_pointer_width = "64"))))]
compile_error!("safe-rdma needs 64-bit Linux");

pub mod host;

/// Applies `#[cfg(feature = "api")]` to each item.
macro_rules! with_api {
    ($($item:item)*) => { $(#[cfg(feature = "api")] $item)* };
}

#[cfg(feature = "api")]
#[macro_use]
mod support;
#[cfg(feature = "api")]
mod backend;
#[cfg(feature = "api")]
pub mod cm;
#[cfg(feature = "api")]
pub mod completion;
#[cfg(feature = "api")]
mod connection;
#[cfg(feature = "api")]
pub mod device;
#[cfg(feature = "api")]
pub mod error;
#[cfg(feature = "api")]
mod inflight;
#[cfg(feature = "api")]
mod interop;
#[cfg(feature = "api")]
pub mod memory;
#[cfg(feature = "api")]
pub mod net;
#[cfg(feature = "api")]
mod parent;
#[cfg(feature = "api")]
mod post;
#[cfg(feature = "api")]
pub mod prelude;
#[cfg(feature = "api")]
mod protocol;
#[cfg(feature = "api")]
pub mod queue;
#[cfg(feature = "tokio")]
pub mod rails;
#[cfg(feature = "api")]
pub mod request;
#[cfg(feature = "tokio")]
pub mod rpc;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(feature = "sim")]
mod simulation;
#[cfg(feature = "api")]
pub mod sys;
#[cfg(feature = "tokio")]
pub mod tokio;

with_api! {
    pub use completion::*;
    pub use device::*;
    pub use error::*;
    pub use memory::*;
    pub use parent::Parent;
    pub use queue::*;
    pub use request::*;
}

// A link's first definition counts, so these replace the guide's own, which lead to files.
#[cfg(all(any(doc, doctest), feature = "api"))]
#[doc = "[blocks]: crate#the-manual
[connections]: crate::net
[glossary]: crate::glossary
[lab]: crate#the-manual
[performance]: crate#the-manual
[readme]: crate::net
[safety]: crate#the-manual
[storage]: crate#the-manual
[troubleshooting]: crate#the-manual
"]
#[doc = include_str!("../docs/guide.md")]
pub mod guide {}

#[cfg(all(any(doc, doctest), feature = "api"))]
#[doc = include_str!("../docs/glossary.md")]
pub mod glossary {}

#[cfg(all(doctest, feature = "api"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "api"))]
#[doc = include_str!("../docs/direct.md")]
struct DirectPath;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../docs/blocks.md")]
struct Blocks;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../docs/storage.md")]
struct Storage;
