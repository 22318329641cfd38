//! What the client and the server say to each other, and the limits that both know.

use std::sync::Arc;

use safe_rdma::net::Options;
use safe_rdma::{BufferPool, MemoryOptions, ProtectionDomain};
use serde::{Deserialize, Serialize};

use crate::common::Result;

/// Objects move, and are checksummed, in pieces of this size.
pub const CHUNK: usize = 256 << 10;
/// In hexadecimal this is the longest name that a file can have.
pub const MOST_NAME: usize = 127;
const MOST_GIB: u64 = 64;
pub const MOST_SIZE: u64 = MOST_GIB << 30;
/// How many objects one connection can have open.
pub const MOST_OPEN: usize = 64;
/// How many entries a page of the list has. The longest ones fit in a chunk.
pub const PAGE: usize = 1000;
pub const PAGE_VERSION: u8 = 1;

/// `Open` and `Create` make a handle, which is their own id. The client thus knows it, and can close
/// it, even if it stops waiting for the reply. `Read`, `Write` and `List` come with a loan.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Open { name: String },
    Read { handle: u64, index: u32 },
    Create { name: String, size: u64 },
    Write { handle: u64, index: u32, checksum: u32 },
    Commit { handle: u64 },
    Close { handle: u64 },
    List { after: String },
    Delete { name: String },
    Status,
}

/// `Filled` says that the server has written `len` bytes to the start of the loan.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Failed(String),
    Done,
    Opened { size: u64 },
    Filled { len: usize, checksum: u32 },
    Status { free_buffers: usize, buffers: usize, open: usize },
}

/// Names and sizes, in order. A damaged object has no size.
pub type Page = Vec<(String, Option<u64>)>;

/// Only requests travel as messages, so a connection pins little. The private data turns strangers away.
pub fn options() -> Options {
    Options::new().message_size(512).send_depth(32).private_data(b"object_store 1")
}

pub fn pool(domain: &Arc<ProtectionDomain<'static>>, chunks: usize) -> Result<BufferPool> {
    Ok(BufferPool::with_options(domain, chunks, CHUNK, &MemoryOptions::new().alignment(4096))?)
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(value, Vec::with_capacity(64)).map_err(|error| error.to_string())?)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err("the peer sent a malformed message".into()),
    }
}

pub fn check_name(name: &str) -> Result<()> {
    match name.len() {
        1..=MOST_NAME => Ok(()),
        len => Err(format!("a name has 1 to {MOST_NAME} bytes, and this one has {len}").into()),
    }
}

/// How many chunks an object of `size` bytes has.
pub fn chunks(size: u64) -> Result<u32> {
    match size {
        ..=MOST_SIZE => Ok(size.div_ceil(CHUNK as u64) as u32),
        _ => Err(format!("an object has at most {MOST_GIB} GiB, and this one has {size} bytes").into()),
    }
}

/// The offset and the length of a chunk.
pub fn span(size: u64, index: u32) -> Result<(u64, usize)> {
    let offset = u64::from(index) * CHUNK as u64;
    match size.saturating_sub(offset) {
        0 => Err(format!("an object of {size} bytes has no chunk {index}").into()),
        left => Ok((offset, left.min(CHUNK as u64) as usize)),
    }
}
