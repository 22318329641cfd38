//! Every type, trait and function of the crate's root, and none of its modules.
//!
//! `use safe_rdma::*` also imports this crate's module `tokio`, which then clashes with the crate of that
//! name. `use safe_rdma::prelude::*` does not. Import from `net`, `rpc` and the like by name: their `Loan` and
//! `Request` are not the root's.
//!
//! ```
//! use safe_rdma::prelude::*;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<()> {
//!     let domain = ProtectionDomain::new(Context::open_default()?)?;
//!     let buffer = BufferPool::new(&domain, 1, 4096)?.acquire().await;
//!     assert_eq!(buffer.capacity(), 4096);
//!     Ok(())
//! }
//! ```

#[doc(no_inline)]
pub use crate::{completion::*, device::*, error::*, memory::*, parent::Parent, queue::*, request::*};
