//! `examples/object_store` on any fabric. In the guest it runs as an ordinary user who may lock 8 MiB.

#[path = "../../examples/object_store/client.rs"]
mod client;
#[allow(dead_code, reason = "the tests use a part")]
#[path = "../../examples/common/mod.rs"]
mod common;
#[path = "../../examples/object_store/server.rs"]
mod server;
#[path = "../../examples/object_store/store.rs"]
mod store;
#[path = "../common/mod.rs"]
mod testbed;
#[path = "../../examples/object_store/wire.rs"]
mod wire;

mod fixture;
mod formats;
mod peers;
mod released;
mod two_processes;
