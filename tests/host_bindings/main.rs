//! The committed bindings agree with those that bindgen makes from the installed headers.
#![cfg(linked)]

mod declarations;
mod inline;

// A linked build of the crate leaves these two out, or keeps them private.
#[allow(dead_code, unused_imports)]
#[path = "../../src/sys/loaded/mod.rs"]
mod bindings;
#[allow(dead_code)]
#[path = "../../src/sys/provider.rs"]
mod provider;
