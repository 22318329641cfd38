//! Who owns what has been posted. This is the logic behind the promises, and it makes no C call.
//!
//! A [`Ring`] holds the requests of a queue that completes in order, and a [`Slab`] those of a shared
//! receive queue, which does not. Either gives a request's buffers back, in a [`Done`], only on proof
//! that the adapter has finished with them.

mod datagram;
mod failure;
mod record;
mod ring;
mod slab;

pub use datagram::Sender;
pub(crate) use failure::FirstFailure;
pub use record::Done;
pub use ring::Finished;
pub(crate) use ring::{Holds, Recognized, Ring, Staging};
pub(crate) use slab::Slab;
