//! The public API, as a program that only has to compile: one module for each type, one line for each
//! function, field or constant, and `traits` for what the type implements.
//!
//! If a change makes this fail, it breaks users' programs too. Add a line for each new public item, and
//! change an old line only for a release that may break them. `sys` is not pinned.
#![allow(dead_code, dropping_copy_types, reason = "nothing here is called")]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "these are signatures, not code")]
#![deny(unused_unsafe)]

#[rustfmt::skip]
mod asynchronous;
#[rustfmt::skip]
mod blocks;
#[rustfmt::skip]
mod calls;
#[rustfmt::skip]
mod completion;
#[rustfmt::skip]
mod connection_manager;
#[rustfmt::skip]
mod connections;
#[rustfmt::skip]
mod device;
#[rustfmt::skip]
mod error;
#[rustfmt::skip]
mod hosts;
#[rustfmt::skip]
mod memory;
#[rustfmt::skip]
mod queue;
#[rustfmt::skip]
mod requests;
#[cfg(feature = "sim")]
#[rustfmt::skip]
mod simulation;
#[rustfmt::skip]
mod topics;

use std::fmt::{Binary, Debug, Display, LowerHex, Octal, UpperHex};
use std::hash::Hash;
use std::io;
use std::net::{AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, ToSocketAddrs};
use std::ops::{
    BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Deref, DerefMut, Not, RangeBounds, Sub,
    SubAssign,
};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use safe_rdma::tokio;
use safe_rdma::*;
