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
//! | `faults`, `host` | what a test can break, and the host that errors describe |

mod c;
mod cm;
mod completion;
mod datagram;
mod events;
mod execute;
mod faults;
mod host;
mod memory;
mod network;
mod node;
mod objects;
mod posting;
mod profile;
mod queue_pair;
mod registry;
mod signal;
mod spans;
mod work;

pub(crate) use c::{RDMACM, VERBS};
pub use faults::Call;
pub(crate) use network::Network;
pub(crate) use profile::Profile;
pub(crate) use registry::{Entered, View};

/// The outcome of a call, with the errno that Linux would give.
type Answer<T = ()> = Result<T, i32>;
