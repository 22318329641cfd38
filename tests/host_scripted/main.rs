//! What Soft-RoCE cannot show, on a simulated adapter that each test steers step by step, under valgrind.

mod addressing;
mod buffers;
mod completing;
mod connection_ids;
mod connections;
mod datagrams;
mod features;
mod full_queues;
mod launch;
mod lifecycle;
mod limits;
mod lists;
mod loans;
mod model;
mod owners;
mod poisoning;
mod polling;
mod posting;
mod proofs;
mod script;
mod shared_receives;
mod unposted_loans;
mod waiting;
