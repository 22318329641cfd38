//! Causes failures for real in the guest, and checks what the program is told.

#[path = "../common/mod.rs"]
mod common;
mod devices;
mod faults;
mod links;
mod memory;
mod names;
mod requests;
mod sizes;
