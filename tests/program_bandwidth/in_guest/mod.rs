//! Servers and clients in processes of their own, and limits on locked memory.

mod failures;
mod pairs;
mod perftest;
