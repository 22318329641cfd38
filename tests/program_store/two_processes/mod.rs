//! What needs the server in a process of its own, which the stand-in and the simulation cannot reach.

mod commands;
mod crashes;
mod hosts;
mod peers;
