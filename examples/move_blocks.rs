//! Pulls 4,096 scattered blocks from a cache over two adapters, with one call and one notice, and verifies them.
//!
//! Both ends are in this process. It runs as `move_blocks [ADDRESS ADDRESS]`, by default on the two nearest adapters.
#![forbid(unsafe_code)]

use std::error::Error;
use std::net::IpAddr;

use safe_rdma::rails::{Listener, Options, Rails, Remote};
use safe_rdma::{Device, ReadOnly};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BLOCKS: usize = 4096;
/// Small, so that both ends on both adapters fit the usual locked-memory limit of 8 MiB.
const BLOCK: usize = 256;

/// Where the cache keeps a block. No two in a row are neighbours.
fn place_of(block: usize) -> usize {
    block * 1237 % BLOCKS * BLOCK
}

fn content_of(block: usize) -> Vec<u8> {
    (block as u32).to_be_bytes().repeat(BLOCK / 4)
}

/// Fills a cache, tells the client where it is, and keeps it until the client's notice.
async fn serve(listener: &Listener) -> Result<()> {
    let rails = listener.accept().await?;
    // Each adapter pins it once, and has a key of its own for it.
    let cache = rails.arena(BLOCKS * BLOCK, ReadOnly)?;
    for block in 0..BLOCKS {
        cache.copy_in(place_of(block), &content_of(block))?;
    }
    rails.send_bytes(&rails.remote(&cache)?.to_bytes()).await?;
    let notice = rails.receive().await?;
    println!("the server hears: {}", notice.escape_ascii());
    Ok(())
}

async fn pull(rails: Rails) -> Result<()> {
    let cache = Remote::from_bytes(&rails.receive().await?)?;
    let (pool, mut wanted) = (rails.pool(BLOCKS, BLOCK)?, Vec::new());
    for block in 0..BLOCKS {
        wanted.push((pool.acquire().await, cache.slice(place_of(block)..place_of(block) + BLOCK)?));
    }

    // Should a rail die now, its share would finish on the other.
    let pulled = rails.read_many(wanted).notify(b"I have them all").await?;

    for (number, rail) in rails.stats().iter().enumerate() {
        let share = 100 * rail.bytes_read as usize / (BLOCKS * BLOCK);
        println!("rail {number}, from {} to {}, carried {share}%", rail.device, rail.peer_addr.ip());
    }
    // The buffers are ours again, so their bytes are plain slices.
    let blocks = pulled.buffers();
    if let Some(wrong) = (0..BLOCKS).find(|&block| blocks[block][..] != content_of(block)) {
        return Err(format!("block {wrong} is wrong").into());
    }
    println!("{} blocks are right", blocks.len());
    Ok(rails.close().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let given = std::env::args()
        .skip(1)
        .map(|text| text.parse().map_err(|_| format!("{text:?} is not an IP address")));
    let mut addresses: Vec<IpAddr> = given.collect::<std::result::Result<_, _>>()?;
    if addresses.is_empty() {
        addresses = Device::usable()?.iter().take(2).map(|port| port.address()).collect();
    }
    if addresses.len() == 1 {
        println!("there is one adapter, and so one rail");
    }
    let listener = Listener::bind(addresses.iter().map(|&address| (address, 0))).await?;
    // Each rail loops back through one adapter, which needs no cable between them.
    let rails = Rails::connect_with(listener.local_addrs(), &Options::new().sources(addresses)).await?;
    tokio::try_join!(serve(&listener), pull(rails))?;
    Ok(())
}
