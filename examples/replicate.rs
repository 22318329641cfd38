//! A replicated block service in one process: a primary pulls each block once, and lends it to two replicas.
//!
//! Some writes are cancelled halfway, and one replica is restarted. Every write that was acknowledged is on both.
//! It runs as `replicate [ADDRESS]`, where the address is one of an RDMA interface.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use safe_rdma::net::Options;
use safe_rdma::rpc::{self, Client, Failure, Request};
use safe_rdma::tokio::Listener;
use safe_rdma::{BufferPool, FrozenRange, ReadOnly};
use tokio::task::JoinHandle;

const BLOCK: usize = 64 << 10;
const WRITES: u8 = 24;

/// What a replica keeps over a restart. A call's body is the block's name.
type Disk = Arc<Mutex<HashMap<Vec<u8>, Vec<u8>>>>;
type Task = JoinHandle<safe_rdma::Result<()>>;

/// Listens with one domain for all connections, and a pool in it.
async fn listen(address: SocketAddr) -> Result<(Listener, BufferPool), Failure> {
    let listener = Listener::bind_with(address, &Options::new().share_domain(true)).await?;
    let pool = BufferPool::new(listener.domain()?, 4, BLOCK)?;
    Ok((listener, pool))
}

async fn start_replica(address: SocketAddr, disk: &Disk) -> Result<(SocketAddr, Task), Failure> {
    let ((listener, pool), disk) = (listen(address).await?, Arc::clone(disk));
    let address = listener.local_addr();
    let store = move |request: Request| {
        let (pool, disk) = (pool.clone(), Arc::clone(&disk));
        async move {
            let block = request.pull(pool.acquire().await).await?;
            disk.lock().expect("no holder panics").insert(request.to_vec(), block.to_vec());
            Ok(b"stored")
        }
    };
    Ok((address, tokio::spawn(rpc::serve(listener, store))))
}

async fn start_primary(address: SocketAddr, replicas: [SocketAddr; 2]) -> Result<SocketAddr, Failure> {
    let (listener, pool) = listen(address).await?;
    // The replicas' connections are in the listener's domain too, so one buffer serves all three.
    let (address, options) = (listener.local_addr(), Options::new().domain(listener.domain()?));
    let [left, right] = replicas.map(|replica| Client::connect_with(replica, &options));
    let replicas = tokio::try_join!(left, right)?;
    let replicate = move |request: Request| {
        let (pool, (left, right)) = (pool.clone(), replicas.clone());
        async move {
            let block = request.pull(pool.acquire().await).await?.freeze();
            // If this is cancelled, each loan is parked. The buffer returns to the pool when the last has ended.
            let bytes = block.range(..)?;
            tokio::try_join!(copy_to(&left, &request, bytes), copy_to(&right, &request, bytes))?;
            Ok(b"replicated")
        }
    };
    tokio::spawn(rpc::serve(listener, replicate));
    Ok(address)
}

/// Storing a block twice does no harm, so a call that a restart cut off is made again.
async fn copy_to(replica: &Client, name: &[u8], block: FrozenRange<'_>) -> Result<(), Failure> {
    if replica.call(name).lend_shared(block).send().await.is_err() {
        replica.call(name).lend_shared(block).send().await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let host = std::env::args().nth(1).unwrap_or("192.0.2.1".into());
    let anywhere = tokio::net::lookup_host((host, 0)).await?.next().ok_or("that name has no address")?;
    let disks = [Disk::default(), Disk::default()];
    let (left, _task) = start_replica(anywhere, &disks[0]).await?;
    let (right, mut task) = start_replica(anywhere, &disks[1]).await?;
    let client = Client::connect(start_primary(anywhere, [left, right]).await?).await?;
    let (pool, mut acknowledged) = (BufferPool::new(client.domain(), 4, BLOCK)?, Vec::new());

    for number in 0..WRITES {
        if number == WRITES / 2 {
            println!("restarting the replica at {right}");
            task.abort();
            let _ = task.await;
            (_, task) = start_replica(right, &disks[1]).await?;
        }
        let (name, mut block) = ([number], pool.acquire().await);
        block.resize(BLOCK, number)?;
        let write = client.call(&name).lend(block, ReadOnly).timeout(Duration::from_secs(30)).send();
        if number % 3 == 1 {
            // Dropping the future cancels the call, at whatever step it has reached.
            let soon = async {
                for _ in 0..number / 3 {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                biased;
                outcome = write => drop(outcome?),
                () = soon => continue,
            }
        } else {
            write.await?;
        }
        acknowledged.push(number);
    }

    for (disk, &number) in disks.iter().flat_map(|disk| acknowledged.iter().map(move |number| (disk, number)))
    {
        if disk.lock().expect("no holder panics").get(&[number][..]) != Some(&vec![number; BLOCK]) {
            return Err(format!("block {number} is missing or wrong on a replica").into());
        }
    }
    let cancelled = usize::from(WRITES) - acknowledged.len();
    println!("{} writes are on both replicas, and {cancelled} were cancelled", acknowledged.len());
    Ok(())
}
