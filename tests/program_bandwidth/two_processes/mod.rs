//! Servers and clients in processes of their own.

mod failures;
mod pairs;
mod perftest;
