//! `write_bw`, run as a user runs it.

mod alone;
mod failures;
mod peak;
mod perftest;
mod running;
