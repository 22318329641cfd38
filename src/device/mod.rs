//! Adapters: finding and opening them, and what they can do.

mod capabilities;
mod context;
mod event;
mod gid;
mod list;
mod port;

pub use capabilities::{Capabilities, Features};
pub use context::Context;
pub(crate) use context::ContextCore;
pub use event::{AsyncEvent, AsyncEventKind, AsyncEvents, Subject};
pub use gid::{Gid, GidEntry, GidType};
pub use list::Device;
pub use port::{LinkLayer, Mtu, Port, PortState};
