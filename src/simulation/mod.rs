//! Simulated adapters. `sim` is their public face.
//!
//! A [`Network`] holds the whole state of one fabric behind one lock. It has no thread: each call does
//! all the work that has become possible, so a run repeats. `c` fills `sys`'s tables with functions
//! that turn the C structs into calls on that state.
//!
//! | File | Holds |
//! |---|---|
//! | `profile` | each model of adapter, as data |
//! | `network`, `node`, `registry` | a fabric, one adapter, and which of them a program means |
//! | `objects`, `signal`, `events` | the life of an object, its descriptor, and asynchronous events |
//! | `memory`, `spans` | keys, and copying through them |
//! | `completion` | completion queues and their channels |
//! | `queue_pair`, `work`, `posting` | queue pairs, their work queues, and what may be posted |
//! | `execute`, `datagram` | carrying requests out |
//! | `cm` | the connection manager |
//! | `faults`, `links`, `host` | what a test can break, and the host that errors describe |
//! | `script`, `steps` | a fabric that this crate's own tests steer step by step |

mod c;
mod cm;
mod completion;
mod datagram;
mod events;
mod execute;
mod faults;
mod host;
mod links;
mod memory;
mod network;
mod node;
mod objects;
mod posting;
#[doc(hidden)]
mod profile;
mod queue_pair;
mod registry;
#[doc(hidden)]
pub(crate) mod script;
mod signal;
mod spans;
#[doc(hidden)]
mod steps;
mod work;

pub(crate) use c::{RDMACM, VERBS};
pub use faults::Call;
pub(crate) use links::LinkFault;
pub(crate) use network::Network;
pub use profile::{Profile, Protocol, Windows};
pub(crate) use registry::{Entered, View};
pub use steps::Seen;

/// The outcome of a call, with the errno that Linux would give.
type Answer<T = ()> = Result<T, i32>;
