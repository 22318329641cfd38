//! What is known after a post has failed.

use std::ffi::c_int;

/// What became of a post that failed, with the provider's return code.
pub(crate) enum Failure {
    /// The provider took this many requests and provably none of the rest.
    Refused(usize, c_int),
    /// Any of them may be in flight.
    Uncertain(c_int),
}
