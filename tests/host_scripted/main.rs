//! What Soft-RoCE cannot show, on the scripted device in `device/`, under valgrind.
#![cfg(feature = "verbs")]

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
mod waiting;
