//! Adapters: finding and opening them, and what they can do.
//!
//! A [`Device`] is an adapter that can be opened, and a [`Context`] is an open one. From that come its
//! [`Capabilities`], its [`Port`]s with their [`Gid`]s and [`PortCounters`], and its [`AsyncEvents`].
//! [`Device::usable`] lists the ports that can make connections, nearest first.

mod capabilities;
mod context;
mod counters;
mod direct;
mod event;
mod event_reader;
mod gid;
mod inbox;
mod list;
mod port;
pub(crate) mod quirks;
mod usable;

pub use capabilities::{Capabilities, Features};
pub use context::Context;
pub(crate) use context::ContextCore;
pub use counters::PortCounters;
pub use event::{AsyncEvent, AsyncEventKind, Subject};
pub use event_reader::AsyncEvents;
pub use gid::{Gid, GidEntry, GidType};
pub use list::Device;
pub(crate) use list::present_name;
pub use port::{LinkLayer, Mtu, Port, PortState};
pub use usable::UsablePort;
