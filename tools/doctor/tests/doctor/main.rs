//! Runs `rdma-doctor` on file trees of troubled hosts.

mod access;
mod codes;
mod families;
mod machine;
mod odd_input;
mod ports;
mod providers;
