//! The verbs layer on Soft-RoCE: real transfers, whose bytes are compared.

#[path = "../common/mod.rs"]
mod common;
mod transfers;
