//! `examples/object_store` on Soft-RoCE, as an ordinary user who may lock 8 MiB.

#[path = "../../examples/object_store/client.rs"]
mod client;
#[allow(dead_code, reason = "the tests use a part")]
#[path = "../../examples/common/mod.rs"]
mod common;
#[path = "../../examples/object_store/store.rs"]
mod store;
#[path = "../../examples/object_store/wire.rs"]
mod wire;

mod commands;
mod crashes;
mod fixture;
mod formats;
mod hosts;
mod peers;
