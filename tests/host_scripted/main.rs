//! What Soft-RoCE cannot show, on the scripted device in `device/`, under valgrind.
#![cfg(feature = "verbs")]

mod addressing;
mod buffers;
mod completing;
mod features;
mod launch;
mod lifecycle;
mod lists;
mod loans;
mod model;
mod owners;
mod posting;
mod script;
mod shared_receives;
